//! Finds the commands in pasted text, splits them into words as their shell would, and runs nothing.
//!
//! `shlex` knows only whole POSIX command lines. Pastes also have prose and output, `$'…'`, pipes,
//! here-documents, variables, and the quoting of cmd.exe and PowerShell.

mod arithmetic;
mod cmd;
mod loops;
mod posix;
mod powershell;
mod substitution;

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::error::InputError;

use super::files::Files;
use super::request::Loop;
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
    /// The files that it names and that the paste holds, with their text.
    pub files: HashMap<String, String>,
    /// Whether it ends with `&`.
    pub in_background: bool,
    /// It stands in a loop whose turns are not known.
    pub in_loop: Option<Loop>,
}

impl Command {
    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let stdin = if let Some(Input::Text(text)) = &mut self.stdin { Some(text) } else { None };
        self.words.iter_mut().chain(stdin).chain(self.files.values_mut())
    }

    /// Returns how many bytes it has taken.
    pub fn take_files(&mut self, files: &Files, notes: &mut Notes) -> usize {
        let stdin = if let Some(Input::File(name)) = &self.stdin { Some(name) } else { None };
        let mut bytes = 0;
        for word in self.words.iter().chain(self.env.iter().map(|(_, value)| value)).chain(stdin) {
            let name = word.rsplit(['@', '=']).next().unwrap_or(word);
            let is_new = !name.contains("://") && !self.files.contains_key(name);
            if let Some(text) = is_new.then(|| files.find(name, notes)).flatten() {
                bytes += text.len();
                self.files.insert(name.into(), text.clone());
            }
        }
        bytes
    }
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
    is_program(after_prompt(line).0)
}

fn is_program(code: &str) -> bool {
    static PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(?x) (?: ^ | [;&|({]\s* | \b(?:do|then)\s+ )
            (?: \w+=(?:'[^']*'|"[^"]*"|\S*)\s+
              | (?: if|until|while|xargs|parallel|watch|sudo|time|command|env|exec|nohup|nice|timeout|taskset|numactl|gdb|valgrind|strace|stdbuf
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
    PROGRAM.is_match(code)
}

pub fn starts_with_flag(code: &str) -> bool {
    static FLAG: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^(--[a-z][\w.-]+|-[a-z]{1,5})(\s|=|$)"));
    FLAG.is_match(code)
}

pub fn starts_a_command(line: &str) -> bool {
    static OTHER: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(?x) ^ (?: (?:export\s+|set\s+"?)?[A-Za-z_]\w*= | \$[\w:]+\s*= | (?i:start-)?(?i:sleep)\s+[-\d] | wait\s*(?:;|$) | done\s*(?:[;&|]|$) | do\s*$
              | (?:echo|printf)\s+[-'"] | cat\s+(?:[<>]|\S+\s*\|) | for\s+(?:\w+\s+in\s+(?:[{$`\d"']|.*;)|\(\() | while\s+(?:true|:|\[) | seq\s+\d | (?:function\s+)?\w+\s*\(\)\s*\{ | local\s+\w+= )"#,
        )
    });
    starts_a_program(line) || OTHER.is_match(after_prompt(line).0)
}

/// The line without a terminal's prompt or a label before it, and the shell that the prompt shows.
fn after_prompt(line: &str) -> (&str, Option<Shell>) {
    static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x) ^[\s\x{200b}]* (?:\([^()\s]*\)\s*)* (?:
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
    let (code, shell) = (&line[found[0].len()..], shell.map(|(_, shell)| *shell));
    // Any other prompt is known by a symbol at its start or its end, and by the program after it.
    let is_symbol = |c: char| !c.is_ascii() && !c.is_alphanumeric() && !"‘’“”…".contains(c);
    let ends = line.char_indices().take(120).filter(|(_, c)| c.is_whitespace());
    let mut splits = ends.map(|(at, _)| (line[..at].trim(), line[at..].trim_start()));
    let other = (!is_program(code)).then(|| {
        splits.find(|(prompt, code)| {
            let is_marked = prompt.starts_with(is_symbol)
                || prompt.ends_with(|c| is_symbol(c) || "$#%>]+".contains(c));
            is_marked
                && !prompt.starts_with('#')
                && !prompt.contains(['\'', '"', '`'])
                && is_program(code)
        })
    });
    match other.flatten() {
        Some((_, code)) => (code, Some(Shell::Posix)),
        None => (code, shell),
    }
}

/// Why a line that no reader takes is worth a word.
enum Unread {
    Request,
    Command,
}

fn unread(code: &str, is_prompted: bool, is_fenced: bool) -> Option<Unread> {
    static REQUEST: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x) (?: \bcurl\s | ^(?:wget|https?|xh|hey|ab|oha|wrk|websocat)\s )
                .* (?: localhost | 127\.0\.0\.1 | :\d+/ | /v1/ )
            | ^(?: vllm\s+(?:bench\s+serve|chat|complete) | lm.eval | guidellm | ollama\s+run ) \s
            | ^python.*benchmark_serving | ^(?:python[\d.]*\s+-c|node\s+-e)\s.*(?:localhost|127\.0\.0\.1)",
        )
    });
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x) ^(?:\w+=\S*\s+)* (?: \.{1,2}[/\\]\S+(?:\s+-|$) | (?:\S*/)?llama-[a-z-]+(?:\.exe)?\s+-
              | (?: python[\d.]*|pip3?|uvx?|node|npx|bash|sh|git|cmake|make|docker|podman|kubectl|ollama|vllm
                  | hf|huggingface-cli|wget|curl|sudo|kill|pkill|ulimit|systemctl ) \s+ [-a-z./$\d] )
            | ^GET\s+/ | \b(?:llama-server(?:\.exe)?\s+-|vllm\s+serve\s|curl\s+(?:-|http))",
        )
    });
    let is_code = is_fenced || code.contains(['/', '-']);
    if REQUEST.is_match(code) && !code.starts_with('#') {
        return Some(Unread::Request);
    }
    let is_typed = is_prompted && code.starts_with(|c: char| !c.is_uppercase());
    (is_typed || starts_with_flag(code) || (is_code && COMMAND.is_match(code)))
        .then_some(Unread::Command)
}

