//! Writes a shell loop out, where its values are known and few.

use regex::Regex;

use super::Command;
use crate::Notes;

const MAX_TURNS: usize = 64;

pub fn unroll(commands: Vec<Command>, notes: &mut Notes) -> Vec<Command> {
    let (mut done, mut open) = (Vec::new(), Vec::<(Command, usize)>::new());
    for mut command in commands {
        if command.words.first().is_some_and(|word| word == "do") {
            command.words.remove(0);
        }
        match command.words.first().map(String::as_str) {
            Some("for" | "while" | "until") => open.push((command, done.len())),
            Some("done") => {
                let Some((head, start)) = open.pop() else { continue };
                let body = done.split_off(start);
                let fits = |values: &Vec<String>| values.len() * body.len() <= 4 * MAX_TURNS;
                let values = values_of(&head.words).filter(fits).unwrap_or_else(|| {
                    notes.insert(written_once(&head));
                    vec!["1".into()]
                });
                let unset =
                    format!("{{{{ secret.{} }}}}", head.words.get(1).map_or("", |name| name));
                for value in values {
                    done.extend(body.iter().cloned().map(|it| with_value(it, &unset, &value)));
                }
            }
            _ => done.push(command),
        }
    }
    notes.extend(open.iter().map(|(head, _)| written_once(head)));
    done
}

fn written_once(head: &Command) -> String {
    format!(
        "line {}: the loop was written once; give its request `count`, or its step `rounds`",
        head.line
    )
}

fn with_value(mut command: Command, unset: &str, value: &str) -> Command {
    let stdin =
        if let Some(super::Input::Text(text)) = &mut command.stdin { Some(text) } else { None };
    for text in command.words.iter_mut().chain(stdin) {
        *text = text.replace(unset, value);
    }
    command
}

fn values_of(words: &[String]) -> Option<Vec<String>> {
    let listed = words.get(3..).filter(|_| words[0] == "for" && words[2] == "in")?;
    let range = Regex::new(r"^\{(\d+)\.\.(\d+)\}$").expect("valid");
    let mut values = Vec::new();
    for word in listed {
        match range.captures(word) {
            Some(ends) => {
                let numbers = ends[1].parse::<u64>().ok()?..=ends[2].parse().ok()?;
                values.extend(numbers.take(MAX_TURNS + 1).map(|number| number.to_string()));
            }
            None if word.contains(['*', '{']) => return None,
            None => values.push(word.clone()),
        }
    }
    (1..=MAX_TURNS).contains(&values.len()).then_some(values)
}
