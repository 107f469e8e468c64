//! From a failure in an engine's life to a finding: repeated, minimised, and confirmed by a run.

mod confirm;
mod generated;
mod needs;
mod replay;
mod sides;

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use reprolab_core::scenario::built_in::SURVIVES;
use reprolab_core::scenario::hunt::Focus;

use self::sides::Sides;
use crate::assess::{Class, Failing, ReplayResult};
use crate::campaign::Campaign;
use crate::case::{Case, Setup};
use crate::minimise::{
    self, Minimiser, Tried,
    case::{Simplest, cuts},
};
use crate::runner::{Isolation, Runner, Session};
use crate::signature::Symptom;
use crate::store::Sighting;

/// How often a case is tried to learn the rate of a failure that depends on timing.
const TIMED_TRIES: u32 = 6;
/// Minimising one failure may take this long, or as long as two starts.
const TIME_LIMIT: Duration = Duration::from_secs(40);
/// Past the search's end, what takes only moments is still done.
const GRACE: Duration = Duration::from_secs(5);
/// Cuts that each take a new engine.
const MOST_FRESH_TRIES: u32 = 40;

pub struct Investigation<'a, 's, R> {
    campaign: &'a Campaign<'a>,
    session: &'a mut Session<'s, R>,
    /// How often a case is tried before it counts as passing.
    attempts: u32,
}

impl<'a, 's, R: Runner> Investigation<'a, 's, R> {
    pub fn new(campaign: &'a Campaign<'a>, session: &'a mut Session<'s, R>) -> Self {
        Self { campaign, session, attempts: 1 }
    }

