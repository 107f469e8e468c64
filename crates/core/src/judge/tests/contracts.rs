//! Each reply is checked against its own request: on every route, streamed and whole.

use serde_json::{Value, json};

use super::made_up::{Made, chat, judge};
use super::replies::*;
use crate::dialect::{self, Reply};
use crate::judge::Verdict;

/// The checks that failed, those that were unobserved with `?`, and the remarks with `~`.
fn outcome_with(yaml: &str, path: &str, body: &Value, reply: &str) -> Vec<String> {
    let steps = json!([{"name": "s", "send": {"a": {"path": path, "body": body}}}]);
    let made = Made::default().round("s").exchange("a", path, &body.to_string(), 200, reply);
    let result = json!(judge(&format!("steps: {steps}\n{yaml}"), &[made])[0]);
    let list = |key: &str| result[key].as_array().cloned().unwrap_or_default().into_iter();
    let named = |item: Value, mark| format!("{}{mark}", item["check"].as_str().unwrap());
    let unobserved = list("checks").filter(|check| check["status"] == "unobserved");
    let failed = list("failed").map(|check| named(check, ""));
    let remarks = list("remarks").map(|remark| named(remark, "~"));
    failed.chain(unobserved.map(|check| named(check, "?"))).chain(remarks).collect()
}

#[track_caller]
fn expect(path: &str, body: Value, reply: impl ToString, wanted: &[&str]) {
    let reply = reply.to_string();
    assert_eq!(outcome_with("", path, &body, &reply), wanted, "{path} {body}\n{reply}");
}

#[track_caller]
fn expect_both_ways(path: &str, mut body: Value, answer: &Answer, wanted: &[&str]) {
    if path == OLLAMA && body["messages"].is_null() {
        body["messages"] = json!([{"role": "user", "content": "hi"}]);
    }
    body["stream"] = false.into();
    expect(path, body.clone(), answer.whole(path), wanted);
    body["stream"] = true.into();
    expect(path, body, answer.streamed(path), wanted);
}

fn saying(text: &'static str) -> Answer {
    Answer { text, ..PLAIN }
}

fn cut_off(text: &'static str) -> Answer {
    Answer { text, is_cut_off: true, ..PLAIN }
}

fn calling(name: &'static str, arguments: &'static str) -> Answer {
    Answer { text: "", call: Some((name, arguments)), ..PLAIN }
}

