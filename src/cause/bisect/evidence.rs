//! What the runs at each revision showed, and how likely that is for a bug of unknown rate.

use statrs::function::beta::ln_beta;

use crate::cause::Sighting;

/// Runs that tell nothing, in a row, before a revision is given up.
const MAX_UNCLEAR: u32 = 3;
/// Jeffreys' prior for the share of runs that show the bug. It favours "always" and "seldom".
const PRIOR: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub hits: u64,
    pub misses: u64,
    /// In the runs that missed.
    pub rounds: u64,
    pub skipped: bool,
    unclear: u32,
}

impl Tally {
    pub fn add(&mut self, sighting: Sighting, rounds: u64) {
        self.unclear = if sighting == Sighting::Unclear { self.unclear + 1 } else { 0 };
        match sighting {
            Sighting::Seen => self.hits += 1,
            Sighting::Absent => {
                self.misses += 1;
                self.rounds += rounds.max(1);
            }
            Sighting::Unclear => self.skipped |= self.unclear >= MAX_UNCLEAR,
            Sighting::Obstructed => self.skipped = true,
        }
    }

    pub fn runs(&self) -> u64 {
        self.hits + self.misses
    }
}

/// When to stop trying.
#[derive(Clone, Copy)]
pub struct Standard {
    pub confidence: f64,
    /// The passing rounds that it takes to call the failure absent.
    pub rounds_to_clear: u64,
}

/// The log of the chance of these runs at bad revisions, over all rates, up to a constant.
pub fn ln_likelihood(hits: u64, misses: u64) -> f64 {
    ln_beta(PRIOR + hits as f64, PRIOR + misses as f64)
}

/// The chance that the next run at a bad revision shows the bug.
pub fn expected_rate(hits: u64, misses: u64) -> f64 {
    (PRIOR + hits as f64) / (2.0 * PRIOR + (hits + misses) as f64)
}

/// Where the failure came, or went.
#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    /// More than one if skipped revisions hide which it is.
    pub suspects: Vec<usize>,
    pub confidence: f64,
}
