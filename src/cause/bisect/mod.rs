//! Finds the revision where the expected failure came, and the one where it went.

mod evidence;
mod finding;
mod history;
mod notebook;
mod search;
#[cfg(test)]
mod simulation_tests;
mod survey;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use finding::{Conclusion, Finding, Named, Row, State, Turn};

use self::evidence::{Edge, Standard, Tally};
use self::history::History;
use self::notebook::{Notebook, Run};
use self::search::{Change, Search, Step};
use super::runner::Runner;
use super::subject::explain;
use super::{Sighting, Subject};
use crate::build::{Builder, patch};
use crate::progress::Progress;
use crate::record::{Clock, LogWriter, Secrets};
use crate::remote::Executor;
use crate::runtime::{ProcessRuntime, RuntimeShell};
use crate::scenario::{InputError, Plan, Source};
use crate::util::text::{plural, slug};
use crate::util::{digest, files};

pub const DEFAULT_CONFIDENCE: f64 = 0.99;
pub const DEFAULT_MAX_RUNS: usize = 1000;
/// In the run that shows the failure, where `bundle` looks for it.
const FINDING_FILE: &str = "bisect.json";

pub struct Request {
    /// The good one, and the bad one.
    pub ends: Option<(String, String)>,
    pub versions: Vec<String>,
    pub git: Option<String>,
    pub confidence: f64,
    pub max_runs: usize,
    pub restart: bool,
}

pub async fn bisect(
    subject: &Subject,
    request: &Request,
    executor: &Executor,
    progress: &Progress,
) -> Result<Finding> {
    let history = read_history(subject, request, progress).await?;
    let folder = folder(subject, &history, executor)?;
    std::fs::create_dir_all(&folder).with_context(|| {
        format!("can't write in {} (--artifacts chooses another place)", folder.display())
    })?;
    let mut bisection = Bisection {
        subject,
        request,
        runner: Runner::new(executor, &folder, progress),
        notebook: Notebook::open(&folder, request.restart)?,
        tallies: vec![Tally::default(); history.revisions.len()],
        history,
        folder,
    };
    bisection.resume();
    let standard = Standard { confidence: request.confidence, flaky: subject.plan().flaky };
    let finding = match bisection.history.change {
        Some(change) => bisection.search(change, standard).await?,
        None => bisection.survey(standard).await?,
    };
    for dir in finding.run_dir.iter().chain([&bisection.folder]) {
        files::write_json(&dir.join(FINDING_FILE), &finding)?;
    }
    if finding.conclusion != Conclusion::Undecided {
        bisection.notebook.close()?;
    }
    Ok(finding)
}

async fn read_history(
    subject: &Subject,
    request: &Request,
    progress: &Progress,
) -> Result<History> {
    let base = history::base_source(subject.plan(), request.git.as_deref())?;
    let ends = request.ends.as_ref().map(|(good, bad)| (good.as_str(), bad.as_str()));
    if let Some((good, bad)) = ends.filter(|_| request.versions.is_empty()) {
        let host = RuntimeShell { runtime: &ProcessRuntime::Trusted, progress };
        let log = LogWriter::create(Path::new("/dev/null"), Clock::start(), Secrets::default())?;
        let builder = Builder { cache: files::cache_dir(), host: &host, log, progress };
        return History::of_commits(&builder, &base, good, bad).await;
    }
    let history = History::of_versions(&base, &request.versions, ends)?;
    let has_package = history.revisions.iter().any(|revision| revision.source.conda.is_some());
    if has_package && !subject.plan().patches.is_empty() {
        return Err(InputError::new("the variant has patches, and a conda package takes none")
            .hint("choose a variant without patches, or search the commits with --git URL")
            .into());
    }
    Ok(history)
}

/// Named after all that a run's outcome depends on, so that only the same search resumes.
fn folder(subject: &Subject, history: &History, executor: &Executor) -> Result<PathBuf> {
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
    subject: &'a Subject,
    request: &'a Request,
    history: History,
    runner: Runner,
    folder: PathBuf,
    notebook: Notebook,
    tallies: Vec<Tally>,
}

