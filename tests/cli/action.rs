//! The script that the GitHub Action runs.

use std::process::Command;

use crate::hunt::with_toy;
use crate::support::{BINARY, Project, Ran, repository};

/// Also returns the folder that the action uploads.
fn act(project: &Project, command: &str, args: &str) -> (Ran, String) {
    let mut script = Command::new(repository("scripts/action.sh"));
    script.current_dir(project.path("")).env("REPROLAB", BINARY);
    script.env("REPROLAB_CACHE", project.path(".cache")).env("RUNNER_TEMP", project.path(""));
    script.env("GITHUB_OUTPUT", project.write("output", ""));
    script.env("GITHUB_STEP_SUMMARY", project.write("summary", ""));
    let ran = script.env("INPUT_COMMAND", command).env("INPUT_ARGS", args).output().unwrap();
    let output = project.read("output");
    let folder = output.lines().find_map(|line| line.strip_prefix("folder="));
    (ran.into(), folder.unwrap_or_default().into())
}

#[test]
fn a_failed_run_fails_the_job_and_leaves_a_summary_and_a_bundle() {
    let project = Project::new();
    let yaml = "lab: scripted\nsteps: [send: {hi: {prompt: Hi, body: {fault: crash}}}]";
    project.write("my $(touch ran) gate.yaml", yaml);
    let (ran, kept) = act(&project, "run", "'my $(touch ran) gate.yaml'\n  --seed 3");
    ran.exits(1);
    assert!(project.read("output").contains("exit-code=1\n"));
    assert!(project.read("summary").contains("regressed"), "{ran}");
    assert!(!project.path("ran").exists());
    project.reprolab(&["verify", &format!("{kept}/bundle.zip")]).exits(0);
}

#[test]
fn a_comparison_gives_its_summary() {
    let project = with_toy("none");
    project.write("s.yaml", "lab: toy\nvariants: {old: {}, new: {}}");
    let (ran, kept) = act(&project, "compare", "s.yaml --only behaviour --cases 48");
    ran.exits(0);
    assert!(project.read("summary").contains("clean"), "{ran}");
    assert!(project.read(format!("{kept}/comparison/report.html")).contains("<html"));
}

#[test]
fn bad_input_fails_the_job() {
    let project = Project::new();
    act(&project, "clean", "--all").0.exits(2).says("`compare` or `run`");
    act(&project, "run", "'unclosed").0.exits(2);
    act(&project, "run", "missing.yaml").0.exits(2);
    assert!(project.read("summary").contains("no verdict"));
}
