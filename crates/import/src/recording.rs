//! The requests that a proxy has passed on, and the log that keeps them from the moment each ends.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use reprolab_core::error::InputError;
use serde::{Deserialize, Serialize};

use super::keys::Keys;
use super::paste::MAX_LOG_BYTES;
use super::request::{MAX_REQUESTS, Request, Step, in_steps, too_many};
use super::{Draft, ImportOptions, Notes, Paste};

const LINE_START: &str = r#"{"recorded":"#;

/// One line of the log. Its strings are template text, since its keys are secrets already.
#[derive(Serialize, Deserialize)]
struct Line {
    /// The seconds at which the request began and ended.
    recorded: (f64, f64),
    request: Request,
}

#[derive(Default)]
pub struct Recording {
    /// With their keys, so that the scenario hides one that only a later request shows to be a key.
    requests: Vec<(f64, f64, Request)>,
    pub count: usize,
    log: Option<File>,
    logged_bytes: u64,
    keys: Keys,
    /// The lines that the log could not take.
    pub unlogged: String,
}

impl Recording {
    /// `log` is empty, and open for appending.
    pub fn logged_to(log: File) -> Self {
        Self { log: Some(log), ..Self::default() }
    }

    /// Fails when the log can't take the request, which is kept all the same.
    pub(super) fn add(&mut self, start: f64, end: f64, request: Request) -> io::Result<()> {
        let hidden = Line { recorded: (start, end), request: request.shareable(&mut self.keys) };
        let mut hidden = serde_json::to_value(hidden)?;
        self.keys.sweep(&mut hidden).ok();
        let line = format!("{hidden}\n");
        self.count += 1;
        if self.fits_a_scenario() {
            self.requests.push((start, end, request));
        }
        let Some(log) = &mut self.log else { return Ok(()) };
        let written = log.write_all(line.as_bytes());
        if written.is_ok() {
            self.logged_bytes += line.len() as u64;
        } else {
            log.set_len(self.logged_bytes).ok();
            self.unlogged += &line;
        }
        written
    }

    fn fits_a_scenario(&self) -> bool {
        self.count <= MAX_REQUESTS && self.logged_bytes <= MAX_LOG_BYTES
    }

    pub fn draft(&self, options: &ImportOptions, folder: PathBuf) -> Result<Draft, InputError> {
        if self.requests.len() < self.count {
            return Err(too_many("the recording"));
        }
        Draft::of_steps(options, in_steps(self.requests.clone()), folder)
    }
}

/// None if the paste is another kind of log.
pub(super) fn steps(paste: &Paste, notes: &mut Notes) -> Option<Result<Vec<Step>, InputError>> {
    paste.text.starts_with(LINE_START).then(|| {
        let mut timed = Vec::new();
        for (line, text) in (1..).zip(paste.text.split_inclusive('\n')) {
            match serde_json::from_str(text) {
                Ok(Line { recorded: (start, end), request }) if (0.0..1e9).contains(&start) => {
                    timed.push((start, end, Request { line, ..request }))
                }
                _ if text.trim().is_empty() => {}
                // A kill may come in the middle of a write.
                Err(error) if error.is_eof() && !text.ends_with('\n') => {
                    notes.insert(format!("line {line} is cut short, and was left out"));
                }
                _ => {
                    let error = InputError::new("this is not a line that `reprolab record` wrote");
                    return Err(paste.locate(line, error.hint("delete the line")));
                }
            }
        }
        if timed.len() > MAX_REQUESTS { Err(too_many(&paste.origin)) } else { Ok(in_steps(timed)) }
    })
}
