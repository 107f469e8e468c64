//! What the runs at each revision showed, and how likely that is for a bug of unknown rate.

use statrs::function::beta::ln_beta;

use crate::cause::RunOutcome;

/// Runs that tell nothing, in a row, before a revision is given up.
const MAX_UNCLEAR: u32 = 3;
/// The chance that the scenario's `flaky` is near the bug's true rate.
const TRUST: f64 = 0.9;
/// If it is, it weighs as much as a measurement that saw this many hits.
const DECLARED_HITS: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct RunCounts {
    pub hits: u64,
    pub misses: u64,
    /// In the runs that missed.
    pub rounds: u64,
    pub skipped: bool,
    unclear: u32,
}

impl RunCounts {
    pub fn add(&mut self, outcome: RunOutcome, rounds: u64) {
        self.unclear = if outcome == RunOutcome::Unclear { self.unclear + 1 } else { 0 };
        match outcome {
            RunOutcome::Seen => self.hits += 1,
            RunOutcome::Absent => {
                self.misses += 1;
                self.rounds += rounds.max(1);
            }
            RunOutcome::Unclear => self.skipped |= self.unclear >= MAX_UNCLEAR,
            RunOutcome::Obstructed => self.skipped = true,
        }
    }

    pub fn runs(&self) -> u64 {
        self.hits + self.misses
    }
}

/// What is known beforehand, and when to stop trying.
#[derive(Clone, Copy)]
pub struct StoppingRule {
    pub confidence: f64,
    /// The scenario's own estimate of the bug's rate.
    pub flaky: Option<f64>,
}

impl StoppingRule {
    /// The passing rounds that it takes to call the failure absent.
    pub fn rounds_to_clear(self) -> u64 {
        reprolab_core::stats::rounds_to_clear(self.flaky)
    }

    /// The log of the chance of these runs at bad revisions, over all the rates that the bug may
    /// have.
    pub fn ln_likelihood(self, hits: u64, misses: u64) -> f64 {
        let under = |a: f64, b: f64| ln_beta(a + hits as f64, b + misses as f64) - ln_beta(a, b);
        // Jeffreys' prior, which favours "always" and "seldom".
        let unknown = under(0.5, 0.5);
        let Some(rate) = self.flaky else { return unknown };
        let declared = under(DECLARED_HITS, (DECLARED_HITS * (1.0 - rate) / rate).max(0.5));
        let most = unknown.max(declared);
        most + (TRUST * (declared - most).exp() + (1.0 - TRUST) * (unknown - most).exp()).ln()
    }
}

/// Where the failure came, or went.
#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    /// More than one if skipped revisions hide which it is.
    pub suspects: Vec<usize>,
    pub confidence: f64,
}
