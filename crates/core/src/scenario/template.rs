//! `{{ name }}` in strings.
//!
//! Templates are filled twice. Planning fills variables and `here`, and leaves the names that only
//! a run knows (`port`, `state`, secrets) and quoted literals for the run to fill.

use crate::util::files::stays_inside;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::yaml::{Entry, Node, NodeKind};
use crate::error::{InputError, Place};
use crate::util::json::map_strings;
use crate::util::text::{clip, suggest};

static TEMPLATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)\{\{\s*(?:"([^"]*)"|'([^']*)'|([^{].*?))\s*\}\}"#).expect("valid")
});

/// Known once an engine is placed.
pub const RUN_NAMES: &[&str] =
    &["host", "port", "model", "state", "prefix", "tools", "probe_tools"];
pub const BUILD_NAMES: &[&str] = &["source", "build", "prefix", "tools", "jobs"];
pub const TOOL_NAMES: &[&str] = &["tools", "probe_tools", "jobs"];
pub const CONVERT_NAMES: &[&str] = &["input", "output", "tools", "jobs"];

/// The name of the file, in the current folder, that `--set` values are taken to be written in.
pub const SET_FILE: &str = "--set";

/// How the name of a secret begins that stands for a key that was written out.
pub const WRITTEN: &str = "WRITTEN_";
/// How a secret's placeholder begins in a request, a command or a record.
pub const SECRET_START: &str = "{{ secret.";
/// Stands there for text that only happens to begin so. It is sent without the mark.
pub const AS_TEXT: &str = "{{ !secret.";

const MAX_ATTACHED_BYTES: u64 = 32 << 20;
const MAX_EXPANDED_BYTES: usize = 64 << 20;

/// The variables of one variant.
#[derive(Default)]
pub struct Vars {
    pub values: IndexMap<String, Node>,
    /// Variables that were used and have no value.
    pub unset: RefCell<BTreeSet<String>>,
    /// What the scenario itself names, and a run fills: saved values, models and services' ports.
    pub of_run: BTreeSet<String>,
    expanding: RefCell<Vec<String>>,
    expanded_bytes: RefCell<usize>,
}

impl Vars {
    pub fn extend(&mut self, vars: Option<&Node>) -> Result<(), InputError> {
        let Some(vars) = vars else { return Ok(()) };
        vars.require_map("`vars`")?;
        for entry in vars.entries() {
            require_var_name(entry)?;
            self.values.insert(entry.key.clone(), entry.value.clone());
        }
        Ok(())
    }

    /// Fills every string below `node`. The names in `later` are left as they are.
    pub fn fill(&self, node: &Node, later: &[&str]) -> Result<Node, InputError> {
        let mut place = &node.place;
        let kind = match &node.kind {
            NodeKind::Text(text) => {
                let first = TEMPLATE.captures(text).filter(|found| found.get_match().start() == 0);
                let name = first.as_ref().and_then(|found| found.get(3)).map(|name| name.as_str());
                if let Some((name, value)) = name.and_then(|name| self.values.get_key_value(name)) {
                    if first.is_some_and(|found| found[0].len() == text.len()) {
                        return self.value(name, &node.place, later);
                    }
                    // A path that starts with a `--set` value is relative to the current folder.
                    if value.place.file.path.ends_with(SET_FILE) {
                        place = &value.place;
                    }
                }
                NodeKind::Text(self.fill_text(text, &node.place, later)?)
            }
            NodeKind::List(items) => NodeKind::List(
                items.iter().map(|item| self.fill(item, later)).collect::<Result<_, _>>()?,
            ),
            NodeKind::Map(entries) => {
                let fill = |entry: &Entry| {
                    Ok(Entry {
                        key: self.fill_text(&entry.key, &entry.key_place, later)?,
                        key_place: entry.key_place.clone(),
                        value: self.fill(&entry.value, later)?,
                    })
                };
                NodeKind::Map(entries.iter().map(fill).collect::<Result<_, InputError>>()?)
            }
            other => other.clone(),
        };
        Ok(Node { kind, place: place.clone() })
    }

    /// A variable that has no value has no type either, so it is the cause of an error on its line.
    pub fn blame_unset(&self, error: InputError) -> InputError {
        let Some(place) = &error.place else { return error };
        let used = names_in(&place.file.text.lines().nth(place.line - 1));
        let Some(name) = self.unset.borrow().intersection(&used).next().cloned() else {
            return error;
        };
        place
            .error(format!("the variable `{name}` has no value"))
            .hint(format!("pass --set {name}=…"))
    }

