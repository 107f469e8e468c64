//! Splits pasted text into commands and words, as a shell would, and runs nothing.
//!
//! `shlex` knows only whole POSIX command lines. Pastes also have `$'…'`, pipes, here-documents,
//! variables and cmd.exe's carets, and the marks of the page that they were copied from.

mod cmd;
mod posix;

use std::sync::LazyLock;

use regex::Regex;

use super::{Notes, Paste};
use crate::error::InputError;

#[derive(Debug, Default, PartialEq)]
pub struct Command {
    pub line: usize,
    /// The `NAME=value` words before the program.
    pub env: Vec<(String, String)>,
    pub words: Vec<String>,
    pub stdin: Option<Input>,
    /// Whether it ends with `&`.
    pub in_background: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Text(String),
    File(String),
}

/// A program's name, without its folder or `.exe`.
pub fn program(word: &str) -> &str {
    let name = word.rsplit(['/', '\\']).next().unwrap_or(word);
    name.strip_suffix(".exe").unwrap_or(name)
}

pub fn commands(paste: &Paste, notes: &mut Notes) -> Result<Vec<Command>, InputError> {
    let text = straighten(without_markup(&paste.text), notes);
    let read = match posix::read(&text) {
        Ok(Some(commands)) => Ok(commands),
        Ok(None) => cmd::read(&text),
        Err(error) => Err(error),
    };
    read.map_err(|(line, error)| paste.locate(line, error))
}

/// A mistake, with its line.
type Problem = (usize, InputError);

fn unclosed(line: usize) -> Problem {
    let error = InputError::new("a quote opens here and never closes")
        .hint("paste the whole command and nothing else; inside '…', write an apostrophe as '\\''");
    (line, error)
}

/// The code in Markdown, each line in its place.
fn without_markup(text: &str) -> String {
    static FENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\s*(```+|~~~+)\s*[\w-]*\s*$").expect("valid"));
    let is_quoted = text.lines().all(|line| line.trim().is_empty() || line.starts_with('>'));
    let lines = text.split('\n').map(|line| match line.strip_prefix('>').filter(|_| is_quoted) {
        Some(rest) => rest.strip_prefix(' ').unwrap_or(rest),
        None => line,
    });
    let lines: Vec<&str> = lines.collect();
    // After a quote has opened, a fence belongs to a prompt.
    let opens = lines.iter().position(|line| FENCE.is_match(line));
    let is_fenced = opens.is_some_and(|at| !lines[..at].iter().any(|line| line.contains(" -")));
    let mut inside = !is_fenced;
    let code = lines.into_iter().map(|line| {
        let is_fence = is_fenced && FENCE.is_match(line);
        inside ^= is_fence;
        if inside && !is_fence { line } else { "" }
    });
    let code = code.collect::<Vec<_>>().join("\n");
    match code.trim() {
        span if span.starts_with('`') && span.ends_with('`') => span.trim_matches('`').to_owned(),
        _ => code,
    }
}

/// Undoes what a word processor does to quotes, if it has left none straight.
fn straighten(text: String, notes: &mut Notes) -> String {
    if text.contains(['\'', '"']) || !text.contains(['‘', '“']) {
        return text;
    }
    notes.insert("typographic quotes were read as straight ones".into());
    text.replace(['‘', '’'], "'").replace(['“', '”'], "\"")
}
