//! Finds the revision where the expected failure came, and the one where it went.

mod evidence;
mod history;
mod result;
mod search;
#[cfg(test)]
mod simulation_tests;
mod state;
mod survey;

use std::path::PathBuf;

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::record::{BISECT_FILE, BISECT_FORMAT};
use reprolab_core::scenario::{Plan, Source};
use reprolab_core::util::digest;
use reprolab_core::util::text::{plural, slug};
use reprolab_engine::build::{JobRunner, patch};

pub use result::{BisectResult, Conclusion, Named, Row, State, Transition};

use self::evidence::{Edge, RunCounts, StoppingRule};
use self::history::History;
use self::search::{Change, NextStep, Search};
use self::state::{Run, SearchState};
use super::chosen::FollowedCrash;
use super::runner::Runner;
use super::{ChosenVariant, RunOutcome};
use crate::run::Executor;

pub const DEFAULT_CONFIDENCE: f64 = 0.99;
pub const DEFAULT_MAX_RUNS: usize = 1000;

pub struct BisectOptions {
    /// The good one, and the bad one.
    pub ends: Option<(String, String)>,
    pub versions: Vec<String>,
    pub git: Option<String>,
    pub confidence: f64,
    pub max_runs: usize,
    pub restart: bool,
}

pub async fn bisect(
    subject: &ChosenVariant,
    request: &BisectOptions,
    executor: &Executor,
    progress: &Progress,
) -> Result<BisectResult> {
    let history = read_history(subject, request, progress).await?;
    let folder = folder(subject, &history, executor)?;
    std::fs::create_dir_all(&folder).with_context(|| {
        format!("can't write in {} (--artifacts chooses another place)", folder.display())
    })?;
    let mut bisection = Bisection {
        subject,
        request,
        runner: Runner::new(executor, &folder, progress),
        state: SearchState::open(&folder, request.restart)?,
        all_counts: vec![RunCounts::default(); history.revisions.len()],
        history,
        folder,
        crash: FollowedCrash::default(),
    };
    bisection.resume();
    let rule = StoppingRule { confidence: request.confidence, flaky: subject.plan().flaky };
    let finding = match bisection.history.change {
        Some(change) => bisection.search(change, rule).await?,
        None => bisection.survey(rule).await?,
    };
    for dir in finding.run_dir.iter().chain([&bisection.folder]) {
        let written = BISECT_FORMAT.write(
            &dir.join(BISECT_FILE),
            &reprolab_core::record::Secrets::known().scrubbed(&finding)?,
        );
        crate::unwritten::note(anyhow::Context::with_context(written, || {
            format!("can't write in {}", dir.display())
        }));
    }
    if finding.conclusion != Conclusion::Undecided {
        bisection.state.close()?;
    }
    Ok(finding)
}

async fn read_history(
    subject: &ChosenVariant,
    request: &BisectOptions,
    progress: &Progress,
) -> Result<History> {
    let base = history::base_source(subject.plan(), request.git.as_deref())?;
    let ends = request.ends.as_ref().map(|(good, bad)| (good.as_str(), bad.as_str()));
    if let Some((good, bad)) = ends.filter(|_| request.versions.is_empty()) {
        return History::of_commits(&JobRunner::without_log(progress)?, base.as_ref(), good, bad)
            .await;
    }
    let history = History::of_versions(base.as_ref(), &request.versions, ends)?;
    let has_package =
        history.revisions.iter().any(|revision| matches!(revision.source, Source::Conda(_)));
    if has_package && !subject.plan().patches.is_empty() {
        return Err(InputError::new("the variant has patches, and a conda package takes none")
            .hint("choose a variant without patches, or search the commits with --git URL")
            .into());
    }
    Ok(history)
}

/// Named after all that a run's outcome depends on, so that only the same search resumes.
fn folder(subject: &ChosenVariant, history: &History, executor: &Executor) -> Result<PathBuf> {
    let mut parts = Vec::new();
    for plan in &subject.scenario.variants {
        // Without its folders, or any new file beside the scenario would make it another search.
        parts.push(plan.fingerprint(&Plan { folders: Vec::new(), ..plan.clone() }));
        parts.push(digest::of_json(&patch::digests(&plan.patches)?));
    }
    let sources: Vec<&Source> = history.revisions.iter().map(|one| &one.source).collect();
    let key = digest::of_json(&(parts, sources, format!("{executor:?}")));
    let name = format!("bisect-{}-{key:.8}", slug(&subject.scenario.name));
    Ok(executor.options.artifacts.join(name))
}

