//! From what the checks found, and what was expected, to a verdict.

use super::checks::Evaluated;
use super::tally::{Outcome, Per, Tally};
use super::trials::{Steps, Trials};
use super::{CheckResult, CheckSummary, Rate, Status, VariantResult, VariantView, Verdict};
use crate::record::Integrity;
use crate::scenario::expect::ExpectedFailure;
use crate::stats::{self, trials_to_rule_out};
use crate::util::text::plural;

pub fn decide(views: &[VariantView], evaluated: &[Evaluated]) -> Vec<VariantResult> {
    let trials: Vec<Trials> = views
        .iter()
        .zip(evaluated)
        .map(|(view, found)| Trials::new(view, &found.tallies))
        .collect();
    let mut results: Vec<VariantResult> = (0..views.len())
        .map(|index| verdict_without_siblings(&views[index], &evaluated[index], &trials[index]))
        .collect();
    for index in 0..views.len() {
        if results[index].verdict == Verdict::Clean
            && let Some((reason, needed)) = too_few_trials(index, views, &results, &trials)
        {
            let result = &mut results[index];
            result.verdict = Verdict::Inconclusive;
            result.reason = Some(reason);
            result.trials_needed = needed;
        }
    }
    results
}

fn is_named(expected: Option<&ExpectedFailure>, tally: &Tally) -> bool {
    expected.is_some_and(|expected| {
        tally.worst() == Outcome::Symptom || expected.may_fail.contains(&tally.name)
    })
}

fn verdict_without_siblings(
    view: &VariantView,
    evaluated: &Evaluated,
    trials: &Trials,
) -> VariantResult {
    let (plan, record) = (view.plan, view.record);
    let expected = plan.expect.failure();
    let is_symptom = |name: &str| expected.is_some_and(|expected| expected.has_symptom(name));
    // A built-in check that had nothing to do is left out, unless it was expected to fail.
    let applies = |tally: &&Tally| {
        tally.worst() != Outcome::Absent || !tally.is_built_in || is_symptom(&tally.name)
    };
    let (remarks, tallies): (Vec<&Tally>, Vec<&Tally>) = evaluated
        .tallies
        .iter()
        .filter(applies)
        .filter(|_| !record.rounds.is_empty())
        .partition(|tally| view.is_remark(tally));
    let failures = |tallies: &[&Tally]| {
        let failed = tallies.iter().filter(|tally| !tally.trigger && tally.worst().is_failure());
        let mut failed: Vec<_> = failed.map(|tally| failure(tally, trials, expected)).collect();
        failed.sort_by_key(|check| check.also);
        failed
    };
    // A variant that expects a failure makes no claim about its other checks.
    let is_demanded = |name: &str| expected.is_none() || is_symptom(name);
    let failure_rate =
        trials.failure_rate(Outcome::Symptom).or_else(|| trials.failure_rate(Outcome::Failed));
    let mut result = VariantResult {
        scenario: plan.scenario.clone(),
        variant: plan.name.clone(),
        verdict: Verdict::Inconclusive,
        expect: plan.expect.to_string(),
        reason: None,
        rate: failure_rate
            .map_or_else(|| Rate::new(0, trials.behind_pass()), |failure_rate| failure_rate.rate),
        trials_needed: None,
        runtime: record
            .placement
            .as_ref()
            .and_then(|placement| Some(placement.runtime?.to_string())),
        unenforced_limits: record
            .scopes
            .first()
            .iter()
            .flat_map(|scope| scope.unenforced.keys().cloned())
            .collect(),
        failed: failures(&tallies),
        remarks: failures(&remarks)
            .into_iter()
            .map(|remark| CheckResult { also: false, ..remark })
            .collect(),
        checks: tallies.iter().map(|tally| summary(tally, trials)).collect(),
    };
    let (verdict, reason) = match &record.integrity {
        Integrity::Damaged(file) => (
            Verdict::Inconclusive,
            Some(format!("the record is damaged: {file} is not as the run left it")),
        ),
        _ if record.error.is_some() => (Verdict::Error, record.error.clone()),
        Integrity::Unfinished => {
            (Verdict::Inconclusive, Some("the run did not finish this variant".into()))
        }
        _ if record.skipped.is_some() => (Verdict::Skipped, record.skipped.clone()),
        _ if !evaluated.is_whole => {
            (Verdict::Inconclusive, Some("a part of the record can't be read".into()))
        }
        _ if result.deciding_failures().next().is_none() => {
            without_failure(&result, expected.is_some(), is_demanded)
        }
        _ => expected.map_or((Verdict::Regressed, None), |expected| {
            with_failure(&result, expected, &tallies)
        }),
    };
    (result.verdict, result.reason) = (verdict, reason);
    result
}

