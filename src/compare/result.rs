//! What a comparison gave. The field names are those of `--json`.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use reprolab_core::judge::oracle::numerics;
use reprolab_core::judge::{Status, Verdict};
use reprolab_search::{Coverage, ReplayResult};
use serde::Serialize;

use super::Options;
use super::sides::Sides;
use crate::search::folder::Folder;
use crate::search::{Conditions, ReportedFinding, Unconfirmed};
use crate::timing::Speed;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    #[value(alias = "behavior")]
    Behaviour,
    Numerics,
    Speed,
    Memory,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Behaviour => "behaviour",
            Self::Numerics => "numerics",
            Self::Speed => "speed",
            Self::Memory => "memory",
        }
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub verdict: Verdict,
    pub baseline: String,
    pub candidate: String,
    /// The parts that the verdict rests on.
    pub compared: Vec<Part>,
    pub left_out: Vec<LeftOut>,
    pub conditions: Conditions,
    /// Only the candidate has these.
    pub new: Vec<Sorted>,
    /// New too, but only without the user's own model and flags, to which `--fixed-args` keeps the gate.
    pub elsewhere: Vec<Sorted>,
    /// New too, but `--known` accepts them.
    pub accepted: Vec<Sorted>,
    pub fixed: Vec<Sorted>,
    pub shared: Vec<Sorted>,
    /// The baseline has these, and the candidate can't be asked.
    pub untried: Vec<Sorted>,
    pub not_confirmed: Vec<Unconfirmed>,
    /// On the baseline and on the candidate, which get the same.
    pub cases: [u64; 2],
    pub coverage: Option<Coverage>,
    /// Where the candidate was built from source.
    pub changed_lines: Option<reprolab_search::ChangedLines>,
    /// Why finding no new failure is not to be trusted.
    pub doubts: Vec<String>,
    pub numerics: Measured<numerics::Figures>,
    pub speed: Measured<Speed>,
    pub memory: Measured<Memory>,
    /// The lab failed.
    pub error: Option<String>,
    pub seed: u64,
    pub started: DateTime<Utc>,
    pub output: PathBuf,
}

/// A finding of one side, after it was tried on the other.
#[derive(Serialize)]
pub struct Sorted {
    #[serde(flatten)]
    pub finding: ReportedFinding,
    pub other_side: ReplayResult,
    /// For a new one: whether it shows with the user's own model and flags.
    pub with_your_setup: Option<bool>,
    /// For a new one: the command that finds where it came.
    pub bisect: Option<String>,
}

#[derive(Serialize)]
pub struct Measured<T> {
    pub status: Status,
    /// Why it is unobserved.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub figures: Option<T>,
}

/// A part that the lab or the host can't measure.
#[derive(Serialize)]
pub struct LeftOut {
    pub part: Part,
    pub reason: &'static str,
    /// The user asked for it by name, so the verdict can't do without it.
    #[serde(skip)]
    pub blocks: bool,
}

#[derive(Serialize)]
pub struct Memory {
    pub peak: Bytes,
    /// For each request, in a long row of like ones.
    pub growth: Bytes,
    /// The candidate clearly grows faster than the baseline, whether or not that fails.
    pub grows_steadily: bool,
    /// The baseline's and the candidate's anonymous memory after each of those.
    pub by_request: [Vec<u64>; 2],
}

#[derive(Serialize)]
pub struct Bytes {
    pub status: Status,
    pub baseline_bytes: u64,
    pub candidate_bytes: u64,
    /// The most that the candidate may have.
    pub limit_bytes: u64,
}

impl<T> Measured<T> {
    pub fn unobserved(reason: impl Into<String>) -> Self {
        Self { status: Status::Unobserved, reason: Some(reason.into()), figures: None }
    }

    /// By the worst of its measures. `why` is the reason if that is open.
    pub fn by_worst(statuses: &[Status], why: &str, figures: T) -> Self {
        let status = worst(statuses);
        let reason = (status == Status::Unobserved).then(|| why.to_owned());
        Self { status, reason, figures: Some(figures) }
    }
}

