//! Cuts a scenario down for as long as the same failure shows.
//!
//! Cuts are first tried the cheap way: on one running engine, and without the control. What is left
//! after a stage is confirmed on fresh engines. If that fails, the stage is done again with each
//! cut confirmed. Only a confirmed scenario is ever written.

mod cuts;
mod document;
mod edit;
mod patches;
mod reuse;
mod trials;
mod variants;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::scenario::{Plan, Scenario, write};
use reprolab_core::util::{digest, files, text};
use serde::Serialize;
use serde_json::Value;

pub use self::document::DraftLoader;

use self::cuts::{Cut, Cuts, Stage};
use self::patches::Stack;
use self::trials::Trials;
use self::variants::ShrinkVariants;
use super::ChosenVariant;
use super::runner::Runner;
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
    control
        .flat_map(|plan| variants::added(plan, failing.plan()))
        .map(|patch| patch.name())
        .collect()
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
        too_small: HashSet::new(),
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
    let leaves = plan.checks.values().flat_map(|check| check.leaves());
    let peers =
        |check: &reprolab_core::scenario::Check| check.peer().and_then(|peer| peer.request.clone());
    leaves.flat_map(|check| [check.request().map(str::to_owned), peers(check)]).flatten().collect()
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
    /// Digests of the documents that didn't show the failure.
    too_small: HashSet<String>,
    is_fewest: bool,
}

impl Shrinker<'_> {
    fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn note(&self, text: impl Into<String>) {
        self.trials.runner.progress.note(text);
    }

    fn save(&self, document: Value) -> Result<()> {
        let output = &self.request.output;
        files::write_atomically(output, write::to_yaml(&document).as_bytes())
            .with_context(|| format!("can't write {}", output.display()))
    }

    /// Returns whether it came to its end.
    async fn shrink_workload(&mut self) -> Result<bool> {
        // A cut may make room for one of an earlier stage, so it ends when all stages in a row find
        // none.
        let stages = [Stage::Load, Stage::Content, Stage::Engine];
        let mut settled = 0;
        for stage in stages.into_iter().cycle() {
            if settled == stages.len() || self.is_out_of_time() {
                break;
            }
            let before = self.best.clone();
            self.stage(stage).await?;
            settled = if self.best == before { settled + 1 } else { 1 };
        }
        Ok(!self.is_out_of_time())
    }

    async fn stage(&mut self, stage: Stage) -> Result<()> {
        let keeps_engine = stage != Stage::Engine && self.may_keep_engine;
        let confirmation =
            if keeps_engine { Confirmation::KeptEngine } else { Confirmation::FreshEngines };
        let smaller = self.cut_down(stage, confirmation).await?;
        if smaller == self.best || self.confirm(smaller).await? {
            return Ok(());
        }
        self.note("that did not hold on fresh engines; trying again, and confirming each cut");
        self.too_small.clear();
        self.cut_down(stage, Confirmation::Confirmed).await.map(drop)
    }

    async fn cut_down(&mut self, stage: Stage, mut confirmation: Confirmation) -> Result<Value> {
        let mut document = self.best.clone();
        let mut too_much: Vec<Cut> = Vec::new();
        let mut is_engine_proven = false;
        while !self.is_out_of_time() {
            let cuts = Cuts {
                document: &document,
                variant: &self.chosen.failing,
                protected: &self.protected,
            };
            let mut cuts = cuts.of(stage).into_iter();
            let Some(cut) = cuts.find(|cut| !too_much.iter().any(|it| cut.goes_as_far_as(it)))
            else {
                break;
            };
            let smaller = cut.apply(&document);
            let Ok(scenario) = self.drafts.load(&smaller)? else {
                too_much.push(cut);
                continue;
            };
            if self.too_small.contains(&digest::of_json(&smaller)) {
                too_much.push(cut);
                continue;
            }
            if confirmation == Confirmation::KeptEngine
                && !std::mem::replace(&mut is_engine_proven, true)
            {
                self.may_keep_engine = self.shows_again_on_one_engine(&document).await?;
                confirmation =
                    if self.may_keep_engine { confirmation } else { Confirmation::FreshEngines };
            }
            let holds = if confirmation == Confirmation::Confirmed {
                self.confirm(smaller.clone()).await?
            } else {
                let subject = ChosenVariant::named(&scenario, &self.chosen.failing);
                self.trials
                    .shows(&subject, confirmation == Confirmation::KeptEngine)
                    .await?
                    .is_some()
            };
            self.note(format!("{}: {}", cut.label, if holds { "still fails" } else { "no" }));
            if holds {
                document = smaller;
            } else {
                self.too_small.insert(digest::of_json(&smaller));
                too_much.push(cut);
            }
        }
        Ok(document)
    }

    /// Some failures show once in an engine's life, or not when its caches are warm.
    async fn shows_again_on_one_engine(&mut self, document: &Value) -> Result<bool> {
        let subject = ChosenVariant::named(&self.drafts.load(document)??, &self.chosen.failing);
        let wanted = if self.trials.runs_on_kept_engine == 0 { 2 } else { 0 };
        for _ in 0..wanted {
            if self.trials.shows(&subject, true).await?.is_none() {
                self.note("the failure needs a fresh engine, so each run starts one");
                return Ok(false);
            }
        }
        Ok(true)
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
