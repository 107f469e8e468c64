//! What a scenario carries from step to step, sends from files, and runs beside the engine.

use serde_json::{Value, json};

use crate::support::{Project, lacks_docker, python};

/// Bundles the last run, and runs it again in both ways.
#[track_caller]
fn travels(project: &Project, verdicts: &[&str]) {
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    project.reprolab(&["replay", "b.zip", "--trust", "--json"]).verdicts(verdicts);
    let ran = project.repro_sh(&[], &[]);
    ran.exits(0);
}

const TWO_TURNS: &str = r#"
steps:
  - send:
      first:
        prompt: Hi
        body: {say: "I said {{ '{{' }} port }}", fault: FAULT}
        save: {turn: "$.choices[0].message", id: "$.choices[0].finish_reason", count: $.usage.completion_tokens}
  - send:
      second: {path: "/echo?of={{ id }}", body: {history: ["{{ turn }}"], count: "{{ count }}", text: "of {{ count }}"}}
      unrelated: {prompt: Hi}
  - {name: probe, exec: [echo, "{{ id }}"]}
checks:
  carried: {request: second, json: $.body, matches: '"role":"assistant","content":"I said .. port .."}],"count":\d+,"text":"of \d+"'}
  probed: {exec: probe, matches: '^[\w-]+$'}
"#;

#[test]
fn a_saved_value_keeps_its_type_and_its_braces() {
    let project = Project::new();
    project.run(&TWO_TURNS.replace("FAULT", "null")).verdicts(&["clean"]);
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    project.reprolab(&["replay", "b.zip", "--trust", "--json"]).verdicts(&["clean"]);
}

#[test]
fn repro_sh_sends_the_live_value_and_not_the_recorded_one() {
    let project = Project::new();
    let yaml = r#"
setup: [[sh, -c, "od -An -N8 -tx8 /dev/urandom | tr -d ' \n' >id"]]
lab: {api: openai, serve: [sh, -c, 'exec "$0" "$1" "$2" --name "$(cat id)" --trace "$3"', PYTHON, "{{ here }}/labs/server.py", "{{ port }}", TRACE]}
steps:
  - send: {list: {path: /v1/models, save: {name: "$.data[0].id"}}}
  - send: {use: {path: /echo, body: {name: "{{ name }}"}}}"#;
    let trace = project.write("marks/trace", "").display().to_string();
    project
        .run_with(&yaml.replace("PYTHON", python()).replace("TRACE", &trace), &[])
        .verdicts(&["clean"]);
    let sent = || {
        project.read("marks/trace").lines().rfind(|line| line.contains("/echo")).unwrap().to_owned()
    };
    let recorded = sent();
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    let ran = project.repro_sh(&[], &[]);
    let live = ran
        .stdout
        .lines()
        .find(|line| line.contains("use: 200"))
        .unwrap_or_else(|| panic!("{ran}"));
    assert!(!live.contains(recorded.split('"').nth(3).unwrap()), "{recorded}\n{ran}");
}

#[test]
fn what_needs_a_value_that_never_came_is_unobserved() {
    let project = Project::new();
    let ran = project.run(&TWO_TURNS.replace("FAULT", "null").replace("finish_reason", "nothing"));
    ran.verdicts(&["inconclusive"])
        .says("`second` was not sent, since no reply gave a value for `id`");
    let names: Vec<Value> =
        project.journal("request").iter().map(|it| it["name"].clone()).collect();
    assert_eq!(names, ["first", "unrelated"]);
    assert!(project.journal("exec").is_empty());
    project.run(&TWO_TURNS.replace("FAULT", "http-500")).fails(&["status-ok"]);
}

#[test]
fn a_saved_name_is_refused_where_it_has_no_value() {
    let project = Project::new();
    let first = "first: {prompt: Hi, save: {id: $.id}}";
    for (yaml, cause) in [
        (
            format!("steps: [{{send: {{{first}, second: {{prompt: '{{{{ id }}}}'}}}}}}]"),
            "used before a step",
        ),
        (format!("args: ['{{{{ id }}}}']\nsteps: [{{send: {{{first}}}}}]"), "only a later step"),
        (format!("vars: {{id: 1}}\nsteps: [{{send: {{{first}}}}}]"), "is a variable"),
        (format!("steps: [{{send: {{{}}}}}]", first.replace("$.id", "id")), "invalid JSONPath"),
    ] {
        project.run(&yaml).exits(2).says(cause);
    }
}

#[test]
fn files_go_into_bodies_and_forms_and_travel() {
    let project = Project::new();
    project.write("a clip.png", b"\x89PNG");
    let yaml = r#"
steps:
  - send:
      inline: {path: /echo, body: {data: "{{ base64:a clip.png }}", url: "{{ data_url:a clip.png }}"}}
      upload: {path: /echo, form: {n: 2, tag: [a, b], file: {file: a clip.png}}}
checks:
  inline: {request: inline, json: $.body, equals: '{"data":"iVBORw==","url":"data:image/png;base64,iVBORw=="}'}
  upload: {request: upload, json: $.body, matches: '(?s)name="n"\r\n\r\n2\r\n.*"tag".*"tag".*filename="a clip.png"\r\nContent-Type: image/png\r\n\r\n.PNG\r\n--\S+--'}
  kind: {request: upload, json: "$.headers['content-type']", matches: multipart/form-data; boundary=}"#;
    project.run(yaml).verdicts(&["clean"]);
    std::fs::remove_file(project.path("a clip.png")).unwrap();
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    project
        .reprolab(&["replay", "b.zip", "--trust", "--json"])
        .verdicts(&["clean"])
        .says("attached in a step");
    project.run(yaml).exits(2).says("a clip.png is no file");
}

