use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};

use nix::sys::signal::Signal;

use super::gate::{Gate, THREE, finish, press_ctrl_c};
use super::sshd::Sshd;
use super::{
    RESUME, assert_alike_and_verifiable, assert_lost, children, journal, send, stdout_of,
    usage_chunk,
};
use crate::support::{BINARY, Project, Ran, eventually, repository, signal};

fn ssh_of(client: &Child) -> u32 {
    let [ssh] = children(client.id())[..] else { panic!("the client has one child") };
    ssh
}

fn git(project: &Project, args: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
    stdout_of(git.current_dir(project.path("engine")).args(args)).trim().to_owned()
}

/// Commits the file `word` in the repository `engine`, and returns the commit's id.
fn commit(project: &Project, word: &str) -> String {
    project.write("engine/word", word);
    for args in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", word]] {
        git(project, args);
    }
    git(project, &["rev-parse", "HEAD"])
}

fn is_tidy(sshd: &Sshd) -> bool {
    fs::read_dir(sshd.path("cache/state")).unwrap().next().is_none()
}

#[test]
fn real_llama_cpp_gives_the_verdicts_of_a_local_run() {
    let Some(sshd) = Sshd::with_shared_cache() else { return };
    let project = Project::with_shared_cache();
    let local = Ran::from(usage_chunk(&project, &[]).output().unwrap());
    let remote = Ran::from(usage_chunk(&project, &sshd.on(&[])).output().unwrap());
    assert_alike_and_verifiable(&project, &local, remote.says("running on"));
}

