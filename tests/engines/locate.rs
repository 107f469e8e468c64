//! `locate` on real llama.cpp: two releases, and its Vulkan backend on a software device.

use serde_json::Value;

use crate::support::{Project, Ran, repository};

const EPSILON: &str = r#"[--override-kv, "llama.attention.layer_norm_rms_epsilon=float:1e-2"]"#;

/// The suspect has the keys of `side` and of `change`.
fn locate(project: &Project, side: &str, change: &str) -> Ran {
    let (maker, damage) = (repository("labs/models/tiny"), repository("tests/support/damage.py"));
    let model = format!(
        r#"convert:
  tools: {{pip: [gguf==0.19.0]}}
  run:
    - [python3, "{maker}", llama, 32, whole.gguf]
    - [python3, "{damage}", whole.gguf, "{{{{ output }}}}", blk.1.ffn_down.weight]
  output: damaged.gguf"#
    );
    project.write("labs/models/damaged.yaml", model);
    let batches = if side.contains("lavapipe") { "args: [-ub, 8]" } else { "" };
    let yaml = format!(
        "lab: llama-cpp-cpu\nsource: conda:llama.cpp=9222\nmodel: tiny-llama\nargs: [-t, 1, -c, 512]
variants: {{reference: {{{batches}}}, suspect: {{{side}, {change}}}}}"
    );
    project.write("s.yaml", yaml);
    project.reprolab(&["locate", "s.yaml", "--runtime", "process", "--json"])
}

#[track_caller]
fn first_node(ran: &Ran, op: &str, name: &str) -> Value {
    let node = ran.exits(1).json()["nodes"][0].take();
    assert_eq!((&node["op"], &node["name"]), (&op.into(), &name.into()), "{ran}");
    node
}

fn names_each_planted_fault_and_nothing_else(side: &str, backend: &str) {
    let project = Project::with_shared_cache();
    let healthy = locate(&project, side, "about: Healthy");
    assert_eq!(healthy.exits(0).json()["status"], "no-difference");

    let damaged = locate(&project, side, "model: damaged");
    let node = first_node(&damaged, "MUL_MAT", "ffn_out-1");
    assert_eq!(node["inputs"][0]["name"], "blk.1.ffn_down.weight");
    assert_eq!((&node["layer"], &node["backend"]), (&1.into(), &backend.into()));
    assert_eq!(damaged.json()["nodes"].as_array().unwrap().len(), 1, "{damaged}");

    let node =
        first_node(&locate(&project, side, "args: [--rope-freq-base, 9000]"), "ROPE", "Qcur-0");
    assert_eq!(node["parameters"][0]["suspect"], "9000");
    let node =
        first_node(&locate(&project, side, &format!("args: {EPSILON}")), "RMS_NORM", "norm-0");
    assert_eq!(node["parameters"][0]["name"], "eps");
}

#[test]
fn on_another_release() {
    names_each_planted_fault_and_nothing_else("source: 'conda:llama.cpp=7423'", "CPU");
}

#[test]
#[ignore = "the software device is slow; `just labs` runs it"]
fn on_vulkan() {
    names_each_planted_fault_and_nothing_else("lab: llama-cpp-lavapipe", "Vulkan0");
}

#[test]
fn a_gpu_lab_that_falls_back_to_the_cpu_is_never_clean() {
    let yaml = "lab: llama-cpp-lavapipe\nmodel: tiny-llama\nargs: [-t, 1, -c, 512]
steps: [{send: {hi: {prompt: Hi, body: {max_tokens: 2}}}}]
variants: {device: {}, no-driver: {env: {VK_DRIVER_FILES: /nowhere}}, no-layers: {args: [-ngl, 0]},
  large-batches: {args: [-ub, 16]}}";
    Project::with_shared_cache()
        .run_with(yaml, &[])
        .verdicts(&["clean", "inconclusive", "inconclusive", "inconclusive"])
        .says("device-used");
}

#[test]
fn other_kernels_are_no_fault_and_other_batches_are_no_answer() {
    let project = Project::with_shared_cache();
    locate(&project, "about: Healthy", "args: [-fa, 'off']").exits(0);
    locate(&project, "about: Healthy", "args: [-ub, 8]").exits(4).says("can't be matched");
}

#[test]
fn the_report_and_the_bundle_carry_the_result() {
    let project = Project::with_shared_cache();
    let run = locate(&project, "about: Damaged", "model: damaged").exits(1).run_dir();
    assert!(project.read(format!("{run}/report.html")).contains("title=\"layer 1: "));
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    project.reprolab(&["verify", "b.zip"]).exits(0);
    let zip = std::fs::File::open(project.path("b.zip")).unwrap();
    zip::ZipArchive::new(zip).unwrap().extract(project.path("")).unwrap();
    for file in ["issue.md", "location.json", "report.html"] {
        assert!(project.read(format!("b/{file}")).contains("MUL_MAT ffn_out-1"), "{file}");
    }
}

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn the_mrope_overread_is_at_its_positions() {
    let (project, scenario) =
        (Project::with_shared_cache(), repository("scenarios/mrope-pos-overread"));
    let locate = |variant| {
        project.reprolab(&[
            "locate", &scenario, "--variants", variant, "--runtime", "process", "--json",
        ])
    };
    let positions = &first_node(&locate("stock"), "ROPE", "Qcur-0")["inputs"][1];
    assert_eq!((&positions["role"], &positions["differs"]), (&"positions".into(), &true.into()));
    locate("pos-4n").exits(0);
}
