//! A whole run: its record is made, filled on this machine or another, and judged.

mod resume;

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::judge::{self, VariantResult, Verdicts};
use reprolab_core::progress::Progress;
use reprolab_core::record::{Record, Secrets, VariantRecord};
use reprolab_core::scenario::{Plan, Scenario, built_in};
use reprolab_core::util::files;
use serde::{Deserialize, Serialize};

pub use resume::RunSettings;

use crate::local::{self, Options};
use crate::remote::Target;
use crate::unwritten;

/// Runs scenarios wherever the flags say.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Executor {
    pub options: Options,
    /// None for this machine.
    pub target: Option<Target>,
}

impl Executor {
    /// Runs every variant into a new record. If the run is interrupted, the record has what was
    /// done.
    pub async fn run(&self, scenarios: &[Scenario], progress: &Progress) -> Result<Record> {
        let plans: Vec<_> = scenarios.iter().flat_map(|scenario| &scenario.variants).collect();
        let secrets = self.preflight(&plans)?;
        let record =
            Record::create(&self.options.artifacts, scenarios, self.options.seed, &secrets)?;
        let settings = RunSettings::new(self, &plans);
        let is_resumable = self.options.job.runs_steps();
        let _held = is_resumable.then(|| settings.write(&record)).transpose()?;
        let runs = |index: &usize| Some(*index) != self.options.job.baseline();
        let all: Vec<Vec<usize>> =
            scenarios.iter().map(|it| (0..it.variants.len()).filter(runs).collect()).collect();
        Box::pin(settings.fill(&record, scenarios, &all, &secrets, progress)).await?;
        Ok(record)
    }

    pub fn preflight(&self, plans: &[&Plan]) -> Result<Secrets, InputError> {
        let is_sure_to_run = |plan: &&Plan| match &self.target {
            None => local::can_run_here(plan, &self.options),
            // A job waits for its devices. What a plain host has shows only there.
            Some(target) => {
                target.is_scheduled() || self.options.url.is_some() || plan.lab.needs.is_empty()
            }
        };
        let sure: Vec<&Plan> = plans.iter().copied().filter(is_sure_to_run).collect();
        let secrets = local::preflight(&sure, &self.options)?;
        if self.target.is_none() {
            return Ok(secrets);
        }
        let is_set = |name: &String| std::env::var(name).is_ok_and(|value| !value.is_empty());
        Secrets::from_environment(plans.iter().flat_map(|plan| plan.secrets()).filter(is_set))
    }
}

/// Judges a record, and stores the verdicts in it.
pub fn conclude(record: &Record) -> Result<Verdicts> {
    let verdicts = judge::judge(record);
    let unwritable = || format!("can't write in {}", record.dir.display());
    let variants =
        record.scenarios.iter().flat_map(|it| it.scenario.variants.iter().zip(&it.variant_dirs));
    for ((plan, dir), result) in variants.zip(&verdicts.results) {
        let keeps_files = !plan.lab.keep_on_failure.is_empty() || !plan.services.is_empty();
        if keeps_files && !result.failed.is_empty() {
            let laid_out = VariantRecord::open_unchecked(dir).lay_out_kept_files();
            unwritten::note(laid_out.with_context(unwritable));
        }
    }
    let stored = serde_json::json!({"results": verdicts.results});
    let written = files::write_json(&record.dir.join(judge::VERDICTS_FILE), &stored);
    unwritten::note(written.with_context(unwritable));
    Ok(verdicts)
}

/// The failure that makes a variant's figures useless, if it has one.
pub fn grave_failure(result: &VariantResult) -> Option<String> {
    let failed = result.failed.iter().find(|it| built_in::spoils(&it.check))?;
    let first_line = failed.evidence.lines().next().unwrap_or_default();
    Some(format!("on the {}, {} failed: {first_line}", result.variant, failed.check))
}

/// The same, or what was left open. A trigger that never held may mean that the device did no work.
pub fn why_unusable(result: &VariantResult) -> Option<String> {
    let open = result.reason.as_ref().filter(|_| result.verdict.exit_code(false) == 4);
    let open = open.and_then(|why| why.lines().next());
    grave_failure(result).or(open.map(|why| format!("on the {}, {why}", result.variant)))
}
