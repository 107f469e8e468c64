//! What can be wrong with a reply, whatever was asked.

use std::borrow::Cow;
use std::fmt;

use crate::util::text::clip;

pub(super) const WITHOUT_DONE: &str = "without [DONE]";

/// The first fault of each kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Faults {
    /// An error frame, or an error in a whole reply.
    pub error: Option<Fault>,
    /// Why a stream is malformed or unfinished, or why a whole reply can't be read.
    pub defect: Option<Fault>,
    pub disorder: Option<Fault>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// The same for every reply with this fault. Empty for an error.
    pub kind: Cow<'static, str>,
    pub excerpt: String,
}

impl Fault {
    pub(super) fn new(kind: impl Into<Cow<'static, str>>, data: &[u8]) -> Self {
        Self { kind: kind.into(), excerpt: excerpt(data) }
    }

    /// The stream has all that it should, but for its closing `[DONE]`.
    pub fn is_missing_done(&self) -> bool {
        self.kind.ends_with(WITHOUT_DONE)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let colon = if self.kind.is_empty() || self.excerpt.is_empty() { "" } else { ": " };
        write!(out, "{}{colon}{}", self.kind, self.excerpt)
    }
}

impl Faults {
    pub(super) fn note_error(&mut self, error: Fault) {
        self.error.get_or_insert(error);
    }

    pub(super) fn note_defect(&mut self, defect: Fault) {
        self.defect.get_or_insert(defect);
    }
}

pub fn excerpt(bytes: &[u8]) -> String {
    clip(String::from_utf8_lossy(&bytes[..bytes.len().min(2000)]).trim(), 400)
}
