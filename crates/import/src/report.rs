//! All that one paste holds, whatever mixture of languages it is.

use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::dialect::Api;
use reprolab_core::error::InputError;
use reprolab_core::scenario::Values;
use reprolab_core::util::text::clip;

use super::document::Document;
use super::keys::Keys;
use super::request::{Body, MAX_REQUESTS, Request, Step, too_many};
use super::server::Server;
use super::shell::{self, Command};
use super::shorthand::Folder;
use super::{Notes, Paste, Problem, compose, curl, javascript, jsonl, logged, python};

pub struct Report<'a> {
    pub paste: &'a Paste,
    document: Document,
    commands: Vec<Command>,
    /// The lines that are neither a command nor code, each where it was in the paste.
    other: String,
    pub problems: Vec<Problem>,
    /// Why requests that were read have blanks.
    pub lacks: Vec<Problem>,
    /// Whether the whole is JSON, in which no command is looked for.
    is_data: bool,
}

impl<'a> Report<'a> {
    pub fn read(paste: &'a Paste, notes: &mut Notes) -> Self {
        let mut lines = paste.text.lines().filter(|line| !line.trim().is_empty());
        let is_object = |text: &str| {
            text.trim_start().starts_with('{')
                && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        };
        let is_data = is_object(&paste.text) || lines.all(is_object);
        let mut document = Document::read(if is_data { "" } else { &paste.text }, notes);
        let mut problems = Vec::new();
        let (mut commands, other) = shell::commands(
            &document.shell, &document.fenced, &mut document.files, notes, &mut problems,
        );
        for file in &document.compose {
            commands.extend(
                compose::commands(file, notes).map_err(|it| problems.push(it)).unwrap_or_default(),
            );
        }
        // A file may stand below the command that names it.
        let mut bytes = 0;
        for command in &mut commands {
            if bytes <= super::paste::MAX_BYTES {
                bytes += command.take_files(&document.files, notes) as u64;
            }
        }
        Self { paste, document, commands, other, problems, lacks: Vec::new(), is_data }
    }

    /// What stands in the way of an answer, or else `usual`.
    pub fn failure(&self, usual: InputError) -> InputError {
        self.problems
            .first()
            .or(self.lacks.first())
            .map_or(usual, |(line, error)| self.paste.locate(*line, error.clone()))
    }

    pub fn server(
        &mut self,
        usual: Api,
        folder: &Folder,
        keys: &mut Keys,
        notes: &mut Notes,
    ) -> Option<Server> {
        Server::read(&self.commands, usual, folder, keys, notes)
            .map_err(|it| self.problems.push(it))
            .ok()?
    }

    pub fn note_other_flags(&self, server: &Server, notes: &mut Notes) {
        for (line, code) in &self.document.flags {
            let mut flags = code.split([' ', '=']).filter(|word| shell::starts_with_flag(word));
            if let Some(flag) =
                flags.find(|flag| !server.args.iter().any(|it| it.split('=').next() == Some(flag)))
            {
                notes.insert(format!(
                    "line {line}: `{}` is not in the scenario's `args`",
                    clip(flag, 60)
                ));
            }
        }
    }

    /// Whether the bug seems to need more than the server's start.
    pub fn speaks_of_requests(&self) -> bool {
        static WORDS: LazyLock<Regex> = LazyLock::new(|| {
            let words = r"requests?|prompts?|curl|POST|repl(y|ies)|responses?|answers?|outputs|generat\w+|stream\w*|chatting|conversations?|messages|web ?ui|clients?|tool.calls?|inference|send\w*|ask\w*";
            let commands = r"/v1/\w|/completion|llama-(cli|run|bench|mtmd-cli) +-[^-]|\b(python3?|bash|node) \S+\.(py|sh|js)\b";
            Regex::new(&format!(r"(?i)(^|\s)({words})([\s.,:!?]|$)|{commands}")).expect("valid")
        });
        WORDS.is_match(&self.document.plain)
    }

