//! Which rounds and repeats count as trials.

use std::collections::{BTreeMap, BTreeSet};

use super::tally::{Mark, Per, Tally};
use super::{Case, Rate};
use crate::record::Round;
use crate::scenario::Rounds;

pub struct Trials<'a> {
    case: Case<'a>,
    tallies: &'a [Tally],
    /// Whether every trigger held, by round and by repeat.
    rounds: Vec<bool>,
    repeats: Vec<bool>,
    /// The steps that a trigger looks at round by round.
    triggered_steps: Steps<'a>,
}

pub type Steps<'a> = BTreeSet<Option<&'a str>>;

/// The trials in which a variant's failure could show.
pub struct Showing<'a> {
    /// None if the failure belongs to whole repeats.
    pub steps: Option<Steps<'a>>,
    pub rate: Rate,
    /// With failures that run unbroken to an engine's end counted once.
    pub independent: Rate,
}

impl<'a> Trials<'a> {
    pub fn new(case: &Case<'a>, tallies: &'a [Tally]) -> Self {
        let all = &case.record().rounds;
        let mut trials = Self {
            case: *case,
            tallies,
            rounds: vec![true; all.len()],
            repeats: vec![true; case.repeats()],
            triggered_steps: Steps::new(),
        };
        for trigger in tallies.iter().filter(|tally| tally.trigger) {
            let mark = |round: &Round| {
                trigger
                    .marks
                    .get(if trigger.per == Per::Round { round.id } else { round.repeat } as usize)
                    .copied()
            };
            let marked = all
                .iter()
                .filter(|round| trigger.per == Per::Round && mark(round) != Some(Mark::Absent));
            let steps: Steps = marked.map(|round| round.step.as_deref()).collect();
            let held_in: BTreeSet<u32> = all
                .iter()
                .filter(|round| mark(round) == Some(Mark::Passed))
                .map(|round| round.repeat)
                .collect();
            // A round of another step counts if the trigger held somewhere in its repeat.
            for (round, counts) in all.iter().zip(&mut trials.rounds) {
                *counts &= if steps.contains(&round.step.as_deref()) {
                    mark(round) == Some(Mark::Passed)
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
        let hits = tally.marks.iter().filter(|mark| mark.is_failure()).count() as u64;
        let passes = tally
            .marks
            .iter()
            .zip(self.counts(tally.per))
            .filter(|(mark, counts)| **mark == Mark::Passed && (**counts || tally.trigger));
        (hits, hits + passes.count() as u64)
    }

    /// The trials within `steps`, or the repeats.
    pub fn within(&self, steps: Option<&Steps>) -> u64 {
        let Some(steps) = steps else {
            return self.repeats.iter().filter(|counts| **counts).count() as u64;
        };
        let rounds = self.case.record().rounds.iter().zip(&self.rounds);
        rounds.filter(|(round, counts)| **counts && steps.contains(&round.step.as_deref())).count()
            as u64
    }

    /// The trials behind a pass. A bug lives in one step, so rounds of different steps don't add up.
    pub fn behind_pass(&self) -> u64 {
        let plan = self.case.plan();
        let auto = plan
            .steps
            .iter()
            .filter(|step| matches!(step.rounds, Some(Rounds::Auto(_))))
            .map(|step| Some(step.name.as_str()));
        let count = |step: Option<&str>| self.within(Some(&Steps::from([step])));
        let work =
            plan.steps.iter().filter(|step| step.is_work()).map(|step| count(Some(&step.name)));
        let aimed_at = self.triggered_steps.iter().copied().chain(auto).map(count).min();
        aimed_at.or(work.max()).unwrap_or_else(|| self.within(None))
    }

    /// How often checks were marked `at_least`, in the steps where that happened at all.
    pub fn showing(&self, at_least: Mark) -> Option<Showing<'a>> {
        let shows = |per: Per, trial: usize| {
            self.tallies
                .iter()
                .any(|tally| !tally.trigger && tally.per == per && tally.marks[trial] >= at_least)
        };
        let rounds = &self.case.record().rounds;
        let hit = |round: &Round| shows(Per::Round, round.id as usize);
        let steps: Steps =
            rounds.iter().filter(|round| hit(round)).map(|round| round.step.as_deref()).collect();
        if steps.is_empty() {
            let hits =
                (0..self.repeats.len()).filter(|repeat| shows(Per::Repeat, *repeat)).count() as u64;
            let trials = (0..self.repeats.len())
                .filter(|repeat| self.repeats[*repeat] || shows(Per::Repeat, *repeat))
                .count() as u64;
            return (hits > 0).then(|| Showing {
                steps: None,
                rate: Rate::new(hits, trials),
                independent: Rate::new(hits, trials),
            });
        }
        // Probes and failed starts share no engine, so each is a life of its own.
        let mut lives: BTreeMap<Result<u32, u32>, Vec<bool>> = BTreeMap::new();
        for round in rounds.iter().filter(|round| {
            steps.contains(&round.step.as_deref()) && (self.rounds[round.id as usize] || hit(round))
        }) {
            lives.entry(round.engine.ok_or(round.id)).or_default().push(hit(round));
        }
        let hits = lives.values().flatten().filter(|hit| **hit).count() as u64;
        let trials = lives.values().map(Vec::len).sum::<usize>() as u64;
        let echoes = lives
            .values()
            .map(|life| life.iter().rev().take_while(|hit| **hit).count().saturating_sub(1))
            .sum::<usize>() as u64;
        Some(Showing {
            steps: Some(steps),
            rate: Rate::new(hits, trials),
            independent: Rate::new(hits - echoes, trials - echoes),
        })
    }
}
