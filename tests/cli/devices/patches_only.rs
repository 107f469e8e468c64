//! `run --patches-only`.

use super::host::Host;
use crate::support::Ran;

/// A diff of a file of one line.
pub fn diff(file: &str, old: &str, new: &str) -> String {
    format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-{old}\n+{new}\n")
}

pub fn results(ran: &Ran) -> Vec<String> {
    let json = ran.json();
    let results = json["results"].as_array().unwrap().iter();
    results.map(|trial| trial["result"].as_str().unwrap().to_owned()).collect()
}

/// The build would fail, and the model can't be had. The host has an NPU, and no Gaudi.
fn try_patches(needs: &str, variants: &str, flags: &[&str]) -> (Host, Ran) {
    let host = Host::new();
    host.npu(0);
    host.project.write("src/engine.c", "one\n");
    host.project.write("1.patch", diff("engine.c", "one", "two"));
    host.project.write("2.patch", diff("engine.c", "two", "three"));
    let scenario = format!(
        r#"lab: {{api: openai, serve: ["false"], build: {{run: [["false"]]}}, needs: [{needs}]}}
source: {{path: src}}
model: {{path: "{{{{ weights }}}}"}}
vars: {{weights: null, fix: null}}
variants: {variants}
"#
    );
    host.project.write("s.yaml", scenario);
    let ran = host.reprolab(&[&["run", "s.yaml", "--patches-only"], flags].concat(), &[]);
    (host, ran)
}

#[test]
fn each_stack_is_tried_on_a_fresh_tree_without_its_device() {
    let variants = "{stock: {}, one: {patches: [1.patch]}, both: {patches: [1.patch, 2.patch]}}";
    let (host, ran) = try_patches("gaudi", variants, &["--json"]);
    assert_eq!(results(ran.exits(0)), ["no-patches", "applies", "applies"]);
    assert_eq!(ran.result(2)["patches"], serde_json::json!(["1.patch", "2.patch"]));
    assert_eq!(host.project.read("src/engine.c"), "one\n");
    assert!(!host.project.path("artifacts").exists());
    assert!(!host.project.path(".cache/engines").exists());
}

#[test]
fn a_stack_that_does_not_apply_names_its_hunk_and_spares_the_rest() {
    let variants = "{swapped: {patches: [2.patch, 1.patch]}, one: {patches: [1.patch]}}";
    let (_, ran) = try_patches("intel-npu", variants, &["--json"]);
    assert_eq!(results(ran.exits(3)), ["error", "applies"]);
    let (_, ran) = try_patches("intel-npu", variants, &[]);
    ran.exits(3)
        .says("s / swapped: error")
        .says("2.patch does not apply: hunk 1 (@@ -1 +1 @@) of engine.c");
}

#[test]
fn only_a_variable_that_names_a_patch_is_asked_for() {
    let variants = r#"{fixed: {patches: ["{{ fix }}"]}}"#;
    try_patches("intel-npu", variants, &[]).1.exits(2).says("--set fix=");
    let (_, ran) = try_patches("gaudi", variants, &["--json"]);
    assert_eq!(results(ran.exits(4).says("--set fix=")), ["skipped"]);
    let (_, ran) = try_patches("gaudi", variants, &["--json", "--set", "fix=1.patch"]);
    assert_eq!(results(ran.exits(0)), ["applies"]);
}
