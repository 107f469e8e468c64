//! Keys become `{{ secret.NAME }}`, so that a scenario can be shared.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::secrets_in;
use reprolab_core::util::json::map_strings;
use reprolab_core::util::keys::{IN_JSON, SHAPES, names_a_key};
use serde_json::Value;

/// What documentation tells people to send to a server that checks no key.
const PLACEHOLDERS: [&str; 6] = ["", "empty", "none", "dummy", "no-key", "sk-no-key-required"];
/// A shorter key may be an ordinary word, so it is replaced only where it stands as a key.
const DISTINCT_LENGTH: usize = 12;

static KEY_SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = SHAPES.map(|(_, shape)| shape).join("|");
    Regex::new(&format!(r"(?:(?-u:\b{{start-half}})|%[0-9A-F]{{2}}|\\[nrt])(?:{shapes})"))
        .expect("valid")
});

#[derive(Default)]
pub struct Keys {
    /// From a key to the name of its secret.
    names: IndexMap<String, String>,
    /// How many keys have been named after each stem.
    counts: IndexMap<String, usize>,
    /// The shell variables that stood where a key does.
    variables: BTreeSet<String>,
}

impl Keys {
    /// What to write in place of `key`. One key has one name, wherever it stands.
    pub fn hide(&mut self, name: &str, key: &str) -> String {
        let variables = secrets_in(&key);
        let is_variable =
            key.starts_with("{{ secret.") && key.matches("{{").count() == 1 && key.ends_with("}}");
        if is_variable || PLACEHOLDERS.contains(&key.to_lowercase().as_str()) {
            self.variables.extend(variables);
            return key.into();
        }
        if !self.names.contains_key(key) {
            let stem = name.trim_matches('-').to_uppercase();
            let stem = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let count =
                *self.counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
            self.names
                .insert(key.into(), if count == 1 { stem } else { format!("{stem}_{count}") });
        }
        format!("{{{{ secret.{} }}}}", self.names[key])
    }

    /// Hides the fields of a body that hold keys: in JSON, in a form, and in a URL's query.
    pub fn hide_in_body(&mut self, body: &str) -> String {
        static FIELD: LazyLock<Regex> = LazyLock::new(|| {
            let in_json = r#""(?<json>[\w.-]+)\\*"\s*:\s*\\*"(?<text>[\w.~+/=-]{16,})"#;
            let in_query = r#"(?:^|[?&])(?<query>[\w.\[\]-]+)=(?<word>[^\s&"'\\{]+)"#;
            let in_form = r#"; *name="(?<part>[^"]+)"\r?\n\r?\n(?<line>[^\r\n]+)"#;
            Regex::new(&[in_json, in_query, in_form].join("|")).expect("valid")
        });
        let body = IN_JSON.replace_all(body, |found: &Captures| {
            format!("{}{}", &found[1], self.hide(&found[2], &found[3]))
        });
        let is_json = body.trim_start().starts_with(['{', '[']);
        let hidden = FIELD.replace_all(&body, |found: &Captures| {
            let groups = Vec::from_iter(found.iter().flatten().map(|group| group.as_str()));
            let [whole, name, value] = groups[..] else { return found[0].to_owned() };
            // In JSON a `key` or a `token` is often a word, and a `signature` belongs to a reply.
            let looks_random = value.len() >= DISTINCT_LENGTH
                && value.contains(|c: char| c.is_ascii_digit())
                && name != "signature";
            if !names_a_key(name) || (is_json && !looks_random) {
                return whole.to_owned();
            }
            whole[..whole.len() - value.len()].to_owned() + &self.hide(name, value)
        });
        hidden.into_owned()
    }

    /// A file has no templates, so each key in it is overwritten.
    pub fn overwrite_in(&self, bytes: &mut [u8]) {
        let texts = bytes.utf8_chunks().map(|chunk| chunk.valid());
        let texts = Vec::from_iter(texts.filter(|text| text.len() >= DISTINCT_LENGTH)).join("\n");
        let mut own = Self::default();
        let mut text = own.hide_in_body(&texts).into();
        own.sweep(&mut text).ok();
        for key in
            own.names.keys().chain(self.names.keys()).filter(|it| it.len() >= DISTINCT_LENGTH)
        {
            let Ok(key) = regex::bytes::Regex::new(&regex::escape(key)) else { continue };
            for place in Vec::from_iter(key.find_iter(bytes).map(|found| found.range())) {
                bytes[place].fill(b'x');
            }
        }
    }

    /// Hides the keys that stand anywhere else, and returns the secrets that `value` reads.
    pub fn sweep(&mut self, value: &mut Value) -> Result<BTreeSet<String>, InputError> {
        map_strings(value, &mut |text| {
            let text = KEY_SHAPE.replace_all(text, |found: &Captures| {
                let key = found.iter().skip(1).flatten().next().map_or("", |key| key.as_str());
                found[0].replacen(key, &self.hide("TOKEN", key), 1)
            });
            let distinct = self.names.iter().filter(|(key, _)| key.len() >= DISTINCT_LENGTH);
            distinct.fold(text.into_owned(), |text, (key, name)| {
                text.replace(key, &format!("{{{{ secret.{name} }}}}"))
            })
        });
        let secrets = secrets_in(value);
        let is_key = |name: &&String| {
            names_a_key(name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_'))
                || self.variables.contains(*name)
                || self.names.values().any(|own| own == *name)
        };
        match secrets.iter().find(|name| !is_key(name)) {
            Some(name) => Err(InputError::new(format!("the shell variable ${name} has no value"))
                .hint(format!("write the value, or put a line {name}=… above the command"))),
            None => Ok(secrets),
        }
    }
}
