//! What a variant must score after its steps, so that checks can compare it with another.
//!
//! Variants may run in any order and on other hosts, so each scores by itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Scenario;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Scoring {
    /// The likelihoods of forced tokens.
    pub distributions: bool,
    /// The same once more, with the lab's `rounding_control`.
    pub control: bool,
    /// The requests whose replies are scored, each with its margin.
    pub replies: BTreeMap<String, f64>,
}

impl Scoring {
    fn add_reply(&mut self, request: &str, margin: f64) {
        let widest = self.replies.entry(request.into()).or_default();
        *widest = widest.max(margin);
    }
}

impl Scenario {
    /// Sets each variant's `scoring` from the checks of all.
    pub fn plan_scoring(&mut self) {
        let (siblings, mut all) = (self.siblings(), vec![Scoring::default(); self.variants.len()]);
        for (own, plan) in self.variants.iter().enumerate() {
            for check in plan.leaf_checks() {
                let find = |name: &str| siblings.find(&plan.cell, name);
                if let Some(other) = check.numerics().and_then(|it| find(&it.variant)) {
                    all[own].distributions = true;
                    (all[other].distributions, all[other].control) = (true, true);
                }
                if let Some(((request, margin), peer)) =
                    check.request().zip(check.peer_margin()).zip(check.peer())
                    && let Some(other) = peer.variant.as_deref().and_then(find)
                {
                    all[own].add_reply(request, margin);
                    all[other].add_reply(peer.request.as_deref().unwrap_or(request), margin);
                }
            }
        }
        self.variants.iter_mut().zip(all).for_each(|(plan, scoring)| plan.scoring = scoring);
    }
}
