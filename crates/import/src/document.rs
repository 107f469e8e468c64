//! Sorts the lines of a paste by their language, so that each reader sees only its own.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::Regex;

use super::Notes;
use super::files::Files;
use super::shell::{self, Shell};

/// Ends a command, as a blank line would not.
const BREAK: &str = "#";

/// In each text, a line is where it was in the paste.
#[derive(Default)]
pub struct Document {
    /// Commands, among prose and output.
    pub shell: String,
    /// For each line of a fenced block: the shell that its fence names.
    pub fenced: Vec<Option<Shell>>,
    pub python: String,
    /// Each with its first line.
    pub compose: Vec<(usize, String)>,
    pub javascript: Vec<(usize, String)>,
    /// Code in a language that is not read.
    pub foreign: Vec<(usize, String)>,
    /// Flags that the prose names, each with its line.
    pub flags: Vec<(usize, String)>,
    pub files: Files,
    /// All of it, without the marks of quotation.
    pub plain: String,
}

enum Language {
    Shell(Shell),
    Python,
    JavaScript,
    Compose,
    Foreign,
}

impl Document {
    pub fn read(text: &str, notes: &mut Notes) -> Self {
        let plain = straighten(unquote(text), notes);
        let starts: Vec<usize> =
            [0].into_iter().chain(plain.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let line_at = |offset: usize| starts.partition_point(|start| *start <= offset) - 1;
        let mut original: Vec<&str> = plain.split('\n').collect();
        let mut shell: Vec<String> = original.iter().map(|line| line.to_string()).collect();
        let mut python = vec![String::new(); shell.len()];
        let mut document = Self { fenced: vec![None; shell.len()], ..Self::default() };
        let mut blocks: Vec<(Range<usize>, String)> = Vec::new();
        let mut spans = Vec::new();
        for (event, range) in Parser::new(&plain).into_offset_iter() {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) => {
                    let (first, last) = (line_at(range.start), line_at(range.end - 1));
                    let is_closed =
                        last > first && original[last].trim().trim_matches(['`', '~']).is_empty();
                    shell[first] = BREAK.into();
                    if is_closed {
                        shell[last] = BREAK.into();
                    }
                    blocks.push((first + 1..last + usize::from(!is_closed), label.to_lowercase()));
                }
                Event::Code(_) => spans.push(range),
                _ => {}
            }
        }
        let mut replaced = None;
        for span in spans {
            let code = plain[span.clone()].trim_matches('`').trim();
            let (first, last) = (line_at(span.start), line_at(span.end - 1));
            // In a command, backquotes are the shell's own.
            let lead = original[first].split_inclusive('`').next().unwrap_or_default();
            if shell::starts_with_flag(code) {
                document.flags.push((first + 1, code.into()));
            } else if shell::starts_a_command(code) && !shell::starts_a_command(lead) {
                let mut lines = code.split('\n');
                let before = if replaced == Some(first) {
                    shell[first].clone() + " ; "
                } else {
                    String::new()
                };
                shell[first] = before + lines.next().unwrap_or_default();
                shell[first + 1..=last]
                    .iter_mut()
                    .for_each(|it| *it = lines.next().unwrap_or_default().into());
                replaced = Some(last);
            }
        }
        for (lines, label) in scripts_in_here_documents(&original) {
            let (inside, code) =
                (lines.start + 1..lines.end - 1, dedent(&original[lines.start + 1..lines.end - 1]));
            let hidden = match label {
                "sh" => vec![lines.start, lines.end - 1],
                _ => lines.collect(),
            };
            match label {
                "py" => drop(python.splice(inside, code)),
                "js" => document.javascript.push((inside.start + 1, code.join("\n"))),
                _ => {}
            }
            for line in hidden {
                (original[line], shell[line]) = (BREAK, BREAK.into());
            }
        }
        // Code that was pasted bare runs from its first line that shows its language to a fence.
        let is_bare = |line: &usize| blocks.iter().all(|(lines, _)| !lines.contains(line));
        let bare = (0..shell.len())
            .filter(|line| {
                [&SCRIPT, &COMPOSE, &JAVASCRIPT].iter().any(|it| it.is_match(original[*line]))
            })
            .find(is_bare);
        let bare = bare.map(|first| {
            let end = (first..shell.len()).find(|line| {
                shell[*line] == BREAK || (*line > first && shell::starts_a_program(original[*line]))
            });
            (first..end.unwrap_or(shell.len()), String::new())
        });
        let fenced = blocks.len();
        for (index, (lines, label)) in blocks.into_iter().chain(bare).enumerate() {
            let mut code = dedent(&original[lines.clone()]);
            let (line, text) = (lines.start + 1, code.join("\n"));
            match language(&label, &text) {
                Language::Shell(kind) => {
                    let has_program = code.iter().any(|it| shell::starts_a_program(it));
                    let above = original[..lines.start.saturating_sub(1)].iter().rev().take(4);
                    let above = above
                        .take_while(|it| !it.contains("```"))
                        .filter(|it| !it.trim().is_empty());
                    let above = Vec::from_iter(above.take(2).copied())
                        .into_iter()
                        .rev()
                        .collect::<Vec<_>>()
                        .join(" ");
                    if has_program || !document.files.add_block(&above, &label, line, &text) {
                        // With no other command in its block, `# curl` has root's prompt.
                        for line in code.iter_mut().filter(|_| !has_program) {
                            if line.strip_prefix("# ").is_some_and(shell::starts_a_program) {
                                line.replace_range(..1, "$");
                            }
                        }
                        let is_code = index < fenced && !["diff", "patch"].contains(&&*label);
                        document.fenced[lines.clone()].fill(Some(kind).filter(|_| is_code));
                        shell.splice(lines, code);
                        continue;
                    }
                }
                Language::Python => drop(python.splice(lines.clone(), without_prompts(code))),
                Language::JavaScript => document.javascript.push((line, text)),
                Language::Compose => document.compose.push((line, text)),
                Language::Foreign => document.foreign.push((line, text)),
            }
            shell[lines].fill(BREAK.into());
        }
        Self { shell: shell.join("\n"), python: python.join("\n"), plain, ..document }
    }
}

static SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    let import = r"import [\w.]+( as \w+|(, *[\w.]+)*)|from [\w.]+ import .+";
    let call =
        r"(\w+ = )?(await )?(\w+\.[\w.]*(create|post)|(\w+\.)?(Async)?(OpenAI|Anthropic))\(.*";
    Regex::new(&format!(r"(?m)^(>>> )?({import}|{call}) *$")).expect("valid")
});
static JAVASCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    let starts = r#"(const|let|var) \w+ = \S|(await )?fetch\(|import .* from ["']"#;
    Regex::new(&format!("(?m)^({starts})")).expect("valid")
});
static COMPOSE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^services: *$").expect("valid"));

/// By what it holds, since a fence's label is often missing or wrong.
fn language(label: &str, code: &str) -> Language {
    let has_command = code.lines().any(shell::starts_a_program);
    match label.split([' ', ',']).next().unwrap_or_default() {
        _ if COMPOSE.is_match(code) => Language::Compose,
        "js" | "javascript" | "mjs" | "ts" | "typescript" if !has_command => Language::JavaScript,
        "go" | "rust" | "java" | "kotlin" | "csharp" | "cs" | "ruby" | "php" | "swift"
            if !has_command =>
        {
            Language::Foreign
        }
        _ if code.contains("Traceback (most recent call last)") && !SCRIPT.is_match(code) => {
            Language::Shell(Shell::Posix)
        }
        "python" | "py" | "python3" | "pycon" if !has_command => Language::Python,
        _ if SCRIPT.is_match(code) && !has_command => Language::Python,
        _ if JAVASCRIPT.is_match(code) && !has_command => Language::JavaScript,
        "powershell" | "pwsh" | "ps" | "ps1" => Language::Shell(Shell::Pwsh),
        "cmd" | "bat" | "batch" => Language::Shell(Shell::Cmd),
        _ => Language::Shell(Shell::Posix),
    }
}

