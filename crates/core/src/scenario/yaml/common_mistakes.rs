//! Names the cause of the mistakes that people make in YAML, also of those that are valid YAML.

use super::Entry;
use crate::error::{InputError, Place};

const NO_BREAK_SPACE: char = '\u{a0}';
const RETYPE_SPACES: &str =
    "there is a no-break space, as in text from a web page; replace it with a plain one";

pub fn syntax_error(message: &str, place: &Place) -> InputError {
    let limits = [
        (&["Depth {", "recursion limit"][..], "64 levels of nesting"),
        (&["Aliases {"], "1000 aliases"),
        (&["Nodes {"], "500000 keys and values, with aliases expanded"),
        (&["ScalarBytes {"], "16 MiB of text, with aliases expanded"),
        (&["too large or too complex"], "what the parser expands"),
    ];
    match limits.iter().find(|(marks, _)| marks.iter().any(|mark| message.contains(mark))) {
        Some((_, limit)) => place
            .error(format!("the file is past the limit of {limit}"))
            .hint("put a large request in a file of its own, and name it with `body_file`"),
        None => {
            // The place is shown below the message.
            let message = message.split(" at line ").next().unwrap_or(message);
            place.error(format!("invalid YAML: {message}")).hint(syntax_hint(message, place))
        }
    }
}

fn syntax_hint(message: &str, place: &Place) -> &'static str {
    let lines = || place.file.text.lines();
    let line = lines().nth(place.line.saturating_sub(1)).unwrap_or_default();
    let indentation = &line[..line.len() - line.trim_start().len()];
    if message.contains("duplicate") {
        "a key may stand only once in a map"
    } else if message.contains("single YAML document") {
        "remove this `---`; a file holds one document"
    } else if lines().any(|line| line.starts_with("```")) {
        "remove the ``` lines, which are Markdown's"
    } else if lines().any(|line| line.starts_with("<<<<<<<")) {
        "resolve the merge conflict"
    } else if indentation.contains('\t') {
        "indent with spaces, not tabs"
    } else if indentation.contains(NO_BREAK_SPACE) || lines().any(|line| line.contains(":\u{a0}")) {
        RETYPE_SPACES
    } else if line.contains("{{") {
        "put quotes around a value that has a template: \"{{ name }}\""
    } else if line.contains('\\') {
        "put a regex in single quotes: '\\d+'"
    } else {
        "check the indentation, and put quotes around text that has `: `, `#` or brackets"
    }
}

/// Refuses a plain scalar that can't be what was meant. In a request's body or in `args`,
/// nothing later would notice.
pub fn check_scalar(written: &str, place: &Place) -> Result<(), InputError> {
    if written.starts_with(NO_BREAK_SPACE) {
        return Err(place
            .error("this starts with a space that YAML takes for text")
            .hint(RETYPE_SPACES));
    }
    if written.starts_with(['“', '‘']) && written.ends_with(['”', '’']) {
        return Err(place
            .error("these quotes are typographic, and would be part of the text")
            .hint("retype them as \" or ', or put those around them"));
    }
    Ok(())
}

/// Refuses a key that has no colon after it, as in `{n:1}` and `{prompt: Hello, world}`.
pub fn check_bare_key(key: &str, place: &Place, before: Option<&Entry>) -> Result<(), InputError> {
    let error = place
        .error(format!("`{}` is read as a key with no value", crate::util::text::clip(key, 60)));
    if key.contains(":\u{a0}") {
        Err(error.hint(RETYPE_SPACES))
    } else if key.contains(':') {
        Err(error.hint("put a space after the colon"))
    } else if before.is_some_and(|entry| entry.value.spelling().is_some()) {
        Err(error.hint("put quotes around text that has a comma, or add `: null`"))
    } else {
        Ok(())
    }
}
