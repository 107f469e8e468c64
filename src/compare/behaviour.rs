//! The same cases on both sides, and what each finding means for the gate.

use std::time::Duration;

use anyhow::{Result, bail};
use reprolab_core::scenario::Time;
use reprolab_core::scenario::built_in::STARTS;
use reprolab_search::{Coverage, ReplayResult};

use super::Options;
use super::result::{Comparison, Sorted};
use super::sides::Sides;
use crate::search::Search;

/// Of its time, this share is for new cases. The rest is for looking into the last failures.
const EXPLORING: f64 = 0.85;
/// `clean` takes this many cases, unless `--cases` asks for fewer.
const LEAST_CASES: u64 = 200;
/// So many of them must have had the user's own model and flags.
const LEAST_OWN_CASES: u64 = 8;

pub async fn compare(
    sides: &Sides<'_>,
    options: &Options,
    budget: Duration,
    comparison: &mut Comparison,
) -> Result<()> {
    sides.announce("behaviour: the same cases on both");
    // An attempt that goes on has a budget of its own, and the search counts all its time.
    let earlier = crate::search::folder::read_state(&sides.output.path)?.coverage.seconds;
    let exploring = budget.mul_f64(EXPLORING) + Duration::from_secs_f64(earlier);
    let time = |time: Duration| options.cases.is_none().then_some(Time(time));
    let search = Search {
        subjects: vec![&sides.subjects[1], &sides.subjects[0]],
        folder: sides.output,
        known: &options.known,
        cases: options.cases,
        budget: time(exploring),
        deadline: time(budget),
        jobs: None,
        nodes: None,
        open: Vec::new(),
    };
    let searched = search.run(&sides.executor, &sides.quiet).await?;
    sides.conditions.borrow_mut().add_models(&searched.record);
    let coverage = &searched.state.coverage;
    comparison.cases = [coverage.cases; 2];
    comparison.doubts.extend(searched.doubts().into_iter().chain(searched.skipped.clone()));
    comparison.doubts.extend(gaps(coverage, options.cases));
    comparison.coverage = Some(coverage.clone());
    comparison.changed_lines = searched.state.lines.changed();
    comparison.not_confirmed = searched.unconfirmed;
    for (found, finding) in searched.findings {
        let other_side = match found.other_side {
            _ if searched.state.is_shared_by_chance(&found) => ReplayResult::FailsOtherwise,
            Some(result) => result,
            None if found.engine() == 0 && !finding.known => {
                comparison.doubts.push(format!(
                    "can't tell whether the baseline has this too: {}",
                    finding.title
                ));
                continue;
            }
            None => continue,
        };
        let sorted =
            Sorted { finding, other_side, with_your_setup: found.with_own_setup, bisect: None };
        match other_side {
            _ if other_side.is_failure() => comparison.add_shared(sorted),
            _ if found.engine() == 0 => comparison.add_new(sorted, sides, options),
            ReplayResult::Passes => comparison.fixed.push(sorted),
            _ => {
                if sorted.finding.check != STARTS && !sorted.finding.known {
                    comparison.doubts.push(format!(
                        "the candidate refuses what the baseline took and failed: {}",
                        sorted.finding.title
                    ));
                }
                comparison.untried.push(sorted);
            }
        }
    }
    match searched.error {
        Some(error) => bail!("{error}"),
        None => Ok(()),
    }
}

/// What was not judged, and must be for `clean`.
fn gaps(coverage: &Coverage, asked: Option<u64>) -> Vec<String> {
    let mut all = Vec::new();
    let [least, least_own] = [LEAST_CASES, LEAST_OWN_CASES].map(|it| it.min(asked.unwrap_or(it)));
    if coverage.cases < least {
        all.push(format!(
            "only {} cases were judged, of the {least} that it takes",
            coverage.cases
        ));
    } else if coverage.own_cases < least_own {
        all.push(format!(
            "only {} cases had your own model and flags, of the {least_own} that it takes",
            coverage.own_cases
        ));
    }
    let unsent = Vec::from_iter(coverage.kinds.iter().filter(|it| *it.1 == 0).map(|it| &**it.0));
    if !unsent.is_empty() {
        all.push(format!("no case of these kinds was sent: {}", unsent.join(", ")));
    }
    let is_lost = |check: &&String| {
        let (theirs, ours) = (
            coverage.baseline_oracles[*check],
            coverage.oracles.get(*check).copied().unwrap_or_default(),
        );
        ours.undecided > theirs.undecided
            && ours.decided() * 2 < theirs.decided()
            && theirs.decided() >= 8
    };
    let lost = Vec::from_iter(coverage.baseline_oracles.keys().filter(is_lost).map(String::as_str));
    if !lost.is_empty() {
        all.push(format!(
            "these checks could judge the baseline, and mostly not the candidate: {}",
            lost.join(", ")
        ));
    }
    all
}
