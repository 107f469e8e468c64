//! Which failures of a trial are news. Each is stored at once, and then looked into.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use reprolab_core::scenario::built_in::RIGHT_REPLY;
use reprolab_core::scenario::hunt::Focus;

use super::Campaign;
use crate::assess::{Class, Failing, ReplayResult};
use crate::case::{Case, Relation};
use crate::investigate::Investigation;
use crate::runner::{Runner, Session, Trial};
use crate::signature::Symptom;
use crate::store::{Event, Sighting};

/// A symptom that did not come again this often is then looked into more and more rarely.
const MISSES: u32 = 3;

/// Within a budget, this share of one job's time goes into failures that can't decide a comparison.
const ASIDE: f64 = 0.3;

pub struct Pending {
    pub sighting: Sighting,
    /// The cases that its server had before.
    pub history: Vec<Rc<Case>>,
}

impl From<Sighting> for Pending {
    fn from(sighting: Sighting) -> Self {
        Self { sighting, history: Vec::new() }
    }
}

impl Campaign<'_> {
    pub(super) fn sight(&self, case: &Case, trial: Trial) -> Result<Vec<Pending>> {
        let mut pending = Vec::new();
        for (place, (side, recorded)) in trial.assessed.iter().zip(&trial.recorded).enumerate() {
            let other = trial.assessed.get(1 - place).filter(|_| self.is_comparison());
            for seen in &side.failures {
                let mut failing = Failing { case: case.clone(), seen: seen.clone() };
                let relation = failing.request().and_then(|it| it.relation.as_ref());
                let is_across =
                    failing.is_of_relation() && relation.is_some_and(Relation::is_across);
                let other_side = match other {
                    Some(_) if is_across => Some(ReplayResult::Passes),
                    other => other.and_then(|it| it.result_for(&failing)),
                };
                // The CPU is only the device's reference here, and its own lab finds its faults.
                if case.setups[place].on_cpu && place > 0 {
                    continue;
                }
                if !is_across {
                    failing.case.setups = vec![case.setups[place].clone()];
                }
                if !self.is_news(&failing, other_side, case) {
                    continue;
                }
                let sighting = Sighting {
                    id: format!("{}-{:08x}", seen.check, fastrand::u32(..)),
                    with_own_setup: self.is_own(&case.setups[place]),
                    age: recorded.history.iter().map(|it| it.requests().count() * 2).sum(),
                    failing,
                    other_side,
                    was_retried: false,
                };
                let store = &mut self.store.borrow_mut();
                if store.state.explains(&sighting) {
                    store.write(Event::SeenAgain(Box::new(sighting)))?;
                    continue;
                }
                store.write(Event::Seen(Box::new(sighting.clone())))?;
                store.write(trial.as_event(&sighting.id, case))?;
                pending.push(Pending { sighting, history: recorded.history.clone() });
            }
        }
        Ok(pending)
    }

    fn is_news(&self, failing: &Failing, other_side: Option<ReplayResult>, case: &Case) -> bool {
        let (seen, is_baseline) = (&failing.seen, failing.case.subject().engine > 0);
        let is_like_for_like = case
            .setups
            .iter()
            .all(|it| (&it.model, &it.flags) == (&case.subject().model, &case.subject().flags));
        let is_one_sided = other_side == Some(ReplayResult::Passes) && is_like_for_like;
        match seen.class {
            // A fault of both is looked into once, on the engine under test.
            Class::Fault => !(is_baseline && other_side.is_some_and(ReplayResult::is_failure)),
            // A build that has learnt to refuse an extreme flag has lost nothing.
            Class::Refusal if case.focus() == Focus::Limits && !case.subject().flags.is_empty() => {
                false
            }
            Class::Refusal if failing.case.subject().feature.is_some() && !self.is_comparison() => {
                seen.request.is_some()
                    && !self.engines.plans[0].lab.hunt.is_documented(&seen.failure.evidence)
                    && !self.usual_refusals.borrow().contains(&Symptom::of(seen))
            }
            // What the baseline takes, the engine under test must take too.
            Class::Refusal | Class::Documented | Class::Denial => is_one_sided && !is_baseline,
            Class::Remark if !is_one_sided || failing.case.resampled(0).is_none() => false,
            Class::Remark => {
                let key = (seen.check.clone(), failing.case.subject().model.is_none());
                let mut all = self.remarks.borrow_mut();
                let counts = all.entry(key).or_default();
                counts[usize::from(is_baseline)] += 1;
                let [ours, theirs] = *counts;
                // Two builds write different texts, so each has some remarks of its own.
                !is_baseline && ours > 2 * theirs && ours.is_power_of_two()
            }
        }
    }

    /// Whether to look into a failure that can't decide a comparison.
    fn has_time_for(&self, sighting: &Sighting) -> bool {
        let findings = &self.store.borrow().state.findings;
        // It may show that a finding which seems new is one of both engines.
        let mut doubtful = findings.iter().filter(|it| it.may_be_chance && it.engine() == 0);
        let may_explain = sighting.failing.case.subject().engine == 0
            && doubtful.any(|it| it.failing.is_like(&sighting.failing));
        let is_cheap = self.spent_aside.get() < self.began.elapsed().mul_f64(ASIDE);
        self.goes_on() && (self.end.is_none() || is_cheap || may_explain)
    }

    /// A failure that takes long to look into is then left unconfirmed.
    fn is_too_late_for(&self, failing: &Failing) -> bool {
        let last = self.end.zip(self.order.budget).map(|(end, budget)| end + budget.0 / 2);
        (self.engines.start_slowly() || failing.runs_to_a_limit())
            && last.is_some_and(|it| Instant::now() > it)
    }

    /// What another job finds out about the same symptom may explain a failure. A crash that it
    /// looks into may also be set off by a burst, which can keep clear of it only afterwards.
    fn is_free(&self, failing: &Failing) -> bool {
        let in_hand = self.in_hand.borrow();
        let may_crash = failing.case.focus() == Focus::Load
            && failing.seen.request.is_some()
            && self.engines.start_slowly()
            && in_hand.iter().any(|it| matches!(it, Symptom::Crash(_)));
        !may_crash && !in_hand.contains(&Symptom::of(&failing.seen))
    }

    /// Those that only the engine under test has come first, since they decide a comparison.
    pub(super) async fn investigate_all<R: Runner>(
        &self,
        session: &mut Session<'_, R>,
        mut all: Vec<Pending>,
    ) -> Result<()> {
        // Of the quick ones, a wrong token says the most about its cause.
        all.sort_by_key(|it| {
            let failing = &it.sighting.failing;
            (
                !it.sighting.can_decide(),
                failing.runs_to_a_limit(),
                failing.seen.check != RIGHT_REPLY,
            )
        });
        while !self.is_over.get() && !all.is_empty() {
            let free = all.iter().position(|it| self.is_free(&it.sighting.failing));
            let Some(next) = free.map(|at| all.remove(at)) else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (symptom, id) =
                (Symptom::of(&next.sighting.failing.seen), next.sighting.id.clone());
            if self.store.borrow().state.explains(&next.sighting)
                || self.usual_refusals.borrow().contains(&symptom)
            {
                self.store.borrow_mut().write(Event::Explained(id))?;
                continue;
            } else if self.is_too_late_for(&next.sighting.failing)
                || (!next.sighting.can_decide() && !self.has_time_for(&next.sighting))
            {
                continue;
            }
            let misses = self.misses.borrow().get(&symptom).copied().unwrap_or(0);
            self.in_hand.borrow_mut().insert(symptom.clone());
            let began = Instant::now();
            // Bursts in a row take minutes to confirm there, and another may show it by itself.
            let is_costly = self.engines.start_slowly()
                && next.sighting.failing.case.focus() == Focus::Load
                && !self.is_comparison();
            let history = if is_costly && misses + 1 < MISSES { &[] } else { &next.history[..] };
            let is_explained = (misses < MISSES || misses.is_power_of_two())
                && Box::pin(Investigation::new(self, session).run(&next.sighting, history)).await?;
            if !next.sighting.can_decide() {
                self.spent_aside.update(|spent| spent + began.elapsed());
            }
            tracing::debug!(%symptom, is_explained, "investigated");
            self.in_hand.borrow_mut().remove(&symptom);
            // That crash may be why others did not come again.
            if is_explained && matches!(symptom, Symptom::Crash(_)) && self.engines.start_slowly() {
                self.misses.borrow_mut().clear();
            }
            self.misses.borrow_mut().insert(symptom, if is_explained { 0 } else { misses + 1 });
            let event = if is_explained { Event::Explained(id) } else { Event::NotRepeated(id) };
            self.store.borrow_mut().write(event)?;
            if is_explained {
                self.explain_same_errors(&next.sighting.failing, &mut all)?;
            }
        }
        Ok(())
    }

    /// An engine that can't compute its model gives each case the same error, so one stands for all.
    fn explain_same_errors(&self, own: &Failing, all: &mut Vec<Pending>) -> Result<()> {
        let cause = own.logged_cause();
        if cause.is_none() || own.case.focus() != Focus::Architectures || self.is_comparison() {
            return Ok(());
        }
        let is_same = |it: &mut Pending| {
            let other = &it.sighting.failing;
            other.case.subject() == own.case.subject()
                && other.logged_cause() == cause
                && other.is_like(own)
        };
        for same in all.extract_if(.., is_same) {
            self.store.borrow_mut().write(Event::Explained(same.sighting.id))?;
        }
        Ok(())
    }
}

impl Sighting {
    /// Whether it is a failure of the engine under test that the baseline, if any, did not share.
    pub fn can_decide(&self) -> bool {
        self.failing.case.subject().engine == 0
            && !self.other_side.is_some_and(ReplayResult::is_failure)
    }
}
