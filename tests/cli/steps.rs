//! Steps, and the bytes and timing of requests.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// The requests of the steps, as the journal has them.
fn exchanges(project: &Project) -> Vec<Value> {
    project
        .journal("request")
        .into_iter()
        .filter(|request| request["purpose"]["round"].is_u64())
        .collect()
}

fn traced(project: &Project, yaml: &str, flags: &[&str]) -> Vec<String> {
    let trace = project.write("trace", "");
    project
        .run_with(
            &format!(
                "lab: scripted\n{}",
                yaml.replace("TRACE", &format!("--trace, {}", trace.display()))
            ),
            flags,
        )
        .verdicts(&["clean"]);
    project.read("trace").lines().map(str::to_owned).collect()
}

fn prompts(trace: &[String]) -> Vec<String> {
    let bodies = trace.iter().filter_map(|line| line.strip_prefix("POST /v1/chat/completions "));
    bodies
        .map(|body| {
            serde_json::from_str::<Value>(body).unwrap()["messages"][0]["content"]
                .as_str()
                .unwrap()
                .to_owned()
        })
        .collect()
}

#[test]
fn only_the_bytes_that_were_asked_for_are_sent() {
    let project = Project::new();
    project.write("raw.txt", "{{ not a template }}");
    let steps = "args: [TRACE]
steps:
  - send: {chat: {prompt: hi, schema: {type: string}, stream: true, body: {say: '\"x\"', temperature: 0.5}}}
  - wait: 300ms
  - send: {file: {path: /echo, body_file: raw.txt}}
  - send: {text: {path: /echo, body: \"{{ '{{' }} x }}\"}}
  - send: {get: {path: /env}}";
    let trace = traced(&project, steps, &[]);
    let after_ready: Vec<_> =
        trace.iter().skip_while(|line| *line != "GET /v1/models").skip(1).collect();
    let chat = json!({
        "model": "scripted", "temperature": 0.5, "messages": [{"role": "user", "content": "hi"}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "string"}}},
        "stream": true, "say": "\"x\"",
    });
    assert_eq!(
        after_ready,
        [
            &format!("POST /v1/chat/completions {chat}"),
            "POST /echo {{ not a template }}",
            "POST /echo {{ x }}",
            "GET /env",
            // Only after the last step.
            "GET /health"
        ]
    );
}

#[test]
fn seeded_prompts_are_exact_distinct_and_repeatable() {
    let project = Project::new();
    let steps = "args: [TRACE]\nsteps: [{rounds: 3, send: {a: {prompt: {tokens: 40}}}}]";
    let trace = traced(&project, steps, &["--seed", "7"]);
    let first = prompts(&trace);
    assert!(
        first.iter().all(|prompt| prompt.split(' ').count() == 40)
            && first[0] != first[1]
            && first.len() == 3
    );
    assert_eq!(first, prompts(&traced(&project, steps, &["--seed", "7"])));
    assert_ne!(first, prompts(&traced(&project, steps, &["--seed", "8"])));
    // The engine that ran the steps was asked for no tokens.
    let last_start = trace.iter().rposition(|line| line == "GET /v1/models").unwrap();
    assert!(trace[last_start..].iter().all(|line| !line.contains("/tokenize")));

    let by_letters = prompts(&traced(&project, &steps.replace("TRACE", "TRACE, --letters"), &[]));
    assert_eq!(
        by_letters.iter().map(|prompt| prompt.len().div_ceil(3)).collect::<Vec<_>>(),
        [40; 3]
    );
}

