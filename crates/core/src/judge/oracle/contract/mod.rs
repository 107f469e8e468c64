//! Checks a reply against what its own request asked for.
//!
//! Each rule gives no outcome where the request asks nothing of it. A reply that a limit cut off is
//! judged only as far as it went.

mod counts;
mod format;
mod grammar;
mod numbers;
mod remarks;
mod tools;

use serde_json::Value;

use self::format::FormatJudge;
pub use self::grammar::{Fit, Grammar};
pub use self::tools::NO_REQUIRED_CALL;
use self::tools::ToolJudge;
use super::schema::SchemaJudge;
use super::{CheckOutcome, Kind};
use crate::dialect::{self, Asked, Choice, Reply};
use crate::scenario::Plan;
use crate::scenario::built_in::*;
use crate::util::text::clip;

/// What one request asked for, ready to be checked against its replies.
pub struct Contract {
    pub asked: Asked,
    schema: Option<Result<SchemaJudge, String>>,
    format: Option<Result<FormatJudge, String>>,
    tools: ToolJudge,
    /// Special tokens that the prompt itself has, and that the model may so repeat.
    quoted_tokens: Vec<String>,
    has_unlike_inputs: bool,
    gives_logits: bool,
}

/// One reply, with what was asked of it.
#[derive(Clone, Copy)]
struct Pair<'a> {
    asked: &'a Asked,
    reply: &'a Reply,
}

impl Pair<'_> {
    /// The worst outcome of a rule in any choice. None if it applies to none.
    fn in_choices(&self, rule: impl Fn(&Choice) -> Option<CheckOutcome>) -> Option<CheckOutcome> {
        worst(self.reply.choices.iter().filter_map(rule))
    }

    fn was_cut_off(&self, choice: &Choice) -> bool {
        self.asked.was_cut_off(self.reply, choice)
    }
}

fn worst(outcomes: impl Iterator<Item = CheckOutcome>) -> Option<CheckOutcome> {
    outcomes.reduce(|worst, next| worst.and(|| next))
}

/// `what` tells this breach from the check's others, and has no text of the reply.
fn breach(what: &str, evidence: impl Into<String>) -> CheckOutcome {
    CheckOutcome::failed(Kind::Contract.of(what), evidence)
}

fn quoted(text: &str) -> String {
    format!("{:?}", clip(text, 300))
}

/// Dots lead to an inner key, in every item of a list on the way.
fn remove_key(value: &mut Value, key: &str) {
    match (value, key.split_once('.')) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| remove_key(item, key)),
        (Value::Object(fields), None) => drop(fields.shift_remove(key)),
        (Value::Object(fields), Some((outer, inner))) => {
            fields.get_mut(outer).into_iter().for_each(|value| remove_key(value, inner))
        }
        _ => {}
    }
}

impl Contract {
    pub fn new(path: &str, body: &[u8], plan: &Plan) -> Self {
        let lab = &plan.lab;
        let text = String::from_utf8_lossy(body);
        let mut body = match serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')) {
            Ok(body) => body,
            Err(error) => return Self::of_unreadable(path, &text, &error, plan),
        };
        for ignored in &lab.ignored_keys {
            let (route, key) = ignored.split_once(' ').unwrap_or(("", ignored));
            if dialect::route(path).ends_with(route) {
                remove_key(&mut body, key);
            }
        }
        let mut values = lab.serve.iter().chain(&plan.args).flat_map(|word| word.split('='));
        let asked = Asked::read(path, &body);
        Self {
            schema: asked.schema.as_ref().map(|it| SchemaJudge::ignoring(it, &lab.ignored_formats)),
            format: asked.format.as_ref().map(FormatJudge::new),
            tools: ToolJudge::new(&asked, lab),
            quoted_tokens: remarks::special_tokens_in(&Asked::prompts(&body)),
            has_unlike_inputs: remarks::has_unlike_texts(&body["input"]),
            gives_logits: values.any(|value| lab.logits_with.iter().any(|it| it == value)),
            asked,
        }
    }

    /// A server may take what is not quite JSON, such as a bare NaN.
    fn of_unreadable(path: &str, body: &str, error: &serde_json::Error, plan: &Plan) -> Self {
        let mut contract = Self::new(path, b"null", plan);
        contract.asked = Asked { is_unread: true, ..Asked::default() };
        let reason =
            format!("the request's body is not JSON ({error}), so its schema is not known");
        contract.schema = Asked::mentions_schema(body).then_some(Err(reason));
        contract
    }

    /// For `schema-valid`.
    pub fn judge_schema(&self, reply: &Reply) -> Option<CheckOutcome> {
        let pair = Pair { asked: &self.asked, reply };
        let outcome = match self.schema.as_ref()? {
            Err(reason) => return Some(CheckOutcome::Unobserved(reason.clone())),
            Ok(schema) => schema.judge(reply, |choice| self.asked.may_be_unfinished(reply, choice)),
        };
        Some(outcome.and(|| format::json_mode(pair).unwrap_or(CheckOutcome::Passed)))
    }

    /// For the other built-in checks and the remarks. The reply must have arrived whole.
    pub fn judge(&self, reply: &Reply) -> impl Iterator<Item = (&'static str, CheckOutcome)> {
        let pair = Pair { asked: &self.asked, reply };
        let format = self.format.as_ref().and_then(|format| match format {
            Ok(format) => pair.in_choices(|choice| format.judge(pair, choice)),
            Err(reason) => Some(CheckOutcome::Unobserved(reason.clone())),
        });
        let outcomes = [
            (STREAM_ORDER, stream_order(reply)),
            (TOKEN_LIMIT, counts::token_limit(pair)),
            (STOP_STRINGS, counts::stop_strings(pair)),
            (RESULT_COUNT, counts::result_count(pair)),
            (FINISH_REASON, counts::finish_reason(pair)),
            (USAGE_VALID, counts::usage(pair)),
            (LOGPROBS_VALID, numbers::logprobs(pair, self.gives_logits)),
            (VECTORS_VALID, numbers::vectors(pair)),
            (TOOL_CHOICE, tools::choice(pair)),
            (TOOL_NAMES, tools::names(pair)),
            (TOOL_ARGUMENTS, self.tools.arguments(pair)),
            (OUTPUT_FORMAT, format),
            (EMPTY_TEXT, remarks::empty(pair)),
            (REPEATING_TEXT, remarks::in_text(pair, remarks::repeating)),
            (GARBAGE_TEXT, remarks::in_text(pair, remarks::garbage)),
            (REPLACEMENT_CHARACTER, remarks::in_text(pair, remarks::replacement_character)),
            (SPECIAL_TOKEN, remarks::special_token(pair, &self.quoted_tokens)),
            (LOOSE_ARGUMENTS, self.tools.loose_arguments(pair)),
            (EARLY_LIMIT, remarks::early_limit(pair)),
            (SAME_VECTORS, remarks::same_vectors(reply).filter(|_| self.has_unlike_inputs)),
        ];
        outcomes.into_iter().filter_map(|(check, outcome)| Some((check, outcome?)))
    }
}

fn stream_order(reply: &Reply) -> Option<CheckOutcome> {
    reply.is_stream().then(|| match &reply.faults.disorder {
        Some(fault) => breach(&fault.kind, format!("the stream has {fault}")),
        None => CheckOutcome::Passed,
    })
}