    fn value(&self, name: &str, used_at: &Place, later: &[&str]) -> Result<Node, InputError> {
        let node = &self.values[name];
        if node.is_null() {
            self.unset.borrow_mut().insert(name.to_owned());
            return Ok(Node { kind: NodeKind::Text(placeholder(name)), place: used_at.clone() });
        }
        let depth = self.expanding.borrow().len();
        if depth >= 16 || self.expanding.borrow().iter().any(|outer| outer == name) {
            return Err(used_at
                .error(format!("the variable `{name}` refers to itself, or is nested too deeply"))
                .hint("give it a plain value"));
        }
        self.expanding.borrow_mut().push(name.to_owned());
        let filled = self.fill(node, later);
        self.expanding.borrow_mut().pop();
        let filled = filled?;
        *self.expanded_bytes.borrow_mut() += weight(&filled);
        if *self.expanded_bytes.borrow() > MAX_EXPANDED_BYTES {
            return Err(used_at
                .error("variables expand past the limit of 64 MiB")
                .hint("use `body_file`"));
        }
        Ok(filled)
    }

    fn fill_text(&self, text: &str, place: &Place, later: &[&str]) -> Result<String, InputError> {
        replace(text, |found| {
            let Some(name) = found.get(3).map(|name| name.as_str()) else {
                return Ok(found[0].to_owned());
            };
            if self.values.contains_key(name) {
                let value = self.value(name, place, later)?;
                return match value.spelling() {
                    Some(spelling) => Ok(spelling.to_owned()),
                    None => Ok(value.typed::<Value>()?.to_string()),
                };
            }
            if name == "here" {
                return Ok(place.folder().to_string_lossy().into_owned());
            }
            if let Some((encoding, file)) = attachment(name).filter(|_| later == RUN_NAMES) {
                return Ok(format!("{{{{ {encoding}:{} }}}}", attached_file(file, place)?));
            }
            if let Some((count, text)) = repetition(name).filter(|_| later == RUN_NAMES) {
                *self.expanded_bytes.borrow_mut() +=
                    count.saturating_mul(text.len()).min(MAX_EXPANDED_BYTES + 1);
                if *self.expanded_bytes.borrow() > MAX_EXPANDED_BYTES {
                    return Err(place
                        .error("repeated text expands past the limit of 64 MiB")
                        .hint("use `body_file`"));
                }
                return Ok(found[0].to_owned());
            }
            let is_of_run = secret_name(name).is_some() || self.of_run.contains(name);
            // A key is taken out of a scenario wherever it stands, so its secret may stand anywhere.
            let is_written = secret_name(name).is_some_and(|name| name.starts_with(WRITTEN));
            if is_written || later.contains(&name) || (later == RUN_NAMES && is_of_run) {
                return Ok(format!("{{{{ {name} }}}}"));
            }
            let known = self
                .values
                .keys()
                .chain(&self.of_run)
                .map(String::as_str)
                .chain(later.iter().copied())
                .chain(["here"]);
            Err(place.error(format!("unknown template name `{}`", clip(name, 60))).hint(format!(
                "{}; for literal braces, write {{{{ '{{{{' }}}}",
                suggest(name, known).trim_end_matches('?')
            )))
        })
    }
}

/// The count and the text of a name like `5000 * '('`.
fn repetition(name: &str) -> Option<(usize, &str)> {
    let (count, text) = name.split_once('*')?;
    Some((count.trim().parse().ok()?, text.trim().strip_prefix('\'')?.strip_suffix('\'')?))
}

/// The encoding and the file of a name like `base64:clip.wav`.
pub fn attachment(name: &str) -> Option<(&str, &str)> {
    let (encoding, file) = name.split_once(':')?;
    ["base64", "data_url"].contains(&encoding).then(|| (encoding, file.trim()))
}

/// Only a file below the scenario's folder travels with its record.
fn attached_file(file: &str, place: &Place) -> Result<String, InputError> {
    let path = place.folder().join(file);
    let size = path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let problem = match size {
        _ if !stays_inside(std::path::Path::new(file)) => "is not below this file's folder",
        None => "is no file",
        Some(size) if size > MAX_ATTACHED_BYTES => "is past the limit of 32 MiB",
        Some(_) => return Ok(path.to_string_lossy().into_owned()),
    };
    Err(place
        .error(format!("{file} {problem}"))
        .hint("put it beside this file, and name it from here"))
}

/// What stands in a plan for a required variable that has no value.
pub fn placeholder(name: &str) -> String {
    format!("<{name}>")
}

/// Roughly the memory that a tree takes.
pub(super) fn weight(node: &Node) -> usize {
    let entries = node.entries().iter().map(|entry| entry.key.len() + weight(&entry.value));
    256 + node.spelling().map_or(0, str::len)
        + node.items().iter().map(weight).chain(entries).sum::<usize>()
}

