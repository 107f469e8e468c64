//! Puts a stream's events together into the reply that would have come whole.

use serde_json::{Map, Value, json};

/// Strings that arrive in pieces, and lists that arrive a few items at a time.
const PIECEWISE: [&str; 12] = [
    "content",
    "text",
    "reasoning",
    "reasoning_content",
    "refusal",
    "arguments",
    "tokens",
    "token_ids",
    "token_logprobs",
    "top_logprobs",
    "text_offset",
    "completion_probabilities",
];
/// Lists whose items are told apart by `index`.
const INDEXED: [&str; 2] = ["choices", "tool_calls"];

pub fn whole(events: Vec<Value>) -> Option<Value> {
    let mut whole = Map::new();
    let mut events = events
        .into_iter()
        .filter_map(|event| if let Value::Object(map) = event { Some(map) } else { None })
        .peekable();
    events.peek()?;
    events.for_each(|event| merge(&mut whole, event));
    let mut whole = Value::Object(whole);
    if whole["object"] == "chat.completion.chunk" {
        whole["object"] = "chat.completion".into();
    }
    if let Some(Value::Array(choices)) = whole.get_mut("choices") {
        choices.sort_by_key(|choice| choice["index"].as_u64());
        for choice in choices.iter_mut().filter_map(Value::as_object_mut) {
            if let Some(mut message) = choice.shift_remove("delta") {
                let calls = message
                    .get_mut("tool_calls")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .flatten();
                calls
                    .filter_map(Value::as_object_mut)
                    .for_each(|call| drop(call.shift_remove("index")));
                choice.insert("message".into(), message);
            }
        }
    }
    Some(whole)
}

fn merge(whole: &mut Map<String, Value>, part: Map<String, Value>) {
    for (key, new) in part {
        let (piecewise, indexed) =
            (PIECEWISE.contains(&key.as_str()), INDEXED.contains(&key.as_str()));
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

/// The generated parts of a whole reply: its messages, or its embeddings.
pub fn essence(reply: &Value) -> Value {
    let message = |choice: &Value| {
        let message = &choice["message"];
        let calls: Vec<_> = message["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|call| &call["function"])
            .collect();
        let first = |values: [&Value; 2]| {
            values.into_iter().find_map(Value::as_str).unwrap_or_default().to_owned()
        };
        json!({
            "reasoning": first([&message["reasoning_content"], &message["reasoning"]]),
            "content": first([&message["content"], &choice["text"]]),
            "tool_calls": calls,
        })
    };
    if let Some(choices) = reply["choices"].as_array() {
        return choices.iter().map(message).collect();
    }
    let items = reply["data"].as_array().or(reply.as_array());
    let generated = |item: &Value| item.get("embedding").or(item.get("content")).cloned();
    items.and_then(|items| items.iter().map(generated).collect()).unwrap_or_else(|| reply.clone())
}
