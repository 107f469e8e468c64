//! A node takes long to start, so each test goes through several cases on one.

use std::process::{Child, Command};

use nix::sys::signal::Signal;
use serde_json::json;

use super::gate::{Gate, finish, press_ctrl_c};
use super::node::{IMAGE, Node};
use super::{RESUME, assert_lost, journal};
use crate::parts::user_cache;
use crate::support::{Project, Ran, eventually, python, signal};

const HELD: &str = "variants: {held: {vars: {delay: 600}}}";

fn ran(mut command: Command) -> Ran {
    command.output().unwrap().into()
}

/// The project's folder is the pods' cache, which is how they reach the gate.
fn project_on(node: &Node) -> Project {
    let project = Project::new();
    node.share("project", &project.path(""));
    project
}

fn write_gated(project: &Project, name: &str, rest: &str) {
    Gate(project).scenario(name, rest);
    let file = format!("{name}/scenario.yaml");
    let in_pod = project.read(&file).replace(python(), "python3");
    project.write(&file, in_pod.replace(project.path("").to_str().unwrap(), "/reprolab/cache/"));
}

fn start_held(node: &Node, project: &Project, flags: &str) -> Child {
    for mark in ["marks/open", "marks/reached"] {
        std::fs::remove_file(project.path(mark)).ok();
    }
    write_gated(project, "held", HELD);
    let words = format!("run held --k8s-cache project {flags}");
    Gate(project).start_until_held(node.command(project, words.trim()))
}

#[track_caller]
fn assert_nothing_is_left(node: &Node) {
    assert_eq!(node.ask("get jobs,pods -o name"), "");
}

#[test]
fn limits_a_hunt_and_ctrl_c_on_a_real_node() {
    let real = Project::with_shared_cache();
    let hunt = "hunt --source conda:llama.cpp=9222 --model tiny-llama --focus api --seed 1";
    // Pods have no way out of their network, so this fills the cache for them.
    let words = format!("{hunt} --cases 1 --runtime process --json");
    assert!(real.reprolab(&Vec::from_iter(words.split(' '))).json()["cases"].is_u64());
    Node::with(|node| {
        let project = project_on(node);
        limits_are_the_pods(node, &project);
        what_cannot_start_names_its_cause(node, &project);

        let client = start_held(node, &project, "");
        press_ctrl_c(&client);
        finish(client).exits(130).verdicts(&["inconclusive"]);
        assert_nothing_is_left(node);

        node.share("engines", &user_cache().join("reprolab"));
        let words = format!("{hunt} --cases 64 --nodes 2 --k8s-cache engines");
        let hunted = ran(node.command(&real, &words));
        let found = hunted.exits(1).says("part-2").json();
        assert_eq!(found["cases"], 64, "{hunted}");
        let scenario = found["findings"][0]["scenario"].as_str().unwrap();
        let again = ran(node.command(&real, &format!("run {scenario} --k8s-cache engines")));
        again.verdicts(&["reproduced"]);
        real.reprolab(&["bundle", &again.run_dir(), "-o", "b.zip"]).exits(0);
        real.reprolab(&["verify", "b.zip"]).exits(0);
        assert_nothing_is_left(node);
    });
}

fn limits_are_the_pods(node: &Node, project: &Project) {
    let rest = "  - {send: {big: {prompt: x, body: {grow: 400}}}, variants: [grows]}
limits: {memory_max: 200M, cpu_quota: 50%}
variants: {fits: {}, grows: {}, throttled: {limits: {memory_high: 100M}}}";
    write_gated(project, "limited", rest);
    let limited = ran(node.command(project, "run limited --k8s-cache project"));
    limited.verdicts(&["clean", "regressed", "error"]).says("memory_high can't be enforced");
    assert_eq!(limited.result(1)["failed"][0]["check"], "within-memory", "{limited}");
    assert_eq!(
        journal(project, &limited, "limited/fits", "placed")[0]["host"]["name"],
        "localhost"
    );
    assert_nothing_is_left(node);
}

fn what_cannot_start_names_its_cause(node: &Node, project: &Project) {
    project.write("s.yaml", "lab: {api: openai, serve: [unused], needs: [gaudi]}");
    let run = |flags: &str| ran(node.command(project, &format!("run s.yaml {flags}")));
    assert_lost(run("--k8s-wait 3s").exits(3), 0, "Insufficient habana.ai/gaudi");
    node.offer("habana.ai/gaudi");
    let unknown = run("--k8s-image localhost/unknown:1");
    assert_lost(unknown.exits(3), 0, "the image can't be pulled");
    assert_nothing_is_left(node);
}

#[test]
#[ignore = "it waits minutes for the cluster's own timers; run it with `just labs`"]
fn faults_of_a_cluster_are_errors_in_kubernetes() {
    Node::with(|node| {
        let project = project_on(node);
        nodes_are_chosen(node, &project);
        variants_are_compared(node, &project);

        let client = start_held(node, &project, "");
        node.evict(node.list("pods")[0]["metadata"]["name"].as_str().unwrap());
        assert_lost(finish(client).exits(3), 0, "the pod was evicted");
        Gate(&project).open();
        ran(node.client(project.command(&RESUME))).exits(0).verdicts(&["clean"]);

        let client = start_held(node, &project, "");
        signal(&client, Signal::SIGKILL);
        finish(client);
        eventually("the Job has gone by itself", || node.list("jobs,pods").is_empty());

        let late = finish(start_held(node, &project, "--k8s-deadline 40s"));
        assert_lost(late.exits(3), 0, "passed its deadline");
        assert_nothing_is_left(node);

        let client = start_held(node, &project, "");
        node.signal_kubelet("STOP");
        assert_lost(finish(client).exits(3), 0, "the node localhost was lost");
        node.signal_kubelet("CONT");
        eventually("the Job has gone", || node.list("jobs,pods").is_empty());
        node.await_ready();

        node.ask("delete rolebinding tester");
        let refused = ran(node.command(&project, "run held"));
        assert_lost(refused.exits(3).says("least Role"), 0, "is forbidden");
    });
}

fn nodes_are_chosen(node: &Node, project: &Project) {
    let yaml = "lab: {api: openai, serve: [unused], needs: [gaudi]}\nvariants: {a: {}, b: {}}";
    project.write("s.yaml", yaml);
    node.offer("example.com/hpu");
    node.ask("label node localhost pool=lab");
    node.ask("taint node localhost only=tests:NoSchedule");
    let run = |flags: &str| {
        let words =
            format!("run s.yaml --k8s-resource gaudi=example.com/hpu --k8s-wait 5s {flags}");
        ran(node.command(project, &words))
    };
    assert_lost(&run("--k8s-node-selector pool=lab"), 0, "untolerated taint");
    let elsewhere = run("--k8s-node-selector pool=other --k8s-toleration only");
    assert_lost(&elsewhere, 0, "node affinity/selector");
    // The second pod waits for the first one's device. Neither finds a real one.
    run("--k8s-node-selector pool=lab --k8s-toleration only=tests:NoSchedule")
        .verdicts(&["skipped"; 2]);
    node.ask("taint node localhost only-");
    ran(node.command(project, "doctor")).says(IMAGE);
}

fn variants_are_compared(node: &Node, project: &Project) {
    let rest = "variants: {before: {}, after: {}}
checks: {alike: {request: hi, same_as: {variant: before}, variants: [after]}}";
    write_gated(project, "pair", rest);
    let pair = ran(node.command(project, "run pair --k8s-cache project"));
    pair.exits(0).verdicts(&["clean"; 2]);
    assert_eq!(pair.result(1)["failed"], json!([]));
}
