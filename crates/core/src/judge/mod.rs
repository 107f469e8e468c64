//! Judging: a pure function from a scenario and its record to verdicts.
//!
//! `oracle` decides single observations. `scan` feeds it a record, `checks` tallies its outcomes
//! trial by trial, and `verdict` compares the tallies with what was expected.

mod any_of;
mod assertion;
mod bless;
mod built_in;
mod by_request;
mod checks;
mod contracts;
mod early;
pub mod location;
pub mod mask;
pub mod oracle;
mod outcome;
mod overlap;
pub mod patterns;
mod root_causes;
mod scan;
mod tally;
#[cfg(test)]
mod tests;
mod trials;
mod verdict;
mod view;

pub use bless::blessed_goldens;
pub use by_request::{Judged, outcomes};
pub use early::announce;
pub use oracle::Failure;
pub use outcome::*;

use self::view::VariantView;
use crate::record::{Record, ScenarioRecord, VariantRecord};
use crate::scenario::Scenario;

/// Bundles store it, so that `verify` can tell a changed judge from an edited verdict. Raise it with
/// every change that may give a stored record another verdict, count or failed check.
pub const REVISION: u32 = 2;

pub fn judge(record: &Record) -> Verdicts {
    let judge = |it: &ScenarioRecord| judge_variants(&it.scenario, &it.variants());
    Verdicts {
        run_dir: record.dir.clone(),
        results: record.scenarios.iter().flat_map(judge).collect(),
    }
}

pub fn judge_variants(scenario: &Scenario, records: &[VariantRecord]) -> Vec<VariantResult> {
    let siblings = scenario.siblings();
    let views = VariantView::all(scenario, &siblings, records);
    let evaluated: Vec<_> = views.iter().map(checks::evaluate).collect();
    verdict::decide(&views, &evaluated)
}
