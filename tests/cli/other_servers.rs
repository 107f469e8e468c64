//! What a lab can say about a server that is neither llama.cpp nor vLLM.

use crate::support::{Project, Ran};

const HI: &str = "steps: [send: {hi: {prompt: Hi, stream: true, body: {BODY}}}]";

fn run(project: &Project, lab: &str, body: &str) -> Ran {
    let steps = HI.replace("BODY", body);
    project.run_with(&format!("lab: {{extends: scripted, {lab}}}\n{steps}"), &[])
}

#[test]
fn commands_after_the_start_see_the_server_and_the_labs_files() {
    let project = Project::new();
    let copy = project.path("copy");
    let script =
        format!("curl -sf {{{{ host }}}}:$(cat port)/health && cp port {}", copy.display());
    let lab = format!("files: {{port: '{{{{ port }}}}'}}, after_start: [[sh, -c, '{script}']]");
    run(&project, &lab, "").verdicts(&["clean"]);
    assert_eq!(project.journal("scope")[0]["values"]["port"], project.read("copy"));

    std::fs::remove_file(&copy).unwrap();
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    let script = project.repro_sh(&[], &[]);
    assert!(copy.exists(), "{script}");
    assert!(project.read("b/issue.md").contains("in another shell"));
}

#[test]
fn a_failed_command_is_the_labs_error_unless_the_server_died_of_it() {
    let project = Project::new();
    run(&project, "after_start: [[sh, -c, 'echo no such model; exit 1']]", "")
        .verdicts(&["error"])
        .says("no such model");
    let request = r#"[curl, -s, "{{ host }}:{{ port }}/v1/chat/completions", -d, '{"fault": "crash", "messages": [{"content": "Hi"}]}']"#;
    run(&project, &format!("after_start: [{request}]"), "").fails(&["starts"]);
}

#[test]
fn a_known_quirk_excuses_itself_and_nothing_else() {
    let project = Project::new();
    run(&project, "omits_done: false", "fault: no-done").fails(&["stream-intact"]);
    run(&project, "omits_done: true", "fault: no-done").verdicts(&["clean"]);
    run(&project, "omits_done: true", "fault: cut").fails(&["stream-intact"]);
    run(&project, "ignored_keys: [stop]", "n: 2").fails(&["result-count"]);
    run(&project, "ignored_keys: [n]", "n: 2").verdicts(&["clean"]);
}
