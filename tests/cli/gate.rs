//! Candidates with planted faults, which `compare` and `hunt` must never pass.

use serde_json::Value;

use crate::support::{Project, Ran, python};

/// With the lab `quick`, its models a, b and c, and the sources `path:old` and `path:new`.
pub fn with_faults(old: &str, new: &str) -> Project {
    let project = Project::new();
    project.write("labs/quick.py", include_str!("../support/quick_server.py"));
    project.write("old/faults", old);
    project.write("new/faults", new);
    for model in ["a", "b", "c"] {
        project.write(&format!("labs/models/{model}.txt"), model);
        project.write(&format!("labs/models/{model}.yaml"), format!("path: {model}.txt"));
    }
    let script = "'{{ here }}/quick.py', '{{ port }}', '{{ model }}', '@{{ prefix }}/faults'";
    let hunt = "{models: [a, b, c], uncached: {cache: false}, cases_per_engine: 24, jobs: 2}";
    let rest = "api: openai\nruntimes: [process]\ntimeouts: {settle: 1ms}";
    project.write(
        "labs/quick.yaml",
        format!("serve: [{}, -S, {script}]\nhunt: {hunt}\n{rest}", python()),
    );
    project
}

pub fn reprolab(project: &Project, words: &str) -> Ran {
    project.reprolab(&Vec::from_iter(words.split_whitespace()))
}

pub fn gate(project: &Project, flags: &str) -> Ran {
    reprolab(
        project,
        &format!("compare path:old path:new --lab quick --only behaviour --json {flags}"),
    )
}

pub fn hunt(project: &Project, flags: &str) -> Ran {
    reprolab(project, &format!("hunt --source path:new --lab quick --json {flags}"))
}

pub fn signatures(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["signature"].as_str().unwrap()).collect()
}

/// The gate fails with a signature that has `part` in it, and that finding's scenario shows it.
fn assert_new(old: &str, new: &str, cases: u32, part: &str) {
    let project = with_faults(old, new);
    let ran = gate(&project, &format!("--cases {cases}"));
    let all = &ran.exits(1).json()["new"];
    let at = signatures(all).iter().position(|it| it.contains(part));
    let scenario = &all[at.unwrap_or_else(|| panic!("{part}: {ran}"))]["scenario"];
    project.reprolab(&["run", scenario.as_str().unwrap()]).exits(0).says("reproduced");
}

macro_rules! regressions {
    ($($name:ident: $old:literal, $new:literal, $cases:literal => $part:literal;)*) => {$(
        #[test]
        fn $name() {
            assert_new($old, $new, $cases, $part);
        }
    )*};
}

regressions! {
    refused_streams: "", "refuse=stream", 24 => "refusal: it went wrong | when stream";
    refused_tools: "", "refuse=tools", 24 => "refusal: it went wrong | when tools";
    refused_schemas: "", "refuse=response_format", 24 => "refusal";
    every_request_refused: "", "refuse", 12 => "refusal";
    most_requests_refused: "", "refuse=nine-in-10", 12 => "refusal";
    a_lost_route: "", "lose=embeddings", 12 => "/v1/embeddings";
    lost_chat: "", "lose=completions", 12 => "refusal";
    too_many_requests_at_once: "", "busy", 12 => "refusal";
    too_many_requests_later: "", "busy=after-6", 24 => "after other requests";
    a_model_that_no_longer_loads: "", "no-start=model-b", 48 => r#"model in ["b"]"#;
    a_crash_while_a_model_loads: "", "crash-at-start=model-b", 48 => "starts: killed by SIGSEGV";
    a_crash_at_stop: "", "crash-at-stop", 12 => "while it was being stopped";
    a_fault_that_spreads_to_every_request: "fail=frequency_penalty:-2", "fail", 12 => "server error";
    a_fault_that_spreads_to_other_models: "miscount=model-b", "miscount", 48 => r#"model in ["a","c"]"#;
    a_fault_that_becomes_far_more_frequent: "fail=one-in-50", "fail=nine-in-10", 12 => "server error";
    a_crash_in_place_of_an_error: "fail=tools", "crash=tools", 24 => "crash";
    a_crash_in_place_of_a_wrong_reply: "miscount=tools", "crash=tools", 24 => "crash";
    a_server_that_wears_out: "", "fail=after-30", 24 => "after other requests";
    a_crash_after_150_requests: "", "crash=after-150", 420 => "crash";
    text_that_turns_to_garbage: "", "garbage", 72 => "-text";
    text_that_is_gone: "", "empty", 24 => "empty-text";
    vectors_that_collapse: "", "collapse", 24 => "vectors";
}

