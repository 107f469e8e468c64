//! What an oracle says about one value or one reply.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::record::{Micros, Stack};
use crate::util::text::clip;

#[derive(Clone, Debug)]
pub enum CheckOutcome {
    Passed,
    /// There was nothing to decide by, for this reason.
    Unobserved(String),
    Failed(Box<Failure>),
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Failure {
    /// What was observed. An `expect` regex is matched against this alone.
    pub evidence: String,
    /// What the check asked for.
    pub wanted: Option<String>,
    /// A log's tail, or a diff.
    pub detail: Option<String>,
    /// As people say it: `step mixed, round 3, request plain`.
    pub place: String,
    /// The round's id in the record.
    pub round: Option<u32>,
    pub at: Option<Micros>,
    pub log_line: Option<u64>,
    /// None in verdicts that an older release stored.
    pub signature: Option<Signature>,
    /// Of a crash or a hang. Its top frames end the evidence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
    /// How many bytes at the end of the evidence are those frames.
    #[serde(skip)]
    pub frames_length: usize,
    /// The HTTP status, or an error frame's code.
    #[serde(skip)]
    pub status: Option<u16>,
    /// The other request of its step whose text a reply has.
    #[serde(skip)]
    pub neighbour: Option<String>,
}

/// What makes two failures the same one, whatever their ids, times and counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Signature {
    pub kind: Kind,
    /// Tells failures of one kind apart: a status, a signal, a schema's keyword.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    FailedStart,
    Exit,
    OutOfMemory,
    HttpStatus,
    ErrorInReply,
    Timeout,
    Stall,
    EndlessReply,
    BrokenConnection,
    MalformedReply,
    Schema,
    Predicate,
    Differs,
    NoOverlap,
    Contract,
    FatalLine,
    Unhealthy,
}

impl Signature {
    /// Whether two crashes may be the same one. One with no stack could be any of its signal.
    pub fn may_be(&self, other: &Self) -> bool {
        let is_vaguer = |a: &Self, b: &Self| {
            let rest = b.detail.strip_prefix(&a.detail);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', ':']))
        };
        self.kind == other.kind && (is_vaguer(self, other) || is_vaguer(other, self))
    }
}

impl Kind {
    pub fn of(self, detail: impl ToString) -> Signature {
        Signature { kind: self, detail: detail.to_string() }
    }

    /// For an engine's own words, whose numbers change from one time to the next.
    pub fn of_message(self, message: &str) -> Signature {
        static NUMBER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("0x[0-9a-f]+|[0-9]+").expect("valid"));
        self.of(clip(&NUMBER.replace_all(message.lines().next().unwrap_or_default(), "N"), 200))
    }
}

impl CheckOutcome {
    pub fn failed(signature: Signature, evidence: impl Into<String>) -> Self {
        let signature = Some(signature);
        Self::Failed(Box::new(Failure {
            signature,
            evidence: evidence.into(),
            ..Failure::default()
        }))
    }

    /// Whether the two differ only in their details.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Failed(a), Self::Failed(b)) => a.signature == b.signature,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// Adds to it, if it is a failure.
    pub fn with(mut self, add: impl FnOnce(&mut Failure)) -> Self {
        if let Self::Failed(failure) = &mut self {
            add(failure);
        }
        self
    }

    pub fn wanted(self, wanted: impl AsRef<str>) -> Self {
        self.with(|failure| failure.wanted = Some(clip(wanted.as_ref(), 400)))
    }

    pub fn at(self, time: Micros) -> Self {
        self.with(|failure| failure.at = failure.at.or(Some(time)))
    }

    /// The worse of the two; the first, if they are alike.
    pub fn and(self, next: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Failed(_) => self,
            Self::Passed => next(),
            Self::Unobserved(_) => match next() {
                failed @ Self::Failed(_) => failed,
                _ => self,
            },
        }
    }

    /// The worst of them all.
    pub fn all<T>(items: impl IntoIterator<Item = T>, mut judge: impl FnMut(T) -> Self) -> Self {
        items.into_iter().fold(Self::Passed, |outcome, item| outcome.and(|| judge(item)))
    }
}
