//! What makes two failures one finding: the same symptom, under the same conditions.
//!
//! The conditions are what is left of a case after shrinking, without what only steers a model.
//! A failure that has a finding's symptom and all its conditions is taken for that finding.

use std::collections::BTreeSet;
use std::fmt;

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::error_message;
use reprolab_core::judge::oracle::contract::NO_REQUIRED_CALL;
use reprolab_core::judge::oracle::{Failure, Kind};
use reprolab_core::scenario::built_in::{
    SCHEMA_VALID, STARTS, STATUS_OK, SURVIVES, TOOL_ARGUMENTS,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::case::{Ask, Case, Setup, Twin};
use super::generate::schemas;

/// A lost or wrong grammar shows as prose in one build, and as a server error in the next.
pub const BROKEN_STRUCTURE: &str = "structured output breaks";
pub const SEVERAL_PARTS: &str = "a message in several parts";
const BESIDE: &str = "beside other requests";
const AFTER: &str = "after other requests";
/// One that was forced, or that is only part of a character.
const UNUSUAL_TOKEN: &str = "an unusual token";
const SCHEMA: &str = "a schema";
const SERVER_ERROR: &str = "server error: ";
const WHEN: &str = " | when ";

/// A failure in a case.
#[derive(Clone)]
pub struct Seen {
    pub check: String,
    pub failure: Failure,
    /// The request that it is about. None for the engine's end, and for a line of its log.
    pub ask: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(into = "String", from = "String")]
pub struct Signature {
    pub symptom: String,
    pub conditions: BTreeSet<String>,
}

impl Signature {
    pub fn of(setup: &Setup, case: &Case, seen: &Seen) -> Self {
        let ask = seen.ask.and_then(|index| case.asks().nth(index));
        let symptom = match family(seen, ask) {
            Some(family) => family.into(),
            None if is_grammar_dropped(seen, ask) => BROKEN_STRUCTURE.into(),
            None => symptom(seen),
        };
        let mut conditions = BTreeSet::new();
        // A stack, or a line of the log, says where the fault is.
        let is_placed = seen.check != STARTS && seen.ask.is_none() && symptom.contains(" in ")
            || seen.failure.stack.as_ref().is_some_and(|stack| stack.cause.is_some())
            || seen.failure.signature.as_ref().is_some_and(|it| it.kind == Kind::FatalLine);
        if !is_placed {
            let flags = setup.flags.iter().filter_map(|flag| flag.first().cloned());
            conditions
                .extend(flags.chain(ask.or(case.asks().last()).into_iter().flat_map(of_request)));
            conditions.extend(
                ask.filter(|_| symptom == BROKEN_STRUCTURE).into_iter().flat_map(of_schemas),
            );
            // A model can come to say one in many ways.
            let has_broken_character = symptom != BROKEN_STRUCTURE
                && is_server_error(seen)
                && seen.failure.evidence.contains(char::REPLACEMENT_CHARACTER);
            conditions.extend(has_broken_character.then(|| UNUSUAL_TOKEN.into()));
            conditions.extend(case.is_concurrent().then(|| BESIDE.into()));
            conditions.extend((case.steps.len() > 1).then(|| AFTER.into()));
        }
        Self { symptom, conditions }
    }

    /// The signatures that a failure may shrink to. In an engine's life it came after other cases.
    pub fn before_shrinking(setup: &Setup, case: &Case, seen: &Seen) -> [Self; 2] {
        let mut own = Self::of(setup, case, seen);
        own.conditions.insert(AFTER.into());
        own.conditions
            .extend(case.asks().any(|ask| *ask.get("stream") == true).then(|| "stream".into()));
        let mut without_family = Self { symptom: symptom(seen), ..own.clone() };
        without_family.conditions.extend((own.symptom == BROKEN_STRUCTURE).then(|| SCHEMA.into()));
        [without_family, own]
    }

    /// Whether `other` is this, or this with conditions that it doesn't need.
    pub fn covers(&self, other: &Self) -> bool {
        // One message may stand for many faults, and would hide those that need load or a schema.
        let is_vague = self.conditions.is_empty() && self.symptom.starts_with(SERVER_ERROR);
        let may_be_another = [BESIDE, SCHEMA].iter().any(|it| other.conditions.contains(*it));
        self.symptom == other.symptom
            && self.conditions.is_subset(&other.conditions)
            && !(is_vague && may_be_another)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.symptom)?;
        if !self.conditions.is_empty() {
            write!(out, "{WHEN}{}", Vec::from_iter(self.conditions.iter().cloned()).join("; "))?;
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
        let conditions = conditions.split(';').map(str::trim).filter(|it| !it.is_empty());
        Self { symptom: symptom.into(), conditions: conditions.map(str::to_owned).collect() }
    }
}

/// The start of an error's message, before any part that quotes the request or the reply.
pub fn error_class(evidence: &str) -> String {
    let message = error_message(evidence);
    let is_quoting =
        |(at, c): &(usize, char)| "\"\\\n".contains(*c) || (":({['".contains(*c) && *at >= 20);
    let end = message.char_indices().find(is_quoting).map_or(message.len(), |(at, _)| at);
    reprolab_core::util::text::clip(
        Kind::ErrorInReply.of_message(&message[..end]).detail.trim(),
        80,
    )
}

fn is_server_error(seen: &Seen) -> bool {
    let kind = seen.failure.signature.as_ref().map(|it| it.kind);
    seen.check == STATUS_OK && matches!(kind, Some(Kind::HttpStatus | Kind::ErrorInReply))
}

pub fn symptom(seen: &Seen) -> String {
    let detail = seen.failure.signature.as_ref().map_or("", |it| &it.detail);
    match &*seen.check {
        _ if is_server_error(seen) => {
            format!("{SERVER_ERROR}{}", error_class(&seen.failure.evidence))
        }
        SURVIVES => format!("crash: {detail}"),
        check => format!("{check}: {detail}").trim_end_matches([':', ' ']).into(),
    }
}

pub fn family(seen: &Seen, ask: Option<&Ask>) -> Option<&'static str> {
    let is_of_structure = [SCHEMA_VALID, TOOL_ARGUMENTS].contains(&&*seen.check);
    let has_schema = ask.is_some_and(|ask| {
        !schemas_of(ask).is_empty() || ask.get("response_format")["type"] == "json_object"
    });
    (is_of_structure || (is_server_error(seen) && has_schema)).then_some(BROKEN_STRUCTURE)
}

