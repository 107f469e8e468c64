//! PowerShell: its quoting, its literals, and its own HTTP client, which is read as curl.

use std::collections::HashMap;

use reprolab_core::error::InputError;
use reprolab_core::scenario::template::escape;
use serde_json::{Map, Value};

use super::{Command, Input, Read, UNREAD, program, unclosed};
use crate::{Notes, Problem};

const MAX_DEPTH: usize = 40;
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// Below this, `ConvertTo-Json` writes the name of a value's type in its place.
const USUAL_JSON_DEPTH: usize = 2;

#[derive(Default)]
pub struct Reader {
    /// In lower case, since PowerShell ignores case.
    variables: HashMap<String, Value>,
    expanded_bytes: usize,
}

struct Line<'a, 'r> {
    rest: &'a str,
    number: usize,
    depth: usize,
    reader: &'r mut Reader,
}

impl Reader {
    pub fn has_variable_in(&self, line: &str) -> bool {
        self.variables.keys().any(|name| line.to_lowercase().contains(&format!("${name}")))
    }

    pub(super) fn read<'a>(
        &mut self,
        text: &'a str,
        number: usize,
        notes: &mut Notes,
    ) -> Result<Read<'a>, Problem> {
        let (mut line, mut commands) =
            (Line { rest: text, number, depth: 0, reader: self }, Vec::new());
        loop {
            let name = line.assigned_name();
            let mut command = Command { line: number, ..Command::default() };
            let value = if name.is_some() && !line.rest.starts_with(char::is_alphabetic)
                || line.rest.starts_with("ConvertTo")
            {
                line.expression()?
            } else {
                command = as_command(line.words()?, command, notes);
                UNREAD.into()
            };
            match name {
                Some(name) if name.to_lowercase().starts_with("env:") => {
                    command.env.push((name[4..].into(), as_text(&value)))
                }
                Some(name) => drop(line.reader.variables.insert(name.to_lowercase(), value)),
                None => {}
            }
            commands
                .extend((!command.words.is_empty() || !command.env.is_empty()).then_some(command));
            if !(line.eat(";") || line.eat("&&")) {
                let rest = line.rest.split_once('\n').map_or("", |(_, below)| below);
                return Ok(Read { commands, rest });
            }
        }
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => UNREAD.into(),
    }
}

fn as_command(words: Vec<Value>, mut command: Command, notes: &mut Notes) -> Command {
    let name =
        words.first().map(|first| program(&as_text(first)).to_lowercase()).unwrap_or_default();
    let has_uri =
        words.iter().any(|word| word.as_str().is_some_and(|it| it.eq_ignore_ascii_case("-uri")));
    if ["invoke-restmethod", "invoke-webrequest", "irm", "iwr"].contains(&&*name)
        || (name == "curl" && has_uri)
    {
        command.words = as_curl(&words[1..]);
        return command;
    }
    command.words = words.iter().map(as_text).collect();
    if name == "start-sleep" {
        command.words = vec!["sleep".into(), command.words.pop().unwrap_or_default()];
    }
    for word in &mut command.words {
        // Before PowerShell 7.3, a program gets a quote only if it has a backslash.
        let is_json = |text: &str| serde_json::from_str::<Value>(text).is_ok();
        if word.contains("\\\"") && !is_json(word) && is_json(&word.replace("\\\"", "\"")) {
            *word = word.replace("\\\"", "\"");
            notes.insert(format!(
                "line {}: \\\" was read as Windows PowerShell hands it on",
                command.line
            ));
        }
    }
    if let Some(at) =
        command.words.iter().position(|word| word == "-d" || word.starts_with("--data"))
        && let Some(body) = command
            .words
            .get_mut(at + 1)
            .filter(|body| !body.starts_with('@') && serde_json::from_str::<Value>(body).is_ok())
    {
        command.stdin = Some(Input::Text(std::mem::replace(body, "@-".into())));
        command.words[at] = "--data-binary".into();
    }
    command
}

fn as_curl(words: &[Value]) -> Vec<String> {
    let (mut curl, mut words) = (vec!["curl".to_owned()], words.iter());
    while let Some(word) = words.next() {
        let option = as_text(word).to_lowercase();
        let mut value = || words.next().cloned().unwrap_or(UNREAD.into());
        match &*option {
            "-uri" => curl.push(as_text(&value())),
            "-method" => curl.extend(["-X".into(), as_text(&value()).to_uppercase()]),
            "-body" => curl.extend(["--data-raw".into(), as_text(&value())]),
            "-infile" => curl.extend(["--data-binary".into(), format!("@{}", as_text(&value()))]),
            "-contenttype" => {
                curl.extend(["-H".into(), format!("Content-Type: {}", as_text(&value()))])
            }
            "-headers" => match value() {
                Value::Object(all) => curl.extend(
                    all.iter()
                        .flat_map(|(name, it)| ["-H".into(), format!("{name}: {}", as_text(it))]),
                ),
                _ => curl.push(UNREAD.into()),
            },
            "-timeoutsec" | "-outfile" | "-websession" | "-erroraction" => drop(value()),
            "-usebasicparsing" | "-skiphttperrorcheck" | "-verbose" => {}
            // curl's reader then names it as unknown.
            _ if option.starts_with('-') => curl.push(format!("-{option}")),
            _ => curl.push(as_text(word)),
        }
    }
    curl
}

