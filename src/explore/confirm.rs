//! Runs a case as the scenario that it will be written as, with the judge that `run` has.

use std::rc::Rc;

use anyhow::{Context, Result};
use reprolab_core::judge::oracle::Kind;
use reprolab_core::judge::{self, Failure, VariantResult, Verdict};
use reprolab_core::record::{Record, Writer};
use reprolab_core::scenario::built_in::SURVIVES;
use reprolab_core::scenario::{Argv, Scenario};
use reprolab_core::util::files;
use reprolab_engine::runtime::Pod;
use reprolab_engine::workload;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bench::{self, Bench};
use super::case::{Case, Setup, Twin};
use super::signature::{self, Seen, Signature};
use super::title::{exception, title};

/// A failure that depends on timing gets this many tries in its scenario.
const REPEATS: u32 = 8;
/// If it showed in less than half of them.
const REPEATS_IF_RARE: u32 = 32;

/// A confirmed finding.
#[derive(Clone, Deserialize, Serialize)]
pub struct Found {
    pub signature: Signature,
    pub check: String,
    pub title: String,
    pub failure: Failure,
    pub setup: Setup,
    pub case: Case,
    /// All that the hunt adds to the user's own.
    pub args: Argv,
    /// The scenario's `steps`, `checks` and `repeat`.
    pub scenario: Value,
    pub expect: Value,
}

/// None if the run doesn't show what was seen.
pub async fn confirm(
    bench: &mut Bench,
    setup: &Setup,
    case: &Case,
    seen: &Seen,
) -> Result<Option<Found>> {
    let compared = seen.ask.filter(|_| Twin::CHECKS.contains(&&*seen.check));
    let mut scenario = case.as_scenario(bench.parts()?.1, compared);
    if case.is_timed() && bench.starts_slowly() && case.steps.len() == 1 {
        // Each repeat would be a start, and so is each round after a crash.
        let rounds = if seen.check == SURVIVES { REPEATS / 2 } else { REPEATS };
        scenario["steps"][0]["rounds"] = rounds.into();
    } else if case.is_timed() {
        scenario["repeat"] = REPEATS.into();
    }
    // Two engines at once may not fit on a device, and in a pod they would share one limit.
    if !bench.installation.plan.lab.needs.is_empty() || Pod::this().is_some() {
        bench.engine()?.kill().await?;
    }
    let result = run(bench, setup, &scenario).await?;
    let ask = seen.ask.and_then(|index| case.asks().nth(index));
    let key = |seen: &Seen| {
        signature::family(seen, ask).map_or_else(|| signature::symptom(seen), str::to_owned)
    };
    let mut failures = result.failed.iter().flat_map(|failed| {
        let again = |failure: &Failure| Seen {
            check: failed.check.clone(),
            failure: failure.clone(),
            ask: seen.ask,
        };
        failed.examples.iter().map(again)
    });
    let is_line = seen.failure.signature.as_ref().is_some_and(|it| it.kind == Kind::FatalLine);
    let is_same = |again: &Seen| {
        key(again) == key(seen) || (again.check == seen.check && (is_line || compared.is_some()))
    };
    let Some(again) = failures.find(is_same).filter(|_| result.verdict == Verdict::Regressed)
    else {
        return Ok(None);
    };
    if scenario["repeat"].is_u64() && result.rate.hits * 2 < result.rate.trials {
        scenario["repeat"] = REPEATS_IF_RARE.into();
    }
    let plainest = bench.installation.models.keys().next();
    let model = setup.model.as_deref().filter(|_| setup.model.as_ref() != plainest);
    Ok(Some(Found {
        expect: expectation(&again, &result, case.is_timed()),
        title: title(setup, model, case, if is_line { seen } else { &again }),
        check: again.check,
        failure: again.failure,
        ..unconfirmed(bench, setup, case, seen, scenario)
    }))
}

/// For a server that the hunt can't start again.
pub fn unconfirmed(
    bench: &Bench,
    setup: &Setup,
    case: &Case,
    seen: &Seen,
    scenario: Value,
) -> Found {
    Found {
        signature: Signature::of(setup, case, seen),
        check: seen.check.clone(),
        title: title(setup, None, case, seen),
        failure: seen.failure.clone(),
        setup: setup.clone(),
        case: case.clone(),
        args: [bench.installation.plan.lab.hunt.args.clone(), setup.flags.concat()].concat(),
        scenario,
        expect: json!({"fails": [seen.check], "may_fail": ["status-ok", "stream-intact"]}),
    }
}

async fn run(bench: &mut Bench, setup: &Setup, scenario: &Value) -> Result<VariantResult> {
    let mut installation = bench::set_up(&bench.for_runs, setup);
    let plan = &mut installation.plan;
    plan.steps = serde_json::from_value(scenario["steps"].clone())?;
    (1..).zip(&mut plan.steps).for_each(|(number, step)| step.name = format!("step-{number}"));
    plan.checks = serde_json::from_value(scenario["checks"].clone())?;
    plan.repeat = scenario["repeat"].as_u64().map_or(1, |count| count as u32);
    plan.read_files()?;
    // The record is only judged, so it needs no copy of the plan's files.
    let mut judged = plan.clone();
    (judged.folders, judged.patches) = (Vec::new(), Vec::new());
    let scenario =
        Scenario { name: "finding".into(), variants: vec![judged], ..Scenario::default() };
    let record = Record::create(&bench.scratch, &[scenario], 0, &bench.secrets)?;

    let writer =
        Rc::new(Writer::create(&record.scenarios[0].variant_dirs[0], bench.secrets.clone())?);
    installation.facts.iter().try_for_each(|fact| writer.write(fact.clone()))?;
    workload::run(&Rc::new(installation), 0, &writer, &bench.progress).await?;
    writer.seal()?;
    let result = judge::judge(&record).results.pop().context("the run has no result");
    files::remove(&record.dir)?;
    result
}

fn expectation(seen: &Seen, result: &VariantResult, is_timed: bool) -> Value {
    let failure = &seen.failure;
    let pattern = match failure.signature.as_ref().map(|it| it.kind) {
        Some(Kind::HttpStatus) => failure.status.map(|status| status.to_string()),
        Some(Kind::Exit) => exception(failure)
            .or_else(|| failure.evidence.lines().next()?.rsplit(" by ").next())
            .map(regex::escape),
        Some(Kind::FailedStart) => failure.evidence.lines().next().map(regex::escape),
        _ => None,
    };
    let mut others: Vec<&str> =
        result.failed.iter().map(|it| &*it.check).filter(|it| *it != seen.check).collect();
    let mut expect = match pattern {
        Some(pattern) => json!({"fails": {&seen.check: pattern}}),
        None => json!({"fails": [seen.check]}),
    };
    // At another moment, the same fault may break a reply in another way.
    if is_timed {
        others.extend(["status-ok", "schema-valid"].into_iter().filter(|it| *it != seen.check));
        others.sort();
        others.dedup();
    }
    if !others.is_empty() {
        expect["may_fail"] = json!(others);
    }
    expect
}
