//! `reprolab new`.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// The plan of the scenario that `new` writes from these flags.
#[track_caller]
pub fn plan(project: &Project, flags: &[&str]) -> Value {
    project.reprolab(&[&["new", "--force"], flags].concat()).exits(0);
    let checked = project.reprolab(&["check", "scenario.yaml", "--json"]);
    checked.exits(0).json()["scenarios"][0]["variants"][0].clone()
}

/// What the scripted server receives, in order, when the scenario is run.
#[track_caller]
fn received(project: &Project, flags: &[&str]) -> Vec<String> {
    let trace = project.write("trace", "");
    project.reprolab(&[&["new", "--force", "--lab", "scripted"], flags].concat()).exits(0);
    let traced = format!("{}args: [--trace, {}]\n", project.read("scenario.yaml"), trace.display());
    project.run_with(&traced, &[]).verdicts(&["clean"]);
    project
        .read("trace")
        .lines()
        .filter_map(|line| line.strip_prefix("POST "))
        .map(Into::into)
        .collect()
}

#[test]
fn the_starter_is_valid_also_with_its_examples_switched_on() {
    let project = Project::new();
    project.reprolab(&["new", "my bug"]).exits(0).says("reprolab run 'my bug'");
    project.reprolab(&["check", "my bug"]).exits(0).says("1 variant");
    let starter = project.read("my bug/scenario.yaml");
    let switched =
        starter.replace("# limits", "limits").replace("# broken", "broken").replace("#   ", "  ");
    project.write("on.yaml", switched);
    project.reprolab(&["check", "on.yaml"]).exits(0).says("2 variants").says("memory_max 2G");
}

#[test]
fn a_file_is_replaced_only_on_request_and_only_by_a_valid_one() {
    let project = Project::new();
    project.write("scenario.yaml", "mine");
    project.reprolab(&["new"]).exits(2).says("--force");
    project.reprolab(&["new", "--force", "--fails", "survies"]).exits(2).says("`survives`");
    assert_eq!(project.read("scenario.yaml"), "mine");
    project.reprolab(&["new", "--force"]).exits(0);
    assert!(project.read("scenario.yaml").contains("variants:"));
}

#[test]
fn a_pasted_crash_is_reproduced() {
    let project = Project::new();
    let curl = r#"curl localhost:1/v1/chat/completions --json '{"messages": [{"content": "Hi"}],
        "fault": "crash", "log": "about to fall"}'"#;
    let expected = ["--fails", "survives=SIGSEGV", "--fails-with-log", "about to"];
    project
        .reprolab(
            &[&["new", "bug", "--lab", "scripted", "--from-curl", curl], &expected[..]].concat(),
        )
        .exits(0);
    project.reprolab(&["run", "bug", "--json"]).exits(0).verdicts(&["reproduced"]);
}

#[test]
fn a_scenario_that_lacks_a_request_runs_only_once_it_is_given() {
    let project = Project::new();
    project.write("issue.md", "curl h/echo -d 1\nwget localhost:8080/echo");
    let ran = project.reprolab(&["new", "bug", "--lab", "scripted", "--from", "issue.md"]);
    ran.exits(0).says("reprolab run bug --set request_on_line_2=");
    project.reprolab(&["run", "bug"]).exits(2).says("`request_on_line_2` has no value");
    let given = "request_on_line_2={path: /echo, body: {n: 2}}";
    project.reprolab(&["run", "bug", "--json", "--set", given]).verdicts(&["clean"]);
}

#[test]
fn the_server_receives_what_curl_would_have_sent() {
    let project = Project::new();
    project.write("body.json", "{\"prompt\":\r\n \"{{ user }} {{{ $HOME\"}\n");
    let long = format!("{{\"prompt\":\"{}{{{{\"}}", "long ".repeat(20_000));
    project.write("long.json", &long);
    project.write("binary", b"a\xffb");
    project.write(
        "paste.txt",
        "curl h/echo -d @body.json\r\ncurl 'h/echo' -d '{\"n\": 1, \"n\": 2}'\r\ncurl h/echo -d a=1 -d b=2\r\n\
         curl h/echo --json @long.json\r\ncurl h/echo --data-binary @binary\r\n",
    );
    let bodies = [
        r#"{"prompt":"{{ user }} {{{ $HOME"}"#,
        r#"{"n": 1, "n": 2}"#,
        "a=1&b=2",
        &long,
        "a\u{fffd}b",
    ];
    assert_eq!(
        received(&project, &["--from-curl", "paste.txt"]),
        bodies.map(|body| format!("/echo {body}"))
    );
    assert!(project.read("scenario.yaml").len() < 2000);
}

