//! Hides what differs between any two runs: times, addresses and ids.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::scenario::Values;

/// As (replacement, pattern). Where two match at one place, the first wins.
const RULES: [(&str, &str); 10] = [
    ("<time>", r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"),
    ("<time>", r"\b(?:\d\d-\d\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?\b"),
    // llama.cpp's log stamps, and seconds since 1970.
    ("<time>", r"\b\d+\.\d\d\.\d{3}\.\d{3}\b|\b[12]\d{9}(?:\d{3}|\.\d+)?\b"),
    (
        "<time>",
        r"\b\d+(?:\.\d+)? ?(?:ns|us|µs|ms|secs?|seconds)\b|\b\d+\.\d+ ?s\b|\b\d+(?:\.\d+)? ?(?:tokens per second|tokens/s|t/s|it/s)",
    ),
    (r#"_time": <time>"#, r#"_(?:ms|per_second)": ?[-+.\deE]+"#),
    (
        "<address>",
        r"\b0x[0-9a-fA-F]{6,}\b|(?:\b(?:127\.0\.0\.1|0\.0\.0\.0|localhost)|\[::1?\]):\d+",
    ),
    ("<id>", r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b"),
    (
        "<id>",
        r"\b(?:chatcmpl|cmpl|call|resp|msg|embd|modelperm)[-_][A-Za-z0-9][-A-Za-z0-9]{7,}|\b[0-9a-f]{32,}\b",
    ),
    ("pid=<id>", r"(?i:\bpid[=: ]+\d+)"),
    ("==<id>==", r"==\d+=="),
];

static ANY: LazyLock<Regex> = LazyLock::new(|| {
    // With ASCII word boundaries, the regex engine keeps its fast path on any text.
    let groups = RULES.map(|(_, pattern)| {
        format!("({})", pattern.replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]"))
    });
    Regex::new(&groups.join("|")).expect("valid")
});

pub fn mask(text: &str) -> String {
    let replacement = |found: &Captures| {
        (0..RULES.len()).find(|rule| found.get(rule + 1).is_some()).map_or("", |rule| RULES[rule].0)
    };
    ANY.replace_all(text, replacement).into_owned()
}

/// Also puts back the templates for the folders of this run and this machine.
pub fn mask_with(text: &str, values: Option<&Values>) -> String {
    let folders = values
        .iter()
        .flat_map(|values| &values.0)
        .filter(|(_, value)| value.len() > 1 && value.starts_with('/'));
    mask(
        &folders
            .fold(text.to_owned(), |text, (name, value)| text.replace(value, &format!("<{name}>"))),
    )
}
