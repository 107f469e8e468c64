//! One pass over a variant's record, which gives each check the values of its subject.

pub mod fatal_lines;
pub mod lines;
mod log;
mod resources;

use std::rc::Rc;

use super::VariantView;
use super::oracle::delivery::Delivery;
use super::oracle::select::{Selected, Selector};
use super::root_causes::RootCauses;
use crate::record::{KeptFile, Observation, Round};
use crate::scenario::{Check, Subject, service};

/// A subject's values at one place in the record.
pub struct Reading<'a> {
    /// For a log, the round of its first matching line. For a resource, the last round.
    pub round: &'a Round,
    pub observation: Option<&'a Observation>,
    pub selected: Selected,
}

pub trait Visitor {
    /// `selector` is an index into the selectors.
    fn reading(&mut self, selector: usize, reading: Reading);

    /// Every request, failed ones too.
    fn request(&mut self, _: &Round, _: &Observation, _: Delivery) {}
}

/// Returns false if a part of the record could not be read.
pub fn scan(
    view: &VariantView,
    causes: &RootCauses,
    selectors: &[Selector],
    visitor: &mut impl Visitor,
) -> bool {
    probes(view, causes, selectors, visitor);
    services(view, selectors, visitor);
    left_out(view, selectors, visitor);
    resources::scan(view, selectors, visitor);
    log::scan(view, selectors, visitor);

    let mut is_whole = true;
    let is_readable = view.record.each_exchange(|round, exchange| {
        let request = view.plan.request(&exchange.name);
        let Some((request, observation)) = request.zip(view.record.observation(exchange)) else {
            is_whole = false;
            return;
        };
        let delivery = causes.delivery(round.id, request, &observation);
        let is_sound = matches!(delivery, Delivery::Sound);
        visitor.request(round, &observation, delivery);
        for (index, selector) in selectors.iter().enumerate() {
            if is_sound && selector.check.looks_at_reply(&exchange.name) {
                let selected = selector.in_reply(request, &observation);
                visitor
                    .reading(index, Reading { round, observation: Some(&observation), selected });
            }
        }
    });
    is_whole && is_readable
}

fn probes(
    view: &VariantView,
    causes: &RootCauses,
    selectors: &[Selector],
    visitor: &mut impl Visitor,
) {
    for exec in view.record.execs.iter() {
        let was_cut_short = exec.exit.is_none() || causes.explain(&exec);
        let Some(round) = view.round(exec.round).filter(|_| !was_cut_short) else { continue };
        for (index, selector) in selectors.iter().enumerate() {
            if let Subject::Probe { step, .. } = &selector.check.subject
                && round.step.as_ref() == Some(step)
            {
                let selected = selector.in_probe(&exec, |extent| view.record.bytes(extent));
                visitor.reading(index, Reading { round: &round, observation: None, selected });
            }
        }
    }
}

fn services(view: &VariantView, selectors: &[Selector], visitor: &mut impl Visitor) {
    for (index, selector) in selectors.iter().enumerate() {
        let Subject::Service(name) = &selector.check.subject else { continue };
        for Span { last, .. } in spans(view, &selector.check) {
            let is_its =
                |it: &&KeptFile| it.repeat == last.repeat && it.name == service::log_name(name);
            let log = view.record.kept.iter().find(is_its).filter(|it| !it.is_cut);
            let selected = (log.and_then(|it| view.record.bytes(it.content)))
                .map(|bytes| selector.in_text(&String::from_utf8_lossy(&bytes)))
                .ok_or_else(|| "its output is not whole in the record".into());
            visitor.reading(index, Reading { round: &last, observation: None, selected });
        }
    }
}

/// What was not sent or run for want of a saved value leaves its checks open.
fn left_out(view: &VariantView, selectors: &[Selector], visitor: &mut impl Visitor) {
    for left in &view.record.left_out {
        let Some(round) = view.round(left.round) else { continue };
        for (index, Selector { check, .. }) in selectors.iter().enumerate() {
            let is_of_probe =
                matches!(check.subject, Subject::Probe { .. }) && looks_at(check, &round);
            if left.request.as_ref().map_or(is_of_probe, |name| check.looks_at_reply(name)) {
                visitor.reading(
                    index,
                    Reading { round: &round, observation: None, selected: Err(left.to_string()) },
                );
            }
        }
    }
}

fn looks_at(check: &Check, round: &Round) -> bool {
    check.step().is_none() || check.step() == round.step.as_deref()
}

/// The rounds of one repeat that a check of the log or of a resource looks at.
struct Span {
    first: Rc<Round>,
    last: Rc<Round>,
}

fn spans(view: &VariantView, check: &Check) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for round in view.record.rounds.iter().filter(|round| looks_at(check, round)) {
        match spans.last_mut().filter(|span| span.first.repeat == round.repeat) {
            Some(span) => span.last = round,
            None => spans.push(Span { first: round.clone(), last: round }),
        }
    }
    spans
}
