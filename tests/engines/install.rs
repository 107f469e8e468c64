//! A new user's first minutes, with a real engine.

use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, Project, Ran};

/// Runs the manual's own text, so that the two can't drift apart.
#[test]
fn a_pasted_report_becomes_a_reproduced_bug() {
    let manual = include_str!("../../docs/new.md");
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
