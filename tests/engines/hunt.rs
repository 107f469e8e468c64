//! A small seeded hunt on real llama.cpp, and the bugs that hunts have found.

use crate::support::Project;

#[test]
fn a_short_hunt_finds_known_bugs_and_each_finding_runs() {
    let project = Project::with_shared_cache();
    let line = "hunt --source conda:llama.cpp=9222 --focus api --cases 192 --seed 1 --runtime process --json";
    let ran = project.reprolab(&Vec::from_iter(line.split(' ')));
    let findings = ran.exits(1).json()["findings"].as_array().unwrap().clone();
    for known in
        ["crash: killed by SIGABRT", "tokens for a limit of none", "structured output breaks"]
    {
        assert!(
            findings.iter().any(|it| it["signature"].as_str().unwrap().contains(known)),
            "{known}: {ran}"
        );
    }
    let files = findings.iter().map(|it| it["scenario"].as_str().unwrap());
    let run: Vec<_> = ["run", "--runtime", "process", "--json"].into_iter().chain(files).collect();
    project.reprolab(&run).verdicts(&vec!["reproduced"; findings.len()]);
}

fn findings_hold(tag: &str) {
    let folder = crate::support::repository("scenarios");
    let run = ["run", &folder, "--tag", tag, "--runtime", "process"];
    Project::with_shared_cache().reprolab(&run).exits(0).says("reproduced");
}

#[test]
fn the_shipped_findings_hold() {
    findings_hold("hunted");
}

#[test]
fn the_findings_on_the_pinned_source_hold() {
    findings_hold("hunted-source");
}

#[test]
#[ignore = "builds OpenVINO's backend; run with `just labs`"]
fn the_findings_on_openvino_hold() {
    findings_hold("hunted-openvino");
}

#[test]
#[ignore = "installs vLLM; run with `just labs`"]
fn the_findings_on_vllm_hold() {
    findings_hold("hunted-vllm");
}
