//! Real Ollama, from conda-forge.

use serde_json::json;

use crate::support::{Project, Ran};

fn reprolab(project: &Project, line: &str) -> Ran {
    project.reprolab(&Vec::from_iter(line.split(' ').chain(["--runtime", "process", "--json"])))
}

#[test]
fn the_shipped_scenarios_give_their_verdicts_and_a_crash_is_handed_over() {
    let project = Project::with_shared_cache();
    reprolab(&project, "run ollama-minified-schema ollama-base64-embeddings")
        .exits(0)
        .verdicts(&["clean", "reproduced", "clean", "reproduced", "clean"]);
    reprolab(&project, "run ollama-pattern-crash")
        .verdicts(&["clean", "reproduced"])
        .says("common_sampler_csample");
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    project.repro_sh(&[], &[]).exits(0).says("SYMPTOM SHOWN");
    let issue = project.read("b/issue.md");
    assert!(issue.contains("### Ollama version") && issue.contains("ollama create"), "{issue}");
}

#[test]
fn prompts_have_their_length_without_a_tokenizer() {
    let yaml = "lab: ollama
model: smollm2-135m-q8
steps: [send: {long: {path: /api/generate, prompt: {tokens: 40}, body: {model: '{{ name }}', raw: true, stream: false, options: {num_predict: 1}}}}]
checks: {length: {request: long, json: $.prompt_eval_count, equals: 40}}";
    Project::with_shared_cache().run_with(yaml, &["--runtime", "process"]).verdicts(&["clean"]);
}

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn bisect_hunt_and_compare() {
    let project = Project::with_shared_cache();
    let found = reprolab(&project, "bisect ollama-minified-schema --versions 0.6.8,0.7.0,0.7.1");
    let found = found.exits(0).json();
    assert_eq!((&found["first_bad"], &found["first_fixed"]), (&json!("0.7.0"), &json!("0.7.1")));
    let hunted =
        reprolab(&project, "hunt --source conda:ollama=0.24.0 --focus api --cases 100 --seed 1");
    assert_eq!(hunted.exits(1).json()["cases"], 100);
    let line = "compare conda:ollama=0.24.0 conda:ollama=0.24.0 --only numerics";
    assert_eq!(reprolab(&project, line).exits(0).json()["numerics"]["status"], "passed");
}

/// Runs the manual's own text.
#[test]
fn the_lab_guide_adds_another_server() {
    let guide = include_str!("../../docs/tasks/add-an-engine.md");
    let (_, section) = guide.split_once("## Adding another server").unwrap();
    let lab = section.split("```").nth(1).unwrap().strip_prefix("yaml\n").unwrap();
    assert!(lab.lines().count() <= 10);
    let project = Project::with_shared_cache();
    project.write("labs/llama-cpp-python.yaml", lab);
    let yaml = "lab: llama-cpp-python
model: smollm2-135m-q8
steps: [send: {hi: {prompt: {tokens: 12}, stream: true, body: {max_tokens: 4}}}]";
    project.run_with(yaml, &["--runtime", "process"]).verdicts(&["clean"]);
}
