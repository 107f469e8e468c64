//! Command lines of cmd.exe, as Windows users type them and as "Copy as cURL (cmd)" writes them.

use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::scenario::template::escape;

use super::{Command, Read, assignment, unclosed};
use crate::Problem;

pub(super) fn read(text: &str, line: usize) -> Result<Read<'_>, Problem> {
    // Browsers put a caret before each quote, and double every backslash.
    let is_from_browser = text.split('\n').next().is_some_and(|first| first.contains(" ^\""));
    let (mut commands, (lines, rest)) = (Vec::new(), without_carets(text, is_from_browser));
    for plain in lines {
        let words = split(&plain, is_from_browser).ok_or_else(|| unclosed(line))?;
        match words.split_first() {
            Some((first, value)) if first == "set" => commands.push(Command {
                line,
                env: Vec::from_iter(assignment(&value.join(" "))),
                ..Command::default()
            }),
            Some(_) => commands.push(Command { line, words, ..Command::default() }),
            None => {}
        }
    }
    Ok(Read { commands, rest })
}

/// What cmd.exe hands to each program of one line, and the text after that line.
fn without_carets(text: &str, is_from_browser: bool) -> (Vec<String>, &str) {
    let (mut commands, mut plain, mut quoted) = (Vec::new(), String::new(), false);
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            '^' if !quoted => match rest.trim_start_matches([' ', '\t']).strip_prefix('\n') {
                Some(next_line) => {
                    // A second line break is one that is meant.
                    let meant = next_line.strip_prefix('\n').filter(|_| is_from_browser);
                    plain.extend(meant.map(|_| '\n'));

                    rest = meant.unwrap_or(next_line);
                }
                None => {
                    let mut chars = rest.chars();
                    plain.extend(chars.next());
                    rest = chars.as_str();
                }
            },
            '\n' => break,
            // Where the output goes is no part of the command.
            '>' if !quoted && (plain.ends_with(' ') || plain.ends_with(" 2")) => {
                plain.pop();
                commands.push(std::mem::take(&mut plain));
                rest = rest.trim_start_matches(|c| !matches!(c, '&' | '|' | '\n'));
            }
            '&' | '|' if !quoted => commands.push(std::mem::take(&mut plain)),
            _ => {
                quoted ^= c == '"';
                plain.push(c);
            }
        }
    }
    commands.push(plain);
    (commands, rest)
}

/// Words, by the rules of Microsoft's C runtime.
fn split(line: &str, backslashes_are_doubled: bool) -> Option<Vec<String>> {
    let (mut words, mut word, mut quoted) = (Vec::new(), None::<String>, false);
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        if c.is_whitespace() && !quoted {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match c {
            '\\' => {
                let run = 1 + std::iter::from_fn(|| chars.next_if_eq(&'\\')).count();
                if chars.peek() == Some(&'"') {
                    *word += &"\\".repeat(run / 2);
                    word.extend(chars.next_if(|_| run % 2 == 1));
                } else {
                    *word +=
                        &"\\".repeat(if backslashes_are_doubled { run.div_ceil(2) } else { run });
                }
            }
            '"' if quoted && chars.next_if_eq(&'"').is_some() => word.push('"'),
            '"' => quoted = !quoted,
            _ => word.push(c),
        }
    }
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"%([A-Z_][A-Z0-9_]{2,})%").expect("valid"));
    let template =
        |word: &String| VARIABLE.replace_all(&escape(word), "{{ secret.$1 }}").into_owned();
    (!quoted).then(|| words.iter().chain(&word).map(template).collect())
}
