//! Merges a stream's events into one object, where each event is a piece of that object.

use serde_json::{Map, Value};

/// Strings that arrive in pieces, and lists that arrive a few items at a time.
const PIECEWISE: [&str; 12] = [
    "content", "text", "reasoning", "reasoning_content", "refusal", "arguments", "tokens",
    "token_ids", "token_logprobs", "top_logprobs", "text_offset", "completion_probabilities",
];
/// Lists whose items are told apart by `index`.
const INDEXED: [&str; 2] = ["choices", "tool_calls"];

pub fn events(events: Vec<Value>) -> Option<Value> {
    let mut whole: Option<Map<String, Value>> = None;
    for event in events {
        if let Value::Object(event) = event {
            merge(whole.get_or_insert_default(), event);
        }
    }
    let mut whole = whole?;
    if let Some(Value::Array(choices)) = whole.get_mut("choices") {
        choices.sort_by_key(|choice| choice["index"].as_u64());
    }
    Some(whole.into())
}

fn merge(whole: &mut Map<String, Value>, part: Map<String, Value>) {
    for (key, new) in part {
        let piecewise = PIECEWISE.contains(&key.as_str());
        let indexed = INDEXED.contains(&key.as_str());
        let is_identity = ["id", "name", "role", "type"].contains(&key.as_str());
        match (whole.entry(key).or_insert(Value::Null), new) {
            (_, Value::Null) => {}
            (Value::String(_), Value::String(new)) if is_identity && new.is_empty() => {}
            (Value::String(old), Value::String(new)) if piecewise => *old += &new,
            (Value::Array(old), Value::Array(new)) if piecewise => old.extend(new),
            (Value::Array(old), Value::Array(new)) if indexed => {
                new.into_iter().for_each(|item| merge_item(old, item))
            }
            (Value::Object(old), Value::Object(new)) => merge(old, new),
            (old, new) => *old = new,
        }
    }
}

fn merge_item(items: &mut Vec<Value>, item: Value) {
    let index = |item: &Value| item["index"].as_u64().unwrap_or(0);
    match (items.iter_mut().find(|old| index(old) == index(&item)), item) {
        (Some(Value::Object(old)), Value::Object(new)) => merge(old, new),
        (_, item) => items.push(item),
    }
}
