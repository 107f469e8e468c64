//! Narrows a plan to the steps and checks of its own variant.

use super::{Check, Plan, Subject};

impl Plan {
    /// Drops the steps of other variants, and the checks that have nothing to look at here.
    pub fn narrow(&mut self) {
        let names = [self.name.clone(), self.variant.clone()];
        let is_mine = |only: &mut Vec<String>| {
            let only = std::mem::take(only);
            only.is_empty() || names.iter().any(|name| only.contains(name))
        };
        self.steps.retain_mut(|step| is_mine(&mut step.variants));
        let whole = self.clone();
        for checks in [&mut self.checks, &mut self.lab.checks] {
            checks
                .retain(|_, check| is_mine(&mut check.variants) && whole.keep_what_applies(check));
        }
    }

    /// Returns whether anything is left of the check.
    fn keep_what_applies(&self, check: &mut Check) -> bool {
        let is_sent = |name: &str| self.request(name).is_some();
        match &mut check.subject {
            Subject::AnyOf(checks) => {
                checks.retain_mut(|check| self.keep_what_applies(check));
                !checks.is_empty()
            }
            Subject::Overlap(pair) => is_sent(&pair.prefill) && is_sent(&pair.first_token),
            Subject::Numerics(numerics) => numerics.variant != self.variant,
            _ => {
                let names_a_twin =
                    check.peers().any(|peer| peer.request.is_some() || peer.exec.is_some());
                if !names_a_twin {
                    // A variant is not compared with itself.
                    check.predicates.retain(|it| it.other_variant() != Some(&self.variant));
                }
                (check.request().is_none()
                    || self.requests().any(|(name, _)| check.looks_at_reply(name)))
                    && check.step().is_none_or(|name| self.step(name).is_some())
                    && !check.predicates.is_empty()
            }
        }
    }
}
