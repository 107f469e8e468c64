use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::judge::Failure;
use reprolab_core::scenario::built_in::TOOL_CHOICE;
use serde_json::{Value, json};

use super::*;
use crate::case::{Case, CaseRequest, Setup};

fn failing(body: Value, check: &str, kind: Kind, detail: &str, evidence: &str) -> Failing {
    let case = Case::of(CaseRequest::new(CHAT_PATH, body)).on(&[Setup::default()]);
    let signature = Some(kind.of(detail));
    let failure = Failure { evidence: evidence.into(), signature, ..Failure::default() };
    let seen = CaseFailure { check: check.into(), failure, request: Some(0), ..Default::default() };
    Failing { case, seen }
}

fn with_error(body: Value, text: &str) -> Failing {
    let error = json!({"error": {"message": format!("Failed to parse input at pos 22: {text}")}});
    failing(body, STATUS_OK, Kind::HttpStatus, "500", &format!("HTTP 500: {error}"))
}

fn of_error(body: Value, text: &str) -> Signature {
    Signature::of(&with_error(body, text))
}

#[test]
fn an_error_that_needs_one_value_covers_no_other_value_and_no_plain_request() {
    let known = of_error(json!({"top_k": -1}), "text");
    assert!(known.covers(&of_error(json!({"top_k": -1, "stream": true}), "text")));
    assert!(!known.covers(&of_error(json!({"top_k": 1}), "text")));
    assert!(!known.covers(&of_error(json!({}), "text")));
}

#[test]
fn a_signature_reads_back_from_its_text() {
    let body = json!({"user": "a; b | when c", "stream": true, "n": 2, "max_tokens": 0});
    let mut failing = with_error(body, "text");
    failing.case.setups[0].flags = vec![vec!["-c".into(), "64".into()]];
    for mut signature in Signature::before_minimising(&failing) {
        signature.conditions.insert(Condition::key("top_k", []));
        assert_eq!(Signature::from(signature.to_string()), signature);
    }
}

#[test]
fn an_error_with_no_conditions_hides_none_that_needs_load_or_a_schema() {
    let vague = of_error(json!({}), "text");
    let is_hidden = |failing: Failing| {
        let all = Signature::before_minimising(&failing);
        all.iter().any(|it| vague.covers(it))
    };
    assert!(is_hidden(with_error(json!({"stream": true}), "text")));
    assert!(!is_hidden(with_error(json!({"response_format": {"type": "json_object"}}), "text")));
    let mut beside = with_error(json!({}), "text");
    beside.case.steps[0].push(CaseRequest::new(CHAT_PATH, json!({})));
    assert!(!is_hidden(beside));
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
        Signature::of(&failing(body, TOOL_CHOICE, Kind::Contract, NO_REQUIRED_CALL, ""))
    };
    assert!(of_schema.covers(&no_call(&pattern)));
    let with_any_schema = no_call(&json!({"type": "object"}));
    assert_eq!(with_any_schema.to_string(), "tool-choice: no required call | when tools");
}

#[test]
fn wrong_numbers_in_one_architecture_cover_none_in_another() {
    use crate::case::{Relation, SAME_LOGPROBS};
    use crate::generated::{Generated, Likeness, Way};
    let on = |name: &str, traits: &[&str], way| {
        let mut found = failing(json!({}), SAME_LOGPROBS, Kind::Differs, "numbers", "differs");
        found.case.steps[0][0].relation =
            Some(Relation::Logprobs(Likeness { way, ..Likeness::default() }));
        let traits = traits.iter().map(ToString::to_string).collect();
        found.case.setups[0] = Setup {
            focus: Focus::Architectures,
            model: Some(name.into()),
            generated: Some(Generated { traits, ..Generated::default() }),
            ..Setup::default()
        };
        Signature::of(&found)
    };
    let own = on("one", &["RoPE"], Way::Plain);
    assert!(own.covers(&on("one", &["RoPE"], Way::Shifted)));
    assert!(!own.covers(&on("other", &["RoPE"], Way::Plain)));
    // The plainest architecture has no traits, and stands for all.
    assert!(on("plainest", &[], Way::Plain).covers(&own));
}

#[test]
fn a_logged_error_that_needs_no_flag_hides_none_that_came_with_one() {
    let logged = |flags: &[&str]| {
        let mut failing = with_error(json!({}), "text");
        failing.seen.logged = Some("the shapes are incompatible".into());
        failing.case.setups[0].flags = flags.iter().map(|it| vec![it.to_string()]).collect();
        Signature::of(&failing)
    };
    assert!(logged(&[]).covers(&logged(&[])) && !logged(&[]).covers(&logged(&["--split"])));
    assert!(logged(&["--split"]).covers(&logged(&["--split", "--other"])));
    assert_eq!(Signature::from(logged(&[]).to_string()), logged(&[]));
}

#[test]
fn a_reply_with_a_neighbours_text_is_known_by_that_neighbours_keys() {
    let mixed_up = |victim: Value, keys: &[&str]| {
        let mut failing = failing(victim, "right-reply", Kind::Contract, "other tokens", "");
        failing.seen.neighbour_keys = keys.iter().map(|it| it.to_string()).collect();
        Signature::of(&failing)
    };
    let known = mixed_up(json!({"top_p": 0.5}), &["mask"]);
    assert!(known.covers(&mixed_up(json!({"stream": true}), &["mask", "seed"])));
    assert!(!known.covers(&mixed_up(json!({"top_p": 0.5, "mask": [1]}), &["logit_bias"])));
}
