//! `reprolab doctor`.

use serde_json::{Value, json};

use super::host::Host;
use crate::support::{Project, Ran, lacks_docker, lacks_root};

#[track_caller]
fn named(ran: &Ran, list: &str, name: &str) -> Value {
    let items = ran.json()[list].take();
    let found = items.as_array().unwrap().iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in\n{ran}")).clone()
}

#[test]
fn every_lab_is_listed_with_what_it_lacks() {
    let host = Host::new();
    host.project.write("labs/broken.yaml", "api: nonsense\n");
    let ran = host.reprolab(&["doctor", "--json"], &[]);
    assert_eq!(named(ran.exits(0), "findings", "docker")["ok"], false);
    for lab in ["scripted", "llama-cpp-cpu"] {
        let lab = named(&ran, "labs", lab);
        assert_eq!((&lab["ready"], &lab["runtimes"]), (&json!(true), &json!(["process"])), "{lab}");
    }
    for (lab, problem) in [
        ("vllm", "no Docker engine answers"),
        ("vllm-gaudi", "has no gaudi"),
        ("llama-cpp-openvino-gpu", "has no intel-gpu"),
        ("llama-cpp-openvino-npu", "has no intel-npu"),
        ("llama-cpp-cuda", "has no nvidia-gpu"),
        ("llama-cpp-rocm-image", "has no amd-gpu"),
        ("llama-cpp-vulkan", "has no vulkan"),
        ("vllm-cuda", "has no nvidia-gpu"),
        ("vllm-rocm", "has no amd-gpu"),
        ("broken", "can't be read"),
    ] {
        let lack = &named(&ran, "labs", lab)["lacks"][0];
        assert!(lack["problem"].as_str().unwrap().contains(problem), "{lab}: {lack}");
        assert_ne!(lack["remedy"], "");
    }
    assert_eq!(ran.stdout.matches("the lab can't be read").count(), 1, "{ran}");
}

#[test]
fn the_exit_code_answers_for_what_is_named() {
    let host = Host::new();
    host.reprolab(&["doctor", "scripted", "labs/scripted.yaml"], &[]).exits(0);
    host.reprolab(&["doctor", "so-row-owners-gaudi"], &[]).exits(4).says("has no gaudi");
    host.reprolab(&["doctor", "vllm", "--runtime", "process"], &[])
        .exits(4)
        .says("--runtime docker");
    host.reprolab(&["doctor", "vllm-gaudy"], &[]).exits(2).says("did you mean `vllm-gaudi`?");
}

#[test]
fn a_missing_program_comes_with_its_package() {
    let ran = Host::new().reprolab(&["doctor", "llama-cpp-cpu"], &[("PATH", "/nowhere")]);
    ran.exits(4).says("apt install g++").says("apt install python3-pip");
}

#[test]
fn a_gaudi_host_needs_the_runtime_and_an_image_of_its_release() {
    let lacks = |runtimes: &[&str], driver: &str| {
        let host = Host::new();
        host.gaudi(0, 5);
        host.project.write("host/sys/module/habanalabs/version", driver);
        host.start_docker(runtimes);
        let ran = host.reprolab(&["doctor", "vllm-gaudi", "--json"], &[]);
        assert!(named(&ran, "findings", "gaudi")["detail"].as_str().unwrap().contains(driver));
        named(&ran, "labs", "vllm-gaudi")["lacks"].to_string()
    };
    assert_eq!(lacks(&["runc", "habana"], "1.24.1-abc"), "[]");
    assert!(lacks(&["runc"], "1.24.1-abc").contains("/etc/docker/daemon.json"));
    assert!(lacks(&["habana"], "1.21.0-abc").contains("and the driver of 1.21.0"));
}

#[test]
fn limits_are_tried_in_both_runtimes_and_nothing_is_left() {
    if lacks_docker() || lacks_root() {
        return;
    }
    let project = Project::new();
    let ran = project.reprolab(&["doctor", "scripted", "--json"]);
    for runtime in ["process", "docker"] {
        let finding = named(ran.exits(0), "findings", &format!("limits ({runtime})"));
        assert!(
            finding["ok"] == true && finding["detail"].to_string().contains("memory_max"),
            "{ran}"
        );
    }
    let leases = walkdir::WalkDir::new(project.path(".cache/leases")).min_depth(2);
    assert_eq!(leases.into_iter().count(), 0);
}