#[test]
fn a_browser_s_copy_is_read_from_stdin() {
    let project = Project::new();
    let paste = "curl ^\"http://127.0.0.1:8080/completion^\" ^\r\n  -H ^\"Accept: */*^\" ^\r\n  \
        -H ^\"Content-Type: application/json^\" ^\r\n  -H ^\"sec-ch-ua: ^\\^\"Chromium^\\^\";v=^\\^\"140^\\^\"^\" ^\r\n  \
        --data-raw ^\"^{^\\^\"prompt^\\^\":^\\^\"a^\\^\\nb ^& c^\\^\"^}^\"";
    let mut child =
        project.command(&["new", "--from-curl", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(paste.as_bytes()).unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(0);
    let checked = project.reprolab(&["check", "scenario.yaml", "--json"]).json();
    assert_eq!(
        checked["scenarios"][0]["variants"][0]["steps"][0]["send"]["completion"],
        json!({"path": "/completion", "body": {"prompt": "a\nb & c"}})
    );
}

#[test]
fn keys_become_secrets() {
    let project = Project::new();
    let token = format!("hf_{}", "hunter".repeat(6));
    let curl = format!(
        r#"curl 'h/echo?n=1&api_key=hunter2' -H 'Authorization: Bearer hunter1' -b 'id=hunter3' \
            -H "X-Api-Key: $MINE" --json '{{"api_key": "hunter4", "prompt": "I use {token}"}}'
        curl http://me:hunter5@h/echo
        curl h/echo -H 'Authorization: Bearer no-key'"#
    );
    let server =
        "LLAMA_API_KEY=hunter1 llama-server -m x.gguf --api-key=hunter1 --hf-token hunter6";
    let ran = project
        .reprolab(&["new", "--from-curl", &curl, "--server", server, "--model", "tiny-dense"]);
    ran.exits(0).says("export LLAMA_API_KEY=").says("export MINE=").says("export BASIC_AUTH=");
    let written = project.read("scenario.yaml");
    assert!(!written.contains("hunter") && !ran.to_string().contains("hunter"), "{written}\n{ran}");
    assert_eq!(written.matches("{{ secret.LLAMA_API_KEY }}").count(), 3, "{written}");
    assert!(written.contains("Bearer no-key"), "{written}");
}

#[test]
fn nothing_that_is_pasted_is_run() {
    let project = Project::new();
    for curl in ["curl h/p -d \"$(touch ran)\"", "curl h/p -d `touch ran`"] {
        project
            .reprolab(&["new", "--from-curl", curl])
            .exits(2)
            .says("nothing that is pasted is run");
    }
    let server = "touch ran; LD_PRELOAD=x.so llama-server -c 8 && touch ran";
    let curl = "touch ran && curl h/p -o ran | touch ran > ran";
    let plan = plan(&project, &["--from-curl", curl, "--server", server, "--model", "tiny-dense"]);
    assert_eq!(
        (&plan["args"], &plan["env"]),
        (&json!(["-c", "8"]), &json!({"GGML_DISABLE_VULKAN": "1"}))
    );
    assert!(!project.path("ran").exists() && !project.read("scenario.yaml").contains("touch"));
}

#[test]
fn a_llama_server_command_gives_lab_model_and_args() {
    let project = Project::new();
    let (model, template) =
        (project.write("my models/m.gguf", ""), project.write("chat.jinja", ""));
    let server = "$ export GGML_X=1\n$ A=b ./build/bin/llama-server -m 'my models/m.gguf' --host 0.0.0.0 \\\n\
        --port=8080 -c 0512 --temp 0.70 -fa on --chat-template-file chat.jinja 2>&1 | tee log";
    let plan =
        plan(&project, &["--server", server, "--source", "git:https://example.com/l.git#1234e56"]);
    assert_eq!(plan["lab_name"], "llama-cpp-cpu");
    assert_eq!(plan["source"], json!({"git": "https://example.com/l.git", "rev": "1234e56"}));
    assert_eq!(plan["model"], json!({"path": model}));
    assert_eq!(
        plan["args"],
        json!(["-c", "0512", "--temp", "0.70", "-fa", "on", "--chat-template-file", template])
    );
    assert_eq!(plan["env"], json!({"GGML_DISABLE_VULKAN": "1", "GGML_X": "1", "A": "b"}));
}

#[test]
fn a_vllm_command_keeps_the_name_that_requests_ask_for() {
    let project = Project::new();
    let servers = [
        "vllm serve org/m --port 8000 --max-model-len 64",
        "python3 -m vllm.entrypoints.openai.api_server --model=org/m --max-model-len 64",
        "docker run --rm -p 8000:8000 vllm/vllm-openai:latest --model org/m --max-model-len 64",
    ];
    for server in servers {
        let plan = plan(&project, &["--server", server]);
        assert_eq!((&plan["lab_name"], &plan["model"]), (&json!("vllm"), &json!({"hf": "org/m"})));
        assert_eq!(plan["args"], json!(["--max-model-len", "64", "--served-model-name", "org/m"]));
    }
    let plan = plan(
        &project,
        &["--server", servers[0], "--source", "pypi:vllm==0.30.0", "--model", "hf:a/b"],
    );
    assert_eq!((&plan["lab_name"], &plan["model"]), (&json!("vllm-cpu"), &json!({"hf": "a/b"})));
}

#[test]
fn a_log_without_times_is_sent_in_order() {
    let project = Project::new();
    let chat = r#"{"messages":[{"content":"Hi"}]}"#;
    let lines = [
        chat.to_owned(),
        r#"{"custom_id": "batch", "method": "POST", "url": "/echo", "body": {"n": 2}}"#.into(),
        r#"{"request": {"url": "http://h/echo", "body": "{\"n\": 3}"}, "response": {}}"#.into(),
    ];
    project.write("log.jsonl", format!("\u{feff}{}\n", lines.join("\r\n\r\n")));
    let expected =
        [&format!("/v1/chat/completions {chat}"), r#"/echo {"n":2}"#, r#"/echo {"n":3}"#];
    assert_eq!(received(&project, &["--from-jsonl", "log.jsonl"]), expected);
}

#[test]
fn a_log_with_times_keeps_its_pace() {
    let project = Project::new();
    let times = [
        ["1767225600", "1767225600.25"],
        ["1767225600000", "1767225600250"],
        [r#""2026-01-01T01:00:00+01:00""#, r#""2026-01-01 00:00:00,250""#],
    ];
    for pair in times {
        project.write(
            "log.jsonl",
            pair.map(|time| format!("{{\"ts\": {time}, \"prompt\": \"Hi\"}}\n")).concat(),
        );
        let request = json!({"path": "/v1/completions", "body": {"prompt": "Hi"}});
        let mut later = request.clone();
        later["after"] = "250ms".into();
        let plan = plan(&project, &["--from-jsonl", "log.jsonl"]);
        assert_eq!(
            plan["steps"][0]["send"],
            json!({"completions": request, "completions-2": later})
        );
    }
}

#[test]
fn bad_input_names_its_cause_and_writes_nothing() {
    let (project, elsewhere) = (Project::new(), Project::new());
    let outside = format!("curl h/p -d @{}", elsewhere.write("private.json", "{}").display());
    project.write("cut.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"b");
    project.write("other.jsonl", "{\"level\": \"info\"}");
    let cases = [
        ("--from-curl", "curl h/p \\\n -d '{\"a\": 1}", "line 2: a quote opens here"),
        ("--from-curl", "curl h/p -d {\"a\": 1}", "check its quotes"),
        ("--from-curl", "curl h/p --haeder 'A: b'", "did you mean `--header`?"),
        ("--from-curl", "curl h/p -F file=@a.wav", "there is no file a.wav"),
        ("--from-curl", "curl h/p -T a.wav", "can't be converted"),
        ("--from-curl", "curl h/p -d @gone.json", "there is no file gone.json"),
        ("--from-curl", &outside, "outside the current folder"),
        ("--from-curl", "curl h/p -d \"$BODY\"", "$BODY has no value"),
        ("--from-curl", "curl $URL", "a shell variable that has no value"),
        ("--from-curl", "wget h/p", "has no curl command"),
        ("--from-jsonl", "cut.jsonl", "cut.jsonl, line 2"),
        ("--from-jsonl", "other.jsonl", "no request was found"),
        ("--server", "ollama serve", "llama-server"),
        (
            "--server",
            r".\llama-server.exe -m C:\models\m.gguf",
            r"C:\models\m.gguf is not on this machine",
        ),
        ("--source", "codna:llama.cpp=1", "did you mean `conda`?"),
        ("--source", "conda:llama.cpp", "needs a version"),
        ("--model", "smollm2-135m-q4", "did you mean `smollm2-135m-q8`?"),
    ];
    for (flag, value, cause) in cases {
        project.reprolab(&["new", "deep/bug", flag, value]).exits(2).says(cause).says("hint: ");
        assert!(!project.path("deep").exists(), "{value}");
    }
}
