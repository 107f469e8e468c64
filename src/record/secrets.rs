//! The values of `{{ secret.NAME }}`, which nothing stored may hold.

use std::borrow::Cow;
use std::collections::BTreeMap;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

use crate::error::InputError;
use crate::scenario::Values;

#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeMap<String, String>,
    /// Each spelling of a value, with the name to put in its place.
    spellings: BTreeMap<Vec<u8>, String>,
    pattern: Option<Regex>,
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
        let mut spellings = BTreeMap::new();
        for (name, value) in &values {
            let json = Value::from(value.as_str()).to_string();
            let in_url = reqwest::Url::parse_with_params("s:", [("", value)])
                .map(|url| url.as_str()[4..].to_owned());
            // Logs are stored line by line.
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= 8);
            let forms =
                [value, &json[1..json.len() - 1]].into_iter().chain(in_url.as_deref()).chain(lines);
            spellings.extend(
                forms.filter(|form| !form.is_empty()).map(|form| (form.into(), name.clone())),
            );
        }
        // In reverse order, a spelling comes before any that is its beginning.
        let choices: Vec<_> = spellings
            .keys()
            .rev()
            .map(|form: &Vec<u8>| regex::escape(&String::from_utf8_lossy(form)))
            .collect();
        let pattern = (!choices.is_empty()).then(|| {
            regex::bytes::RegexBuilder::new(&choices.join("|"))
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

    pub fn add_to(&self, values: &Values) -> Values {
        self.values.iter().fold(values.clone(), |values, (name, value)| {
            values.with(&format!("secret.{name}"), value)
        })
    }

    pub fn scrub<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(pattern) = &self.pattern else { return Cow::Borrowed(bytes) };
        pattern.replace_all(bytes, |found: &Captures| {
            format!("{{{{ secret.{} }}}}", self.spellings[&found[0]])
        })
    }

    pub fn scrub_owned(&self, bytes: Vec<u8>) -> Vec<u8> {
        if let Cow::Owned(scrubbed) = self.scrub(&bytes) { scrubbed } else { bytes }
    }

    /// The reverse of `scrub_text`. In JSON, a value is put back with its escapes.
    pub fn restore(&self, text: &str, in_json: bool) -> String {
        self.values.iter().fold(text.to_owned(), |text, (name, value)| {
            let quoted = Value::from(value.as_str()).to_string();
            let spelling = if in_json { &quoted[1..quoted.len() - 1] } else { value };
            text.replace(&format!("{{{{ secret.{name} }}}}"), spelling)
        })
    }

    pub fn scrub_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.scrub(text.as_bytes())).into_owned()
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
