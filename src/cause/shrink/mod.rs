//! Cuts a scenario down for as long as the same failure shows.
//!
//! Cuts are first tried the cheap way: on one running engine, and without the control. What is left
//! after a stage is confirmed on fresh engines. If that fails, the stage is done again with each
//! cut confirmed. Only a confirmed scenario is ever written.

mod document;
mod patches;
mod reuse;
mod trials;
mod variants;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::record::Secrets;
use reprolab_core::scenario::{Check, Plan, Scenario, write};
use reprolab_core::util::{files, text};
use reprolab_search::minimise::scenario::{Stage, cuts};
use reprolab_search::minimise::{Cut, Minimiser, Tried};
use serde::Serialize;
use serde_json::Value;

pub use self::document::DraftLoader;

use self::patches::Stack;
use self::trials::Trials;
use self::variants::ShrinkVariants;
use super::ChosenVariant;
use super::runner::Runner;
use crate::miniature::{self, Miniature};
use crate::run::Executor;

pub struct ShrinkOptions {
    pub output: PathBuf,
    pub variants: Vec<String>,
    pub control: Option<String>,
    pub no_control: bool,
    pub patches: bool,
    pub budget: Duration,
}

/// The scenario doesn't do what it says, so there is nothing to keep while it shrinks.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    message: String,
    pub code: u8,
}

/// The field names are those of `--json`.
#[derive(Serialize)]
pub struct Shrunk {
    pub output: PathBuf,
    pub variant: String,
    pub control: Option<String>,
    /// False if the budget or an interrupt ended it.
    pub finished: bool,
    pub before: Size,
    pub after: Size,
    /// Those that the control is left with, and the failing variant lacks.
    pub patches: Vec<String>,
    /// With `--patches`: whether every smaller subset was tried.
    pub fewest: bool,
    pub runs: u64,
    pub runs_on_kept_engine: u64,
    /// The last run that showed the failure on a fresh engine.
    pub run_dir: PathBuf,
}

#[derive(Serialize)]
pub struct Size {
    pub steps: usize,
    /// With their copies.
    pub requests: u64,
    /// Of the requests as they are written.
    pub request_bytes: usize,
    pub prompt_tokens: u64,
    pub args: usize,
    pub env: usize,
    pub patches: usize,
}

impl Size {
    fn of(scenario: &Scenario, chosen: &ShrinkVariants) -> Self {
        let plan = ChosenVariant::named(scenario, &chosen.failing).plan().clone();
        let requests = || plan.requests().map(|(_, request)| request);
        Self {
            steps: plan.steps.len(),
            requests: requests().map(|request| u64::from(request.copies())).sum(),
            request_bytes: requests().flat_map(serde_json::to_vec).map(|json| json.len()).sum(),
            prompt_tokens: requests().filter_map(|one| one.prompt_tokens()).map(u64::from).sum(),
            args: plan.args.len(),
            env: plan.env.len(),
            patches: fix_patches(scenario, chosen).len(),
        }
    }
}

