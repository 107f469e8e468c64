//! YAML as people write scenarios: short things on one line, and quotes only where needed.

use std::path::Path;

use serde_json::Value;

use super::yaml::{self, NodeKind};

const WIDTH: usize = 100;
/// YAML allows a key without `?` to be 1024 characters long.
const LONGEST_KEY: usize = 1000;

/// Text that reads back as `value`. Templates in strings are left as they are.
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    if is_collection(value) {
        block(&mut out, value, 0);
    } else {
        out += &(flow(value) + "\n");
    }
    out
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let entries = value.as_object().into_iter().flat_map(|map| map.values());
    value.as_array().into_iter().flatten().chain(entries)
}

/// Whether it has anything in it.
fn is_collection(value: &Value) -> bool {
    children(value).next().is_some()
}

fn depth(value: &Value) -> usize {
    children(value).map(|child| 1 + depth(child)).max().unwrap_or(0)
}

/// A line for each entry or item.
fn block(out: &mut String, value: &Value, indent: usize) {
    let margin = " ".repeat(indent);
    for (key, item) in value.as_object().into_iter().flatten() {
        let head = match text(key, true) {
            key if key.len() > LONGEST_KEY => format!("{margin}? {key}\n{margin}:"),
            key => format!("{margin}{key}:"),
        };
        *out += &head;
        // Steps, variants and checks read best with a line each.
        let deepest = if indent == 0 { 1 } else { 3 };
        match inline(item, head.len() + 1, indent + 2, deepest) {
            Some(written) => *out += &format!(" {written}\n"),
            None => {
                out.push('\n');
                block(out, item, indent + 2);
            }
        }
    }
    for item in value.as_array().into_iter().flatten() {
        let written = inline(item, indent + 2, indent + 2, 1).unwrap_or_else(|| {
            let mut nested = String::new();
            block(&mut nested, item, indent + 2);
            nested[indent + 2..nested.len() - 1].to_owned()
        });
        *out += &format!("{margin}- {written}\n");
    }
}

/// The value as it follows a key or a dash at `column`, unless it needs a block of its own.
fn inline(value: &Value, column: usize, indent: usize, deepest: usize) -> Option<String> {
    match value {
        Value::String(string) => {
            Some(literal(string, indent).unwrap_or_else(|| text(string, false)))
        }
        _ if !is_collection(value) => Some(flow(value)),
        _ if depth(value) > deepest => None,
        _ => Some(flow(value))
            .filter(|line| column + line.chars().count() <= WIDTH)
            .or_else(|| wrapped(value.as_array().filter(|_| depth(value) == 1)?, column, indent)),
    }
}

/// A long list of short words, such as `args`, over several lines.
fn wrapped(items: &[Value], mut column: usize, indent: usize) -> Option<String> {
    let mut out = String::from("[");
    for (index, word) in items.iter().map(flow).enumerate() {
        if word.len() > WIDTH / 2 {
            return None;
        }
        if index > 0 && column + word.len() + 4 > WIDTH {
            out += &format!(",\n{}", " ".repeat(indent));
            column = indent;
        } else if index > 0 {
            out += ", ";
            column += 2;
        }
        out += &word;
        column += word.len();
    }
    Some(out + "]")
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(string) => text(string, true),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Object(map) => {
            let entry = |(key, item): (&String, _)| format!("{}: {}", text(key, true), flow(item));
            format!("{{{}}}", map.iter().map(entry).collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}

/// Text of several lines, after `|`, if no blank in it could be lost or go unseen.
fn literal(string: &str, indent: usize) -> Option<String> {
    let (header, body) = string.strip_suffix('\n').map_or(("|-", string), |body| ("|", body));
    let is_exact = body.contains('\n')
        && body.trim() == body
        && body.split('\n').all(|line| !line.ends_with(' ') && line.chars().all(is_visible));
    let indented = |line: &str| match line {
        "" => "\n".to_owned(),
        _ => format!("\n{}{line}", " ".repeat(indent)),
    };
    is_exact.then(|| header.to_owned() + &body.split('\n').map(indented).collect::<String>())
}

fn text(string: &str, in_flow: bool) -> String {
    if is_plain(string, in_flow) {
        return string.to_owned();
    }
    if string.contains(['\\', '"']) && string.chars().all(is_visible) {
        return format!("'{}'", string.replace('\'', "''"));
    }
    let escaped = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if is_visible(c) => c.to_string(),
        _ => format!("\\u{:04x}", c as u32),
    };
    format!("\"{}\"", string.chars().map(escaped).collect::<String>())
}

fn is_visible(c: char) -> bool {
    let steers = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}');
    !(c.is_control() || steers || matches!(c, '\u{fffe}' | '\u{ffff}'))
}

