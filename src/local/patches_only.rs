//! Tries each variant's patches on a fresh tree or container. Nothing is built, and no device is
//! needed.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Options;
use crate::build::{JobRunner, engine, overlay};
use crate::error::InputError;
use crate::progress::{Event, Interrupted, Progress};
use crate::runtime::{self, devices, lease};
use crate::scenario::{Plan, Scenario, template};
use crate::util::digest;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    Applies,
    NoPatches,
    /// A patch doesn't apply, or the source can't be had.
    Error,
    /// It is not known which patches are meant.
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct PatchResult {
    pub scenario: String,
    pub variant: String,
    pub result: Fit,
    pub source: Option<String>,
    pub patches: Vec<String>,
    pub reason: Option<String>,
}

pub async fn try_all(
    scenarios: &[Scenario],
    options: &Options,
    progress: &Progress,
) -> Result<Vec<PatchResult>> {
    let plans: Vec<&Plan> = scenarios.iter().flat_map(|scenario| &scenario.variants).collect();
    // As in a run, a variable is demanded only where the variant could run.
    for plan in &plans {
        if let Some(error) = unset(plan).filter(|_| devices::missing(&plan.lab.needs).is_none()) {
            return Err(error.into());
        }
    }
    lease::reap().await;
    let jobs = JobRunner::without_log(progress)?;

    let (mut results, mut failures) = (Vec::new(), HashMap::new());
    for (index, plan) in plans.iter().enumerate() {
        let stack =
            digest::of_json(&(&plan.source, &plan.patches, &plan.lab.patch_root, &plan.lab.image));
        let (result, reason) = if plan.patches.is_empty() {
            (Fit::NoPatches, None)
        } else if let Some(error) = unset(plan) {
            (Fit::Skipped, Some(error.to_string()))
        } else {
            if !failures.contains_key(&stack) {
                let (scenario, variant) = (plan.scenario.clone(), plan.name.clone());
                let (began, number, of) = (Instant::now(), index + 1, plans.len());
                progress.emit(Event::VariantStarted { scenario, variant, number, of });
                let failure = try_stack(plan, &jobs, options).await.err();
                if progress.cancel.is_cancelled() {
                    return Err(Interrupted.into());
                }
                progress.emit(Event::VariantFinished { seconds: began.elapsed().as_secs_f64() });
                let failure = failure.map(|error| format!("{error:#}").trim_end().to_owned());
                failures.insert(stack.clone(), failure);
            }
            let failure = failures[&stack].clone();
            (if failure.is_some() { Fit::Error } else { Fit::Applies }, failure)
        };
        results.push(PatchResult {
            scenario: plan.scenario.clone(),
            variant: plan.name.clone(),
            result,
            source: plan.source.as_ref().map(ToString::to_string),
            patches: plan.patches.iter().map(|patch| patch.name()).collect(),
            reason,
        });
    }
    Ok(results)
}

async fn try_stack(plan: &Plan, jobs: &JobRunner, options: &Options) -> Result<()> {
    let source = plan.source.as_ref().context("there is no source to patch")?;
    if plan.engine_image().is_none() {
        jobs.progress.activity("patching a fresh tree");
        return engine::try_patches(jobs, plan, source).await;
    }
    let choice = runtime::choose(plan, &options.preferences, &jobs.progress).await?;
    let docker = choice.docker.context("an image needs Docker")?;
    overlay::patch_image(jobs, plan, &docker, false).await.map(drop)
}

/// A required variable that the source or the patches depend on. The model's, say, don't matter
/// here.
fn unset(plan: &Plan) -> Option<InputError> {
    let used = serde_json::to_string(&(&plan.source, &plan.patches, &plan.lab.patch_root)).ok()?;
    let name = plan.unset.iter().find(|name| used.contains(&template::placeholder(name)))?;
    let error = InputError::new(format!("{}: the variable `{name}` has no value", plan.scenario));
    (!plan.patches.is_empty()).then(|| error.hint(format!("pass --set {name}=…")))
}