    /// Returns whether the sighting is explained: as a finding, or as no fault.
    pub async fn run(&mut self, sighting: &Sighting, history: &[Rc<Case>]) -> Result<bool> {
        let (campaign, first) = (self.campaign, &sighting.failing);
        if campaign.is_external && first.seen.check == SURVIVES {
            return self.keep_unconfirmed(first).map(|()| true);
        }
        if first.seen.class == Class::Refusal
            && !campaign.is_comparison()
            && self.is_always_refused(first).await?
        {
            return Ok(true);
        }
        // One extreme value can't be cut, so such long tries would gain nothing.
        let is_extreme = first.case.requests().any(|it| it.extreme.is_some());
        if first.runs_to_a_limit() && is_extreme && !campaign.is_comparison() {
            let is_minimal = first.case.subject().flags.is_empty();
            if self.keep(first, Sides::default(), is_minimal, Some(sighting)).await?.is_some() {
                return Ok(true);
            }
        }
        // A remark is a fault only if it is clearly more frequent than on the baseline.
        let is_remark = first.seen.class == Class::Remark;
        let Some(again) = self.repeat(first, if is_remark { &[] } else { history }).await? else {
            return Ok(is_remark);
        };
        if self.is_rounding(&again).await? {
            return Ok(true);
        }
        let mut sighting = Sighting { failing: again.clone(), ..sighting.clone() };
        let mut sides = None;
        if sighting.other_side == Some(ReplayResult::Passes) {
            let found = self.compare_sides(&again).await?;
            if found.other_side != Some(ReplayResult::Passes) && again.seen.class != Class::Fault {
                return Ok(found.other_side.is_some() || is_remark);
            }
            (sighting.other_side, sides) = (found.other_side, Some(found));
            if campaign.store.borrow().state.explains(&sighting) {
                return Ok(true);
            }
        }
        let Some((smallest, is_minimal)) = self.minimise(&sighting).await? else { return Ok(true) };
        // With slow starts the flags were not minimised, so they are first left out all at once.
        let plain = match smallest.case.subject() {
            setup if setup.focus != Focus::Api => {
                Setup { flags: setup.flags[..smallest.needed_flags()].into(), ..setup.clone() }
            }
            _ => Setup { model: campaign.plainest_model(), ..Setup::default() },
        };
        let (plain, mut bare) = (smallest.case.started_like(&plain), None);
        if self.is_slow() && plain != smallest.case {
            bare = self
                .shows_somehow(&smallest, &plain, Isolation::Shared)
                .await?
                .map(|it| (it, is_minimal));
        }
        let whole = Some((again.clone(), false)).filter(|it| it.0.case != smallest.case);
        for (failing, is_minimal) in bare.into_iter().chain([(smallest, is_minimal)]).chain(whole) {
            // Each cut was tried on the other side, and a history takes long to try many times.
            let is_settled = failing.case == again.case || !failing.case.is_short();
            let sides = match sides.filter(|_| is_settled) {
                Some(known) => known,
                None => self.compare_sides(&failing).await?,
            };
            // A smaller case must not trade a fault of one side for a fault of both.
            let has_slipped = sighting.other_side == Some(ReplayResult::Passes)
                && sides.other_side != sighting.other_side;
            if !has_slipped
                && self.keep(&failing, sides, is_minimal, Some(&sighting)).await?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A refusal is a feature's fault only if the engine takes the same requests without it.
    async fn is_always_refused(&mut self, failing: &Failing) -> Result<bool> {
        let setup = failing.case.subject();
        let without = Setup {
            feature: None,
            flags: setup.flags.iter().skip(1).cloned().collect(),
            ..setup.clone()
        };
        let trial =
            self.session.run(&failing.case.started_like(&without), Isolation::Shared).await?;
        let is_always = trial.assessed[0].result_for(failing) != Some(ReplayResult::Passes);
        self.campaign
            .usual_refusals
            .borrow_mut()
            .extend(is_always.then(|| Symptom::of(&failing.seen)));
        Ok(is_always)
    }

    fn is_slow(&self) -> bool {
        self.campaign.engines.start_slowly()
    }

    /// Whether the tries of a case are rounds on one engine, since each new one is a slow start.
    fn has_rounds(&self, case: &Case) -> bool {
        self.is_slow() && case.needs_tries() && case.steps.len() == 1
    }

    /// A new engine, where that costs little.
    fn fresh(&self) -> Isolation {
        if self.campaign.engines.restart_slowly() { Isolation::Shared } else { Isolation::Fresh }
    }

    /// The failure on a new engine: alone, after the last few cases, or after all that its server had.
    async fn repeat(&mut self, first: &Failing, history: &[Rc<Case>]) -> Result<Option<Failing>> {
        let after = |earlier: &[Rc<Case>], times: usize| {
            let steps = earlier.iter().flat_map(|it| it.comparing_only(None).steps);
            let steps = Vec::from_iter(steps.chain(first.case.steps.clone()));
            first.case.with_steps(std::iter::repeat_n(steps, times).flatten().collect())
        };
        let recent = &history[history.len().saturating_sub(3)..];
        // The tool's own questions are not in a history, so a count of requests may need it twice.
        let mut cases = vec![after(&[], 1), after(recent, 1), after(history, 1), after(history, 2)];
        cases.dedup();
        let hides = |it: &Failing| it.seen.check == SURVIVES && first.seen.check != SURVIVES;
        for mut case in cases {
            let is_burst = case.focus() == Focus::Load && case.is_concurrent();
            if is_burst && first.seen.request.is_some() {
                let lab = &self.campaign.engines.plans[0].lab.hunt;
                self.campaign.store.borrow().state.avoid_findings(&mut case, lab, false);
            }
            let tries = if first.case.is_timed() && case.needs_tries() { TIMED_TRIES } else { 1 };
            let (mut hits, mut shown) = (0, None);
            for attempt in 0..tries {
                let is_new = attempt == 0 || !self.has_rounds(&case);
                let isolation = if is_new { self.fresh() } else { Isolation::Shared };
                let failures = self.failures_of(&case, isolation).await?;
                // Each try would cost a start. Once that crash is a finding, bursts keep clear of it.
                if is_burst && self.is_slow() && failures.iter().any(hides) {
                    return Ok(None);
                }
                let again = self.like_among(first, failures);
                (hits, shown) = (hits + u32::from(again.is_some()), again.or(shown));
                // Each crash would cost a start.
                if hits > 0 && self.is_slow() && first.seen.request.is_none() {
                    hits = tries;
                    break;
                }
            }
            if shown.is_some() {
                self.attempts = minimise::attempts(hits, tries).min(TIMED_TRIES);
                return Ok(shown);
            }
        }
        Ok(None)
    }

    /// Returns the smallest that fails and whether that is the end, or None if a finding explains it.
    async fn minimise(&mut self, sighting: &Sighting) -> Result<Option<(Failing, bool)>> {
        let (campaign, now) = (self.campaign, Instant::now());
        let is_costly = self.is_slow() && sighting.failing.case.focus() == Focus::Load;
        let limit = if is_costly { 2 * TIME_LIMIT } else { TIME_LIMIT };
        let own_end = now + limit.max(campaign.engines.start_time() * 2);
        let last = campaign.end.zip(campaign.order.budget).map(|(end, budget)| {
            match campaign.is_comparison() {
                // A comparison is cut off soon after its end, and the finding must be confirmed by then.
                true => {
                    now + (end.saturating_duration_since(now) / 4).max(GRACE.min(budget.0 / 30))
                }
                false => end.max(now) + GRACE,
            }
        });
        let end = last.map_or(own_end, |last| own_end.min(last));
        let routes = Vec::from_iter(campaign.store.borrow().state.coverage.routes.iter().cloned());
        let plainest = Some(campaign.plainest_model()).filter(|_| !self.is_slow());
        let (mut minimiser, mut fresh_tries, mut is_explained) =
            (Minimiser::new(Some(end)), 0, false);
        let test = async |best: &Failing, cut: minimise::Cut<Case>| {
            // What one request leaves behind must not stand in for another that was cut.
            let is_burst = best.case.focus() == Focus::Load && best.case.steps.len() == 1;
            let is_stateful =
                !is_burst && (best.case.steps.len() > 1 || best.seen.request.is_none());
            fresh_tries += u32::from(is_stateful);
            if fresh_tries > MOST_FRESH_TRIES {
                return Ok(Tried::Enough(best.clone()));
            }
            let isolation = if is_stateful { self.fresh() } else { Isolation::Shared };
            let Some(failing) = self.shows_somehow(best, &cut.candidate, isolation).await? else {
                return Ok(Tried::Passes);
            };
            // Most cuts of a burst pass, so only one that fails is worth a new engine.
            let may_be_left_over = is_burst && failing.seen.request.is_some();
            if may_be_left_over
                && self.shows_somehow(best, &cut.candidate, self.fresh()).await?.is_none()
            {
                return Ok(Tried::Passes);
            }
            if sighting.other_side == Some(ReplayResult::Passes)
                && self.on_other_side(&failing, isolation).await? != sighting.other_side
            {
                return Ok(Tried::Passes);
            }
            let smaller = Sighting { failing, age: 0, ..sighting.clone() };
            is_explained = campaign.store.borrow().state.explains(&smaller);
            Ok(if is_explained {
                Tried::Enough(smaller.failing)
            } else {
                Tried::Fails(smaller.failing)
            })
        };
        let start = sighting.failing.clone();
        let architecture = Some(campaign.plainest_architecture());
        let architecture =
            architecture.filter(|_| !campaign.engines.restart_slowly()).map(String::from);
        let load = &campaign.engines.plans[0].lab.hunt.load;
        let adapter_keys = [load.with_adapter.clone(), load.without_adapter.clone()];
        let simplest = Simplest {
            routes,
            model: plainest,
            architecture,
            surface: campaign.surface(),
            adapter_keys,
        };
        let best = minimiser.run(start, |best| cuts(best, simplest.clone()), test).await?;
        Ok((!is_explained).then(|| (best, !minimiser.is_out_of_time())))
    }

    /// A cut changes what is sampled and when, and the fault may show in only some tries.
    async fn shows_somehow(
        &mut self,
        like: &Failing,
        case: &Case,
        isolation: Isolation,
    ) -> Result<Option<Failing>> {
        let is_sampled = case.focus() == Focus::Api
            && like.breaks_structure()
            && case.requests().all(|it| it.is_sampled());
        let resampled = (1..3).filter(|_| is_sampled).filter_map(|seed| case.resampled(seed));
        let tries = match case.needs_tries() {
            // One round may leave behind what the next one shows, so a rate says little.
            true if self.has_rounds(case) && like.seen.request.is_some() => TIMED_TRIES,
            true => self.attempts,
            false => 1,
        };
        for (attempt, case) in
            std::iter::repeat_n(case.clone(), tries as usize).chain(resampled).enumerate()
        {
            let is_new = attempt == 0 || (case.focus() == Focus::Load && !self.has_rounds(&case));
            let isolation = if is_new { isolation } else { Isolation::Shared };
            if let Some(again) = self.shows(like, &case, isolation).await? {
                return Ok(Some(again));
            }
        }
        Ok(None)
    }

    /// The failure of this case that is like `like`.
    async fn shows(
        &mut self,
        like: &Failing,
        case: &Case,
        isolation: Isolation,
    ) -> Result<Option<Failing>> {
        let failures = self.failures_of(case, isolation).await?;
        Ok(self.like_among(like, failures))
    }

    async fn failures_of(&mut self, case: &Case, isolation: Isolation) -> Result<Vec<Failing>> {
        if !self.session.can_run(case).await? {
            return Ok(Vec::new());
        }
        Ok(self.session.run(case, isolation).await?.assessed[0].failing(case).collect())
    }

    fn like_among(&self, like: &Failing, failures: Vec<Failing>) -> Option<Failing> {
        let state = &self.campaign.store.borrow().state;
        // A history has failures of its own, which are no sign of this one.
        let is_of_history = |failing: &Failing| {
            let case = &failing.case;
            let alone =
                failing.request().filter(|it| !case.is_short() && Some(*it) != like.request());
            alone.is_some_and(|request| {
                let case = case.with_steps(vec![vec![request.clone()]]);
                let seen = crate::assess::CaseFailure { request: Some(0), ..failing.seen.clone() };
                state.explains(&Sighting::of(Failing { case, seen }))
            })
        };
        failures.into_iter().find(|it| it.is_like(like) && !is_of_history(it))
    }
}