/// The lines of each here-document that is a script, from its command to its end, with its language.
fn scripts_in_here_documents(lines: &[&str]) -> Vec<(Range<usize>, &'static str)> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"<<-? *['"]?(\w+)"#).expect("valid"));
    static KIND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\.py|\bpython[\d.]*)\b|(\.m?js|\bnode)\b|\.sh\b|\b(?:ba)?sh\b")
            .expect("valid")
    });
    let (mut scripts, mut numbered) = (Vec::new(), lines.iter().enumerate());
    while let Some((first, line)) = numbered.next() {
        let Some((end, kind)) = START.captures(line).zip(KIND.captures(line)) else { continue };
        let label = kind.get(1).map(|_| "py").or(kind.get(2).map(|_| "js")).unwrap_or("sh");
        if !shell::starts_a_program(line) {
            let last = numbered.find(|(_, it)| it.trim() == &end[1]);
            scripts.extend(last.map(|(last, _)| (first..last + 1, label)));
        }
    }
    scripts
}

/// A block in a list is indented as a whole.
fn dedent(lines: &[&str]) -> Vec<String> {
    let indent = |line: &&str| line.len() - line.trim_start_matches(' ').len();
    let margin = lines.iter().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
    lines.iter().map(|line| line.get(margin..).unwrap_or_default().to_owned()).collect()
}

/// In a transcript of Python's own prompt, the other lines are output.
fn without_prompts(lines: Vec<String>) -> Vec<String> {
    if !lines.iter().any(|line| line.starts_with(">>> ")) {
        return lines;
    }
    let code =
        |line: &String| line.strip_prefix(">>> ").or(line.strip_prefix("... ")).map(str::to_owned);
    lines.iter().map(|line| code(line).unwrap_or_default()).collect()
}

/// After a backslash, `>` is a redirection or a terminal's prompt, which the shell's reader knows.
/// A quotation that only repeats what stands above it is dropped, so that no request is sent twice.
fn unquote(text: &str) -> String {
    static MARKS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^ {0,3}(> ?)+").expect("valid"));
    let (mut lines, mut is_continued) = (Vec::new(), false);
    for line in text.split('\n') {
        let marks = MARKS.find(line).filter(|it| !is_continued && !it.as_str().contains(">>>"));
        // With no space after it, `>` is as likely a part of a prompt's text.
        let marks = marks.filter(|it| {
            let rest = &line[it.end()..];
            it.as_str().ends_with(' ')
                || rest.is_empty()
                || rest.starts_with("```")
                || shell::starts_a_program(rest)
                || lines.last().is_some_and(|it: &(bool, &str)| it.0)
        });
        is_continued = marks.is_none() && line.trim_end().ends_with('\\');
        lines.push((marks.is_some(), &line[marks.map_or(0, |it| it.end())..]));
    }
    let (mut plain, mut seen) = (Vec::new(), HashSet::from([""]));
    for run in lines.chunk_by(|a, b| a.0 == b.0) {
        let repeats = run.iter().all(|(is_quoted, line)| *is_quoted && seen.contains(line.trim()));
        plain.extend(run.iter().map(|(_, line)| if repeats { "" } else { line }));
        seen.extend(run.iter().filter(|(is_quoted, _)| !is_quoted).map(|(_, line)| line.trim()));
    }
    plain.join("\n")
}

/// Undoes what a word processor does to quotes, if it has left none straight.
fn straighten(text: String, notes: &mut Notes) -> String {
    if text.contains(['\'', '"']) || !text.contains(['‘', '“']) {
        return text;
    }
    notes.insert("typographic quotes were read as straight ones".into());
    text.replace(['‘', '’'], "'").replace(['“', '”'], "\"")
}
