//! One bug has one signature, however a case came to it.

use super::*;
use crate::scenario::built_in::TOOL_CHOICE;

fn failing(body: Value, check: &str, kind: Kind, detail: &str, evidence: &str) -> (Case, Seen) {
    let case = Case { steps: vec![vec![Ask::new(CHAT_PATH, body)]] };
    let signature = Some(kind.of(detail));
    let failure = Failure { evidence: evidence.into(), signature, ..Failure::default() };
    (case, Seen { check: check.into(), failure, ask: Some(0) })
}

fn with_error(body: Value, text: &str) -> (Case, Seen) {
    let error = json!({"error": {"message": format!("Failed to parse input at pos 22: {text}")}});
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
    assert!(!is_hidden(with_error(json!({"response_format": {"type": "json_object"}}), "text")));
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
