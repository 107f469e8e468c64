//! What one check found, trial by trial.

use std::collections::HashMap;

use indexmap::IndexMap;
use rangemap::RangeMap;
use regex::Regex;

use super::oracle::CheckOutcome;
use super::{Failure, VariantView};
use crate::record::{Exchange, Round};
use crate::scenario::built_in::STATUS_OK;
use crate::scenario::{Check, Subject};

const MAX_EXAMPLES: usize = 3;

/// What a check found in one trial. Of several outcomes, the one that is last in this list stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The check had nothing to do here, or a root cause hides it.
    #[default]
    Absent,
    Passed,
    Unobserved,
    /// Failed beside an expected failure, and `expect` need not name it.
    AlsoFailed,
    Failed,
    /// Failed in the way that `expect` describes.
    Symptom,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        self >= Self::AlsoFailed
    }
}

/// What a check's trial is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Per {
    Round,
    Repeat,
}

impl Per {
    pub fn of(check: &Check) -> Self {
        let spans_rounds = matches!(
            check.subject,
            Subject::Log { .. }
                | Subject::Service(_)
                | Subject::Resource { .. }
                | Subject::Numerics(_)
        );
        if spans_rounds || check.stat().is_some() { Self::Repeat } else { Self::Round }
    }

    /// The trial that a round belongs to.
    pub fn trial(self, round: &Round) -> usize {
        (if self == Self::Round { round.id } else { round.repeat }) as usize
    }
}

/// One entry of `fails` or `fails_any`.
struct Expected {
    pattern: Option<String>,
    regex: Option<Regex>,
    /// The pattern spells HTTP statuses, so it is matched against the status, and not the whole text.
    is_of_status: bool,
    seen: bool,
}

impl Expected {
    fn new(check: &str, pattern: Option<&str>, filled: &str) -> Self {
        let is_numeric = filled.contains(|c: char| c.is_ascii_digit())
            && filled
                .replace(r"\d", "")
                .replace(r"\b", "")
                .chars()
                .all(|c| c.is_ascii_digit() || "|().[]{}-^$".contains(c));
        let of_status = Regex::new(&format!("^(?:{filled})$"))
            .ok()
            .filter(|_| check == STATUS_OK && is_numeric)
            .filter(|regex| (100..600).any(|status: u16| regex.is_match(&status.to_string())));
        Self {
            pattern: pattern.map(str::to_owned),
            is_of_status: of_status.is_some(),
            regex: of_status.or_else(|| Regex::new(filled).ok()),
            seen: false,
        }
    }

    fn is_met_by(&self, failure: &Failure) -> bool {
        let Some(regex) = &self.regex else { return false };
        if self.is_of_status {
            return failure.status.is_some_and(|status| regex.is_match(&status.to_string()));
        }
        regex.is_match(&failure.evidence)
    }
}

pub struct Tally {
    pub name: String,
    pub per: Per,
    pub trigger: bool,
    pub is_built_in: bool,
    /// Neighbours that are alike take one entry, so memory doesn't grow with rounds.
    outcomes: RangeMap<usize, Outcome>,
    pub examples: Vec<Failure>,
    pub unobserved: Option<String>,
    /// The numbers that it saw, for people.
    pub measured: Option<String>,
    /// Each failed trial's first failure, kept only where `any_of` needs it.
    pub by_trial: Option<HashMap<usize, Failure>>,
    /// The first few outcomes that differ, by request. Those of no request have an empty name.
    pub by_request: IndexMap<String, Vec<CheckOutcome>>,
    expected: Vec<Expected>,
    /// What a failure counts as if `expect` does not describe it.
    if_unexpected: Outcome,
}

impl Tally {
    pub fn new(view: &VariantView, name: &str, per: Per) -> Self {
        let (plan, values) = (view.plan, view.record.values().cloned().unwrap_or_default());
        let symptoms = plan.expect.failure().map(|failure| failure.symptoms()).unwrap_or_default();
        let expected =
            symptoms.into_iter().filter(|(check, _)| *check == name).map(|(_, pattern)| {
                Expected::new(
                    name,
                    pattern,
                    &crate::scenario::template::escape_secrets_in_regex(
                        &values.fill(pattern.unwrap_or_default()),
                    ),
                )
            });
        Self {
            name: name.to_owned(),
            per,
            trigger: false,
            is_built_in: false,
            outcomes: RangeMap::new(),
            examples: Vec::new(),
            unobserved: None,
            measured: None,
            by_trial: None,
            by_request: IndexMap::new(),
            expected: expected.collect(),
            if_unexpected: if plan.only_lists(name) {
                Outcome::AlsoFailed
            } else {
                Outcome::Failed
            },
        }
    }

    pub fn note(&mut self, trial: usize, found: CheckOutcome) {
        self.note_for(trial, None, found);
    }

    pub fn note_for(&mut self, trial: usize, exchange: Option<&Exchange>, found: CheckOutcome) {
        let seen = self
            .by_request
            .entry(exchange.map(|it| it.name.clone()).unwrap_or_default())
            .or_default();
        if seen.len() < 2 + MAX_EXAMPLES && !seen.iter().any(|it| it.is_like(&found)) {
            seen.push(found.clone());
        }
        let outcome = match found {
            CheckOutcome::Passed => Outcome::Passed,
            CheckOutcome::Unobserved(reason) => {
                self.unobserved.get_or_insert(reason);
                Outcome::Unobserved
            }
            CheckOutcome::Failed(failure) => self.note_failure(trial, *failure),
        };
        if outcome > self.outcome(trial) {
            self.outcomes.insert(trial..trial + 1, outcome);
        }
    }

    fn note_failure(&mut self, trial: usize, failure: Failure) -> Outcome {
        let mut outcome = self.if_unexpected;
        let mut is_first_match = false;
        for expected in self.expected.iter_mut().filter(|expected| expected.is_met_by(&failure)) {
            outcome = Outcome::Symptom;
            is_first_match |= !std::mem::replace(&mut expected.seen, true);
        }
        if let Some(by_trial) = &mut self.by_trial {
            by_trial.entry(trial).or_insert_with(|| failure.clone());
        }
        if is_first_match {
            self.examples.insert(0, failure);
        } else if self.examples.iter().all(|earlier| earlier.evidence != failure.evidence) {
            self.examples.push(failure);
        }
        self.examples.truncate(MAX_EXAMPLES);
        outcome
    }

    pub fn outcome(&self, trial: usize) -> Outcome {
        self.outcomes.get(&trial).copied().unwrap_or_default()
    }

    pub fn outcome_in(&self, round: &Round) -> Outcome {
        self.outcome(self.per.trial(round))
    }

    /// The trials whose outcome is one of these, in order.
    pub fn trials_where(&self, is_wanted: impl Fn(Outcome) -> bool) -> impl Iterator<Item = usize> {
        let wanted = self.outcomes.iter().filter(move |(_, outcome)| is_wanted(**outcome));
        wanted.flat_map(|(trials, _)| trials.clone())
    }

    pub fn worst(&self) -> Outcome {
        self.outcomes.iter().map(|(_, outcome)| *outcome).max().unwrap_or_default()
    }

    /// Whether it failed with evidence that this entry of `expect` matches.
    pub fn shows(&self, pattern: Option<&str>) -> bool {
        self.expected.iter().any(|expected| expected.seen && expected.pattern.as_deref() == pattern)
    }
}
