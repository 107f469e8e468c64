//! Runs a hunt or a comparison's search beside its engines.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use reprolab_core::dialect::translate;
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::record::{Entry, Host, RecordFiles, Writer};
use reprolab_core::scenario::model::Recipe;
use reprolab_core::scenario::{Argv, Limits, Plan, RuntimeKind, Size, Time};
use reprolab_core::util::digest;
use reprolab_engine::build::JobRunner;
use reprolab_engine::build::learner::Learner;
use reprolab_engine::engine::{HttpRequest, Installation, Kind};
use reprolab_engine::lines::Lines;
use reprolab_engine::runtime::lease::Lease;
use reprolab_engine::runtime::{Pod, Spec};
use reprolab_engine::workload::{self, EngineSlot};
use reprolab_search::store::{Event, Store};
use reprolab_search::{Campaign, Capabilities, Coverage, Isolation, Order, Runner, STEERED};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SearchJob {
    pub order: Order,
    /// How many cases run at once, each on servers of its own.
    pub jobs: Option<NonZeroU32>,
    /// The variant that is a comparison's baseline. It is installed beside the one that runs.
    pub baseline: Option<usize>,
    /// Whatever is still going on after this long is cut off.
    pub deadline: Option<Time>,
}

/// A slot for each engine, and on a device one more for the CPU.
struct Slots {
    slots: Vec<EngineSlot>,
    /// For each engine: what goes before its command, to have it forked.
    forking: Vec<Argv>,
    learner: Option<Rc<Learner>>,
    is_exclusive: bool,
    is_external: bool,
}

impl Runner for Slots {
    async fn run(
        &mut self,
        engine: usize,
        plan: &Plan,
        isolation: Isolation,
        stops: bool,
    ) -> Result<RecordFiles> {
        // The CPU's slot has no command to fork with, and leaves the device free.
        let forking = self.forking.get(engine);
        let on_device = self.slots.iter_mut().take(self.forking.len()).enumerate();
        for (index, slot) in on_device.filter(|_| self.is_exclusive && forking.is_some()) {
            if index != engine || isolation == Isolation::Whole {
                slot.kill().await?;
            }
        }
        let slot = &mut self.slots[engine];
        if isolation == Isolation::Whole {
            return Box::pin(slot.run_whole(plan, 0)).await;
        }
        let mut plan = Cow::Borrowed(plan);
        if let Some(forking) = forking.filter(|it| !it.is_empty()) {
            plan.to_mut().lab.serve.splice(..0, forking.clone());
        }
        Box::pin(slot.run(&plan, 0, isolation == Isolation::Fresh && !self.is_external, stops))
            .await
    }

    fn is_up(&self, engine: usize) -> bool {
        self.slots[engine].running().is_some()
    }

    fn capped_memory_in_use(&self, engine: usize) -> Option<u64> {
        self.slots[engine].running()?.capped_memory_in_use()
    }

    fn served_model(&self, engine: usize) -> Option<String> {
        let engine = self.slots[engine].running()?;
        Some(engine.record.secrets.restore(engine.model.as_ref()?))
    }

    async fn describe(&mut self, engine: usize) -> Capabilities {
        let mut found = Capabilities::default();
        let Some(engine) = self.slots[engine].running() else { return found };
        let question = HttpRequest::get(engine.plan().lab.api.context_path(), engine.credentials());
        found.context =
            engine.ask(&question).await.ok().and_then(|(_, body)| translate::context_size(&body));
        let scorer = workload::scorer(engine);
        // What the tokenizer puts before any text.
        if let Ok(before) = scorer.tokenize("", true).await {
            for text in STEERED {
                let tokens = scorer.tokenize(text, true).await.unwrap_or_default();
                found
                    .tokens
                    .insert(text, tokens.strip_prefix(&before[..]).unwrap_or(&tokens).into());
            }
        }
        found
    }

    fn take_reached(&mut self, engine: usize) -> Result<Vec<u32>> {
        self.slots[engine].take_reached()
    }

    async fn learn(&self, question: &Recipe) -> Result<Value> {
        match &self.learner {
            Some(learner) => learner.ask(question).await,
            None => Ok(json!({"refused": "the engine's files can't be seen from the host"})),
        }
    }
}

