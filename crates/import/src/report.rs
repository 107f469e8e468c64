//! All that one paste holds, whatever mixture of languages it is.

use reprolab_core::error::InputError;

use super::document::Document;
use super::keys::Keys;
use super::request::{Request, Step};
use super::server::Server;
use super::shell::{self, Command};
use super::shorthand::Folder;
use super::{Notes, Paste, Problem, compose, curl, jsonl, logged, python};

pub struct Report<'a> {
    pub paste: &'a Paste,
    document: Document,
    commands: Vec<Command>,
    pub problems: Vec<Problem>,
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
        let document = Document::read(if is_data { "" } else { &paste.text }, notes);
        let mut problems = Vec::new();
        let mut commands = shell::commands(&document.shell, &document.fenced, notes, &mut problems);
        for file in &document.compose {
            commands.extend(
                compose::commands(file, notes).map_err(|it| problems.push(it)).unwrap_or_default(),
            );
        }
        Self { paste, document, commands, problems, is_data }
    }

    /// What stands in the way of an answer, or else `usual`.
    pub fn failure(&self, usual: InputError) -> InputError {
        self.problems.first().map_or(usual, |(line, error)| self.paste.locate(*line, error.clone()))
    }

    pub fn server(
        &mut self,
        folder: &Folder,
        keys: &mut Keys,
        notes: &mut Notes,
    ) -> Option<Server> {
        Server::read(&self.commands, folder, keys, notes)
            .map_err(|it| self.problems.push(it))
            .ok()?
    }

    pub fn steps(&mut self, notes: &mut Notes) -> Result<Vec<Step>, InputError> {
        let (paste, problems) = (self.paste, &mut self.problems);
        let one_each = |requests: Vec<Request>| {
            Vec::from_iter(requests.into_iter().map(|it| Step::Send(vec![it])))
        };
        let mut steps = if self.is_data {
            let is_one_line = paste.text.trim().lines().count() == 1;
            let is_pretty =
                !is_one_line && serde_json::from_str::<serde::de::IgnoredAny>(&paste.text).is_ok();
            match logged::har(&paste.text, notes) {
                Some(steps) => steps,
                None if is_pretty => one_each(logged::bodies(&paste.text, notes, problems)),
                None => jsonl::steps(paste, notes)?,
            }
        } else {
            let mut steps = curl::steps(&self.commands, notes, problems);
            steps.extend(one_each(python::requests(&self.document.python, notes, problems)));
            // Beside a command, a logged body is most often the same request once more.
            let has_typed =
                steps.iter().any(|step| matches!(step, Step::Send(_))) || !problems.is_empty();
            if has_typed {
                notes.extend(
                    self.document
                        .plain
                        .contains("request:  {")
                        .then(|| "the requests in the server's log were left out".to_owned()),
                );
            } else {
                steps = one_each(logged::bodies(&self.document.plain, notes, problems));
            }
            steps
        };
        for line in &self.document.foreign {
            let error = InputError::new("code in this language is not read");
            problems
                .push((*line, error.hint("`reprolab record` writes down what any client sends")));
        }
        for step in &mut steps {
            let Step::Send(requests) = step else { continue };
            let text = &self.document.plain;
            requests.retain(|it| {
                it.require_faithful(text).map_err(|error| problems.push((it.line, error))).is_ok()
            });
        }
        steps.retain(|step| *step != Step::Send(Vec::new()));
        let count: usize =
            steps.iter().map(|step| if let Step::Send(all) = step { all.len() } else { 0 }).sum();
        if count > jsonl::MAX_REQUESTS {
            let error =
                InputError::new(format!("{} is past the limit of 5000 requests", paste.origin));
            return Err(error.hint("keep only the requests around the failure"));
        }
        Ok(if count == 0 { Vec::new() } else { steps })
    }
}
