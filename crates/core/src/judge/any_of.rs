//! `any_of`: one tally from those of its checks.

use super::oracle::CheckOutcome;
use super::tally::{Outcome, Per, Tally};
use super::{Failure, VariantView};
use crate::scenario::{Check, Plan, Subject};

/// Round by round if all the leaves look at one step; else repeat by repeat.
pub fn combine(view: &VariantView, name: &str, check: &Check, leaves: &[Tally]) -> Tally {
    let steps: Vec<_> = check.leaves().iter().map(|leaf| step_of(view.plan, leaf)).collect();
    let share_a_step = steps.iter().all(|step| step.is_some() && *step == steps[0]);
    let mut tally = Tally::new(view, name, if share_a_step { Per::Round } else { Per::Repeat });
    let trials = if share_a_step { view.record.rounds.len() } else { view.repeats() };
    for trial in 0..trials {
        // A leaf's worst outcome within this trial, and the leaf's own trial that had it.
        let worst = |leaf: &Tally| {
            if leaf.per == tally.per {
                return (leaf.outcome(trial), trial);
            }
            let rounds = view.record.rounds.iter().filter(|round| round.repeat as usize == trial);
            rounds
                .map(|round| (leaf.outcome_in(&round), round.id as usize))
                .max()
                .unwrap_or_default()
        };
        let (outcomes, own_trials): (Vec<Outcome>, Vec<usize>) = leaves.iter().map(worst).unzip();
        if outcomes.contains(&Outcome::Passed) {
            tally.note(trial, CheckOutcome::Passed);
        } else if outcomes.iter().all(|outcome| outcome.is_failure()) {
            let failures = leaves
                .iter()
                .zip(&own_trials)
                .filter_map(|(leaf, at)| leaf.by_trial.as_ref()?.get(at));
            tally.note(trial, joined(&failures.collect::<Vec<_>>()));
        } else if outcomes.iter().any(|outcome| *outcome != Outcome::Absent) {
            let reason = leaves.iter().find_map(|leaf| leaf.unobserved.as_deref());
            let reason = reason.unwrap_or("one of its checks had nothing to look at");
            tally.note(trial, CheckOutcome::Unobserved(reason.into()));
        }
    }
    tally
}

/// The step whose rounds are a leaf's trials.
fn step_of<'a>(plan: &'a Plan, leaf: &Check) -> Option<&'a str> {
    let step = match &leaf.subject {
        _ if Per::of(leaf) == Per::Repeat => None,
        Subject::Reply { request, .. } => plan.step_of_request(request),
        Subject::Overlap(pair) => plan.step_of_request(&pair.prefill),
        _ => plan.step(leaf.step()?),
    };
    Some(&step?.name)
}

fn joined(failures: &[&Failure]) -> CheckOutcome {
    let evidence: Vec<&str> = failures.iter().map(|failure| &*failure.evidence).collect();
    let wanted: Vec<&str> =
        failures.iter().filter_map(|failure| failure.wanted.as_deref()).collect();
    CheckOutcome::Failed(Box::new(Failure {
        evidence: evidence.join("\n"),
        wanted: (!wanted.is_empty()).then(|| wanted.join(", or ")),
        ..failures.first().map(|first| (*first).clone()).unwrap_or_default()
    }))
}
