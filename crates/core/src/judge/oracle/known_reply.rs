//! Compares a reply with the one that its request names.

use serde_json::Value;

use super::{CheckOutcome, Kind};
use crate::dialect::script::{self, ALARM, NARROW_LOGPROB};
use crate::dialect::{Asked, Choice, Reply, ToolCall};
use crate::scenario::scripting::{Call, Message, Say};
use crate::util::text::{clip, plural};

/// Half precision and a quantised cache stay far within this.
const LOGPROB_TOLERANCE: f64 = 0.3;
/// Shorter runs of another request's text may be chance.
const LEAST_RUN: usize = 3;

pub struct KnownReply<'a> {
    pub asked: &'a Asked,
    pub say: Option<Say>,
    pub wanted: Option<Message>,
    /// Of the script that was really sent, with its end.
    pub script_tokens: Option<u64>,
}

fn differs(what: &str, evidence: String) -> CheckOutcome {
    CheckOutcome::failed(Kind::Contract.of(what), evidence)
}

fn quoted(text: &str) -> String {
    format!("{:?}", clip(text, 200))
}

impl KnownReply<'_> {
    /// `neighbours` are the other requests of its step, each with the text that it was to get.
    pub fn judge(
        &self,
        reply: &Reply,
        neighbours: impl Fn() -> Vec<(String, String)>,
    ) -> Option<CheckOutcome> {
        if self.say.is_some() && self.script_tokens.is_none() {
            let why =
                "the script could not be put into the prompt, since the server did not tokenize it";
            return Some(CheckOutcome::Unobserved(why.into()));
        }
        let wanted = self.wanted.as_ref()?;
        if reply.choices.is_empty() {
            return Some(CheckOutcome::Unobserved("the reply has no generated text".into()));
        }
        let is_verbatim =
            self.say.as_ref().is_none_or(|it| it.is_narrow() || it.text() == wanted.content)
                && wanted.reasoning.is_empty()
                && wanted.tool_calls.is_empty();
        Some(CheckOutcome::all(&reply.choices, |choice| {
            // A limit that the script fits in excuses nothing.
            let has_room =
                self.script_tokens.zip(self.asked.max_tokens).is_some_and(|(all, most)| most > all);
            let is_at_limit =
                self.asked.max_tokens.is_some() && reply.tokens() >= self.asked.max_tokens;
            // A stream that is cut off inside a call may say neither that nor its count of tokens.
            let must_be_cut =
                !is_verbatim && self.script_tokens.and(self.asked.max_tokens).is_some();
            let is_cut = !has_room && (is_at_limit || choice.was_cut_off() || must_be_cut);
            let outcome = match is_cut && !is_verbatim {
                true => beginning(choice, wanted),
                false => self.whole(choice, wanted, is_cut),
            };
            let count = reply.counted_tokens().filter(|_| reply.choices.len() == 1);
            let has_left = count.zip(self.script_tokens).is_some_and(|(count, all)| count > all);
            let outcome = outcome.with(|failure| {
                if has_left
                    || reply.body().contains(ALARM)
                    || (is_verbatim && self.asked.tools.is_empty() && self.say.is_some())
                {
                    failure.signature = Some(Kind::Contract.of(OTHER_TOKENS));
                    failure.evidence.insert_str(0, "the model left its script: ");
                    let from = owner(&choice.text, &wanted.content, neighbours());
                    failure
                        .evidence
                        .extend(from.iter().map(|name| format!("; that text is `{name}`'s")));
                    failure.neighbour = from;
                }
            });
            outcome.and(|| self.logprobs(choice, wanted))
        }))
    }

    fn whole(&self, choice: &Choice, wanted: &Message, is_cut: bool) -> CheckOutcome {
        let stop = self.asked.stops.iter().filter_map(|stop| wanted.content.find(&**stop)).min();
        let (content, got) =
            (wanted.content[..stop.unwrap_or(wanted.content.len())].trim(), choice.text.trim());
        let is_right = got == content
            // What is cut off may end in half a character, or in the start of a stop string.
            || (is_cut && wanted.content.trim().starts_with(got.trim_end_matches('\u{fffd}')))
            || (self.asked.keeps_stops && got.starts_with(content) && wanted.content.trim().starts_with(got))
            // A reply that the client began may come with or without that beginning.
            || (self.asked.echoes && self.say.as_ref().is_some_and(|it| it.text().trim() == got))
            || (self.asked.echoes && got.ends_with(content) && !content.is_empty());
        let part = |what: &str, got: &str, wanted: &str| {
            let how = match () {
                () if got.is_empty() => "is lost",
                () if got.contains(wanted) => "has more than was said",
                () => "differs",
            };
            differs(
                &format!("the {what} {how}"),
                format!("the {what} is {}, not {}", quoted(got), quoted(wanted)),
            )
        };
        if stop.is_none() && choice.calls.len() != wanted.tool_calls.len() {
            let what = if choice.calls.len() < wanted.tool_calls.len() {
                "a call is lost"
            } else {
                "a call is made up"
            };
            let count = plural(choice.calls.len(), "call");
            return differs(
                what,
                format!(
                    "{count} came, not {}; the text is {}",
                    wanted.tool_calls.len(),
                    quoted(got)
                ),
            );
        } else if choice.reasoning.trim() != wanted.reasoning.trim() {
            return part("reasoning", choice.reasoning.trim(), wanted.reasoning.trim());
        } else if !is_right {
            return part("content", got, content);
        }
        CheckOutcome::all(choice.calls.iter().zip(&wanted.tool_calls), |(got, wanted)| {
            call(got, wanted)
        })
    }

    /// Each token that is said narrowly has the same, known likelihood.
    fn logprobs(&self, choice: &Choice, wanted: &Message) -> CheckOutcome {
        let is_known =
            self.say.as_ref().is_some_and(|it| it.is_narrow() && it.text() == wanted.content);
        let scored = choice.logprobs.iter().flatten().filter(|_| is_known && !self.asked.echoes);
        CheckOutcome::all(scored.zip(wanted.content.chars()), |(got, letter)| {
            if got.token != letter.to_string() {
                let evidence =
                    format!("the logprobs have {}, where {letter:?} was said", quoted(&got.token));
                differs("logprobs of other tokens", evidence)
            } else if (got.logprob - NARROW_LOGPROB).abs() > LOGPROB_TOLERANCE {
                differs(
                    "a wrong logprob",
                    format!(
                        "{letter:?} has the logprob {:.2}, not {NARROW_LOGPROB:.2}",
                        got.logprob
                    ),
                )
            } else {
                CheckOutcome::Passed
            }
        })
    }
}

