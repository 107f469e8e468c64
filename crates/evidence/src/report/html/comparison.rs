//! A variant's diff against its baseline, with the differing words marked.

use reprolab_core::util::text::clip;
use serde::Serialize;

use crate::report::diff::{Change, DEFAULT_LIMIT, LogDiff, Marked, Opened, Pair};

#[derive(Serialize)]
pub struct Comparison {
    baseline: String,
    caveats: Vec<String>,
    alike: Vec<&'static str>,
    groups: Vec<Group>,
    omitted_requests: usize,
    log: LogDiff,
    log_numbers: Group,
}

#[derive(Serialize)]
struct Group {
    title: String,
    changes: Vec<MarkedChange>,
    omitted: usize,
}

#[derive(Serialize)]
struct MarkedChange {
    name: String,
    before: Option<Vec<Marked>>,
    after: Option<Vec<Marked>>,
}

impl Group {
    fn new(title: &str, changes: &[Change], total: usize) -> Self {
        let marked = |change: &Change| {
            let [before, after] = change.marked();
            MarkedChange { name: change.name.clone(), before, after }
        };
        let changes: Vec<_> = changes.iter().take(DEFAULT_LIMIT).map(marked).collect();
        Self { title: clip(title, 200), omitted: total.saturating_sub(changes.len()), changes }
    }
}

impl Comparison {
    pub fn new(baseline: &Opened, variant: &Opened) -> Self {
        let pair = Pair::new(baseline, variant, DEFAULT_LIMIT);
        // The grid compares the checks already.
        let sections = pair.sections().into_iter();
        let facts = sections
            .filter(|(name, changes)| *name != "checks" && !changes.is_empty())
            .map(|(name, changes)| Group::new(name, changes, changes.len()));
        let replies = pair.replies.differing.iter().map(|request| {
            Group::new(&format!("{}: {}", request.name, request.summary()), &request.examples, 0)
        });
        let changed = &pair.log.changed;
        Self {
            baseline: clip(&pair.before.variant, 200),
            alike: pair.alike(),
            groups: facts.chain(replies).collect(),
            omitted_requests: pair.replies.omitted,
            log_numbers: Group::new(
                "log lines with other numbers",
                &changed.shown,
                changed.total(),
            ),
            caveats: pair.caveats,
            log: pair.log,
        }
    }
}
