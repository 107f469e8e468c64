//! Runs many plans on one server, each into a record of its own. `hunt`, `compare` and `shrink` do.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reprolab_core::progress::Progress;
use reprolab_core::record::{Entry, RecordFiles, Secrets, Writer};
use reprolab_core::scenario::{Argv, Model, Plan};
use reprolab_core::util::files;

use super::{Prompts, measure_prompts, run_steps, solo};
use crate::build::JobRunner;
use crate::build::model::{self, ModelFiles};
use crate::engine::{Installation, Kind, LiveEngine, Role};
use crate::lines::{LineWatch, Lines};
use crate::runtime::Mount;
use crate::runtime::lease::Lease;

const MADE_DIR: &str = "models";
const MOST_MADE: usize = 3;

pub struct EngineSlot {
    base: Installation,
    secrets: Secrets,
    progress: Progress,
    lease: Lease,
    scratch: PathBuf,
    engine: Option<LiveEngine>,
    /// Of the server that was started last.
    facts: Vec<Entry>,
    /// The last few that were made from recipes.
    made: VecDeque<(Model, ModelFiles)>,
    records: u64,
    quickest_start: Option<Duration>,
}

impl EngineSlot {
    /// It has state of its own, so several may run beside `base`. The caller must `close` it.
    pub fn new(base: &Installation, secrets: &Secrets, progress: &Progress) -> Result<Self> {
        let mut lease = Lease::new()?;
        let (mut base, scratch) = (base.beside()?, lease.folder()?);
        std::fs::create_dir(scratch.join(MADE_DIR))?;
        base.spec.mounts.push(Mount::read_only(&scratch.join(MADE_DIR)));
        Ok(Self {
            base,
            secrets: secrets.clone(),
            progress: Progress::new(|_| (), progress.cancel.clone()),
            scratch,
            made: VecDeque::new(),
            lease,
            engine: None,
            facts: Vec::new(),
            records: 0,
            quickest_start: None,
        })
    }

    /// From now on, the engines of `run` note the lines that they reach.
    pub fn watch_lines(&mut self, lines: &Rc<Lines>) -> Result<()> {
        let watch = LineWatch::new(lines, self.scratch.join("reached"))?;
        self.base.spec.mounts.extend(watch.mounts());
        self.base.line_watch = Some(Rc::new(watch));
        Ok(())
    }

    /// Those that have run since it was last asked.
    pub fn take_reached(&self) -> Result<Vec<u32>> {
        self.base.line_watch.as_ref().map_or(Ok(Vec::new()), |it| it.take_reached())
    }

    pub async fn close(mut self) -> Result<()> {
        let closed = match self.engine.take() {
            Some(engine) => engine.close(Ok(())).await,
            None => Ok(()),
        };
        closed.and(self.base.state.release().await).and(self.lease.release().await)
    }

    pub fn running(&self) -> Option<&LiveEngine> {
        self.engine.as_ref().filter(|engine| engine.is_up())
    }

    pub async fn kill(&mut self) -> Result<()> {
        match self.engine.as_mut().filter(|engine| engine.is_running()) {
            Some(engine) => engine.kill().await,
            None => Ok(()),
        }
    }

    /// Runs the plan's steps once. The server is started anew, with empty state, if it `is_fresh`, is
    /// down, or has other arguments or another model. With `stops` it is then asked to end.
    pub async fn run(
        &mut self,
        plan: &Plan,
        seed: u64,
        is_fresh: bool,
        stops: bool,
    ) -> Result<RecordFiles> {
        let fits = |engine: &LiveEngine| {
            let own = engine.plan();
            (&own.args, &own.env, &own.model) == (&plan.args, &plan.env, &plan.model)
                && own.limits.memory_max == plan.limits.memory_max
        };
        if is_fresh || !self.running().is_some_and(fits) {
            self.reopen(plan).await?;
        }
        let next = self.next_record()?;
        let engine = self.engine.as_mut().context("no engine was opened")?;
        // A search starts hundreds, and asking too early whether one is ready is much of its work.
        engine.quiet_start = self.quickest_start.unwrap_or_default().mul_f64(0.9);
        self.progress.unless_stopped(run_once(engine, plan, seed, stops)).await?;
        self.quickest_start = self.quickest_start.into_iter().chain(engine.start_time).min();

        // What the server logs from now on belongs to the next plan.
        let done = engine.record.clone();
        engine.record_into(&next)?;
        done.flush()?;
        Ok(RecordFiles::read(&done.dir, self.facts.clone())?)
    }

    /// Makes this slot's server the lab's `fork_server`. Returns what goes before the command of an
    /// engine that is to be forked from it.
    pub async fn start_fork_server(&mut self, plan: &Plan) -> Result<Argv> {
        let program = &plan.lab.fork_server;
        ensure!(!program.is_empty() && matches!(self.base.kind, Kind::Managed), "there is none");
        let mut plan = Plan { args: Vec::new(), steps: Vec::new(), ..plan.clone() };
        plan.lab.serve = [&program[..], &["listen".into(), "{{ port }}".into()]].concat();
        plan.env.extend(plan.lab.hunt.env.clone());
        self.run(&plan, 0, true, false).await?;
        let folder = self.running().context("it did not start")?.values.fill("{{ state }}");
        Ok([&program[..], &["run".into(), folder]].concat())
    }

