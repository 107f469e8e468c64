//! Command lines of sh, bash and zsh.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::escape;

use super::arithmetic;
use super::substitution::printed_by;
use super::{Command, Input, Read, UNREAD, assignment, is_name, regex, unclosed};
use crate::files::Files;
use crate::paste::{MAX_BYTES, read_nearby};
use crate::{Notes, Problem};

const MAX_WORDS: usize = 100_000;
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub struct Reader<'a> {
    rest: &'a str,
    line: usize,
    commands: Vec<Command>,
    current: Command,
    /// Where the current command's output goes.
    output: Option<String>,
    /// What the paste itself has assigned, and written. The environment is never read.
    variables: HashMap<String, String>,
    pub(super) files: Files,
    functions: HashSet<String>,
    /// The loops and functions that have begun and not ended: true for a function.
    open: Vec<bool>,
    has_ended_line: bool,
    /// Of `$(…)` within each other.
    depth: usize,
    notes: Notes,
    expanded_bytes: usize,
    words: usize,
}

/// A word in the making: template text, then literal text that is yet to be escaped.
#[derive(Default)]
struct Word {
    done: String,
    literal: String,
}

impl Word {
    fn push_template(&mut self, text: &str) {
        self.done += &escape(&std::mem::take(&mut self.literal));
        self.done += text;
    }

    fn finish(self) -> String {
        self.done + &escape(&self.literal)
    }
}

/// Web pages indent with no-break spaces.
fn is_blank(c: char) -> bool {
    c != '\n' && (c.is_whitespace() || c == '\u{200b}')
}

