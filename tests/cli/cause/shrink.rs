use serde_json::{Value, json};

use crate::support::{Project, Ran};

fn shrink(project: &Project, yaml: &str, flags: &[&str]) -> Ran {
    project.write("s.yaml", yaml);
    project.write("out/readme", "");
    let args = ["shrink", "s.yaml", "-o", "out/small.yaml", "--runtime", "process", "--json"];
    project.reprolab(&[&args, flags].concat())
}

fn output(project: &Project) -> Value {
    serde_saphyr::from_str(&project.read("out/small.yaml")).unwrap()
}

#[test]
fn it_leaves_the_request_that_matters_and_keeps_one_engine_meanwhile() {
    let project = Project::new();
    let padding: String = (0..9).map(|n| format!("      pad{n}: {{prompt: Hello}}\n")).collect();
    let yaml = format!(
        r#"
lab: scripted
args: [--letters]
env: {{UNUSED: 1}}
vars: {{copies: 6}}
variants:
  broken: {{expect: {{fails: {{status-ok: "500"}}}}}}
steps:
  - wait: 10ms
  - send:
{padding}      bad:
        prompt: one two three four
        count: "{{{{ copies }}}}"
        body: {{fault: http-500}}
checks:
  greets: {{request: pad3, matches: Hello}}
"#
    );
    let ran = shrink(&project, &yaml, &[]);
    let shrunk = ran.exits(0).json();
    assert_eq!((&shrunk["before"]["requests"], &shrunk["finished"]), (&json!(15), &json!(true)));
    assert!(shrunk["runs_on_kept_engine"].as_u64() > Some(2), "{ran}");
    let expected = json!({
        "version": 1,
        "name": "s",
        "lab": "scripted",
        "variants": {"broken": {"expect": {"fails": {"status-ok": "500"}}}},
        "steps": [{"send": {"bad": {"prompt": "four", "count": 1, "body": {"fault": "http-500"}}}}],
    });
    assert_eq!(output(&project), expected);
    project.reprolab(&["run", "out/small.yaml", "--json"]).exits(0).verdicts(&["reproduced"]);
}

#[test]
fn a_check_of_every_request_stays_and_protects_their_prompts() {
    let project = Project::new();
    let yaml = r#"
lab: scripted
variants:
  rude: {expect: {fails: [polite]}}
steps:
  - send: {kind: {prompt: Hi}, curt: {prompt: How are you, body: {say: Go away}}}
checks:
  polite: {request: "*", matches: Hello}
"#;
    shrink(&project, yaml, &[]).exits(0);
    let small = output(&project);
    assert_eq!(small["checks"], json!({"polite": {"request": "*", "matches": "Hello"}}));
    let curt = json!({"prompt": "How are you", "body": {"say": "Go away"}});
    assert_eq!(small["steps"], json!([{"send": {"curt": curt}}]));
}

#[test]
fn a_cut_that_fails_only_on_a_used_engine_is_taken_back() {
    let project = Project::new();
    let yaml = r#"
lab: scripted
variants:
  broken: {expect: {fails: [status-ok]}}
steps:
  - send: {third: {prompt: Hi, count: 8, body: {fault: http-500, since: 3}}}
"#;
    shrink(&project, yaml, &[]).exits(0).says("did not hold on fresh engines");
    assert_eq!(output(&project)["steps"][0]["send"]["third"]["count"], 3);
}

#[test]
fn the_control_stops_a_cut_that_would_fail_on_any_engine() {
    let project = Project::new();
    let yaml = r#"
lab: scripted
variants:
  healthy: {vars: {say: "{prompt}"}}
  broken: {vars: {say: nothing}, expect: {fails: [echoes]}}
steps:
  - send: {ask: {prompt: Paris is a city, body: {say: "{{ say }}"}}}
checks:
  echoes: {request: ask, matches: Paris}
"#;
    let prompt = || output(&project)["steps"][0]["send"]["ask"]["prompt"].clone();
    assert_eq!(shrink(&project, yaml, &[]).exits(0).json()["control"], "healthy");
    assert_eq!(prompt(), "Paris");
    project.reprolab(&["run", "out/small.yaml", "--json"]).verdicts(&["clean", "reproduced"]);
    shrink(&project, yaml, &["--no-control"]).exits(0);
    assert_eq!(prompt(), "Paris is a city");
}

const PROBES: &str = r#"
lab: {api: openai, serve: [unused]}
env: {NEEDED: 1.10, SPARE: 2}
matrix: {every: [1, 3]}
variants:
  broken: {expect: {fails: [exec-ok]}}
steps:
  - exec: [echo]
  - exec: [sh, "{{ here }}/probe.sh", "{{ here }}/runs", "{{ every }}"]
"#;
const PROBE: &str = r#"echo >> "$1"; [ "$NEEDED" != 1.10 ] || [ $(($(wc -l < "$1") % $2)) != 0 ]"#;

