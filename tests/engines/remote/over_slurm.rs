use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::cluster::{Cluster, NODES};
use super::gate::{Gate, THREE, finish, press_ctrl_c};
use super::sshd::Sshd;
use super::{RESUME, assert_alike_and_verifiable, assert_lost, journal, usage_chunk};
use crate::support::{Project, Ran, eventually, lacks_docker, python};

fn on_lab(cluster: &Cluster, project: &Project, words: &[&str]) -> Command {
    cluster.client(project.command(&[&["run", "--json", "--on", "slurm://lab"], words].concat()))
}

fn ran(mut command: Command) -> Ran {
    command.output().unwrap().into()
}

fn node_of(project: &Project, ran: &Ran, variant: &str) -> String {
    journal(project, ran, variant, "placed")[0]["host"]["name"].as_str().unwrap().to_owned()
}

#[test]
fn real_llama_cpp_gives_the_verdicts_of_a_local_run() {
    let project = Project::with_shared_cache();
    // First, and outside the cluster's network, since it may have to download.
    let local = ran(usage_chunk(&project, &[]));
    Cluster::with(|cluster| {
        let remote = ran(cluster.client(usage_chunk(&project, &["--on", "slurm://lab"])));
        assert_alike_and_verifiable(&project, &local, remote.says("running on node"));
    });
}

#[test]
fn each_scenario_is_a_job_of_the_size_that_it_asks_for_and_the_results_merge() {
    Cluster::with(|cluster| {
        let project = Project::new();
        let gate = Gate(&project);
        // Each fills a node, so the third has to wait.
        let rest = "limits: {cpu_quota: 150%, memory_max: 512M}
variants: {held: {vars: {delay: 600}}, after: {}}";
        ["a", "b", "c"].iter().for_each(|name| gate.scenario(name, rest));
        let mut command = on_lab(cluster, &project, &["a", "b", "c", "--junit", "junit.xml"]);
        command.stderr(std::fs::File::create(project.path("progress")).unwrap());
        let client = gate.start_until_held(command);
        eventually("the queue shows", || project.read("progress").contains("is pending ("));
        eventually("both nodes work", || cluster.jobs("RUNNING", "%N").len() == 2);
        assert_eq!(cluster.jobs("PENDING,RUNNING", "%c %m"), ["2 1.50G"; 3]);
        gate.open();

        let merged = finish(client);
        merged.exits(0).verdicts(&["clean"; 6]);
        let nodes = ["a", "b", "c"].map(|name| {
            let node = node_of(&project, &merged, &format!("{name}/held"));
            assert_eq!(node_of(&project, &merged, &format!("{name}/after")), node);
            node
        });
        assert!(NODES.iter().all(|node| nodes.contains(&node.to_string())), "{nodes:?}");
        assert_eq!(project.read("junit.xml").matches("<testcase ").count(), 6);
    });
}

#[test]
fn a_hunt_is_one_array_and_outlives_a_lost_task() {
    Cluster::with(|cluster| {
        let project = Project::new();
        project.write("labs/toy.py", include_str!("../../support/toy_engine.py"));
        let serve = format!("[{}, '{{{{ here }}}}/toy.py', '{{{{ port }}}}', survives]", python());
        project.write("labs/toy.yaml", format!("api: openai\nserve: {serve}"));
        let words = "hunt --lab toy --cases 400 --on slurm://lab --nodes 2 --json";
        let mut command = cluster.client(project.command(&Vec::from_iter(words.split(' '))));
        command.stderr(std::fs::File::create(project.path("progress")).unwrap());
        let client = command.spawn().unwrap();
        eventually("a case has failed", || project.read("progress").contains("kills the server"));
        let tasks = cluster.jobs("RUNNING", "%F %i");
        let [first, second] = [0, 1].map(|at| tasks[at].split_once(' ').unwrap());
        assert_eq!(first.0, second.0, "{tasks:?}");
        cluster.ask("scancel", &[first.1]);

        let hunted = finish(client);
        let result = hunted.exits(1).json();
        assert_eq!(result["findings"][0]["check"], "survives", "{hunted}");
        assert_eq!(result["finished"], true, "{hunted}\n{}", project.read("progress"));
        assert_eq!(result["cases"], 400, "{hunted}");
        project.reprolab(&["findings"]).says("1 new");
        cluster.wait_until_empty();
    });
}

