//! What is odd in a reply, and may be the model's doing.

use std::sync::LazyLock;

use regex::Regex;

use super::{CheckOutcome, Pair, breach, quoted};
use crate::dialect::End;

static SPECIAL_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let forms = r"<[|｜][A-Za-z0-9_▁ /]{1,40}[|｜]>|</s>|\[/?INST\]|\[TOOL_CALLS\]";
    let names = "<(?:unk|pad|bos|eos|start_of_turn|end_of_turn|unused[0-9]+)>";
    Regex::new(&format!("{forms}|{names}")).expect("valid")
});

pub fn empty(pair @ Pair { asked, reply }: Pair) -> Option<CheckOutcome> {
    pair.in_choices(|choice| {
        // A stop string or a very small limit may leave nothing.
        let room = asked.max_tokens.max(reply.tokens());
        let has_excuse = !asked.stops.is_empty()
            || (pair.was_cut_off(choice) && room.is_none_or(|tokens| tokens < 8));
        let is_empty = choice.text.trim().is_empty() && choice.has_only_text() && !has_excuse;
        let outcome = || breach("empty text", format!("the text is {}", quoted(&choice.text)));
        Some(if is_empty { outcome() } else { CheckOutcome::Passed })
    })
}

/// Whether two of the texts differ in length and in their first letters, so that neither folding
/// their case nor cutting them short can make them alike.
pub fn has_unlike_texts(inputs: &serde_json::Value) -> bool {
    let texts = || inputs.as_array().into_iter().flatten().filter_map(|it| it.as_str());
    let start = |text: &str| {
        String::from_iter(text.chars().filter(char::is_ascii_alphabetic).take(8)).to_lowercase()
    };
    let first = texts().find(|text| !start(text).is_empty());
    first.is_some_and(|first| {
        texts().any(|it| {
            it.len() != first.len() && ![start(first), String::new()].contains(&start(it))
        })
    })
}

pub fn same_vectors(reply: &crate::dialect::Reply) -> Option<CheckOutcome> {
    let [first, rest @ ..] = &reply.vectors[..] else { return None };
    // Vectors of zeros fail `vectors-valid`.
    let is_collapsed = !rest.is_empty()
        && rest.iter().all(|it| it.numbers == first.numbers)
        && first.numbers.iter().any(|it| *it != 0.0);
    let evidence = || format!("all {} texts got the very same vector", reply.vectors.len());
    Some(if is_collapsed { breach("one vector", evidence()) } else { CheckOutcome::Passed })
}

/// `rule` says what is odd in a text.
pub fn in_text(pair: Pair, rule: fn(&str) -> Option<&'static str>) -> Option<CheckOutcome> {
    pair.in_choices(|choice| {
        // A character that the token limit cut in half is shown as a replacement mark.
        let cut: &[char] = if pair.was_cut_off(choice) { &['\u{fffd}'] } else { &[] };
        let odd = [&choice.text, &choice.reasoning].into_iter().find_map(|text| {
            let what = rule(text.trim_end_matches(cut))?;
            Some(breach(what, format!("the text {what}: {}", quoted(text))))
        });
        Some(odd.unwrap_or(CheckOutcome::Passed))
    })
}

/// A loop runs to the end of the text, so only that is looked at.
pub fn repeating(text: &str) -> Option<&'static str> {
    const MAX_PERIOD: usize = 200;
    const MIN_TIMES: usize = 6;
    const MIN_BYTES: usize = 120;
    let bytes = text.trim_end().as_bytes();
    let repeats_with = |period: usize| {
        let start = bytes.len().checked_sub((period * MIN_TIMES).max(MIN_BYTES));
        start.is_some_and(|start| bytes[start + period..] == bytes[start..bytes.len() - period])
    };
    (1..=MAX_PERIOD).any(repeats_with).then_some("repeats itself")
}

pub fn garbage(text: &str) -> Option<&'static str> {
    const MIN_CHARS: usize = 12;
    let is_stray = |c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t');
    if text.contains(is_stray) {
        return Some("has control characters");
    }
    let mut visible = text.chars().filter(|c| !c.is_whitespace());
    let is_long = visible.clone().nth(MIN_CHARS - 1).is_some();
    let first = visible.clone().next();
    let is_one_character = visible.clone().all(|c| Some(c) == first);
    let has_no_word = !visible.any(|c| c.is_alphanumeric() || !c.is_ascii() || "{[".contains(c));
    (is_long && (is_one_character || has_no_word)).then_some("has no word in it")
}

pub fn replacement_character(text: &str) -> Option<&'static str> {
    text.contains('\u{fffd}').then_some("has U+FFFD")
}

pub fn special_tokens_in(texts: &[&str]) -> Vec<String> {
    let found = texts.iter().flat_map(|text| SPECIAL_TOKEN.find_iter(text));
    found.map(|token| token.as_str().to_owned()).collect()
}

pub fn special_token(pair: Pair, in_prompt: &[String]) -> Option<CheckOutcome> {
    pair.in_choices(|choice| {
        let found = special_tokens_in(&[&choice.text]);
        Some(
            found
                .iter()
                .find(|token| !in_prompt.contains(token))
                .map_or(CheckOutcome::Passed, |token| {
                    breach("special token", format!("{token} is in {}", quoted(&choice.text)))
                }),
        )
    })
}

/// A full context, or a limit of the server's own, looks the same.
pub fn early_limit(Pair { asked, reply }: Pair) -> Option<CheckOutcome> {
    let (limit, tokens) = asked.max_tokens.zip(reply.counted_tokens())?;
    if tokens >= limit || !reply.choices.iter().any(|choice| choice.end() == Some(End::Limit)) {
        return Some(CheckOutcome::Passed);
    }
    Some(breach("early limit", format!("a limit ended the reply at {tokens} of {limit} tokens")))
}
