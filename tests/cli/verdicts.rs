//! The eight verdicts, their exit codes, and the trials behind them.

use crate::support::Project;

const FAILS_WITH_500: &str = "steps: [{send: {a: {prompt: hi, body: {fault: http-500}}}}]\n";
const PASSES: &str = "steps: [{send: {a: {prompt: hi}}}]\n";

fn expecting(expect: &str, steps: &str) -> String {
    format!("variants: {{v: {{expect: {expect}}}}}\n{steps}")
}

#[test]
fn each_verdict_has_its_exit_code() {
    let project = Project::new();
    for (yaml, verdict, code) in [
        (PASSES.to_owned(), "clean", 0),
        (expecting("{fails: {status-ok: '500'}}", FAILS_WITH_500), "reproduced", 0),
        (FAILS_WITH_500.to_owned(), "regressed", 1),
        (expecting("{fails: [status-ok]}", PASSES), "not-reproduced", 1),
        (expecting("{fails: [survives]}", FAILS_WITH_500), "other-failure", 1),
        (expecting("{fails: {status-ok: '503'}}", FAILS_WITH_500), "other-failure", 1),
        (expecting("{fails: [status-ok, survives]}", FAILS_WITH_500), "other-failure", 1),
        (expecting("{fails_any: [status-ok, survives]}", FAILS_WITH_500), "reproduced", 0),
        (
            expecting("{fails: [survives], may_fail: [status-ok]}", FAILS_WITH_500),
            "other-failure",
            1,
        ),
        (format!("setup: [['false']]\n{PASSES}"), "error", 3),
        (
            format!("{PASSES}checks: {{c: {{request: a, json: $.nothing, equals: 1}}}}"),
            "inconclusive",
            4,
        ),
        // A check that never applied can't be said not to have failed.
        (expecting("{fails: [schema-valid]}", PASSES), "inconclusive", 4),
    ] {
        project.run(&yaml).verdicts(&[verdict]).exits(code);
    }
}

#[test]
fn a_missing_device_is_skipped_and_not_passed() {
    let project = Project::new();
    let yaml = "lab: {api: vllm, serve: ['false'], needs: [gaudi]}";
    project.run_with(yaml, &[]).verdicts(&["skipped"]).exits(4);
    project.run_with(yaml, &["--allow-skips"]).verdicts(&["skipped"]).exits(0);
}

#[test]
fn across_variants_1_beats_3_beats_4() {
    let project = Project::new();
    let yaml = format!(
        "lab: scripted\n{PASSES}variants:
  missed: {{expect: {{fails: [survives]}}}}
  broken: {{lab: {{api: openai, serve: [no-such-program]}}}}
  unseen: {{expect: {{fails: [exec-ok]}}}}"
    );
    project
        .run_with(&yaml, &[])
        .verdicts(&["not-reproduced", "error", "inconclusive"])
        .exits(1)
        .says("can't execute");
    project.run_with(&yaml, &["--variant", "broken", "--variant", "unseen"]).exits(3);
}

#[test]
fn an_unnamed_failure_spoils_a_reproduction_unless_it_may_fail() {
    let project = Project::new();
    let steps = "steps: [{send: {a: {prompt: hi, body: {fault: http-500, log: oops}}}}]\nchecks: {quiet: {log: oops, equals: 0}}";
    project
        .run(&expecting("{fails: [status-ok]}", steps))
        .verdicts(&["other-failure"])
        .says("`quiet` failed");
    project
        .run(&expecting("{fails: [status-ok], may_fail: [quiet]}", steps))
        .verdicts(&["reproduced"]);
}

#[test]
fn a_regex_is_matched_against_what_was_seen_and_not_what_was_wanted() {
    let steps = format!("{PASSES}checks: {{c: {{request: a, matches: zebra}}}}");
    Project::new().run(&expecting("{fails: {c: zebra}}", &steps)).verdicts(&["other-failure"]);
}

