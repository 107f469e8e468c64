//! Limits and measurements in this host's cgroups, in both runtimes.

use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::support::{BINARY, Project, Ran, is_alive, lacks_docker, lacks_root};

fn labs() -> Vec<&'static str> {
    [("scripted", lacks_root()), ("contained", lacks_docker())]
        .into_iter()
        .filter(|(_, lacks)| !lacks)
        .map(|(lab, _)| lab)
        .collect()
}

#[test]
fn limits_are_read_back_and_usage_is_sampled() {
    for lab in labs() {
        let project = Project::new();
        let ran = project.run_with(
            &format!(
                "lab: {lab}
limits: {{memory_max: 512MiB, swap_max: 0, cpu_quota: 150%, cpus: 0, pids: 64}}
steps:
  - {{name: flat, rounds: 3, send: {{a: {{prompt: hi}}}}}}
  - {{name: leak, rounds: 3, send: {{b: {{prompt: hi, body: {{grow: 20}}}}}}}}
  - {{name: cpus, exec: [nproc]}}
checks:
  confined: {{exec: cpus, equals: 1}}
  flat: {{resource: memory_growth, step: flat, at_most: 5M}}
  grew: {{resource: memory_growth, step: leak, at_least: 35M, at_most: 50M}}
  peak: {{resource: memory_peak, at_least: 60M, at_most: 512M}}
  worked: {{resource: cpu_time, at_least: 1ms}}"
            ),
            &[],
        );
        ran.verdicts(&["clean"]);
        let read_back = json!({"cpu_quota": "150%", "cpus": "0", "memory_max": "512M", "pids": "64", "swap_max": "0"});
        assert_eq!(project.journal("scope")[0]["limits"], read_back);
        assert!(
            project.read(format!("{}/s/default/samples.jsonl", ran.run_dir())).lines().count() > 1
        );
    }
}

#[test]
fn an_oom_kill_fails_within_memory_alone() {
    for lab in labs() {
        let project = Project::new();
        let run = |steps: &str| {
            project.run_with(
                &format!("lab: {lab}\nlimits: {{memory_max: 128M, swap_max: 0}}\nsteps: {steps}"),
                &[],
            )
        };
        let ran = run("[{rounds: 3, send: {a: {prompt: hi, body: {fault: oom, every: 2}}}}]");
        assert_eq!(
            ran.fails(&["within-memory"]).says("memory_max 128M").result(0)["failed"][0]["hits"],
            1
        );
        run(r#"[{exec: [python3, -c, "b'x' * (1 << 30)"]}]"#).fails(&["within-memory"]);
        // A kill from anyone else is a crash.
        run("[{signal: SIGKILL}]").fails(&["survives"]).says("killed by SIGKILL");
    }
}

#[test]
fn a_limit_that_cannot_be_enforced_is_an_error_unless_allowed() {
    if lacks_root() {
        return;
    }
    let project = Project::new();
    let yaml = "lab: scripted\nlimits: {cpus: 4000-4001}";
    project
        .run_with(yaml, &[])
        .verdicts(&["error"])
        .says("the limit cpus can't be enforced")
        .says("--allow-unenforced-limits");
    let allowed = project.run_with(yaml, &["--allow-unenforced-limits"]);
    assert_eq!(allowed.verdicts(&["clean"]).result(0)["unenforced_limits"], json!(["cpus"]));
}

#[test]
fn with_no_cgroup_access_memory_is_still_capped_and_nothing_is_left() {
    if lacks_root() {
        return;
    }
    const NOBODY: u32 = 65534;
    let project = Project::new();
    std::fs::copy(BINARY, project.path("reprolab")).unwrap();
    std::os::unix::fs::chown(project.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
    let run = |keys: &str| {
        project.write("s.yaml", format!("lab: {{api: openai, serve: ['false']}}\n{keys}"));
        let mut command = std::process::Command::new(project.path("reprolab"));
        command
            .args(["run", "s.yaml", "--json"])
            .current_dir(project.path(""))
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", project.path(""));
        // Another test's fork may still hold the copy open for writing.
        let mut output = None;
        crate::support::eventually("the copy can be run", || {
            output = command.uid(NOBODY).gid(NOBODY).output().ok();
            output.is_some()
        });
        Ran::from(output.unwrap())
    };
    run(r#"steps: [{exec: [sh, -c, 'setsid sleep 600 >/dev/null 2>&1 & echo $! > {{ here }}/pid']}]"#).verdicts(&["clean"]);
    assert!(!is_alive(project.read("pid").trim()));
    run("limits: {pids: 64}\nsteps: [{exec: ['true']}]")
        .verdicts(&["error"])
        .says("pids can't be enforced");
    run("limits: {memory_max: 64M}\nsteps: [{exec: ['true']}]").verdicts(&["clean"]);
    run("limits: {memory_max: 64M}\nsteps: [{exec: [sh, -c, '(head -c 900M /dev/zero; sleep 9) | tail']}]")
        .verdicts(&["regressed"])
        .says("killed for memory");
    run("steps: [{exec: ['true']}]\nchecks: {m: {resource: memory_peak, at_most: 1G}}")
        .verdicts(&["inconclusive"]);
}

#[test]
fn a_default_time_limit_allows_for_a_lack_of_cpu_and_still_finds_an_engine_that_spins() {
    if lacks_root() {
        return;
    }
    let stopping = |quota: &str, work: u32, stop: &str| {
        let engine = format!("limits: {{cpu_quota: {quota}}}\nargs: [--work-on-term, {work}]");
        Project::new().run(&format!("{engine}\nsteps: [{{stop: {{{stop}}}}}]"))
    };
    // With this quota, the work takes longer than the default of 5 s.
    stopping("15%", 1, "").verdicts(&["clean"]);
    stopping("15%", 1, "within: 5s").fails(&["stops"]);
    stopping("80%", 600, "").fails(&["stops"]).says("still running");
}
