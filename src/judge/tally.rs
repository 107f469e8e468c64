//! What one check found, trial by trial.

use std::collections::HashMap;

use regex::Regex;

use super::{Case, Failure};
use crate::record::Round;

const MAX_EXAMPLES: usize = 3;

/// Where a trial has several findings, the greatest stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// The check had nothing to do here, or a root cause hides it.
    #[default]
    Absent,
    Passed,
    Unobserved,
    Failed,
    /// Failed in the way that `expect` describes.
    Symptom,
}

impl Mark {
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

/// The finding of one predicate, or one check, on one value.
#[derive(Debug)]
pub enum Finding {
    Passed,
    Unobserved(String),
    Failed(Box<Failure>),
}

impl Finding {
    pub fn failed(evidence: impl Into<String>) -> Self {
        Self::Failed(Box::new(Failure { evidence: evidence.into(), ..Failure::default() }))
    }

    pub fn with(mut self, add: impl FnOnce(&mut Failure)) -> Self {
        if let Self::Failed(failure) = &mut self {
            add(failure);
        }
        self
    }

    /// The worse of the two; the first, if they are alike.
    pub fn and(self, next: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Failed(_) => self,
            Self::Passed => next(),
            Self::Unobserved(_) => {
                Some(next()).filter(|next| matches!(next, Self::Failed(_))).unwrap_or(self)
            }
        }
    }

    pub fn in_round(self, case: &Case, round: &Round, request: Option<(&str, u32)>) -> Self {
        self.with(|failure| {
            let plan = case.plan();
            let repeat = (plan.repeat > 1).then(|| format!("repeat {}", round.repeat + 1));
            let step =
                round.step.as_ref().map(|step| format!("step {step}, round {}", round.index + 1));
            let request = request.map(|(name, copy)| match plan.request(name) {
                Some(request) if request.copies() > 1 || copy > 0 => {
                    format!("request {name} (copy {})", copy + 1)
                }
                _ => format!("request {name}"),
            });
            failure.place =
                [repeat, step, request].into_iter().flatten().collect::<Vec<_>>().join(", ");
            failure.round = Some(round.id);
            failure.at.get_or_insert(round.ended);
        })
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
    pub marks: Vec<Mark>,
    pub examples: Vec<Failure>,
    pub unobserved: Option<String>,
    /// Each failed trial's first failure, kept only where `any_of` needs it.
    pub by_trial: Option<HashMap<usize, Failure>>,
    expected: Vec<Expected>,
}

impl Tally {
    pub fn new(case: &Case, name: &str, per: Per) -> Self {
        let values =
            case.record().scopes.first().map(|scope| scope.values.clone()).unwrap_or_default();
        let symptoms =
            case.plan().expect.failure().map(|failure| failure.symptoms()).unwrap_or_default();
        let expected =
            symptoms.into_iter().filter(|(check, _)| *check == name).map(|(_, pattern)| Expected {
                pattern: pattern.map(str::to_owned),
                regex: Regex::new(&values.fill(pattern.unwrap_or_default())).ok(),
                seen: false,
            });
        let trials = if per == Per::Round { case.record().rounds.len() } else { case.repeats() };
        Self {
            name: name.to_owned(),
            per,
            trigger: false,
            marks: vec![Mark::Absent; trials],
            examples: Vec::new(),
            unobserved: None,
            by_trial: None,
            expected: expected.collect(),
        }
    }

    pub fn note(&mut self, trial: usize, finding: Finding) {
        let mark = match finding {
            Finding::Passed => Mark::Passed,
            Finding::Unobserved(reason) => {
                self.unobserved.get_or_insert(reason);
                Mark::Unobserved
            }
            Finding::Failed(failure) => self.note_failure(trial, *failure),
        };
        if let Some(slot) = self.marks.get_mut(trial) {
            *slot = mark.max(*slot);
        }
    }

    fn note_failure(&mut self, trial: usize, failure: Failure) -> Mark {
        let (mut mark, mut is_first_match) = (Mark::Failed, false);
        for expected in &mut self.expected {
            if expected.regex.as_ref().is_some_and(|regex| regex.is_match(&failure.evidence)) {
                mark = Mark::Symptom;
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
        mark
    }

    pub fn worst(&self) -> Mark {
        self.marks.iter().copied().max().unwrap_or_default()
    }

    /// Whether it failed with evidence that this entry of `expect` matches.
    pub fn shows(&self, pattern: Option<&str>) -> bool {
        self.worst() == Mark::Symptom
            && self
                .expected
                .iter()
                .any(|expected| expected.seen && expected.pattern.as_deref() == pattern)
    }
}
