//! Verdicts as data. The field names are those of `--json`.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Failure;

/// Where a run's verdicts are stored, for people and for `verify`. Judging never reads it.
pub const VERDICTS_FILE: &str = "verdicts.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Clean,
    Reproduced,
    Regressed,
    NotReproduced,
    OtherFailure,
    Error,
    Inconclusive,
    Skipped,
}

impl Verdict {
    pub fn exit_code(self, allow_skips: bool) -> u8 {
        match self {
            Self::Clean | Self::Reproduced => 0,
            Self::Skipped if allow_skips => 0,
            Self::Regressed | Self::NotReproduced | Self::OtherFailure => 1,
            Self::Error => 3,
            Self::Inconclusive | Self::Skipped => 4,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Verdicts {
    pub run_dir: PathBuf,
    /// In the order of the record's scenarios and variants.
    pub results: Vec<VariantResult>,
}

impl Verdicts {
    /// The lowest code that is not 0: a wrong verdict outranks a lab error, and that an open
    /// question.
    pub fn exit_code(&self, allow_skips: bool) -> u8 {
        self.results
            .iter()
            .map(|result| result.verdict.exit_code(allow_skips))
            .filter(|code| *code != 0)
            .min()
            .unwrap_or(0)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct VariantResult {
    pub scenario: String,
    pub variant: String,
    pub verdict: Verdict,
    pub expect: String,
    /// Why the verdict is not the hoped-for one.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub rate: Rate,
    /// With too few trials: how many would do.
    pub trials_needed: Option<u64>,
    pub runtime: Option<String>,
    /// Limits that the run went on without.
    pub unenforced_limits: Vec<String>,
    pub failed: Vec<CheckResult>,
    /// Every check that applied, the failed ones too.
    pub checks: Vec<CheckSummary>,
    /// What is odd, and changes no verdict.
    #[serde(default)]
    pub remarks: Vec<CheckResult>,
}

impl VariantResult {
    /// The failures that the verdict rests on.
    pub fn deciding_failures(&self) -> impl Iterator<Item = &CheckResult> {
        self.failed.iter().filter(|check| !check.also)
    }
}

/// How often something failed.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Rate {
    pub hits: u64,
    pub trials: u64,
    /// The exact 95% interval of the share of trials that fail.
    pub interval: [f64; 2],
}

impl Rate {
    pub fn new(hits: u64, trials: u64) -> Self {
        Self { hits, trials, interval: crate::stats::interval(hits, trials) }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // With no hit, only the interval's upper end says anything, and after few trials little.
        match (self.hits, self.trials) {
            (0, 1) => return out.write_str("0/1 (one try only)"),
            (0, trials @ 2..6) => return write!(out, "0/{trials} (few tries)"),
            _ => {}
        }
        // Rounded outwards, so that the interval never looks tighter than it is.
        let scale = if self.interval[1] < 0.05 || self.interval[0] > 0.95 { 10.0 } else { 1.0 };
        let [low, high] = self.interval.map(|share| share * 100.0 * scale);
        if self.hits == 0 {
            return write!(out, "0/{} (rate below {}%)", self.trials, high.ceil() / scale);
        }
        write!(
            out,
            "{}/{} ({}–{}%)",
            self.hits,
            self.trials,
            low.floor() / scale,
            high.ceil() / scale
        )
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct CheckResult {
    pub check: String,
    #[serde(flatten)]
    pub rate: Rate,
    /// The evidence of the first of `examples`.
    pub evidence: String,
    /// Whether `expect` names this failure.
    pub expected: bool,
    /// It failed beside an expected failure, and changed no verdict.
    #[serde(default)]
    pub also: bool,
    /// Whether its trials are repeats, and not rounds.
    #[serde(default)]
    pub per_repeat: bool,
    /// The first few, with one that matches `expect` in front.
    pub examples: Vec<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Failed,
    Unobserved,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct CheckSummary {
    pub check: String,
    /// A trigger has passed if it held at least once.
    pub status: Status,
    pub trigger: bool,
    /// For a trigger, the trials in which it did not hold.
    pub hits: u64,
    pub trials: u64,
    /// Why it is unobserved, or why a trigger did not hold.
    pub reason: Option<String>,
    /// The numbers that it compared with a bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<String>,
}