/// The model did not write its script: its state or its sampling was wrong, or a grammar forbade it.
pub const OTHER_TOKENS: &str = "other tokens than were scripted";

pub fn script_tokens(body: &[u8]) -> Option<u64> {
    script::length_in(&String::from_utf8_lossy(body))
}

/// Markup that is cut off may be shown in any way, so only the calls before the last are held to.
fn beginning(choice: &Choice, wanted: &Message) -> CheckOutcome {
    if choice.calls.len() > wanted.tool_calls.len() {
        return differs(
            "a call is made up",
            format!("{} came", plural(choice.calls.len(), "call")),
        );
    }
    let finished = choice.calls.iter().zip(&wanted.tool_calls).rev().skip(1);
    CheckOutcome::all(finished, |(got, wanted)| call(got, wanted))
}

fn call(got: &ToolCall, wanted: &Call) -> CheckOutcome {
    if got.name != wanted.name {
        return differs(
            "another tool",
            format!("{} was called, not {}", quoted(&got.name), quoted(&wanted.name)),
        );
    }
    let text = if got.arguments.trim().is_empty() { "{}" } else { &got.arguments };
    let Ok(Value::Object(arguments)) = serde_json::from_str(text) else {
        return differs(
            "arguments that are no JSON object",
            format!("the arguments are {}", quoted(text)),
        );
    };
    if let Some(name) = arguments.keys().find(|it| !wanted.arguments.contains_key(*it)) {
        return differs(
            "an argument is made up",
            format!("the call has an argument {}", quoted(name)),
        );
    }
    CheckOutcome::all(&wanted.arguments, |(name, wanted)| {
        let how = match (arguments.get(name), wanted) {
            (Some(got), _)
                if got == wanted || (got.is_number() && got.as_f64() == wanted.as_f64()) =>
            {
                return CheckOutcome::Passed;
            }
            (None, _) => "is lost",
            (Some(Value::String(got)), Value::String(wanted)) if got.trim() == wanted.trim() => {
                match got.trim_end() == wanted.trim_end() {
                    true => "has other whitespace at its end",
                    false => "has other whitespace at its start",
                }
            }
            (Some(got), _) if std::mem::discriminant(got) != std::mem::discriminant(wanted) => {
                "has another type"
            }
            _ => "differs",
        };
        let got = arguments.get(name).map_or("missing".into(), |it| clip(&it.to_string(), 200));
        differs(
            &format!("an argument {how}"),
            format!("the argument `{name}` is {got}, not {wanted}"),
        )
    })
}

/// The neighbour that has the longest run of what came in place of `wanted`.
fn owner(got: &str, wanted: &str, neighbours: Vec<(String, String)>) -> Option<String> {
    let right = got.chars().zip(wanted.chars()).take_while(|(a, b)| a == b).count();
    let wrong = Vec::from_iter(got.chars().skip(right).take(64));
    let longest_run = |text: &str| {
        let has_run =
            |length: &usize| wrong.windows(*length).any(|it| text.contains(&String::from_iter(it)));
        (1..=wrong.len()).take_while(has_run).count()
    };
    // One token tells enough if a neighbour was to get no other.
    let is_forced =
        |text: &str| !text.is_empty() && text.chars().all(|it| Some(&it) == wrong.first());
    let runs = neighbours.into_iter().map(|(name, text)| {
        (longest_run(&text).max(if is_forced(&text) { LEAST_RUN } else { 0 }), name)
    });
    runs.filter(|(length, _)| *length >= LEAST_RUN).max().map(|(_, name)| name)
}
