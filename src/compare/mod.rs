//! `compare`: whether a candidate is as good as a baseline, in behaviour, numerics, speed and
//! memory. Each part is made of ordinary runs or a search, so all of it works on other hosts.

mod behaviour;
mod memory;
mod numerics;
mod own_scenarios;
pub mod page;
mod plot;
mod result;
mod sides;
mod speed;
pub mod summary;

use std::time::Duration;

use anyhow::Result;
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Scenario;
use reprolab_search::known::Known;

pub use result::{Comparison, Part};

use self::sides::Sides;
use crate::run::Executor;
use crate::search::folder::{Command, Folder, Output, REPORT_FILE, SUMMARY_FILE};
use crate::search::{Choice, Subject};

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
    /// In place of the search's part of the budget.
    pub cases: Option<u64>,
    /// 1.1 allows a tenth more time.
    pub slowdown_limit: f64,
    pub known: Vec<Known>,
    pub output: Output,
}

pub async fn compare(
    options: &Options,
    executor: &Executor,
    progress: &Progress,
) -> Result<Comparison> {
    let mut folder = Folder::open(&options.output, Command::Compare)?;
    let subjects = sides::subjects(options, &folder)?;
    executor.preflight(&subjects.1.each_ref().map(|it| &it.scenario.variants[0]))?;
    let names = sides::names(&subjects);
    folder.begin(names.join(" → "))?;
    let sides = Sides::new(subjects, &folder, executor, progress);
    let mut comparison = Comparison::new(names, executor.options.seed, &folder);
    match measure(&sides, options, &mut comparison).await {
        _ if progress.cancel.is_cancelled() => comparison
            .doubts
            .insert(0, format!("it was interrupted; `{}` goes on", folder.resume_command())),
        Err(error) if error.is::<InputError>() => return Err(error),
        Err(error) => comparison.error = Some(format!("{error:#}")),
        Ok(()) => {}
    }
    comparison.conclude(&options.parts);
    crate::unwritten::note(folder.write(REPORT_FILE, &page::of_comparison(&comparison)?));
    crate::unwritten::note(folder.write(SUMMARY_FILE, &summary::markdown(&comparison)));
    crate::unwritten::note(folder.write_result(&comparison));
    Ok(comparison)
}

async fn measure(sides: &Sides<'_>, options: &Options, comparison: &mut Comparison) -> Result<()> {
    let wants = |part| options.parts.contains(&part);
    let own =
        if wants(Part::Behaviour) { own_scenarios::prepare(sides, options)? } else { Vec::new() };
    // This also builds both, outside the budget.
    if !own_scenarios::both_start(sides, options, comparison).await? {
        return Ok(());
    }
    let hunts_share = if wants(Part::Speed) { 0.7 } else { 1.0 };
    if wants(Part::Behaviour) {
        own_scenarios::compare(sides, options, &own, comparison).await?;
        behaviour::compare(sides, options, options.budget.mul_f64(hunts_share), comparison).await?;
    }
    anyhow::ensure!(!sides.progress.cancel.is_cancelled(), reprolab_core::progress::Interrupted);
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