#[test]
fn a_job_asks_for_the_labs_devices_by_the_clusters_names() {
    Cluster::with(|cluster| {
        let project = Project::new();
        project.write("s.yaml", "lab: {api: openai, serve: [unused], needs: [intel-npu]}");
        let run = |words: &[&str]| {
            let mut command = on_lab(cluster, &project, words);
            command.env("REPROLAB_DEVICE_ROOT", project.path("labs"));
            ran(command)
        };
        assert_lost(run(&["s.yaml"]).exits(3), 0, "--slurm-gres says");
        // Only node2 has this resource. It is a count, with no device behind it.
        run(&["s.yaml", "--slurm-gres", "intel-npu=gaudi:1"])
            .verdicts(&["skipped"])
            .says("running on node2");
    });
}

#[test]
fn a_cancelled_job_is_an_error_for_that_work_alone_and_resume_completes_the_run() {
    Cluster::with(|cluster| {
        let project = Project::new();
        let gate = Gate(&project);
        gate.scenario("a", THREE);
        gate.scenario("b", "");
        let client = gate.start_until_held(on_lab(cluster, &project, &["a", "b"]));
        let jobs = cluster.jobs("RUNNING", "%i %j");
        let job = jobs.iter().find(|job| job.contains(" reprolab-a-")).unwrap();
        cluster.ask("scancel", &[job.split(' ').next().unwrap()]);

        let cancelled = finish(client);
        cancelled.exits(3).verdicts(&["clean", "error", "error", "clean"]);
        assert_lost(&cancelled, 1, "no result from slurm://lab: job ");
        cluster.wait_until_empty();
        assert!(gate.nothing_runs());

        gate.open();
        let before = gate.engines_started();
        ran(cluster.client(project.command(&RESUME))).exits(0).verdicts(&["clean"; 4]);
        assert_eq!(gate.engines_started(), before + 4);
    });
}

#[test]
fn after_a_node_goes_down_variants_that_are_compared_run_together_on_another() {
    Cluster::with(|cluster| {
        let project = Project::new();
        let gate = Gate(&project);
        let rest = "variants: {apart: {}, before: {}, held: {vars: {delay: 600}}}
checks: {alike: {request: hi, same_as: {variant: before}, variants: [held]}}";
        gate.scenario("s", rest);
        let client = gate.start_until_held(on_lab(cluster, &project, &["s"]));
        let node = cluster.jobs("RUNNING", "%N").remove(0);
        cluster
            .ask("scontrol", &["update", &format!("nodename={node}"), "state=down", "reason=test"]);
        let failed = finish(client);
        failed.exits(3).verdicts(&["clean", "clean", "error"]);
        assert_lost(&failed, 2, "no result from slurm://lab");
        eventually("the engine is gone", || gate.nothing_runs());

        gate.open();
        let resumed = ran(cluster.client(project.command(&RESUME)));
        resumed.exits(0).verdicts(&["clean"; 3]).says("`before` runs again");
        assert_eq!(node_of(&project, &resumed, "s/apart"), node);
        assert_ne!(node_of(&project, &resumed, "s/before"), node);
    });
}

#[test]
fn ctrl_c_cancels_running_and_waiting_jobs_behind_a_login_host() {
    Cluster::with(|cluster| {
        let environment = |dir: &std::path::Path| {
            let conf = format!("SLURM_CONF={}", cluster.conf().display());
            vec![conf, format!("REPROLAB_CACHE={}/cache", dir.display())]
        };
        let Some(login) = Sshd::with_environment(environment) else { return };
        let project = Project::new();
        let gate = Gate(&project);
        for name in ["a", "b", "c"] {
            gate.scenario(name, "variants: {held: {vars: {delay: 600}}}");
        }
        let mut command = project.command(&["run", "a", "b", "c", "--json"]);
        command.args(["--on", "slurm://lab/lab", "--ssh-config", &login.config]);
        command.arg("--slurm-arg=--exclusive");
        let client = gate.start_until_held(command);
        eventually("a job waits", || {
            cluster.jobs("RUNNING", "%i").len() == 2 && cluster.jobs("PENDING", "%i").len() == 1
        });
        press_ctrl_c(&client);
        finish(client).exits(130).verdicts(&["inconclusive"; 3]);
        assert!(gate.nothing_runs());
        assert!(cluster.jobs("PENDING", "%i").is_empty());
        cluster.wait_until_empty();
    });
}

