//! The text that `--bless` writes to golden files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::oracle::predicates::golden_text;
use super::{VariantView, assertion};
use crate::record::ScenarioRecord;

/// Each file's text comes from the first variant that uses it and expects to pass.
pub fn blessed_goldens(record: &ScenarioRecord) -> BTreeMap<PathBuf, String> {
    let records = record.variants();
    let mut goldens = BTreeMap::new();
    for view in VariantView::all(&record.scenario, &record.siblings, &records) {
        for check in view.plan.leaf_checks().filter(|_| view.plan.expect.failure().is_none()) {
            let Some(file) = check.golden().filter(|file| !goldens.contains_key(&file.0)) else {
                continue;
            };
            let Ok(all) = view.as_run(check).and_then(|check| assertion::collect(&view, &check))
            else {
                continue;
            };
            // A log with no matching line has an empty golden.
            if let Some(first) =
                all.values().find(|it| !it.values.is_empty() || check.log_pattern().is_some())
            {
                goldens.insert(file.0.clone(), golden_text(first, view.record.values()));
            }
        }
    }
    goldens
}
