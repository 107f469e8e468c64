//! Runs variants on this machine.

mod install;
pub mod patches_only;
mod preflight;
pub mod rerun;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use reprolab_core::judge;
use reprolab_core::progress::{Event, Interrupted, Progress};
use reprolab_core::record::{Entry, Record, Secrets, Writer};
use reprolab_core::scenario::{Plan, Scenario};
use reprolab_engine::runtime::{Preferences, lease};
use reprolab_engine::trace;
use reprolab_engine::workload;
use reqwest::Url;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use install::install;
pub use preflight::{can_run_here, preflight};

use crate::explore;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Options {
    #[serde(skip)]
    pub artifacts: PathBuf,
    pub seed: u64,
    pub preferences: Preferences,
    /// A server that is already running.
    #[serde(serialize_with = "url_as_text", deserialize_with = "url_from_text")]
    pub url: Option<Url>,
    pub allow_unenforced_limits: bool,
    /// Switches off address randomisation, where the runtime can.
    pub fixed_addresses: bool,
    /// The variants' speeds are compared, so they run in turn on one host.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_one_host: bool,
    /// Fills the cache, and starts nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_installs: bool,
    /// Only `reprolab locate` sets it.
    #[serde(skip)]
    pub trace: Option<trace::Order>,
}

fn url_as_text<S: Serializer>(url: &Option<Url>, serializer: S) -> Result<S::Ok, S::Error> {
    url.as_ref().map(Url::as_str).serialize(serializer)
}

fn url_from_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref().map(Url::parse).transpose().map_err(serde::de::Error::custom)
}

/// Runs variants into `record`. `pending` has, for each scenario, the indexes of those to run.
/// If the run is interrupted, the record has what was done.
pub async fn fill(
    record: &Record,
    scenarios: &[Scenario],
    pending: &[Vec<usize>],
    secrets: &Secrets,
    options: &Options,
    progress: &Progress,
) -> Result<()> {
    sweep(progress).await;
    let mut queue = Vec::new();
    for ((scenario, recorded), variants) in scenarios.iter().zip(&record.scenarios).zip(pending) {
        queue.extend(variants.iter().map(|at| (&scenario.variants[*at], recorded, *at)));
    }
    for (index, (plan, recorded, at)) in queue.iter().enumerate() {
        let began = Instant::now();
        progress.emit(Event::VariantStarted {
            scenario: plan.scenario.clone(),
            variant: plan.name.clone(),
            number: index + 1,
            of: queue.len(),
        });
        let ran = run_variant(plan, &recorded.variant_dirs[*at], secrets, options, progress).await;
        progress.emit(Event::VariantFinished { seconds: began.elapsed().as_secs_f64() });
        match ran {
            Err(error) if error.is::<Interrupted>() => break,
            ran => ran?,
        }
        // The last one's verdict is in the table that follows at once.
        if index + 1 < queue.len() {
            judge::announce(recorded, *at, progress);
        }
    }
    Ok(())
}

/// A failure of the lab goes into the record. This fails only if it is interrupted, or if the
/// record itself can't be written.
pub async fn run_variant(
    plan: &Plan,
    dir: &Path,
    secrets: &Secrets,
    options: &Options,
    progress: &Progress,
) -> Result<()> {
    let record = Rc::new(Writer::create(dir, secrets.clone())?);
    let attempt = async {
        if let Some(missing) = preflight::missing_device(plan, options) {
            return record.write(Entry::Skipped(missing));
        }
        let installation = install(plan, &record, options, progress).await?;
        let ran = match &plan.hunt {
            _ if options.only_installs => Ok(()),
            Some(order) => {
                explore::run(&installation, order, options.seed, &record, progress).await
            }
            None => workload::run(&installation, options.seed, &record, progress).await,
        };
        let ran = match options.trace.as_ref().filter(|_| ran.is_ok()) {
            Some(order) => trace::run(&installation, order, options.seed, &record, progress).await,
            None => ran,
        };
        ran.and(installation.state.release().await)
    };
    if let Err(error) = attempt.await {
        if progress.cancel.is_cancelled() {
            record.flush().ok();
            return Err(Interrupted.into());
        }
        record.write(Entry::Error(format!("{error:#}").trim_end().to_owned()))?;
    }
    record.seal()
}

/// Removes what killed runs left on this host.
pub async fn sweep(progress: &Progress) {
    let reaped = lease::reap().await;
    if !reaped.removed.is_empty() {
        progress.note("removed what a killed run had left behind");
    }
    for error in &reaped.failures {
        progress.note(format!("an earlier run left something behind: {error:#}"));
    }
}