fn worst(statuses: &[Status]) -> Status {
    let found = [Status::Failed, Status::Unobserved].into_iter().find(|it| statuses.contains(it));
    found.unwrap_or(Status::Passed)
}

impl Comparison {
    pub fn new([baseline, candidate]: [String; 2], seed: u64, folder: &Folder) -> Self {
        const NOT_YET: &str = "it was not measured";
        Self {
            verdict: Verdict::Inconclusive,
            baseline,
            candidate,
            compared: Vec::new(),
            left_out: Vec::new(),
            conditions: Conditions::default(),
            new: Vec::new(),
            elsewhere: Vec::new(),
            accepted: Vec::new(),
            not_confirmed: Vec::new(),
            coverage: None,
            changed_lines: None,
            fixed: Vec::new(),
            shared: Vec::new(),
            untried: Vec::new(),
            cases: [0; 2],
            doubts: Vec::new(),
            numerics: Measured::unobserved(NOT_YET),
            speed: Measured::unobserved(NOT_YET),
            memory: Measured::unobserved(NOT_YET),
            error: None,
            seed,
            started: folder.header.started,
            output: folder.path.clone(),
        }
    }

    pub(super) fn add_shared(&mut self, mut sorted: Sorted) {
        sorted.finding.known = true;
        self.shared.push(sorted);
    }

    /// Takes a failure that only the candidate has.
    pub(super) fn add_new(&mut self, mut sorted: Sorted, sides: &Sides, options: &Options) {
        let can_bisect =
            sorted.other_side == ReplayResult::Passes && !sorted.finding.text.is_empty();
        sorted.bisect = sides.bisect_line(&sorted.finding.scenario).filter(|_| can_bisect);
        if sorted.finding.known {
            self.accepted.push(sorted);
        } else if options.choices[1].has_fixed_args && sorted.with_your_setup != Some(true) {
            if sorted.with_your_setup.is_none() {
                self.doubts.push(format!(
                    "can't tell whether your setup has this: {}",
                    sorted.finding.title
                ));
            }
            self.elsewhere.push(sorted);
        } else {
            self.new.push(sorted);
            self.new.sort_by_key(|it| it.with_your_setup != Some(true));
        }
    }

    pub fn status_of(&self, part: Part) -> Status {
        match part {
            Part::Behaviour if !self.new.is_empty() => Status::Failed,
            Part::Behaviour if !self.doubts.is_empty() || self.cases.contains(&0) => {
                Status::Unobserved
            }
            Part::Behaviour => Status::Passed,
            Part::Numerics => self.numerics.status,
            Part::Speed => self.speed.status,
            Part::Memory => self.memory.status,
        }
    }

    pub fn conclude(&mut self, parts: &[Part]) {
        self.compared = parts.into();
        for LeftOut { part, reason, blocks } in &self.left_out {
            self.compared.retain(|it| it != part || *blocks);
            match part {
                Part::Numerics => self.numerics = Measured::unobserved(*reason),
                Part::Memory => self.memory = Measured::unobserved(*reason),
                Part::Behaviour | Part::Speed => {}
            }
        }
        self.left_out.retain(|it| !it.blocks);
        // A candidate that doesn't start has failed, whatever was to be compared.
        if !self.new.is_empty() && !parts.contains(&Part::Behaviour) {
            self.compared.insert(0, Part::Behaviour);
        }
        let statuses: Vec<_> = self.compared.iter().map(|part| self.status_of(*part)).collect();
        self.verdict = match worst(&statuses) {
            Status::Failed => Verdict::Regressed,
            Status::Passed if self.error.is_none() && self.doubts.is_empty() => Verdict::Clean,
            _ => Verdict::Inconclusive,
        };
    }

    pub fn exit_code(&self) -> u8 {
        let is_error = self.error.is_some() && self.verdict != Verdict::Regressed;
        if is_error { Verdict::Error } else { self.verdict }.exit_code(false)
    }
}
