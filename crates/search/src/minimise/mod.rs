//! The one minimiser: it takes the first cut that keeps a failure, until no cut does.
//!
//! A list of cuts is ordered boldest first, and that order defines what "simpler" means.

pub mod scenario;

pub(crate) mod architectures;
pub(crate) mod case;
mod scripted;

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use reprolab_core::stats::trials_to_rule_out;
use reprolab_core::util::digest;
use serde::Serialize;

/// A simpler candidate.
pub struct Cut<C> {
    pub candidate: C,
    /// For progress lines.
    pub label: String,
    pub removes: Removed,
}

pub type Cuts<'a, C> = Box<dyn Iterator<Item = Cut<C>> + 'a>;

impl<C> From<C> for Cut<C> {
    fn from(candidate: C) -> Self {
        Self { candidate, label: String::new(), removes: Removed::default() }
    }
}

/// What a cut takes away. If a cut lost the failure, one that takes at least as much is skipped.
#[derive(Clone, Default)]
pub struct Removed {
    /// By names that outlast other cuts. With none, the cut is compared with no other.
    pub parts: BTreeSet<String>,
    /// What it leaves of a number.
    pub leaves: u64,
}

impl Removed {
    fn includes(&self, other: &Self) -> bool {
        !other.parts.is_empty()
            && self.parts.is_superset(&other.parts)
            && self.leaves <= other.leaves
    }
}

/// What came of trying a cut.
pub enum Tried<B> {
    Fails(B),
    /// It fails, and no further cut is wanted.
    Enough(B),
    Passes,
}

pub struct Minimiser {
    deadline: Option<Instant>,
    /// Digests of the candidates that were tried.
    tried: HashSet<String>,
}

impl Minimiser {
    pub fn new(deadline: Option<Instant>) -> Self {
        Self { deadline, tried: HashSet::new() }
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Returns the simplest that was seen to fail. No candidate is tried twice, even in a later call.
    pub async fn run<B, C: Serialize>(
        &mut self,
        mut best: B,
        cuts: impl for<'a> Fn(&'a B) -> Cuts<'a, C>,
        mut test: impl AsyncFnMut(&B, Cut<C>) -> Result<Tried<B>>,
    ) -> Result<B> {
        let mut too_much: Vec<Removed> = Vec::new();
        loop {
            let mut simpler = None;
            for cut in cuts(&best) {
                if self.is_out_of_time() {
                    break;
                } else if too_much.iter().any(|lost| cut.removes.includes(lost))
                    || !self.tried.insert(digest::of_json(&cut.candidate))
                {
                    continue;
                }
                let removes = cut.removes.clone();
                match test(&best, cut).await? {
                    Tried::Enough(last) => return Ok(last),
                    Tried::Fails(next) => {
                        simpler = Some(next);
                        break;
                    }
                    Tried::Passes => too_much.push(removes),
                }
            }
            match simpler {
                Some(next) => best = next,
                None => return Ok(best),
            }
        }
    }
}

/// All of a list, then its halves, its quarters and so on down to single items.
pub fn chunks(length: usize) -> impl Iterator<Item = Range<usize>> {
    let sizes = std::iter::successors((length > 0).then_some(length), |size| {
        (*size > 1).then(|| size.div_ceil(2))
    });
    sizes.flat_map(move |size| (0..length).step_by(size).map(move |at| at..length.min(at + size)))
}

/// How often a candidate is tried, if the failure showed in `hits` of `tries`.
pub fn attempts(hits: u32, tries: u32) -> u32 {
    const MOST: u32 = 60;
    // One more miss is assumed, since a few tries often overstate a rate.
    let rate = f64::from(hits) / f64::from(tries + 1);
    if hits == tries { 1 } else { trials_to_rule_out(rate).min(MOST) }
}
