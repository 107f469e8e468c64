//! Comparisons of toy engines with planted faults.

use serde_json::Value;

use crate::gate::with_faults;
use crate::hunt::with_toy;
use crate::support::{Project, Ran, lacks_root, python};

fn compare(project: &Project, flags: &str) -> Ran {
    project.reprolab(&["compare"].into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>())
}

/// The sources `path:old` and `path:new`, and the lab `built`, whose faults are in the source.
fn with_builds(old: &str, new: &str) -> Project {
    let project = with_toy("none");
    project.write("old/faults", format!("{old}\n"));
    project.write("new/faults", format!("{new}\n"));
    let serve = format!(
        "[sh, -c, 'exec $0 $1 $2 $(cat $3/faults)', {}, '{{{{ here }}}}/toy.py', '{{{{ port }}}}', '{{{{ prefix }}}}']",
        python()
    );
    project.write(
        "labs/built.yaml",
        format!("extends: toy.yaml\nruntimes: [process]\nserve: {serve}"),
    );
    project
}

const BUILDS: &str = "path:old path:new --lab built";

fn checks(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["check"].as_str().unwrap()).collect()
}

#[test]
fn failures_are_sorted_into_new_fixed_and_shared() {
    let project = with_builds("finish-reason usage-valid", "finish-reason status-ok");
    let ran = compare(
        &project,
        &format!("{BUILDS} --only behaviour --cases 100 --json --junit j.xml -o out"),
    );
    let result = ran.exits(1).json();
    assert_eq!(result["verdict"], "regressed");
    let sorted = ["new", "fixed", "shared"].map(|list| checks(&result[list]));
    assert_eq!(sorted, [["status-ok"], ["usage-valid"], ["finish-reason"]], "{ran}");
    let scenario = result["new"][0]["scenario"].as_str().unwrap();
    project.reprolab(&["run", scenario, "--json"]).verdicts(&["reproduced"]);
    assert!(
        project.read("j.xml").contains(r#"tests="2""#)
            && project.read("j.xml").contains(r#"failures="2""#)
    );
    assert!(project.read("out/summary.md").starts_with("## reprolab: regressed"));
    assert!(project.read("out/report.html").contains("the penalty broke"));
}

#[test]
fn a_fault_that_the_baseline_shows_with_another_seed_is_not_new() {
    let project = with_builds("usage-with-seed-7", "usage-valid");
    let ran = compare(&project, &format!("{BUILDS} --only behaviour --cases 100 --json"));
    assert_eq!(checks(&ran.exits(0).json()["shared"]), ["usage-valid"], "{ran}");
}

#[test]
fn a_fault_that_both_have_fails_neither_and_the_users_scenario_runs_on_both() {
    let project = with_builds("token-limit", "token-limit");
    project.write(
        "mine.yaml",
        "lab: built
source: path:old
steps:
  - send: {hi: {prompt: Hi, body: {max_tokens: 2}}}
  - {name: look, exec: [cat, '{{ prefix }}/faults']}
checks: {polite: {request: hi, matches: Hello}, plain: {exec: look, not_matches: extra}}",
    );
    let flags = format!("{BUILDS} --only behaviour --cases 20 --with mine.yaml");
    compare(&project, &flags)
        .exits(0)
        .says("clean: the candidate is no worse")
        .says("0 new, 0 fixed");

    project.write(
        "stack/1.patch",
        "--- a/faults\n+++ b/faults\n@@ -1 +1 @@\n-token-limit\n+token-limit extra\n",
    );
    let result = compare(&project, &format!("{flags} --patch stack --json")).exits(1).json();
    assert_eq!(checks(&result["new"]), ["plain"]);
    assert!(checks(&result["shared"]).contains(&"polite"));
    let scenario = result["new"][0]["scenario"].as_str().unwrap();
    project.reprolab(&["run", scenario, "--json"]).verdicts(&["reproduced"]);

    let stored = project.reprolab(&["runs", "--json", "--trend", "trend.html"]).json();
    let kinds = stored["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["kind"], it["result"]));
    let wanted = [r#""compare" "clean""#, r#""compare" "regressed""#, r#""run" "1 reproduced""#];
    assert_eq!(Vec::from_iter(kinds), wanted);
    assert!(project.read("trend.html").contains("<polyline"));
}

#[test]
fn a_candidate_that_does_not_start_is_regressed_and_such_a_baseline_is_an_error() {
    let result = compare(&with_builds("none", "starts"), &format!("{BUILDS} --only speed --json"))
        .exits(1)
        .json();
    assert_eq!(checks(&result["new"]), ["starts"]);
    compare(&with_builds("starts", "starts"), BUILDS).exits(3).says("the baseline doesn't start");
}

#[test]
fn what_can_not_be_measured_is_never_clean() {
    let result = compare(&with_builds("none", "none"), &format!("{BUILDS} --only numerics --json"))
        .exits(4)
        .json();
    assert_eq!(
        (&result["verdict"], &result["numerics"]["status"]),
        (&"inconclusive".into(), &"unobserved".into())
    );
}

const VARIANTS: &str = "lab: toy\nvariants: {a: {}, b: {}, leaky: {args: [leak]}}";

#[test]
fn a_leak_fails_and_its_absence_passes() {
    if lacks_root() {
        return;
    }
    let project = with_toy("none");
    project.write("s.yaml", VARIANTS);
    compare(&project, "s.yaml --only memory").exits(0).says("a → b");
    let result =
        compare(&project, "s.yaml --variants a,leaky --only memory --json").exits(1).json();
    assert_eq!(result["memory"]["growth"]["status"], "failed", "{result}");
}

fn timed(old: &str, new: &str, flags: &str) -> Value {
    let project = with_faults(old, new);
    compare(&project, &format!("path:old path:new --lab quick --only speed --json {flags}")).json()
}

// These plant several times the work, so that no load on the machine can hide it.
#[test]
fn a_candidate_that_works_longer_or_only_waits_longer_is_slower() {
    for fault in ["work", "sleep"] {
        let result = timed(&format!("{fault}=0.002"), &format!("{fault}=0.02"), "");
        assert_eq!(result["verdict"], "regressed", "{result}");
        assert_eq!(result["speed"]["method"], "duet");
        let decode = &result["speed"]["measures"][1];
        let [baseline, candidate, ratio] = ["baseline_seconds", "candidate_seconds", "ratio"]
            .map(|it| decode[it].as_f64().unwrap());
        assert!(
            candidate >= 0.015 && (candidate / baseline / ratio - 1.0).abs() < 1e-9,
            "{result}"
        );
    }
}

#[test]
fn an_engine_that_fails_while_it_is_timed_has_no_speed() {
    let result = timed("", "crash=after-6", "");
    assert_eq!(result["verdict"], "inconclusive");
    assert!(
        result["speed"]["reason"].as_str().unwrap().contains("candidate, survives"),
        "{result}"
    );
}

#[test]
fn the_budget_ends_every_part() {
    let project = with_faults("sleep=30", "sleep=30");
    let steps = "steps: [{send: {hi: {prompt: Hi}}}]";
    project.write("mine.yaml", format!("lab: quick\nsource: path:old\nmodel: a\n{steps}"));
    compare(&project, "path:old path:new --lab quick --budget 2s --with mine.yaml")
        .exits(4)
        .says("the budget ended before 4 starts")
        .says("mine was not compared")
        .says("only 0 cases were judged");
}

#[test]
fn a_part_that_the_lab_lacks_is_left_out_and_every_summary_says_what_ran() {
    let project = with_faults("", "");
    project.write("mine.txt", "mine");
    let flags = "--cases 48 --max-slowdown 10000 --model ./mine.txt --junit j.xml -o out -- say=hi";
    let ran = compare(&project, &format!("path:old path:new --lab quick {flags}"));
    ran.exits(0).says("numerics can't be compared").says("left out");
    let digest = &reprolab_core::util::digest::of_bytes(b"mine")[..12];
    for part in [digest, "say=hi", ", load "] {
        ran.says(part);
        for file in ["out/summary.md", "out/report.html", "j.xml"] {
            assert!(project.read(file).contains(part), "{file} lacks {part}");
        }
    }
}

#[test]
fn a_source_is_built_for_release_only_where_it_is_timed() {
    let project = with_builds("none", "none");
    let lab = r#"
extends: built.yaml
vars: {kind: quick}
release_vars: {kind: release}
build:
  run: [[sh, -c, 'cp {{ source }}/faults {{ prefix }} && echo {{ kind }} > {{ here }}/../kind']]
"#;
    project.write("labs/tuned.yaml", lab);
    for (part, kind) in [("numerics", "quick\n"), ("speed", "release\n")] {
        compare(&project, &format!("path:old path:new --lab tuned --only {part} --budget 1s"));
        assert_eq!(project.read("kind"), kind);
    }
    let variants = "variants: {a: {source: 'path:old'}, b: {source: 'path:new'}}";
    // Another source, since a build that is cached would not run.
    project.write("old/more", "");
    project.write("s.yaml", format!("lab: tuned\nvars: {{kind: quick}}\n{variants}"));
    compare(&project, "s.yaml --only speed --budget 1s");
    assert_eq!(project.read("kind"), "quick\n");
}

#[test]
fn a_scenario_may_have_checks_between_its_variants() {
    let project = with_builds("none", "none");
    project.write(
        "s.yaml",
        "lab: toy
variants: {a: {env: {WORD: x}}, b: {env: {WORD: y}}}
steps: [{name: say, exec: [printenv, WORD]}]
checks: {alike: {exec: say, same_as: {variant: a}}}",
    );
    let result = compare(&project, "s.yaml --only behaviour --cases 2 --json").exits(1).json();
    assert_eq!(checks(&result["new"]), ["alike"]);
    let with = compare(&project, &format!("{BUILDS} --only behaviour --cases 20 --with s.yaml"));
    with.exits(0).says("`alike` reads another variant");
}

#[test]
fn bad_input_is_named_and_leaves_nothing() {
    let project = with_builds("none", "none");
    project.write("s.yaml", VARIANTS);
    compare(&project, "conda:llama.cpp=7423").exits(2).says("no candidate");
    compare(&project, "path:old cnoda:x --lab built").exits(2).says("did you mean `conda`");
    compare(&project, "s.yaml --variants a,leky").exits(2).says("did you mean `leaky`");
    compare(&project, "s.yaml --variants a").exits(2).says("two variants");
    compare(&project, &format!("{BUILDS} --patch none*.patch")).exits(2).says("names 0 patches");
    project.reprolab(&["runs"]).exits(0).says("holds no runs");
}

#[test]
fn vectors_may_be_compared_by_their_cosine_and_passing_checks_show_their_numbers() {
    let scenario = |other: &str| {
        format!(
            "steps: [{{name: a, exec: [echo, '[[1, 0], [3, 4]]']}}, {{name: b, exec: [echo, '{other}']}}]
checks: {{near: {{exec: a, same_as: {{exec: b}}, cosine: 0.999}}, few: {{exec: a, json: '$[1][*]', at_most: 9}}}}"
        )
    };
    let project = Project::new();
    project.run(&scenario("[[2, 0], [6, 8.01]]")).verdicts(&["clean"]);
    project.reprolab(&["judge", "latest"]).says("✓ few: 3 to 4");
    project
        .run(&scenario("[[1, 0], [4, 3]]"))
        .fails(&["near"])
        .says("vector 2 has a cosine of 0.96");
    for broken in ["[[0, 0], [3, 4]]", "[[1, 0]]"] {
        project.run(&scenario(broken)).fails(&["near"]);
    }
    project.run(&scenario("no vector")).verdicts(&["inconclusive"]);
}

#[test]
fn page_cache_is_no_part_of_the_peak() {
    if lacks_root() {
        return;
    }
    // The file is written to a disk, since a tmpfs would be memory.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let write =
        format!("[dd, if=/dev/zero, 'of={}/file', bs=1M, count=100]", folder.path().display());
    let scenario = format!(
        "steps: [{{exec: {write}}}]\nchecks: {{m: {{resource: memory_peak, at_most: 40M}}}}"
    );
    Project::new().run(&scenario).verdicts(&["clean"]);
}