#[test]
fn requests_wait_for_their_time() {
    let project = Project::new();
    let ran = project.run(
        "steps:
  - send:
      slow: {prompt: hi, stream: true, body: {delay: 0.3}}
      follower: {prompt: hi, after: {first_token: slow}}
      late: {prompt: hi, after: 200ms}
      paced: {prompt: hi, rate: 10/s, count: 4}
      lanes: {prompt: hi, concurrency: 2, count: 6, body: {delay: 0.05}}",
    );
    ran.verdicts(&["clean"]);
    let all = exchanges(&project);
    let times = |name: &str, field: &str| {
        all.iter()
            .filter(|e| e["name"] == name)
            .map(|e| e[field].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    let ready = project.journal("start")[0]["ready"].as_u64().unwrap();
    // The frame that only names the role is no token.
    assert!(times("slow", "first_token")[0] >= times("slow", "sent")[0] + 300_000);
    assert!(times("follower", "sent")[0] >= times("slow", "first_token")[0]);
    assert!(times("late", "sent")[0] >= ready + 200_000);
    assert!(times("paced", "sent").into_iter().max().unwrap() >= ready + 300_000);
    let lanes: Vec<_> = times("lanes", "sent").into_iter().zip(times("lanes", "ended")).collect();
    let in_flight =
        |at: u64| lanes.iter().filter(|(sent, ended)| (*sent..*ended).contains(&at)).count();
    assert_eq!((lanes.len(), lanes.iter().map(|(sent, _)| in_flight(*sent)).max()), (6, Some(2)));
}

#[test]
fn a_duration_sustains_load_or_repeats_rounds() {
    let project = Project::new();
    let ran = project.run("steps: [{duration: 2s, send: {a: {prompt: hi, concurrency: 2}}}, {duration: 2s, send: {b: {prompt: hi}}}]");
    ran.verdicts(&["clean"]);
    let all = exchanges(&project);
    let rounds = |name: &str| {
        all.iter()
            .filter(|e| e["name"] == name)
            .map(|e| e["purpose"]["round"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert!(rounds("a").len() > 2 && rounds("a").iter().all(|round| *round == 0));
    assert_eq!(rounds("b")[..2], [1, 2]);
}

#[test]
fn a_planned_disconnect_reaches_the_engine_and_is_exempt() {
    Project::new()
        .run(
            "steps:
  - send: {a: {prompt: hi, stream: true, disconnect: 1s, body: {fault: drip}}}
  - wait: 2s
checks: {noticed: {log: client went away, equals: 1}}",
        )
        .verdicts(&["clean"]);
}

#[test]
fn restart_keeps_state_and_repeat_renews_it() {
    Project::new()
        .run(
            "repeat: 2
setup: [[sh, -c, 'echo made >> \"{{ state }}/notes\"']]
steps:
  - {name: cold, send: {a: {prompt: hi}}}
  - {name: again, restart: {}}
  - {name: each, rounds: 3, fresh: true, send: {b: {prompt: hi, body: {say: '{n}'}}}}
  - {name: read, exec: [cat, notes]}
checks:
  cold-start: {log: listening, step: cold, equals: 1}
  warm-start: {log: listening, step: again, equals: 1}
  fresh-starts: {log: listening, step: each, equals: 3}
  always-first: {request: b, equals: 1}
  state: {exec: read, equals: made}",
        )
        .verdicts(&["clean"]);
}

#[test]
fn signals_reach_the_engine() {
    let project = Project::new();
    let paused = "steps: [{signal: SIGSTOP}, {timeout: 500ms, send: {a: {prompt: hi}}}, {signal: SIGCONT}, {send: {b: {prompt: hi}}}]";
    assert_eq!(project.run(paused).fails(&["responsive"]).result(0)["failed"][0]["hits"], 1);
    project.run("steps: [{signal: SIGABRT}]").fails(&["survives"]).says("killed by SIGABRT");
}

#[test]
fn probes_need_no_server_and_have_their_own_env_and_timeout() {
    let project = Project::new();
    let probe = |step: &str| {
        project.run_with(&format!("lab: {{api: openai, serve: ['false']}}\nenv: {{A: 1.10}}\nsteps: [{{name: p, {step}}}]"), &[])
    };
    probe("exec: [sh, -c, 'test \"$A $B $0\" = \"1.10 off 007\"', 007], env: {B: off}")
        .verdicts(&["clean"]);
    probe("exec: [sh, -c, 'echo why >&2; exit 3'], rounds: 2")
        .fails(&["exec-ok"])
        .says("exited with status 3\\nwhy");
    probe("exec: [sleep, '600'], timeout: 200ms").fails(&["exec-ok"]).says("timed out");
    probe("exec: [no-such-probe]").verdicts(&["error"]);
}

#[test]
fn matrix_set_and_per_step_variants() {
    let project = Project::new();
    let yaml = "lab: scripted
matrix: {n: [1, 2]}
variants: {plain: {}, faulty: {expect: {fails: [status-ok]}}}
steps:
  - {rounds: '{{ n }}', send: {a: {prompt: hi}}}
  - {variants: [faulty], send: {b: {prompt: hi, body: {fault: http-400}}}}";
    let all = project.run_with(yaml, &[]);
    all.verdicts(&["clean", "clean", "reproduced", "reproduced"]);
    assert_eq!(
        (all.result(1)["variant"].as_str(), all.result(1)["trials"].as_u64()),
        (Some("plain[n=2]"), Some(2))
    );
    assert_eq!(
        project
            .run_with(yaml, &["--set", "n=5", "--variant", "plain"])
            .verdicts(&["clean"])
            .result(0)["trials"],
        5
    );
}

#[test]
fn an_engine_inherits_little_and_secrets_are_never_stored() {
    let project = Project::new();
    project.write(
        "s.yaml",
        "lab: scripted
env: {KEY: '{{ secret.MY_KEY }}'}
steps:
  - send:
      env: {path: /env}
      echo: {path: /echo, headers: {Authorization: 'Bearer {{ secret.MY_KEY }}'}, body: {key: '{{ secret.MY_KEY }}'}}
  - exec: [sh, -c, 'test ${#KEY} = 13 && echo $KEY']
checks:
  not-inherited: {request: env, json: $.UNRELATED, exists: false}
  sent: {request: echo, json: $.headers.authorization, matches: '^Bearer .. secret.MY_KEY'}",
    );
    project.reprolab(&["run", "s.yaml"]).exits(2).says("the secret MY_KEY is not set");
    let ran = Ran::from(
        project
            .command(&["run", "s.yaml", "--json"])
            .env("MY_KEY", "hunter2-sesam")
            .env("UNRELATED", "1")
            .output()
            .unwrap(),
    );
    ran.verdicts(&["clean"]);
    for file in walkdir::WalkDir::new(project.path("artifacts")).into_iter().flatten() {
        assert!(!project.read(file.path()).contains("hunter2"), "{}", file.path().display());
    }
}

#[test]
fn under_url_nothing_is_started_and_logs_are_unobserved() {
    let project = Project::new();
    let server = project.serve();
    let run = |rest: &str| {
        project.run_with(
            &format!("lab: llama-cpp-cpu\nmodel: smollm2-135m-q8\n{rest}"),
            &["--url", &server.url],
        )
    };
    let steps = "steps: [{send: {a: {prompt: {tokens: 9}}}}]\n";
    run(&format!("{steps}checks: {{c: {{request: a, same_as: solo}}}}")).verdicts(&["clean"]);
    run(&format!("{steps}checks: {{c: {{log: oops, equals: 0}}}}"))
        .verdicts(&["inconclusive"])
        .says("gives no log");
    run("steps: [{restart: {}}]").exits(2).says("--url can't");
    assert!(!project.path(".cache/models").exists());
}