fn failure(tally: &Tally, trials: &Trials, expected: Option<&ExpectedFailure>) -> CheckResult {
    CheckResult {
        check: tally.name.clone(),
        rate: trials.of_check(tally),
        evidence: tally.examples.first().map(|it| it.evidence.clone()).unwrap_or_default(),
        expected: is_named(expected, tally),
        also: tally.worst() == Outcome::AlsoFailed,
        per_repeat: tally.per == Per::Repeat,
        examples: tally.examples.clone(),
    }
}

fn summary(tally: &Tally, trials: &Trials) -> CheckSummary {
    let Rate { hits, trials, .. } = trials.of_check(tally);
    let has_held = tally.trials_where(|outcome| outcome == Outcome::Passed).next().is_some();
    let status = match tally.worst() {
        _ if tally.trigger && has_held => Status::Passed,
        Outcome::Passed => Status::Passed,
        Outcome::AlsoFailed | Outcome::Failed | Outcome::Symptom => Status::Failed,
        Outcome::Absent | Outcome::Unobserved => Status::Unobserved,
    };
    let reason = match status {
        Status::Unobserved => tally.unobserved.clone().or(Some("it had nothing to look at".into())),
        Status::Failed if tally.trigger => {
            tally.examples.first().map(|failure| failure.evidence.clone())
        }
        _ => None,
    };
    CheckSummary {
        check: tally.name.clone(),
        status,
        trigger: tally.trigger,
        hits,
        trials,
        reason,
        measured: tally.measured.clone(),
    }
}

fn without_failure(
    result: &VariantResult,
    expects_failure: bool,
    is_demanded: impl Fn(&str) -> bool,
) -> (Verdict, Option<String>) {
    let inconclusive = |reason| (Verdict::Inconclusive, Some(reason));
    let why = |check: &CheckSummary| check.reason.clone().unwrap_or_default();
    if result.rate.trials == 0 {
        let unmet =
            result.checks.iter().find(|check| check.trigger && check.status != Status::Passed);
        return inconclusive(unmet.map_or("no round was a trial".into(), |trigger| {
            format!("the trigger `{}` never held: {}", trigger.check, why(trigger))
        }));
    }
    let matters = |check: &&CheckSummary| !check.trigger && is_demanded(&check.check);
    match result.checks.iter().filter(matters).find(|check| check.status == Status::Unobserved) {
        Some(check) => inconclusive(format!("`{}` is unobserved: {}", check.check, why(check))),
        None if expects_failure => {
            let what =
                if result.failed.is_empty() { "nothing" } else { "nothing that is expected" };
            (Verdict::NotReproduced, Some(format!("{what} failed")))
        }
        None if result.checks.iter().all(|check| check.trigger) => {
            inconclusive("no check had anything to look at".into())
        }
        None => (Verdict::Clean, None),
    }
}