/// `engines` are the one under test and any baseline. The events go into the record's folder.
pub async fn run(
    engines: &[Rc<Installation>],
    job: &SearchJob,
    part: usize,
    record: &Writer,
    progress: &Progress,
) -> Result<()> {
    let (order, cpu_before) = (&job.order, own_cpu_seconds());
    let mut store = Store::create(&record.dir, order.earlier.clone(), &record.secrets)?;
    let identity = identity(engines);
    anyhow::ensure!(
        order.earlier.began_with.as_ref().is_none_or(|it| *it == identity),
        LabError::new(
            "the engine, its flags or a model has changed since the search began",
            "begin a new one"
        )
    );
    store.write(Event::Began(identity))?;
    let plans = engines.iter().map(|it| it.plan.clone()).collect();
    let mut renderer = None;
    if !order.templates.is_empty() {
        let jobs = JobRunner::new(&record.build_log, progress);
        match super::renderer::start(&jobs, &engines[0].plan).await {
            Err(error) if !progress.cancel.is_cancelled() => {
                progress.note(format!("no chat template can be judged without Jinja: {error:#}"))
            }
            started => renderer = Some(started?),
        }
    }
    let mut campaign = Campaign::new(order, plans, part as u64, store, progress);
    renderer.into_iter().for_each(|it| campaign.render_with(it));
    let is_external = matches!(engines[0].kind, Kind::External(_));
    let is_exclusive = engines.iter().any(|it| it.must_run_alone());
    (campaign.is_external, campaign.is_exclusive) = (is_external, is_exclusive);

    campaign.is_sandboxed = engines[0].facts.iter().any(
        |it| matches!(it, Entry::Placed(placed) if placed.runtime == Some(RuntimeKind::Docker)),
    ) || Pod::this().is_some();
    let (bounded, mut lease) = (progress.child(), Lease::new()?);
    let lines = watched_lines(engines, lease.folder()?, record, progress).await?;
    lines.iter().for_each(|it| campaign.measure(it.source.clone()));
    let cap = memory_cap(&engines[0], progress).await?;
    let new_slot = |engine: &Rc<Installation>| {
        let mut quick = Installation { has_quick_rounds: true, ..Installation::clone(engine) };
        quick.spec.limits.memory_max = quick.spec.limits.memory_max.or(cap);
        let mut slot = EngineSlot::new(&quick, &record.secrets, &bounded)?;
        let is_under_test = Rc::ptr_eq(engine, &engines[0]);
        lines.iter().filter(|_| is_under_test).try_for_each(|it| slot.watch_lines(it))?;
        anyhow::Ok(slot)
    };
    let (mut fork_servers, mut forking) = (Vec::new(), Vec::new());
    for engine in engines {
        let mut slot = new_slot(engine)?;
        let started = slot.start_fork_server(&engine.plan).await;
        campaign.note_reached(&slot.take_reached()?);
        fork_servers.push(slot);
        // Without one, engines start in the ordinary way.
        forking.push(started.unwrap_or_default());
    }
    let has_lasting = !is_external && !is_exclusive;
    // The user's model may be slow enough to keep one job to itself.
    let keeps_one_busy = has_lasting && order.has_own_model && !order.models.is_empty();
    let count = (jobs(&engines[0], job) as usize).max(1 + usize::from(keeps_one_busy));
    let on_cpu = Some(&engines[0]).filter(|it| !it.plan.lab.backend.on_cpu.is_empty());
    let new_runner = |_| {
        Ok(Slots {
            slots: engines.iter().chain(on_cpu).map(new_slot).collect::<Result<_>>()?,
            learner: engines[0].learner.clone(),
            forking: forking.clone(),
            is_exclusive,
            is_external,
        })
    };
    let mut runners: Vec<Slots> =
        (0..count + usize::from(has_lasting)).map(new_runner).collect::<Result<_>>()?;

    progress.running("hunting");
    let end = tokio::time::sleep(job.deadline.map_or(Duration::MAX, |it| it.0));
    let (own, lasting) = runners.split_at_mut(count);
    let mut result =
        bounded.cut_off_at(end, Box::pin(campaign.run(own, lasting.first_mut()))).await.map(drop);
    for slot in runners.into_iter().flat_map(|runner| runner.slots).chain(fork_servers) {
        result = result.and(slot.close().await);
    }
    result = result.and(lease.release().await).and(campaign.store_reached());
    let of_engines = engines.iter().filter_map(|it| it.cpu_time.get()).reduce(|a, b| a + b);
    let coverage = Box::new(Coverage {
        seconds: campaign.seconds(),
        own_cpu_seconds: own_cpu_seconds() - cpu_before,
        engine_cpu_seconds: of_engines.map(|time| time.as_secs_f64()),
        ..Coverage::default()
    });
    result.and(campaign.store.into_inner().write(Event::Progress { block: 0, done: 0, coverage }))
}

