//! Tries many smaller scenarios on one live engine, each with a record of its own.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use reprolab_core::judge::VariantResult;
use reprolab_core::record::{Record, Writer};
use reprolab_core::scenario::built_in::{
    self, EXEC_OK, RESPONSIVE, SLOW_STOP, STARTS, SURVIVES, WITHIN_MEMORY,
};
use reprolab_core::scenario::{Action, Check, Step};
use reprolab_engine::engine::{Installation, LiveEngine, Role};
use reprolab_engine::workload::{self, Prompts};

use crate::cause::ChosenVariant;
use crate::cause::runner::Runner;
use crate::{local, run};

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
    engine: LiveEngine,
    /// Takes the engine's starts, and what it logs between two scenarios.
    idle_record: Rc<Writer>,
}

impl ReusedEngine {
    pub async fn open(subject: &ChosenVariant, runner: &Runner) -> Result<Self> {
        let options = &runner.executor.options;
        let secrets = runner.executor.preflight(&[subject.plan()])?;
        let idle_record = Rc::new(Writer::create(&options.artifacts.join("kept-engine"), secrets)?);
        let installation =
            local::install(subject.plan(), &idle_record, options, &runner.quiet).await?;
        let role = Role::Subject { repeat: 0 };
        match LiveEngine::open(&installation, role, &idle_record, &runner.quiet).await {
            Ok(engine) => Ok(Self { installation, engine, idle_record }),
            Err(error) => installation.state.release().await.and(Err(error)),
        }
    }

    /// Returns the run's folder and its result. An engine that has crashed is started again first.
    pub async fn run(
        &mut self,
        subject: &ChosenVariant,
        runner: &Runner,
        seed: u64,
    ) -> Result<(PathBuf, VariantResult)> {
        let Self { installation, engine, idle_record } = self;
        if !engine.is_up()
            && let Some(failure) = engine.start(None).await?
        {
            bail!("the engine {failure}");
        }
        let mut prompts = Prompts::new(seed);
        workload::measure_prompts(engine, subject.plan(), &mut prompts).await?;

        let scenarios = std::slice::from_ref(&subject.scenario);
        let secrets = &idle_record.secrets;
        let record = Record::create(&runner.executor.options.artifacts, scenarios, seed, secrets)?;
        let writer =
            Rc::new(Writer::create(&record.scenarios[0].variant_dirs[0], secrets.clone())?);
        installation.facts.iter().try_for_each(|fact| writer.write(fact.clone()))?;
        engine.record_into(&writer)?;
        workload::run_steps(engine, subject.plan(), &prompts).await?;
        if subject.plan().expect.failure().is_some_and(|it| it.has_symptom(SURVIVES)) {
            engine.confirm_alive().await?;
        }
        engine.record_into(idle_record)?;
        writer.seal()?;
        let result = run::conclude(&record)?.results.pop().context("the run has no result")?;
        Ok((record.dir, result))
    }

    pub async fn close(self) -> Result<()> {
        self.engine.close(Ok(())).await.and(self.installation.state.release().await)
    }
}
