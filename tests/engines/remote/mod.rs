//! `--on`, through a real sshd, Slurm and Kubernetes that the tests start for themselves.

mod cluster;
#[path = "../../support/gate.rs"]
mod gate;
mod node;
mod over_kubernetes;
mod over_slurm;
mod over_ssh;
mod sshd;

use std::fs;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{Project, Ran, repository};

const RESUME: [&str; 4] = ["run", "--resume", "latest", "--json"];

/// A process that the test started. It ends with the test, and so does all that descends from it.
struct Daemon(Child);

impl Daemon {
    fn signal_all(&self, signal: Signal) {
        let mut family = vec![self.0.id()];
        let mut next = 0;
        while let Some(pid) = family.get(next) {
            family.extend(children(*pid));
            next += 1;
        }
        family.into_iter().for_each(|pid| send(pid, signal));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal_all(Signal::SIGKILL);
        self.0.wait().ok();
    }
}

fn children(parent: u32) -> Vec<u32> {
    let is_child = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n"))
    };
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_child).collect()
}

fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).ok();
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let ran = Ran::from(command.output().unwrap());
    ran.exits(0).stdout.clone()
}

/// The entries of one kind in a variant's journal. `variant` is `SCENARIO/VARIANT`.
fn journal(project: &Project, ran: &Ran, variant: &str, kind: &str) -> Vec<Value> {
    let text = project.read(format!("{}/{variant}/journal.jsonl", ran.run_dir()));
    let entries = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.filter_map(|entry| entry.get(kind).cloned()).collect()
}

/// A fault of the way there says nothing about the engine.
#[track_caller]
fn assert_lost(ran: &Ran, index: usize, reason: &str) {
    let result = ran.result(index);
    assert_eq!(result["verdict"], "error", "{ran}");
    assert_eq!(result["failed"], serde_json::json!([]), "{ran}");
    assert!(result["reason"].as_str().unwrap().contains(reason), "no {reason:?} in\n{ran}");
}

/// Runs a real llama.cpp regression, with `flags` after its own.
fn usage_chunk(project: &Project, flags: &[&str]) -> Command {
    let scenario = repository("scenarios/usage-chunk");
    project.command(&[&["run", &scenario, "--runtime", "process", "--json"], flags].concat())
}

#[track_caller]
fn assert_alike_and_verifiable(project: &Project, local: &Ran, remote: &Ran) {
    local.exits(0).verdicts(&["reproduced", "clean"]);
    remote.exits(0).verdicts(&["reproduced", "clean"]);
    for index in 0..2 {
        assert_eq!(remote.result(index)["checks"], local.result(index)["checks"]);
    }
    for (kind, field) in [("built", "source_digest"), ("model", "sha256")] {
        let facts = |ran| journal(project, ran, "usage-chunk/broken", kind)[0][field].clone();
        assert_eq!(facts(remote), facts(local));
    }
    project.reprolab(&["bundle", &remote.run_dir(), "-o", "remote.zip"]).exits(0);
    project.reprolab(&["verify", "remote.zip"]).exits(0);
}
