//! `compare`: whether a candidate is as good as a baseline, in behaviour, numerics, speed and
//! memory. Each part is made of ordinary runs or a search, so all of it works on other hosts.

mod behaviour;
mod budget;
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

use anyhow::{Result, ensure};
use reprolab_core::dialect::Api;
use reprolab_core::error::InputError;
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::scenario::Scenario;
use reprolab_search::known::Known;

pub use result::{Comparison, Part};

use self::budget::{Budget, OutOfTime};
use self::result::{LeftOut, Measured};
use self::sides::Sides;
use crate::remote::Target;
use crate::run::Executor;
use crate::search::folder::{Command, FINDINGS_DIR, Folder, Output, REPORT_FILE, SUMMARY_FILE};
use crate::search::{Choice, Subject};

/// The most of behaviour's time that the user's own scenarios get.
const FOR_OWN_SCENARIOS: f64 = 0.7;

pub struct Options {
    /// The baseline, and the candidate.
    pub choices: [Choice; 2],
    /// The file whose two variants they are.
    pub file: Option<Scenario>,
    /// The user's other scenarios, each with one variant.
    pub with: Vec<Scenario>,
    pub parts: Vec<Part>,
    /// The user named them, so none may be left out.
    pub are_parts_named: bool,
    /// For all of it, apart from fetching and building.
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
    let mut subjects = sides::subjects(options, &folder)?;
    executor.preflight(&subjects.1.each_ref().map(|it| &it.scenario.variants[0]))?;
    require_one_pod(&subjects.1, options, executor)?;
    let names = sides::names(&subjects);
    folder.begin(names.join(" → "))?;
    for subject in subjects.1.iter_mut().filter(|_| options.parts.contains(&Part::Behaviour)) {
        crate::miniature::add_to(subject, &folder.path.join(FINDINGS_DIR), progress).await?;
    }
    let sides = Sides::new(subjects, &folder, executor, options.budget, progress);
    let mut comparison = Comparison::new(names, executor.options.seed, &folder);
    match measure(&sides, options, &mut comparison).await {
        _ if progress.cancel.is_cancelled() => comparison
            .doubts
            .insert(0, format!("it was interrupted; `{}` goes on", folder.resume_command())),
        Err(error) if error.is::<InputError>() => return Err(error),
        Err(error) => comparison.error = Some(format!("{error:#}")),
        Ok(()) => {}
    }
    comparison.conditions = sides.conditions.take();
    comparison.conclude(&options.parts);
    crate::unwritten::note(folder.write(REPORT_FILE, &page::of_comparison(&comparison)?));
    crate::unwritten::note(folder.write(SUMMARY_FILE, &summary::markdown(&comparison)));
    crate::unwritten::note(folder.write_result(&comparison));
    Ok(comparison)
}

/// Behaviour and speed need both engines in one place, and a pod has one image.
fn require_one_pod(subjects: &[Subject; 2], options: &Options, executor: &Executor) -> Result<()> {
    let [baseline, candidate] =
        subjects.each_ref().map(|it| it.scenario.variants[0].engine_image());
    ensure!(
        baseline == candidate
            || !executor.target.as_ref().is_some_and(Target::spreads_variants)
            || !options.parts.iter().any(|it| matches!(it, Part::Behaviour | Part::Speed)),
        InputError::new("behaviour and speed need both sides in one pod, and these are two images")
            .hint("compare `pypi:`, `conda:` or `git:` sources, or use a host with Docker, or --only numerics,memory")
    );
    Ok(())
}

async fn measure(sides: &Sides<'_>, options: &Options, comparison: &mut Comparison) -> Result<()> {
    let wants = |part| options.parts.contains(&part);
    let own =
        if wants(Part::Behaviour) { own_scenarios::prepare(sides, options)? } else { Vec::new() };
    let leave_out = |comparison: &mut Comparison, part: Part, reason: &'static str| {
        if wants(part) {
            sides.progress.note(format!("{} can't be compared: {reason}", part.name()));
            comparison.left_out.push(LeftOut { part, reason, blocks: options.are_parts_named });
        }
    };
    if [0, 1].iter().any(|side| sides.plan(*side).lab.api == Api::Openai) {
        leave_out(comparison, Part::Numerics, "the OpenAI API can't force tokens");
    }
    let Some(started) = own_scenarios::both_start(sides, options, comparison).await? else {
        return Ok(());
    };
    if started.iter().any(|it| it.record.scopes.iter().all(|scope| scope.cgroup.is_none())) {
        leave_out(comparison, Part::Memory, "the engines have no cgroup to measure them in");
    }
    let mut parts = options.parts.clone();
    parts.retain(|part| comparison.left_out.iter().all(|it| it.part != *part));
    for (part, share) in Budget::shares(&parts) {
        ensure!(!sides.progress.cancel.is_cancelled(), Interrupted);
        let time = sides.budget.left().mul_f64(share);
        sides.cut_off.set(sides.budget.spent() + time);
        match part {
            Part::Numerics => comparison.numerics = if_in_time(numerics::compare(sides).await)?,
            Part::Memory => comparison.memory = if_in_time(memory::compare(sides).await)?,
            Part::Speed => {
                comparison.speed = speed::compare(sides, time, options.slowdown_limit).await?
            }
            Part::Behaviour => {
                // With a number of cases, behaviour takes as long as it takes.
                let own_time =
                    options.cases.map_or(time.mul_f64(FOR_OWN_SCENARIOS), |_| Duration::MAX);
                sides.cut_off.set(sides.budget.spent().saturating_add(own_time));
                own_scenarios::compare(sides, options, &own, comparison).await?;
                behaviour::compare(sides, options, sides.budget.left(), comparison).await?;
            }
        }
    }
    Ok(())
}

fn if_in_time<T>(measured: Result<Measured<T>>) -> Result<Measured<T>> {
    match measured {
        Err(error) if error.is::<OutOfTime>() => Ok(Measured::unobserved(error.to_string())),
        measured => measured,
    }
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
