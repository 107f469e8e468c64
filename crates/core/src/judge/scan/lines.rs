//! A log's line as a person would see it, and whose words it holds.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use crate::dialect::Asked;
use crate::judge::VariantView;

const MAX_ECHOES: usize = 1000;

pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is many times faster than the lossy one.
    std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into)
}

/// The parts of a line that a terminal shows one after another, without colours. None if the line
/// is just as it is shown.
pub fn as_shown(line: &str) -> Option<Vec<String>> {
    memchr::memchr2(b'\x1b', b'\r', line.as_bytes())?;
    Some(console::strip_ansi_codes(line).split('\r').map(str::to_owned).collect())
}

/// The form of the line that `regex` matches, and where in it.
pub fn find<'a>(regex: &Regex, line: &'a str) -> Option<(Cow<'a, str>, usize)> {
    let shown = as_shown(line).into_iter().flatten().map(Cow::from);
    shown
        .chain([line.into()])
        .find_map(|form| regex.find(&form).map(|it| it.start()).map(|start| (form, start)))
}

/// The lines of prompts and replies that a regex matches. An engine that logs them has not said
/// those words itself.
pub struct Echoes<'a> {
    view: VariantView<'a>,
    regex: Regex,
    /// In each spelling that a log may have. Read when a line first matches.
    texts: OnceCell<BTreeSet<String>>,
}

impl<'a> Echoes<'a> {
    pub fn new(view: &VariantView<'a>, regex: &Regex) -> Self {
        Self { view: *view, regex: regex.clone(), texts: OnceCell::new() }
    }

    /// Whether nothing in the line matches but an echo.
    pub fn explain(&self, line: &str) -> bool {
        let texts = self.texts.get_or_init(|| self.read());
        let rest = texts.iter().rev().fold(line.to_owned(), |rest, text| rest.replace(text, " "));
        rest != line && !self.regex.is_match(&rest)
    }

    fn read(&self) -> BTreeSet<String> {
        let (record, mut texts) = (self.view.record, BTreeSet::new());
        record.each_exchange(|_, exchange| {
            let body = record.bytes(exchange.body).and_then(|it| serde_json::from_slice(&it).ok());
            let observed = record.observation(exchange);
            let generated = observed.iter().flat_map(|it| &it.reply().choices).map(|it| &*it.text);
            let all = body.iter().flat_map(Asked::prompts).chain(generated);
            for line in all.flat_map(str::lines).filter(|line| self.regex.is_match(line)) {
                if texts.len() < MAX_ECHOES {
                    texts.extend(spellings(line));
                }
            }
        });
        texts
    }
}

/// As it is, in JSON, in JSON that keeps to ASCII, and as Python prints a string.
fn spellings(text: &str) -> [String; 4] {
    let quoted = Value::from(text).to_string();
    let json = quoted[1..quoted.len() - 1].to_owned();
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x80) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let python = text.replace('\\', r"\\").replace('\'', r"\'");
    [text.to_owned(), json.encode_utf16().map(escape).collect(), json, python]
}
