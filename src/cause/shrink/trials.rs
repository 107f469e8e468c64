//! Asks whether a scenario shows the failure, as often as the failure's rate calls for.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use reprolab_core::judge::{VariantResult, Verdict};
use reprolab_core::stats::rounds_to_clear;
use reprolab_core::util::text::plural;
use reprolab_search::minimise;

use super::Refusal;
use super::reuse::ReusedEngine;
use crate::cause::chosen::{FollowedCrash, explain};
use crate::cause::runner::Runner;
use crate::cause::{ChosenVariant, RunOutcome};

/// A flaky failure's rate is taken from this many sightings, or from this many runs.
const SIGHTINGS: u32 = 5;
const MAX_RUNS: u32 = 60;

pub struct Trials {
    pub runner: Runner,
    /// The runs that a scenario gets to show the failure in.
    pub attempts: u32,
    pub runs: u64,
    pub runs_on_kept_engine: u64,
    /// Whether every round of the original failed. Then every round of a smaller one must.
    is_steady: bool,
    /// A cut may make the engine very slow, as dropping a limit on threads does.
    time_limit: Duration,
    kept: Option<ReusedEngine>,
    crash: FollowedCrash,
}

impl Trials {
    /// Runs the original until it is known how often it fails. Also returns a run that did.
    pub async fn calibrate(runner: Runner, subject: &ChosenVariant) -> Result<(Self, PathBuf)> {
        let (mut runs, mut hits, mut rounds, mut shown) = (0, 0, 0, None);
        let (mut is_steady, mut quickest) = (subject.plan().flaky.is_none(), Duration::MAX);
        let refuse = |verdict: Verdict, why: String| Refusal {
            message: format!(
                "`{}` doesn't show its failure: {verdict}: {why}",
                subject.plan().name
            ),
            code: verdict.exit_code(false),
        };
        let mut crash = FollowedCrash::default();
        let shown = loop {
            let began = Instant::now();
            let (dir, result) = runner.trial(subject).await?;
            (runs, rounds) = (runs + 1, rounds + result.rate.trials.max(1));
            quickest = quickest.min(began.elapsed());
            let outcome = outcome_of(&result, &mut crash, &runner);
            is_steady &= outcome == RunOutcome::Seen && fails_throughout(&result);
            if outcome == RunOutcome::Seen {
                (hits, shown) = (hits + 1, Some(dir));
            }
            let is_known = hits >= if is_steady { 2 } else { SIGHTINGS } || runs >= MAX_RUNS;
            let is_hopeless = outcome == RunOutcome::Obstructed
                || (runs >= 3 && rounds >= 3 * rounds_to_clear(subject.plan().flaky));
            match shown.take() {
                Some(dir) if is_known => break dir,
                None if is_hopeless => return Err(refuse(result.verdict, explain(&result)).into()),
                dir => shown = dir,
            }
        };
        // A failure that spared some rounds could have spared a whole run.
        let attempts = minimise::attempts(hits, if is_steady { runs } else { runs.max(hits + 1) });
        runner.progress.note(format!(
            "the failure showed in {hits} of {runs} runs, so each cut gets {}",
            plural(attempts, "run")
        ));
        let time_limit = quickest * 4 + Duration::from_secs(30);
        let trials = Self {
            runner,
            attempts,
            runs: runs.into(),
            runs_on_kept_engine: 0,
            is_steady,
            time_limit,
            kept: None,
            crash,
        };
        Ok((trials, shown))
    }

    /// The run in which it showed, if it did.
    pub async fn shows(
        &mut self,
        subject: &ChosenVariant,
        keep_engine: bool,
    ) -> Result<Option<PathBuf>> {
        for _ in 0..self.attempts {
            let ran = if keep_engine {
                self.on_kept_engine(subject).await?
            } else {
                self.release_engine().await?;
                self.runner.trial_within(subject, self.time_limit).await?
            };
            self.runs += 1;
            match ran.map(|(dir, result)| {
                (outcome_of(&result, &mut self.crash, &self.runner), dir, result)
            }) {
                Some((RunOutcome::Seen, dir, result)) => {
                    return Ok((!self.is_steady || fails_throughout(&result)).then_some(dir));
                }
                Some((RunOutcome::Absent | RunOutcome::Unclear, ..)) => {}
                // The engine may be dead, or still busy.
                Some((RunOutcome::Obstructed, ..)) | None => {
                    self.release_engine().await?;
                    break;
                }
            }
        }
        Ok(None)
    }

    async fn on_kept_engine(
        &mut self,
        subject: &ChosenVariant,
    ) -> Result<Option<(PathBuf, VariantResult)>> {
        let kept = match self.kept.take() {
            Some(kept) => kept,
            None => ReusedEngine::open(subject, &self.runner).await?,
        };
        // Other seeded prompts each time, or the engine would answer from its prompt cache.
        self.runs_on_kept_engine += 1;
        let seed = self.runner.executor.options.seed.wrapping_add(self.runs_on_kept_engine);
        let run = self.kept.insert(kept).run(subject, seed);
        let ran =
            tokio::time::timeout(self.time_limit, self.runner.quiet.unless_stopped(run)).await;
        Ok(ran.ok().transpose()?.map(|result| (PathBuf::new(), result)))
    }

    /// Why `control` is not clean in as many runs as would have shown the failure, if it isn't.
    pub async fn control_failure(&mut self, control: &ChosenVariant) -> Result<Option<Refusal>> {
        self.release_engine().await?;
        let (mut passed, mut unclear) = (0, 0);
        while passed < self.attempts {
            let (_, result) = self.runner.trial(control).await?;
            self.runs += 1;
            match RunOutcome::of(&result) {
                RunOutcome::Absent => passed += 1,
                RunOutcome::Unclear if unclear < self.attempts => unclear += 1,
                _ => {
                    let (name, verdict) = (&result.variant, result.verdict);
                    let message = format!("`{name}` doesn't pass: {verdict}: {}", explain(&result));
                    return Ok(Some(Refusal { message, code: verdict.exit_code(false) }));
                }
            }
        }
        Ok(None)
    }

    pub async fn release_engine(&mut self) -> Result<()> {
        match self.kept.take() {
            Some(kept) => kept.close().await,
            None => Ok(()),
        }
    }
}

fn fails_throughout(result: &VariantResult) -> bool {
    result.verdict == Verdict::Reproduced && result.rate.hits == result.rate.trials
}

fn outcome_of(result: &VariantResult, crash: &mut FollowedCrash, runner: &Runner) -> RunOutcome {
    let Some(other) = crash.other_in(result) else { return RunOutcome::of(result) };
    runner.quiet.note(format!("met {other}; it is not followed"));
    RunOutcome::Obstructed
}
