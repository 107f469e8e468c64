//! The values of `{{ secret.NAME }}`, which nothing stored may hold.
//!
//! Requests and commands keep the template until the moment that they leave. What comes back is
//! scrubbed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

use crate::error::InputError;
use crate::scenario::Values;

/// What stands before a key. A common word or a short number is a secret only after one of these.
const BEFORE_A_KEY: &str = concat!(
    r#"(?i-u:bearer +|--[a-z-]*(?:key|token)[ =]|"#,
    r#"(?:key|[_-]token|secret|password|authorization)(?:\\?["'] ?: ?\\?["']|=|: ))"#
);

#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeMap<String, String>,
    /// Each spelling of a value, with the name to put in its place.
    spellings: BTreeMap<Vec<u8>, String>,
    pattern: Option<Regex>,
}

/// Whether a reply or a log may hold this value by chance, as with `test` or `12345`.
fn is_common(value: &str) -> bool {
    let is_words = value.chars().all(|c| c.is_ascii_alphabetic() || c == ' ');
    let is_number = value.chars().all(|c| c.is_ascii_digit());
    value.len() < 6 || ((is_words || is_number) && value.len() < 12)
}

impl Secrets {
    pub fn from_environment(names: impl IntoIterator<Item = String>) -> Result<Self, InputError> {
        let read = |name: String| match std::env::var(&name) {
            Ok(value) if !value.is_empty() => Ok((name, value)),
            _ => Err(InputError::new(format!("the secret {name} is not set"))
                .hint(format!("export {name}=…"))),
        };
        names.into_iter().map(read).collect::<Result<_, _>>().map(Self::new)
    }

    pub fn new(values: BTreeMap<String, String>) -> Self {
        let mut spellings = BTreeMap::<Vec<u8>, _>::new();
        for (name, value) in &values {
            let in_url = reqwest::Url::parse_with_params("s:", [("", value)])
                .map(|url| url.as_str()[4..].to_owned());
            // Logs are stored line by line.
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= 8);
            let in_json = in_json(value);
            let forms = [&**value, &in_json].into_iter().chain(in_url.as_deref()).chain(lines);
            spellings.extend(
                forms.filter(|form| !form.is_empty()).map(|form| (form.into(), name.clone())),
            );
        }
        let any_of = |common: bool| {
            // In reverse order, a spelling comes before any that is its beginning.
            let forms =
                spellings.iter().rev().filter(|(_, name)| is_common(&values[*name]) == common);
            let escaped = forms.map(|(form, _)| regex::escape(&String::from_utf8_lossy(form)));
            escaped.chain([r"[a&&b]".to_owned()]).collect::<Vec<_>>().join("|")
        };
        let pattern =
            format!(r"({})|({BEFORE_A_KEY})({})(?-u:\b{{end-half}})", any_of(false), any_of(true));
        let pattern = (!spellings.is_empty()).then(|| {
            regex::bytes::RegexBuilder::new(&pattern)
                .size_limit(usize::MAX)
                .build()
                .expect("escaped")
        });
        Self { values, spellings, pattern }
    }

    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }

    pub fn is_empty(&self) -> bool {
        self.pattern.is_none()
    }

    /// What stands for a secret in a record.
    pub fn placeholder(name: &str) -> String {
        format!("{{{{ secret.{name} }}}}")
    }

    /// Makes each secret's template stand for its placeholder, however it is spaced.
    pub fn add_placeholders(&self, values: &Values) -> Values {
        self.values.keys().fold(values.clone(), |values, name| {
            values.with(&format!("secret.{name}"), Self::placeholder(name))
        })
    }

    /// The secrets that a regex would have seen, had they not been scrubbed.
    pub fn hidden_from(&self, regex: &regex::Regex) -> Vec<String> {
        let is_hidden = |(name, value): &(&String, &String)| {
            !is_common(value) && regex.is_match(value) && !regex.is_match(&Self::placeholder(name))
        };
        self.values.iter().filter(is_hidden).map(|(name, _)| name.clone()).collect()
    }

    pub fn scrub<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(pattern) = &self.pattern else { return Cow::Borrowed(bytes) };
        pattern.replace_all(bytes, |found: &Captures| {
            let [anywhere, before, common] =
                [1, 2, 3].map(|group| found.get(group).map_or(&[][..], |it| it.as_bytes()));
            let name = &self.spellings[&[anywhere, common].concat()];
            [before, Self::placeholder(name).as_bytes()].concat()
        })
    }

    pub fn scrub_owned(&self, bytes: Vec<u8>) -> Vec<u8> {
        if let Cow::Owned(scrubbed) = self.scrub(&bytes) { scrubbed } else { bytes }
    }

    /// Puts the values in the place of their placeholders.
    pub fn restore(&self, text: &str) -> String {
        self.restore_with(text, str::to_owned)
    }

    /// The same, with JSON's escapes if the body is JSON.
    pub fn restore_in_body<'a>(&self, body: &'a [u8]) -> Cow<'a, [u8]> {
        match std::str::from_utf8(body) {
            _ if self.is_empty() => body.into(),
            Ok(text)
                if text.trim_start().starts_with(['{', '[', '"']) && !text.starts_with("{{") =>
            {
                self.restore_with(text, in_json).into_bytes().into()
            }
            Ok(text) => self.restore(text).into_bytes().into(),
            Err(_) => body.into(),
        }
    }

    fn restore_with(&self, text: &str, spell: fn(&str) -> String) -> String {
        self.values.iter().fold(text.to_owned(), |text, (name, value)| {
            text.replace(&Self::placeholder(name), &spell(value))
        })
    }

    pub fn scrub_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.scrub(text.as_bytes())).into_owned()
    }

    pub fn to_json(&self, value: &impl serde::Serialize) -> serde_json::Result<Vec<u8>> {
        if self.is_empty() {
            return serde_json::to_vec(value);
        }
        let mut json = serde_json::to_value(value)?;
        self.scrub_json(&mut json);
        serde_json::to_vec(&json)
    }

    /// Leaves keys alone: they are the record's own words.
    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.scrub_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_json(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.scrub_json(item)),
            _ => {}
        }
    }
}

fn in_json(value: &str) -> String {
    let quoted = Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