impl<'a> Reader<'a> {
    /// None if the line turns out to be cmd.exe's.
    pub(super) fn read(
        &mut self,
        text: &'a str,
        line: usize,
        notes: &mut Notes,
    ) -> Result<Option<Read<'a>>, Problem> {
        (self.rest, self.line, self.has_ended_line, self.depth) = (text, line, false, 0);
        (self.commands, self.current, self.output) = Default::default();
        while let Some(c) = self.peek().filter(|_| !self.has_ended_line) {
            if self.rest.starts_with("^\"") || self.continues_with('^').is_some() {
                return Ok(None);
            }
            self.token(c)?;
        }
        self.end_command();
        notes.extend(self.notes.drain(..));
        Ok(Some(Read { commands: std::mem::take(&mut self.commands), rest: self.rest }))
    }

    pub(super) fn calls_or_ends_function(&self, code: &str) -> bool {
        let first = code.split_whitespace().next().unwrap_or_default();
        self.functions.contains(first) || (first == "}" && self.open.last() == Some(&true))
    }

    /// The head of a function or of `for ((…))`, as the words that `loops` reads.
    fn head(&mut self) -> Option<Vec<String>> {
        static FUNCTION: LazyLock<Regex> =
            LazyLock::new(|| regex(r"^(?:function +)?(\w+) *\(\)\s*\{"));
        static COUNTING: LazyLock<Regex> = LazyLock::new(|| {
            regex(
                r"^for *\(\((?: *(\w+) *= *(\d+) *; *\w+ *<(=?) *\$?(\w+) *; *(?:\w+\+\+|\+\+\w+) *|[^\n)]*)\)\)",
            )
        });
        if let Some(found) = FUNCTION.captures(self.rest) {
            self.advance(found[0].len());
            self.functions.insert(found[1].into());
            return Some(vec!["function".into(), found[1].into()]);
        }
        let found = COUNTING.captures(self.rest)?;
        self.advance(found[0].len());
        let words = || {
            let end = found.get(4)?.as_str();
            let end: u64 = self.variables.get(end).map_or(end, String::as_str).parse().ok()?;
            let range =
                format!("{{{}..{}}}", &found[2], end.checked_sub(found[3].is_empty().into())?);
            Some(vec!["for".into(), found[1].into(), "in".into(), range])
        };
        Some(words().unwrap_or(vec!["while".into()]))
    }

    /// `$((…))`, after its `$`.
    fn arithmetic(&mut self, word: &Word) -> Option<String> {
        static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"\$?\{?([A-Za-z_]\w*)\}?"));
        let inside = self.rest.strip_prefix("((")?.split('\n').next()?;
        let expression = &inside[..inside.find("))")?];
        self.advance(expression.len() + 4);
        let filled = NAME.replace_all(expression, |found: &Captures| {
            let known = self.variables.get(&found[1]).filter(|it| it.len() < 100);
            match known {
                _ if self.changes_each_turn(&found[1], word) => UNREAD.into(),
                Some(value) => value.clone(),
                None => format!("{{{{ secret.{} }}}}", &found[1]),
            }
        });
        Some(match filled.contains(['(', ')']) {
            true => UNREAD.into(),
            false => arithmetic::worked_out(&arithmetic::deferred(&filled), str::to_owned),
        })
    }

    /// Whether `word` gives a variable, in a loop, a value that is made of its last.
    fn changes_each_turn(&self, name: &str, word: &Word) -> bool {
        let start = if word.done.is_empty() { &word.literal } else { &word.done };
        !self.open.is_empty() && start.strip_prefix(name).is_some_and(|it| it.starts_with('='))
    }

    fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }

    fn next(&mut self) -> Option<char> {
        let c = self.peek()?;
        self.advance(c.len_utf8());
        Some(c)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.rest.starts_with(text);
        self.advance(if found { text.len() } else { 0 });
        found
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    /// The length of `mark` and the line's end after it. Pages add blanks between the two.
    fn continues_with(&self, mark: char) -> Option<usize> {
        let after = self.rest.strip_prefix(mark)?.trim_start_matches(is_blank);
        let after = after.strip_prefix('\n').or(after.is_empty().then_some(after))?;
        Some(self.rest.len() - after.len())
    }

    fn refuse<T>(&self, problem: &str, hint: &str) -> Result<T, Problem> {
        Err((self.line, InputError::new(problem).hint(hint)))
    }

    fn token(&mut self, c: char) -> Result<(), Problem> {
        let is_first = self.current.words.is_empty() && self.current.env.is_empty();
        if let Some(words) = is_first.then(|| self.head()).flatten() {
            (self.current.line, self.current.words) = (self.line, words);
            self.end_command();
        } else if let Some(length) = self.continues_with('\\').or(self.continues_with('`')) {
            self.advance(length);
            // The prompt that a terminal shows on a continued line, unless it is a redirection.
            let prompted = self.rest.strip_prefix("> ").map(str::trim_start);
            self.advance(usize::from(prompted.is_some_and(|rest| rest.starts_with('-'))));
        } else if is_blank(c) || self.rest.starts_with("\\ ") {
            // A backslash and a space are what is left of lines that were joined.
            self.next();
        } else if c == ')' || (is_first && c == '(') {
            // A subshell changes nothing that is read here.
            self.next();
        } else if c == '#' {
            self.take_while(|c| c != '\n');
        } else if c == '\n' {
            self.next();
            // Markdown swallows the backslash at the end of a line.
            let below = self.rest.trim_start();
            let is_flag = below.starts_with('-')
                && below.trim_start_matches('-').starts_with(char::is_alphabetic);
            if is_flag || (is_first && self.current.stdin.is_some()) {
                self.take_while(char::is_whitespace);
            } else {
                self.end_command();
                self.has_ended_line = true;
            }
        } else if self.eat("&&") || self.eat("||") || self.eat(";") {
            self.end_command();
        } else if self.eat("|") {
            self.pipe();
        } else if self.eat("<<<") {
            self.current.stdin = Some(Input::Text(self.operand()? + "\n"));
        } else if self.eat("<<") {
            self.here_document()?;
        } else if self.placeholder().is_none() && self.eat("<") {
            self.current.stdin = Some(Input::File(self.operand()?));
        } else if ["&>", "1>", "2>", ">"].iter().any(|redirection| self.eat(redirection)) {
            let is_plain = self.take_while(|c| c == '>' || c == '&').is_empty();
            self.output = Some(self.operand()?).filter(|_| is_plain);
        } else if self.eat("&") {
            self.current.in_background = true;
            self.end_command();
        } else {
            if is_first {
                self.current.line = self.line;
            }
            let word = self.word()?;
            match assignment(&word).filter(|_| self.current.words.is_empty()) {
                Some(pair) => self.current.env.push(pair),
                None if self.current.words.is_empty()
                    && ["export", "local", "do", "if", "then", "fi", "!"].contains(&&*word) => {}
                None => self.current.words.push(word),
            }
        }
        Ok(())
    }

    fn end_command(&mut self) {
        let mut command = self.take_command();
        let teed = if let [tee, file] = &command.words[..] {
            (tee == "tee").then(|| file.clone())
        } else {
            None
        };
        if let (Some(file), Some(Input::Text(text))) =
            (teed.or(self.output.take()), printed_by(&command))
        {
            self.files.write(&file, text);
            command.words.clear();
        }
        match Vec::from_iter(command.words.iter().take(2).map(String::as_str))[..] {
            ["for", name] => {
                self.variables.remove(name);
                self.open.push(false);
            }
            [first @ ("while" | "until" | "function"), ..] => self.open.push(first == "function"),
            ["done", ..] => drop(self.open.pop()),
            ["}", ..] if self.open.last() == Some(&true) => drop(self.open.pop()),
            // It ends a group, which changes nothing that is read here.
            ["}", ..] => command.words.clear(),
            _ => {}
        }
        if command.words.is_empty() {
            self.variables.extend(command.env.iter().cloned());
        }
        if !command.words.is_empty() || !command.env.is_empty() {
            self.commands.push(command);
        }
    }

    fn take_command(&mut self) -> Command {
        let mut command = std::mem::take(&mut self.current);
        self.expanded_bytes += command.take_files(&self.files, &mut self.notes);
        if self.expanded_bytes as u64 > MAX_BYTES {
            command.files.clear();
        }
        command
    }

    fn pipe(&mut self) {
        let command = self.take_command();
        let printed = printed_by(&command);
        if printed.is_none() {
            self.current = command;
            self.end_command();
        }
        self.current = Command { stdin: printed, ..Command::default() };
    }

    /// The length of a word like `<port>`, which the reader of a report is meant to fill in.
    fn placeholder(&self) -> Option<usize> {
        let inside = self.rest.strip_prefix('<')?;
        let name =
            &inside[..inside.find(|c: char| !c.is_alphanumeric() && !"_-./ ".contains(c))?];
        let is_closed = inside[name.len()..].starts_with('>');
        (is_closed && !name.is_empty() && name.trim() == name).then_some(name.len() + 2)
    }

    /// What the commands up to `)` would print.
    fn output_of_commands(&mut self) -> Result<String, Problem> {
        if self.depth == MAX_DEPTH {
            return self
                .refuse("commands are nested too deeply", "write their output in their place");
        }
        let (opened, count) = (self.line, self.commands.len());
        let outer = (std::mem::take(&mut self.current), self.output.take(), self.has_ended_line);
        self.depth += 1;
        loop {
            match self.peek() {
                None => return Err(unclosed(opened)),
                Some(')') => break,
                Some(c) => self.token(c)?,
            }
        }
        self.next();
        self.end_command();
        self.depth -= 1;
        (self.current, self.output, self.has_ended_line) = outer;
        let inner = self.commands.split_off(count);
        let printed = if let [only] = &inner[..] { printed_by(only) } else { None };
        // In `REPLY=$(curl …)` the request is what matters.
        self.commands
            .extend(inner.into_iter().filter(|it| it.words.first().is_some_and(|it| it == "curl")));
        let text = match printed {
            Some(Input::Text(text)) => Some(text),
            Some(Input::File(name)) => read_nearby(&name, &mut self.notes)
                .ok()
                .and_then(|bytes| Some(escape(&String::from_utf8(bytes).ok()?))),
            None => None,
        };
        Ok(text.map_or(UNREAD.into(), |text| text.trim_end_matches('\n').into()))
    }

    /// JSON that a page has lost the quotes of. A server could not have started with its pieces.
    fn bare_json(&mut self) -> Option<&'a str> {
        let is_of_server = self.current.words.iter().all(|word| super::program(word) != "curl");
        let text = Some(self.rest).filter(|rest| is_of_server && rest.starts_with("{\""))?;
        let mut values =
            serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
        values.next()?.ok()?;
        self.notes.insert(format!(
            "line {}: JSON that has no quotes around it was read as one word",
            self.line
        ));
        Some(self.advance(values.byte_offset()))
    }

    fn operand(&mut self) -> Result<String, Problem> {
        self.take_while(is_blank);
        self.word()
    }

    fn here_document(&mut self) -> Result<(), Problem> {
        self.eat("-");
        self.take_while(is_blank);
        let is_literal = self.rest.starts_with(['\'', '"', '\\']);
        let end = self.word()?;
        let end = end.trim_start_matches('\\');
        let (_, below) = self.rest.split_once('\n').unwrap_or_default();
        let mut length = 0;
        let closing = below.split_inclusive('\n').find(|line| {
            let closes = line.trim() == end;
            length += if closes { 0 } else { line.len() };
            closes
        });
        let Some(closing) = closing else {
            return self.refuse("this here-document never ends", "paste its last line too");
        };
        let mut word = Word::default();
        let (rest_of_line, line) = (&self.rest[..self.rest.len() - below.len()], self.line);
        self.rest = &below[..length];
        if is_literal {
            word.literal = self.rest.into();
        } else {
            self.line += 1;
            self.expand_until(None, &mut word)?;
        }
        // The command goes on in the rest of its own line, and ends below the document.
        let text = word.finish();
        (self.rest, self.line) = (rest_of_line.trim_end(), line);
        self.current.stdin = Some(Input::Text(text));
        while let Some(c) = self.peek() {
            self.token(c)?;
        }
        self.end_command();
        self.line = line + 1;
        self.rest = below;
        self.advance(length + closing.len());
        self.has_ended_line = true;
        Ok(())
    }

    fn word(&mut self) -> Result<String, Problem> {
        self.words += 1;
        if self.words > MAX_WORDS {
            return self.refuse("this is past the limit of 100000 words", "paste less");
        }
        let mut word =
            Word { literal: self.bare_json().unwrap_or_default().into(), ..Word::default() };
        if self.eat("@<(") {
            self.current.stdin = Some(Input::Text(self.output_of_commands()?));
            return Ok("@-".into());
        }
        while let Some(c) = self.peek() {
            if let Some(length) = self.placeholder() {
                word.literal += self.advance(length);
                continue;
            }
            // Browsers' address bars leave `&` in a query unquoted.
            let in_query = c == '&'
                && word.literal.starts_with("http")
                && self.rest[1..].starts_with(|c: char| c.is_ascii_alphabetic());
            if c == '\n' || is_blank(c) || (";&|<>)".contains(c) && !in_query) {
                break;
            }
            if self.eat("\\\n") {
                continue;
            }
            if self.continues_with('\\').or(self.continues_with('`')).is_some() {
                break;
            }
            let opened = self.line;
            self.next();
            match c {
                '\'' => {
                    word.literal += self.take_while(|c| c != '\'');
                    self.next().ok_or_else(|| unclosed(opened))?;
                }
                '"' => self.expand_until(Some('"'), &mut word)?,
                '$' if self.eat("'") => word.literal += &self.ansi_c()?,
                '$' | '`' => self.substitute(c, &mut word)?,
                // Nobody escapes a letter: this is a Windows path.
                '\\' if self.peek().is_some_and(char::is_alphanumeric) => word.literal.push(c),
                '\\' => word.literal.extend(self.next()),
                '‘' | '“' => {
                    return self.refuse("a quote is typographic", "retype it as ' or \"");
                }
                _ => word.literal.push(c),
            }
        }
        Ok(word.finish())
    }

    /// Text in double quotes, or all of a here-document.
    fn expand_until(&mut self, quote: Option<char>, word: &mut Word) -> Result<(), Problem> {
        let opened = self.line;
        loop {
            match self.next() {
                next if next == quote => return Ok(()),
                None => return Err(unclosed(opened)),
                Some('\\') if self.eat("\n") => {}
                Some('\\')
                    if self.peek().is_some_and(|c| "$`\\".contains(c) || Some(c) == quote) =>
                {
                    word.literal.extend(self.next());
                }
                Some(c @ ('$' | '`')) => self.substitute(c, word)?,
                Some(c) => word.literal.push(c),
            }
        }
    }

    /// What follows a `$` or a backquote.
    fn substitute(&mut self, mark: char, word: &mut Word) -> Result<(), Problem> {
        if mark == '`' {
            self.take_while(|c| c != '`' && c != '\n');
            self.eat("`");
            word.push_template(UNREAD);
            return Ok(());
        } else if let Some(value) = self.arithmetic(word) {
            word.push_template(&value);
            return Ok(());
        } else if self.eat("(") {
            word.push_template(&self.output_of_commands()?);
            return Ok(());
        }
        let braced = self.eat("{");
        let name = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
        let default = (braced && self.eat(":-")).then(|| self.take_while(|c| !"}$`".contains(c)));
        let is_argument = self.open.contains(&true) && name.parse::<u8>().is_ok();
        if braced && !((is_name(name) || is_argument) && self.eat("}")) {
            return self.refuse("only ${NAME} and ${NAME:-value} are read", "write the value");
        }
        match (self.variables.get(name), default) {
            _ if is_argument => word.push_template(&format!("{{{{ secret.{name} }}}}")),
            _ if self.changes_each_turn(name, word) => word.push_template(UNREAD),
            _ if !is_name(name) => word.literal += &format!("${name}"),
            (Some(value), _) => {
                self.expanded_bytes += value.len();
                if self.expanded_bytes as u64 > MAX_BYTES {
                    return self.refuse("variables expand past the limit of 64 MiB", "paste less");
                }
                word.push_template(value);
            }
            (None, Some(default)) => word.literal += default,
            (None, None) => word.push_template(&format!("{{{{ secret.{name} }}}}")),
        }
        Ok(())
    }

    /// The inside of `$'…'`. Firefox spells characters below 256 as `\xNN`, and Safari spells bytes
    /// so.
    fn ansi_c(&mut self) -> Result<String, Problem> {
        let opened = self.line;
        let (mut text, mut bytes, mut units) = (String::new(), Vec::new(), Vec::new());
        loop {
            let mut c = self.next().ok_or_else(|| unclosed(opened))?;
            let (is_end, mut known) = (c == '\'', true);
            if c == '\\' {
                let wide = self.rest.starts_with('u');
                match self.escaped_number() {
                    Some(unit) if wide && (0xd800..0xe000).contains(&unit) => {
                        units.push(unit as u16);
                        continue;
                    }
                    Some(byte) if !wide && byte < 256 => {
                        bytes.push(byte as u8);
                        continue;
                    }
                    Some(code) => c = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER),
                    None => {
                        let letter = self.next().ok_or_else(|| unclosed(opened))?;
                        let at = "ntrabfve\\'\"?".find(letter);
                        c = at.map_or(letter, |at| b"\n\t\r\x07\x08\x0c\x0b\x1b\\'\"?"[at].into());
                        known = at.is_some();
                    }
                }
            }
            match std::str::from_utf8(&bytes) {
                Ok(decoded) => text += decoded,
                Err(_) => text.extend(bytes.iter().copied().map(char::from)),
            }
            text += &String::from_utf16_lossy(&units);
            bytes.clear();
            units.clear();
            if is_end {
                return Ok(text);
            }
            text.extend((!known).then_some('\\'));
            text.push(c);
        }
    }

    fn escaped_number(&mut self) -> Option<u32> {
        let (skipped, radix, most) = match self.peek()? {
            'x' => (1, 16, 2),
            'u' => (1, 16, 4),
            'U' => (1, 16, 8),
            _ => (0, 8, 3),
        };
        let digits = &self.rest[skipped..];
        let count = digits.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let number = u32::from_str_radix(&digits[..count], radix).ok()?;
        self.advance(skipped + count);
        Some(number)
    }
}
