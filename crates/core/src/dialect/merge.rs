//! Merges a stream's events into one object, where each event is a piece of that object.

use serde_json::Value;

/// Strings that arrive in pieces, and lists that arrive a few items at a time.
const PIECEWISE: [&str; 16] = [
    "content", "text", "reasoning", "reasoning_content", "refusal", "arguments", "tokens",
    "token_ids", "token_logprobs", "top_logprobs", "text_offset", "completion_probabilities",
    "response", "thinking", "logprobs", "partial_json",
];
/// Lists whose items are told apart by `index`.
const INDEXED: [&str; 2] = ["choices", "tool_calls"];
const IDENTITIES: [&str; 4] = ["id", "name", "role", "type"];

pub fn into(whole: &mut Value, part: Value) {
    if !whole.is_object() {
        *whole = Value::Object(Default::default());
    }
    let (Value::Object(whole), Value::Object(part)) = (whole, part) else { return };
    for (key, new) in part {
        let [piecewise, indexed, is_identity] =
            [&PIECEWISE[..], &INDEXED, &IDENTITIES].map(|keys| keys.contains(&key.as_str()));
        match (whole.entry(key).or_insert(Value::Null), new) {
            (_, Value::Null) => {}
            (Value::String(_), Value::String(new)) if is_identity && new.is_empty() => {}
            (Value::String(old), Value::String(new)) if piecewise => *old += &new,
            (Value::Array(old), Value::Array(new)) if piecewise => old.extend(new),
            (Value::Array(old), Value::Array(new)) if indexed => {
                new.into_iter().for_each(|item| item_into(old, item))
            }
            (old @ Value::Object(_), new @ Value::Object(_)) => into(old, new),
            (old, new) => *old = new,
        }
    }
}

/// An item with no index belongs to the one with its id, or with no id either to the last.
pub fn item_into(items: &mut Vec<Value>, item: Value) {
    let id = item["id"].as_str().filter(|id| !id.is_empty());
    let place = match (item["index"].as_u64(), id) {
        (Some(index), _) => {
            items.iter().position(|old| old["index"].as_u64().unwrap_or(0) == index)
        }
        (None, Some(id)) => items.iter().position(|old| old["id"] == id),
        (None, None) => items.len().checked_sub(1),
    };
    match place {
        Some(place) => into(&mut items[place], item),
        None => items.push(item),
    }
}