/// The control's patches that the failing variant lacks.
fn fix_patches(scenario: &Scenario, chosen: &ShrinkVariants) -> Vec<String> {
    let failing = ChosenVariant::named(scenario, &chosen.failing);
    let control =
        scenario.variants.iter().filter(|plan| Some(&plan.name) == chosen.control.as_ref());
    let added = control.flat_map(|plan| variants::added(&plan.patches, &failing.plan().patches));
    added.map(|(_, patch)| patch.name()).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Confirmation {
    KeptEngine,
    FreshEngines,
    /// With the control too.
    Confirmed,
}

pub async fn shrink(
    scenario: &Scenario,
    request: &ShrinkOptions,
    executor: &Executor,
    progress: &Progress,
) -> Result<Shrunk> {
    let chosen = ShrinkVariants::choose(scenario, request)?;
    let drafts = DraftLoader::beside(&request.output)?;
    let best = drafts.document_of(&chosen.scenario, &request.output)?;
    let original = drafts.load(&best)??;
    let fixed = chosen.control.as_ref().filter(|_| request.patches);
    let stack = fixed.map(|fixed| Stack::of(&best, &chosen.failing, fixed)).transpose()?;
    let (name, time) = (text::slug(&scenario.name), chrono::Utc::now().format("%Y%m%d-%H%M%S"));
    let folder = format!("shrink-{name}-{time}-{:04x}", fastrand::u16(..));
    let runner = Runner::new(executor, &executor.options.artifacts.join(folder), progress);

    let subject = ChosenVariant::named(&original, &chosen.failing);
    let may_keep_engine = reuse::suits(&subject, &runner);
    let (mut trials, run_dir) = Trials::calibrate(runner, &subject).await?;
    if let Some(control) = &chosen.control
        && let Some(mut refusal) =
            trials.control_failure(&ChosenVariant::named(&original, control)).await?
    {
        if !request.patches {
            refusal.message += "\nhint: choose another --control, or pass --no-control";
        }
        return Err(refusal.into());
    }
    if let Some(stack) = &stack {
        stack.confirm(&drafts, &best, &mut trials).await?;
    }
    let mut shrinker = Shrinker {
        protected: if chosen.control.is_some() { BTreeSet::new() } else { watched(subject.plan()) },
        deadline: Instant::now().checked_add(request.budget),
        chosen: &chosen,
        request,
        drafts,
        trials,
        best: best.clone(),
        run_dir,
        may_keep_engine,
        is_fewest: false,
    };
    shrinker.save(best)?;
    let work = async {
        let finished = match &stack {
            Some(stack) => shrinker.shrink_patches(stack).await,
            None => shrinker.shrink_workload().await,
        };
        let released = shrinker.trials.release_engine().await;
        finished.and_then(|finished| released.map(|()| finished))
    };
    let finished = match work.await {
        Err(error) if error.is::<Interrupted>() => false,
        finished => finished?,
    };
    let shrunk = shrinker.drafts.load(&shrinker.best)??;
    Ok(Shrunk {
        output: request.output.clone(),
        variant: chosen.failing.clone(),
        control: chosen.control.clone(),
        finished,
        before: Size::of(&original, &chosen),
        after: Size::of(&shrunk, &chosen),
        patches: fix_patches(&shrunk, &chosen),
        fewest: shrinker.is_fewest && finished,
        runs: shrinker.trials.runs,
        runs_on_kept_engine: shrinker.trials.runs_on_kept_engine,
        run_dir: shrinker.run_dir,
    })
}

/// The requests whose replies the scenario's own checks read. Cut their prompts, and such a check
/// may fail on any engine, which only a control would tell.
fn watched(plan: &Plan) -> BTreeSet<String> {
    let leaves: Vec<_> = plan.checks.values().flat_map(Check::leaves).collect();
    let is_read = |name: &&String| {
        leaves.iter().any(|check| {
            check.looks_at_reply(name) || check.peers().any(|it| it.request.as_ref() == Some(*name))
        })
    };
    plan.requests().map(|(name, _)| name).filter(is_read).cloned().collect()
}

struct Shrinker<'a> {
    request: &'a ShrinkOptions,
    chosen: &'a ShrinkVariants,
    drafts: DraftLoader,
    trials: Trials,
    deadline: Option<Instant>,
    protected: BTreeSet<String>,
    /// The smallest document that is confirmed, and the run that confirmed it.
    best: Value,
    run_dir: PathBuf,
    may_keep_engine: bool,
    is_fewest: bool,
}

