//! Judging: a pure function from a scenario and its record to verdicts.

mod beginning;
mod built_in;
mod checks;
mod compare;
mod edit;
pub mod mask;
mod observe;
mod outcome;
mod overlap;
mod partial_json;
mod predicates;
mod solo;
pub mod stats;
mod subjects;
mod tally;
#[cfg(test)]
mod tests;
mod trials;
mod verdict;

pub use beginning::SchemaJudge;
pub use edit::{blessed_goldens, with_edited_checks};
pub use outcome::*;

use crate::record::{Record, ScenarioRecord, VariantRecord};
use crate::scenario::{Plan, Scenario};

pub fn judge(record: &Record) -> Verdicts {
    let results = record.scenarios.iter().flat_map(judge_scenario).collect();
    Verdicts { run_dir: record.dir.clone(), results }
}

pub fn judge_scenario(record: &ScenarioRecord) -> Vec<VariantResult> {
    let (scenario, records) = (&record.scenario, record.variants());
    let cases: Vec<Case> =
        (0..records.len()).map(|index| Case { scenario, records: &records, index }).collect();
    let findings: Vec<_> = cases.iter().map(checks::evaluate).collect();
    verdict::decide(&cases, &findings)
}

/// One variant among its siblings.
#[derive(Clone, Copy)]
struct Case<'a> {
    scenario: &'a Scenario,
    records: &'a [VariantRecord],
    index: usize,
}

impl<'a> Case<'a> {
    fn plan(&self) -> &'a Plan {
        &self.scenario.variants[self.index]
    }

    fn record(&self) -> &'a VariantRecord {
        &self.records[self.index]
    }

    fn sibling(&self, variant: &str) -> Option<Self> {
        self.scenario.sibling(self.plan(), variant).map(|index| Self { index, ..*self })
    }

    /// The repeats that began.
    fn repeats(&self) -> usize {
        self.record()
            .rounds
            .iter()
            .map(|round| round.repeat as usize + 1)
            .max()
            .unwrap_or(0)
            .min(self.record().rounds.len())
    }
}
