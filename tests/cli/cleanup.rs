//! Nothing is left behind, however a run ends; and nothing of a live run is touched.

use std::path::PathBuf;
use std::process::{Child, Command};

use nix::sys::signal::Signal;

use crate::support::{
    Project, Ran, eventually, is_alive, lacks, lacks_docker, lacks_root, signal, succeeds,
};

/// A run that is in mid-round, with a worker that has left the engine's process group.
struct Busy {
    run: Child,
    cgroup: PathBuf,
    pids: Vec<String>,
}

impl Busy {
    fn start(project: &Project, lab: &str) -> Self {
        project.write(
            "s.yaml",
            format!("lab: {lab}\nargs: [--fork-away, worker]\nlimits: {{memory_max: 1G}}\nsteps: [{{send: {{a: {{prompt: hi}}}}}}, {{send: {{b: {{prompt: hi, body: {{fault: hang}}}}}}}}]"),
        );
        std::fs::remove_dir_all(project.path("artifacts")).ok();
        let mut run = project.command(&["run", "s.yaml", "--json"]).spawn().unwrap();
        eventually("the first step is done", || {
            assert!(
                run.try_wait().unwrap().is_none(),
                "the run ended: {:?}",
                project.journal("error")
            );
            !project.journal("round").is_empty()
        });
        let cgroup = PathBuf::from(project.journal("scope")[0]["cgroup"].as_str().unwrap());
        let pids: Vec<String> =
            project.read(cgroup.join("cgroup.procs")).lines().map(str::to_owned).collect();
        assert!(pids.len() >= 2);
        Self { run, cgroup, pids }
    }

    fn stop(&mut self, how: Signal) -> Option<i32> {
        signal(&self.run, how);
        self.run.wait().unwrap().code()
    }

    fn is_running(&self) -> bool {
        self.cgroup.exists() && self.pids.iter().all(|pid| is_alive(pid))
    }

    #[track_caller]
    fn assert_gone(&self, project: &Project) {
        assert!(!self.cgroup.exists() && !self.pids.iter().any(|pid| is_alive(pid)));
        let name = format!("name=reprolab-{}-", self.run.id());
        if self.cgroup.to_string_lossy().contains("docker") {
            let listed =
                Command::new("docker").args(["ps", "-aq", "--filter", &name]).output().unwrap();
            assert!(listed.status.success() && listed.stdout.is_empty(), "{listed:?}");
        }
        assert_nothing_leased(project);
    }
}

#[track_caller]
fn assert_nothing_leased(project: &Project) {
    for (folder, depth) in [(".cache/leases", 2), (".cache/state", 1)] {
        let left: Vec<_> = walkdir::WalkDir::new(project.path(folder))
            .min_depth(depth)
            .into_iter()
            .flatten()
            .collect();
        assert!(left.is_empty(), "{left:?}");
    }
}

fn labs() -> Vec<&'static str> {
    if lacks_root() {
        vec![]
    } else if lacks_docker() {
        vec!["scripted"]
    } else {
        vec!["scripted", "contained"]
    }
}

#[test]
fn ctrl_c_and_sigterm_leave_only_a_readable_record() {
    for lab in labs() {
        for (how, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
            let project = Project::new();
            let mut busy = Busy::start(&project, lab);
            assert_eq!(busy.stop(how), Some(code));
            busy.assert_gone(&project);
            project
                .reprolab(&["judge", "latest", "--json"])
                .verdicts(&["inconclusive"])
                .says("did not finish");
        }
    }
}

#[test]
fn after_sigkill_clean_or_the_next_run_reaps_but_never_a_live_run() {
    for lab in labs() {
        for next in [&["clean"][..], &["run", "probe.yaml"]] {
            let project = Project::new();
            project.write("probe.yaml", "lab: scripted\nsteps: [{exec: ['true']}]");
            let mut busy = Busy::start(&project, lab);
            project.reprolab(next).exits(0);
            assert!(busy.is_running());
            busy.stop(Signal::SIGKILL);
            project.reprolab(next).exits(0);
            busy.assert_gone(&project);
        }
    }
}

#[test]
fn killed_at_any_stage_the_record_opens_and_is_not_clean() {
    let yaml = "lab: scripted
setup: [[sleep, '0.2']]
steps: [{name: load, rounds: 3, send: {a: {prompt: {tokens: 5}, body: {delay: 0.5}}}}]
checks: {c: {request: a, same_as: solo}}";
    for stage in [
        "runtime:",
        "setup:",
        "starting a reference engine",
        "measuring prompts",
        "starting the engine",
        "step load",
        "sending each request alone",
    ] {
        let project = Project::new();
        project.write("s.yaml", yaml);
        let mut run = project.command(&["run", "s.yaml"]).spawn().unwrap();
        let mut lines =
            std::io::BufRead::lines(std::io::BufReader::new(run.stderr.take().unwrap()));
        assert!(lines.any(|line| line.unwrap().contains(stage)), "{stage}");
        run.kill().unwrap();
        run.wait().unwrap();
        project.reprolab(&["judge", "latest", "--json"]).verdicts(&["inconclusive"]);
        project.reprolab(&["clean"]).exits(0);
        assert_nothing_leased(&project);
    }
}

