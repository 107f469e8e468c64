//! Varies a case that has reached a changed line.

use reprolab_core::dialect::translate::GENERATING;

use super::{Generator, plain};
use crate::case::{Case, CaseRequest, Relation};

pub fn mutated(generator: &mut Generator, case: &Case) -> Option<Case> {
    let index = generator.rng.usize(..case.requests().count().max(1));
    let mut request =
        case.requests().nth(index).filter(|it| GENERATING.contains(&&*it.path))?.clone();
    request.relation.take_if(|it| *it != Relation::Whole);
    for _ in 0..generator.rng.u32(1..3) {
        match generator.rng.u32(0..6) {
            0 => request.path = generator.pick(&generator.capabilities.routes),
            1 if request.relation.is_none() => {
                request.set("stream", *request.get("stream") != true)
            }
            2 if request.body.contains_key("max_tokens") => {
                request.set("max_tokens", generator.pick(&[1, 2, 5, 16, 40]))
            }
            _ => {
                let (key, value) = plain::next_option(generator)?;
                request.set(&key, value);
            }
        }
    }
    let is_usable = |it: &CaseRequest| GENERATING.contains(&&*it.path) && it.can_be_sent();
    is_usable(&request).then(|| case.replacing(index, Some(request)))
}
