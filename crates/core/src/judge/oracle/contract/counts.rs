//! Limits, stop strings, numbers of results, finish reasons and usage.

use super::{CheckOutcome, Pair, breach, quoted};
use crate::dialect::{Choice, End, ToolChoice, Usage};
use crate::util::text::plural;

pub fn token_limit(Pair { asked, reply }: Pair) -> Option<CheckOutcome> {
    let limit = asked.max_tokens.filter(|_| !reply.choices.is_empty())?;
    let allowed = limit.saturating_mul(reply.choices.len() as u64);
    let counted = reply.counted_tokens().filter(|_| !asked.counts_unreturned_tokens);
    // A server may send a token in several events, or several words as one token, but not both.
    let words = || reply.choices.iter().flat_map(|it| [&it.text, &it.reasoning]);
    let words = || words().map(|text| text.split_whitespace().count() as u64).sum::<u64>();
    let seen = if reply.pieces > allowed && !asked.echoes { reply.pieces.min(words()) } else { 0 };
    let evidence = match counted {
        Some(count) if count > allowed => plural(count, "token"),
        _ if seen > allowed => format!("at least {}", plural(seen, "token")),
        None if !reply.is_stream() => {
            return Some(CheckOutcome::Unobserved("the reply doesn't count its tokens".into()));
        }
        _ => return Some(CheckOutcome::Passed),
    };
    let what = if limit == 0 { "tokens for a limit of none" } else { "too many tokens" };
    let outcome = breach(what, format!("{evidence} came for a limit of {limit}"));
    Some(outcome.wanted(format!("at most {}", plural(allowed, "token"))))
}

pub fn stop_strings(pair @ Pair { asked, .. }: Pair) -> Option<CheckOutcome> {
    if asked.stops.is_empty() || asked.keeps_stops || asked.echoes {
        return None;
    }
    pair.in_choices(|choice| {
        let found = asked.stops.iter().find(|stop| choice.text.contains(*stop));
        Some(found.map_or(CheckOutcome::Passed, |stop| {
            let evidence = format!("the stop string {stop:?} is in {}", quoted(&choice.text));
            breach("stop string in the text", evidence).wanted("text that ends before it")
        }))
    })
}

pub fn result_count(Pair { asked, reply }: Pair) -> Option<CheckOutcome> {
    let wanted = asked.results?;
    let of_choices = reply.choices.iter().map(|choice| choice.index);
    let indexes: Vec<u64> = of_choices.chain(reply.vectors.iter().map(|it| it.index)).collect();
    if indexes.len() as u64 != wanted {
        let evidence = format!("{} came for {wanted}", plural(indexes.len(), "result"));
        return Some(breach("wrong number of results", evidence).wanted(plural(wanted, "result")));
    }
    let end = asked.candidates.unwrap_or(wanted);
    if indexes.is_sorted_by(|a, b| a < b) && indexes.last().is_none_or(|last| *last < end) {
        return Some(CheckOutcome::Passed);
    }
    let evidence = format!("the results have the indexes {:?}", &indexes[..indexes.len().min(20)]);
    Some(breach("wrong indexes", evidence).wanted(format!("different ones below {end}")))
}

pub fn finish_reason(pair @ Pair { reply, .. }: Pair) -> Option<CheckOutcome> {
    pair.in_choices(|choice| {
        let Some(reason) = &choice.finish else {
            let outcome = breach("no finish reason", "the reply has no finish reason");
            return (!reply.is_stream() || !reply.is_bare_stream).then_some(outcome);
        };
        Some(contradiction(pair, choice).map_or(CheckOutcome::Passed, |problem| {
            breach(problem, format!("the finish reason is {reason:?}, {problem}"))
        }))
    })
}

fn contradiction(Pair { asked, .. }: Pair, choice: &Choice) -> Option<&'static str> {
    let Some(end) = choice.end() else { return Some("which no API has") };
    let reason = choice.finish.as_deref().unwrap_or_default();
    let is_constrained =
        asked.schema.is_some() || asked.format.is_some() || !asked.tools.is_empty();
    let has_stop_string = choice.stop_string.as_ref().is_some_and(|it| asked.stops.contains(it));
    match end {
        End::ToolCalls if choice.calls.is_empty() => Some("and there is no tool call"),
        // OpenAI itself says `stop` after a call that was forced.
        End::Stop
            if !choice.calls.is_empty()
                && asked.has_reason_for_calls
                && asked.tool_choice == ToolChoice::Auto
                && asked.stops.is_empty() =>
        {
            Some("though a tool was called")
        }
        End::Stop if has_stop_string && reason != "stop_sequence" => {
            Some("though a stop string ended it")
        }
        End::Stop if asked.ignores_end && asked.stops.is_empty() && !is_constrained => {
            Some("though with `ignore_eos` only a limit can end it")
        }
        _ => None,
    }
}

pub fn usage(pair @ Pair { asked, reply }: Pair) -> Option<CheckOutcome> {
    let Some(usage) = reply.usage else {
        let outcome = breach("no usage", "the usage that was asked for never came");
        return asked.wants_usage.then_some(outcome);
    };
    Some(wrong_count(pair, usage).map_or(CheckOutcome::Passed, |problem| {
        let Usage { prompt, completion, total, cached } = usage;
        let named =
            [("prompt", prompt), ("cached", cached), ("completion", completion), ("total", total)];
        let counts = named.iter().filter_map(|(name, count)| Some(format!("{name} {}", (*count)?)));
        let counts = counts.collect::<Vec<_>>().join(", ");
        breach(problem, format!("the usage {problem}: {counts}"))
    }))
}

fn wrong_count(Pair { asked, reply }: Pair, usage: Usage) -> Option<&'static str> {
    let Usage { prompt, completion, total, cached } = usage;
    let is_count = |count: f64| count >= 0.0 && count.fract() == 0.0;
    if ![prompt, completion, total, cached].into_iter().flatten().all(is_count) {
        return Some("has a count that is no whole number of 0 or more");
    }
    let generated = completion.or(reply.choices.is_empty().then_some(0.0));
    if prompt.zip(generated).zip(total).is_some_and(|((a, b), total)| a + b != total) {
        return Some("doesn't add up");
    }
    if cached.zip(prompt).is_some_and(|(cached, prompt)| cached > prompt) {
        return Some("has more cached tokens than the prompt has");
    }
    let completion = completion.filter(|_| !asked.echoes)? as u64;
    let answered = reply.choices.iter().filter(|choice| !choice.is_empty()).count() as u64;
    if completion == 0 && answered > 0 {
        return Some("counts no token for the text that came");
    }
    let each_is_at_limit = answered > 1 && reply.choices.iter().all(Choice::was_cut_off);
    (each_is_at_limit && asked.max_tokens == Some(completion)).then_some("counts only one choice")
}