#[test]
fn flaky_needs_enough_trials() {
    let project = Project::new();
    let with = |rounds| {
        format!(
            "flaky: 0.2\nsteps: [{{send: {{warm: {{prompt: hi}}}}}}, {{rounds: {rounds}, send: {{a: {{prompt: hi}}}}}}]"
        )
    };
    assert_eq!(
        project.run(&with("13")).verdicts(&["inconclusive"]).says("14 rounds would do").result(0)["trials_needed"],
        14
    );
    assert_eq!(project.run(&with("auto")).verdicts(&["clean"]).result(0)["trials"], 14);
}

fn bug_and_fix(fault: &str, rounds: u32) -> String {
    format!(
        "variants:
  bug: {{vars: {{body: {fault}}}, expect: {{fails: [status-ok]}}}}
  fix: {{vars: {{body: {{}}}}}}
steps: [{{rounds: {rounds}, send: {{a: {{prompt: hi, body: '{{{{ body }}}}'}}}}}}]"
    )
}

#[test]
fn a_fix_must_differ_significantly_from_a_sibling_that_fails_only_sometimes() {
    let project = Project::new();
    // 2 of 7 against 0 of 7 has p = 0.23; 5 of 16 against 0 of 16 has p = 0.022.
    let few = project.run(&bug_and_fix("{fault: http-500, every: 3}", 7));
    few.verdicts(&["reproduced", "inconclusive"]).says("p = 0.231");
    assert_eq!(
        (few.result(0)["hits"].as_u64(), few.result(1)["trials_needed"].as_u64()),
        (Some(2), Some(23))
    );
    project.run(&bug_and_fix("{fault: http-500, every: 3}", 16)).verdicts(&["reproduced", "clean"]);
    project.run(&bug_and_fix("{fault: http-500}", 2)).verdicts(&["reproduced", "clean"]);
}

#[test]
fn failures_that_run_on_to_the_engines_end_count_once() {
    let ran = Project::new().run(&bug_and_fix("{fault: http-500, since: 3}", 12));
    ran.verdicts(&["reproduced", "inconclusive"]).says("1 of 3 independent trials");
    assert_eq!(ran.result(0)["hits"], 10);
}

#[test]
fn a_trigger_decides_which_passing_rounds_count() {
    let project = Project::new();
    let with = |pattern: &str, body: &str| {
        format!(
            "steps: [{{rounds: 4, send: {{a: {{prompt: hi, body: {{say: '{{n}}', {body}}}}}}}}}]\nchecks: {{t: {{request: a, matches: '{pattern}', trigger: true}}}}"
        )
    };
    assert_eq!(project.run(&with("[124]", "")).verdicts(&["clean"]).result(0)["trials"], 3);
    for command in
        [&["judge", "latest"][..], &["report", "latest", "--format", "markdown", "-o", "-"]]
    {
        project.reprolab(command).says("the trigger `t` held in 3 of 4; only those count");
    }
    project.run(&with("never", "")).verdicts(&["inconclusive"]).says("the trigger `t` never held");
    project.run(&with("never", "fault: http-500, every: 4")).verdicts(&["regressed"]);
}

#[test]
fn the_table_is_plain_when_piped_and_shows_evidence() {
    let project = Project::new();
    project.write("s.yaml", format!("lab: scripted\n{FAILS_WITH_500}"));
    let ran = project.reprolab(&["run", "s.yaml"]);
    let expected = r#"scenario  variant  verdict    hits/trials (95%)  failed
s         default  regressed  1/1 (2–100%)       status-ok

s / default: regressed
  ✗ status-ok failed in 1/1 (2–100%), at step step-1, round 1, request a
      HTTP 500: {"error": {"message": "scripted refusal"}}

record: artifacts/"#;
    assert!(ran.stdout.starts_with(expected) && !ran.stderr.contains('\x1b'), "{ran}");
}
