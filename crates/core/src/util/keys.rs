//! What counts as a key. `new`, `bundle` and `replay` all go by this.

use std::sync::LazyLock;

use regex::Regex;

const WORDS: &str = "key|apikey|token|secret|pass|password|passwd|passphrase|auth|authorization|\
    cookie|signature|sig|jwt|credentials?";

/// Keys that are known wherever they stand, each with what to call it. The group is the key.
pub const SHAPES: [(&str, &str); 9] = [
    ("a Hugging Face token", r"(hf_[A-Za-z0-9]{30,})"),
    ("a GitHub token", r"(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_[A-Za-z0-9_]{30,})"),
    ("an API key", r"(sk-[A-Za-z0-9_-]{20,}|AIza[A-Za-z0-9_-]{35}|nvapi-[A-Za-z0-9_-]{30,})"),
    (
        "an access token",
        r"(glpat-[A-Za-z0-9_-]{20,}|xox[abprs]-[A-Za-z0-9-]{10,}|pypi-Ag[A-Za-z0-9_-]{30,})",
    ),
    ("an AWS key", r"((?:AKIA|ASIA)[A-Z0-9]{16})"),
    ("a JSON web token", r"(eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,})"),
    ("a bearer token", r"[Bb]earer ([A-Za-z0-9._~+/=-]{16,})"),
    ("a password in a URL", r#"[a-z]+://([^\s/:@"'\\{}]*:[^\s/@"'\\{}]+)@"#),
    (
        "a private key",
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\[nr])*(?:-----END [A-Z ]*PRIVATE KEY-----)?)",
    ),
];

/// In a JSON body, whose other fields are too often called `key` or `token`. The groups are all
/// before the value, the field's name, and the value.
pub static IN_JSON: LazyLock<Regex> = LazyLock::new(|| {
    let names = "api[-_]?(?:key|secret)s?|passw(?:or)?d|passphrase|authorization|\
        (?:access|auth|authorization|api|hf|bearer|refresh|session|security|private)[-_]?token|\
        (?:access|auth|secret|private|subscription|master|license|signing)[-_]?key|\
        (?:client|app|shared|webhook)[-_]?secret";
    // The quotes are escaped where JSON stands in a string, as a tool's arguments do.
    let field = format!(r#"(?i)("([\w.-]*(?:{names}))\\*"\s*:\s*\[?\s*\\*")((?:[^"\\]|\\/)+)"#);
    Regex::new(&field).expect("valid")
});

/// Whether a header, a flag, a variable or a part of a query with this name holds a key.
pub fn names_a_key(name: &str) -> bool {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let joined =
            "(?:api|access|auth|secret|private|session|client|refresh)(?:key|token|secret)";
        Regex::new(&format!(r"(?i)(^|[-_.\[])({WORDS}|{joined})[\[\]]*$|^-hft$")).expect("valid")
    });
    static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
        let tokens = "bos|eos|eot|pad|unk|sep|mask|first|last|next|per|start|stop|end|image|max";
        let keys = "idempotency|cache|websocket";
        Regex::new(&format!("(?i)(^|[-_.])(({tokens})[-_]token|({keys})[-_]key)$")).expect("valid")
    });
    static CAMEL_CASE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("([a-z0-9])([A-Z])").expect("valid"));
    let name = CAMEL_CASE.replace_all(name, "${1}_${2}");
    KEY.is_match(&name) && !HARMLESS.is_match(&name)
}

/// For where holding too much back does no harm.
pub fn mentions_a_key(name: &str) -> bool {
    static ANYWHERE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("(?i){WORDS}")).expect("valid"));
    ANYWHERE.is_match(name)
}

/// As `--api-key-file` does.
pub fn names_a_key_file(name: &str) -> bool {
    let name = name.to_lowercase();
    let stem = name.strip_suffix("file").or(name.strip_suffix("path"));
    stem.is_some_and(|stem| names_a_key(stem.trim_end_matches(['-', '_'])))
}

/// The names and values in a command: flags, settings, headers and queries, in shell lines too.
pub fn pairs_in<'a>(words: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    let mut pairs = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let values = words[index + 1..].iter().take_while(|next| !next.starts_with('-'));
        match *word {
            "-u" | "--user" | "--proxy-user" => pairs
                .extend(values.take(1).filter_map(|it| Some(("password", it.split_once(':')?.1)))),
            // vLLM takes several.
            "--api-key" => pairs.extend(values.map(|value| (*word, *value))),
            _ if word.starts_with('-') => pairs.extend(values.take(1).map(|value| (*word, *value))),
            _ => {}
        }
        if word.contains(char::is_whitespace) {
            pairs.extend(pairs_in_text(word));
        } else {
            pairs.extend(assignments(word));
        }
    }
    pairs
}

/// The same in a script or any other text.
pub fn pairs_in_text(text: &str) -> Vec<(&str, &str)> {
    let mut pairs: Vec<_> = assignments(text).collect();
    for command in text.split([';', '|', '&', '\n']) {
        let words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'', '\\']));
        pairs.extend(pairs_in(&words.filter(|word| !word.is_empty()).collect::<Vec<_>>()));
    }
    pairs
}

fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!(r"[\w.-]*(?:{WORDS})(?:[-_]?(?:file|path))?");
        let value = r#"(?:(?:bearer|basic|token) +)?([^\s"'&;\\]+)"#;
        Regex::new(&format!(r#"(?i)({name})["']? ?[:=] *["']?{value}"#)).expect("valid")
    });
    ASSIGNMENT
        .captures_iter(text)
        .map(|found| found.extract())
        .map(|(_, [name, value])| (name, value))
}
