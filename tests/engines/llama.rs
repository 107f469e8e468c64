//! The shipped llama.cpp scenarios, on real builds.

use crate::support::{Project, Ran, lacks_docker, lacks_root, repository};

fn run(project: &Project, scenario: &str, flags: &[&str]) -> Ran {
    project.reprolab(
        &[&["run", &repository(&format!("scenarios/{scenario}")), "--json"], flags].concat(),
    )
}

fn as_processes(scenario: &str, verdicts: &[&str]) {
    run(&Project::with_shared_cache(), scenario, &["--runtime", "process"])
        .verdicts(verdicts)
        .exits(0);
}

fn patched_mixed_load(runtime: &str) {
    let project = Project::with_shared_cache();
    let ran = run(&project, "patched-mixed-load", &["--runtime", runtime]);
    assert_eq!(ran.verdicts(&["clean", "reproduced"]).exits(0).result(1)["runtime"], runtime);
    assert_eq!(
        project.journal("scope")[0]["limits"],
        serde_json::json!({"cpu_quota": "200%", "memory_max": "2G"})
    );
    assert_eq!(project.journal("built")[0]["image"].is_string(), runtime == "docker");
}

#[test]
fn patched_mixed_load_as_processes() {
    if !lacks_root() {
        patched_mixed_load("process");
    }
}

#[test]
#[ignore = "builds llama.cpp once more; run with `just labs`"]
fn patched_mixed_load_in_docker() {
    if !lacks_docker() {
        patched_mixed_load("docker");
    }
}

#[test]
fn schema_pattern() {
    as_processes("schema-pattern", &["clean", "reproduced", "reproduced", "reproduced"]);
}

#[test]
fn ignore_eos() {
    as_processes("ignore-eos", &["clean", "reproduced", "clean"]);
}

#[test]
fn usage_chunk_in_whichever_runtime_auto_chooses() {
    run(&Project::with_shared_cache(), "usage-chunk", &[])
        .verdicts(&["reproduced", "clean"])
        .says("(auto: ");
}

#[test]
fn mixed_load() {
    if !lacks_root() {
        as_processes("mixed-load", &["clean"]);
    }
}

#[test]
fn shared_context() {
    as_processes("shared-context", &["clean", "reproduced", "clean"]);
}

#[test]
fn server_schema() {
    as_processes("server-schema", &["clean", "reproduced", "reproduced", "reproduced"]);
}

#[test]
fn pinned_slot() {
    as_processes("pinned-slot", &[["clean"; 3], ["reproduced"; 3]].concat());
}

#[test]
fn prompt_cache_growth() {
    if !lacks_root() {
        as_processes("prompt-cache-growth", &["clean", "reproduced", "clean"]);
    }
}

#[test]
fn polled_cancel() {
    as_processes("polled-cancel", &["clean", "reproduced"]);
}

#[test]
fn silent_corruption_is_named_by_its_token_and_gap() {
    let ran = run(&Project::with_shared_cache(), "silent-corruption", &["--runtime", "process"]);
    ran.verdicts(&["clean", "reproduced"]).says("nats below the best one").says("+++ under load");
}

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn drift_under_load_raises_no_alarm() {
    let project = Project::with_shared_cache();
    run(&project, "load-drift", &["--runtime", "process", "--set", "rounds=8"])
        .verdicts(&["clean"]);
    assert!(!project.journal("rescore").is_empty(), "no reply drifted, so nothing was shown");
    let scenario = repository("scenarios/load-drift");
    project
        .reprolab(&["judge", "latest", "--scenario", &scenario, "--set", "exact=true", "--json"])
        .verdicts(&["regressed"]);
}

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn the_workloads_pass_a_healthy_engine_and_stop_a_broken_one() {
    as_processes("workloads", &["clean"; 4]);
    let broken = ["--runtime", "process", "--set", "release=7700"];
    run(&Project::with_shared_cache(), "workloads/streaming", &broken)
        .verdicts(&["regressed"])
        .says("counts-tokens");
}

#[test]
fn embeddings_are_compared_as_vectors() {
    let yaml = "lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: smollm2-135m-q8
args: [-t, 1, -c, 512, --embeddings, --pooling, mean]
steps: [{send: {cats: {path: /v1/embeddings, prompt: Cats purr.}, taxes: {path: /v1/embeddings, prompt: Taxes are due in April.}}}]
checks:
  stable: {request: cats, same_as: solo, within: 0.02}
  alike: {request: cats, json: '$.data[0].embedding', same_as: {request: taxes}, within: 0.02}";
    Project::with_shared_cache()
        .run_with(yaml, &["--runtime", "process"])
        .fails(&["alike"])
        .says("by up to");
}