#[test]
fn a_container_that_is_removed_from_outside_is_an_error() {
    if lacks_root() || lacks_docker() {
        return;
    }
    let project = Project::new();
    let busy = Busy::start(&project, "contained");
    let id = busy
        .cgroup
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .trim_start_matches("docker-")
        .trim_end_matches(".scope");
    assert!(succeeds("docker", &["rm", "--force", id]));
    Ran::from(busy.run.wait_with_output().unwrap()).verdicts(&["error"]).exits(3);
}

#[test]
fn a_docker_engine_that_goes_away_is_an_error() {
    if lacks_root() || lacks_docker() || lacks("dockerd", succeeds("dockerd", &["--version"])) {
        return;
    }
    let project = Project::new();
    let host = format!("unix://{}", project.path("docker.sock").display());
    let docker = |args: &[&str]| succeeds("docker", &[&["--host", &host], args].concat());
    // With no network of its own, this engine can't disturb the machine's.
    project.write("daemon.json", r#"{"bridge": "none", "iptables": false, "ip-forward": false, "ip-masq": false, "storage-driver": "vfs"}"#);
    let start = || {
        let mut command = Command::new("unshare");
        command
            .args(["--net", "dockerd", "--host", &host, "--config-file", "daemon.json"])
            .current_dir(project.path(""));
        for (flag, name) in [("--data-root", "data"), ("--exec-root", "exec"), ("--pidfile", "pid")]
        {
            command.arg(flag).arg(project.path(name));
        }
        let namespace = format!("reprolab-test-{}", std::process::id());
        command.args([
            "--containerd-namespace",
            &namespace,
            "--containerd-plugins-namespace",
            &format!("{namespace}-plugins"),
        ]);
        let daemon = command
            .stdout(std::process::Stdio::null())
            .stderr(std::fs::File::create(project.path("daemon.log")).unwrap())
            .spawn()
            .unwrap();
        let mut daemon = Daemon(daemon);
        eventually("the test's Docker engine answers", || {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{}", project.read("daemon.log"));
            docker(&["info"])
        });
        daemon
    };
    let daemon = start();
    let pack = r#"tar -ch /bin/sh /bin/sleep $(ldd /bin/sh /bin/sleep | grep -o '/[^ :]*\.so[^ ]*' | sort -u) | docker --host "$0" import - tiny"#;
    assert!(succeeds("sh", &["-c", pack, &host]));
    project.write("s.yaml", "lab: {api: openai, image: tiny, serve: ['false']}\nsteps: [{exec: [sleep, '0']}, {exec: [sleep, '600']}]");
    let run =
        project.command(&["run", "s.yaml", "--json"]).env("DOCKER_HOST", &host).spawn().unwrap();
    eventually("the first step has ended", || {
        !project.journal("round").is_empty() || !project.journal("error").is_empty()
    });
    assert_eq!(project.journal("error"), [serde_json::Value::Null; 0]);
    drop(daemon);
    Ran::from(run.wait_with_output().unwrap()).verdicts(&["error"]).exits(3);

    let _daemon = start();
    project.reprolab(&["clean"]).exits(0);
    assert!(
        Command::new("docker")
            .args(["--host", &host, "ps", "-aq"])
            .output()
            .unwrap()
            .stdout
            .is_empty()
    );
    assert_nothing_leased(&project);
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            signal(&self.0, Signal::SIGTERM);
            self.0.wait().unwrap();
        }
    }
}

#[test]
fn two_hundred_runs_in_a_row_give_no_wrong_verdict_and_leave_nothing() {
    let project = Project::new();
    let cases = [
        ("null", "pass", "clean"),
        ("crash", "{fails: {survives: SIGSEGV}}", "reproduced"),
        ("http-400", "pass", "regressed"),
        ("null", "{fails: [survives]}", "not-reproduced"),
    ];
    let pids = project.path("pids").display().to_string();
    for (fault, expect, verdict) in cases.into_iter().cycle().take(200) {
        let steps = format!(
            "steps: [{{send: {{a: {{prompt: hi, stream: true, count: 2, body: {{fault: {fault}}}}}}}}}]"
        );
        let ran = project.run(&format!("args: [--pid-file, {pids}, --fork-away, {pids}]\nvariants: {{v: {{expect: {expect}}}}}\n{steps}"));
        ran.verdicts(&[verdict]);
        assert!(
            project.journal("scope")[0]["cgroup"]
                .as_str()
                .is_none_or(|cgroup| !std::path::Path::new(cgroup).exists())
        );
        assert_eq!(project.read("pids").lines().map(is_alive).collect::<Vec<_>>(), [false, false]);
        std::fs::remove_file(&pids).unwrap();
        std::fs::remove_dir_all(project.path("artifacts")).unwrap();
    }
    assert_nothing_leased(&project);
}