/// A required call that is missing only with some schemas shows that their grammar was lost.
/// It is not in `family`, which would keep a shrinker from cutting a schema that plays no part.
fn is_grammar_dropped(seen: &Seen, ask: Option<&Ask>) -> bool {
    seen.failure.signature.as_ref().is_some_and(|it| it.detail == NO_REQUIRED_CALL)
        && ask.is_some_and(|ask| !of_schemas(ask).is_empty())
}

/// The JSON pointers of the schemas in a request's body.
pub fn schemas_of(ask: &Ask) -> Vec<String> {
    let mut places = Vec::new();
    for inside in ["/json_schema/schema", "/schema"] {
        places.extend(
            ask.get("response_format").pointer(inside).map(|_| format!("/response_format{inside}")),
        );
    }
    for (index, tool) in ask.get("tools").as_array().into_iter().flatten().enumerate() {
        places.extend(
            tool["function"]
                .get("parameters")
                .map(|_| format!("/tools/{index}/function/parameters")),
        );
    }
    places
}

/// Two routes may join a message's parts in different ways. Elsewhere, parts only steer the model.
pub fn compares_parts(ask: &Ask) -> bool {
    let mut messages = ask.get("messages").as_array().into_iter().flatten();
    ask.twin == Some(Twin::Chat) && messages.any(|it| it["content"].get(1).is_some())
}

fn of_request(ask: &Ask) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    let mut add = |holds: bool, condition: &str| all.extend(holds.then(|| condition.to_owned()));
    let count = |key: &str| ask.get(key).as_array().map_or(0, Vec::len);
    let messages = ask.get("messages").as_array().map_or(&[][..], Vec::as_slice);
    let (format, choice) = (ask.get("response_format"), ask.get("tool_choice"));
    let is_compared_whole = ask.twin == Some(Twin::Whole);
    add(ask.path != CHAT_PATH && count("prompt") == 0, &ask.path);
    add(*ask.get("stream") == true && !is_compared_whole, "stream");
    add(*ask.get("max_tokens") == 0 || *ask.get("max_completion_tokens") == 0, "a limit of 0");
    add(!ask.get("stop").is_null(), "stop");
    add(ask.get("stop").is_string(), "stop as a string");
    add(*ask.get("logprobs") == true, "logprobs");
    add(
        *ask.get("logprobs") == true && ask.get("top_logprobs").as_u64() < Some(1),
        "no alternatives",
    );
    add(ask.get("n").as_u64() > Some(1) || count("prompt") > 1, "several results");
    add(count("input") > 1, "several inputs");
    add(ask.hang_up_ms.is_some(), "a disconnect");
    add(messages.last().is_some_and(|last| last["role"] == "assistant"), "a begun reply");
    add(messages.iter().any(|it| it["role"] == "tool"), "earlier tool calls");
    add(compares_parts(ask), SEVERAL_PARTS);
    add(count("tools") > 0, "tools");
    add(count("tools") > 1, "several tools");
    add(choice.is_object(), "a named tool");
    add(format["type"] == "json_object", "json_object");
    add(!format["schema"].is_null(), "response_format.schema");
    let mut biases = ask.get("logit_bias").as_object().into_iter().flat_map(Map::values);
    add(biases.any(|bias| *bias == 100), UNUSUAL_TOKEN);
    if let Some(Twin::Unset(keys)) = &ask.twin {
        keys.iter()
            .for_each(|key| add(ask.body.contains_key(key), &format!("{key}: {}", ask.get(key))));
    }
    all
}

