//! Which rounds and repeats count as trials.

use std::collections::{BTreeMap, BTreeSet};

use rangemap::RangeSet;

use super::tally::{Outcome, Per, Tally};
use super::{Rate, VariantView};
use crate::record::Round;
use crate::scenario::Rounds;

pub struct Trials<'a> {
    view: VariantView<'a>,
    tallies: &'a [Tally],
    /// The rounds and the repeats in which some trigger did not hold.
    void_rounds: RangeSet<usize>,
    void_repeats: RangeSet<usize>,
    /// By step: the rounds that count.
    rounds_of_steps: BTreeMap<Option<String>, u64>,
    /// The steps that a trigger looks at round by round.
    triggered_steps: Steps,
}

pub type Steps = BTreeSet<Option<String>>;

/// The trials in which a failure could show.
pub struct FailureRate {
    /// None if the failure belongs to whole repeats.
    pub steps: Option<Steps>,
    pub rate: Rate,
    /// With failures that run unbroken to an engine's end counted once.
    pub independent: Rate,
}

impl<'a> Trials<'a> {
    pub fn new(view: &VariantView<'a>, tallies: &'a [Tally]) -> Self {
        let mut trials = Self {
            view: *view,
            tallies,
            void_rounds: RangeSet::new(),
            void_repeats: RangeSet::new(),
            rounds_of_steps: BTreeMap::new(),
            triggered_steps: Steps::new(),
        };
        tallies.iter().filter(|tally| tally.trigger).for_each(|trigger| trials.apply(trigger));
        for round in view.record.rounds.iter() {
            if trials.counts(Per::Round, round.id as usize) {
                *trials.rounds_of_steps.entry(round.step.clone()).or_default() += 1;
            }
        }
        trials
    }

    fn apply(&mut self, trigger: &Tally) {
        let rounds = &self.view.record.rounds;
        let (mut steps, mut held_in) = (Steps::new(), BTreeSet::new());
        for round in rounds.iter() {
            if trigger.per == Per::Round && trigger.outcome_in(&round) != Outcome::Absent {
                steps.insert(round.step.clone());
            }
            if trigger.outcome_in(&round) == Outcome::Passed {
                held_in.insert(round.repeat as usize);
            }
        }
        for round in rounds.iter() {
            // A round of another step counts if the trigger held somewhere in its repeat.
            let counts = if steps.contains(&round.step) {
                trigger.outcome_in(&round) == Outcome::Passed
            } else {
                held_in.contains(&(round.repeat as usize))
            };
            if !counts {
                self.void_rounds.insert(round.id as usize..round.id as usize + 1);
            }
        }
        let void = (0..self.view.repeats()).filter(|repeat| !held_in.contains(repeat));
        self.void_repeats.extend(void.map(|repeat| repeat..repeat + 1));
        self.triggered_steps.extend(steps);
    }

    fn counts(&self, per: Per, trial: usize) -> bool {
        !(if per == Per::Round { &self.void_rounds } else { &self.void_repeats }).contains(&trial)
    }

    /// A failed check is counted as the verdict is, so that the two agree. Otherwise passes count,
    /// where the triggers held.
    pub fn of_check(&self, tally: &Tally) -> Rate {
        if !tally.trigger && tally.worst().is_failure() {
            return self.rate_of(&[tally], tally.worst()).map_or(Rate::new(0, 0), |it| it.rate);
        }
        let hits = tally.trials_where(Outcome::is_failure).count() as u64;
        let passes = tally.trials_where(|outcome| outcome == Outcome::Passed);
        let passes = passes.filter(|trial| tally.trigger || self.counts(tally.per, *trial));
        Rate::new(hits, hits + passes.count() as u64)
    }

    /// The trials within `steps`, or the repeats.
    pub fn within(&self, steps: Option<&Steps>) -> u64 {
        match steps {
            Some(steps) => steps.iter().filter_map(|step| self.rounds_of_steps.get(step)).sum(),
            None => {
                (0..self.view.repeats()).filter(|it| self.counts(Per::Repeat, *it)).count() as u64
            }
        }
    }

    /// The trials behind a pass. A bug lives in one step, so rounds of different steps don't add
    /// up.
    pub fn behind_pass(&self) -> u64 {
        let steps = &self.view.plan.steps;
        let auto = steps.iter().filter(|step| matches!(step.rounds(), Some(Rounds::Auto(_))));
        let count = |step: Option<String>| self.within(Some(&Steps::from([step])));
        let work = steps.iter().filter(|step| step.is_work()).map(|step| Some(step.name.clone()));
        let aimed_at = auto.map(|step| Some(step.name.clone())).chain(self.triggered_steps.clone());
        aimed_at.map(count).min().or(work.map(count).max()).unwrap_or_else(|| self.within(None))
    }

    /// How often checks were decided `at_least`, in the steps where that happened at all.
    pub fn failure_rate(&self, at_least: Outcome) -> Option<FailureRate> {
        let decides = |tally: &&Tally| !tally.trigger && !self.view.is_remark(tally);
        self.rate_of(&self.tallies.iter().filter(decides).collect::<Vec<_>>(), at_least)
    }

    fn rate_of(&self, tallies: &[&Tally], at_least: Outcome) -> Option<FailureRate> {
        let tallies: Vec<_> = tallies.iter().filter(|tally| tally.worst() >= at_least).collect();
        let shows = |per: Per, trial: usize| {
            tallies.iter().any(|tally| tally.per == per && tally.outcome(trial) >= at_least)
        };
        if tallies.iter().all(|tally| tally.per == Per::Repeat) {
            let repeats = || 0..self.view.repeats();
            let hits = repeats().filter(|repeat| shows(Per::Repeat, *repeat)).count();
            let is_trial = |it: &usize| self.counts(Per::Repeat, *it) || shows(Per::Repeat, *it);
            let rate = Rate::new(hits as u64, repeats().filter(is_trial).count() as u64);
            return (hits > 0).then_some(FailureRate { steps: None, rate, independent: rate });
        }
        let rounds = &self.view.record.rounds;
        let is_hit = |round: &Round| shows(Per::Round, round.id as usize);
        let mut steps = Steps::new();
        steps.extend(rounds.iter().filter(|round| is_hit(round)).map(|round| round.step.clone()));
        let is_trial = |round: &Round| {
            steps.contains(&round.step)
                && (self.counts(Per::Round, round.id as usize) || is_hit(round))
        };
        // An engine that fails from some round to its end may have been broken just once. Rounds
        // with no engine, as of probes, are independent of each other.
        let (mut hits, mut trials, mut repeated) = (0, 0, 0);
        let (mut engine, mut streak) = (None, 0u64);
        for round in rounds.iter().filter(|round| is_trial(round)) {
            if round.engine.is_none() || round.engine != engine {
                repeated += std::mem::take(&mut streak).saturating_sub(1);
            }
            engine = round.engine;
            streak = if is_hit(&round) { streak + 1 } else { 0 };
            hits += u64::from(is_hit(&round));
            trials += 1;
        }
        repeated += streak.saturating_sub(1);
        Some(FailureRate {
            steps: Some(steps),
            rate: Rate::new(hits, trials),
            independent: Rate::new(hits - repeated, trials - repeated),
        })
    }
}
