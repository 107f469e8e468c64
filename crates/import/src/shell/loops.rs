//! Writes out a shell's loops, where their values are known, and the calls of its functions.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::{Command, regex};
use crate::Notes;
use crate::request::{Loop, MAX_REQUESTS};

const MAX_TURNS: usize = 1000;
const MAX_BYTES: usize = 64 << 20;

pub fn unroll(commands: Vec<Command>, notes: &mut Notes) -> Vec<Command> {
    let (mut done, mut open) = (Vec::<Command>::new(), Vec::<(Command, usize)>::new());
    let mut functions = HashMap::<String, (Vec<Command>, bool)>::new();
    let mut room = Room { commands: 4 * MAX_REQUESTS, bytes: MAX_BYTES };
    for command in commands {
        match command.words.first().map_or("", String::as_str) {
            "for" | "while" | "until" | "function" => open.push((command, done.len())),
            "done" | "}" => {
                let Some((head, start)) = open.pop() else { continue };
                let mut body = done.split_off(start);
                let name = head.words.get(1).cloned().unwrap_or_default();
                if head.words[0] == "function" {
                    functions.insert(name, (body, false));
                    continue;
                }
                notes.extend(command.in_background.then(|| {
                    format!(
                        "line {}: the loop runs before what follows, and not beside it",
                        head.line
                    )
                }));
                // A loop that waits for the server ends in its first turn.
                let waits = body.iter().any(|it| it.words == ["break"])
                    && body.iter().flat_map(|it| &it.words).any(|it| it.ends_with("/health"));
                let values = values_of(&head.words).filter(|it| !waits && room.take(&mut body, it));
                let Some(values) = values else {
                    notes.insert(format!("line {}: the loop was written once", head.line));
                    mark(&mut body, head.line);
                    done.extend(with_value(&body, &name, "1"));
                    continue;
                };
                values.iter().for_each(|value| done.extend(with_value(&body, &name, value)));
            }
            name => match functions.get_mut(name) {
                Some((body, is_called)) if room.take(&mut body.clone(), &command.words) => {
                    let given = (1..).zip(&command.words[1..]);
                    let mut called = given.fold(body.clone(), |body, (number, value): (u32, _)| {
                        with_value(&body, &number.to_string(), value)
                    });
                    called.iter_mut().for_each(|it| it.in_background |= command.in_background);
                    done.extend(called);
                    *is_called = true;
                }
                _ => done.push(command),
            },
        }
    }
    for (head, start) in open.iter().filter(|(head, _)| head.words[0] != "function") {
        notes.insert(format!("line {}: the loop was written once", head.line));
        mark(&mut done[*start..], head.line);
    }
    // Something that is not read may call these, so their requests are kept.
    let mut uncalled =
        Vec::from_iter(functions.into_values().filter(|it| !it.1).flat_map(|it| it.0));
    uncalled.sort_by_key(|it| it.line);
    done.extend(uncalled);
    done
}

/// What may still be written out.
struct Room {
    commands: usize,
    bytes: usize,
}

impl Room {
    fn take(&mut self, body: &mut [Command], values: &[String]) -> bool {
        let longest = values.iter().map(String::len).max().unwrap_or(0);
        let texts = body.iter_mut().flat_map(Command::texts);
        let bytes: usize = texts.map(|it| it.len() + it.matches("{{").count() * longest).sum();
        let commands = self.commands.checked_sub(body.len() * values.len());
        let left = commands.zip(self.bytes.checked_sub(bytes.saturating_mul(values.len())));
        left.map(|(commands, bytes)| *self = Self { commands, bytes }).is_some()
    }
}

fn mark(body: &mut [Command], line: usize) {
    let is_concurrent =
        body.iter().any(|it| it.in_background) && body.iter().all(|it| it.words != ["wait"]);
    body.iter_mut().for_each(|it| it.in_loop = it.in_loop.or(Some(Loop { line, is_concurrent })));
}

fn with_value(body: &[Command], name: &str, value: &str) -> Vec<Command> {
    let (unset, mut body) = (format!("{{{{ secret.{name} }}}}"), body.to_vec());
    body.iter_mut().flat_map(Command::texts).for_each(|text| *text = text.replace(&unset, value));
    body
}

fn values_of(words: &[String]) -> Option<Vec<String>> {
    let listed = words.get(3..).filter(|_| words[0] == "for" && words[2] == "in")?;
    static RANGE: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^\{(\d+)\.\.(\d+)(?:\.\.([1-9]\d*))?\}$"));
    let mut values = Vec::new();
    for word in listed {
        match RANGE.captures(word) {
            Some(ends) => {
                let numbers = ends[1].parse::<u64>().ok()?..=ends[2].parse().ok()?;
                let step = ends.get(3).map_or(Ok(1), |it| it.as_str().parse()).ok()?;
                values.extend(
                    numbers.step_by(step).take(MAX_TURNS + 1).map(|number| number.to_string()),
                );
            }
            None if word.contains('*') || word.contains("..") || word.contains("{{") => {
                return None;
            }
            None => values.push(word.clone()),
        }
    }
    (1..=MAX_TURNS).contains(&values.len()).then_some(values)
}
