//! One bug has one signature, however a case came to it.

use super::*;
use crate::scenario::built_in::TOOL_CHOICE;

fn signature(body: Value, check: &str, kind: Kind, detail: &str, evidence: &str) -> Signature {
    let case = Case { steps: vec![vec![Ask::new(CHAT_PATH, body)]] };
    let failure = Failure {
        evidence: evidence.into(),
        signature: Some(kind.of(detail)),
        ..Failure::default()
    };
    Signature::of(&Setup::default(), &case, &Seen { check: check.into(), failure, ask: Some(0) })
}

fn of_error(body: Value, text: &str) -> Signature {
    let error = json!({"error": {"message": format!("Failed to parse input at pos 22: {text}")}});
    signature(body, STATUS_OK, Kind::HttpStatus, "500", &format!("HTTP 500: {error}"))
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
        signature(body, TOOL_CHOICE, Kind::Contract, NO_REQUIRED_CALL, "")
    };
    assert!(of_schema.covers(&no_call(&pattern)));
    let with_any_schema = no_call(&json!({"type": "object"}));
    assert_eq!(with_any_schema.to_string(), "tool-choice: no required call | when tools");
}
