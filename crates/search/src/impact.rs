//! What a finding needs, whom it hits, and how badly. The field names are those of `--json`.

use std::collections::BTreeMap;
use std::fmt;

use reprolab_core::scenario::built_in::*;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::util::text::plural;
use serde::{Deserialize, Serialize};

use crate::case::Relation;
use crate::signature::Symptom;
use crate::store::Finding;

/// The worst comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Critical,
    High,
    #[default]
    Medium,
    Low,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    /// The server dies, hangs or runs out of memory.
    Crash,
    /// Nothing tells the client that it is wrong.
    WrongAnswer,
    #[default]
    Error,
    /// The reply's content is right, and something about it is not.
    Detail,
}

/// What came of the minimised case in other setups. What was not tried is left out.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Needs {
    /// Beside the user's own.
    pub flags: Vec<String>,
    /// By name: whether it shows with that model.
    pub models: BTreeMap<String, bool>,
    /// On a lab with a device: whether it shows on the CPU too.
    pub on_cpu: Option<bool>,
    /// Whether it shows with the user's own model and flags.
    pub your_setup: Option<bool>,
}

impl fmt::Display for Severity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

impl Finding {
    pub fn harm(&self) -> Harm {
        let (seen, has_requests) = (&self.failing.seen, !self.failing.case.steps.is_empty());
        let is_about_content = |relation: &Relation| {
            let detail = seen.failure.signature.as_ref().map(|it| &*it.detail);
            !matches!(relation, Relation::StillWorks(_)) && detail != Some("finish reason")
        };
        let relation = self.failing.request().and_then(|it| it.relation.as_ref());
        match &*seen.check {
            SURVIVES | WITHIN_MEMORY | RESPONSIVE if has_requests => Harm::Crash,
            EXEC_OK | SURVIVES | WITHIN_MEMORY | RESPONSIVE | STARTS | STOPS => Harm::Error,
            STATUS_OK | STREAM_INTACT => Harm::Error,
            RIGHT_REPLY | SCHEMA_VALID | STOP_STRINGS | VECTORS_VALID | SAME_VECTORS => {
                Harm::WrongAnswer
            }
            TOOL_CHOICE | TOOL_NAMES | TOOL_ARGUMENTS | OUTPUT_FORMAT => Harm::WrongAnswer,
            _ if seen.line.is_some() => Harm::Error,
            _ if self.failing.is_of_relation() && relation.is_some_and(is_about_content) => {
                Harm::WrongAnswer
            }
            _ if self.failing.request().is_some_and(|it| it.turn().is_some())
                && find(&seen.check).is_none() =>
            {
                Harm::WrongAnswer
            }
            _ => Harm::Detail,
        }
    }

    /// Whether nothing is known to spare a server. What was not tried counts as hit.
    fn is_general(&self) -> bool {
        let generated = self.failing.case.subject().generated.as_ref();
        self.needs.your_setup == Some(true)
            || (self.needs.flags.is_empty()
                && self.needs.models.values().all(|shows| *shows)
                && generated.is_none_or(|it| it.variations.is_empty() && it.traits.is_empty()))
    }

    pub fn severity(&self) -> Severity {
        match (self.harm(), self.is_general()) {
            (Harm::Crash, true) => Severity::Critical,
            (Harm::Crash, false) | (Harm::WrongAnswer, true) => Severity::High,
            (Harm::WrongAnswer, false) | (Harm::Error, true) => Severity::Medium,
            (Harm::Error, false) | (Harm::Detail, _) => Severity::Low,
        }
    }

    /// The lesser comes first. Among equals, that is the one which a client meets sooner by accident.
    pub fn rank(&self) -> impl Ord + use<> {
        let requests = self.failing.case.requests();
        let is_extreme = requests.clone().any(|it| it.extreme.is_some());
        let size = (requests.clone().count(), requests.flat_map(|it| it.options()).count());
        let is_narrow = !self.architectures.is_empty() || !self.needs.flags.is_empty();
        (self.severity(), self.harm(), is_narrow, is_extreme, size, self.signature.to_string())
    }

