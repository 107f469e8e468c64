//! `--resume` on this machine, and bad input to `--on`. Real hosts are in tests/engines/remote.

#[path = "../support/gate.rs"]
mod gate;

use gate::{Gate, THREE, finish, press_ctrl_c};

use crate::support::{Project, Ran, signal};

const RESUME: [&str; 4] = ["run", "--resume", "latest", "--json"];

#[test]
fn resume_runs_only_what_has_no_verdict_from_the_record_and_with_its_seed() {
    let project = Project::new();
    let gate = Gate(&project);
    gate.scenario("s", THREE);
    let child = gate.run_until_held(&["run", "s", "--json", "--seed", "41"]);
    project.reprolab(&RESUME).exits(2).says("is still going");
    press_ctrl_c(&child);
    let stopped = finish(child);
    stopped.exits(130).verdicts(&["clean", "inconclusive", "inconclusive"]).says("run --resume");

    std::fs::remove_dir_all(project.path("s")).unwrap();
    gate.open();
    let before = gate.engines_started();
    let resumed = project.reprolab(&RESUME);
    resumed.exits(0).verdicts(&["clean", "clean", "clean"]).says("2 variants left");
    assert_eq!(resumed.run_dir(), stopped.run_dir());
    assert_eq!(gate.engines_started(), before + 4);

    let trace = project.read("marks/trace");
    let held: Vec<_> = trace.lines().filter(|line| line.contains(r#""delay":600"#)).collect();
    assert_eq!(held.len(), 2, "{trace}");
    assert_eq!(held[0], held[1], "the seeded prompt changed");

    project.reprolab(&RESUME).exits(0).says("every variant has its verdict already");
    assert_eq!(gate.engines_started(), before + 4);
}

#[test]
fn resume_finishes_a_killed_run_and_removes_its_engine() {
    let project = Project::new();
    let gate = Gate(&project);
    gate.scenario("s", THREE);
    let mut child = gate.run_until_held(&["run", "s"]);
    signal(&child, nix::sys::signal::SIGKILL);
    child.wait().unwrap();
    gate.open();
    project.reprolab(&RESUME).exits(0).verdicts(&["clean", "clean", "clean"]);
    assert!(gate.nothing_runs());
}

#[test]
fn resume_keeps_failures_and_the_options_that_the_run_began_with() {
    let project = Project::new();
    let yaml = "lab: scripted\nvariants: {a: {args: [--fail-start, x]}, b: {}}\nsetup: [[sh, -c, 'test {{ n }} = 1']]\nmatrix: {n: [1, 2]}";
    let ran = project.run_with(yaml, &["--runtime", "process"]);
    let verdicts = ["regressed", "error", "clean", "error"];
    ran.exits(1).verdicts(&verdicts);
    project.reprolab(&RESUME).exits(1).verdicts(&verdicts).says("has its verdict already");

    let with = |flags: &[&str]| project.reprolab(&[&RESUME, flags].concat());
    with(&["--runtime", "process"]).exits(1);
    with(&["--runtime", "docker"]).exits(2).says("began without this --runtime");
    with(&["--seed", "2"]).exits(2).says("cannot be used with");
    with(&["s.yaml"]).exits(2).says("cannot be used with");
    std::fs::remove_file(project.path(&ran.run_dir()).join("options.json")).unwrap();
    with(&[]).exits(2).says("can't resume without");
}

#[test]
fn bad_targets_are_refused_before_anything_is_recorded() {
    let project = Project::new();
    for (flags, message) in [
        (&["--on", "lab"][..], "ssh://HOST, slurm://PARTITION or k8s://CONTEXT/NAMESPACE"),
        (&["--on", "ssh://me:word@lab"], "with no password"),
        (&["--on", "ssh://-v"], "write the host like"),
        (&["--ssh-config", "s.yaml"], "--on <TARGET>"),
        (&["--on", "ssh://lab", "--ssh-config", "absent"], "can't read absent"),
        (&["--on", "ssh://lab", "--slurm-arg=--time=1"], "names no partition"),
        (&["--on", "slurm://p", "--ssh-config", "s.yaml"], "names no host"),
        (&["--on", "slurm://p", "--slurm-arg", "1:00"], "is not an option of srun"),
        (&["--on", "slurm://p", "--slurm-gres", "tpu=tpu:1"], "the devices are"),
        (&["--on", "slurm://p", "--lost-after", "1ms"], "too short"),
        (&["--on", "slurm://p", "--patches-only"], "cannot be used with"),
    ] {
        // With no PATH, a target that slipped through could reach nothing.
        project.write("s.yaml", "lab: scripted");
        let mut command = project.command(&[&["run", "s.yaml"], flags].concat());
        Ran::from(command.env("PATH", "/nowhere").output().unwrap()).exits(2).says(message);
    }
    assert!(!project.path("artifacts").exists());
}

#[test]
fn a_missing_client_is_an_error_that_can_be_resumed_elsewhere() {
    let project = Project::new();
    project.write("s.yaml", "lab: scripted");
    let mut command = project.command(&["run", "s.yaml", "--json", "--on", "slurm://p"]);
    let ran = Ran::from(command.env("PATH", "/nowhere").output().unwrap());
    ran.exits(3).verdicts(&["error"]).says("can't run `srun`").says("slurm://LOGIN-HOST/PARTITION");
    project.reprolab(&[&RESUME[..], &["--on", "local"]].concat()).exits(0).verdicts(&["clean"]);
}
