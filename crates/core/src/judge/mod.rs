//! Judging: a pure function from a scenario and its record to verdicts.
//!
//! `oracle` decides single observations. `scan` feeds it a record, `checks` tallies its findings
//! trial by trial, and `verdict` holds the tallies against what was expected.

mod any_of;
mod assertion;
mod bless;
mod built_in;
mod checks;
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
pub use early::announce;
pub use oracle::Failure;
pub use outcome::*;

use self::view::VariantView;
use crate::record::{Record, ScenarioRecord, VariantRecord};
use crate::scenario::Scenario;

/// Which built-in rules are applied.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    Current,
    /// Those that wrote record format 1, to see that its stored verdicts were not edited.
    FirstRelease,
}

pub fn judge(record: &Record) -> Verdicts {
    judge_by(record, Rules::Current)
}

pub fn judge_by(record: &Record, rules: Rules) -> Verdicts {
    let judge = |it: &ScenarioRecord| judge_variants(&it.scenario, &it.variants(), rules);
    Verdicts {
        run_dir: record.dir.clone(),
        results: record.scenarios.iter().flat_map(judge).collect(),
    }
}

pub fn judge_variants(
    scenario: &Scenario,
    records: &[VariantRecord],
    rules: Rules,
) -> Vec<VariantResult> {
    let siblings = scenario.siblings();
    let views = VariantView::all(scenario, &siblings, records, rules);
    let findings: Vec<_> = views.iter().map(checks::evaluate).collect();
    verdict::decide(&views, &findings)
}
