//! A new user's first minutes, with a real engine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, Project, Ran};

/// Runs the manual's own text, so that the two can't drift apart.
#[test]
fn a_pasted_report_becomes_a_reproduced_bug() {
    let manual = include_str!("../../docs/tasks/reproduce-a-report.md");
    let (_, example) = manual.split_once("```sh\n").unwrap();
    let (new_and_run, _) = example.split_once("reprolab bundle").unwrap();
    let project = Project::with_shared_cache();
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = Command::new("sh");
    shell.args(["-ec", new_and_run]).current_dir(project.path("")).env("PATH", path);
    shell.env("REPROLAB_RUNTIME", "process").env_remove("REPROLAB_ARTIFACTS");
    Ran::from(shell.output().unwrap()).exits(0);
    project
        .reprolab(&["judge", "latest", "--json"])
        .verdicts(&["reproduced"])
        .fails(&["survives"])
        .says("SIGSEGV");
}

#[test]
fn the_starter_runs_clean() {
    let project = Project::with_shared_cache();
    project.reprolab(&["new"]).exits(0);
    project.reprolab(&["run", ".", "--runtime", "process", "--json"]).exits(0).verdicts(&["clean"]);
}

#[test]
fn a_prebuilt_engine_installs_as_copies_of_its_package() {
    let project = Project::new();
    project.write(
        "s.yaml",
        "lab: llama-cpp-cpu
source: {conda: llama.cpp=6999}
model: {path: s.yaml}
steps: [{name: version, exec: ['{{ prefix }}/bin/llama-server', --version]}]
checks: {runs: {exec: version, part: stderr, matches: built with}}",
    );
    let ran = project.reprolab(&["run", "s.yaml", "--runtime", "process", "--json"]);
    ran.verdicts(&["clean"]).says("py-rattler");
    let prefix = project.journal("scope")[0]["values"]["prefix"].as_str().unwrap().to_owned();
    assert_eq!(Path::new(&prefix).join("bin/llama-server").metadata().unwrap().nlink(), 1);
}