#[test]
fn a_suspension_or_the_jobs_own_memory_limit_is_no_verdict_on_the_engine() {
    Cluster::with(|cluster| {
        let project = Project::new();
        let gate = Gate(&project);
        let rest = "  - {send: {big: {prompt: x, body: {grow: 400}}}, variants: [starved]}
variants: {suspended: {vars: {delay: 600}}, starved: {vars: {delay: 600}}, after: {}}";
        gate.scenario("s", rest);

        let client =
            gate.start_until_held(on_lab(cluster, &project, &["s", "--variant=suspended"]));
        let (job, pids) = (cluster.jobs("RUNNING", "%i").remove(0), project.read("marks/pids"));
        cluster.ask("scontrol", &["suspend", &job]);
        let stat = format!("/proc/{}/stat", pids.lines().last().unwrap());
        eventually("the engine is stopped", || project.read(&stat).contains(") T "));
        cluster.ask("scontrol", &["resume", &job]);
        gate.open();
        assert_lost(finish(client).exits(3), 0, "was suspended");

        for mark in ["marks/open", "marks/reached"] {
            std::fs::remove_file(project.path(mark)).unwrap();
        }
        let words = ["s", "--variant=starved", "--variant=after"];
        let client = gate.start_until_held(on_lab(cluster, &project, &words));
        // This cluster has no cgroup plugin, so the test sets a limit that the scenario didn't.
        let run =
            std::fs::read_dir(project.path("artifacts")).unwrap().flatten().map(|run| run.path());
        let (journal, mut scope) = (run.max().unwrap().join("s/starved/journal.jsonl"), None);
        eventually("the scope is known", || {
            let text = project.read(&journal);
            let entries = text.lines().filter_map(|line| serde_json::from_str(line).ok());
            scope = entries
                .filter_map(|entry: Value| entry["scope"]["cgroup"].as_str().map(PathBuf::from))
                .next();
            scope.is_some()
        });
        for (file, value) in [
            ("memory.limit_in_bytes", "100M"),
            ("memory.memsw.limit_in_bytes", "100M"),
            ("memory.max", "100M"),
            ("memory.swap.max", "0"),
        ] {
            let file = scope.as_ref().unwrap().join(file);
            if file.exists() {
                std::fs::write(file, value).unwrap();
            }
        }
        gate.open();
        let starved = finish(client);
        assert_lost(starved.verdicts(&["error", "clean"]), 0, "the job ran out of memory");
    });
}

#[test]
fn processes_and_containers_keep_to_the_jobs_cpus() {
    if lacks_docker() {
        return;
    }
    Cluster::with(|cluster| {
        let project = Project::new();
        let status = project.read("/proc/self/status");
        let allowed = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();
        let cpu = allowed.rsplit(['\t', ',', '-']).next().unwrap();
        cluster.bind_to(cpu);
        let yaml = format!(
            r"
lab: {{api: openai, serve: [unused]}}
variants:
  process: {{limits: {{cpus: 8000}}}}
  container: {{source: {{image: 'reprolab-base:bookworm'}}}}
steps: [{{name: look, exec: [grep, Cpus_allowed_list, /proc/self/status]}}]
checks: {{inside: {{exec: look, matches: ':\s+{cpu}\s*$'}}}}"
        );
        project.write("s.yaml", yaml);
        let placed = ran(on_lab(cluster, &project, &["s.yaml"]));
        placed.exits(0).verdicts(&["clean"; 2]).says("keeps to the job's CPUs");
    });
}
