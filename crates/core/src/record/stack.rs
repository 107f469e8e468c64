//! Where a process was when it crashed or hung.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Stack {
    /// The program's own words: an assertion, an exception or a sanitizer's finding.
    pub cause: Option<String>,
    /// A crash has one, and a second for the same thread's Python frames.
    pub threads: Vec<Thread>,
    /// A sanitizer's whole report, or a traceback, as it was logged.
    pub report: Option<String>,
    /// Why frames or threads are missing.
    pub missing: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Thread {
    /// Says which process, and how many of its threads had these frames.
    pub title: String,
    /// The innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Frame {
    /// Without its parameters. None if the file has no symbol for it.
    pub function: Option<String>,
    /// `FILE:LINE`, or else `LIBRARY+OFFSET`.
    pub place: String,
    /// Of the C or C++ library, a sanitizer or Python itself, where a fault only surfaces.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_system: bool,
}

impl Stack {
    pub fn missing(why: impl Into<String>) -> Self {
        Self { missing: Some(why.into()), ..Self::default() }
    }

    /// The innermost functions of a crash that are the program's own.
    pub fn top(&self, count: usize) -> Vec<&str> {
        let mut names: Vec<&str> = self.threads.iter().flat_map(Thread::own_functions).collect();
        names.dedup();
        names.truncate(count);
        names
    }
}

impl Thread {
    pub fn own_functions(&self) -> impl Iterator<Item = &str> {
        self.frames.iter().filter(|frame| !frame.is_system).filter_map(|it| it.function.as_deref())
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(report) = &self.report {
            return writeln!(out, "{report}");
        }
        for thread in &self.threads {
            writeln!(out, "{}:", thread.title)?;
            let mut number = 0;
            // A recursion takes one line.
            for same in thread.frames.chunk_by(|a, b| a == b) {
                let (function, place) = (same[0].function.as_deref(), &same[0].place);
                write!(out, "  #{number:<2} {} ({place})", function.unwrap_or("?"))?;
                if same.len() > 1 {
                    write!(out, ", {} times", same.len())?;
                }
                writeln!(out)?;
                number += same.len();
            }
        }
        match &self.missing {
            Some(why) if self.threads.is_empty() => writeln!(out, "no stack: {why}"),
            Some(why) => writeln!(out, "{why}"),
            None => Ok(()),
        }
    }
}
