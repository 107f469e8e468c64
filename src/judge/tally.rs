//! What one check found, trial by trial.

use std::collections::HashMap;

use regex::Regex;

use super::oracle::Finding;
use super::{Failure, VariantView};
use crate::record::Round;
use crate::scenario::{Check, Subject};

const MAX_EXAMPLES: usize = 3;

/// What a check found in one trial. Of several findings, the one that is last in this list stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The check had nothing to do here, or a root cause hides it.
    #[default]
    Absent,
    Passed,
    Unobserved,
    Failed,
    /// Failed in the way that `expect` describes.
    Symptom,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        self >= Self::Failed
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
        let spans_rounds = matches!(check.subject, Subject::Log { .. } | Subject::Resource { .. });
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
    seen: bool,
}

pub struct Tally {
    pub name: String,
    pub per: Per,
    pub trigger: bool,
    pub outcomes: Vec<Outcome>,
    pub examples: Vec<Failure>,
    pub unobserved: Option<String>,
    /// Each failed trial's first failure, kept only where `any_of` needs it.
    pub by_trial: Option<HashMap<usize, Failure>>,
    expected: Vec<Expected>,
}

impl Tally {
    pub fn new(view: &VariantView, name: &str, per: Per) -> Self {
        let values = view.record.values().cloned().unwrap_or_default();
        let symptoms =
            view.plan.expect.failure().map(|failure| failure.symptoms()).unwrap_or_default();
        let expected =
            symptoms.into_iter().filter(|(check, _)| *check == name).map(|(_, pattern)| Expected {
                pattern: pattern.map(str::to_owned),
                regex: Regex::new(&values.fill(pattern.unwrap_or_default())).ok(),
                seen: false,
            });
        let trials = if per == Per::Round { view.record.rounds.len() } else { view.repeats() };
        Self {
            name: name.to_owned(),
            per,
            trigger: false,
            outcomes: vec![Outcome::Absent; trials],
            examples: Vec::new(),
            unobserved: None,
            by_trial: None,
            expected: expected.collect(),
        }
    }

    pub fn note(&mut self, trial: usize, finding: Finding) {
        let outcome = match finding {
            Finding::Passed => Outcome::Passed,
            Finding::Unobserved(reason) => {
                self.unobserved.get_or_insert(reason);
                Outcome::Unobserved
            }
            Finding::Failed(failure) => self.note_failure(trial, *failure),
        };
        if let Some(slot) = self.outcomes.get_mut(trial) {
            *slot = outcome.max(*slot);
        }
    }

    fn note_failure(&mut self, trial: usize, failure: Failure) -> Outcome {
        let (mut outcome, mut is_first_match) = (Outcome::Failed, false);
        for expected in &mut self.expected {
            if expected.regex.as_ref().is_some_and(|regex| regex.is_match(&failure.evidence)) {
                outcome = Outcome::Symptom;
                is_first_match |= !std::mem::replace(&mut expected.seen, true);
            }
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

    pub fn worst(&self) -> Outcome {
        self.outcomes.iter().copied().max().unwrap_or_default()
    }

    /// Whether it failed with evidence that this entry of `expect` matches.
    pub fn shows(&self, pattern: Option<&str>) -> bool {
        self.worst() == Outcome::Symptom
            && self
                .expected
                .iter()
                .any(|expected| expected.seen && expected.pattern.as_deref() == pattern)
    }
}
