//! Hides what differs between any two runs: times, addresses and ids.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::scenario::Values;

/// As (replacement, pattern). Where two match at one place, the first wins. An empty replacement
/// keeps the text.
const RULES: [(&str, &str); 11] = [
    ("<time>", r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"),
    ("<time>", r"\b(?:\d\d-\d\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?\b"),
    // llama.cpp's log stamps, and seconds since 1970.
    ("<time>", r"\b\d+\.\d\d\.\d{3}\.\d{3}\b|\b(?:1[5-9]|20)\d{8}(?:\d{3}|\.\d+)?\b"),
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
    // Its decimals would pass for seconds since 1970, or for an id.
    ("", r"\b\d+\.\d{10,}"),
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
        let rule = (0..RULES.len()).find(|rule| found.get(rule + 1).is_some());
        rule.map(|rule| RULES[rule].0)
            .filter(|text| !text.is_empty())
            .unwrap_or(&found[0])
            .to_owned()
    };
    ANY.replace_all(text, replacement).into_owned()
}

/// Also puts back the templates for the folders of this run and this machine.
pub fn mask_with(text: &str, values: Option<&Values>) -> String {
    mask(&without_folders(text, values))
}

fn without_folders(text: &str, values: Option<&Values>) -> String {
    let mut folders: Vec<_> = values
        .iter()
        .flat_map(|values| &values.0)
        .filter(|(_, value)| value.len() > 1 && value.starts_with('/') && text.contains(*value))
        .collect();
    // One may lie inside another.
    folders.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    folders
        .iter()
        .fold(text.to_owned(), |text, (name, value)| text.replace(*value, &format!("<{name}>")))
}

/// The counters that engines number their work by. In a reply these words could be content, so
/// goldens keep them.
static COUNTERS: LazyLock<Regex> = LazyLock::new(|| {
    let names = "task|task id|id_task|id_slot|id|tid|t_last|port";
    Regex::new(&format!(r#"(?-u:\b)({names})("?(?: ?[=:] ?| +))-?[0-9]+(?-u:\b)"#)).expect("valid")
});

/// For comparing logs: also drops colours, and hides the numbers of tasks, slots and ports.
pub fn mask_log_line(text: &str, values: Option<&Values>) -> String {
    let plain = if text.contains('\x1b') { console::strip_ansi_codes(text) } else { text.into() };
    mask(&COUNTERS.replace_all(&without_folders(&plain, values), "$1 <id>"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_times_addresses_and_ids() {
        for (text, masked) in [
            ("INFO 12-25 10:58:31 ready", "INFO <time> ready"),
            ("created 1766660001 1766660001.25", "created <time> <time>"),
            ("0.01.372.105 I took 0.04 ms", "<time> I took <time>"),
            ("at 0x7f3a9c001230 on 127.0.0.1:41233", "at <address> on <address>"),
            ("(EngineCore pid=412) chatcmpl-9f8e7d6c5b4a", "(EngineCore pid=<id>) <id>"),
        ] {
            assert_eq!(mask(text), masked);
            assert_eq!(mask(masked), masked);
        }
    }

    #[test]
    fn keeps_what_a_bug_could_change() {
        for text in [
            "n_ctx = 4096", "HTTP 500", "shape=[1,2,8,1]", "0.1766660001", "1073741824 bytes",
            "task 2 of 3",
        ] {
            assert_eq!(mask(text), text);
        }
    }

    #[test]
    fn names_the_innermost_folder() {
        let values = Values::default().with("build", "/c/e").with("model", "/c/e/m.gguf");
        assert_eq!(mask_with("/c/e/m.gguf in /c/e", Some(&values)), "<model> in <build>");
    }

    #[test]
    fn log_lines_lose_their_counters_and_colours() {
        assert_eq!(
            mask_log_line("\x1b[31mslot: id  3 | task -1 | n_tokens = 34\x1b[0m", None),
            "slot: id <id> | task <id> | n_tokens = 34"
        );
    }
}