    /// `has_own_flags` says whether every engine had flags of the user's.
    pub fn affects(&self, has_own_flags: bool) -> String {
        let (case, needs) = (&self.failing.case, &self.needs);
        let server = match (needs.flags.join(" "), has_own_flags) {
            (flags, false) if flags.is_empty() => "a default server".into(),
            (flags, true) if flags.is_empty() => "a server with your flags".into(),
            (flags, false) => format!("a server with {flags}"),
            (flags, true) => format!("a server with your flags and {flags}"),
        };
        let mut parts = vec![match self.harm() {
            _ if !case.calls.is_empty() => "programs that call the library".into(),
            _ if case.steps.is_empty() => format!("whoever runs {server}"),
            Harm::Crash => format!("any client can bring down {server}"),
            _ => format!("clients of {server}"),
        }];
        let hit = Vec::from_iter(needs.models.iter().filter(|it| *it.1).map(|it| &**it.0));
        parts.extend(match needs.models.len() {
            0 | 1 => None,
            all if all == hit.len() => Some(format!("with each of {}", plural(all, "model"))),
            all => Some(format!("only with {}, of {}", hit.join(", "), plural(all, "model"))),
        });
        for (names, which) in
            [(&self.templates, "chat templates"), (&self.architectures, "architectures")]
        {
            parts.extend((!names.is_empty()).then(|| format!("seen with the listed {which}")));
        }
        let either = |shows: Option<bool>, yes: &str, no: &str| {
            shows.map(|it| if it { yes } else { no }.to_owned())
        };
        parts.extend(either(needs.on_cpu, "on the CPU too", "not on the CPU"));
        parts.extend(either(needs.your_setup, "with your setup too", "not with your setup"));
        parts.join("; ")
    }

    /// What the engine itself says of the fault, if it does. Findings that have the same are one bug.
    pub fn cause(&self) -> Option<String> {
        let seen = &self.failing.seen;
        let said = seen.failure.stack.as_ref().and_then(|it| it.cause.as_ref());
        let masked = |text: &str| crate::signature::message_class(text);
        match Symptom::of(seen) {
            // Similar architectures that fail in the same way are likely to share the code.
            _ if self.failing.likeness().is_some() => {
                self.signature.without_model().as_ref().map(ToString::to_string)
            }
            // One assertion may be reached from many callers, each with a fault of its own.
            _ if said.is_some() || self.failing.is_placed() => {
                let frames = seen.failure.stack.as_ref().map(|it| it.top(2).join(" ← "));
                let line = said.or(seen.line.as_ref()).map(|it| masked(without_value(it)));
                let parts = line.into_iter().chain(frames.filter(|it| !it.is_empty()));
                let is_overflow = self.signature.to_string().contains("stack overflow in");
                parts.reduce(|a, b| format!("{a} in {b}")).filter(|_| !is_overflow)
            }
            _ if seen.logged.is_some() => self.failing.logged_cause(),
            _ if !self.error_lines.is_empty() => Some(masked(&self.error_lines[0])),
            symptom if self.failing.case.focus() == Focus::Templates => {
                let (setup, request) = (self.failing.case.subject(), self.failing.request()?);
                // The text of a reply is the template's business, and its details are the route's.
                let is_detail = self.harm() == Harm::Detail;
                Some(format!(
                    "{symptom} with {}",
                    if is_detail { &request.path } else { setup.template()? }
                ))
            }
            _ if self.harm() == Harm::Detail => {
                let flags = &self.failing.case.subject().flags;
                let flag = flags.iter().filter_map(|it| it.first()).min()?;
                Some(format!("{} with {flag}", seen.check))
            }
            _ => None,
        }
    }
}

/// A sentence that ends in a colon is followed by whatever value the engine had at hand.
fn without_value(message: &str) -> &str {
    let is_sentence = |it: &&str| it.split_whitespace().count() >= 4;
    let mut starts = message.match_indices(": ").map(|(at, _)| &message[..at]);
    starts.find(|it| it.rsplit(": ").next().as_ref().is_some_and(is_sentence)).unwrap_or(message)
}

#[cfg(test)]
mod tests {
    use super::without_value;

    #[test]
    fn a_cause_keeps_its_sentence_and_loses_the_value_after_it() {
        let kept = ["ValueError: a bad size", "GGML_ASSERT(a && b && c) failed", "fatal error"];
        assert_eq!(kept.map(without_value), kept);
        assert_eq!(without_value("no rule takes the piece: a: b"), "no rule takes the piece");
        assert_eq!(without_value("KeyError: the table has no: x"), "KeyError: the table has no");
    }
}
