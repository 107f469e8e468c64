//! The judge's outcomes before they become a verdict: by check and by request.

use super::oracle::CheckOutcome;
use super::{VariantView, checks};
use crate::record::VariantRecord;
use crate::scenario::Scenario;

pub struct Judged {
    pub check: String,
    /// None for a check of the engine, its log or a probe.
    pub request: Option<String>,
    pub is_remark: bool,
    pub outcome: CheckOutcome,
}

/// For each variant. A check has an entry for each way in which it ended, and a trigger has none.
pub fn outcomes(scenario: &Scenario, records: &[VariantRecord]) -> Vec<Vec<Judged>> {
    let siblings = scenario.siblings();
    let of_variant = |view: &VariantView| {
        let mut all = Vec::new();
        for tally in checks::evaluate(view).tallies.into_iter().filter(|it| !it.trigger) {
            let is_remark = view.is_remark(&tally);
            for (request, outcomes) in tally.by_request {
                let request = Some(request).filter(|name| !name.is_empty());
                all.extend(outcomes.into_iter().map(|outcome| Judged {
                    check: tally.name.clone(),
                    request: request.clone(),
                    is_remark,
                    outcome,
                }));
            }
        }
        all
    };
    VariantView::all(scenario, &siblings, records).iter().map(of_variant).collect()
}
