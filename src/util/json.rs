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