fn of_schemas(ask: &Ask) -> BTreeSet<String> {
    let (mut all, body) = (BTreeSet::new(), Value::from(ask.body.clone()));
    let schemas = schemas_of(ask).into_iter().filter_map(|place| body.pointer(&place));
    // No schema is plainer, so it says nothing.
    for schema in schemas.filter(|schema| **schema != json!({"type": "object"})) {
        schemas::walk(schema, "", &mut |_, keywords| all.extend(of_keywords(keywords)));
    }
    all
}

fn of_keywords(keywords: &Map<String, Value>) -> impl Iterator<Item = String> {
    keywords.iter().filter_map(|(keyword, value)| {
        let text = value.as_str().unwrap_or_default();
        Some(match &**keyword {
            "properties"
                if value
                    .as_object()?
                    .keys()
                    .any(|it| !it.chars().all(|c| c.is_ascii_alphabetic())) =>
            {
                "an unusual property name".into()
            }
            "type" if keywords.len() == 1 && !["boolean", "null"].contains(&text) => {
                format!("a plain {}", value.as_str().unwrap_or("list of types"))
            }
            // Lists only repeat what is in them.
            "type"
            | "properties"
            | "required"
            | "additionalProperties"
            | "$defs"
            | "items"
            | "minItems"
            | "maxItems"
            | "description"
            | "const" => return None,
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => "bounds".into(),
            "format" => format!("format {text}"),
            "pattern" if !text.is_ascii() => "a pattern that is not ASCII".into(),
            "pattern" if can_match_a_backslash(text) => {
                "a pattern that allows what JSON escapes".into()
            }
            "pattern" if text.contains('\\') => "a pattern with an escape".into(),
            other => other.into(),
        })
    })
}

fn can_match_a_backslash(pattern: &str) -> bool {
    [r"\\", ".", "[^"].iter().any(|part| pattern.replace(r"\.", "").contains(part))
}

#[cfg(test)]
mod tests {
    use reprolab_core::scenario::built_in::TOOL_CHOICE;

    use super::*;

    fn failing(body: Value, check: &str, kind: Kind, detail: &str, evidence: &str) -> (Case, Seen) {
        let case = Case { steps: vec![vec![Ask::new(CHAT_PATH, body)]] };
        let signature = Some(kind.of(detail));
        let failure = Failure { evidence: evidence.into(), signature, ..Failure::default() };
        (case, Seen { check: check.into(), failure, ask: Some(0) })
    }

    fn with_error(body: Value, text: &str) -> (Case, Seen) {
        let error =
            json!({"error": {"message": format!("Failed to parse input at pos 22: {text}")}});
        failing(body, STATUS_OK, Kind::HttpStatus, "500", &format!("HTTP 500: {error}"))
    }

    fn signature((case, seen): (Case, Seen)) -> Signature {
        Signature::of(&Setup::default(), &case, &seen)
    }

    fn of_error(body: Value, text: &str) -> Signature {
        signature(with_error(body, text))
    }

    #[test]
    fn an_error_with_no_conditions_hides_none_that_needs_load_or_a_schema() {
        let vague = of_error(json!({}), "text");
        let is_hidden = |(case, seen): (Case, Seen)| {
            let all = Signature::before_shrinking(&Setup::default(), &case, &seen);
            all.iter().any(|it| vague.covers(it))
        };
        assert!(is_hidden(with_error(json!({"stream": true}), "text")));
        assert!(!is_hidden(with_error(
            json!({"response_format": {"type": "json_object"}}),
            "text"
        )));
        let (mut case, seen) = with_error(json!({}), "text");
        case.steps[0].push(Ask::new(CHAT_PATH, json!({})));
        assert!(!is_hidden((case, seen)));
    }

    #[test]
    fn a_broken_character_is_one_finding_and_hides_no_other_error() {
        let forced = of_error(json!({"logit_bias": {"161": 100}}), "\u{fffd}");
        assert_eq!(of_error(json!({"frequency_penalty": -2}), "a\u{fffd}"), forced);
        assert!(!forced.covers(&of_error(json!({}), "plain text")));
    }

    #[test]
    fn a_call_that_is_missing_for_its_schema_is_that_schemas_finding() {
        let pattern = json!({"type": "object", "properties": {"a": {"pattern": r"^\d$"}}});
        let of_schema =
            of_error(json!({"response_format": {"json_schema": {"schema": pattern}}}), "prose");
        let no_call = |parameters: &Value| {
            let body = json!({"tools": [{"function": {"parameters": parameters}}]});
            signature(failing(body, TOOL_CHOICE, Kind::Contract, NO_REQUIRED_CALL, ""))
        };
        assert!(of_schema.covers(&no_call(&pattern)));
        let with_any_schema = no_call(&json!({"type": "object"}));
        assert_eq!(with_any_schema.to_string(), "tool-choice: no required call | when tools");
    }
}
