//! How a run was started, and finishing it in the same way.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::record::{Host, Integrity, Record, ScenarioRecord, Secrets, VariantRecord};
use reprolab_core::scenario::{Plan, Scenario};
use reprolab_core::util::{files, text};
use serde::{Deserialize, Serialize};

use super::Executor;
use crate::local::rerun::{discard_from_other_hosts, with_compared};
use crate::local::{self, Options};
use crate::remote;

const OPTIONS_FILE: &str = "options.json";

/// The contents of options.json.
#[derive(Deserialize, Serialize)]
pub struct RunSettings {
    #[serde(flatten)]
    pub executor: Executor,
    /// What `{{ here }}` stood for. Files too large for the record are still there.
    folders: BTreeSet<PathBuf>,
}

impl RunSettings {
    pub(super) fn new(executor: &Executor, plans: &[&Plan]) -> Self {
        let folders = plans.iter().flat_map(|plan| plan.folders.clone()).collect();
        Self { executor: executor.clone(), folders }
    }

    /// The run is this process's for as long as the returned file is open.
    pub(super) fn write(&self, record: &Record) -> Result<File> {
        files::write_json(&record.dir.join(OPTIONS_FILE), self)
            .with_context(|| format!("can't write the record in {}", record.dir.display()))?;
        hold(record)
    }

    pub fn read(record: &Record) -> Result<Self, InputError> {
        let path = record.dir.join(OPTIONS_FILE);
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
        read().map_err(|error| {
            InputError::new(format!("can't resume without {}: {error}", path.display()))
                .hint("run the scenarios afresh; for a bundle, use `reprolab replay`")
        })
    }

    /// Variants that ran under different options could not be compared.
    pub fn agrees_with(&self, given: &Options) -> Result<(), InputError> {
        let recorded = &self.executor.options;
        let (then, now) = (&recorded.preferences, &given.preferences);
        let changes = [
            ("--runtime", now.runtime.is_some() && now.runtime != then.runtime),
            ("--base-image", now.base_image.is_some() && now.base_image != then.base_image),
            (
                "--allow-unenforced-limits",
                given.allow_unenforced_limits && !recorded.allow_unenforced_limits,
            ),
        ];
        match changes.iter().find(|(_, is_changed)| *is_changed) {
            Some((flag, _)) => Err(InputError::new(format!("the run began without this {flag}"))
                .hint("leave it out: --resume keeps the options that the run began with")),
            None => Ok(()),
        }
    }

    /// Runs the variants that are unfinished, or were lost on their way.
    pub async fn resume(&self, record: &Record, progress: &Progress) -> Result<()> {
        let _held = hold(record)?;
        let mut pending: Vec<Vec<usize>> = record.scenarios.iter().map(without_verdict).collect();
        let count: usize = pending.iter().map(Vec::len).sum();
        if count == 0 {
            progress.note("every variant has its verdict already");
            return Ok(());
        }
        progress.note(format!("{} left to run", text::plural(count, "variant")));
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let scratch = tempfile::Builder::new().permissions(private).tempdir()?;
        let scenarios = record.scenarios.iter().map(|it| it.runnable_with_keys(scratch.path()));
        let scenarios: Vec<Scenario> = scenarios.collect::<Result<_>>()?;
        let plans: Vec<&Plan> = (scenarios.iter().zip(&record.scenarios).zip(&pending))
            .flat_map(|((scenario, recorded), variants)| {
                with_compared(recorded, variants, None).into_iter().map(|v| &scenario.variants[v])
            })
            .collect();
        let secrets = self.executor.preflight(&plans)?;
        if self.executor.target.is_none() {
            for (recorded, variants) in record.scenarios.iter().zip(&mut pending) {
                *variants =
                    discard_from_other_hosts(recorded, variants, &Host::this().name, progress)?;
            }
        }
        self.fill(record, &scenarios, &pending, &secrets, progress).await
    }

    /// `pending` has, for each scenario, the indexes of the variants to run.
    pub(super) async fn fill(
        &self,
        record: &Record,
        scenarios: &[Scenario],
        pending: &[Vec<usize>],
        secrets: &Secrets,
        progress: &Progress,
    ) -> Result<()> {
        let options = &self.executor.options;
        match &self.executor.target {
            Some(target) => {
                let run = remote::Run { target, options, record, secrets, folders: &self.folders };
                run.fill(pending, progress).await
            }
            None => local::fill(record, scenarios, pending, secrets, options, progress).await,
        }
    }
}

fn hold(record: &Record) -> Result<File> {
    let file = File::options().append(true).open(record.dir.join(OPTIONS_FILE));
    let file = file.with_context(|| format!("can't write to {}", record.dir.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(InputError::new(format!("the run {} is still going", record.dir.display()))
                .hint("wait for it, or stop it with Ctrl-C")
                .into())
        }
        // A file system without locks is no reason not to run.
        _ => Ok(file),
    }
}

fn without_verdict(recorded: &ScenarioRecord) -> Vec<usize> {
    let lacks_one = |it: &VariantRecord| it.integrity == Integrity::Unfinished || it.was_lost;
    let variants = recorded.variants();
    (0..variants.len()).filter(|index| lacks_one(&variants[*index])).collect()
}
