//! Finds the commands in pasted text, splits them into words as their shell would, and runs nothing.
//!
//! `shlex` knows only whole POSIX command lines. Pastes also have prose and output, `$'…'`, pipes,
//! here-documents, variables, and the quoting of cmd.exe and PowerShell.

mod cmd;
mod loops;
mod posix;
mod powershell;
mod substitution;

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::error::InputError;

use super::{Notes, Problem};

/// Stands in a word for what a command would have printed.
pub const UNREAD: &str = "{{ unread }}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shell {
    Posix,
    Cmd,
    Pwsh,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    pub line: usize,
    /// The `NAME=value` words before the program.
    pub env: Vec<(String, String)>,
    pub words: Vec<String>,
    pub stdin: Option<Input>,
    /// The files that it names and that the paste itself has written, with their text.
    pub files: HashMap<String, String>,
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

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

/// Whether a line runs a client or a server, and doesn't only speak of one.
pub fn starts_a_program(line: &str) -> bool {
    static PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(?x) (?: ^ | [;&|(]\s* | \bdo\s+ )
            (?: \w+=(?:'[^']*'|"[^"]*"|\S*)\s+
              | (?: sudo|time|command|env|exec|nohup|nice|timeout|taskset|numactl|gdb|valgrind|strace|stdbuf
                  | systemd-run|srun|uv|uvx|poetry|conda|python[\d.]*|start|call ) \s (?:\S+\s+)*? \s*
            )*
            (?: (?:\S*[/\\])?curl(?:\.exe)? \s+ (?: [-'"^$\\`<‘“] | \S*[:/] )
              | (?i:Invoke-RestMethod|Invoke-WebRequest|irm|iwr) \s+ (?: [-'"$`] | http )
              | (?:docker|podman) \s+ (?:container\s+)? run \s
              | (?: ["'][^"']*[/\\] | \S*[/\\] )? (?:llama-server|llama\ server?) (?:\.exe)? ["']? (?: \s+ [-\\`^$] | \s*$ | \\$ )
              | \S*[/\\]server(?:\.exe)? \s+ [-\\`^]
              | (?:\S*/)? vllm \s+ serve (?: \s+ (?: [-\\$"'<] | \S*[/\d] | \S+\s+- ) | \s*$ )
              | vllm\.entrypoints\.
              | (?:taskset|numactl|gdb|valgrind|systemd-run|srun) \s+ - .* \\\s*$
            )"#,
        )
    });
    PROGRAM.is_match(after_prompt(line).0)
}

pub fn starts_a_command(line: &str) -> bool {
    static OTHER: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(?x) ^ (?: (?:export\s+|set\s+"?)?[A-Za-z_]\w*= | \$[\w:]+\s*= | (?i:start-)?(?i:sleep)\s+[-\d] | wait\s*(?:;|$) | done\s*(?:[;&|]|$) | do\s*$
              | (?:echo|printf)\s+[-'"] | cat\s+(?:[<>]|\S+\s*\|) | for\s+(?:\w+\s+in\s+(?:[{$`\d]|.*;)|\(\() | while\s+(?:true|:|\[) | seq\s+\d )"#,
        )
    });
    starts_a_program(line) || OTHER.is_match(after_prompt(line).0)
}

/// The line without a terminal's prompt or a label before it, and the shell that the prompt shows.
fn after_prompt(line: &str) -> (&str, Option<Shell>) {
    static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x) ^[\s\x{200b}]* (?:\([^()]*\)\s*)* (?:
                (?<powershell> PS(?:\s[^>]*)?> )
              | (?<cmd> [A-Za-z]:\\[^>]*> )
              | (?<posix> (?: \[[^\]]*\] | [\w.-]+@[\w.-]+[^$\#%❯>]{0,80} | (?:ba|z)?sh-[\d.]+ | [~/]\S*\s? ) [$\#%❯>]\s
                  | [$%>❯➜λ!]\s | ! )
              | (?: (?:[-*]|\d+[.)])\s+ )? (?: [A-Za-z][\w\ *]{0,40}:\**\s+ )?
            ) \s*",
        )
    });
    let Some(found) = PROMPT.captures(line) else { return (line, None) };
    let shells = [("powershell", Shell::Pwsh), ("cmd", Shell::Cmd), ("posix", Shell::Posix)];
    let shell = shells.iter().find(|(name, _)| found.name(name).is_some());
    (&line[found[0].len()..], shell.map(|(_, shell)| *shell))
}

/// What a reader made of one line and those that continue it.
struct Read<'a> {
    commands: Vec<Command>,
    rest: &'a str,
}

/// `fences` has, for each line of a fenced block, the shell that its fence names.
pub fn commands(
    text: &str,
    fences: &[Option<Shell>],
    notes: &mut Notes,
    problems: &mut Vec<Problem>,
) -> Vec<Command> {
    static REQUEST: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"\b(curl|wget|http|xh|hey|ab|oha|fetch)\b.*(https?://|localhost|127\.0\.0\.1|:\d+/)")
    });
    let (mut posix, mut powershell) = (posix::Reader::default(), powershell::Reader::default());
    let (mut all, mut left_out, mut line, mut rest) = (Vec::new(), Vec::new(), 1, text);
    while !rest.is_empty() && problems.len() < 100 {
        let (first, below) = rest.split_once('\n').unwrap_or((rest, ""));
        let (code, prompted) = after_prompt(first);
        let fenced = fences.get(line - 1).copied().flatten();
        let text = &rest[first.len() - code.len()..];
        let read = match shell_of(text, prompted.or(fenced), &powershell) {
            _ if !starts_a_command(first) => {
                let asks = REQUEST.is_match(code)
                    && (code.contains("curl ")
                        || REQUEST
                            .find(code)
                            .is_some_and(|it| it.start() == 0 && !code.starts_with("http:")));
                left_out.extend(
                    (asks || (prompted.is_some() && code.starts_with(|c: char| !c.is_uppercase())))
                        .then_some(line),
                );
                Ok(Read { commands: Vec::new(), rest: below })
            }
            Shell::Cmd => cmd::read(text, line),
            Shell::Pwsh => powershell.read(text, line, notes),
            Shell::Posix => {
                posix.read(text, line, notes).transpose().unwrap_or_else(|| cmd::read(text, line))
            }
        };
        let after = match read {
            Ok(Read { commands, rest }) => {
                all.extend(commands);
                rest
            }
            Err(problem) => {
                // Output and prose may look like an assignment, and need no remark.
                if starts_a_program(first)
                    || fenced.is_some()
                    || first.ends_with(['\\', '{'])
                    || first.contains("ConvertTo-Json")
                {
                    problems.push(problem);
                }
                below
            }
        };
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    notes.extend(
        left_out.iter().take(20).map(|line| format!("line {line}: this command was left out")),
    );
    loops::unroll(all, notes)
}

fn shell_of(text: &str, named: Option<Shell>, powershell: &powershell::Reader) -> Shell {
    static POWERSHELL: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^(\$[\w:]+\s*=|&\s|(?i:invoke-|irm |iwr |start-sleep))|\s`\s*$"));
    let first = text.split('\n').next().unwrap_or_default().trim_end();
    match named {
        _ if POWERSHELL.is_match(first) || powershell.has_variable_in(first) => Shell::Pwsh,
        _ if first.ends_with(" \\") => Shell::Posix,
        Some(shell @ (Shell::Cmd | Shell::Pwsh)) => shell,
        _ if first.contains("\"{\"\"") || first.starts_with("set ") => Shell::Cmd,
        _ if first.contains("curl.exe") && first.contains("'{\\\"") => Shell::Pwsh,
        _ => Shell::Posix,
    }
}

fn unclosed(line: usize) -> Problem {
    let error = InputError::new("a quote opens here and never closes")
        .hint("paste the whole command; inside '…', write an apostrophe as '\\''");
    (line, error)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=').filter(|(name, _)| is_name(name))?;
    Some((name.into(), value.into()))
}
