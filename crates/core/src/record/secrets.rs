//! The values of `{{ secret.NAME }}`, which nothing stored may hold.
//!
//! Requests and commands keep the template until the moment that they leave. What comes back is
//! scrubbed, and so is all that is stored or printed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use regex::bytes::Regex;
use serde::Serialize;
use serde_json::Value;

use super::pieces::{self, Edit};
use crate::error::InputError;
use crate::scenario::template::{self, AS_TEXT, SECRET_START, WRITTEN};
use crate::scenario::{Plan, Values};
use crate::util::json::map_strings;
use crate::util::keys::names_a_key;
use crate::util::lock;

/// What stands before a key. A common word or a short number is a secret only after one of these.
const BEFORE_A_KEY: &str = concat!(
    r#"(?i-u:bearer +|--[a-z-]*(?:key|token)(?:[ =]|["']?, *|["']?\s+- +)["']?|"#,
    r#"(?:key|[_-]token|secret|password|authorization)(?:\\?["'] ?: ?\\?["']|(?:=|: )["']?))"#
);

/// Every secret that this process has read or found.
static KNOWN: LazyLock<Mutex<Secrets>> = LazyLock::new(Mutex::default);

#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeMap<String, String>,
    /// Each spelling of a value, with the name to put in its place.
    spellings: BTreeMap<Vec<u8>, String>,
    pattern: Option<Regex>,
}

/// Whether a reply or a log may hold this value by chance, as with `test` or `12345`.
fn is_common(name: &str, value: &str) -> bool {
    // A key that is written out is often the name of a product, such as `llama.cpp`.
    let marks = if name.starts_with(WRITTEN) { " -_." } else { " " };
    let is_words = value.chars().all(|c| c.is_ascii_alphabetic() || marks.contains(c));
    let is_number = value.chars().all(|c| c.is_ascii_digit());
    value.len() < 6 || ((is_words || is_number) && value.len() < 12)
}

impl Secrets {
    /// For output that belongs to no one run.
    pub fn known() -> Self {
        lock(&KNOWN).clone()
    }

    /// These, and the keys that were found written out.
    pub fn from_environment(names: impl IntoIterator<Item = String>) -> Result<Self, InputError> {
        let known = &mut *lock(&KNOWN);
        let mut values = known.written_values();
        for name in names {
            if values.contains_key(&name) {
                continue;
            }
            let value = std::env::var(&name).ok().filter(|it| !it.is_empty());
            let hint = match name.starts_with(WRITTEN) {
                true => format!("export {name}=… with the key that stood in its place"),
                false => format!("export {name}=…"),
            };
            let unset = InputError::new(format!("the secret {name} is not set")).hint(hint);
            values.insert(name, value.ok_or(unset)?);
        }
        if values.keys().any(|name| !known.values.contains_key(name)) {
            *known = Self::new(known.values.clone().into_iter().chain(values.clone()).collect());
        }
        Ok(Self::new(values))
    }

    /// Takes names and keys. A key has one name, and a name that is taken gets a number.
    pub(super) fn add_written(keys: impl IntoIterator<Item = (String, String)>) {
        let known = &mut *lock(&KNOWN);
        let mut values = known.values.clone();
        for (stem, key) in keys {
            let is_free = |name: &String| {
                !values.contains_key(name) && std::env::var(name).ok().is_none_or(|it| it == key)
            };
            if !values.iter().any(|(name, it)| name.starts_with(WRITTEN) && *it == key) {
                let numbered = (2..).map(|number| format!("{stem}_{number}"));
                let name = [stem.clone()].into_iter().chain(numbered).find(is_free);
                values.extend(name.map(|name| (name, key)));
            }
        }
        if values.len() > known.values.len() {
            *known = Self::new(values);
        }
    }

    /// Only those that stand for keys that were written out.
    pub fn written(&self) -> Self {
        Self::new(self.written_values())
    }