/// A search goes on without them, and then says that it can't tell what a change did.
async fn watched_lines(
    engines: &[Rc<Installation>],
    folder: PathBuf,
    record: &Writer,
    progress: &Progress,
) -> Result<Option<Rc<Lines>>> {
    let Some(prefix) = &engines[0].prefix else { return Ok(None) };
    let (jobs, plans) = (
        JobRunner::new(&record.build_log, progress),
        (engines.get(1).map(|it| &it.plan), &engines[0].plan),
    );
    match Box::pin(Lines::prepare(&jobs, plans, prefix, folder)).await {
        Err(error) if !progress.cancel.is_cancelled() => {
            progress.note(format!("the lines that it reaches can't be measured: {error:#}"));
            Ok(None)
        }
        prepared => Ok(prepared?.map(Rc::new)),
    }
}

/// For an engine whose scenario sets none. A default must not keep a search from running.
async fn memory_cap(engine: &Installation, progress: &Progress) -> Result<Option<Size>> {
    if matches!(engine.kind, Kind::External(_)) || engine.spec.limits.memory_max.is_some() {
        return Ok(None);
    }
    let most_of_host = Size((Host::this().memory / 5 * 4) >> 20 << 20);
    let cap = Some(engine.plan.lab.hunt.memory_max.unwrap_or(most_of_host));
    let limits = Limits { memory_max: cap, ..Limits::default() };
    let sandbox = engine.runtime.sandbox(&Spec { limits, ..Spec::default() }).await?;
    let unenforced = sandbox.unenforced().get("memory_max").cloned();
    sandbox.destroy().await?;
    unenforced
        .iter()
        .for_each(|why| progress.note(format!("warning: the engines have no memory cap: {why}")));
    Ok(cap.filter(|_| unenforced.is_none()))
}

fn identity(engines: &[Rc<Installation>]) -> String {
    let of_fact = |fact: &Entry| match fact {
        Entry::Built(built) => Some(digest::of_json(&(&built.source_digest, &built.patches))),
        Entry::Model(model) | Entry::OtherModel(_, model) => Some(model.sha256.clone()),
        _ => None,
    };
    let of_engine = |it: &Rc<Installation>| {
        // Paths differ from host to host.
        let flags = Vec::from_iter(it.plan.args.iter().filter(|word| !word.contains('/')).cloned());
        (Vec::from_iter(it.facts.iter().filter_map(of_fact)), flags)
    };
    digest::of_json(&Vec::from_iter(engines.iter().map(of_engine)))
}

fn jobs(engine: &Installation, job: &SearchJob) -> u32 {
    let lab = &engine.plan.lab;
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let fitting = lab.hunt.memory_max.map_or(u64::MAX, |cap| Host::this().memory / cap.0.max(1));
    let most =
        |usual| u64::from(lab.hunt.jobs.map_or(usual, NonZeroU32::get)).min(fitting.max(1)) as u32;
    match job.jobs {
        // Requests of two jobs would meet in the one server.
        _ if matches!(engine.kind, Kind::External(_)) => 1,
        Some(jobs) => jobs.get(),
        None if engine.must_run_alone() => 1,
        // Each server has a copy of the model, which is only known to be small if it is the lab's.
        None if job.order.models.is_empty() => cores.min(most(2)),
        // With such a model, a job often waits: for a start, a delay, or a crash that may follow.
        None => (cores + cores.div_ceil(2)).min(most(16)),
    }
}

fn own_cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF);
    usage.map_or(0.0, |it| (it.user_time() + it.system_time()).num_microseconds() as f64 / 1e6)
}
