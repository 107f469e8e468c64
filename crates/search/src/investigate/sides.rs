//! In a comparison: whether a failure is one engine's alone.

use anyhow::Result;
use reprolab_core::scenario::built_in::RESPONSIVE;
use reprolab_core::stats::fisher_between;

use super::Investigation;
use crate::assess::{Class, Failing, ReplayResult};
use crate::runner::{Isolation, Runner};

/// They miss a failure that shows in one try of eight less than once in 200 times.
const MOST_TRIES: u32 = 40;
/// A comparison tests many failures, and a false "new" must stay rare over all of them.
const SIGNIFICANCE: f64 = 0.001;
/// Where each try costs a slow start or a time-out.
const COSTLY_SIGNIFICANCE: f64 = 0.02;

#[derive(Clone, Copy, Default)]
pub struct Sides {
    /// None in a hunt, and if the tries did not decide.
    pub other_side: Option<ReplayResult>,
    /// Only one side failed, but only with the very text that its model wrote.
    pub may_be_chance: bool,
}

impl<R: Runner> Investigation<'_, '_, R> {
    /// What the other engine does with the very same case.
    pub(super) async fn on_other_side(
        &mut self,
        failing: &Failing,
        isolation: Isolation,
    ) -> Result<Option<ReplayResult>> {
        let mut case = failing.case.clone();
        // A relation between the engines has asked the other already.
        let [setup] = &mut case.setups[..] else { return Ok(Some(ReplayResult::Passes)) };
        setup.engine = 1 - setup.engine;
        Ok(self.session.run(&case, isolation).await?.assessed[0].result_for(failing))
    }

    pub(super) async fn compare_sides(&mut self, failing: &Failing) -> Result<Sides> {
        if !self.campaign.is_comparison() {
            return Ok(Sides::default());
        }
        let first = self.on_other_side(failing, self.fresh()).await?;
        if first == Some(ReplayResult::CannotBeAsked) && failing.case.subject().engine == 0 {
            // A rare fault of both may strike just before a refusal that both give otherwise.
            let rates = self.compare_rates(failing, false).await?;
            let other_side = if rates == Some(ReplayResult::Passes) { first } else { rates };
            return Ok(Sides { other_side, may_be_chance: false });
        } else if first != Some(ReplayResult::Passes) {
            return Ok(Sides { other_side: first, may_be_chance: false });
        }
        // Two builds may write different texts, and only one of them may run into a fault of both.
        if failing.case.reseeded(0).is_some()
            && let Some(result) = self.compare_rates(failing, true).await?
        {
            return Ok(Sides { other_side: Some(result), may_be_chance: false });
        }
        if failing.seen.class == Class::Remark {
            return Ok(Sides::default());
        }
        let other_side = self.compare_rates(failing, false).await?;
        Ok(Sides { other_side, may_be_chance: failing.case.resampled(0).is_some() })
    }

    /// `Passes` if the failure is clearly more frequent on its own side, and else `Fails` if the other
    /// has it at all.
    async fn compare_rates(
        &mut self,
        failing: &Failing,
        resamples: bool,
    ) -> Result<Option<ReplayResult>> {
        let is_costly =
            self.is_slow() || failing.seen.check == RESPONSIVE || !failing.case.is_short();
        let significance = if is_costly { COSTLY_SIGNIFICANCE } else { SIGNIFICANCE };
        let is_stateful = failing.case.steps.len() != 1;
        let isolation = if is_stateful { self.fresh() } else { Isolation::Shared };
        let (mut ours, mut theirs, is_remark) = (0, 0, failing.seen.class == Class::Remark);
        for tries in 1..=if is_costly { MOST_TRIES / 4 } else { MOST_TRIES } {
            let resampled = failing.case.reseeded(tries).filter(|_| resamples);
            let failing =
                Failing { case: resampled.unwrap_or(failing.case.clone()), ..failing.clone() };
            ours += u32::from(self.shows(&failing, &failing.case, isolation).await?.is_some());
            theirs += u32::from(
                self.on_other_side(&failing, isolation).await? == Some(ReplayResult::Fails),
            );
            if ours >= 2 * theirs && fisher_between(ours, theirs, tries) < significance {
                return Ok(Some(ReplayResult::Passes));
            } else if (theirs >= 2 && 2 * theirs > ours) || (is_remark && tries > 2 * ours + 2) {
                break;
            }
        }
        Ok((theirs > 0).then_some(ReplayResult::Fails))
    }

    /// Whether a new failure shows with the user's own model and flags. None if that can't be told.
    pub(super) async fn on_own_setup(&mut self, failing: &Failing) -> Result<Option<bool>> {
        if self.campaign.is_own(failing.case.subject()) {
            return Ok(Some(true));
        }
        // A real model has no layer that is alone in mixing tokens, and may round far more.
        if failing.likeness().is_some() {
            return Ok(None);
        }
        let own = failing.case.started_like(&self.campaign.own_setup());
        let varied =
            (1..4).filter(|_| failing.needs_certain_text()).filter_map(|seed| own.resampled(seed));
        let mut answer = None;
        for case in std::iter::repeat_n(own.clone(), self.attempts as usize).chain(varied) {
            let failing = Failing { case, ..failing.clone() };
            let trial = self.session.run(&failing.case, Isolation::Shared).await?;
            let result = trial.assessed[0].result_for(&failing);
            if result.is_some_and(ReplayResult::is_failure)
                && !(self.campaign.is_comparison()
                    && self
                        .on_other_side(&failing, Isolation::Shared)
                        .await?
                        .is_some_and(ReplayResult::is_failure))
            {
                return Ok(Some(true));
            }
            answer = answer.or(result.map(|_| false));
        }
        Ok(answer)
    }
}