    /// Just as `reprolab run` does it, beside the slot's own server.
    pub async fn run_whole(&mut self, plan: &Plan, seed: u64) -> Result<RecordFiles> {
        let installation = Installation {
            has_quick_rounds: false,
            skips_rounds_after_crash: true,
            line_watch: None,
            ..self.install(plan).await?
        };
        let installation = Rc::new(installation.beside()?);
        let record = self.record_in("whole")?;
        let ran = super::run(&installation, seed, &record, &self.progress).await;
        ran.and(installation.state.release().await).and(record.flush())?;
        Ok(RecordFiles::read(&record.dir, installation.facts.clone())?)
    }

    /// Makes the plan's model, if that has a recipe and was not installed.
    async fn install(&mut self, plan: &Plan) -> Result<Installation> {
        let mut installation = self.base.for_plan(plan);
        let cap = &mut installation.spec.limits.memory_max;
        *cap = cap.map(|cap| plan.limits.memory_max.map_or(cap, |own| own.min(cap)));
        let is_missing = installation.facts.iter().all(|it| !matches!(it, Entry::Model(_)));
        let Some(wanted) = plan.model.as_ref().filter(|it| is_missing && it.recipe.is_some())
        else {
            return Ok(installation);
        };
        let made = match self.made.iter().position(|it| it.0 == *wanted) {
            Some(at) => self.made.remove(at).context("it was just found")?,
            None => {
                let dir = self.scratch.join(MADE_DIR).join(format!("{:x}", fastrand::u64(..)));
                std::fs::create_dir(&dir)?;
                let jobs = JobRunner::without_log(&self.progress)?;
                (wanted.clone(), Box::pin(model::make_in(&jobs, plan, wanted, &dir)).await?)
            }
        };
        installation.values.set("model", &made.1.path);
        installation.facts.push(Entry::Model(made.1.facts.clone()));
        self.made.push_front(made);
        for (_, old) in self.made.split_off(self.made.len().min(MOST_MADE)) {
            old.path.parent().map(files::remove).transpose()?;
        }
        Ok(installation)
    }

    async fn reopen(&mut self, plan: &Plan) -> Result<()> {
        let mut installation = self.install(plan).await?;
        if let Some(watch) = installation.line_watch.as_ref() {
            // The server before it must mark nothing more.
            self.kill().await?;
            watch.reset()?;
        }
        // They have the key that the tool's own questions need.
        installation.plan.steps = self.base.plan.steps.clone();
        if installation.has_quick_rounds {
            // Each round ends by catching up with the log.
            installation.spec.pause_between_reads = Duration::from_millis(200);
        }
        self.facts = installation.facts.clone();
        let cap = installation.spec.limits.memory_max;
        if let Some(old) = self.engine.take_if(|it| it.installation.spec.limits.memory_max != cap) {
            old.close(Ok(())).await?;
        }
        let (installation, record) = (Rc::new(installation), self.next_record()?);
        match &mut self.engine {
            Some(engine) => engine.reopen(&installation, &record).await,
            none => {
                let role = Role::Subject { repeat: 0 };
                *none = Some(LiveEngine::open(&installation, role, &record, &self.progress).await?);
                Ok(())
            }
        }
    }

    /// Two folders take turns, since the server still logs into the one when the other is made.
    fn next_record(&mut self) -> Result<Rc<Writer>> {
        self.records += 1;
        self.record_in(&(self.records % 2).to_string())
    }

    fn record_in(&self, name: &str) -> Result<Rc<Writer>> {
        let record = Writer::create(&self.scratch.join(name), self.secrets.clone())?;
        // It says whether the server is someone else's.
        let mut placed = self.base.facts.iter().filter(|it| matches!(it, Entry::Placed(_)));
        placed.try_for_each(|fact| record.write(fact.clone()))?;
        Ok(Rc::new(record))
    }
}

async fn run_once(engine: &mut LiveEngine, plan: &Plan, seed: u64, stops: bool) -> Result<()> {
    let mut prompts = Prompts::new(seed);
    if plan.requests().any(|(_, request)| request.seeded().is_some()) {
        if !engine.is_up()
            && let Some(failure) = engine.start(None).await?
        {
            anyhow::bail!("the engine {failure}");
        }
        measure_prompts(engine, plan, &mut prompts).await?;
    }
    run_steps(engine, plan, &prompts).await?;
    let record = engine.record.clone();
    if engine.is_well()
        && let Some(replies) = solo::Compared::read(plan, &record)?
        && let Err(error) = replies.send_alone_and_rescore(engine).await
    {
        record.write(Entry::ReferenceFailed(format!("{error:#}")))?;
    }
    let expects_crash = plan
        .expect
        .failure()
        .is_some_and(|it| it.has_symptom(reprolab_core::scenario::built_in::SURVIVES));
    if stops {
        engine.stop().await?;
    } else if engine.has_broken_a_connection.take() || expects_crash {
        engine.confirm_alive().await?;
    }
    if engine.is_running() && !engine.is_well() {
        engine.kill().await?;
    }
    Ok(())
}