    /// What could not be read has its place among the steps, as a request that is missing.
    pub fn steps(&mut self, notes: &mut Notes) -> Result<Vec<Step>, InputError> {
        let paste = self.paste;
        let is_pretty = || {
            paste.text.trim().lines().count() > 1
                && serde_json::from_str::<serde::de::IgnoredAny>(&paste.text).is_ok()
        };
        let mut steps = match self.is_data.then(|| logged::har(&paste.text, notes)) {
            None => self.typed_steps(notes),
            Some(Some(steps)) => steps,
            Some(None) if is_pretty() => {
                one_each(logged::bodies(&paste.text, notes, &mut self.problems))
            }
            Some(None) => return jsonl::steps(paste, notes),
        };
        let mut unread = Vec::from_iter(self.problems.iter().map(|(line, _)| *line));
        for step in &mut steps {
            let Step::Send(requests) = step else { continue };
            for request in requests.iter_mut().filter(|it| !it.is_missing) {
                match request.require_faithful(&self.document.plain) {
                    Ok(lack) => self.lacks.extend(lack.map(|it| (request.line, it))),
                    Err(error) => {
                        self.problems.push((request.line, error));
                        *request = Request::missing(request.line);
                    }
                }
            }
        }
        unread.sort();
        unread.dedup();
        unread.into_iter().for_each(|line| insert_by_line(&mut steps, Request::missing(line)));
        match steps.iter().flat_map(Step::requests).count() {
            0 => Ok(Vec::new()),
            1..=MAX_REQUESTS => Ok(steps),
            _ => Err(too_many(&paste.origin)),
        }
    }

    fn typed_steps(&mut self, notes: &mut Notes) -> Vec<Step> {
        static CLIENT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r"(?i)localhost|127\.0\.0\.1|base_?url|api_base|://[^/\s]*:\d+|/v1\b|\bLLM\(",
            )
            .expect("valid")
        });
        let (document, problems) = (&self.document, &mut self.problems);
        let mut steps = curl::steps(&self.commands, notes, problems);
        let first = document.python.lines().position(|line| !line.trim().is_empty());
        let python = first.map(|line| (line + 1, &document.python));
        let mut unread = Vec::from_iter(
            document
                .foreign
                .iter()
                .map(|(line, code)| (*line, code, "code in this language is not read")),
        );
        let scripts = python.into_iter().map(|it| (it, true));
        for ((line, code), is_python) in
            scripts.chain(document.javascript.iter().map(|(line, code)| ((*line, code), false)))
        {
            let count = problems.len();
            let sent = match is_python {
                true => python::steps(code, &document.files, notes, problems),
                false => javascript::steps(code, line, problems),
            };
            if sent.iter().all(|step| step.requests().is_empty()) && problems.len() == count {
                unread.push((line, code, "no request of a known library was found in this code"));
            } else {
                steps.extend(sent);
            }
        }
        for (line, code, why) in unread {
            // Other code is most often the engine's own, which the report quotes.
            if CLIENT.is_match(code) {
                let hint = "`reprolab record` writes down what any client sends";
                problems.push((line, InputError::new(why).hint(hint)));
            } else {
                notes.insert(format!("line {line} was left out: {why}"));
            }
        }
        let has_bodies = !problems.is_empty()
            || steps.iter().flat_map(Step::requests).any(|it| it.body.is_some());
        let json = |request: &Request| match &request.body {
            Some(Body::Text(text)) => {
                serde_json::from_str::<serde_json::Value>(&Values::default().fill(text)).ok()
            }
            _ => None,
        };
        let typed = Vec::from_iter(steps.iter().flat_map(Step::requests).filter_map(json));
        // Beside a command, a body in the server's log is most often the same request once more.
        let is_logged = |line: &str| has_bodies && line.contains("request: ");
        let lines = Vec::from_iter(
            self.other.split('\n').map(|line| if is_logged(line) { "" } else { line }),
        );
        if self.other.lines().any(|line| is_logged(line) && line.contains('{')) {
            notes.insert("the requests in the server's log were left out".into());
        }
        let (mut guesses, text) = (Notes::new(), lines.join("\n"));
        for request in logged::bodies(&text, &mut guesses, problems) {
            if json(&request).is_none_or(|body| !typed.contains(&body)) {
                let of_line = format!("line {}:", request.line);
                notes.extend(guesses.iter().find(|it| it.starts_with(&of_line)).cloned());
                insert_by_line(&mut steps, request);
            }
        }
        steps
    }
}

fn insert_by_line(steps: &mut Vec<Step>, request: Request) {
    let later =
        steps.iter().position(|step| step.requests().iter().any(|it| it.line > request.line));
    steps.insert(later.unwrap_or(steps.len()), Step::Send(vec![request]));
}

fn one_each(requests: Vec<Request>) -> Vec<Step> {
    requests.into_iter().map(|it| Step::Send(vec![it])).collect()
}
