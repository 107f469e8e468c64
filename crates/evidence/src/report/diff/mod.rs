//! What differs between two runs, or two variants. The field names are those of `diff --json`.

mod change;
mod logs;
mod replies;
mod terminal;

use std::cell::OnceCell;
use std::path::PathBuf;

use reprolab_core::judge::{self, Status, VariantResult, Verdict, Verdicts};
use reprolab_core::record::{Integrity, Record, ScenarioRecord, VariantRecord};
use reprolab_core::scenario::{Plan, Scenario};
use serde::Serialize;

pub use change::{Change, Marked};
pub use logs::LogDiff;
pub use replies::RepliesDiff;

use super::facts::{self, Facts};

/// How many entries of each list are shown, unless the user says otherwise.
pub const DEFAULT_LIMIT: usize = 20;

#[derive(Serialize)]
pub struct Diff {
    pub before: PathBuf,
    pub after: PathBuf,
    pub pairs: Vec<Pair>,
    /// Variants with nothing to compare them with, as `scenario / variant`.
    pub only_before: Vec<String>,
    pub only_after: Vec<String>,
    #[serde(skip)]
    limit: usize,
}

#[derive(Serialize)]
pub struct Pair {
    pub before: Side,
    pub after: Side,
    /// Whether the verdict, or the set of failed checks, differs.
    pub outcome_changed: bool,
    /// Why the comparison may not be the whole story.
    pub caveats: Vec<String>,
    pub checks: Vec<Change>,
    pub build: Vec<Change>,
    pub flags: Vec<Change>,
    pub host: Vec<Change>,
    pub workload: Vec<Change>,
    pub replies: RepliesDiff,
    pub log: LogDiff,
    #[serde(skip)]
    any_checked: bool,
}

#[derive(Serialize)]
pub struct Side {
    pub scenario: String,
    pub variant: String,
    pub verdict: Verdict,
}

/// A variant of a judged run. Its files are not read until it is opened.
#[derive(Clone, Copy)]
pub struct Variant<'a> {
    pub run: &'a Record,
    pub scenario: &'a ScenarioRecord,
    index: usize,
    pub result: &'a VariantResult,
}

impl<'a> Variant<'a> {
    pub fn all(run: &'a Record, verdicts: &'a Verdicts) -> Vec<Self> {
        let places = run.scenarios.iter().flat_map(|scenario| {
            (0..scenario.variant_dirs.len()).map(move |index| (scenario, index))
        });
        let variant = |((scenario, index), result)| Self { run, scenario, index, result };
        places.zip(&verdicts.results).map(variant).collect()
    }

    pub fn plan(&self) -> &'a Plan {
        &self.scenario.scenario.variants[self.index]
    }

    pub fn title(&self) -> String {
        format!("{} / {}", self.result.scenario, self.result.variant)
    }

    pub fn dir(&self) -> &'a std::path::Path {
        &self.scenario.variant_dirs[self.index]
    }

    pub fn is_sibling_of(&self, other: &Variant) -> bool {
        std::ptr::eq(self.scenario, other.scenario)
    }

    /// The sibling that it is best compared with, among `all` the run's variants.
    pub fn baseline(&self, all: &[Self]) -> Option<Self> {
        let index = baseline(&self.scenario.scenario, self.index)?;
        all.iter().find(|other| self.is_sibling_of(other) && other.index == index).copied()
    }

    pub fn open(self) -> Opened<'a> {
        Opened { variant: self, record: VariantRecord::open(self.dir()), log: OnceCell::new() }
    }
}

/// The first variant of the same matrix cell that expects to pass; failing that, the cell's first.
/// A cell's only variant is compared with the first cell's.
fn baseline(scenario: &Scenario, index: usize) -> Option<usize> {
    let plans = &scenario.variants;
    let cell: Vec<usize> =
        (0..plans.len()).filter(|other| plans[*other].shares_cell(&plans[index])).collect();
    let healthy = cell.iter().find(|other| plans[**other].expect.failure().is_none());
    let chosen = if cell.len() > 1 { *healthy.unwrap_or(&cell[0]) } else { 0 };
    (chosen != index).then_some(chosen)
}

pub struct Opened<'a> {
    pub variant: Variant<'a>,
    pub record: VariantRecord,
    log: OnceCell<logs::Profile>,
}

impl Opened<'_> {
    fn log(&self) -> &logs::Profile {
        self.log.get_or_init(|| logs::Profile::of(&self.record))
    }

    /// Why its record is less than whole.
    pub fn caveat(&self) -> Option<String> {
        match &self.record.integrity {
            Integrity::Unfinished => Some("the run did not finish it".into()),
            Integrity::Damaged(file) => Some(format!("{file} is not as the run left it")),
            Integrity::Sealed if self.record.seal.log_complete_for.is_some() => {
                Some("the record holds only a part of its log".into())
            }
            Integrity::Sealed if self.record.rounds.is_empty() => Some("nothing ran".into()),
            Integrity::Sealed => None,
        }
    }

    fn side(&self) -> Side {
        let VariantResult { scenario, variant, verdict, .. } = self.variant.result;
        Side { scenario: scenario.clone(), variant: variant.clone(), verdict: *verdict }
    }

    fn checks(&self) -> Facts {
        let (mut facts, result) = (Facts::default(), self.variant.result);
        for check in &result.checks {
            let failure = result.failed.iter().find(|failed| failed.check == check.check);
            let state = match (failure, check.status) {
                (Some(failed), _) => format!(
                    "failed in {}/{}: {}",
                    failed.rate.hits,
                    failed.rate.trials,
                    judge::mask::mask_with(&failed.evidence, self.record.values())
                ),
                (None, Status::Passed) => "passed".into(),
                (None, Status::Failed) => "never held".into(),
                (None, Status::Unobserved) => "unobserved".into(),
            };
            facts.add(&check.check, state);
        }
        facts
    }

    fn build(&self) -> Facts {
        let mut facts = facts::build(self.variant.plan(), &self.record);
        facts.0.extend(facts::ingredients(self.variant.plan(), &self.record).0);
        facts
    }

    fn workload(&self) -> Facts {
        let mut facts = facts::workload(self.variant.plan());
        facts.add("seed", self.variant.run.info.seed);
        facts.add("reprolab", &self.variant.run.info.tool);
        facts
    }
}

