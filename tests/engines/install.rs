//! A new user's first minutes, with a real engine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, Project, Ran};

/// Runs the manual's own text, so that the two can't drift apart.
fn shell(project: &Project, script: &str) -> Ran {
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(project.path("")).env("PATH", path);
    shell.env("REPROLAB_RUNTIME", "process").env_remove("REPROLAB_ARTIFACTS");
    Ran::from(shell.output().unwrap())
}

#[test]
fn the_tutorial_finds_a_bug_and_confirms_its_fix() {
    let project = Project::with_shared_cache();
    let blocks = include_str!("../../docs/tutorial.md").split("```sh\n").skip(1);
    let ran = blocks.map(|it| shell(&project, it.split_once("```").unwrap().0));
    let [hunt, run, bundle, patched, ledger] = &Vec::from_iter(ran)[..] else {
        panic!("the tutorial has another number of steps");
    };
    hunt.exits(1).says("stream-like-whole-e52346");
    run.exits(0).says("reproduced");
    bundle.exits(0).says("wrote held-text.zip");
    patched.exits(1).says("fixed: A streamed chat request").says("changed lines: 1 of 1 ran");
    ledger.exits(0).says("1 accepted, 1 fixed").says("0.3.35 + fix.patch");
}

#[test]
fn a_pasted_report_becomes_a_reproduced_bug() {
    let manual = include_str!("../../docs/tasks/reproduce-a-report.md");
    let (_, example) = manual.split_once("```sh\n").unwrap();
    let (new_and_run, _) = example.split_once("reprolab bundle").unwrap();
    let project = Project::with_shared_cache();
    shell(&project, new_and_run).exits(0);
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
