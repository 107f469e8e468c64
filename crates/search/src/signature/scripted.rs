//! What a failure on a scripted model needs. Its words are fixed identifiers, like the others.

use std::collections::BTreeSet;

use reprolab_core::dialect::CHAT_PATH;
use serde_json::Value;

use super::{Condition, Feature};
use crate::case::{Case, CaseRequest, Turn};
use crate::generate::turns::{AWKWARD, ROOM, type_of};

pub fn conditions(case: &Case) -> BTreeSet<Condition> {
    let mut all =
        BTreeSet::from_iter(case.is_concurrent().then_some(Condition::Feature(Feature::Beside)));
    for request in case.requests() {
        all.extend((request.path != CHAT_PATH).then(|| Condition::Route(request.path.clone())));
        all.extend((*request.get("stream") == true).then_some(Condition::Feature(Feature::Stream)));
        all.extend(request.hang_up_ms.map(|_| Condition::Feature(Feature::Disconnect)));
        match request.turn() {
            Some(turn) => {
                all.extend(traits_of(request, turn).iter().map(|it| Condition::from(&**it)))
            }
            None => all.extend(
                request.options().filter(|it| *it != "stream").map(|it| Condition::key(it, [])),
            ),
        }
    }
    all
}

/// In which ways a turn is more than plain text, or one call with one plain argument.
fn traits_of(request: &CaseRequest, turn: &Turn) -> Vec<String> {
    let (message, calls) = (&turn.message, &turn.message.tool_calls);
    let flags = [
        (request.get("max_tokens").as_u64() < Some(ROOM), "a limit that cuts it off"),
        (request.body.contains_key("messages"), "a begun reply"),
        (request.body.contains_key("response_format"), "a schema"),
        (request.body.contains_key("tools"), "tools"),
        (turn.is_terse && request.body.contains_key("tools"), "a terse schema"),
        (turn.split > 0, "other token boundaries"),
        (!message.reasoning.is_empty(), "reasoning"),
        (!calls.is_empty(), "a call"),
        (!calls.is_empty() && !message.content.is_empty(), "text beside a call"),
        (calls.len() > 1, "several calls"),
        (calls.iter().any(|it| it.arguments.is_empty()), "no arguments"),
        (calls.iter().any(|it| it.arguments.len() > 1), "several arguments"),
    ];
    let mut all = Vec::from_iter(flags.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()));
    all.extend(of_text("text", &message.content));
    all.extend(of_text("text", &message.reasoning));
    all.extend(calls.iter().flat_map(|it| it.arguments.values()).flat_map(of_value));
    all
}

fn of_text(part: &str, text: &str) -> Vec<String> {
    let held = AWKWARD.iter().filter(|(_, characters)| text.contains(|it| characters.contains(it)));
    // Parsers treat all whitespace alike, and the symptom says at which end it was.
    let name = |(name, characters): &(&str, &str)| {
        format!("{part} with {}", if characters.trim().is_empty() { "whitespace" } else { name })
    };
    held.map(name).collect()
}

fn of_value(value: &Value) -> Vec<String> {
    let inner = match value {
        Value::String(text) if text.is_empty() => return vec!["an empty argument".into()],
        Value::String(text) if serde_json::from_str::<Value>(text).is_ok() => {
            let mut all = of_text("an argument", text);
            all.push("text that looks like JSON".into());
            return all;
        }
        Value::String(text) => return of_text("an argument", text),
        Value::Array(items) => Vec::from_iter(items),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    };
    let own = format!("an argument of type {}", type_of(value));
    inner.into_iter().flat_map(of_value).chain([own]).collect()
}
