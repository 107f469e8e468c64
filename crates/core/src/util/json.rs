//! Helpers for JSON trees.

use serde_json::Value;

/// Rewrites every string, keys too.
pub fn map_strings(value: &mut Value, rewrite: &mut impl FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = rewrite(text),
        Value::Array(items) => items.iter_mut().for_each(|item| map_strings(item, rewrite)),
        Value::Object(map) => {
            for (key, mut item) in std::mem::take(map) {
                map_strings(&mut item, rewrite);
                map.insert(rewrite(&key), item);
            }
        }
        _ => {}
    }
}

/// What a JSONPath finds: the one value, or a list of several.
pub fn select(path: &str, json: &Value) -> Option<Value> {
    let mut found = serde_json_path::JsonPath::parse(path).ok()?.query(json).all();
    if found.len() > 1 { Some(found.into_iter().cloned().collect()) } else { found.pop().cloned() }
}
