//! Runs variants on this machine.

mod install;
pub mod patches_only;
mod preflight;
mod renderer;
pub mod rerun;
mod search;
mod timing;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use reprolab_core::judge;
use reprolab_core::progress::{Event, Interrupted, Progress};
use reprolab_core::record::{Entry, Record, Secrets, Writer};
use reprolab_core::scenario::{Plan, Scenario};
use reprolab_engine::engine::Installation;
use reprolab_engine::runtime::{Preferences, lease};
use reprolab_engine::trace;
use reprolab_engine::workload;
use reqwest::Url;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use install::install;
pub use preflight::{can_run_here, preflight};
pub use search::SearchJob;
pub use timing::TimingJob;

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
    /// The variants are compared, so they run in turn on one host.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_one_host: bool,
    #[serde(skip)]
    pub job: Job,
}

/// What is done with a variant once it is installed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub enum Job {
    /// Its steps.
    #[default]
    Run,
    /// Nothing: the cache is filled for a later stage.
    Install,
    /// Its steps, and then the same with ggml's graphs watched. Only on this machine.
    #[serde(skip)]
    Trace(trace::Order),
    Search(Box<SearchJob>),
    /// It is timed beside the first variant.
    Time(TimingJob),
}

impl Job {
    /// The variant that doesn't run by itself, and is installed beside the others.
    pub fn baseline(&self) -> Option<usize> {
        match self {
            Self::Search(search) => search.baseline,
            Self::Time(_) => Some(0),
            _ => None,
        }
    }

    /// If not, its record has no rounds: it gives no verdict, and can't be resumed as a run.
    pub fn runs_steps(&self) -> bool {
        !matches!(self, Self::Search(_) | Self::Time(_))
    }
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
        queue.extend(variants.iter().map(|at| (scenario, recorded, *at)));
    }
    for (index, (scenario, recorded, at)) in queue.iter().enumerate() {
        let (plan, began) = (&scenario.variants[*at], Instant::now());
        progress.emit(Event::VariantStarted {
            scenario: plan.scenario.clone(),
            variant: plan.name.clone(),
            number: index + 1,
            of: queue.len(),
        });
        let baseline = options.job.baseline().map(|at| &scenario.variants[at]);
        let variant = Variant { plan, index: *at, baseline };
        let ran =
            run_variant(variant, &recorded.variant_dirs[*at], secrets, options, progress).await;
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

/// One of a scenario's variants, by its index.
pub struct Variant<'a> {
    pub plan: &'a Plan,
    pub index: usize,
    pub baseline: Option<&'a Plan>,
}

/// A failure of the lab goes into the record. This fails only if it is interrupted, or if the
/// record itself can't be written.
pub async fn run_variant(
    Variant { plan, index, baseline }: Variant<'_>,
    dir: &Path,
    secrets: &Secrets,
    options: &Options,
    progress: &Progress,
) -> Result<()> {
    let record = Rc::new(Writer::create(dir, secrets.clone())?);
    let (mut engines, seed) = (Vec::<Rc<Installation>>::new(), options.seed);
    let attempt = async {
        let plans = || [plan].into_iter().chain(baseline);
        if let Some(missing) = plans().find_map(|plan| preflight::missing_device(plan, options)) {
            return record.write(Entry::Skipped(missing));
        }
        for mut plan in plans().cloned() {
            secrets.restore_in_recipes(&mut plan)?;
            engines.push(
                install(&plan, engines.first().map(|it| &**it), &record, options, progress).await?,
            );
        }
        // The larger futures would not fit on the stack of a debug build.
        match &options.job {
            Job::Run => workload::run(&engines[0], seed, &record, progress).await,
            Job::Install => Ok(()),
            Job::Trace(order) => {
                workload::run(&engines[0], seed, &record, progress).await?;
                trace::run(&engines[0], order, seed, &record, progress).await
            }
            Job::Time(job) => {
                Box::pin(timing::run([&engines[1], &engines[0]], job, &record, progress)).await
            }
            Job::Search(job) => {
                Box::pin(search::run(&engines, job, index, &record, progress)).await
            }
        }
    };
    let mut result = attempt.await;
    for engine in engines {
        result = result.and(engine.state.release().await);
    }
    if let Err(error) = result {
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
