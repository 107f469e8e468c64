//! Runs the many trials of one search, into one folder and without repeating itself on the screen.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use reprolab_core::judge::VariantResult;
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::record::Record;
use reprolab_core::scenario::Scenario;

use super::ChosenVariant;
use crate::run::{self, Executor};

const RUNNING: &str = "running trials";

#[derive(Clone)]
pub struct Runner {
    pub executor: Executor,
    /// Passes on only what a trial hasn't said before.
    pub quiet: Progress,
    pub progress: Progress,
}

impl Runner {
    pub fn new(executor: &Executor, folder: &Path, progress: &Progress) -> Self {
        let mut executor = executor.clone();
        executor.options.artifacts = folder.to_owned();
        Self { executor, quiet: progress.nested(RUNNING), progress: progress.clone() }
    }

    /// A run that was cut short is no evidence, so it is an error.
    pub async fn run(&self, scenarios: &[Scenario]) -> Result<(Record, Vec<VariantResult>)> {
        self.progress.activity(RUNNING);
        let record = self.executor.run(scenarios, &self.quiet).await?;
        if self.quiet.cancel.is_cancelled() {
            return Err(Interrupted.into());
        }
        let verdicts = run::conclude(&record)?;
        Ok((record, verdicts.results))
    }

    /// The run's folder, and the subject's result.
    pub async fn trial(&self, subject: &ChosenVariant) -> Result<(PathBuf, VariantResult)> {
        let (record, results) = self.run(std::slice::from_ref(&subject.scenario)).await?;
        let result = results.into_iter().nth(subject.index).context("the run has no result")?;
        Ok((record.dir, result))
    }

    /// None if it was stopped at the `limit`.
    pub async fn trial_within(
        &self,
        subject: &ChosenVariant,
        limit: Duration,
    ) -> Result<Option<(PathBuf, VariantResult)>> {
        let mut own = self.clone();
        own.quiet.cancel = self.quiet.cancel.child_token();
        let mut trial = std::pin::pin!(own.trial(subject));
        if let Ok(ended) = tokio::time::timeout(limit, &mut trial).await {
            return ended.map(Some);
        }
        own.quiet.cancel.cancel();
        match trial.await {
            Err(error) if error.is::<Interrupted>() && !self.quiet.cancel.is_cancelled() => {
                Ok(None)
            }
            ended => ended.map(Some),
        }
    }
}
