//! A variant's verdict as soon as it has ended, while others are still to run.

use super::{Verdict, judge_variants};
use crate::progress::{Event, Progress};
use crate::record::{ScenarioRecord, VariantRecord};
use crate::scenario::{Check, Scenario};

pub fn announce(recorded: &ScenarioRecord, index: usize, progress: &Progress) {
    let (scenario, plan) = (&recorded.scenario, &recorded.scenario.variants[index]);
    let compared = plan.leaf_checks().flat_map(Check::other_variants);
    let mut needed: Vec<usize> =
        compared.filter_map(|name| recorded.siblings.find(&plan.cell, name)).collect();
    needed.sort();
    needed.dedup();
    if let Some(later) = needed.iter().find(|other| **other > index) {
        let name = &scenario.variants[*later].name;
        return progress.emit(Event::EarlyVerdict(format!("it waits for `{name}`")));
    }
    needed.push(index);
    let part = Scenario {
        variants: needed.iter().map(|at| scenario.variants[*at].clone()).collect(),
        ..Scenario::default()
    };
    let open = |at: &usize| VariantRecord::open(&recorded.variant_dirs[*at]);
    let records: Vec<_> = needed.iter().map(open).collect();
    let Some(result) = judge_variants(&part, &records).pop() else { return };
    // How often a sibling shows the bug decides whether these trials are enough.
    let has_control =
        || scenario.variants.iter().any(|it| it.expect.failure().is_some() && it.shares_cell(plan));
    let failed: Vec<&str> = result.failed.iter().map(|check| &*check.check).collect();
    progress.emit(Event::EarlyVerdict(match result.verdict {
        Verdict::Clean if has_control() => "clean so far".into(),
        verdict if failed.is_empty() => format!("{verdict}"),
        verdict => format!("{verdict} ({})", failed.join(", ")),
    }));
}
