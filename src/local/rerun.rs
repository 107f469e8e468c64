//! Which variants must run together: results from two hosts are never compared.

use std::collections::BTreeSet;

use anyhow::Result;
use reprolab_core::progress::Progress;
use reprolab_core::record::{ScenarioRecord, VariantRecord};
use reprolab_core::scenario::Check;
use reprolab_core::util::files;

/// `pending`, and the variants that checks compare them with, unless those ran on `host`.
pub fn with_compared(
    recorded: &ScenarioRecord,
    pending: &[usize],
    host: Option<&str>,
) -> Vec<usize> {
    let ran_elsewhere = |index: usize| {
        let placement = VariantRecord::open_unchecked(&recorded.variant_dirs[index]).placement;
        placement.is_some_and(|placement| Some(&*placement.host.name) != host)
    };
    linked(recorded, pending, ran_elsewhere)
}

/// Splits `pending` so that no check compares across two groups.
pub fn compared_groups(recorded: &ScenarioRecord, pending: &[usize]) -> Vec<Vec<usize>> {
    let (mut left, mut groups) = (pending.to_vec(), Vec::new());
    while let Some(&first) = left.first() {
        let linked = linked(recorded, &[first], |_| true);
        groups.push(left.extract_if(.., |variant| linked.contains(variant)).collect());
    }
    groups
}

/// `start`, and all that checks link it with through variants that `counts`.
fn linked(
    recorded: &ScenarioRecord,
    start: &[usize],
    counts: impl Fn(usize) -> bool,
) -> Vec<usize> {
    let scenario = &recorded.scenario;
    let looks_at = |from: usize, to: usize| {
        let plan = &scenario.variants[from];
        let leaves = plan.leaf_checks();
        leaves
            .flat_map(Check::other_variants)
            .any(|name| recorded.siblings.find(&plan.cell, name) == Some(to))
    };
    let mut wanted: BTreeSet<usize> = start.iter().copied().collect();
    while let Some(next) = (0..scenario.variants.len()).find(|other| {
        !wanted.contains(other)
            && wanted.iter().any(|one| looks_at(*one, *other) || looks_at(*other, *one))
            && counts(*other)
    }) {
        wanted.insert(next);
    }
    wanted.into_iter().collect()
}

/// Returns `with_compared`, having removed the results of the variants that it adds: even if the
/// work stops halfway, no result from one host may be left to compare with the other's.
pub fn discard_from_other_hosts(
    recorded: &ScenarioRecord,
    pending: &[usize],
    host: &str,
    progress: &Progress,
) -> Result<Vec<usize>> {
    let wanted = with_compared(recorded, pending, Some(host));
    for added in wanted.iter().filter(|index| !pending.contains(index)) {
        let name = &recorded.scenario.variants[*added].name;
        progress.note(format!("`{name}` runs again: it ran on another host, and is compared"));
        files::remove(&recorded.variant_dirs[*added])?;
    }
    Ok(wanted)
}
