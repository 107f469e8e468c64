//! The paths in a server's command. An engine that lacks one of its files fails for that reason, so
//! each is found on this machine, taken from the paste, or left as a blank.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use reprolab_core::scenario::template::names_in;
use reprolab_core::util::keys::names_a_key;
use reprolab_core::util::text::clip;
use serde_json::{Map, Value};

use super::files::base_name;
use super::shorthand::Folder;
use super::{Notes, blanks};

const FILE_KINDS: &str = "gguf|jinja2?|j2|jsonl?|gbnf|txt|ya?ml|ini|safetensors|py|pem";

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

/// By a flag's or a variable's name.
pub fn names_a_path(name: &str) -> bool {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i)[-_](file|dir|path|preset|lora|mmproj)$|^--config$"));
    NAME.is_match(name) && !is_label(name)
}

/// Its value only looks like a path.
fn is_label(name: &str) -> bool {
    name == "-a"
        || ["prefix", "root-path", "root_path", "alias", "name"]
            .iter()
            .any(|it| name.to_lowercase().ends_with(it))
}

pub struct Paths<'a> {
    pub folder: &'a Folder,
    /// The files that the paste holds.
    pub pasted: &'a HashMap<String, String>,
    /// The scenario's `files`.
    pub files: Map<String, Value>,
}

impl Paths<'_> {
    /// The value of the flag or variable `name`, with its paths as the scenario names them.
    pub fn resolve(&mut self, name: &str, value: &str, notes: &mut Notes) -> String {
        static WRITTEN: LazyLock<Regex> = LazyLock::new(|| {
            regex(
                r"(?i)(save|log|logs|download|output|profiler|cache|tmp)([-_](path|dir|root)|[-_]?(?<file>file))?$",
            )
        });
        static WHOLE: LazyLock<Regex> = LazyLock::new(|| {
            regex(&format!(
                r#"^(?:[^=,"{{]+\.(?:{FILE_KINDS})|(?:~|\.{{1,2}}|/[^\s/]+)/[^\s:,]*)$"#
            ))
        });
        // As in `name=/path`, `file:0.5` and JSON.
        static PART: LazyLock<Regex> = LazyLock::new(|| {
            regex(&format!(
                r#"(^|[=,]|"(?:model|path)": *")([\w./~-]+\.(?:{FILE_KINDS})\b|/[\w.-]+/[\w./-]+)"#
            ))
        });
        let is_path = WHOLE.is_match(value) || (names_a_path(name) && !value.contains("{{"));
        if value.contains("://") || value.contains('\n') || value.starts_with('-') || is_label(name)
        {
            value.into()
        } else if let Some(written) = WRITTEN.captures(name).filter(|_| is_path) {
            let file = written.name("file").map(|_| format!("/{}", base_name(value)));
            format!("{{{{ state }}}}{}", file.unwrap_or_default())
        } else if is_path {
            self.file(value, notes)
        } else {
            let part = |found: &Captures| found[1].to_owned() + &self.file(&found[2], notes);
            PART.replace_all(value, part).into_owned()
        }
    }

    fn file(&mut self, path: &str, notes: &mut Notes) -> String {
        let name = base_name(path.trim_end_matches('/'));
        if let Some(text) = self.pasted.get(path) {
            let text = if name.ends_with(".ini") { self.preset(text, notes) } else { text.clone() };
            self.files.insert(name.into(), with_blanks(name, text).into());
            return format!("{{{{ state }}}}/{name}");
        }
        // An engine doesn't start in the current folder, so a file is named from the scenario's.
        match self.folder.name_for(path) {
            Some(name) if Path::new(&name).is_relative() => format!("{{{{ here }}}}/{name}"),
            Some(name) => name,
            None => missing(path, notes),
        }
    }

    /// In a router's presets, the scenario's model stands in for each that is not here.
    fn preset(&self, text: &str, notes: &mut Notes) -> String {
        static SETTING: LazyLock<Regex> =
            LazyLock::new(|| regex(r"(?m)^( *([\w-]+) *= *)(\S.*?) *$"));
        let mut inner = Paths { folder: self.folder, pasted: &HashMap::new(), files: Map::new() };
        let setting = |found: &Captures| match (&found[2], self.folder.name_for(&found[3])) {
            ("model" | "m" | "LLAMA_ARG_MODEL", None) => format!("{}{{{{ model }}}}", &found[1]),
            (name, _) => {
                found[1].to_owned() + &inner.resolve(&format!("--{name}"), &found[3], notes)
            }
        };
        SETTING.replace_all(text, setting).into_owned()
    }
}

/// A here-document may use variables and commands whose values the paste doesn't give.
fn with_blanks(file: &str, text: String) -> String {
    names_in(&text).into_iter().fold(text, |text, name| {
        let blank = match name.strip_prefix("secret.") {
            Some(variable) if !names_a_key(variable) => blanks::variable(variable),
            None if name == "unread" || name == "arithmetic" => {
                blanks::variable(&file.replace(['.', '-'], "_"))
            }
            _ => return text,
        };
        text.replace(&format!("{{{{ {name} }}}}"), &blank)
    })
}

/// The blank for a file that is not to be had.
pub fn missing(path: &str, notes: &mut Notes) -> String {
    let blank = blanks::path(base_name(path.trim_end_matches('/')));
    notes.insert(format!(
        "{} is not on this machine; give its absolute path for {blank}",
        clip(path, 100)
    ));
    blank
}
