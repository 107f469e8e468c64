//! A reply is compared with the one that its request names.

use serde_json::{Value, json};

use super::made_up::{Made, judge};
use super::replies::*;

/// A prompt whose script has so many tokens, with its end.
fn with_script(tokens: usize) -> String {
    format!("\u{3880}{}Hi\u{3680}", "\u{3461}".repeat(tokens))
}

/// The evidence of `right-reply`, or else its status. `other` is to get the text `Neighbour`.
fn outcome(request: Value, body: Value, answer: &Answer) -> String {
    let other = json!({"prompt": "Hi", "reply": "Neighbour"});
    let mut request = request;
    request["prompt"] = "Hi".into();
    let steps = json!([{"name": "s", "send": {"a": request, "other": other}}]);
    let made = Made::default().round("s");
    let made = made.exchange("a", CHAT, &body.to_string(), 200, &answer.whole(CHAT).to_string());
    let result = json!(judge(&format!("steps: {steps}"), &[made])[0]);
    let own = |list: &str| {
        result[list].as_array().unwrap().iter().find(|it| it["check"] == "right-reply").cloned()
    };
    let found = own("failed").map(|it| it["evidence"].clone());
    found.or(own("checks").map(|it| it["status"].clone())).unwrap().as_str().unwrap().into()
}

#[test]
fn a_wrong_token_names_the_neighbour_whose_text_it_is() {
    let said = |text, limit: u64, is_cut_off| {
        let body = json!({"prompt": with_script(6), "max_tokens": limit});
        outcome(
            json!({"say": "Hello", "reply": "Hello"}),
            body,
            &Answer { text, is_cut_off, ..PLAIN },
        )
    };
    assert_eq!(said("Hello", 9, false), "passed");
    assert_eq!(said("He", 2, true), "passed");
    assert!(said("He", 9, true).starts_with("the model left its script"));
    assert!(said("Heighb", 9, false).ends_with("that text is `other`'s"));
    assert!(!said("Hexyz", 9, false).contains("`other`"));
}

#[test]
fn a_script_that_was_not_sent_is_never_a_pass() {
    assert_eq!(outcome(json!({"say": "Hi"}), json!({"prompt": "Hi"}), &PLAIN), "unobserved");
}

#[test]
fn arguments_must_come_back_exactly() {
    let read = |arguments| {
        let wanted = json!({"tool_calls": [{"name": "f", "arguments": {"a": " x", "b": 1.0}}]});
        outcome(
            json!({"reply": wanted}),
            json!({}),
            &Answer { text: "", call: Some(("f", arguments)), ..PLAIN },
        )
    };
    assert_eq!(read(r#"{"b": 1, "a": " x"}"#), "passed");
    for wrong in [r#"{"a": "x", "b": 1}"#, r#"{"a": " x", "b": "1"}"#, r#"{"a": " x"}"#] {
        assert!(read(wrong).starts_with("the argument"), "{wrong}");
    }
}
