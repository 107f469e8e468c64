//! The rules of docs/reference/verdicts.md.

use serde_json::json;

use super::made_up::{Made, chat, judge};
use crate::judge::Verdict::{self, *};
use crate::judge::oracle::Kind;
use crate::record::{Entry, Integrity};

fn expecting(expect: &str) -> String {
    format!("variants: {{v: {{expect: {expect}}}}}")
}

fn verdict(yaml: &str, made: Made) -> Verdict {
    judge(yaml, &[made])[0].verdict
}

fn failed(yaml: &str, made: Made) -> Vec<String> {
    judge(yaml, &[made]).remove(0).failed.into_iter().map(|check| check.check).collect()
}

#[test]
fn what_failed_is_held_against_what_was_expected() {
    let crash = || Made::rounds("x.").dies(8, libc::SIGSEGV);
    for (expect, made, wanted) in [
        ("pass", Made::rounds(".."), Clean),
        ("pass", Made::rounds(".x"), Regressed),
        ("{fails: [status-ok]}", Made::rounds(".x"), Reproduced),
        ("{fails: [status-ok]}", Made::rounds(".."), NotReproduced),
        ("{fails: {status-ok: boom}}", Made::rounds("x"), Reproduced),
        ("{fails: {status-ok: bang}}", Made::rounds("x"), OtherFailure),
        ("{fails: [survives]}", Made::rounds("x"), OtherFailure),
        ("{fails: [survives]}", crash(), OtherFailure),
        ("{fails: [survives], may_fail: [status-ok]}", crash(), Reproduced),
        ("{fails: [survives], may_fail: [status-ok]}", Made::rounds("x"), OtherFailure),
        ("{fails: [survives, status-ok]}", Made::rounds("x"), OtherFailure),
        ("{fails_any: [survives, status-ok]}", Made::rounds("x"), Reproduced),
        ("{fails: [schema-valid]}", Made::rounds("."), Inconclusive),
    ] {
        assert_eq!(verdict(&expecting(expect), made), wanted, "{expect}");
    }
}

#[test]
fn a_record_that_is_not_whole_gives_no_verdict_on_the_engine() {
    let with = |integrity| {
        let mut made = Made::rounds("x");
        made.integrity = Some(integrity);
        made
    };
    assert_eq!(verdict("", with(Integrity::Unfinished)), Inconclusive);
    assert_eq!(verdict("", with(Integrity::Damaged("log".into()))), Inconclusive);
    assert_eq!(verdict("", Made::rounds("x").entry(Entry::Error("no compiler".into()))), Error);
    assert_eq!(verdict("", Made::default().entry(Entry::Skipped("no card".into()))), Skipped);
    assert_eq!(verdict("", Made::default()), Inconclusive);
    assert_eq!(verdict("", Made::rounds(".").reply("stranger", 200, &chat("hi"))), Inconclusive);
}

#[test]
fn a_root_cause_hides_only_its_consequences() {
    assert_eq!(failed("", Made::rounds("x").dies(2, libc::SIGSEGV)), ["survives"]);
    assert_eq!(failed("", Made::rounds("x").dies(8, libc::SIGSEGV)), ["survives", "status-ok"]);
    assert_eq!(
        failed("", Made::rounds("x").out_of_memory().dies(2, libc::SIGKILL)),
        ["within-memory"]
    );
    let refused = Made::default().round("s").reply("a", 400, &json!({})).dies(2, libc::SIGSEGV);
    assert_eq!(failed("", refused), ["survives", "status-ok"]);
    let says = "checks: {says: {request: a, matches: fine}}";
    assert_eq!(failed(says, Made::rounds("x")), ["status-ok"]);
}

#[test]
fn a_check_that_saw_no_value_did_not_pass() {
    let check = |rest: &str| format!("checks: {{c: {{request: a, {rest}}}}}");
    assert_eq!(verdict(&check("json: $.usage.x, at_most: 1"), Made::rounds(".")), Inconclusive);
    assert_eq!(verdict(&check("json: $.usage.x, exists: true"), Made::rounds(".")), Regressed);
    assert_eq!(verdict(&check("json: $.usage.x, exists: false"), Made::rounds(".")), Clean);
    assert_eq!(verdict(&check("same_as: solo"), Made::rounds(".")), Inconclusive);
    assert_eq!(verdict(&check("same_as: rounds"), Made::rounds(".")), Inconclusive);
    assert_eq!(verdict(&check("same_as: rounds"), Made::rounds("..")), Clean);
    assert_eq!(verdict(&check("same_as: rounds"), Made::rounds(".a")), Regressed);
    assert_eq!(
        verdict("checks: {c: {resource: memory_peak, at_most: 1G}}", Made::rounds(".")),
        Inconclusive
    );
}

