//! `compare`: whether a candidate is as good as a baseline, in behaviour, numerics, speed and
//! memory. Each part is made of ordinary runs and hunts, so all of it works on other hosts.

mod behaviour;
pub mod history;
mod memory;
mod numerics;
mod own_scenarios;
pub mod page;
mod plot;
mod result;
mod sides;
mod speed;
pub mod summary;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Scenario;
use reprolab_core::util::files;

pub use result::{Comparison, Part};

use self::sides::Sides;
use crate::hunt::{Choice, REPORT_FILE, Subject};
use crate::run::Executor;

const RESULT_FILE: &str = "comparison.json";
const MARKDOWN_FILE: &str = "summary.md";

pub struct Options {
    /// The baseline, and the candidate.
    pub choices: [Choice; 2],
    /// The file whose two variants they are.
    pub file: Option<Scenario>,
    /// The user's other scenarios, each with one variant.
    pub with: Vec<Scenario>,
    pub parts: Vec<Part>,
    /// For the hunts and for speed. The rest takes as long as it takes.
    pub budget: Duration,
    /// For each hunt, in place of its part of the budget.
    pub cases: Option<u64>,
    /// 1.1 allows a tenth more time.
    pub slowdown_limit: f64,
    pub output: PathBuf,
}

pub async fn compare(
    options: &Options,
    executor: &Executor,
    progress: &Progress,
) -> Result<Comparison> {
    let output = &options.output;
    if output.join(RESULT_FILE).exists() {
        return Err(InputError::new(format!("{} holds an earlier comparison", output.display()))
            .hint("name another folder with -o, or remove this one")
            .into());
    }
    let sides = Sides::new(options, executor, progress)?;
    let mut comparison = Comparison::new(sides.names(), executor.options.seed, output);
    match measure(&sides, options, &mut comparison).await {
        _ if progress.cancel.is_cancelled() => comparison.doubts.push("it was interrupted".into()),
        Err(error) if error.is::<InputError>() => return Err(error),
        Err(error) => comparison.error = Some(format!("{error:#}")),
        Ok(()) => {}
    }
    comparison.conclude(&options.parts);
    let write =
        |name: &str, text: &str| files::write_atomically(&output.join(name), text.as_bytes());
    write(REPORT_FILE, &page::of_comparison(&comparison)?)
        .and_then(|()| write(MARKDOWN_FILE, &summary::markdown(&comparison)))
        .and_then(|()| files::write_json(&output.join(RESULT_FILE), &comparison))
        .with_context(|| format!("can't write in {}", output.display()))?;
    Ok(comparison)
}

async fn measure(sides: &Sides<'_>, options: &Options, comparison: &mut Comparison) -> Result<()> {
    let wants = |part| options.parts.contains(&part);
    let own =
        if wants(Part::Behaviour) { own_scenarios::prepare(sides, options)? } else { Vec::new() };
    // This also builds both, outside the budget.
    if !own_scenarios::both_start(sides, comparison).await? {
        return Ok(());
    }
    let hunts_share = if wants(Part::Speed) { 0.7 } else { 1.0 };
    if wants(Part::Behaviour) {
        own_scenarios::compare(sides, &own, comparison).await?;
        behaviour::compare(sides, options, options.budget.mul_f64(hunts_share), comparison).await?;
    }
    if wants(Part::Numerics) {
        comparison.numerics = numerics::compare(sides).await?;
    }
    if wants(Part::Speed) {
        let share = if wants(Part::Behaviour) { 1.0 - hunts_share } else { 1.0 };
        comparison.speed =
            speed::compare(sides, options.budget.mul_f64(share), options.slowdown_limit).await?;
    }
    if wants(Part::Memory) {
        comparison.memory = memory::compare(sides).await?;
    }
    Ok(())
}

/// Each side as a scenario, for trying its patches.
pub fn as_scenarios(choices: &[Choice; 2]) -> Result<Vec<Scenario>> {
    let folder = tempfile::tempdir()?;
    let scenario = |(choice, name): (&Choice, &str)| {
        let mut scenario = match &choice.scenario {
            Some(scenario) => return Ok(scenario.clone()),
            None => Subject::new(choice, folder.path())?.scenario,
        };
        (scenario.variants[0].scenario, scenario.variants[0].name) =
            ("compare".into(), name.into());
        Ok(scenario)
    };
    choices.iter().zip(sides::NAMES).map(scenario).collect()
}
