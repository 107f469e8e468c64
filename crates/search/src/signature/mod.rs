//! What makes two failures one finding: the same symptom, under the same conditions.
//!
//! A signature's text is a stored format, which known-findings files hold. Its words are fixed
//! identifiers, and what is shown to people is in `title`.

mod architectures;
mod conditions;
mod scripted;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

pub use architectures::IN_LAYERS;
pub use conditions::{Condition, Feature, MODEL, compares_parts, model_name, schemas_of};
use reprolab_core::dialect::translate::error_message;
use reprolab_core::judge::oracle::Kind;
use reprolab_core::judge::oracle::contract::NO_REQUIRED_CALL;
use reprolab_core::scenario::built_in::{
    EXEC_OK, SCHEMA_VALID, STARTS, STATUS_OK, SURVIVES, TOOL_ARGUMENTS,
};
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::util::text::clip;
use serde::{Deserialize, Serialize};

use crate::assess::{CaseFailure, Class, Failing};

const LOGS: &str = "logs";
const WHEN: &str = " | when ";
const BROKEN_STRUCTURE: &str = "structured output breaks";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Symptom {
    /// With its signal, and its assertion or top frames.
    Crash(String),
    /// With the start of the server's message.
    ServerError(String),
    Refusal(String),
    /// A lost or wrong grammar shows as prose in one build, and as a server error in the next.
    BrokenStructure,
    Check {
        name: String,
        detail: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(into = "String", from = "String")]
pub struct Signature {
    pub symptom: Symptom,
    /// What is left of a case after minimising, without what only steers a model.
    pub conditions: BTreeSet<Condition>,
}

impl Symptom {
    pub fn of(seen: &CaseFailure) -> Self {
        let is_error = matches!(seen.kind(), Some(Kind::HttpStatus | Kind::ErrorInReply));
        let detail = match (&seen.failure.signature, &seen.line) {
            (_, Some(line)) if seen.kind() != Some(Kind::FatalLine) => {
                Kind::FatalLine.of_message(line).detail
            }
            (signature, _) => signature.as_ref().map(|it| it.detail.clone()).unwrap_or_default(),
        };
        match (&*seen.check, seen.class) {
            (STATUS_OK, Class::Fault) if is_error => {
                Self::ServerError(error_class(&seen.failure.evidence))
            }
            (STATUS_OK, _) if is_error => Self::Refusal(error_class(&seen.failure.evidence)),
            (SURVIVES, _) => Self::Crash(overflowed_in(seen).unwrap_or(detail)),
            (name, _) => Self::Check { name: name.into(), detail },
        }
    }

    /// Whether the two differ at most in the server's own words.
    pub fn is_but_for_wording(&self, other: &Self) -> bool {
        use Symptom::{Refusal, ServerError};
        matches!((self, other), (ServerError(_), ServerError(_)) | (Refusal(_), Refusal(_)))
    }
}

/// A stack that has overflowed ends anywhere, so it is known by the function that fills it.
fn overflowed_in(seen: &CaseFailure) -> Option<String> {
    const LEAST_CALLS: usize = 12;
    let names = Vec::from_iter(seen.failure.stack.as_ref()?.threads.first()?.own_functions());
    let calls = |name: &&&str| names.iter().filter(|it| it == name).count();
    let recursive = names.iter().filter(|it| calls(it) >= LEAST_CALLS).min()?;
    Some(format!("stack overflow in {recursive}"))
        .filter(|_| seen.failure.evidence.contains("SIGSEGV"))
}

impl Failing {
    /// The start of the line that the engine logged with its error, without what changes each time.
    pub fn logged_cause(&self) -> Option<String> {
        let line = masked(self.seen.logged.as_ref()?);
        let words = line.split_whitespace().skip_while(|it| {
            !it.chars().any(char::is_lowercase) && it.len() < 3 || it.contains("N.N")
        });
        Some(clip(&Vec::from_iter(words).join(" ").replace([';', '|'], ","), 90))
    }

    /// Whether a schema was broken, or a request with one got a server error.
    pub fn breaks_structure(&self) -> bool {
        let has_schema = || {
            self.request().is_some_and(|it| {
                !schemas_of(it).is_empty() || it.get("response_format")["type"] == "json_object"
            })
        };
        [SCHEMA_VALID, TOOL_ARGUMENTS].contains(&&*self.seen.check)
            || (matches!(Symptom::of(&self.seen), Symptom::ServerError(_)) && has_schema())
    }

    /// A required call that is missing only with some schemas shows that their grammar was lost. It
    /// is no part of `breaks_structure`, which would keep a schema that plays no part from being cut.
    fn drops_grammar(&self) -> bool {
        self.seen.failure.signature.as_ref().is_some_and(|it| it.detail == NO_REQUIRED_CALL)
            && self.request().is_some_and(|it| !conditions::of_schemas(it).is_empty())
    }

    /// How many of its setup's flags only make logprobs comparable, and are no part of the fault.
    pub fn needed_flags(&self) -> usize {
        let generated = self.case.subject().generated.as_ref();
        generated.filter(|_| self.likeness().is_some()).map_or(0, |it| it.needed_flags)
    }

    /// Whether a stack, or a line of the log, says where the fault is.
    pub fn is_placed(&self) -> bool {
        let CaseFailure { check, failure, line, .. } = &self.seen;
        let has_frames = failure.stack.as_ref().is_some_and(|it| !it.top(1).is_empty());
        let has_cause = failure.stack.as_ref().is_some_and(|it| it.cause.is_some());
        let is_refused_start = check == STARTS && self.seen.class == Class::Refusal;
        !is_refused_start
            && (has_cause
                || line.is_some()
                || (has_frames && [SURVIVES, STARTS, EXEC_OK].contains(&&**check)))
    }

    /// Whether it comes only if the model happens to write certain text.
    pub fn needs_certain_text(&self) -> bool {
        let is_steered =
            self.request().is_some_and(|it| it.is_sampled() || !it.get("stop").is_null());
        let is_error =
            matches!(Symptom::of(&self.seen), Symptom::ServerError(_) | Symptom::Refusal(_));
        self.breaks_structure()
            || self.drops_grammar()
            || self.has_broken_character()
            || (is_steered && !is_error)
    }

    pub fn has_broken_character(&self) -> bool {
        matches!(Symptom::of(&self.seen), Symptom::ServerError(_))
            && self.seen.failure.evidence.contains(char::REPLACEMENT_CHARACTER)
    }
}

impl Signature {
    /// With the very values of its keys, and with no word of its model.
    pub fn of(failing: &Failing) -> Self {
        let case = &failing.case;
        // What one request shows by itself is the same finding, whichever focus found it.
        let is_plain = case.subject().is_ordinary()
            || (case.focus() == Focus::Load && case.requests().count() == 1);
        let is_structural = is_plain
            && case.focus() != Focus::Limits
            && case.is_short()
            && (failing.breaks_structure() || failing.drops_grammar());
        let symptom =
            if is_structural { Symptom::BrokenStructure } else { Symptom::of(&failing.seen) };
        let mut all = BTreeSet::new();
        if failing.is_placed() {
            return Self { symptom, conditions: all };
        }
        // Timing decides which request is hit, and under which flags. Whose text it gets says more.
        if let keys @ [_, ..] = &failing.seen.neighbour_keys[..] {
            all.extend(keys.iter().map(|it| Condition::key(it, [])));
            all.insert(Condition::Feature(Feature::Beside));
            return Self { symptom, conditions: all };
        }
        all.extend(failing.logged_cause().map(|it| Condition::Default(LOGS.into(), it)));
        let flags = &case.subject().flags[failing.needed_flags()..];
        all.extend(flags.iter().filter_map(|flag| Some(Condition::from(&**flag.first()?))));
        let mut features = Vec::from_iter((case.steps.len() > 1).then_some(Feature::After));
        if let Some(extreme) = case.requests().find_map(|it| it.extreme.as_ref()) {
            all.insert(Condition::Keyword(format!("an extreme {}", extreme.place())));
        } else if case.focus() == Focus::Architectures {
            features.retain(|_| failing.likeness().is_none());
            all.extend(architectures::conditions(failing));
        } else if !is_plain {
            all.extend(scripted::conditions(case));
        } else if let Some(request) =
            failing.request().or(case.requests().last()).filter(|_| case.is_short())
        {
            all.extend(conditions::of_request(request));
            if is_structural {
                all.extend(conditions::of_schemas(request));
            } else if failing.has_broken_character() {
                // A model can come to write one in many ways.
                features.push(Feature::UnusualToken);
            }
            if !failing.needs_certain_text() {
                all.extend(conditions::of_keys(request));
            }
            features.extend(case.is_concurrent().then_some(Feature::Beside));
        }
        all.extend(features.into_iter().map(Condition::Feature));
        Self { symptom, conditions: all }
    }

    /// The signatures that a failure may be minimised to. In an engine's life it came after others.
    pub fn before_minimising(failing: &Failing) -> Vec<Self> {
        let mut own = Self::of(failing);
        let streams = failing.case.requests().any(|request| *request.get("stream") == true);
        let features = [Feature::After].into_iter().chain(streams.then_some(Feature::Stream));
        own.conditions.extend(features.map(Condition::Feature));
        own.conditions.extend(failing.request().into_iter().flat_map(conditions::of_keys));
        own.conditions.extend(IN_LAYERS.map(Condition::from));
        own.conditions.insert(Condition::key(MODEL, [model_name(failing.case.subject())]));
        let mut unstructured = Self { symptom: Symptom::of(&failing.seen), ..own.clone() };
        if own.symptom == Symptom::BrokenStructure {
            unstructured.conditions.insert(Condition::Feature(Feature::Schema));
        }
        let is_burst = failing.case.focus() == Focus::Load && failing.case.requests().count() > 1;
        let alone = failing.request().filter(|_| is_burst).map(|request| Failing {
            case: failing.case.with_steps(vec![vec![request.clone()]]),
            seen: CaseFailure {
                request: Some(0),
                neighbour_keys: Vec::new(),
                ..failing.seen.clone()
            },
        });
        [unstructured, own]
            .into_iter()
            .chain(alone.iter().flat_map(Self::before_minimising))
            .collect()
    }

    /// None if it names no model.
    pub fn without_model(&self) -> Option<Self> {
        let mut wider = self.clone();
        wider.conditions.retain(|it| !matches!(it, Condition::Key { name, .. } if name == MODEL));
        (wider != *self).then_some(wider)
    }

    /// Whether `other` is this, or this with conditions that it doesn't need.
    pub fn covers(&self, other: &Self) -> bool {
        // One message may stand for many faults, and would hide those that need load or a schema.
        let is_vague =
            self.conditions.is_empty() && matches!(self.symptom, Symptom::ServerError(_));
        let may_be_another = [Feature::Beside, Feature::Schema]
            .iter()
            .any(|it| other.conditions.contains(&Condition::Feature(*it)));
        // A backend logs one message for many faults, and those of a flag are others.
        let has_flag = |it: &Self| it.conditions.iter().any(|it| matches!(it, Condition::Flag(_)));
        let is_logged = |it: &Condition| matches!(it, Condition::Default(key, _) if key == LOGS);
        let lacks_flag =
            self.conditions.iter().any(is_logged) && !has_flag(self) && has_flag(other);
        self.symptom == other.symptom
            && !lacks_flag
            && self.conditions.iter().all(|own| other.conditions.iter().any(|it| own.covers(it)))
            && !(is_vague && may_be_another)
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Crash(detail) => write!(out, "crash: {detail}"),
            Self::ServerError(message) => write!(out, "server error: {message}"),
            Self::Refusal(message) => write!(out, "refusal: {message}"),
            Self::BrokenStructure => out.write_str(BROKEN_STRUCTURE),
            Self::Check { name, detail } if detail.is_empty() => out.write_str(name),
            Self::Check { name, detail } => write!(out, "{name}: {detail}"),
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let in_order = |it: &Condition| (matches!(it, Condition::Key { .. }), it.to_string());
        let conditions = BTreeSet::from_iter(self.conditions.iter().map(in_order));
        write!(out, "{}", self.symptom)?;
        for (index, (_, text)) in conditions.iter().enumerate() {
            write!(out, "{}{text}", if index == 0 { WHEN } else { "; " })?;
        }
        Ok(())
    }
}

impl From<Signature> for String {
    fn from(signature: Signature) -> Self {
        signature.to_string()
    }
}

impl From<String> for Signature {
    fn from(text: String) -> Self {
        let (symptom, conditions) = text.trim().rsplit_once(WHEN).unwrap_or((text.trim(), ""));
        let (name, detail) = symptom.split_once(':').unwrap_or((symptom, ""));
        let detail = detail.strip_prefix(' ').unwrap_or(detail).to_owned();
        let symptom = match name {
            "crash" => Symptom::Crash(detail),
            "server error" => Symptom::ServerError(detail),
            "refusal" => Symptom::Refusal(detail),
            BROKEN_STRUCTURE => Symptom::BrokenStructure,
            _ => Symptom::Check { name: name.into(), detail },
        };
        let conditions = conditions.split(';').map(str::trim).filter(|it| !it.is_empty());
        Self { symptom, conditions: conditions.map(Condition::from).collect() }
    }
}

/// The start of an error's message, before any part that quotes the request or the reply.
pub fn error_class(evidence: &str) -> String {
    let mut message = error_message(evidence);
    // A traceback begins with a line break, and ends in its cause.
    if message.starts_with(r"\n") {
        message = message.rsplit_once("Error: ").map_or(message, |(_, cause)| cause);
    }
    let is_quoting =
        |(at, c): &(usize, char)| "\"\\\n".contains(*c) || (":({['".contains(*c) && *at >= 20);
    let end = message.char_indices().find(is_quoting).map_or(message.len(), |(at, _)| at);
    clip(Kind::ErrorInReply.of_message(&message[..end]).detail.trim(), 80)
}

/// Without the numbers, which change each time.
pub fn masked(line: &str) -> String {
    Kind::FatalLine.of_message(line).detail
}

/// A line of a log, without its numbers, its folders, and the input that it quotes after "at".
pub fn message_class(line: &str) -> String {
    let own = line.split(" at ").next().unwrap_or(line);
    let words = own
        .split(' ')
        .map(|it| it.rsplit('/').next().filter(|_| it.starts_with('/')).unwrap_or(it));
    clip(&masked(&Vec::from_iter(words).join(" ")), 120)
}