impl Bisection<'_> {
    fn resume(&mut self) {
        for run in &self.notebook.runs {
            let revisions = &self.history.revisions;
            if let Some(index) = revisions.iter().position(|one| one.name == run.revision) {
                self.tallies[index].add(Sighting::of(&run.result), run.result.rate.trials);
            }
        }
        if !self.notebook.runs.is_empty() {
            let runs = plural(self.notebook.runs.len(), "run");
            self.runner.progress.note(format!("resuming after {runs}; --restart starts anew"));
        }
    }

    fn may_go_on(&self) -> bool {
        self.notebook.runs.len() < self.request.max_runs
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
        let sighting = Sighting::of(&result);
        self.tallies[index].add(sighting, result.rate.trials);
        let outcome = match sighting {
            Sighting::Seen => "shows the failure".into(),
            Sighting::Absent => "passes".into(),
            Sighting::Unclear => format!("tells nothing: {}", explain(&result)),
            Sighting::Obstructed => format!("is skipped: {}", explain(&result)),
        };
        let dir = dir.file_name().unwrap_or_default().into();
        self.notebook.add(Run { revision: revision.name.clone(), dir, result })?;
        let (number, label) = (self.notebook.runs.len(), self.named(index).label());
        self.runner.progress.note(format!("run {number}: {label} {outcome}"));
        Ok(())
    }

    async fn search(&mut self, change: Change, standard: Standard) -> Result<Finding> {
        let search = Search::new(&self.history.parents, change, standard);
        let edge = loop {
            match search.next(&self.tallies) {
                Step::Try(revision) if self.may_go_on() => self.run(revision).await?,
                Step::Try(_) if search.confirm_ends(&self.tallies).is_some() => {
                    return Ok(self.out_of_runs(Vec::new()));
                }
                Step::Try(_) => {
                    let guess = self.turn(change, &search.best_guess(&self.tallies));
                    return Ok(self.out_of_runs(vec![guess]));
                }
                Step::Unconfirmed(end) => return Ok(self.unconfirmed(end, search.ends().0 == end)),
                Step::Found(edge) => break edge,
            }
        };
        let mut bad = (0..self.tallies.len()).filter(|index| self.tallies[*index].hits > 0);
        let shown = if change == Change::Came { bad.next() } else { bad.next_back() };
        Ok(self.settled(vec![self.turn(change, &edge)], shown))
    }

    async fn survey(&mut self, standard: Standard) -> Result<Finding> {
        while let Some(version) = survey::next(&self.tallies, standard).filter(|_| self.may_go_on())
        {
            self.run(version).await?;
        }
        let spells = survey::spells(&self.tallies, standard);
        let edges = (spells.iter())
            .flat_map(|spell| [(Change::Came, &spell.came), (Change::Went, &spell.went)]);
        let turns: Vec<Turn> =
            edges.filter_map(|(change, edge)| Some(self.turn(change, edge.as_ref()?))).collect();
        if survey::next(&self.tallies, standard).is_some() {
            return Ok(self.out_of_runs(turns));
        }
        let Some(first) = spells.first() else {
            return Ok(if self.tallies.iter().all(|tally| tally.runs() == 0) {
                self.finding(Conclusion::Untestable, Some("no version can be tested".into()))
            } else {
                let reason = format!("no version shows the failure{}", self.flaky_hint());
                self.finding(Conclusion::NoChange, Some(reason))
            });
        };
        if turns.is_empty() {
            let reason = "every version that can be tested shows the failure".into();
            return Ok(self.finding(Conclusion::NoChange, Some(reason)));
        }
        let shown = if first.came.is_some() { first.bad.0 } else { first.bad.1 };
        let mut finding = self.settled(turns, Some(shown));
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

    fn unconfirmed(&self, end: usize, is_good_end: bool) -> Finding {
        let (tally, label) = (self.tallies[end], self.named(end).label());
        let which = format!("the {} end, {label},", if is_good_end { "good" } else { "bad" });
        let (conclusion, reason) = if tally.hits > 0 {
            (Conclusion::NoChange, format!("{which} shows the failure too"))
        } else if tally.skipped {
            (Conclusion::Untestable, format!("{which} can't be tested"))
        } else {
            let (runs, hint) = (plural(tally.misses, "run"), self.flaky_hint());
            (Conclusion::NoChange, format!("{which} did not show the failure in {runs}{hint}"))
        };
        self.finding(conclusion, Some(reason))
    }

    fn out_of_runs(&self, changes: Vec<Turn>) -> Finding {
        let reason = format!(
            "{} did not settle it\nhint: the same command with a larger --max-runs goes on from here",
            plural(self.notebook.runs.len(), "run")
        );
        Finding { changes, ..self.finding(Conclusion::Undecided, Some(reason)) }
    }

    /// `shown` is the revision whose run is the evidence.
    fn settled(&self, changes: Vec<Turn>, shown: Option<usize>) -> Finding {
        let firsts = [false, true].map(|fixed| changes.iter().find(|turn| turn.fixed == fixed));
        let is_sure = |turn: &&Turn| turn.confidence >= self.request.confidence;
        let [first_bad, first_fixed] =
            firsts.map(|turn| match &turn.filter(is_sure)?.candidates[..] {
                [only] => Some(only.revision.clone()),
                _ => None,
            });
        let (conclusion, reason) = if !firsts.iter().flatten().all(is_sure) {
            (Conclusion::Undecided, Some("the revisions that would settle it are skipped".into()))
        } else if firsts.iter().flatten().any(|turn| turn.candidates.len() > 1) {
            (Conclusion::Range, None)
        } else {
            (Conclusion::Found, None)
        };
        let run_dir = shown.and_then(|index| self.row(index)).map(|row| row.run_dir);
        Finding { first_bad, first_fixed, run_dir, changes, ..self.finding(conclusion, reason) }
    }

    fn finding(&self, conclusion: Conclusion, reason: Option<String>) -> Finding {
        let plan = self.subject.plan();
        Finding {
            scenario: plan.scenario.clone(),
            variant: plan.name.clone(),
            expect: plan.expect.to_string(),
            conclusion,
            reason,
            first_bad: None,
            first_fixed: None,
            changes: Vec::new(),
            runs: self.notebook.runs.len(),
            run_dir: None,
            search_dir: self.folder.clone(),
            revisions: (0..self.tallies.len()).filter_map(|index| self.row(index)).collect(),
        }
    }

    fn named(&self, index: usize) -> Named {
        let revision = &self.history.revisions[index];
        Named { revision: revision.name.clone(), title: revision.title.clone() }
    }

    fn turn(&self, change: Change, edge: &Edge) -> Turn {
        Turn {
            fixed: change == Change::Went,
            candidates: edge.suspects.iter().map(|index| self.named(*index)).collect(),
            confidence: edge.confidence,
        }
    }

    fn row(&self, index: usize) -> Option<Row> {
        let (name, tally) = (self.named(index), self.tallies[index]);
        let runs = || self.notebook.runs.iter().filter(|run| run.revision == name.revision);
        let seen = runs().find(|run| Sighting::of(&run.result) == Sighting::Seen);
        let run = seen.or(runs().next_back())?;
        let state = match tally {
            Tally { hits: 1.., .. } => State::Bad,
            Tally { misses: 1.., skipped: false, .. } => State::Good,
            _ => State::Skipped,
        };
        Some(Row {
            state,
            verdict: run.result.verdict,
            hits: tally.hits,
            runs: tally.runs(),
            reason: (state == State::Skipped).then(|| explain(&run.result)),
            run_dir: self.folder.join(&run.dir),
            name: self.named(index),
        })
    }
}
