//! Drives the stages for each variant, and tells an observer how it goes.

pub mod patches_only;
mod preflight;
pub mod variant;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use reqwest::Url;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use preflight::{can_run_here, preflight, preflight_plans};

use crate::judge::{self, Verdicts};
use crate::progress::{Event, Interrupted, Progress};
use crate::record::{Record, Secrets};
use crate::runtime::{Preferences, lease};
use crate::scenario::Scenario;
use crate::util::files;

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
}

fn url_as_text<S: Serializer>(url: &Option<Url>, serializer: S) -> Result<S::Ok, S::Error> {
    url.as_ref().map(Url::as_str).serialize(serializer)
}

fn url_from_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref().map(Url::parse).transpose().map_err(serde::de::Error::custom)
}

/// Runs the variants that `wanted` picks, by the indexes of scenario and variant, into `record`.
/// If the run is interrupted, the record has what was done.
pub async fn fill(
    record: &Record,
    scenarios: &[Scenario],
    secrets: &Secrets,
    options: &Options,
    progress: &Progress,
    wanted: impl Fn(usize, usize) -> bool,
) -> Result<()> {
    sweep(progress).await;
    let places = scenarios
        .iter()
        .enumerate()
        .flat_map(|(s, scenario)| (0..scenario.variants.len()).map(move |v| (s, v)));
    let places: Vec<_> = places.filter(|(s, v)| wanted(*s, *v)).collect();
    for (index, (s, v)) in places.iter().enumerate() {
        let (plan, began) = (&scenarios[*s].variants[*v], Instant::now());
        progress.emit(Event::VariantStarted {
            scenario: plan.scenario.clone(),
            variant: plan.name.clone(),
            number: index + 1,
            of: places.len(),
        });
        let ran =
            variant::run(plan, &record.scenarios[*s].variant_dirs[*v], secrets, options, progress)
                .await;
        progress.emit(Event::VariantFinished { seconds: began.elapsed().as_secs_f64() });
        match ran {
            Err(error) if error.is::<Interrupted>() => break,
            ran => ran?,
        }
    }
    Ok(())
}

/// Removes what killed runs left on this host.
pub async fn sweep(progress: &Progress) {
    let reaped = lease::reap().await;
    if !reaped.removed.is_empty() {
        progress.note("removed what a killed run had left behind");
    }
    reaped.failures.iter().for_each(|error| {
        progress.note(format!("an earlier run left something behind: {error:#}"))
    });
}

/// Judges a record, and stores the verdicts in it.
pub fn conclude(record: &Record) -> Result<Verdicts> {
    let verdicts = judge::judge(record);
    let stored = serde_json::json!({"results": verdicts.results});
    files::write_json(&record.dir.join(judge::VERDICTS_FILE), &stored).map_err(|error| {
        anyhow::anyhow!("can't write the verdicts in {}: {error}", record.dir.display())
    })?;
    Ok(verdicts)
}