fn with_failure(
    result: &VariantResult,
    expected: &ExpectedFailure,
    tallies: &[&Tally],
) -> (Verdict, Option<String>) {
    let other = |reason| (Verdict::OtherFailure, Some(reason));
    let shows = |(name, pattern): &(&str, Option<&str>)| {
        tallies.iter().any(|tally| tally.name == *name && tally.shows(*pattern))
    };
    if let Some(unnamed) = result.deciding_failures().find(|check| !check.expected) {
        return other(match expected.symptoms().iter().find(|(name, _)| *name == unnamed.check) {
            Some((name, pattern)) => {
                let pattern = pattern.unwrap_or_default();
                let is_anchored = pattern.ends_with('$') && !pattern.starts_with("(?m");
                let hint = if is_anchored { "; `$` ends a line only after `(?m)`" } else { "" };
                format!("`{name}` failed, but its evidence doesn't match /{pattern}/{hint}")
            }
            None => format!("`{}` failed, which `expect` doesn't name", unnamed.check),
        });
    }
    let any = expected.fails_any.entries();
    match expected.fails.entries().iter().find(|entry| !shows(entry)) {
        Some((name, _)) => other(format!("`{name}` did not fail as expected")),
        None if !any.is_empty() && !any.iter().any(shows) => {
            other("none of `fails_any` failed as expected".into())
        }
        None => (Verdict::Reproduced, None),
    }
}

/// Why a variant in which nothing failed still can't be called clean, and how many trials would do.
fn too_few_trials(
    index: usize,
    views: &[VariantView],
    results: &[VariantResult],
    trials: &[Trials],
) -> Option<(String, Option<u64>)> {
    let (plan, own) = (views[index].plan, &trials[index]);
    let mut shortfalls = Vec::new();
    let mut require = |have: u64, needed: u64, noun: &str, why: String| {
        if have < needed {
            shortfalls.push((
                needed,
                format!(
                    "{} too few {why}; {} would do",
                    plural(have, "trial") + if have == 1 { " is" } else { " are" },
                    plural(needed, noun)
                ),
            ));
        }
    };
    let ruling_out = plan
        .flaky
        .map(|rate| (u64::from(trials_to_rule_out(rate)), format!("to rule out a rate of {rate}")));
    if let Some((needed, why)) = &ruling_out {
        require(results[index].rate.trials, *needed, "round", why.clone());
    }
    let is_control = |other: &usize| {
        views[*other].plan.expect.failure().is_some() && views[*other].plan.shares_cell(plan)
    };
    for other in (0..views.len()).filter(is_control) {
        let name = &results[other].variant;
        if views[other].record.integrity != Integrity::Sealed {
            return Some((
                format!(
                    "nothing failed, but the record of `{name}`, which says how often the \
                     bug shows, is not whole"
                ),
                None,
            ));
        }
        let Some(failure_rate) = trials[other]
            .failure_rate(Outcome::Symptom)
            .filter(|_| results[other].verdict == Verdict::Reproduced)
        else {
            continue;
        };
        let runs_here = |steps: &Steps| {
            steps.iter().all(|step| step.as_ref().is_none_or(|name| plan.step(name).is_some()))
        };
        if !failure_rate.steps.as_ref().is_none_or(runs_here) {
            continue;
        }
        let have = own.within(failure_rate.steps.as_ref());
        let noun = if failure_rate.steps.is_some() { "round" } else { "repeat" };
        if let Some((needed, why)) = ruling_out.as_ref().filter(|_| failure_rate.steps.is_some()) {
            require(have, *needed, noun, why.clone());
        }
        if failure_rate.rate.hits < failure_rate.rate.trials {
            let Rate { hits, trials, .. } = failure_rate.independent;
            let p = stats::fisher_against_none(hits, trials, have);
            let why = format!(
                "to tell it from `{name}`, which showed the bug in {hits} of {trials} independent \
                 trials (p = {p:.3})"
            );
            require(have, stats::clean_trials_needed(hits, trials), noun, why);
        }
    }
    shortfalls.into_iter().max().map(|(needed, reason)| (reason, Some(needed)))
}