    fn written_values(&self) -> BTreeMap<String, String> {
        self.values.clone().into_iter().filter(|(name, _)| name.starts_with(WRITTEN)).collect()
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
            let forms = spellings.iter().rev();
            let forms = forms.filter(|(_, name)| is_common(name, &values[*name]) == common);
            let escaped = forms.map(|(form, _)| regex::escape(&String::from_utf8_lossy(form)));
            escaped.chain([r"[a&&b]".to_owned()]).collect::<Vec<_>>().join("|")
        };
        // A placeholder is passed over, so that scrubbing twice changes nothing.
        let pattern = format!(
            r"\{{\{{ secret\.(?-u:\w)+ \}}\}}|({})|{BEFORE_A_KEY}({})(?-u:\b{{end-half}})",
            any_of(false),
            any_of(true)
        );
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
            !is_common(name, value)
                && regex.is_match(value)
                && !regex.is_match(&Self::placeholder(name))
        };
        self.values.iter().filter(is_hidden).map(|(name, _)| name.clone()).collect()
    }

    fn edits(&self, text: &[u8]) -> Vec<Edit> {
        let all = self.pattern.iter().flat_map(|pattern| pattern.captures_iter(text));
        let keys = all.filter_map(|found| found.get(1).or(found.get(2)));
        keys.map(|it| (it.range(), Self::placeholder(&self.spellings[it.as_bytes()]).into()))
            .collect()
    }

    pub fn scrub<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let edits = self.edits(bytes);
        if edits.is_empty() { bytes.into() } else { pieces::apply(bytes, &edits).into() }
    }

    /// For all that a server or a probe sends. It also finds a secret that comes in pieces or with
    /// escapes. Text that only looks like a placeholder is marked, so that it is never restored.
    pub fn scrub_reply(&self, bytes: Vec<u8>) -> Vec<u8> {
        if self.is_empty() {
            return bytes;
        }
        let marks = |text: &[u8]| -> Vec<Edit> {
            let starts = memchr::memmem::find_iter(text, SECRET_START);
            starts.map(|at| (at..at + SECRET_START.len(), AS_TEXT.into())).collect()
        };
        let (bytes, mut has_secret) = (pieces::apply(&bytes, &marks(&bytes)), false);
        let marked = pieces::edit_reply(&bytes, |joined| {
            joined.replace(&marks(&joined.text));
            has_secret |= !self.edits(&joined.text).is_empty();
        });
        // This keeps the reply's own layout wherever a secret stands whole.
        let bytes = self.scrub(&marked.unwrap_or(bytes)).into_owned();
        let in_pieces = || pieces::edit_reply(&bytes, |it| it.replace(&self.edits(&it.text)));
        has_secret.then(in_pieces).flatten().unwrap_or(bytes)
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
        if self.is_empty() {
            return text.into();
        }
        let restored = self.values.iter().fold(text.to_owned(), |text, (name, value)| {
            text.replace(&Self::placeholder(name), &spell(value))
        });
        restored.replace(AS_TEXT, SECRET_START)
    }

    /// Fetching and building fill no secrets, so a key there must stand as it was written.
    pub fn restore_in_recipes(&self, plan: &mut Plan) -> serde_json::Result<()> {
        if template::secrets_in(&plan.recipes()).is_empty() {
            return Ok(());
        }
        let mut json = serde_json::to_value(plan.recipes())?;
        map_strings(&mut json, &mut |text| self.restore(text));
        let Plan { source, model, models, tools, lab, .. } = plan;
        (*source, *model, *models, *tools, lab.tools, lab.build, lab.image) =
            serde_json::from_value(json)?;
        Ok(())
    }

    pub fn scrub_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.scrub(text.as_bytes())).into_owned()
    }

    /// For an entry of a journal, which may list a reply's tokens.
    pub fn to_json(&self, value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        if self.is_empty() {
            return serde_json::to_vec(value);
        }
        let mut json = [self.scrubbed(value)?];
        pieces::edit_frames(&mut json, |joined| joined.replace(&self.edits(&joined.text)));
        serde_json::to_vec(&json[0])
    }

    pub fn scrubbed(&self, value: &impl Serialize) -> serde_json::Result<Value> {
        let mut json = serde_json::to_value(value)?;
        if !self.is_empty() {
            self.scrub_json(&mut json, "");
        }
        Ok(json)
    }

    /// `name` is the field or the flag that the value stands under.
    fn scrub_json(&self, value: &mut Value, name: &str) {
        match value {
            Value::Array(items) => {
                let mut before = String::new();
                for item in items {
                    self.scrub_json(item, &before);
                    before = item.as_str().filter(|it| it.starts_with('-')).unwrap_or("").into();
                }
            }
            Value::Object(map) => {
                for (key, mut item) in std::mem::take(map) {
                    self.scrub_json(&mut item, &key);
                    let is_own_word = key.chars().all(|c| c.is_ascii_lowercase() || c == '_');
                    map.insert(if is_own_word { key } else { self.scrub_text(&key) }, item);
                }
            }
            Value::String(_) | Value::Number(_) => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                // The record's own fields `key` and `token` hold digests and a model's tokens.
                let is_named = || names_a_key(name) && !["key", "token"].contains(&name);
                match self.spellings.get(text.as_bytes()) {
                    Some(secret) if is_named() => *value = Self::placeholder(secret).into(),
                    _ if value.is_string() => *value = self.scrub_text(&text).into(),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

fn in_json(value: &str) -> String {
    let quoted = Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const KEY: &str = "made/up-7F3A9C1E5B";

    fn secrets() -> Secrets {
        Secrets::new([("KEY".into(), KEY.into())].into())
    }

    proptest! {
        #![proptest_config(crate::util::seeded(64))]

        #[test]
        fn no_piece_of_a_key_is_left_however_it_is_cut(
            lengths in prop::collection::vec(1..7usize, 64),
        ) {
            let text = format!("say {KEY} or {KEY}.");
            let (mut rest, mut stream) = (&*text, String::new());
            for length in lengths {
                let piece;
                (piece, rest) = rest.split_at(length.min(rest.len()));
                let token = json!({"token": piece, "bytes": piece.as_bytes()});
                let mut chosen = token.clone();
                chosen["top_logprobs"] = json!([token, {"token": "other"}]);
                let listed = json!({"tokens": [piece], "top_logprobs": [{piece: -1}]});
                let first = json!({"index": 0, "text": piece, "content": [chosen], "list": listed});
                let frame = json!({"choices": [first, {"index": 1, "text": "else"}]});
                stream += &format!("data: {}\r\n\r\n", frame.to_string().replace('/', r"\/"));
            }
            let scrubbed = String::from_utf8(secrets().scrub_reply(stream.into())).unwrap();
            let frames = scrubbed.lines().filter_map(|it| it.strip_prefix("data: "));
            let mut joined = String::new();
            for frame in frames.map(|it| serde_json::from_str::<Value>(it).unwrap()) {
                let first = &frame["choices"][0];
                let (piece, chosen) = (first["text"].as_str().unwrap(), &first["content"][0]);
                for token in [chosen, &chosen["top_logprobs"][0]] {
                    prop_assert_eq!(&token["token"], piece);
                    prop_assert_eq!(&token["bytes"], &json!(piece.as_bytes()));
                }
                let listed = json!({"tokens": [piece], "top_logprobs": [{piece: -1}]});
                prop_assert_eq!(&first["list"], &listed);
                joined += piece;
            }
            prop_assert_eq!(joined, "say {{ secret.KEY }} or {{ secret.KEY }}.");
        }
    }

    #[test]
    fn a_reply_is_restored_to_what_the_server_sent() {
        let reply = format!(r#"{{"a":  "{KEY}", "b": "{{{{ secret.KEY }}}}"}}"#);
        let scrubbed = secrets().scrub_reply(reply.clone().into());
        assert_eq!(scrubbed, br#"{"a":  "{{ secret.KEY }}", "b": "{{ !secret.KEY }}"}"#);
        assert_eq!(secrets().restore_in_body(&scrubbed), reply.as_bytes());

        let escaped = secrets().scrub_reply(br#"["\u007b{ secret.KEY }}"]"#.into());
        assert_eq!(escaped, br#"["{{ !secret.KEY }}"]"#);
    }
}