pub fn require_var_name(entry: &Entry) -> Result<(), InputError> {
    let name = entry.key.as_str();
    if name == "here" || RUN_NAMES.contains(&name) || BUILD_NAMES.contains(&name) {
        return Err(entry
            .key_place
            .error(format!("`{name}` is a built-in template name"))
            .hint("give the variable another name"));
    }
    Ok(())
}

fn secret_name(name: &str) -> Option<&str> {
    let valid = |name: &&str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    name.strip_prefix("secret.").filter(valid)
}

fn replace<E>(
    text: &str,
    mut fill: impl FnMut(&Captures) -> Result<String, E>,
) -> Result<String, E> {
    if !text.contains("{{") {
        return Ok(text.to_owned());
    }
    let (mut out, mut done) = (String::new(), 0);
    for found in TEMPLATE.captures_iter(text) {
        let whole = found.get_match();
        out += &text[done..whole.start()];
        out += &fill(&found)?;
        done = whole.end();
    }
    Ok(out + &text[done..])
}

/// Writes `text` so that templates leave it alone.
pub fn escape(text: &str) -> String {
    text.replace("{{", "{{ '{{' }}")
}

/// Makes a regex match the placeholders that stand in it for keys.
pub fn escape_secrets_in_regex(pattern: &str) -> String {
    let escape = |found: &Captures| match found.get(3).and_then(|it| secret_name(it.as_str())) {
        Some(_) => regex::escape(&found[0]),
        None => found[0].to_owned(),
    };
    TEMPLATE.replace_all(pattern, escape).into_owned()
}

/// The names that are still to be filled in `value`.
pub fn names_in(value: &impl Serialize) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    map_strings(&mut serde_json::to_value(value).unwrap_or_default(), &mut |text| {
        names.extend(
            TEMPLATE
                .captures_iter(text)
                .filter_map(|found| Some(found.get(3)?.as_str().to_owned())),
        );
        text.to_owned()
    });
    names
}

/// The name, if `text` is one template and nothing else.
pub fn lone_name(text: &str) -> Option<&str> {
    let found = TEMPLATE.captures(text).filter(|found| found[0].len() == text.len())?;
    Some(found.get(3)?.as_str())
}

/// The files that `value` holds as base64 or as data URLs.
pub fn attachments_in(value: &impl Serialize) -> Vec<std::path::PathBuf> {
    names_in(value).iter().filter_map(|name| Some(attachment(name)?.1.into())).collect()
}

/// The environment variables that `value` reads as secrets.
pub fn secrets_in(value: &impl Serialize) -> BTreeSet<String> {
    names_in(value).iter().filter_map(|name| secret_name(name)).map(str::to_owned).collect()
}

/// What a run fills in. A name with no value is left as it is.
#[derive(Clone, Debug, Default, Serialize, serde::Deserialize)]
pub struct Values(pub BTreeMap<String, String>);

impl Values {
    pub fn with(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.set(name, value);
        self
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.0.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
    }

    pub fn without_secrets(&self) -> Self {
        let mut plain = self.clone();
        plain.0.retain(|name, _| secret_name(name).is_none());
        plain
    }

    pub fn fill(&self, text: &str) -> String {
        if !text.contains("{{") {
            return text.into();
        }
        let has_secrets = self.0.keys().any(|name| secret_name(name).is_some());
        let as_text =
            |plain: String| if has_secrets { plain.replace(SECRET_START, AS_TEXT) } else { plain };
        let (mut out, mut plain, mut done) = (String::new(), String::new(), 0);
        for found in TEMPLATE.captures_iter(text) {
            let whole = found.get_match();
            plain += &text[std::mem::replace(&mut done, whole.end())..whole.start()];
            let repeated = found.get(3).and_then(|name| repetition(name.as_str()));
            if let Some((count, text)) =
                repeated.filter(|it| it.0.saturating_mul(it.1.len()) <= MAX_EXPANDED_BYTES)
            {
                plain += &text.repeat(count);
                continue;
            }
            match found.get(3).and_then(|name| self.0.get(name.as_str())) {
                Some(value) => out += &(as_text(std::mem::take(&mut plain)) + value),
                None => plain += found.get(1).or(found.get(2)).unwrap_or(whole).as_str(),
            }
        }
        out + &as_text(plain + &text[done..])
    }

    pub fn fill_all<T: Serialize + DeserializeOwned>(&self, value: &T) -> serde_json::Result<T> {
        let mut json = serde_json::to_value(value)?;
        map_strings(&mut json, &mut |text| self.fill(text));
        serde_json::from_value(json)
    }
}
