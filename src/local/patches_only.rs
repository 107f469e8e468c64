//! Tries each variant's patches on a fresh tree or container. Nothing is built, and no device is
//! needed.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::progress::{Event, Interrupted, Progress};
use reprolab_core::scenario::{Plan, Scenario, template};
use reprolab_core::util::digest;
use reprolab_engine::build::fitting::{Fitted, Fitting};
use reprolab_engine::build::{JobRunner, engine, overlay};
use reprolab_engine::runtime::{self, devices, lease};
use serde::Serialize;

use super::Options;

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
    /// Empty if they could not be tried.
    pub each: Vec<Fitted>,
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
        if let Some(error) = unset(plan).filter(|_| devices::missing(&plan.needs()).is_none()) {
            return Err(error.into());
        }
    }
    lease::reap().await;
    let jobs = JobRunner::without_log(progress)?;

    let (mut results, mut tried) = (Vec::new(), HashMap::new());
    for (index, plan) in plans.iter().enumerate() {
        let stack =
            digest::of_json(&(&plan.source, &plan.patches, &plan.lab.patch_root, &plan.lab.image));
        let mut each = Vec::new();
        let (result, reason) = if plan.patches.is_empty() {
            (Fit::NoPatches, None)
        } else if let Some(error) = unset(plan) {
            (Fit::Skipped, Some(error.to_string()))
        } else {
            if !tried.contains_key(&stack) {
                let (scenario, variant) = (plan.scenario.clone(), plan.name.clone());
                let (began, number, of) = (Instant::now(), index + 1, plans.len());
                progress.emit(Event::VariantStarted { scenario, variant, number, of });
                let fitted = try_stack(plan, &jobs, options).await;
                let fitted = fitted.and_then(|each| offer_merges(each, &stack, options));
                if progress.cancel.is_cancelled() {
                    return Err(Interrupted.into());
                }
                progress.emit(Event::VariantFinished { seconds: began.elapsed().as_secs_f64() });
                tried.insert(stack.clone(), fitted.map_err(|error| format!("{error:#}")));
            }
            each = tried[&stack].clone().unwrap_or_default();
            let errors = tried[&stack].as_ref().err().into_iter();
            let reasons = errors.chain(each.iter().filter_map(|it| it.reason.as_ref()));
            let failure =
                reasons.map(|it| it.trim_end().to_owned()).reduce(|all, next| all + "\n" + &next);
            (if failure.is_some() { Fit::Error } else { Fit::Applies }, failure)
        };
        results.push(PatchResult {
            scenario: plan.scenario.clone(),
            variant: plan.name.clone(),
            result,
            source: plan.source.as_ref().map(ToString::to_string),
            patches: plan.patches.iter().map(|patch| patch.name()).collect(),
            each,
            reason,
        });
    }
    Ok(results)
}

/// A merge is never used by itself: it is written out, for the user to read and take.
fn offer_merges(mut each: Vec<Fitted>, stack: &str, options: &Options) -> Result<Vec<Fitted>> {
    let folder = options.artifacts.join(format!("merged-{}", digest::short(stack)));
    for fitted in &mut each {
        let Some(merged) = &fitted.merged else { continue };
        let file = fitted.offered.insert(folder.join(&fitted.patch));
        // The user may have edited the one that was offered before.
        if file.exists() {
            continue;
        }
        std::fs::create_dir_all(&folder)
            .and_then(|()| reprolab_core::util::files::write_atomically(file, merged.as_ref()))
            .with_context(|| format!("can't write {}", file.display()))?;
    }
    Ok(each)
}

async fn try_stack(plan: &Plan, jobs: &JobRunner, options: &Options) -> Result<Vec<Fitted>> {
    let source = plan.source.as_ref().context("there is no source to patch")?;
    if plan.engine_image().is_none() {
        jobs.progress.activity("patching a fresh tree");
        return engine::try_patches(jobs, plan, source).await;
    }
    let choice = runtime::choose(plan, &options.preferences, true, &jobs.progress).await?;
    let docker = choice.docker.context("an image needs Docker")?;
    let fitting = Fitting::default();
    overlay::patch_image(jobs, plan, &docker, Some(&fitting)).await?;
    Ok(fitting.results.into_inner())
}

/// A required variable that the source or the patches depend on. The model's, say, don't matter
/// here.
fn unset(plan: &Plan) -> Option<InputError> {
    let used = serde_json::to_string(&(&plan.source, &plan.patches, &plan.lab.patch_root)).ok()?;
    let name = plan.unset.iter().find(|name| used.contains(&template::placeholder(name)))?;
    let error = InputError::new(format!("{}: the variable `{name}` has no value", plan.scenario));
    (!plan.patches.is_empty()).then(|| error.hint(format!("pass --set {name}=…")))
}
