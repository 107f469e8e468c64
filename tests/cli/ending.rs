//! How an engine gets ready, and how it ends.

use crate::support::{Project, python};

fn ending_in(fault: &str) -> String {
    format!("steps: [{{send: {{a: {{prompt: hi, body: {{fault: {fault}}}}}}}}}]")
}

#[test]
fn an_engine_that_breaks_after_its_last_reply_does_not_survive() {
    let project = Project::new();
    for (set_up, fault, evidence) in [
        ("timeouts: {settle: 30s}", "die-later", "killed by SIGSEGV"),
        ("args: [--worker]", "kill-worker", "its process `sleep`"),
        ("", "wedge", "GET /health gave HTTP 503"),
        ("args: [--crash-on-term]", "null", "SIGSEGV while it was being stopped"),
    ] {
        project.run(&format!("{set_up}\n{}", ending_in(fault))).fails(&["survives"]).says(evidence);
    }
    project.run(&format!("args: [--worker]\n{}", ending_in("null"))).verdicts(&["clean"]);
}

#[test]
fn a_dead_server_under_a_live_launcher_does_not_survive() {
    let launcher = format!("{} {{{{ here }}}}/labs/server.py {{{{ port }}}}; sleep 600", python());
    let lab = format!("lab: {{extends: scripted, serve: [sh, -c, '{launcher}']}}");
    Project::new().run_with(&format!("{lab}\n{}", ending_in("crash")), &[]).fails(&["survives"]);
}

#[test]
fn a_fatal_line_fails_unless_the_prompt_had_it() {
    let (project, line) = (Project::new(), "==1==ERROR: AddressSanitizer: heap-use-after-free");
    let logging = |prompt: &str| {
        project.run(&format!(
            "steps: [{{send: {{a: {{prompt: '{prompt}', body: {{log: '{line}'}}}}}}}}]"
        ))
    };
    logging("hi").fails(&["no-fatal-log"]);
    let echo = format!("steps: [{{send: {{a: {{path: /echo, body: {{prompt: '{line}'}}}}}}}}]");
    project.run(&echo).verdicts(&["clean"]);
}

#[test]
fn a_stop_step_states_how_the_engine_must_end() {
    let project = Project::new();
    let stopping = |args: &str, stop: &str| {
        project.run(&format!("args: [{args}]\nsteps: [{{stop: {{{stop}}}}}]"))
    };
    stopping("", "").verdicts(&["clean"]);
    stopping("--never-ready", "during_start: true, after: 1s").verdicts(&["clean"]);
    stopping("", "status: 0").fails(&["stops"]).says("killed by SIGTERM after SIGTERM");
    stopping("--crash-on-term", "").fails(&["stops"]).says("SIGSEGV");
    stopping("--ignore-term", "within: 200ms").fails(&["stops"]).says("still running");
    stopping("", "during_start: true, after: 60s").verdicts(&["inconclusive"]);
}

#[test]
fn a_lab_names_its_ready_path_and_a_wrong_one_is_an_error() {
    let (project, rest) = (Project::new(), "args: [--health, /up]\ntimeouts: {start: 3s}");
    project.run(rest).verdicts(&["error"]).says("GET /health gave HTTP 404").says("ready: PATH");
    let lab = "lab: {extends: scripted, ready: /up}";
    project.run_with(&format!("{lab}\nargs: [--health, /up]"), &[]).verdicts(&["clean"]);
}

#[test]
fn a_compressed_reply_is_read() {
    let steps = "steps: [{send: {a: {prompt: hi, headers: {Accept-Encoding: gzip}}}}]";
    let check = "checks: {c: {request: a, matches: Hello}}";
    Project::new().run(&format!("{steps}\n{check}")).verdicts(&["clean"]);
}

#[test]
fn a_common_word_as_a_key_changes_no_verdict() {
    let project = Project::new();
    project.write(
        "s.yaml",
        "lab: scripted
steps: [{send: {a: {prompt: hi, headers: {Authorization: 'Bearer {{ secret.KEY }}'}, body: {log: bad token 4}}}}]
checks: {quiet: {log: bad token, equals: 0}}",
    );
    for key in ["token", "4", "quiet"] {
        let output = project.command(&["run", "s.yaml", "--json"]).env("KEY", key).output();
        crate::support::Ran::from(output.unwrap()).fails(&["quiet"]);
    }
}

#[test]
fn a_check_that_can_never_fail_is_refused() {
    let project = Project::new();
    for (check, hint) in [
        (r#"{log: "\bword\b", equals: 0}"#, "use single quotes"),
        ("{log: 'a$b', equals: 0}", "can never match"),
        (r#"{log: "^a\nb", equals: 0}"#, "line by line"),
    ] {
        project.run(&format!("checks: {{c: {check}}}")).exits(2).says(hint);
    }
}

#[test]
fn a_record_of_many_rounds_is_read_whole() {
    let steps =
        "steps: [{rounds: 600, send: {a: {prompt: hi, body: {fault: http-400, every: 200}}}}]";
    let result = Project::new().run(steps).fails(&["status-ok"]).result(0);
    assert_eq!((result["hits"].as_u64(), result["trials"].as_u64()), (Some(3), Some(600)));
}

#[test]
fn a_crash_under_a_probe_is_the_crash_alone() {
    let project = Project::new();
    let probing = |fault: &str, then: &str| {
        let body = format!(r#"{{"fault": "{fault}", "messages": [{{"content": "Hi"}}]}}"#);
        let script = format!(
            "curl -sf {{{{ host }}}}:{{{{ port }}}}/v1/chat/completions -d '{body}'; {then}"
        );
        let check = "checks: {own: {exec: p, matches: never}}";
        project.run(&format!(
            "steps: [{{name: p, exec: {}}}]\n{check}",
            serde_json::json!(["sh", "-c", script])
        ))
    };
    probing("crash", "exit 1").fails(&["survives"]);
    probing("die-later", "exit 1").fails(&["survives"]);
    probing("crash", "kill -SEGV $$").fails(&["survives", "exec-ok", "own"]);
    probing("http-400", "exit 1").fails(&["exec-ok", "own"]);
}