impl Shrinker<'_> {
    fn note(&self, text: impl Into<String>) {
        self.trials.runner.progress.note(text);
    }

    fn save(&self, document: Value) -> Result<()> {
        let output = &self.request.output;
        files::write_atomically(
            output,
            write::to_yaml(&Secrets::known().scrubbed(&document)?).as_bytes(),
        )
        .with_context(|| format!("can't write {}", output.display()))
    }

    /// Returns whether it came to its end.
    async fn shrink_workload(&mut self) -> Result<bool> {
        Box::pin(self.try_miniature()).await?;
        // A cut may make room for one of an earlier stage, so it ends when all stages in a row find
        // none.
        let stages = [Stage::Load, Stage::Content, Stage::Engine];
        let (mut minimiser, mut settled) = (Minimiser::new(self.deadline), 0);
        for stage in stages.into_iter().cycle() {
            if settled == stages.len() || minimiser.is_out_of_time() {
                break;
            }
            let before = self.best.clone();
            self.stage(&mut minimiser, stage).await?;
            settled = if self.best == before { settled + 1 } else { 1 };
        }
        Ok(!minimiser.is_out_of_time())
    }

    /// With a tiny model every later try is quick, and anyone can run what is left.
    async fn try_miniature(&mut self) -> Result<()> {
        let scenario = self.drafts.load(&self.best)??;
        let plan = ChosenVariant::named(&scenario, &self.chosen.failing).plan().clone();
        let base = plan.lab.hunt.architectures.model.as_ref();
        let Some(base) =
            base.filter(|_| !miniature::is_generated(&plan) && !self.best["model"].is_null())
        else {
            return Ok(());
        };
        let made = Miniature::of_plan(&plan, &self.trials.runner.progress).await;
        let file = self.request.output.with_extension("jinja");
        let Some(made) = made.ok().filter(|it| it.refused.is_none() && !file.exists()) else {
            return Ok(());
        };
        let (template, mut document) = (made.write_template(file)?, self.best.clone());
        document["model"] = made.written(base, template.as_deref());
        // The engine may refuse to make it, which is no reason to stop.
        let fails = match self.confirm(document).await {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            confirmed => confirmed.unwrap_or(false),
        };
        self.note(format!(
            "a miniature of the model: {}",
            if fails { "still fails" } else { "no" }
        ));
        Ok(template.filter(|_| !fails).map(std::fs::remove_file).transpose().map(drop)?)
    }

    async fn stage(&mut self, minimiser: &mut Minimiser, stage: Stage) -> Result<()> {
        let keeps_engine = stage != Stage::Engine && self.may_keep_engine;
        let confirmation =
            if keeps_engine { Confirmation::KeptEngine } else { Confirmation::FreshEngines };
        let smaller = self.cut_down(minimiser, stage, confirmation).await?;
        if smaller == self.best || self.confirm(smaller).await? {
            return Ok(());
        }
        self.note("that did not hold on fresh engines; trying again, and confirming each cut");
        // What was learnt the cheap way is in doubt.
        *minimiser = Minimiser::new(self.deadline);
        self.cut_down(minimiser, stage, Confirmation::Confirmed).await.map(drop)
    }

    async fn cut_down(
        &mut self,
        minimiser: &mut Minimiser,
        stage: Stage,
        confirmation: Confirmation,
    ) -> Result<Value> {
        let (start, protected, failing) =
            (self.best.clone(), self.protected.clone(), &self.chosen.failing);
        let test = async |document: &Value, cut: Cut<Value>| {
            let Ok(scenario) = self.drafts.load(&cut.candidate)? else { return Ok(Tried::Passes) };
            let fails = if confirmation == Confirmation::Confirmed {
                self.confirm(cut.candidate.clone()).await?
            } else {
                let keeps_engine = confirmation == Confirmation::KeptEngine
                    && self.shows_again_on_one_engine(document).await?;
                let subject = ChosenVariant::named(&scenario, failing);
                self.trials.shows(&subject, keeps_engine).await?.is_some()
            };
            self.note(format!("{}: {}", cut.label, if fails { "still fails" } else { "no" }));
            Ok(if fails { Tried::Fails(cut.candidate) } else { Tried::Passes })
        };
        minimiser.run(start, |document| cuts(document, stage, failing, &protected), test).await
    }

    /// Some failures show once in an engine's life, or not when its caches are warm.
    async fn shows_again_on_one_engine(&mut self, document: &Value) -> Result<bool> {
        if self.trials.runs_on_kept_engine == 0 {
            let subject = ChosenVariant::named(&self.drafts.load(document)??, &self.chosen.failing);
            self.may_keep_engine = self.trials.shows(&subject, true).await?.is_some()
                && self.trials.shows(&subject, true).await?.is_some();
            if !self.may_keep_engine {
                self.note("the failure needs a fresh engine, so each run starts one");
            }
        }
        Ok(self.may_keep_engine)
    }

    /// Makes `document` the best so far, if it fails on a fresh engine and the control passes.
    async fn confirm(&mut self, document: Value) -> Result<bool> {
        let document = self.drafts.tidy(document)?;
        let scenario = self.drafts.load(&document)??;
        let subject = ChosenVariant::named(&scenario, &self.chosen.failing);
        let Some(run_dir) = self.trials.shows(&subject, false).await? else { return Ok(false) };
        if let Some(control) = &self.chosen.control
            && let Some(why) =
                self.trials.control_failure(&ChosenVariant::named(&scenario, control)).await?
        {
            self.note(why.to_string());
            return Ok(false);
        }
        self.save(document.clone())?;
        (self.best, self.run_dir) = (document, run_dir);
        Ok(true)
    }
}
