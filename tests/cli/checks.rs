//! Every subject and predicate: when it passes, fails, and is unobserved.

use crate::support::{Project, Ran};

/// Runs the steps once, and compares each check with the status that stands before it.
#[track_caller]
fn assert_statuses(steps: &str, checks: &[(&str, &str)]) {
    let written: String = checks
        .iter()
        .enumerate()
        .map(|(index, (_, check))| format!("  c{index}: {{{check}}}\n"))
        .collect();
    let ran = Project::new().run(&format!("{steps}\nchecks:\n{written}"));
    for (index, (expected, check)) in checks.iter().enumerate() {
        assert_eq!(status(&ran, 0, &format!("c{index}")), *expected, "{check}\n{ran}");
    }
}

fn status(ran: &Ran, variant: usize, name: &str) -> String {
    let result = ran.result(variant);
    let found = result["checks"].as_array().unwrap().iter().find(|check| check["check"] == name);
    found.map_or("absent", |check| check["status"].as_str().unwrap()).to_owned()
}

#[test]
fn replies() {
    let steps = r#"steps:
  - send:
      a: {prompt: hi, body: {say: It costs 40 coins}}
      s: {prompt: hi, stream: true, body: {say: '{"n": [1, 2.5]}', pace: 0.01}}
      raw: {path: /echo, body: {x: 1}}
      refused: {prompt: hi, body: {fault: http-400}, status: [200, 400]}"#;
    assert_statuses(
        steps,
        &[
            ("passed", "request: a, equals: It costs 40 coins"),
            ("failed", "request: a, not_equals: It costs 40 coins"),
            ("passed", "request: a, matches: cost, not_matches: free"),
            ("failed", "request: a, matches: cost, not_matches: coin"),
            (
                "passed",
                r"request: a, capture: '(\d+)', equals: 40, at_least: 40, at_most: 40, one_of: [1, 40]",
            ),
            ("failed", r"request: a, capture: '(\d+)', at_most: 39.9"),
            ("unobserved", "request: a, capture: '(z+)', equals: z"),
            ("failed", "request: a, capture: '(z+)', exists: true"),
            ("unobserved", "request: a, at_most: 1"),
            ("passed", "request: a, json: $.usage.completion_tokens, equals: 4.0, type: integer"),
            ("failed", "request: a, json: $.usage.completion_tokens, equals: '4'"),
            ("passed", "request: a, json: $.usage.completion_tokens, equals: 5, within: 1"),
            ("passed", "request: a, json: $.nothing, exists: false"),
            ("unobserved", "request: a, json: $.nothing, not_equals: 1"),
            ("passed", "request: a, part: status, equals: 200"),
            ("passed", "request: a, part: body, matches: finish_reason"),
            ("passed", "request: a, part: duration, at_most: 10m"),
            ("unobserved", "request: a, part: ttft, at_most: 10m"),
            ("failed", "request: s, part: ttft, at_least: 10m"),
            ("passed", "request: s, part: tokens_per_second, at_least: 0.001"),
            ("passed", "request: s, type: object, schema: {required: [n]}"),
            ("failed", "request: s, schema: {required: [m]}"),
            ("failed", "request: s, json: '$.choices[0].message.content', schema: {required: [m]}"),
            ("failed", "request: a, schema: {required: [m]}"),
            ("passed", "request: s, json: '$.choices[0].message.role', equals: assistant"),
            ("passed", "request: s, each_event: '$.choices[0].index', exists: true, equals: 0"),
            ("failed", "request: s, each_event: '$.choices[0].delta.content', exists: true"),
            ("failed", "request: s, each_event: '$.choices[0].finish_reason', equals: null"),
            ("passed", "request: raw, matches: headers"),
            ("passed", "request: refused, json: $.error.message, matches: refusal"),
            ("unobserved", "request: refused, not_matches: anything"),
            ("passed", "any_of: [{request: a, equals: x}, {request: s, type: object}]"),
            ("failed", "any_of: [{request: a, equals: x}, {log: listening, equals: 0}]"),
            (
                "unobserved",
                "any_of: [{request: a, equals: x}, {request: a, json: $.nothing, equals: 1}]",
            ),
        ],
    );
}