#[test]
fn a_flaky_failure_gets_several_runs_for_each_cut() {
    let project = Project::new();
    project.write("probe.sh", PROBE);
    shrink(&project, PROBES, &[]).exits(2).says("choose one with --variant");
    shrink(&project, PROBES, &["--variant", "broken[every=3]"]).exits(0).says("in 5 of 15 runs");
    let small = output(&project);
    assert_eq!(small["env"], json!({"NEEDED": "1.10"}));
    let probe = json!(["sh", "{{ here }}/../probe.sh", "{{ here }}/../runs", "{{ every }}"]);
    assert_eq!(small["steps"], json!([{"exec": probe}]));
}

#[test]
fn a_spent_budget_leaves_a_scenario_that_still_reproduces() {
    let project = Project::new();
    project.write("probe.sh", PROBE);
    let shrunk = shrink(&project, PROBES, &["--set", "every=1", "--budget", "0s"]).exits(0).json();
    assert_eq!((&shrunk["finished"], &shrunk["after"]), (&json!(false), &shrunk["before"]));
    project.reprolab(&["run", "out/small.yaml", "--json"]).verdicts(&["reproduced"]);
}

#[test]
fn nothing_is_written_for_a_scenario_that_does_not_reproduce() {
    let project = Project::new();
    project.write("probe.sh", "true");
    shrink(&project, PROBES, &["--set", "every=1"]).exits(1).says("doesn't show its failure");
    assert_eq!(std::fs::read_dir(project.path("out")).unwrap().count(), 1);
    project.reprolab(&["shrink", "s.yaml", "-o", "s.yaml"]).exits(2).says("the scenario reads");
}

/// The engine is a folder, to which each of a.patch to e.patch adds the file of its name.
fn with_patches() -> Project {
    let project = Project::new();
    project.write("engine/readme", "");
    for name in ["a", "b", "c", "d", "e"] {
        let patch = format!("--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+{name}\n");
        project.write(&format!("{name}.patch"), patch);
    }
    project
}

#[test]
fn a_fix_must_cure_the_failing_variant_and_not_just_the_control() {
    let yaml = r#"
lab: {api: openai, serve: [unused]}
source: {path: engine}
variants:
  stock: {vars: {needs: b}, expect: {fails: [exec-ok]}}
  easier: {vars: {needs: a}, patches: [a.patch, b.patch, c.patch]}
  unrelated: {vars: {needs: readme}, patches: [d.patch]}
steps: [{exec: [cat, "{{ prefix }}/{{ needs }}"]}]
"#;
    let shrunk = shrink(&with_patches(), yaml, &["--patches"]).exits(0).json();
    assert_eq!(shrunk["patches"], json!(["a.patch", "b.patch"]));

    let project = with_patches();
    shrink(&project, yaml, &["--patches", "--control", "unrelated"])
        .exits(1)
        .says("even with the patches of `unrelated`, `stock` doesn't pass");
    assert!(!project.path("out/small.yaml").exists());
}

#[test]
fn the_patch_that_brings_the_bug_is_not_cut() {
    let yaml = r#"
lab: {api: openai, serve: [unused]}
source: {path: engine}
variants:
  planted: {patches: [a.patch], expect: {fails: [exec-ok]}}
  fixed: {patches: [a.patch, b.patch, c.patch]}
steps: [{exec: [sh, -c, 'cd {{ prefix }} && test ! -e a -o -e c']}]
"#;
    let project = with_patches();
    assert_eq!(
        shrink(&project, yaml, &["--patches"]).exits(0).json()["patches"],
        json!(["c.patch"])
    );
    assert!(project.read("out/small.yaml").contains("[../a.patch, ../c.patch]"));
}

#[test]
fn the_fewest_patches_are_found_even_where_two_can_only_go_together() {
    let project = with_patches();
    let yaml = r#"
lab: {api: openai, serve: [unused]}
source: {path: engine}
variants:
  stock: {expect: {fails: [exec-ok]}}
  fixed: {patches: [a.patch, b.patch, c.patch, d.patch, e.patch]}
steps:
  # The fix is b and d. Each of a and c does harm without the other.
  - exec: [sh, -c, 'cd {{ prefix }} && cat b d && [ "$(cat a c | wc -l)" != 1 ]']
"#;
    let shrunk = shrink(&project, yaml, &["--patches"]).exits(0).json();
    assert_eq!(
        (&shrunk["patches"], &shrunk["fewest"]),
        (&json!(["b.patch", "d.patch"]), &json!(true))
    );
    project.reprolab(&["run", "out/small.yaml", "--json"]).verdicts(&["reproduced", "clean"]);
}

#[test]
fn a_log_line_and_a_crash_are_followed_on_one_engine() {
    for (fails, body) in [("quiet", "{log: oops}"), ("survives", "{fault: crash}")] {
        let project = Project::new();
        let yaml = format!(
            "lab: scripted
variants: {{broken: {{expect: {{fails: [{fails}]}}}}}}
steps: [send: {{pad: {{prompt: a}}, more: {{prompt: b}}, bad: {{prompt: c, body: {body}}}}}]
checks: {{quiet: {{log: oops, equals: 0}}}}"
        );
        let ran = shrink(&project, &yaml, &[]);
        assert!(ran.exits(0).json()["runs_on_kept_engine"].as_u64() > Some(2), "{ran}");
        let left = output(&project)["steps"][0]["send"].clone();
        assert_eq!(Vec::from_iter(left.as_object().unwrap().keys()), ["bad"], "{ran}");
    }
}
