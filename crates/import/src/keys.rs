//! Keys become `{{ secret.NAME }}`, so that a scenario can be shared.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::secrets_in;
use reprolab_core::util::json::map_strings;
use reprolab_core::util::keys::{SHAPES, names_a_key};
use serde_json::Value;

/// What documentation tells people to send to a server that checks no key.
const PLACEHOLDERS: [&str; 6] = ["", "empty", "none", "dummy", "no-key", "sk-no-key-required"];
/// A shorter key may be an ordinary word, so it is replaced only where it stands as a key.
const DISTINCT_LENGTH: usize = 12;

static KEY_SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = SHAPES.map(|(_, shape)| shape).join("|");
    Regex::new(&format!(r"(?-u:\b{{start-half}})(?:{shapes})")).expect("valid")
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
            names_a_key(name)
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
