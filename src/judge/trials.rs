//! Which rounds and repeats count as trials.

use std::collections::BTreeSet;

use super::tally::{Outcome, Per, Tally};
use super::{Rate, VariantView};
use crate::record::Round;
use crate::scenario::Rounds;

pub struct Trials<'a> {
    view: VariantView<'a>,
    tallies: &'a [Tally],
    /// Whether every trigger held, by round and by repeat.
    rounds: Vec<bool>,
    repeats: Vec<bool>,
    /// The steps that a trigger looks at round by round.
    triggered_steps: Steps<'a>,
}

pub type Steps<'a> = BTreeSet<Option<&'a str>>;

/// The trials in which a variant's failure could show.
pub struct FailureRate<'a> {
    /// None if the failure belongs to whole repeats.
    pub steps: Option<Steps<'a>>,
    pub rate: Rate,
    /// With failures that run unbroken to an engine's end counted once.
    pub independent: Rate,
}

impl<'a> Trials<'a> {
    pub fn new(view: &VariantView<'a>, tallies: &'a [Tally]) -> Self {
        let all = &view.record.rounds;
        let mut trials = Self {
            view: *view,
            tallies,
            rounds: vec![true; all.len()],
            repeats: vec![true; view.repeats()],
            triggered_steps: Steps::new(),
        };
        for trigger in tallies.iter().filter(|tally| tally.trigger) {
            let outcome = |round: &Round| trigger.outcomes.get(trigger.per.trial(round)).copied();
            let decided = all.iter().filter(|round| {
                trigger.per == Per::Round && outcome(round) != Some(Outcome::Absent)
            });
            let steps: Steps = decided.map(|round| round.step.as_deref()).collect();
            let held_in: BTreeSet<u32> = all
                .iter()
                .filter(|round| outcome(round) == Some(Outcome::Passed))
                .map(|round| round.repeat)
                .collect();
            // A round of another step counts if the trigger held somewhere in its repeat.
            for (round, counts) in all.iter().zip(&mut trials.rounds) {
                *counts &= if steps.contains(&round.step.as_deref()) {
                    outcome(round) == Some(Outcome::Passed)
                } else {
                    held_in.contains(&round.repeat)
                };
            }
            for (repeat, counts) in trials.repeats.iter_mut().enumerate() {
                *counts &= held_in.contains(&(repeat as u32));
            }
            trials.triggered_steps.extend(steps);
        }
        trials
    }

    fn counts(&self, per: Per) -> &[bool] {
        if per == Per::Round { &self.rounds } else { &self.repeats }
    }

    /// Failures always count; passes only where the triggers held.
    pub fn of_check(&self, tally: &Tally) -> (u64, u64) {
        let hits = tally.outcomes.iter().filter(|outcome| outcome.is_failure()).count() as u64;
        let passes =
            tally.outcomes.iter().zip(self.counts(tally.per)).filter(|(outcome, counts)| {
                **outcome == Outcome::Passed && (**counts || tally.trigger)
            });
        (hits, hits + passes.count() as u64)
    }

    /// The trials within `steps`, or the repeats.
    pub fn within(&self, steps: Option<&Steps>) -> u64 {
        let Some(steps) = steps else {
            return self.repeats.iter().filter(|counts| **counts).count() as u64;
        };
        let rounds = self.view.record.rounds.iter().zip(&self.rounds);
        rounds.filter(|(round, counts)| **counts && steps.contains(&round.step.as_deref())).count()
            as u64
    }

    /// The trials behind a pass. A bug lives in one step, so rounds of different steps don't add
    /// up.
    pub fn behind_pass(&self) -> u64 {
        let plan = self.view.plan;
        let auto = plan
            .steps
            .iter()
            .filter(|step| matches!(step.rounds(), Some(Rounds::Auto(_))))
            .map(|step| Some(step.name.as_str()));
        let count = |step: Option<&str>| self.within(Some(&Steps::from([step])));
        let work =
            plan.steps.iter().filter(|step| step.is_work()).map(|step| count(Some(&step.name)));
        let aimed_at = self.triggered_steps.iter().copied().chain(auto).map(count).min();
        aimed_at.or(work.max()).unwrap_or_else(|| self.within(None))
    }

    /// How often checks were decided `at_least`, in the steps where that happened at all.
    pub fn failure_rate(&self, at_least: Outcome) -> Option<FailureRate<'a>> {
        let shows = |per: Per, trial: usize| {
            self.tallies.iter().any(|tally| {
                !tally.trigger && tally.per == per && tally.outcomes[trial] >= at_least
            })
        };
        let rounds = &self.view.record.rounds;
        let hit = |round: &Round| shows(Per::Round, round.id as usize);
        let steps: Steps =
            rounds.iter().filter(|round| hit(round)).map(|round| round.step.as_deref()).collect();
        if steps.is_empty() {
            let hits =
                (0..self.repeats.len()).filter(|repeat| shows(Per::Repeat, *repeat)).count() as u64;
            let trials = (0..self.repeats.len())
                .filter(|repeat| self.repeats[*repeat] || shows(Per::Repeat, *repeat))
                .count() as u64;
            return (hits > 0).then(|| FailureRate {
                steps: None,
                rate: Rate::new(hits, trials),
                independent: Rate::new(hits, trials),
            });
        }
        let is_trial = |round: &&Round| {
            steps.contains(&round.step.as_deref()) && (self.rounds[round.id as usize] || hit(round))
        };
        let counted: Vec<&Round> = rounds.iter().filter(is_trial).collect();
        let trials = counted.len() as u64;
        let hits = counted.iter().filter(|round| hit(round)).count() as u64;
        // An engine that fails from some round to its end may have been broken just once. Rounds
        // with no engine, as of probes, are independent of each other.
        let by_engine = counted.chunk_by(|a, b| a.engine.is_some() && a.engine == b.engine);
        let last_failures =
            |rounds: &[&Round]| rounds.iter().rev().take_while(|it| hit(it)).count();
        let repeated =
            by_engine.map(|rounds| last_failures(rounds).saturating_sub(1) as u64).sum::<u64>();
        Some(FailureRate {
            steps: Some(steps),
            rate: Rate::new(hits, trials),
            independent: Rate::new(hits - repeated, trials - repeated),
        })
    }
}
