//! What each architecture did with each feature. The field names are those of `--json`.

use std::collections::BTreeMap;

use reprolab_core::judge::Status;
use reprolab_core::scenario::built_in::{EXEC_OK, STARTS, SURVIVES};
use serde::{Deserialize, Serialize};

use crate::assess::{Assessment, Class};
use crate::case::SAME_LOGPROBS;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ArchitectureUse {
    /// By feature: the worst that came of it.
    pub features: BTreeMap<String, Cell>,
    /// The device left a part of its graph to the CPU, though nobody had asked for that.
    pub falls_back: bool,
    /// How far two wrong tokens moved the plain model's numbers, and how far rounding did.
    pub sensitivity: Option<f64>,
    pub noise: Option<f64>,
    /// Why it was not judged.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cell {
    NotJudged,
    Works,
    FallsBack,
    /// A check failed, and no finding confirms that.
    Unconfirmed,
    Wrong,
    Crashes,
}

impl Cell {
    pub(crate) fn of(side: &Assessment) -> Self {
        let faults = || side.failures.iter().filter(|it| it.class == Class::Fault);
        let has_passed = |it: &(String, _, Status)| {
            [SAME_LOGPROBS, EXEC_OK].contains(&&*it.0) && it.2 == Status::Passed
        };
        match () {
            () if faults().any(|it| [STARTS, SURVIVES, EXEC_OK].contains(&&*it.check)) => {
                Self::Crashes
            }
            () if faults().next().is_some() => Self::Wrong,
            () if side.statuses.iter().any(has_passed) => Self::Works,
            () => Self::NotJudged,
        }
    }
}

impl ArchitectureUse {
    pub(crate) fn note(&mut self, feature: &str, cell: Cell) {
        let known = self.features.entry(feature.into()).or_insert(cell);
        *known = cell.max(*known);
    }

    pub(crate) fn add(&mut self, other: Self) {
        other.features.iter().for_each(|(feature, cell)| self.note(feature, *cell));
        self.falls_back |= other.falls_back;
        (self.sensitivity, self.noise) =
            (self.sensitivity.or(other.sensitivity), self.noise.or(other.noise));
        self.reason = self.reason.take().or(other.reason);
    }

    /// Whether its numbers were compared, or it failed before that.
    pub fn is_judged(&self) -> bool {
        let is_decided = |(feature, cell): (&String, &Cell)| match cell {
            Cell::NotJudged | Cell::Unconfirmed => false,
            Cell::Works | Cell::FallsBack => feature != crate::generate::tokens::LIBRARY_CALLS,
            Cell::Wrong | Cell::Crashes => true,
        };
        self.features.iter().any(is_decided)
    }

    /// For a report. `is_listed` says whether a finding names this architecture.
    pub fn conclude(&mut self, is_listed: bool) {
        for cell in self.features.values_mut() {
            *cell = match *cell {
                Cell::Works if self.falls_back => Cell::FallsBack,
                Cell::Wrong if !is_listed => Cell::Unconfirmed,
                cell => cell,
            };
        }
        let usual =
            if self.features.is_empty() { "the hunt ended first" } else { "no case was decided" };
        self.reason = self.reason.take().or(Some(usual.into())).filter(|_| !self.is_judged());
    }
}
