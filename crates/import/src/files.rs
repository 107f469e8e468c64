//! The files whose text a paste holds: those that its commands write, and blocks that it names.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::scenario::template::escape;

use super::Notes;
use super::logged::is_request;

#[derive(Clone, Default)]
pub struct Files {
    /// Template text, by the file's name without its folder.
    named: HashMap<String, String>,
    /// Blocks that have no name, each with its kind and its line.
    unnamed: Vec<(&'static str, usize, String)>,
}

pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn kind_of_name(name: &str) -> Option<&'static str> {
    Some(match name.rsplit_once('.')?.1 {
        "json" | "jsonl" => "json",
        "jinja" | "jinja2" | "j2" => "jinja",
        "yaml" | "yml" => "yaml",
        "ini" => "ini",
        "gbnf" => "gbnf",
        "txt" => "txt",
        _ => return None,
    })
}

fn kind_of_text(label: &str, text: &str) -> &'static str {
    static KINDS: LazyLock<[(&str, Regex); 5]> = LazyLock::new(|| {
        [
            ("reply", r#"^\s*\{\s*"(error|choices|detail|id|object)"\s*:"#),
            ("json", r#"^\s*[\[{]\s*["{\[\d]*\s*"[^\n]*"\s*:"#),
            ("jinja", r"\{%|^\s*\{\{"),
            ("gbnf", r"(?m)^\s*root\s*::="),
            ("ini", r"(?m)^\[[^\]\n]+\]\s*\n(\s*[;#].*\n)*\s*[\w-]+ *="),
        ]
        .map(|(kind, pattern)| (kind, Regex::new(pattern).expect("valid")))
    });
    let usual = if ["yaml", "yml"].contains(&label) { "yaml" } else { "txt" };
    KINDS.iter().find(|(_, pattern)| pattern.is_match(text)).map_or(usual, |(kind, _)| kind)
}

impl Files {
    pub fn write(&mut self, path: &str, text: String) {
        self.named.insert(base_name(path).into(), text);
    }

    /// `above` is the prose that leads to a fenced block. Returns whether it is some file's text.
    pub fn add_block(&mut self, above: &str, label: &str, line: usize, code: &str) -> bool {
        static NAME: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[\w.-]+\.\w+").expect("valid"));
        static HEADING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:(?:#|//|;) *|[^\n]*\bcat +)\S+\.\w+:? *\n").expect("valid")
        });
        let heading = HEADING.find(code).map_or("", |found| found.as_str());
        let text = format!("{}\n", &code[heading.len()..]);
        let kind = kind_of_text(label, &text);
        // A block below a file's name may as well be the output that the file led to.
        let fits = |name: &&str| match kind_of_name(name) {
            Some("yaml") if kind == "txt" => text.contains(": "),
            Some("txt") => kind == "txt" && !label.contains("sh") && label != "log",
            named => named == Some(kind),
        };
        let names = [heading, label, above]
            .map(|it| NAME.find_iter(it).map(|it| it.as_str()).filter(fits).last());
        match names.into_iter().flatten().find(|name| !self.named.contains_key(*name)) {
            Some(name) => self.write(name, escape(&text)),
            None if ["txt", "reply"].contains(&kind) || (kind == "json" && !is_request(&text)) => {
                return false;
            }
            None => self.unnamed.push((kind, line, escape(&text))),
        }
        !["txt", "json"].contains(&kind)
    }

    /// A block with no name is taken if it is the only one of its kind, and there is no such file.
    pub fn find(&self, path: &str, notes: &mut Notes) -> Option<&String> {
        let name = base_name(path);
        self.named.get(name).or_else(|| {
            let kind = kind_of_name(name).filter(|_| !Path::new(path).exists())?;
            let mut alike = self.unnamed.iter().filter(|(own, ..)| *own == kind);
            let (_, line, text) = alike.next().filter(|_| alike.next().is_none())?;
            notes.insert(format!("line {line}: this block was taken for {name}"));
            Some(text)
        })
    }
}