#[test]
fn a_healthy_candidate_is_clean_only_once_every_kind_of_case_was_sent() {
    let project = with_faults("", "");
    gate(&project, "--cases 24").exits(0);
    gate(&project, "--cases 2").exits(4).says("no case of these kinds was sent");
    gate(&project, "--budget 1ms").exits(4).says("of the 200 that it takes");
}

#[test]
fn a_rare_fault_is_never_clean_and_one_of_both_is_never_new() {
    let ran = gate(&with_faults("", "fail=one-in-50"), "--cases 400");
    assert_ne!(ran.json()["verdict"], "clean", "{ran}");
    let ran = gate(&with_faults("fail=one-in-10", "fail=one-in-10"), "--budget 20s");
    assert_ne!(ran.json()["verdict"], "regressed", "{ran}");
}

#[test]
fn a_fault_that_is_fixed_by_refusing_is_a_doubt() {
    gate(&with_faults("fail=tools", "refuse=tools"), "--cases 24")
        .exits(4)
        .says("refuses what the baseline took");
}

#[test]
fn the_users_checks_are_compared_request_by_request() {
    let with = |old: &str, new: &str, rest: &str| {
        let project = with_faults(old, new);
        let ask = |word: &str| format!("{word}: {{prompt: {word}, body: {{max_tokens: 2}}}}");
        let steps = format!("steps: [{{send: {{{}, {}}}}}]", ask("apples"), ask("pears"));
        project
            .write("mine.yaml", format!("lab: quick\nsource: path:old\nmodel: a\n{steps}\n{rest}"));
        gate(&project, "--cases 20 --with mine.yaml")
    };
    let polite = "checks:\n  polite: {request: '*', not_matches: Begone}";
    let every = with("", "rude=apples", polite).exits(1).json();
    assert_eq!(signatures(&every["new"]), ["mine: polite of `apples`"]);
    let further = with("fail=apples", "fail=apples+pears", "").exits(1).json();
    assert_eq!(signatures(&further["new"]), ["mine: status-ok of `pears`"]);
    assert_eq!(signatures(&further["shared"]), ["mine: status-ok of `apples`"]);
    let counted =
        format!("{polite}\n  counted: {{request: pears, json: $.usage.total_tokens, equals: 7}}");
    with("rude=apples", "rude=apples no-usage=pears", &counted)
        .exits(4)
        .says("`counted` passed on the baseline");
}

#[test]
fn findings_are_tried_on_the_users_model_and_fixed_args_keeps_the_gate_to_it() {
    let project = with_faults("", "miscount=model-b fail=frequency_penalty");
    project.write("mine.txt", "mine");
    let result = gate(&project, "--cases 96 --model ./mine.txt").exits(1).json();
    let with_mine =
        Vec::from_iter(result["new"].as_array().unwrap().iter().map(|it| &it["with_your_setup"]));
    assert_eq!(with_mine, [true, false], "{result}");

    project.write("new/faults", "miscount=model-b");
    let result =
        gate(&project, "--cases 48 --model ./mine.txt --fixed-args -o out").exits(0).json();
    assert_eq!(result["elsewhere"][0]["check"], "usage-valid");
    let accepted = gate(&project, "--cases 48 --model ./mine.txt --known out").exits(0).json();
    assert_eq!(accepted["accepted"][0]["check"], "usage-valid");
}

#[test]
fn a_hunt_judges_each_start_each_stop_and_what_spans_replies() {
    for (fault, check) in [
        ("crash-at-start=model-b", "starts"),
        ("crash-at-stop", "survives"),
        ("one-id", "unique-ids"),
        ("collapse", "same-vectors"),
    ] {
        let ran = hunt(&with_faults("", fault), "--cases 48");
        assert_eq!(ran.exits(1).json()["findings"][0]["check"], check, "{ran}");
    }
}

#[test]
fn a_hunt_that_was_mostly_turned_away_did_not_find_nothing() {
    for flags in ["--cases 48", "--cases 200"] {
        hunt(&with_faults("", "refuse=nine-in-10"), flags).exits(4).says("requests were refused");
    }
    hunt(&with_faults("", "busy=after-30"), "--cases 24").exits(4).says("got 401, 403 or 429");
}
