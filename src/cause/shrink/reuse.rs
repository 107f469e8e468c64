//! Tries many smaller scenarios on one live engine.

use std::rc::Rc;

use anyhow::{Context, Result};
use reprolab_core::judge::{self, VariantResult};
use reprolab_core::record::Writer;
use reprolab_core::scenario::built_in::{
    self, EXEC_OK, RESPONSIVE, SLOW_STOP, STARTS, WITHIN_MEMORY,
};
use reprolab_core::scenario::{Action, Check, Step};
use reprolab_engine::engine::Installation;
use reprolab_engine::workload::EngineSlot;

use crate::cause::ChosenVariant;
use crate::cause::runner::Runner;
use crate::local;

const NEED_A_NEW_ENGINE: [&str; 5] = [STARTS, WITHIN_MEMORY, RESPONSIVE, EXEC_OK, SLOW_STOP];

/// Whether the failure shows in replies, the log or a crash, and the steps leave the engine
/// running.
pub fn suits(subject: &ChosenVariant, runner: &Runner) -> bool {
    let plan = subject.plan();
    let is_seen = |check: &Check| {
        (check.request().is_some() && !check.is_solo()) || check.log_pattern().is_some()
    };
    let shows = |(name, _): &(&str, Option<&str>)| {
        (built_in::all().any(|it| it == *name) && !NEED_A_NEW_ENGINE.contains(name))
            || plan
                .all_checks()
                .any(|(own, check)| own == name && check.leaves().into_iter().all(is_seen))
    };
    let only_sends = |step: &Step| {
        matches!(step.action, Action::Send(_) | Action::Wait(_))
            && !step.restarts()
            && step.shutdown().is_none()
    };
    runner.executor.target.is_none()
        && subject.scenario.variants.len() == 1
        && plan.setup.is_empty()
        && plan.services.is_empty()
        && plan.steps.iter().all(only_sends)
        && plan.expect.failure().is_some_and(|expected| expected.symptoms().iter().all(shows))
}

pub struct ReusedEngine {
    installation: Rc<Installation>,
    slot: EngineSlot,
}

impl ReusedEngine {
    pub async fn open(subject: &ChosenVariant, runner: &Runner) -> Result<Self> {
        let (options, secrets) =
            (&runner.executor.options, runner.executor.preflight(&[subject.plan()])?);
        let record = Writer::create(&options.artifacts.join("kept-engine"), secrets.clone())?;
        let installation =
            local::install(subject.plan(), None, &record, options, &runner.quiet).await?;
        Ok(Self { slot: EngineSlot::new(&installation, &secrets, &runner.quiet)?, installation })
    }

    /// It leaves no record, since a run on a fresh engine confirms whatever is kept.
    pub async fn run(&mut self, subject: &ChosenVariant, seed: u64) -> Result<VariantResult> {
        let record = self.slot.run(subject.plan(), seed, false, false).await?.open();
        judge::judge_variants(&subject.scenario, &[record]).pop().context("the run has no result")
    }

    pub async fn close(self) -> Result<()> {
        self.slot.close().await.and(self.installation.state.release().await)
    }
}
