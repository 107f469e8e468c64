//! issue.md has all that it takes to repeat the failure.

use std::process::Command;

use super::bundle;
use crate::support::Project;

fn draft(project: &Project) -> String {
    bundle(project, &[]).exits(0);
    let unzip = Command::new("unzip").args(["-qo", "b.zip"]).current_dir(project.path("")).status();
    assert!(unzip.unwrap().success());
    project.read("b/issue.md")
}

#[test]
fn a_drafts_own_commands_send_all_that_led_to_the_failure() {
    let project = Project::new();
    let trace = project.path("trace");
    let long = "it's long ".repeat(500);
    let steps = format!(
        "steps:
  - {{rounds: 2, send: {{first: {{prompt: \"{long}\", body: {{fault: http-500, since: 4}}}}}}}}
  - send: {{second: {{prompt: Two, body: {{fault: http-500, since: 4, delay: 0.5}}}}, third: {{prompt: $HOME, after: 200ms}}}}
  - send: {{last: {{prompt: Three, body: {{fault: http-500, since: 4}}}}}}
  - send: {{later: {{prompt: Four}}}}"
    );
    project.run(&format!("args: [--trace={}]\n{steps}", trace.display())).fails(&["status-ok"]);
    let sent = |file: &str| -> Vec<String> {
        let lines = project.read(file);
        lines.lines().filter(|line| line.starts_with("POST")).map(str::to_owned).collect()
    };
    let draft = draft(&project);
    assert!(
        draft.contains("wanted: a whole reply") && draft.contains("got:    HTTP 500"),
        "{draft}"
    );

    let server = project.serve_with(&["0", "--trace", project.path("again").to_str().unwrap()]);
    let commands = draft.split("```shell\n").last().unwrap().split("```").next().unwrap();
    let commands = commands.replace("http://127.0.0.1:8080/v1", &server.url);
    let ran = Command::new("sh").args(["-c", &commands]).current_dir(project.path("b")).output();
    assert!(String::from_utf8(ran.unwrap().stdout).unwrap().ends_with("\"scripted refusal\"}}"));
    assert_eq!(sent("again"), sent("trace")[..5]);
}

#[test]
fn a_draft_has_the_stack_the_version_the_hung_requests_and_the_kept_files() {
    let project = Project::new();
    let scenario = "
lab: {extends: scripted, print_version: [echo, build 7 (abc123)], keep_on_failure: [trace]}
args: [--trace=trace, --log-requests]
steps: [{timeout: 300ms, send: {a: {prompt: hi, body: {fault: hang}}, b: {prompt: hi, body: {fault: hang}}}}]";
    let run = project.run_with(scenario, &[]).fails(&["responsive"]).run_dir();
    assert!(project.read(format!("{run}/s/default/kept/repeat-1/trace")).contains("POST"));
    let draft = draft(&project);
    for wanted in [
        "build 7 (abc123)",
        "complete (labs/server.py:",
        "- `b (POST",
        "default/kept",
        "its shutdown]\nasked to stop",
    ] {
        assert!(draft.contains(wanted), "no {wanted:?} in {draft}");
    }
    assert!(!draft.contains("GET /health"), "{draft}");
    assert!(project.read("b/run/s/default/kept/repeat-1/trace").contains("POST"));
}

#[test]
fn a_failed_write_leaves_the_old_file() {
    let project = Project::new();
    project.run("steps: [{send: {a: {prompt: hi}}}]").verdicts(&["clean"]);
    project.write("page.html", "old");
    let script = "trap '' XFSZ; ulimit -f 1; exec \"$0\" report latest -o page.html";
    let mut limited = Command::new("sh");
    let ran = limited.args(["-c", script, crate::support::BINARY]).current_dir(project.path(""));
    crate::support::Ran::from(ran.output().unwrap()).says("can't write page.html");
    assert_eq!(project.read("page.html"), "old");
}
