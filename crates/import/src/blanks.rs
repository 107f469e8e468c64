//! What a report has and its scenario lacks becomes a required variable, so that no run gives a
//! verdict without it.

use reprolab_core::scenario::Setting;
use reprolab_core::scenario::template::names_in;
use serde_json::Value;

/// How each kind of blank is named, with a value that lets the rest of the scenario be validated.
const KINDS: [(&str, &str); 5] = [
    ("request_", "{path: /}"),
    ("times_", "1"),
    ("value_on_", "1"),
    ("value_of_", "1"),
    ("path_of_", "/"),
];

pub const UNKNOWN_REQUEST: &str = "{{ request_of_the_report }}";

pub fn request(line: usize) -> String {
    format!("{{{{ request_on_line_{line} }}}}")
}

/// How often the loop on this line sends its requests.
pub fn times(line: usize) -> String {
    format!("{{{{ times_on_line_{line} }}}}")
}

/// `number` counts the unknown values of one request.
pub fn value(line: usize, number: usize) -> String {
    let suffix = if number > 1 { format!("_{number}") } else { String::new() };
    format!("{{{{ value_on_line_{line}{suffix} }}}}")
}

pub fn variable(name: &str) -> String {
    format!("{{{{ value_of_{name} }}}}")
}

pub fn path(name: &str) -> String {
    let name = name.trim_matches('-').replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{{{{ path_of_{name} }}}}")
}

/// The blanks that `value` has, each set to its stand-in.
pub fn found_in(value: &Value) -> Vec<Setting> {
    let setting = |name: String| {
        let (_, value) = KINDS.iter().find(|(start, _)| name.starts_with(start))?;
        Some(Setting { name, value: (*value).into() })
    };
    names_in(value).into_iter().filter_map(setting).collect()
}