#[test]
fn the_binary_a_source_and_a_model_are_sent_once() {
    let Some(sshd) = Sshd::start() else { return };
    let project = Project::new();
    let script = project.write("engine/show", "#!/bin/sh\ncat \"$(dirname \"$0\")/link\"\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    project.write("engine/word", "one\n");
    project.write("engine/empty", "");
    std::os::unix::fs::symlink("word", project.path("engine/link")).unwrap();
    project.write("models/m-00001-of-00002.gguf", [0, 10, 255].repeat(400_000));
    project.write("models/m-00002-of-00002.gguf", "second part");
    fs::File::create(project.write("s/large.bin", "")).unwrap().set_len(65 << 20).unwrap();
    project.write(
        "s/scenario.yaml",
        r#"
lab: {api: openai, serve: [unused]}
source: {path: ../engine}
model: {path: ../models/m-00001-of-00002.gguf}
steps:
  - {name: word, exec: ["{{ prefix }}/show"]}
  - {name: files, exec: [sh, -c, 'ls "$(dirname {{ model }})"; wc -c {{ here }}/large.bin']}
checks:
  says-one: {exec: word, matches: one}
  has-files: {exec: files, matches: '00002-of-00002.gguf\n68157440 '}
"#,
    );
    let words = ["run", "s", "--json", "--runtime", "process"];
    let first = project.reprolab(&sshd.on(&words));
    first.exits(0).says("uploading reprolab").says("sent the source: 3 of 3 files");
    first.says("sent the model: 2 of 2 files").says("sent a large file");
    let values = &journal(&project, &first, "s/default", "scope")[0]["values"];
    assert!(values["model"].as_str().unwrap().starts_with(sshd.path("cache").to_str().unwrap()));

    let local = project.reprolab(&words);
    for (kind, field) in
        [("built", "source"), ("built", "source_digest"), ("model", "origin"), ("model", "sha256")]
    {
        let facts = |ran| journal(&project, ran, "s/default", kind)[0][field].clone();
        assert_eq!(facts(&first), facts(&local), "{field}");
    }

    let again = project.reprolab(&sshd.on(&words));
    assert!(
        !again.exits(0).stderr.contains("uploading") && !again.stderr.contains("sent "),
        "{again}"
    );

    project.write("engine/word", "two\n");
    let agents = fs::read_dir(sshd.path("cache/agents")).unwrap();
    agents.for_each(|dir| fs::write(dir.unwrap().path().join("reprolab"), "damaged").unwrap());
    let edited = project.reprolab(&sshd.on(&words));
    edited.exits(1).fails(&["says-one"]).says("sent the source: 1 of 3 files").says("uploading");
    assert!(is_tidy(&sshd));
}

#[test]
fn bisect_replay_and_doctor_run_there() {
    let Some(sshd) = Sshd::start() else { return };
    let project = Project::new();
    let commits = ["good 1", "good 2", "bad 3", "bad 4"].map(|word| commit(&project, word));
    project.write(
        "s/scenario.yaml",
        r#"
lab: {api: openai, serve: [unused]}
source: {git: ../engine}
variants: {broken: {expect: {fails: [is-good]}}}
steps: [{name: word, exec: [cat, "{{ prefix }}/word"]}]
checks: {is-good: {exec: word, matches: good}}
"#,
    );
    let there = |words: &[&str]| {
        project.reprolab(&sshd.on(&[words, &["--json", "--runtime", "process"]].concat()))
    };
    let found = there(&["bisect", "s", "--good", &commits[0], "--bad", &commits[3]]);
    assert_eq!(found.exits(0).json()["first_bad"], *commits[2]);

    let ran = there(&["run", "s"]);
    assert_eq!(
        journal(&project, ran.exits(0), "s/broken", "built")[0]["source_digest"],
        *commits[3]
    );

    project.run("").exits(0);
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    there(&["replay", "b.zip", "--trust"]).exits(0).verdicts(&["clean"]).says("running on");

    let doctor = project.reprolab(&sshd.on(&["doctor", "--json"]));
    assert!(doctor.json().to_string().contains(sshd.path("cache").to_str().unwrap()), "{doctor}");
}

#[test]
fn a_secret_reaches_the_engine_through_a_jump_host_and_is_on_no_command_line() {
    let Some(sshd) = Sshd::start() else { return };
    let (project, secret) = (Project::new(), format!("secret-{}", fastrand::u64(..)));
    let gate = Gate(&project);
    let rest = "env: {KEY: '{{ secret.LAB_KEY }}'}\nvariants: {held: {vars: {delay: 600}}}";
    gate.scenario("s", rest);
    let words = ["run", "s", "--json", "--on", "ssh://behind", "--ssh-config", &sshd.config];
    project.reprolab(&words).exits(2).says("the secret LAB_KEY is not set");

    let mut command = project.command(&words);
    command.env("LAB_KEY", &secret);
    let client = gate.start_until_held(command);
    let has_secret = |pid: &dyn std::fmt::Display, file: &str| {
        project.read(format!("/proc/{pid}/{file}")).contains(&secret)
    };
    assert!(has_secret(&project.read("marks/pids").lines().last().unwrap(), "environ"));
    assert!(!has_secret(&ssh_of(&client), "cmdline") && !has_secret(&ssh_of(&client), "environ"));
    gate.open();
    let ran = finish(client);
    ran.exits(0).verdicts(&["clean"]);
    for folder in [project.path("artifacts"), sshd.path("cache")] {
        let grep = Command::new("grep").args(["-rqF", &secret]).arg(folder).status();
        assert_eq!(grep.unwrap().code(), Some(1));
    }
}

#[test]
fn a_cut_connection_is_an_error_for_that_work_alone_and_resume_completes_the_run() {
    let Some(sshd) = Sshd::start() else { return };
    let project = Project::new();
    let gate = Gate(&project);
    gate.scenario("a", THREE);
    gate.scenario("b", "");
    let client = gate.run_until_held(&sshd.on(&["run", "a", "b", "--json"]));
    let run = fs::read_dir(project.path("artifacts")).unwrap().next().unwrap().unwrap().path();
    let has_log = || project.read(run.join("a/held/engine.log")).contains("is listening");
    eventually("the log arrives while the round is still going", has_log);
    send(ssh_of(&client), Signal::SIGKILL);

    let ran = finish(client);
    ran.exits(3).verdicts(&["clean", "error", "error", "clean"]);
    assert_lost(&ran, 1, "no result from ssh://lab: the connection ended");
    assert!(has_log());
    eventually("the agent has cleaned up", || gate.nothing_runs() && is_tidy(&sshd));

    gate.open();
    let before = gate.engines_started();
    project.reprolab(&RESUME).exits(0).verdicts(&["clean"; 4]).says("connecting to ssh://lab");
    assert_eq!(gate.engines_started(), before + 4);
}

#[test]
fn a_connection_that_falls_silent_is_given_up_on_both_sides() {
    let Some(sshd) = Sshd::start() else { return };
    let project = Project::new();
    let gate = Gate(&project);
    gate.scenario("s", "variants: {held: {vars: {delay: 600}}}");
    let client = gate.run_until_held(&sshd.on(&["run", "s", "--json", "--lost-after", "8s"]));
    let ssh = ssh_of(&client);
    // The client too, or it would end ssh, and the agent would see that and not the silence.
    signal(&client, Signal::SIGSTOP);
    send(ssh, Signal::SIGSTOP);
    eventually("the agent has cleaned up", || gate.nothing_runs() && is_tidy(&sshd));
    signal(&client, Signal::SIGCONT);
    assert_lost(finish(client).exits(3), 0, "nothing was heard for 8s");
}

#[test]
fn ctrl_c_waits_for_the_far_side_and_a_killed_client_leaves_nothing_either() {
    let Some(sshd) = Sshd::start() else { return };
    let project = Project::new();
    let gate = Gate(&project);
    gate.scenario("s", THREE);
    let client = gate.run_until_held(&sshd.on(&["run", "s", "--json"]));
    press_ctrl_c(&client);
    finish(client).exits(130).verdicts(&["clean", "inconclusive", "inconclusive"]);
    assert!(gate.nothing_runs() && is_tidy(&sshd));

    fs::remove_file(project.path("marks/reached")).unwrap();
    let mut client = gate.run_until_held(&RESUME);
    client.kill().and_then(|()| client.wait()).unwrap();
    eventually("the agent has cleaned up", || gate.nothing_runs() && is_tidy(&sshd));
}

#[test]
fn a_target_that_is_not_trusted_or_cannot_run_the_binary_is_a_clear_error() {
    let Some(sshd) = Sshd::start() else { return };
    let project = Project::new();
    project.write("other-cpu", b"\x7fELF\x02\x01\x01 of no known machine");
    let ran = project.run_with("lab: scripted", &sshd.on(&["--remote-binary", "other-cpu"]));
    assert_lost(ran.exits(3), 0, "can't run this build of reprolab");

    fs::remove_dir_all(sshd.path("cache")).unwrap();
    fs::write(sshd.path("cache"), "no folder").unwrap();
    assert_lost(&project.run_with("lab: scripted", &sshd.on(&[])), 0, "can't store reprolab in");

    fs::write(sshd.path("known_hosts"), "").unwrap();
    let ran = project.run_with("lab: scripted", &sshd.on(&[]));
    assert_lost(ran.exits(3), 0, "Host key verification failed");
}

#[test]
fn the_target_and_not_the_client_decides_what_is_skipped() {
    let no_devices = |dir: &std::path::Path| {
        let names = ["REPROLAB_CACHE", "REPROLAB_DEVICE_ROOT"];
        names.map(|name| format!("{name}={}/cache", dir.display())).into()
    };
    let Some(sshd) = Sshd::with_environment(no_devices) else { return };
    let project = Project::new();
    project.write("model.gguf", "weights");
    let yaml = "lab: {api: openai, serve: [unused, '{{ secret.UNSET_KEY }}'], needs: [gaudi]}\nmodel: {path: model.gguf}";
    let ran = project.run_with(yaml, &sshd.on(&[]));
    ran.exits(4).verdicts(&["skipped"]).says("running on");
    assert!(!ran.stderr.contains("sent the model"), "{ran}");
}

#[test]
fn the_documented_gate_passes_a_good_candidate_and_stops_a_bad_one() {
    let Some(sshd) = Sshd::start() else { return };
    let project = Project::new();
    // These take the place of the shipped lab and workloads.
    project.write("engine/labs/quick.py", include_str!("../../support/quick_server.py"));
    let serve = "[python3, -S, '{{ here }}/quick.py', '{{ port }}', none]";
    project.write(
        "engine/labs/llama-cpp-cpu.yaml",
        format!("api: openai\nserve: {serve}\nruntimes: [process]\nhunt: {{jobs: 1}}"),
    );
    project.write(
        "engine/workloads/scenario.yaml",
        r#"
lab: llama-cpp-cpu
source: {path: ..}
steps: [{name: word, exec: [cat, "{{ prefix }}/word"]}]
checks: {is-good: {exec: word, matches: good}}
"#,
    );
    commit(&project, "good 1");
    git(&project, &["tag", "v1"]);
    let page = fs::read_to_string(repository("docs/tasks/gate-a-release.md")).unwrap();
    let script = page.split_once("run: |\n").unwrap().1.split_once("      - if:").unwrap().0;
    let script = script.replace("ssh://lab-1", &format!("ssh://lab --ssh-config {}", sshd.config));
    let script = script.replace("--budget 30m", "--only behaviour --cases 24");
    // The part fails, and so does its finding.
    for (word, code, failures) in [("good 2", 0, 0), ("bad 3", 1, 2)] {
        commit(&project, word);
        let mut bash = Command::new("bash");
        bash.args(["-ec", &format!("reprolab() {{ '{BINARY}' \"$@\"; }}\n{script}")]);
        bash.env("RUNNER_TEMP", project.path(word)).env("REPROLAB_CACHE", project.path(".cache"));
        Ran::from(bash.current_dir(project.path("engine")).output().unwrap()).exits(code);
        let junit = project.read(format!("{word}/gate/junit.xml"));
        assert_eq!(junit.matches("<failure").count(), failures, "{junit}");
    }
}

#[test]
fn a_hunt_and_a_comparison_run_on_the_host() {
    let Some(sshd) = Sshd::with_shared_cache() else { return };
    let project = Project::with_shared_cache();
    let on_host = |line: &str| {
        let words: Vec<&str> = line.split(' ').chain(["--runtime", "process", "--json"]).collect();
        project.reprolab(&sshd.on(&words))
    };
    let hunted = on_host("hunt --source conda:llama.cpp=9222 --focus api --cases 20");
    let scenario = hunted.exits(1).says("running on").json()["findings"][0]["scenario"].clone();
    project.reprolab(&["run", scenario.as_str().unwrap(), "--runtime", "process"]).exits(0);
    let compare =
        "compare conda:llama.cpp=7423 conda:llama.cpp=9222 --model tiny-llama --only numerics";
    assert_eq!(on_host(compare).exits(0).json()["numerics"]["status"], "passed");
}
