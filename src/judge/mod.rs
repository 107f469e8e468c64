//! Judging: a pure function from a scenario and its record to verdicts.
//!
//! `oracle` decides single observations. `scan` feeds it a record, `checks` tallies its findings
//! trial by trial, and `verdict` holds the tallies against what was expected.

mod any_of;
mod assertion;
mod bless;
mod built_in;
mod checks;
pub mod mask;
pub mod oracle;
mod outcome;
mod overlap;
mod root_causes;
mod scan;
mod tally;
#[cfg(test)]
#[path = "../../tests/unit/judge/mod.rs"]
mod tests;
mod trials;
mod verdict;
mod view;

pub use bless::blessed_goldens;
pub use oracle::Failure;
pub use outcome::*;

use self::view::VariantView;
use crate::record::{Record, ScenarioRecord, VariantRecord};
use crate::scenario::Scenario;

pub fn judge(record: &Record) -> Verdicts {
    let results = record.scenarios.iter().flat_map(judge_scenario).collect();
    Verdicts { run_dir: record.dir.clone(), results }
}

pub fn judge_scenario(record: &ScenarioRecord) -> Vec<VariantResult> {
    judge_variants(&record.scenario, &record.variants())
}

fn judge_variants(scenario: &Scenario, records: &[VariantRecord]) -> Vec<VariantResult> {
    let views = VariantView::all(scenario, records);
    let findings: Vec<_> = views.iter().map(checks::evaluate).collect();
    verdict::decide(&views, &findings)
}