#[test]
fn logs_probes_and_comparisons() {
    let steps = r#"steps:
  - {name: first, rounds: 3, send: {same: {prompt: hi, body: {log: took 12 units}}}}
  - {name: second, rounds: 3, send: {counter: {prompt: hi, body: {say: '{n}'}}}}
  - {name: third, send: {once: {prompt: hi, stream: true}}}
  - {name: p, exec: [sh, -c, 'echo "{\"v\": [1, 2], \"hash\": 18446744073709551615}"; echo note >&2']}
  - {name: q, exec: [echo, '{"v": [1, 2.001], "hash": 18446744073709551614}']}"#;
    assert_statuses(
        steps,
        &[
            ("passed", "log: took, equals: 3, exists: true"),
            ("passed", "log: took, step: second, exists: false"),
            ("failed", "log: absent, exists: true"),
            ("passed", r"log: took, capture: '(\d+) units', equals: 12"),
            ("unobserved", r"log: absent, capture: '(\d+)', at_most: 1"),
            ("passed", "log: '^note$', step: p, equals: 1"),
            ("passed", "request: counter, stat: median, equals: 5"),
            ("passed", "request: counter, stat: p95, equals: 6"),
            ("failed", "request: counter, stat: max, at_most: 5"),
            ("passed", "request: same, same_as: rounds"),
            ("failed", "request: counter, same_as: rounds"),
            ("unobserved", "request: once, same_as: rounds"),
            ("passed", "request: same, same_as: {request: once}"),
            ("failed", "request: counter, same_as: {request: once}"),
            ("passed", "request: same, same_as: solo, exact: true"),
            ("failed", "request: counter, same_as: solo, exact: true"),
            // This server can't score a reply, so a difference proves nothing either way.
            ("unobserved", "request: counter, same_as: solo"),
            ("passed", "exec: p, part: stderr, equals: note"),
            ("passed", "exec: p, part: exit_code, equals: 0"),
            ("failed", "exec: p, json: $.v, same_as: {exec: q}"),
            ("passed", "exec: p, json: $.v, same_as: {exec: q}, within: 0.01"),
            ("failed", "exec: p, json: $.hash, same_as: {exec: q}"),
            ("unobserved", "exec: p, json: $.nothing, same_as: {exec: q}"),
            ("passed", "resource: start_time, at_most: 10m"),
        ],
    );
}

#[test]
fn overlap_needs_the_second_request_answered_during_the_firsts_prefill() {
    let steps = "steps:
  - send:
      slow: {prompt: hi, stream: true, body: {delay: 4}}
      quick: {prompt: hi, stream: true, after: 20ms}
      late: {prompt: hi, stream: true, after: {first_token: slow}}";
    assert_statuses(
        steps,
        &[
            ("passed", "overlap: {prefill: slow, first_token: quick}"),
            ("failed", "overlap: {prefill: slow, first_token: late}"),
            ("failed", "overlap: {prefill: quick, first_token: slow}"),
        ],
    );
}

#[test]
fn a_cut_off_reply_must_be_a_valid_beginning() {
    let project = Project::new();
    let run = |say: &str, finish: &str| {
        let schema = "{type: object, properties: {city: {enum: [Paris]}}, required: [city], additionalProperties: false}";
        project.run(&format!("steps: [{{send: {{a: {{prompt: hi, schema: {schema}, body: {{say: '{say}', finish: {finish}}}}}}}}}]"))
    };
    run(r#"{"city": "Par"#, "length").verdicts(&["clean"]);
    run(r#"{"city": "Par"#, "stop").fails(&["schema-valid"]);
    run(r#"{"city": "Lon"#, "length").fails(&["schema-valid"]);
    run(r#"{"city": "Rome"}"#, "stop").fails(&["schema-valid"]).says("/city");
}

#[test]
fn bounds_and_values_relative_to_another_variant() {
    let project = Project::new();
    let yaml = "lab: scripted
variants: {previous: {vars: {n: 100}}, close: {vars: {n: 85}}, far: {vars: {n: 70}}}
steps: [{name: p, exec: [echo, '{{ n }}']}]
checks:
  gate: {exec: p, at_least: {variant: previous, times: 0.8}}
  near: {exec: p, same_as: {variant: previous}, within: 15}";
    let ran = project.run_with(yaml, &[]);
    ran.verdicts(&["clean", "clean", "regressed"]).says("0.8 times the 100 of `previous`");
    assert_eq!(
        [status(&ran, 0, "gate"), status(&ran, 2, "gate"), status(&ran, 2, "near")],
        ["absent", "failed", "failed"]
    );
    project.run_with(yaml, &["--variant", "far"]).verdicts(&["clean", "regressed"]);

    let broken = yaml.replace("steps:", "setup: [[test, '{{ n }}', '!=', '100']]\nsteps:");
    project.run_with(&broken, &["--variant", "close"]).verdicts(&["error", "inconclusive"]);
}

#[test]
fn goldens_are_masked_and_blessed() {
    let project = Project::new();
    let yaml = |word: &str| {
        format!(
            "lab: scripted\nsteps: [{{name: p, exec: [sh, -c, 'date +%FT%T.%N; echo pid $$ in $PWD; echo {word}']}}]\nchecks: {{g: {{exec: p, golden: out/p.txt}}}}"
        )
    };
    project.run_with(&yaml("old"), &[]).verdicts(&["inconclusive"]).says("--bless");
    project.run_with(&yaml("old"), &["--bless"]).verdicts(&["clean"]);
    project.run_with(&yaml("old"), &[]).verdicts(&["clean"]);
    project.run_with(&yaml("new"), &[]).verdicts(&["regressed"]).says(r"-old\n+new");
    assert!(project.read("out/p.txt").ends_with("old\n"));
}
