//! Reads the flags in a program's `--help`, as argparse and llama.cpp print it.

use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::scenario::Argv;

/// Zero and negative numbers are left to `limits`, which judges no reply.
const WHOLE_NUMBERS: [&str; 5] = ["1", "2", "3", "8", "64"];
const FRACTIONS: [&str; 4] = ["0.1", "0.5", "0.9", "1"];

#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub name: String,
    pub spellings: Vec<String>,
    /// The ways to give it, each with any value.
    pub settings: Vec<Argv>,
    /// All that the help says of it, on one line.
    pub text: String,
}

impl Flag {
    /// Whether none of these arguments is this flag, however it is spelt.
    pub fn is_absent_from(&self, args: &[String]) -> bool {
        self.spellings.iter().all(|it| !args.contains(it))
    }

    pub fn is_numeric(&self) -> bool {
        self.settings.iter().all(|it| it.get(1).is_some_and(|value| value.parse::<f64>().is_ok()))
    }
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

pub fn parse(help: &str) -> Vec<Flag> {
    static START: LazyLock<Regex> = LazyLock::new(|| regex(r"^ {0,3}--?[a-zA-Z]"));
    let mut entries: Vec<Vec<&str>> = Vec::new();
    let mut is_inside = false;
    for line in help.lines() {
        if START.is_match(line) {
            entries.push(Vec::new());
        }
        is_inside =
            START.is_match(line) || (is_inside && (line.starts_with("    ") || line.is_empty()));
        entries.last_mut().filter(|_| is_inside).into_iter().for_each(|it| it.push(line.trim()));
    }
    entries.iter().filter_map(|lines| flag_of(lines)).collect()
}

fn flag_of(lines: &[&str]) -> Option<Flag> {
    static GAP: LazyLock<Regex> = LazyLock::new(|| regex(r"[^,\s](\s{2,})"));
    let head_end =
        GAP.captures(lines[0]).map_or(lines[0].len(), |it| it.get(1).map_or(0, |it| it.start()));
    let words = lines[0][..head_end].split_whitespace().map(|it| it.trim_end_matches(','));
    let (spellings, mut values): (Vec<_>, Vec<_>) = words.partition(|it| it.starts_with('-'));
    values.dedup();
    let long = |is_negative: bool| {
        spellings.iter().find(|it| it.starts_with("--") && it.starts_with("--no-") == is_negative)
    };
    let name = long(false).or(long(true)).or(spellings.first())?.to_string();
    let text = Vec::from_iter(lines.iter().flat_map(|it| it.split_whitespace())).join(" ");
    let settings = match values[..] {
        [] => long(false).into_iter().chain(long(true)).map(|it| vec![it.to_string()]).collect(),
        [value] => {
            values_of(value, &text, lines).into_iter().map(|it| vec![name.clone(), it]).collect()
        }
        _ => Vec::new(),
    };
    Some(Flag {
        name,
        spellings: spellings.into_iter().map(String::from).collect(),
        settings,
        text,
    })
}

fn values_of(placeholder: &str, text: &str, lines: &[&str]) -> Vec<String> {
    static CHOICES: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^[\[{<]?([a-z0-9][\w-]*(?:[,|][a-z0-9][\w-]*)+)[\]}>]?$"));
    static ALLOWED: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?:allowed|possible) values: ([\w-]+(?:, [\w-]+)+)"));
    static DEFAULT: LazyLock<Regex> = LazyLock::new(|| regex(r"default: -?\d+(\.\d+)?\b"));
    let listed = CHOICES.captures(placeholder).or_else(|| ALLOWED.captures(text));
    let bulleted =
        lines.iter().filter_map(|it| it.strip_prefix("- ")?.split_once(':')).map(|it| it.0);
    let bulleted = Vec::from_iter(bulleted.filter(|it| !it.contains(' ')));
    let all = match (&listed, DEFAULT.captures(text)) {
        (Some(found), _) => found[1].split([',', '|']).map(str::trim).collect(),
        _ if !bulleted.is_empty() => bulleted,
        (_, Some(default)) if default.get(1).is_some() => FRACTIONS.into(),
        (_, default) if default.is_some() || placeholder == "N" => WHOLE_NUMBERS.into(),
        _ => Vec::new(),
    };
    all.into_iter().map(String::from).collect()
}