#[test]
fn other_models_and_written_files_reach_the_engine_and_travel() {
    let project = Project::new();
    let draft = project.write("weights/draft.gguf", "draft");
    let yaml = format!(
        r#"models: {{draft: {{url: "file://{}"}}}}
files: {{conf/list.ini: "draft = {{{{ models.draft }}}}"}}
steps: [{{name: read, exec: [sh, -c, 'cat "$(cut -d" " -f3 conf/list.ini)"']}}]
checks: {{is-there: {{exec: read, equals: draft}}}}"#,
        draft.display()
    );
    project.run(&yaml).verdicts(&["clean"]);
    let recorded = &project.journal("other_model")[0];
    assert_eq!((&recorded[0], &recorded[1]["bytes"]), (&json!("draft"), &json!(5)));
    travels(&project, &["clean"]);
}

fn beside(lab: &str, python: &str, body: &str) -> String {
    format!(
        r#"lab: {lab}
services:
  other: {{run: [{python}, "{{{{ here }}}}/labs/server.py", "{{{{ services.other.port }}}}", --host, "{{{{ host }}}}"]}}
steps:
  - send: {{own: {{prompt: Hi, body: {{log: at the engine}}}}, aside: {{prompt: Hi, via: other, body: {body}}}}}
checks:
  its-log: {{service: other, matches: at the service, not_matches: at the engine}}
  engines-log: {{log: at the service, equals: 0}}"#
    )
}

#[test]
fn a_service_has_its_own_port_log_and_fate() {
    let project = Project::new();
    let run = |body| project.run_with(&beside("scripted", python(), body), &[]);
    run("{log: at the service}").verdicts(&["clean"]);
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    project.reprolab(&["replay", "b.zip", "--trust", "--json"]).verdicts(&["clean"]);
    project.repro_sh(&[], &[]).says("aside: 200");
    run("{log: at the service, fault: crash}")
        .verdicts(&["regressed"])
        .says("its service `other` was killed by SIGSEGV");
    project
        .run_with(&beside("scripted", "'false'", "{}"), &[])
        .verdicts(&["error"])
        .says("the service other exited");
}

#[test]
fn a_service_is_reached_in_a_container() {
    if !lacks_docker() {
        Project::new()
            .run_with(&beside("contained", "python3", "{log: at the service}"), &[])
            .verdicts(&["clean"]);
    }
}

#[test]
fn generated_prompts_are_sent_again_or_share_their_start() {
    for args in ["[]", "[--letters]"] {
        let project = Project::new();
        let request =
            |prompt| format!("{{prompt: {prompt}, count: 2, body: {{say: '{{prompt}}'}}}}");
        let trace = project.write("trace", "");
        let sends = [
            ("a", "{tokens: 30}"),
            ("b", "{tokens: 30, from: a}"),
            ("c", "{tokens: 30, from: a, shared: 20}"),
            ("d", "{tokens: 30, shared: 20}"),
        ];
        let steps = sends
            .map(|(name, prompt)| format!("{{send: {{{name}: {}}}}}", request(prompt)))
            .join(", ");
        let args = args.replace('[', &format!("[--trace, {}, ", trace.display()));
        project.run(&format!("args: {args}\nsteps: [{steps}]")).verdicts(&["clean"]);
        let trace = project.read("trace");
        let bodies =
            trace.lines().filter_map(|line| line.strip_prefix("POST /v1/chat/completions "));
        let mut texts: Vec<String> = bodies
            .map(|it| it.parse::<Value>().unwrap()["messages"][0]["content"].to_string())
            .collect();
        texts.chunks_mut(2).for_each(<[String]>::sort);
        let share = |a: usize, b: usize| texts[a] != texts[b] && texts[a][..40] == texts[b][..40];
        assert_eq!(texts[..2], texts[2..4]);
        assert!(share(0, 4) && share(1, 5) && share(6, 7) && !share(0, 1), "{texts:#?}");
    }
}

#[test]
fn checks_read_headers_every_request_probes_and_earlier_requests() {
    let yaml = r#"
steps:
  - send: {early: {prompt: Hi, body: {say: one two}}}
  - send: {late: {prompt: Hi, body: {say: one two three four five six}}}
  - {name: text, exec: [echo, one two]}
  - {name: data, exec: [echo, '{"words": ["one two"]}']}
checks:
  typed: {request: "*", header: content-TYPE, matches: json}
  no-origin: {request: early, header: Access-Control-Allow-Origin, exists: false}
  has-origin: {request: early, header: Access-Control-Allow-Origin, exists: true}
  all-count: {request: "*", matches: ^one}
  all-short: {request: "*", not_matches: six}
  like-probe: {request: early, same_as: {exec: text}}
  unlike-probe: {exec: text, same_as: {request: late}}
  like-data: {request: early, same_as: {exec: data, json: "$.words[0]"}}
  grows: {request: late, json: $.usage.completion_tokens, at_least: {request: early, times: 2}}
  stays: {request: late, json: $.usage.completion_tokens, at_most: {request: early, times: 1.2}}"#;
    Project::new()
        .run(yaml)
        .fails(&["has-origin", "all-short", "unlike-probe", "stays"])
        .says("of `early`");
}