impl Pair {
    /// Lists of requests and of log lines hold at most `limit` entries.
    pub fn new(before: &Opened, after: &Opened, limit: usize) -> Self {
        let changes = |of: fn(&Opened) -> Facts| change::between(&of(before), &of(after));
        let outcome = |side: &Opened| {
            let result = side.variant.result;
            let mut failed: Vec<_> =
                result.failed.iter().map(|check| check.check.clone()).collect();
            failed.sort();
            (result.verdict, failed)
        };
        let caveats = [("before", before), ("after", after)]
            .into_iter()
            .filter_map(|(name, side)| Some(format!("{name}: {}", side.caveat()?)));
        let log =
            logs::compare((before.log(), &before.record), (after.log(), &after.record), limit);
        let replies = replies::compare(&before.record, &after.record, limit);
        Self {
            before: before.side(),
            after: after.side(),
            outcome_changed: outcome(before) != outcome(after),
            caveats: caveats.chain(replies.caveat()).chain(log.caveat()).collect(),
            checks: changes(|side| side.checks()),
            build: changes(|side| side.build()),
            flags: changes(|side| facts::flags(side.variant.plan(), &side.record)),
            host: changes(|side| facts::host(&side.record)),
            workload: changes(|side| side.workload()),
            replies,
            log,
            any_checked: !after.variant.result.checks.is_empty(),
        }
    }

    pub fn sections(&self) -> [(&'static str, &[Change]); 5] {
        [
            ("checks", &self.checks),
            ("build", &self.build),
            ("flags", &self.flags),
            ("host", &self.host),
            ("workload", &self.workload),
        ]
    }

    /// The names of the parts that had something to compare, and in which nothing differs.
    pub fn alike(&self) -> Vec<&'static str> {
        let replies = ("replies", self.replies.compared > 0 && self.replies.differing.is_empty());
        let log = ("log", self.log.lines != [0, 0] && self.log.is_empty());
        let is_known = |name| name != "checks" || self.any_checked;
        let parts = self.sections().map(|(name, all)| (name, all.is_empty() && is_known(name)));
        parts.into_iter().chain([replies, log]).filter(|part| part.1).map(|part| part.0).collect()
    }
}

impl Diff {
    pub fn of_pairs(runs: (&Record, &Record), pairs: &[(Variant, Variant)], limit: usize) -> Self {
        let mut compared = Vec::new();
        for group in pairs.chunk_by(|a, b| a.0.dir() == b.0.dir()) {
            let before = group[0].0.open();
            compared
                .extend(group.iter().map(|(_, after)| Pair::new(&before, &after.open(), limit)));
        }
        Self {
            before: runs.0.dir.clone(),
            after: runs.1.dir.clone(),
            pairs: compared,
            only_before: Vec::new(),
            only_after: Vec::new(),
            limit,
        }
    }

    /// Pairs variants by their names.
    pub fn of_namesakes(
        runs: (&Record, &Record),
        before: &[Variant],
        after: &[Variant],
        limit: usize,
    ) -> Self {
        // Where there is only one on each side, a new name is no reason to compare nothing.
        let is_one_scenario = |all: &[Variant]| all.iter().all(|one| one.is_sibling_of(&all[0]));
        let any_scenario = is_one_scenario(before) && is_one_scenario(after);
        let any_variant = before.len() == 1 && after.len() == 1;
        let mut unpaired = after.to_vec();
        let (mut pairs, mut only_before) = (Vec::new(), Vec::new());
        for old in before {
            let fits = |new: &Variant| {
                (any_scenario || old.result.scenario == new.result.scenario)
                    && (any_variant || old.result.variant == new.result.variant)
            };
            match unpaired.iter().position(fits) {
                Some(index) => pairs.push((*old, unpaired.remove(index))),
                None => only_before.push(old.title()),
            }
        }
        let only_after = unpaired.iter().map(Variant::title).collect();
        Self { only_before, only_after, ..Self::of_pairs(runs, &pairs, limit) }
    }

    /// Whether a verdict or a set of failed checks differs, or a variant is in one run only.
    pub fn outcome_changed(&self) -> bool {
        self.pairs.iter().any(|pair| pair.outcome_changed)
            || !(self.only_before.is_empty() && self.only_after.is_empty())
    }
}

/// Judges both runs, and compares the variants that have the same names.
pub fn between(before: &Record, after: &Record) -> Diff {
    let verdicts = (judge::judge(before), judge::judge(after));
    let (old, new) = (Variant::all(before, &verdicts.0), Variant::all(after, &verdicts.1));
    Diff::of_namesakes((before, after), &old, &new, DEFAULT_LIMIT)
}
