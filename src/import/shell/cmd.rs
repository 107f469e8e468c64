//! Command lines of cmd.exe, as Windows users type them and as "Copy as cURL (cmd)" writes them.

use super::{Command, Problem, unclosed};
use crate::scenario::template::escape;

pub fn read(text: &str) -> Result<Vec<Command>, Problem> {
    // Browsers put a caret before each quote, and double every backslash.
    let is_from_browser = text.contains(" ^\"");
    let mut commands = Vec::new();
    for (line, plain) in without_carets(text, is_from_browser) {
        let words = split(&plain, is_from_browser).ok_or_else(|| unclosed(line))?;
        if !words.is_empty() {
            commands.push(Command { line, words, ..Command::default() });
        }
    }
    Ok(commands)
}

/// What cmd.exe hands to each program, with the line that it starts on.
fn without_carets(text: &str, is_from_browser: bool) -> Vec<(usize, String)> {
    let (mut commands, mut plain) = (Vec::new(), String::new());
    let (mut line, mut first_line, mut quoted) = (1, 1, false);
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            '^' if !quoted => match rest.trim_start_matches([' ', '\t']).strip_prefix('\n') {
                Some(next_line) => {
                    // A second line break is one that is meant.
                    let meant = next_line.strip_prefix('\n').filter(|_| is_from_browser);
                    plain.extend(meant.map(|_| '\n'));
                    line += 1 + usize::from(meant.is_some());
                    rest = meant.unwrap_or(next_line);
                }
                None => {
                    let mut chars = rest.chars();
                    plain.extend(chars.next());
                    rest = chars.as_str();
                }
            },
            '\n' | '&' | '|' if c == '\n' || !quoted => {
                commands.push((first_line, std::mem::take(&mut plain)));
                line += usize::from(c == '\n');
                (first_line, quoted) = (line, false);
            }
            _ => {
                quoted ^= c == '"';
                plain.push(c);
            }
        }
    }
    commands.push((first_line, plain));
    commands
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
    (!quoted).then(|| words.iter().chain(&word).map(|word| escape(word)).collect())
}
