//! Errors that say what to do: bad input, with its place, and failures of the lab.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::util::text;

#[derive(Debug)]
pub struct SourceFile {
    /// Absolute.
    pub path: PathBuf,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Place {
    pub file: Arc<SourceFile>,
    pub line: usize,
    pub column: usize,
}

impl Place {
    /// What `{{ here }}` and relative paths mean at this place.
    pub fn folder(&self) -> &Path {
        self.file.path.parent().unwrap_or(Path::new("/"))
    }

    pub fn error(&self, message: impl Into<String>) -> InputError {
        InputError::new(message).or_at(self)
    }
}

/// A mistake in a file or on the command line. The tool exits 2.
#[derive(Clone, Debug)]
pub struct InputError {
    pub message: String,
    pub hint: Option<String>,
    pub place: Option<Place>,
}

impl InputError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, place: None }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Sets the place, unless a more exact one is known.
    pub fn or_at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
        self
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.message)?;
        if let Some(Place { file, line, column }) = &self.place {
            let current = std::env::current_dir().unwrap_or_default();
            let path = file.path.strip_prefix(current).unwrap_or(&file.path);
            write!(out, "\n  --> {}:{line}:{column}", path.display())?;
            if let Some(source) = file.text.lines().nth(line.saturating_sub(1)) {
                let skipped = column.saturating_sub(80);
                let shown: String = source.replace('\t', " ").chars().skip(skipped).collect();
                let caret = " ".repeat(column.saturating_sub(skipped + 1));
                write!(out, "\n{line:>4} | {}\n     | {caret}^", text::clip(&shown, 140))?;
            }
        }
        match &self.hint {
            Some(hint) => write!(out, "\n  hint: {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for InputError {}

/// What is wrong with the host or the lab, and how to fix it. The tool exits 3.
#[derive(Clone, Debug, PartialEq, serde::Serialize, thiserror::Error)]
#[error("{problem}\nhint: {remedy}")]
pub struct LabError {
    pub problem: String,
    pub remedy: String,
}

impl LabError {
    pub fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: remedy.into() }
    }
}
