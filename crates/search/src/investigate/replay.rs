//! Tries a known finding's own case. Only one that is tried and passes has gone.

use anyhow::Result;
use reprolab_core::stats::trials_to_rule_out;

use super::Investigation;
use super::sides::Sides;
use crate::assess::{Class, Failing, ReplayResult};
use crate::known::Known;
use crate::runner::{Isolation, Runner};
use crate::signature::Symptom;
use crate::store::{Event, Replayed};

/// The rate that is ruled out for a failure that depends on timing or on sampling.
const RARE: f64 = 0.1;

impl<R: Runner> Investigation<'_, '_, R> {
    pub async fn replay(&mut self, known: &Known) -> Result<()> {
        let Some(mut failing) = known.failing.clone() else { return Ok(()) };
        let (campaign, setup) = (self.campaign, failing.case.subject().clone());
        let has_model =
            setup.model_key().is_some_and(|it| campaign.engines.plans[0].models.contains_key(&it));
        if !has_model && !setup.is_ordinary() {
            return Ok(());
        }
        let is_own = setup.model.is_none() && campaign.order.has_own_model;
        let model = setup.model.clone().filter(|_| has_model);
        let model = model.or(campaign.plainest_model().filter(|_| !is_own));
        failing.case.setups.retain(|it| it.engine == setup.engine);
        failing.case.setups.iter_mut().for_each(|it| (it.engine, it.model) = (0, model.clone()));
        let has_reference = !campaign.engines.plans[0].lab.backend.on_cpu.is_empty();
        if failing.case.setups.iter().any(|it| it.on_cpu && !has_reference)
            || !self.session.can_run(&failing.case).await?
        {
            return Ok(());
        }
        let is_sampled = failing.request().is_some_and(|it| it.is_sampled());
        let tries =
            if is_sampled || failing.case.is_timed() { trials_to_rule_out(RARE) } else { 2 };
        let mut replayed = Replayed { known: known.signature.clone(), result: None, now: None };
        for attempt in (0..tries).take_while(|_| !campaign.is_over.get()) {
            // With the same seed, another build may sample its way past the same fault.
            let resampled = failing.case.resampled(attempt).filter(|_| is_sampled && attempt > 0);
            let case = resampled.unwrap_or(failing.case.clone());
            let is_fresh = attempt == 0 || case.steps.len() > 1;
            let trial = self
                .session
                .run(&case, if is_fresh { self.fresh() } else { Isolation::Shared })
                .await?;
            let side = &trial.assessed[0];
            let is_same = |it: &Failing| {
                it.is_like(&failing)
                    || Symptom::of(&it.seen) == known.signature.symptom
                    || is_reworded(it, &failing)
            };
            if let Some(again) =
                side.failing(&case).find(|it| it.seen.class == Class::Fault && is_same(it))
            {
                replayed.result = Some(ReplayResult::Fails);
                if campaign.is_external
                    && again.seen.check == reprolab_core::scenario::built_in::SURVIVES
                {
                    self.keep_unconfirmed(&again)?;
                    break;
                }
                let now = self.keep(&again, Sides::default(), true, None).await?;
                // It keeps its known conditions, so that a fault which has spread is news.
                replayed.now = now.map(|now| crate::Signature {
                    symptom: now.symptom,
                    ..known.signature.clone()
                });
                break;
            }
            replayed.result =
                side.result_for(&Failing { case, ..failing.clone() }).or(replayed.result);
            if replayed.result.is_some_and(|it| it != ReplayResult::Passes) {
                break;
            }
        }
        campaign.store.borrow_mut().write(Event::Replayed(replayed))
    }
}

/// Whether the same case fails in the same way, in other words.
fn is_reworded(now: &Failing, then: &Failing) -> bool {
    let [ours, theirs] = [now, then]
        .map(|it| it.seen.failure.stack.as_ref().map(|it| it.top(2)).unwrap_or_default());
    now.seen.check == then.seen.check
        && (Symptom::of(&now.seen).is_but_for_wording(&Symptom::of(&then.seen))
            || (now.seen.line.is_some() && then.seen.line.is_some())
            || (!ours.is_empty() && ours == theirs))
}