#[test]
fn every_dialect_reads_the_same_answer_streamed_and_whole() {
    for path in ROUTES {
        let thought = Answer { reasoning: "Hm.", call: Some(("f", r#"{"a":1}"#)), ..PLAIN };
        let answer = if ROUTES_WITH_TOOLS.contains(&path) { thought.clone() } else { PLAIN };
        let model = if answer.call.is_some() { thought.whole(CHAT) } else { PLAIN.whole(CHAT) };
        let wanted = Reply::parse(CHAT, None, model.to_string()).generated();
        let kind = if path == OLLAMA { "application/x-ndjson" } else { "text/event-stream" };
        for reply in [
            Reply::parse(path, None, answer.whole(path).to_string()),
            Reply::parse(path, Some(kind), answer.streamed(path)),
        ] {
            assert_eq!((reply.generated(), reply.tokens()), (wanted.clone(), Some(2)), "{path}");
        }
        expect_both_ways(path, json!({}), &PLAIN, &[]);
    }
}

#[test]
fn what_is_no_reply_of_its_route_fails() {
    for path in ROUTES.into_iter().chain(["/v1/embeddings", "/v1/rerank"]) {
        let body = json!({"stream": false, "prompt": "hi", "input": "hi"});
        for reply in ["<html>", "", "{}", "[1", r#"{"error": {"message": "no"}}"#] {
            expect(path, body.clone(), reply, &["status-ok"]);
        }
    }
    expect("/my/route", json!({"a": 1}), "<html>", &[]);
}

#[test]
fn a_stream_without_its_last_event_is_not_intact() {
    for path in ROUTES {
        let (stream, body) = (PLAIN.streamed(path), json!({"stream": true, "prompt": "hi"}));
        let end = stream.trim_end().rfind('\n').unwrap();
        expect(path, body, &stream[..=end], &["stream-intact"]);
    }
    expect("/my/route", json!({"stream": true}), "data: 1\n\n", &["stream-intact?"]);
}

#[test]
fn legal_but_unusual_streams_pass() {
    let (body, stream) = (json!({"stream": true}), PLAIN.streamed(CHAT));
    for before in ["\u{feff}", ": hi\n\n", "event: ping\ndata: alive\n\n", "data:\n\n", "x: y\n\n"]
    {
        expect(CHAT, body.clone(), format!("{before}{stream}"), &[]);
    }
    let split = stream.replace("Hello ", r"\ud83d").replace("there", r"\udc31");
    assert_eq!(Reply::parse(CHAT, Some("text/event-stream"), split).choices[0].text, "🐱");
}

#[test]
fn events_out_of_order_fail() {
    let event = |id, text, finish: Option<&str>| json!({"id": id, "choices": [{"delta": {"content": text}, "finish_reason": finish}]});
    let (word, end) = (event("a", "Hi", None), event("a", "", Some("stop")));
    for events in [
        [word.clone(), end.clone(), word.clone()],
        [word.clone(), end.clone(), end.clone()],
        [word, event("b", "Ho", None), end],
    ] {
        let stream = sse(&events) + "data: [DONE]\n\n";
        expect(CHAT, json!({"stream": true}), stream, &["stream-order"]);
    }
    let stream = PLAIN.streamed(RESPONSES).replacen("Hello", "Jello", 1);
    expect(RESPONSES, json!({"stream": true}), stream, &["stream-order"]);
    let stream = PLAIN.streamed(MESSAGES).replace("content_block_stop", "unknown");
    expect(MESSAGES, json!({"stream": true}), stream, &["stream-order"]);
}

#[test]
fn limits_stops_and_usage_hold_on_every_route() {
    for path in ROUTES {
        let limit = |tokens: u64| match path {
            NATIVE => json!({"n_predict": tokens}),
            RESPONSES => json!({"max_output_tokens": tokens}),
            OLLAMA => json!({"options": {"num_predict": tokens}}),
            _ => json!({"max_tokens": tokens}),
        };
        expect_both_ways(path, limit(2), &cut_off("Hello there"), &[]);
        expect_both_ways(path, limit(1), &PLAIN, &["token-limit"]);
        expect_both_ways(path, limit(9), &cut_off("Hello there"), &["early-limit~"]);
        for tokens in [0, -2] {
            expect_both_ways(path, json!({}), &Answer { tokens, ..PLAIN }, &["usage-valid"]);
        }
        let stop = match path {
            MESSAGES => json!({"stop_sequences": ["o th"]}),
            OLLAMA => json!({"options": {"stop": ["o th"]}}),
            _ => json!({"stop": "o th"}),
        };
        expect_both_ways(path, stop.clone(), &PLAIN, &["stop-strings"]);
        expect_both_ways(path, stop, &saying("Hell"), &[]);
    }
}

#[test]
fn counts_and_finish_reasons_agree_with_the_request() {
    let changed = |pointer: &str, value: Value| {
        let mut reply = PLAIN.whole(CHAT);
        *reply.pointer_mut(pointer).unwrap() = value;
        reply
    };
    let finishing = |reason: Value| changed("/choices/0/finish_reason", reason);
    expect_both_ways(CHAT, json!({"n": 2}), &PLAIN, &["result-count"]);
    expect_both_ways(COMPLETIONS, json!({"prompt": ["a", "b"]}), &PLAIN, &["result-count"]);
    expect_both_ways(COMPLETIONS, json!({"prompt": [1, 2]}), &PLAIN, &[]);
    expect_both_ways(NATIVE, json!({"ignore_eos": true}), &PLAIN, &["finish-reason"]);
    expect(CHAT, json!({}), changed("/usage/total_tokens", 9.into()), &["usage-valid"]);
    for reason in [Value::Null, "finished".into(), "tool_calls".into()] {
        expect(CHAT, json!({}), finishing(reason), &["finish-reason"]);
    }
    expect(CHAT, json!({}), finishing("abort".into()), &["status-ok"]);
    let wants_usage = json!({"stream": true, "stream_options": {"include_usage": true}});
    expect(CHAT, wants_usage, PLAIN.streamed(CHAT).replace("usage", "other"), &["usage-valid"]);
}

#[test]
fn logprobs_are_there_and_possible() {
    let body = json!({"logprobs": true, "top_logprobs": 1});
    let with = |token: &str, logprob: Value| {
        let mut reply = PLAIN.whole(CHAT);
        let entry = json!({"token": token, "logprob": logprob, "top_logprobs": [{"logprob": -1}]});
        reply["choices"][0]["logprobs"] = json!({"content": [entry]});
        reply
    };
    expect(CHAT, body.clone(), with("Hello there", json!(-1)), &[]);
    for reply in [
        PLAIN.whole(CHAT),
        with("Hello", json!(-1)),
        with("Hello there", json!(3.5)),
        with("Hello there", Value::Null),
    ] {
        expect(CHAT, body.clone(), reply, &["logprobs-valid"]);
    }
}

#[test]
fn vectors_and_scores_are_counted_and_finite() {
    for (vectors, wanted) in [
        (json!([[1, 2], [3, 4]]), &[][..]),
        (json!([[1, 2]]), &["result-count"]),
        (json!([[1, 2], [3]]), &["vectors-valid"]),
        (json!([[1, 2], [0, 0]]), &["vectors-valid"]),
        (json!([[1, 2], [3, null]]), &["vectors-valid"]),
    ] {
        let body = json!({"input": ["a", "b"]});
        let data: Value =
            vectors.as_array().unwrap().iter().map(|it| json!({"embedding": it})).collect();
        expect("/v1/embeddings", body.clone(), json!({"data": data}), wanted);
        expect("/embedding", body.clone(), data, wanted);
        expect("/api/embed", body, json!({"embeddings": vectors}), wanted);
    }
    let ranked =
        |index, score: Value| json!({"results": [{"index": index, "relevance_score": score}]});
    let body = json!({"documents": ["a", "b"], "top_n": 1});
    expect("/v1/rerank", body.clone(), ranked(1, json!(0)), &[]);
    expect("/v1/rerank", body.clone(), ranked(2, json!(0)), &["result-count"]);
    expect("/v1/rerank", body, ranked(1, Value::Null), &["vectors-valid"]);
}

#[test]
fn tool_calls_fit_the_choice_the_names_and_the_schema() {
    let schema = json!({"type": "object", "required": ["a"]});
    let tools = json!([{"name": "f", "parameters": schema}, {"name": "g", "parameters": {}}, {"name": "strict", "parameters": schema, "strict": true}]);
    for path in ROUTES_WITH_TOOLS {
        for (choice, answer, wanted) in [
            (json!("required"), calling("f", r#"{"a": 1}"#), &[][..]),
            (json!("auto"), PLAIN, &[]),
            (json!("required"), PLAIN, &["tool-choice"]),
            (json!("required"), cut_off("I will"), &["tool-choice?"]),
            (json!("none"), calling("g", "{}"), &["tool-choice"]),
            (json!({"name": "f"}), calling("g", "{}"), &["tool-choice"]),
            (json!("auto"), calling("h", "{}"), &["tool-names"]),
            (json!("required"), calling("f", "{}"), &["loose-arguments~"]),
            (json!("required"), calling("strict", "{}"), &["tool-arguments"]),
            (json!("auto"), calling("strict", "{}"), &["tool-arguments"]),
            (json!("auto"), calling("f", r#"{"a": "#), &["tool-arguments"]),
            (json!("auto"), calling("f", "{}"), &["loose-arguments~"]),
        ] {
            expect_both_ways(path, json!({"tools": tools, "tool_choice": choice}), &answer, wanted);
        }
    }
    let begun = Answer { is_cut_off: true, ..calling("f", r#"{"a": "#) };
    expect_both_ways(CHAT, json!({"tools": tools, "tool_choice": "required"}), &begun, &[]);
}

#[test]
fn every_way_of_asking_for_a_schema_is_held_to() {
    let schema = json!({"type": "object", "required": ["a"]});
    let own_way = |path| (path, dialect::of_path(path).schema_field(&schema));
    let other_ways = [
        (CHAT, ("guided_json", schema.clone())),
        (CHAT, ("structured_outputs", json!({"json": schema.to_string()}))),
        (CHAT, ("response_format", json!({"type": "json_object"}))),
        (OLLAMA, ("format", json!("json"))),
    ];
    for (path, (key, value)) in ROUTES.map(own_way).into_iter().chain(other_ways) {
        let body = json!({key: value});
        expect_both_ways(path, body.clone(), &saying(r#"{"a": 1}"#), &[]);
        expect_both_ways(path, body.clone(), &cut_off(r#"{"a": "#), &[]);
        for wrong in [PLAIN, saying("42"), saying(r#"{"a": "#)] {
            expect_both_ways(path, body.clone(), &wrong, &["schema-valid"]);
        }
    }
}

#[test]
fn regexes_choices_and_grammars_are_held_to() {
    for body in [
        json!({"guided_regex": "yes+|no"}),
        json!({"structured_outputs": {"choice": ["yes", "no"]}}),
        json!({"grammar": "root ::= word | \"no\" # two\nword ::= [x-z] \"e\" [s-u]{1,2}"}),
    ] {
        expect_both_ways(CHAT, body.clone(), &saying("yes"), &[]);
        expect_both_ways(CHAT, body.clone(), &cut_off("ye"), &[]);
        for wrong in [saying("ye"), saying("yes!!!"), cut_off("maybe")] {
            expect_both_ways(CHAT, body.clone(), &wrong, &["output-format"]);
        }
    }
    for unreadable in ["root ::= missing", "root ::= (", "root ::= root \"a\""] {
        let outcome =
            outcome_with("", CHAT, &json!({"grammar": unreadable}), &PLAIN.whole(CHAT).to_string());
        assert_ne!(outcome, [""; 0], "{unreadable}");
    }
}

#[test]
fn odd_text_is_a_remark_unless_it_is_made_a_check() {
    for (text, remark) in [
        ("", "empty-text"),
        ("on and ".repeat(30).leak(), "repeating-text"),
        ("!!!!!!!!!!!!!!!!", "garbage-text"),
        ("a \u{fffd} b", "replacement-character"),
        ("Hi<|im_end|>", "special-token"),
    ] {
        expect_both_ways(CHAT, json!({}), &saying(text), &[&format!("{remark}~")]);
        let reply = saying(text).whole(CHAT).to_string();
        let with = |yaml: String| outcome_with(&yaml, CHAT, &json!({}), &reply);
        assert_eq!(with(format!("fail_on: [{remark}]")), [remark]);
        assert_eq!(with(format!("checks: {{{remark}: null}}")), [""; 0]);
    }
    let quoting = json!({"prompt": "What is <|im_end|>?"});
    expect_both_ways(COMPLETIONS, quoting, &saying("<|im_end|> ends a turn"), &[]);
}

#[test]
fn only_a_small_limit_excuses_an_empty_reply() {
    let reply = cut_off("").whole(CHAT).to_string();
    for (limit, is_remarked) in [(2, false), (16, true)] {
        let all = outcome_with("", CHAT, &json!({"max_tokens": limit}), &reply);
        assert_eq!(all.contains(&"empty-text~".into()), is_remarked, "{limit}: {all:?}");
    }
}

#[test]
fn a_new_built_in_never_takes_a_reproduction_away() {
    let verdict = |rest: &str| {
        let yaml = format!("steps: [{{name: s, send: {{a: {{prompt: hi}}}}}}]\n{rest}");
        let reply = PLAIN.whole(CHAT).to_string();
        let made = Made::default().round("s").exchange("a", CHAT, r#"{"n": 2}"#, 200, &reply);
        let result = json!(judge(&yaml, &[made])[0]);
        (result["verdict"].as_str().unwrap().to_owned(), result["failed"].as_array().unwrap().len())
    };
    let own = "checks: {own: {request: a, equals: x}}\nvariants: {v: {expect: {fails: [own]}}}";
    assert_eq!(verdict(own), ("reproduced".into(), 2));
    assert_eq!(verdict("").0, "regressed");
    assert_eq!(verdict("checks: {result-count: null}").0, "clean");
    assert_eq!(verdict("checks: {result-count: {request: a, matches: Hello}}").0, "clean");
}

#[test]
fn a_written_check_sees_every_choice_and_a_raw_request_s_text() {
    let mut reply = PLAIN.whole(CHAT);
    let second = json!({"index": 1, "message": {"content": "oops"}, "finish_reason": "stop"});
    reply["choices"].as_array_mut().unwrap().push(second);
    let check = "checks: {own: {request: a, part: text, not_matches: oops|o t}}";
    let outcome = |path, body, reply: String| outcome_with(check, path, &body, &reply);
    assert_eq!(outcome(CHAT, json!({"n": 2}), reply.to_string().replace("o t", "")), ["own"]);
    for path in ROUTES {
        let body = json!({"stream": true, "prompt": "hi"});
        assert_eq!(outcome(path, body, PLAIN.streamed(path)), ["own"]);
    }
}

#[test]
fn a_built_in_check_that_could_not_tell_is_not_clean() {
    let verdict = |yaml: &str| {
        let reply = chat("far more words than two").to_string();
        let made =
            Made::default().round("s").exchange("a", CHAT, r#"{"max_tokens": 2}"#, 200, &reply);
        judge(yaml, &[made])[0].verdict
    };
    assert_eq!(verdict(""), Verdict::Inconclusive);
    assert_eq!(verdict("checks: {token-limit: null}"), Verdict::Clean);
}

#[test]
fn a_cut_stream_spoils_a_reproduction_on_every_route() {
    for path in ROUTES {
        let (stream, body) = (PLAIN.streamed(path), json!({"stream": true, "prompt": "hi"}));
        let steps = json!([{"name": "s", "send": {"a": {"prompt": "hi"}, "b": {"path": path, "body": body}}}]);
        let yaml = format!(
            "steps: {steps}
checks: {{polite: {{request: a, matches: Hello}}}}
variants: {{v: {{expect: {{fails: [polite]}}}}}}"
        );
        let verdict = |stream: &str| {
            let made = Made::rounds(".").exchange("b", path, &body.to_string(), 200, stream);
            judge(&yaml, &[made])[0].verdict
        };
        assert_eq!(verdict(&stream), Verdict::Reproduced, "{path}");
        let cut = &stream[..=stream.trim_end().rfind('\n').unwrap()];
        assert_eq!(verdict(cut), Verdict::OtherFailure, "{path}");
    }
}

#[test]
fn a_server_that_constrains_calls_may_leave_strings_free() {
    let properties = json!({
        "unit": {"enum": ["c", "f"]}, "code": {"$ref": "#/$defs/code"}, "days": {"type": "integer"},
    });
    let schema =
        json!({"properties": properties, "$defs": {"code": {"type": "string", "maxLength": 1}}});
    let body = json!({"tools": [{"name": "f", "parameters": schema}]});
    for (frees, arguments, wanted) in [
        (false, r#"{"unit": "kelvin"}"#, "tool-arguments"),
        (true, r#"{"unit": "kelvin"}"#, "loose-arguments~"),
        (true, r#"{"code": "long"}"#, "loose-arguments~"),
        (true, r#"{"unit": 3}"#, "tool-arguments"),
        (true, r#"{"days": "three"}"#, "tool-arguments"),
    ] {
        let lab = format!(
            "lab: {{api: openai, serve: [x], constrains_tool_calls: true, frees_string_arguments: {frees}}}"
        );
        let reply = calling("f", arguments).whole(CHAT).to_string();
        assert_eq!(outcome_with(&lab, CHAT, &body, &reply), [wanted], "{arguments}");
    }
}

#[test]
fn a_stop_string_may_cut_json_unless_the_reply_says_that_the_model_ended_it() {
    let body = json!({"json_schema": {"type": "object"}, "stop": ["}"]});
    expect_both_ways(CHAT, body.clone(), &saying(r#"{"a": 1"#), &[]);
    expect_both_ways(CHAT, body.clone(), &saying("[1"), &["schema-valid"]);
    for (reason, wanted) in [("word", &[][..]), ("eos", &["schema-valid"])] {
        let mut reply = saying(r#"{"a": 1"#).whole(NATIVE);
        reply["stop_type"] = reason.into();
        expect(NATIVE, body.clone(), reply, wanted);
    }
}

#[test]
fn vllms_other_forms_of_logprobs_pass() {
    let outcome = |args: &str, mut body: Value, entry: Value| {
        let mut reply = saying("Internationalization").whole(CHAT);
        if !entry.is_null() {
            reply["choices"][0]["logprobs"] = json!({"content": [entry]});
        }
        (body["logprobs"], body["top_logprobs"]) = (true.into(), 1.into());
        let lab =
            format!("lab: {{api: vllm, serve: [x], logits_with: [raw_logits]}}\nargs: [{args}]");
        outcome_with(&lab, CHAT, &body, &reply.to_string())
    };
    let entry = |token: &str, logprob: f64, listed: usize| json!({"token": token, "logprob": logprob, "top_logprobs": vec![json!({"logprob": -1}); listed]});
    let word = "Internationalization";
    for (args, body, entry) in [
        ("--logprobs-mode=raw_logits", json!({}), entry(word, 17.0, 1)),
        ("--logprobs-mode, raw_logits", json!({}), entry(word, 17.0, 1)),
        ("", json!({"logprob_token_ids": [1, 2, 3]}), entry(word, -1.0, 4)),
        ("", json!({"include_reasoning": false}), Value::Null),
    ] {
        assert_eq!(outcome(args, body, entry.clone()), [""; 0], "{entry}");
        assert_eq!(outcome("", json!({}), entry), ["logprobs-valid"]);
    }
    assert_eq!(outcome("", json!({}), entry("token_id:7", -1.0, 1)), [""; 0]);
}

#[test]
fn a_lab_ignores_inner_keys_and_keys_of_one_route() {
    let lab = "lab: {api: openai, serve: [x], ignored_keys: [tools.strict, /v1/completions n]}";
    let outcome = |path, body, answer: Answer| {
        outcome_with(lab, path, &body, &answer.whole(path).to_string())
    };
    assert_eq!(outcome(COMPLETIONS, json!({"prompt": "a", "n": 2}), PLAIN), [""; 0]);
    assert_eq!(outcome(CHAT, json!({"n": 2}), PLAIN), ["result-count"]);
    let tools = json!([{"name": "f", "parameters": {"required": ["a"]}, "strict": true}]);
    assert_eq!(outcome(CHAT, json!({"tools": tools}), calling("f", "{}")), ["loose-arguments~"]);
}