struct Bisection<'a> {
    subject: &'a ChosenVariant,
    request: &'a BisectOptions,
    history: History,
    runner: Runner,
    folder: PathBuf,
    state: SearchState,
    all_counts: Vec<RunCounts>,
    crash: FollowedCrash,
}

impl Bisection<'_> {
    fn resume(&mut self) {
        for run in &self.state.runs {
            let revisions = &self.history.revisions;
            if let Some(index) = revisions.iter().position(|one| one.name == run.revision) {
                self.crash.other_in(&run.result);
                self.all_counts[index].add(run.outcome(), run.result.rate.trials);
            }
        }
        if !self.state.runs.is_empty() {
            let runs = plural(self.state.runs.len(), "run");
            self.runner.progress.note(format!("resuming after {runs}; --restart starts anew"));
        }
    }

    fn may_go_on(&self) -> bool {
        self.state.runs.len() < self.request.max_runs
    }

    async fn run(&mut self, index: usize) -> Result<()> {
        let revision = &self.history.revisions[index];
        let mut subject = self.subject.clone();
        // A reference on the same engine moves with it. One on another engine is a fixed baseline.
        for plan in &mut subject.scenario.variants {
            if plan.source == self.subject.plan().source {
                plan.source = Some(revision.source.clone());
            }
        }
        let (dir, result) = self.runner.trial(&subject).await?;
        let run = Run {
            revision: revision.name.clone(),
            dir: dir.file_name().unwrap_or_default().into(),
            other_crash: self.crash.other_in(&result),
            result,
        };
        self.all_counts[index].add(run.outcome(), run.result.rate.trials);
        let said = match run.outcome() {
            RunOutcome::Seen => "shows the failure".into(),
            RunOutcome::Absent => "passes".into(),
            RunOutcome::Unclear => format!("tells nothing: {}", run.explain()),
            RunOutcome::Obstructed => format!("is skipped: {}", run.explain()),
        };
        self.state.add(run)?;
        let (number, label) = (self.state.runs.len(), self.named(index).label());
        self.runner.progress.note(format!("run {number}: {label} {said}"));
        Ok(())
    }

    async fn search(&mut self, change: Change, rule: StoppingRule) -> Result<BisectResult> {
        let search = Search::new(&self.history.parents, change, rule);
        let edge = loop {
            match search.next(&self.all_counts) {
                NextStep::Try(revision) if self.may_go_on() => self.run(revision).await?,
                NextStep::Try(_) if search.confirm_ends(&self.all_counts).is_some() => {
                    return Ok(self.out_of_runs(Vec::new()));
                }
                NextStep::Try(_) => {
                    let guess = self.transition(change, &search.best_guess(&self.all_counts));
                    return Ok(self.out_of_runs(vec![guess]));
                }
                NextStep::Unconfirmed(end) => {
                    return Ok(self.unconfirmed(end, search.ends().0 == end));
                }
                NextStep::Found(edge) => break edge,
            }
        };
        let mut bad = (0..self.all_counts.len()).filter(|index| self.all_counts[*index].hits > 0);
        let shown = if change == Change::Came { bad.next() } else { bad.next_back() };
        Ok(self.settled(vec![self.transition(change, &edge)], shown))
    }

    async fn survey(&mut self, rule: StoppingRule) -> Result<BisectResult> {
        // The scenario's own version goes first, since its crash is the one that is meant.
        let own = &self.subject.plan().source;
        let own = self.history.revisions.iter().position(|one| Some(&one.source) == own.as_ref());
        if let Some(version) = own.filter(|_| self.state.runs.is_empty()) {
            self.run(version).await?;
        }
        while let Some(version) = survey::next(&self.all_counts, rule).filter(|_| self.may_go_on())
        {
            self.run(version).await?;
        }
        let bad_ranges = survey::bad_ranges(&self.all_counts, rule);
        let edges = (bad_ranges.iter())
            .flat_map(|range| [(Change::Came, &range.came), (Change::Went, &range.went)]);
        let transitions: Vec<Transition> = edges
            .filter_map(|(change, edge)| Some(self.transition(change, edge.as_ref()?)))
            .collect();
        if survey::next(&self.all_counts, rule).is_some() {
            return Ok(self.out_of_runs(transitions));
        }
        let Some(first) = bad_ranges.first() else {
            return Ok(if self.all_counts.iter().all(|counts| counts.runs() == 0) {
                self.finding(Conclusion::Untestable, Some("no version can be tested".into()))
            } else {
                let reason = format!("no version shows the failure{}", self.flaky_hint());
                self.finding(Conclusion::NoChange, Some(reason))
            });
        };
        if transitions.is_empty() {
            let reason = "every version that can be tested shows the failure".into();
            return Ok(self.finding(Conclusion::NoChange, Some(reason)));
        }
        let shown = if first.came.is_some() { first.bad.0 } else { first.bad.1 };
        let mut finding = self.settled(transitions, Some(shown));
        if first.came.is_none() {
            finding.first_bad = None;
            let oldest = self.named(first.bad.0).label();
            finding.reason = Some(format!("{oldest} is bad already; list older versions too"));
        }
        Ok(finding)
    }

    fn flaky_hint(&self) -> &'static str {
        match self.subject.plan().flaky {
            Some(_) => "",
            None => "\nhint: if it shows only at times, add `flaky: RATE` to the scenario",
        }
    }

    fn unconfirmed(&self, end: usize, is_good_end: bool) -> BisectResult {
        let (counts, label) = (self.all_counts[end], self.named(end).label());
        let which = format!("the {} end, {label},", if is_good_end { "good" } else { "bad" });
        let (conclusion, reason) = if counts.hits > 0 {
            (Conclusion::NoChange, format!("{which} shows the failure too"))
        } else if counts.skipped {
            (Conclusion::Untestable, format!("{which} can't be tested"))
        } else {
            let (runs, hint) = (plural(counts.misses, "run"), self.flaky_hint());
            (Conclusion::NoChange, format!("{which} did not show the failure in {runs}{hint}"))
        };
        self.finding(conclusion, Some(reason))
    }

    fn out_of_runs(&self, changes: Vec<Transition>) -> BisectResult {
        let reason = format!(
            "{} did not settle it\nhint: the same command with a larger --max-runs goes on from \
             here",
            plural(self.state.runs.len(), "run")
        );
        BisectResult { changes, ..self.finding(Conclusion::Undecided, Some(reason)) }
    }

    /// `shown` is the revision whose run is the evidence.
    fn settled(&self, changes: Vec<Transition>, shown: Option<usize>) -> BisectResult {
        let firsts =
            [false, true].map(|fixed| changes.iter().find(|transition| transition.fixed == fixed));
        let is_sure = |transition: &&Transition| transition.confidence >= self.request.confidence;
        let [first_bad, first_fixed] =
            firsts.map(|transition| match &transition.filter(is_sure)?.candidates[..] {
                [only] => Some(only.revision.clone()),
                _ => None,
            });
        let (conclusion, reason) = if !firsts.iter().flatten().all(is_sure) {
            (Conclusion::Undecided, Some("the revisions that would settle it are skipped".into()))
        } else if firsts.iter().flatten().any(|transition| transition.candidates.len() > 1) {
            (Conclusion::Range, None)
        } else {
            (Conclusion::Found, None)
        };
        let run_dir = shown.and_then(|index| self.row(index)).map(|row| row.run_dir);
        BisectResult {
            first_bad,
            first_fixed,
            run_dir,
            changes,
            ..self.finding(conclusion, reason)
        }
    }

    fn finding(&self, conclusion: Conclusion, reason: Option<String>) -> BisectResult {
        let plan = self.subject.plan();
        BisectResult {
            scenario: plan.scenario.clone(),
            variant: plan.name.clone(),
            expect: plan.expect.to_string(),
            conclusion,
            reason,
            first_bad: None,
            first_fixed: None,
            changes: Vec::new(),
            runs: self.state.runs.len(),
            run_dir: None,
            search_dir: self.folder.clone(),
            revisions: (0..self.all_counts.len()).filter_map(|index| self.row(index)).collect(),
        }
    }

    fn named(&self, index: usize) -> Named {
        let revision = &self.history.revisions[index];
        Named { revision: revision.name.clone(), title: revision.title.clone() }
    }

    fn transition(&self, change: Change, edge: &Edge) -> Transition {
        Transition {
            fixed: change == Change::Went,
            candidates: edge.suspects.iter().map(|index| self.named(*index)).collect(),
            confidence: edge.confidence,
        }
    }

    fn row(&self, index: usize) -> Option<Row> {
        let (name, counts) = (self.named(index), self.all_counts[index]);
        let runs = || self.state.runs.iter().filter(|run| run.revision == name.revision);
        let seen = runs().find(|run| run.outcome() == RunOutcome::Seen);
        let run = seen.or(runs().next_back())?;
        let state = match counts {
            RunCounts { hits: 1.., .. } => State::Bad,
            RunCounts { misses: 1.., skipped: false, .. } => State::Good,
            _ => State::Skipped,
        };
        Some(Row {
            state,
            verdict: run.result.verdict,
            hits: counts.hits,
            runs: counts.runs(),
            reason: (state == State::Skipped).then(|| run.explain()),
            run_dir: self.folder.join(&run.dir),
            name: self.named(index),
        })
    }
}
