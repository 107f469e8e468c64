//! Whole outputs, with stdout and stderr apart. `INSTA_UPDATE=always cargo test` rewrites them.

use crate::support::{Project, repository};

fn assert_output(name: &str, project: &Project, args: &[&str]) {
    let ran = project.reprolab(args).to_string().replace(&repository(""), "");
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"\d{8}-\d{6}-[0-9a-f]{4}", "[run]");
    settings.add_filter(r"took [\d.]+s", "took [time]");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, ran));
}

#[test]
fn commands_that_read_a_record() {
    let project = Project::new();
    let fixture = repository("tests/fixtures/record-1");
    assert_output("judge", &project, &["judge", &fixture]);
    assert_output("markdown", &project, &["report", &fixture, "--format", "md"]);
    assert_output("verify", &project, &["verify", &repository("tests/fixtures/bundle-v1.zip")]);
}

#[test]
fn help_and_a_plan() {
    let project = Project::new();
    assert_output("help", &project, &["--help"]);
    assert_output("check", &project, &["check", "ignore-eos"]);
}

#[test]
fn a_run_and_a_mistake() {
    let project = Project::new();
    let scenario = r#"
lab: scripted
vars: {say: Paris}
variants:
  stock: {}
  broken: {vars: {say: Rome}, expect: {fails: [capital]}}
steps: [{name: ask, send: {q: {prompt: France, body: {say: "{{ say }}"}}}}]
checks: {capital: {request: q, equals: Paris}}
"#;
    project.write("s.yaml", scenario);
    assert_output("run", &project, &["run", "s.yaml"]);
    project.write("s.yaml", scenario.replace("equals", "equal"));
    assert_output("mistake", &project, &["run", "s.yaml"]);
}

#[test]
fn verbose_output_goes_to_stderr_and_holds_no_secret() {
    let project = Project::new();
    let send = r#"{a: {path: "/echo?key={{ secret.KEY }}", status: 404}}"#;
    project.write(
        "s.yaml",
        format!("lab: scripted\nenv: {{K: '{{{{ secret.KEY }}}}'}}\nsteps: [send: {send}]"),
    );
    let mut command = project.command(&["run", "s.yaml", "--json", "-vv"]);
    let ran = crate::support::Ran::from(command.env("KEY", "hunter2hunter2").output().unwrap());
    ran.verdicts(&["clean"]);
    assert!(ran.stderr.contains("spawned") && !ran.stderr.contains("hunter2"), "{ran}");
}
