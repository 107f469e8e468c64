//! Evaluates all of a variant's checks, in one pass over its record.

use std::collections::HashMap;

use super::assertion::Assertion;
use super::built_in::BuiltIns;
use super::oracle::delivery::Delivery;
use super::oracle::{CheckOutcome, numerics};
use super::root_causes::RootCauses;
use super::scan::{Reading, Visitor, scan};
use super::tally::{Per, Tally};
use super::{VariantView, any_of, overlap};
use crate::record::{Integrity, Observation, Round};
use crate::scenario::check::Numerics;
use crate::scenario::{Check, Subject};

pub struct Evaluated {
    /// The built-in checks, then the scenario's, then the lab's.
    pub tallies: Vec<Tally>,
    /// False if a part of the record could not be read.
    pub is_whole: bool,
}

/// Each assertion and overlap is kept with the index of its tally.
struct Evaluation<'a> {
    built_ins: BuiltIns<'a>,
    assertions: Vec<(usize, Assertion<'a>)>,
    overlaps: Vec<(usize, overlap::Watch<'a>)>,
    tallies: Vec<Tally>,
}

impl Visitor for Evaluation<'_> {
    fn reading(&mut self, index: usize, reading: Reading) {
        let (tally, assertion) = &mut self.assertions[index];
        assertion.take(reading, &mut self.tallies[*tally]);
    }

    fn request(&mut self, round: &Round, observation: &Observation, delivery: Delivery) {
        for (tally, watch) in &mut self.overlaps {
            watch.take(round, &observation.exchange, &delivery, &mut self.tallies[*tally]);
        }
        self.built_ins.judge_request(round, observation, delivery);
    }
}

impl<'a> Evaluation<'a> {
    fn add(&mut self, view: &VariantView<'a>, leaf: &'a Check, mut tally: Tally) {
        let index = self.tallies.len();
        if let Subject::Overlap(pair) = &leaf.subject {
            self.overlaps.push((index, overlap::Watch::new(view, pair)));
        } else if let Some(wanted) = leaf.numerics() {
            judge_numerics(view, wanted, &mut tally);
        } else {
            match Assertion::new(view, leaf) {
                Ok(assertion) => self.assertions.push((index, assertion)),
                Err(reason) => tally.unobserved = Some(reason),
            }
        }
        self.tallies.push(tally);
    }
}

fn judge_numerics(view: &VariantView, wanted: &Numerics, tally: &mut Tally) {
    let is_whole = |other: &VariantView| other.record.integrity == Integrity::Sealed;
    let reference = view.sibling(&wanted.variant).filter(is_whole);
    let figures = reference
        .ok_or_else(|| format!("`{}` did not run to its end", wanted.variant))
        .and_then(|reference| numerics::measure(reference.record, view.record, wanted.times));
    tally.measured = figures.as_ref().ok().map(ToString::to_string);
    // It is measured once, so it is one trial however many repeats there are.
    tally.note(0, figures.map_or_else(CheckOutcome::Unobserved, |figures| figures.judge()));
}

pub fn evaluate(view: &VariantView) -> Evaluated {
    let causes = RootCauses::of(view);
    // Under --url the lab is not what runs, so its fatal lines are nobody's. Its triggers still
    // stand.
    let applies = |(name, check): &(&String, &Check)| {
        !view.record.is_external() || check.trigger || view.plan.checks.contains_key(*name)
    };
    let checks: Vec<_> = view.plan.all_checks().filter(applies).collect();
    let mut evaluation = Evaluation {
        built_ins: BuiltIns::new(view, &causes),
        assertions: Vec::new(),
        overlaps: Vec::new(),
        tallies: Vec::new(),
    };
    for (name, check) in &checks {
        let is_any_of = matches!(check.subject, Subject::AnyOf(_));
        for leaf in check.leaves() {
            let mut tally = Tally::new(view, if is_any_of { "" } else { name }, Per::of(leaf));
            tally.by_trial = is_any_of.then(HashMap::new);
            evaluation.add(view, leaf, tally);
        }
    }
    let selectors: Vec<_> =
        evaluation.assertions.iter().map(|(_, it)| it.selector.clone()).collect();
    let is_whole = scan(view, &causes, &selectors, &mut evaluation);

    let Evaluation { built_ins, assertions, overlaps, mut tallies } = evaluation;
    for (index, assertion) in assertions {
        assertion.finish(&mut tallies[index]);
    }
    for (index, mut watch) in overlaps {
        watch.close_round(&mut tallies[index]);
    }
    let mut all = built_ins.tallies;
    for (name, check) in checks {
        let mut leaves: Vec<Tally> = tallies.drain(..check.leaves().len()).collect();
        let mut tally = match check.subject {
            Subject::AnyOf(_) => any_of::combine(view, name, check, &leaves),
            _ => leaves.remove(0),
        };
        tally.trigger = check.trigger;
        all.push(tally);
    }
    Evaluated { tallies: all, is_whole }
}