fn is_plain(string: &str, in_flow: bool) -> bool {
    let marks = if in_flow { " -_./=+:@%*()'~" } else { " -_./=+:@%*()'~,;?!" };
    let is_safe = string.starts_with(|c: char| c.is_alphanumeric() || "-_./".contains(c))
        && string.chars().all(|c| c.is_alphanumeric() || marks.contains(c))
        && !string.ends_with([' ', ':', '-'])
        && !string.contains(": ")
        // Other readers of YAML take these for booleans.
        && !["yes", "no", "on", "off"].contains(&string.to_lowercase().as_str());
    // The parser knows best what it would take for a number, a list or the end of a document.
    is_safe
        && yaml::parse(Path::new(""), string.to_owned())
            .is_ok_and(|node| matches!(node.kind, NodeKind::Text(read) if read == string))
        && !string.starts_with("---")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_scenario_reads_as_if_written_by_hand() {
        let scenario = json!({
            "about": "One request, one crash.",
            "source": {"conda": "llama.cpp=7423"},
            "args": ["-c", 512, "-fa", "on", "{{ n }}"],
            "variants": {"crashes": {"expect": {"fails": {"survives": "SIGSEGV"}}}},
            "steps": [{"wait": "2s"}, {"send": {"year": {
                "prompt": "Name a year.\nAny year.",
                "schema": {"properties": {"year": {"type": "string", "pattern": r"^\d{4}$"}}},
            }}}],
        });
        let expected = r#"about: One request, one crash.
source: {conda: llama.cpp=7423}
args: [-c, 512, -fa, "on", "{{ n }}"]
variants:
  crashes: {expect: {fails: {survives: SIGSEGV}}}
steps:
  - {wait: 2s}
  - send:
      year:
        prompt: |-
          Name a year.
          Any year.
        schema: {properties: {year: {type: string, pattern: '^\d{4}$'}}}
"#;
        assert_eq!(to_yaml(&scenario), expected);
    }

    fn strings() -> impl Strategy<Value = String> {
        let traps = [
            "", "null", "~", "true", "930e2", "1e999", "0x1f", "007", "1_000", ".inf", ".nan",
            "<<", "---", "...", "--- a", "- a", "-", "a: b", "a #b", "a -",
        ];
        prop_oneof![
            4 => prop::sample::select(traps.to_vec()).prop_map(str::to_owned),
            4 => "[-a1e.:#'\"\\\\ ,?\n]{0,8}",
            4 => "[a-z \n]{0,30}",
            4 => any::<Vec<char>>().prop_map(|chars| chars.into_iter().take(12).collect()),
            1 => Just("k".repeat(1100)),
        ]
    }

    fn values() -> impl Strategy<Value = Value> {
        let scalar = prop_oneof![
            1 => Just(Value::Null),
            1 => any::<bool>().prop_map(Value::from),
            1 => any::<i64>().prop_map(Value::from),
            1 => any::<f64>().prop_map(Value::from),
            6 => strings().prop_map(Value::from),
        ];
        scalar.prop_recursive(4, 60, 8, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..12).prop_map(Value::from),
                prop::collection::vec((strings(), inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::util::seeded(256))]

        #[test]
        fn what_is_written_reads_back(value in values()) {
            let written = to_yaml(&value);
            let text = crate::util::text::decode(written.as_bytes()).unwrap();
            let read = yaml::parse(Path::new("s.yaml"), text).and_then(|node| node.typed::<Value>());
            prop_assert_eq!(read.map_err(|error| error.to_string()), Ok(value), "{}", written);
        }
    }
}