/// What a reader made of one line and those that continue it.
struct Read<'a> {
    commands: Vec<Command>,
    rest: &'a str,
}

/// `fences` has, for each line of a fenced block, the shell that its fence names. Returns the commands,
/// and the text with their lines left blank.
pub fn commands(
    text: &str,
    fences: &[Option<Shell>],
    files: &mut Files,
    notes: &mut Notes,
    problems: &mut Vec<Problem>,
) -> (Vec<Command>, String) {
    let mut other = String::new();
    let (mut posix, mut powershell) = (posix::Reader::default(), powershell::Reader::default());
    posix.files = std::mem::take(files);
    let (mut all, mut left_out, mut line, mut rest) = (Vec::new(), Vec::new(), 1, text);
    while !rest.is_empty() && problems.len() < 100 {
        let (first, below) = rest.split_once('\n').unwrap_or((rest, ""));
        let (code, prompted) = after_prompt(first);
        let fenced = fences.get(line - 1).copied().flatten();
        let text = &rest[first.len() - code.len()..];
        // Flags that open a block are a command without its program.
        let opens_block = line < 2 || fences.get(line - 2).is_some_and(Option::is_none);
        let is_read = starts_a_command(first)
            || posix.calls_or_ends_function(code)
            || (fenced.is_some()
                && code.starts_with("for ")
                && below.trim_start().starts_with("do"))
            || (fenced.is_some() && opens_block && starts_with_flag(code));
        let read = match shell_of(text, prompted.or(fenced), &powershell) {
            _ if !is_read => {
                match unread(code, prompted.is_some(), fenced.is_some()) {
                    Some(Unread::Request) => {
                        let error = InputError::new("this command sends requests, and is not read");
                        problems.push((
                            line,
                            error.hint("`reprolab record` writes down what any client sends"),
                        ));
                    }
                    Some(Unread::Command) => left_out.push(line.to_string()),
                    None => {}
                }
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
                if starts_a_program(first) || first.contains("ConvertTo-Json") {
                    problems.push(problem);
                // Output and prose may look like an assignment, and need no remark.
                } else if fenced.is_some() || first.ends_with(['\\', '{']) {
                    notes.insert(format!("line {} was left out: {}", problem.0, problem.1.message));
                }
                below
            }
        };
        let taken = &rest[..rest.len() - after.len()];
        other.extend(taken.chars().filter(|c| !is_read || *c == '\n'));
        line += taken.matches('\n').count();
        rest = after;
    }
    notes.extend(match &left_out[..] {
        [] => None,
        [line] => Some(format!("line {line}: this command was left out")),
        lines => Some(format!("lines {}: these commands were left out", lines.join(", "))),
    });
    *files = posix.files;
    let mut all = loops::unroll(all, notes);
    arithmetic::finish(&mut all);
    (all, other)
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