#[test]
fn a_trigger_decides_which_passes_count_and_failures_always_do() {
    let yaml = "checks: {t: {request: a, matches: fine, trigger: true}}";
    let rate = |letters| {
        let result = judge(yaml, &[Made::rounds(letters)]).remove(0);
        (result.verdict, result.rate.hits, result.rate.trials)
    };
    assert_eq!(rate(".a.a"), (Clean, 0, 2));
    assert_eq!(rate("aa"), (Inconclusive, 0, 0));
    assert_eq!(rate("ax."), (Regressed, 1, 2));
}

#[test]
fn a_stated_rate_needs_enough_trials_in_one_step() {
    let flaky = |rounds: usize| judge("flaky: 0.2", &[Made::rounds(&".".repeat(rounds))]).remove(0);
    assert_eq!((flaky(13).verdict, flaky(13).trials_needed), (Inconclusive, Some(14)));
    assert_eq!(flaky(14).verdict, Clean);

    let two =
        "flaky: 0.2\nsteps: [{name: s, send: {a: {prompt: a}}}, {name: t, send: {b: {prompt: b}}}]";
    let second = |made: Made, _| made.round("t").reply("b", 200, &chat("fine"));
    assert_eq!(verdict(two, (0..7).fold(Made::rounds("......."), second)), Inconclusive);
}

#[test]
fn a_fix_must_differ_significantly_from_a_sibling_that_fails_at_times() {
    let yaml = "variants: {bug: {expect: {fails: [status-ok]}}, fix: {}}";
    let fix = |bug: &str, rounds: usize| {
        judge(yaml, &[Made::rounds(bug), Made::rounds(&".".repeat(rounds))])[1].verdict
    };
    assert_eq!(fix("xx", 1), Clean);
    assert_eq!(fix("x.x.x.....", 10), Inconclusive);
    assert_eq!(fix("x.x.x.x...", 10), Clean);
    // Four failures in a row at an engine's end may have one cause.
    assert_eq!(fix("......xxxx", 10), Inconclusive);
}

#[test]
fn log_lines_belong_to_their_step_and_any_of_needs_one_pass() {
    let made = || Made::rounds(".").logs("oops 7");
    assert_eq!(verdict("checks: {c: {log: oops, step: s, equals: 0}}", made()), Regressed);
    assert_eq!(verdict(r"checks: {c: {log: oops, capture: '(\d)', at_most: 7}}", made()), Clean);
    let any_of = |text: &str| {
        format!(
            "checks: {{c: {{any_of: [{{log: oops, equals: 0}}, {{request: a, matches: {text}}}]}}}}"
        )
    };
    assert_eq!(verdict(&any_of("fine"), made()), Clean);
    assert_eq!(verdict(&any_of("other"), made()), Regressed);
}

#[test]
fn one_failure_has_one_signature_whatever_its_numbers() {
    let signature =
        |made: Made| judge("", &[made])[0].failed[0].examples[0].signature.clone().unwrap();
    let error = |text: &str| Made::default().round("s").reply("a", 200, &json!({"error": text}));
    assert_eq!(signature(error("slot 3 is lost")), signature(error("slot 12 is lost")));
    assert_ne!(signature(error("slot 3 is lost")), signature(error("no memory")));
    assert_eq!(signature(Made::rounds("x")), Kind::HttpStatus.of(500));
    let killed = |signal| signature(Made::rounds(".").dies(2, signal));
    assert_ne!(killed(libc::SIGSEGV), killed(libc::SIGABRT));
}

#[test]
fn a_lab_s_check_is_only_listed_beside_an_expected_failure_unless_expect_names_it() {
    let quiet = "checks: {quiet: {log: oops, equals: 0}}";
    let of_lab = format!("lab: {{api: openai, serve: [unused], {quiet}}}");
    for (place, expect, letters, wanted) in [
        (&*of_lab, "pass", ".", Regressed),
        (&of_lab, "{fails: [status-ok]}", "x", Reproduced),
        (&of_lab, "{fails: {status-ok: boom, quiet: other words}}", "x", OtherFailure),
        (quiet, "{fails: [status-ok]}", "x", OtherFailure),
    ] {
        let yaml = format!("{place}\n{}", expecting(expect));
        let result = judge(&yaml, &[Made::rounds(letters).logs("oops")]).remove(0);
        assert_eq!(result.verdict, wanted, "{yaml}");
        assert!(result.failed.iter().any(|failed| failed.check == "quiet"), "{yaml}");
    }
}