fn depth_of(value: &Value) -> usize {
    let below = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Map::values));
    below.filter(|it| it.is_array() || it.is_object()).map(|it| depth_of(it) + 1).max().unwrap_or(0)
}

impl<'a> Line<'a, '_> {
    fn refuse<T>(&self, problem: &str) -> Result<T, Problem> {
        Err((self.number, InputError::new(problem).hint("write the body as JSON in single quotes")))
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Passes over blanks, comments and continued lines.
    fn skip(&mut self) {
        loop {
            self.take_while(|c| c != '\n' && c.is_whitespace());
            if self.rest.starts_with('#') {
                self.take_while(|c| c != '\n');
            }
            let continued = self
                .rest
                .strip_prefix('`')
                .and_then(|rest| rest.trim_start_matches([' ', '\t']).strip_prefix('\n'));
            let Some(below) = continued else { break };
            self.rest = below.strip_prefix(">> ").unwrap_or(below);
        }
    }

    fn eat(&mut self, text: &str) -> bool {
        self.skip();
        let found =
            self.rest.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
        self.rest = &self.rest[if found { text.len() } else { 0 }..];
        found
    }

    fn name(&mut self) -> &'a str {
        let whole = self.rest;
        let scope =
            if whole.get(..4).is_some_and(|it| it.eq_ignore_ascii_case("env:")) { 4 } else { 0 };
        self.rest = &whole[scope..];
        &whole[..scope + self.take_while(|c| c.is_ascii_alphanumeric() || c == '_').len()]
    }

    fn assigned_name(&mut self) -> Option<&'a str> {
        let before = self.rest;
        let name = self.eat("$").then(|| self.name()).filter(|_| self.eat("="));
        self.rest = if name.is_some() { self.rest } else { before };
        self.skip();
        name
    }

    fn words(&mut self) -> Result<Vec<Value>, Problem> {
        let mut words = Vec::new();
        self.eat("& ");
        loop {
            self.skip();
            if self.rest.is_empty()
                || self.rest.starts_with(['\n', ';', '|', '>', ')'])
                || ["&&", "2>"].iter().any(|it| self.rest.starts_with(it))
            {
                return Ok(words);
            }
            words.push(self.value()?);
        }
    }

    fn expression(&mut self) -> Result<Value, Problem> {
        let is_prefixed = self.eat("ConvertTo-Json");
        let mut value = if is_prefixed { Value::Null } else { self.value()? };
        if !is_prefixed && !self.eat("|") {
            self.skip();
            let is_whole =
                self.rest.is_empty() || self.rest.starts_with(['\n', ';', ')', '}', ',']);
            return if is_whole { Ok(value) } else { self.refuse("this expression can't be read") };
        } else if !is_prefixed && !self.eat("ConvertTo-Json") {
            return self.refuse("this would run a command, and nothing that is pasted is run");
        }
        let (mut depth, mut words) = (USUAL_JSON_DEPTH, self.words()?.into_iter());
        while let Some(word) = words.next() {
            match word.as_str().map(str::to_lowercase).as_deref() {
                Some("-depth") => {
                    depth = words.next().and_then(|it| it.as_u64()).unwrap_or(0) as usize
                }
                Some("-compress" | "-inputobject") => {}
                _ => value = word,
            }
        }
        if depth_of(&value) > depth {
            return self.refuse(
                "ConvertTo-Json cuts this value off at its -Depth, so what was sent is not known",
            );
        }
        Ok(value.to_string().into())
    }

    fn value(&mut self) -> Result<Value, Problem> {
        self.depth += 1;
        let value = if self.depth > MAX_DEPTH {
            self.refuse("this is nested too deeply")
        } else {
            self.unbounded_value()
        };
        self.depth -= 1;
        value
    }

    fn unbounded_value(&mut self) -> Result<Value, Problem> {
        let _ = self.eat("[ordered]") || self.eat("[pscustomobject]");
        if self.eat("@{") {
            let mut fields = Map::new();
            while !self.closes("}")? {
                let key = if self.rest.starts_with(['"', '\'']) {
                    as_text(&self.value()?)
                } else {
                    self.name().into()
                };
                if key.is_empty() || !self.eat("=") {
                    return self.refuse("this table can't be read");
                }
                fields.insert(key, self.expression()?);
            }
            Ok(fields.into())
        } else if self.eat("@(") {
            let mut items = Vec::new();
            while !self.closes(")")? {
                items.push(self.expression()?);
            }
            Ok(items.into())
        } else if self.eat("(") {
            let value = self.expression()?;
            if self.eat(")") { Ok(value) } else { Err(unclosed(self.number)) }
        } else if let Some(quote) =
            ['\'', '"'].into_iter().find(|quote| self.eat(&format!("@{quote}\n")))
        {
            let (text, rest) = self
                .rest
                .split_once(&format!("\n{quote}@"))
                .ok_or_else(|| unclosed(self.number))?;
            self.rest = text;
            let text = if quote == '"' { self.expanded(None)? } else { escape(text) };
            self.rest = rest;
            Ok(text.into())
        } else if self.eat("'") {
            let mut text = self.take_while(|c| c != '\'').to_owned();
            while let Some(rest) = self.rest.strip_prefix("''") {
                self.rest = rest;
                text = text + "'" + self.take_while(|c| c != '\'');
            }
            if self.eat("'") { Ok(escape(&text).into()) } else { Err(unclosed(self.number)) }
        } else if self.eat("\"") {
            Ok(self.expanded(Some('"'))?.into())
        } else {
            self.bare_word()
        }
    }

    /// Passes over what parts the items of a table or a list.
    fn closes(&mut self, mark: &str) -> Result<bool, Problem> {
        while self.eat("\n") || self.eat(";") || self.eat(",") {}
        if self.rest.is_empty() { Err(unclosed(self.number)) } else { Ok(self.eat(mark)) }
    }

    fn bare_word(&mut self) -> Result<Value, Problem> {
        let is_nested = self.depth > 1;
        let word = self
            .take_while(|c| !(c.is_whitespace() || ";|)}".contains(c) || (is_nested && c == ',')));
        if word.is_empty() {
            return self.refuse("this expression can't be read");
        }
        let rest = std::mem::replace(&mut self.rest, word.strip_prefix('$').unwrap_or(word));
        let name = self.name();
        let value = if word.starts_with('$') && self.rest.is_empty() {
            self.variable(name)
        } else if let Some(number) =
            word.parse::<serde_json::Number>().ok().filter(|it| is_nested || it.to_string() == word)
        {
            Ok(number.into())
        } else if word.starts_with('[')
            || (word.starts_with('$') && self.rest.starts_with(['.', '[', '(']))
        {
            Ok(UNREAD.into())
        } else {
            self.rest = word;
            self.expanded(None).map(Value::from)
        };
        self.rest = rest;
        value
    }

    fn variable(&mut self, name: &str) -> Result<Value, Problem> {
        let lower = name.to_lowercase();
        let literal =
            ["true", "false", "null"].contains(&&*lower).then(|| lower.parse().unwrap_or_default());
        let unset =
            || format!("{{{{ secret.{} }}}}", name.rsplit(':').next().unwrap_or(name)).into();
        let value =
            literal.or_else(|| self.reader.variables.get(&lower).cloned()).unwrap_or_else(unset);
        self.reader.expanded_bytes += value.to_string().len();
        let is_too_large =
            self.reader.expanded_bytes > MAX_EXPANDED_BYTES || depth_of(&value) > MAX_DEPTH;
        if is_too_large {
            self.refuse("variables expand past the limit of 64 MiB")
        } else {
            Ok(value)
        }
    }

    fn expanded(&mut self, quote: Option<char>) -> Result<String, Problem> {
        let (mut done, mut literal) = (String::new(), String::new());
        loop {
            let mut chars = self.rest.chars();
            let next = chars.next();
            self.rest = chars.as_str();
            match next {
                Some('"') if quote.is_some() && self.rest.starts_with('"') => {
                    literal.push('"');
                    self.rest = &self.rest[1..];
                }
                _ if next == quote => return Ok(done + &escape(&literal)),
                None => return Err(unclosed(self.number)),
                Some('`') => {
                    let escaped = chars.next();
                    literal.extend(
                        escaped.map(|c| "nrt".find(c).map_or(c, |at| ['\n', '\r', '\t'][at])),
                    );
                    self.rest = chars.as_str();
                }
                Some('$')
                    if self
                        .rest
                        .starts_with(|c: char| c.is_ascii_alphabetic() || "_({".contains(c)) =>
                {
                    done += &escape(&std::mem::take(&mut literal));
                    let name = self.name();
                    done += &if name.is_empty() {
                        UNREAD.into()
                    } else {
                        as_text(&self.variable(name)?)
                    };
                }
                Some(c) => literal.push(c),
            }
        }
    }
}
