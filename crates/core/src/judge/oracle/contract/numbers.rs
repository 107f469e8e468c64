//! Logprobs, embeddings and scores.

use super::{CheckOutcome, Pair, breach, quoted};
use crate::dialect::{Asked, Choice, Scored, Vector};
use crate::util::text::plural;

/// A likelihood of 1 may be rounded up.
const MAX_LOGPROB: f64 = 1e-3;

pub fn logprobs(pair @ Pair { asked, .. }: Pair, are_logits: bool) -> Option<CheckOutcome> {
    let most = if are_logits { f64::MAX } else { MAX_LOGPROB };
    pair.in_choices(|choice| {
        let scored = choice.logprobs.as_deref().unwrap_or_default();
        // Nothing comes before an echoed prompt's first token, so it has no likelihood.
        let skipped =
            usize::from(asked.echoes && scored.first().is_some_and(|it| it.logprob.is_nan()));
        if let Some(outcome) = scored[skipped..].iter().find_map(|it| wrong_token(asked, it, most))
        {
            return Some(outcome);
        }
        let lack = asked.logprobs.and_then(|_| lack_of_tokens(asked, choice, scored));
        lack.or((!scored.is_empty()).then_some(CheckOutcome::Passed))
    })
}

fn wrong_token(asked: &Asked, scored: &Scored, most: f64) -> Option<CheckOutcome> {
    let Scored { token, logprob, alternatives } = scored;
    let is_wrong = |number: &&f64| !number.is_finite() || **number > most;
    if let Some(wrong) = [logprob].into_iter().chain(alternatives).find(is_wrong) {
        let shown = if wrong.is_nan() { "no number".to_owned() } else { wrong.to_string() };
        let outcome = breach("impossible logprob", format!("a logprob at {token:?} is {shown}"));
        return Some(outcome.wanted("a number of at most 0"));
    }
    // The chosen token may be listed too, and the unlikely ones may be left out.
    let (wanted, given) = (asked.logprobs?, alternatives.len() as u64);
    let what = match given {
        0 if wanted > 0 => "no alternatives",
        _ if given > wanted.saturating_add(1) && wanted > 0 => "too many alternatives",
        _ => return None,
    };
    Some(breach(what, format!("{token:?} has {}, for {wanted}", plural(given, "alternative"))))
}

fn lack_of_tokens(asked: &Asked, choice: &Choice, scored: &[Scored]) -> Option<CheckOutcome> {
    // Engines differ in how they list half characters, white space and the end token.
    let letters = |text: &str| text.bytes().filter(u8::is_ascii_graphic).count();
    let covered: usize = scored.iter().map(|scored| letters(&scored.token)).sum();
    if letters(&choice.text) == 0 || !choice.calls.is_empty() || asked.echoes {
        return None;
    }
    let text = quoted(&choice.text);
    if scored.is_empty() {
        return Some(breach(
            "too few logprobs",
            format!("logprobs were asked for, and {text} has none"),
        ));
    }
    // vLLM can show tokens by their ids, which says nothing of their length.
    let shows_ids = scored.iter().all(|scored| scored.token.starts_with("token_id:"));
    (choice.text.is_ascii() && !shows_ids && covered < letters(&choice.text)).then(|| {
        let tokens: String = scored.iter().map(|scored| &*scored.token).collect();
        breach("too few logprobs", format!("the logprobs cover only {} of {text}", quoted(&tokens)))
    })
}

pub fn vectors(Pair { asked, reply }: Pair) -> Option<CheckOutcome> {
    let first = reply.vectors.first()?;
    let noun = if asked.candidates.is_some() { "score" } else { "vector" };
    let wrong = reply.vectors.iter().find_map(|vector| {
        let (what, detail) = wrong_vector(asked, vector, first)?;
        Some(breach(what, format!("{noun} {} {what}{detail}", vector.index)))
    });
    Some(wrong.unwrap_or(CheckOutcome::Passed))
}

fn wrong_vector(asked: &Asked, vector: &Vector, first: &Vector) -> Option<(&'static str, String)> {
    let (numbers, is_embedding) = (&vector.numbers, asked.candidates.is_none());
    let against = |wanted: usize| format!(": {}, for {wanted}", vector.width);
    Some(match asked.dimensions {
        _ if numbers.is_empty() => ("is empty", String::new()),
        _ if numbers.iter().any(|number| !number.is_finite()) => {
            ("holds what is no finite number", String::new())
        }
        _ if is_embedding && numbers.iter().all(|number| *number == 0.0) => {
            ("is all zeros", String::new())
        }
        _ if asked.wants_base64 && !vector.is_base64 => ("is not base64, as asked", String::new()),
        Some(wanted) if vector.width as u64 != wanted => {
            ("has other dimensions than were asked for", against(wanted as usize))
        }
        _ if vector.width != first.width => ("is not as wide as the first", against(first.width)),
        _ => return None,
    })
}
