//! Values as evidence shows them.

use serde_json::Value;
use similar::TextDiff;

use crate::scenario::Unit;
use crate::util::text::{self, clip};

pub fn show(value: &Value) -> String {
    match value.as_str() {
        Some(text) if text.contains('\n') => clip(text, 1000),
        Some(text) => format!("\"{}\"", clip(text, 1000)),
        None => clip(&value.to_string(), 1000),
    }
}

pub fn show_number(number: f64, unit: Unit) -> String {
    match unit {
        Unit::Bytes => {
            format!("{}{}", if number < 0.0 { "-" } else { "" }, text::bytes(number.abs() as u64))
        }
        Unit::Seconds => format!("{number:.3}s"),
        Unit::Plain if number.abs() >= 1.0 && number.to_string().len() > 12 => {
            format!("{number:.3}")
        }
        Unit::Plain => number.to_string(),
    }
}

pub fn with_final_newline(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").trim_end_matches('\n').to_owned() + "\n"
}

pub fn diff(old: &str, new: &str, old_name: &str, new_name: &str) -> String {
    let (old, new) = (with_final_newline(old), with_final_newline(new));
    let diff =
        TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    let unified = diff.unified_diff().context_radius(2).header(old_name, new_name).to_string();
    unified.lines().take(60).map(|line| clip(line, 600)).collect::<Vec<_>>().join("\n")
}

/// Text as it is, and anything else as indented JSON.
pub fn as_lines(value: &Value) -> String {
    value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned)
}
