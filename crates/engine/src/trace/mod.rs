//! Runs a variant's steps again, on engines whose graphs are watched, and records their nodes.
//!
//! Watching a node ends fusion there and can hide a fault, so there are passes of several grains.
//! `judge::location` reads them.

mod control;

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use reprolab_core::judge::location;
use reprolab_core::progress::Progress;
use reprolab_core::record::trace::{Pass, Trace};
use reprolab_core::record::{Entry, VariantRecord, Writer};
use reprolab_core::scenario::Step;
use reprolab_core::util::lock;

pub use control::Control;

use crate::engine::{Installation, LiveEngine, Role};
use crate::runtime::Mount;
use crate::workload::{self, Prompts};

/// A fault that comes and goes may not show in the first.
const REPEATS: usize = 3;

/// The reference must run before the suspect. They may be one variant.
#[derive(Clone, Debug)]
pub struct Order {
    pub reference: String,
    pub suspect: String,
    pub control: Control,
    pub graphs: Option<u32>,
    /// A fixed text is sent in place of the steps.
    pub uses_fixed_text: bool,
    /// The reference's passes, once it has run.
    pub saved: Arc<Mutex<Vec<Trace>>>,
}

struct Tracer<'a> {
    installation: &'a Rc<Installation>,
    order: &'a Order,
    prompts: Prompts,
    record: &'a Writer,
    /// The watched engines' requests and logs are no part of the verdict.
    scratch: tempfile::TempDir,
    progress: &'a Progress,
}

pub async fn run(
    installation: &Rc<Installation>,
    order: &Order,
    seed: u64,
    record: &Writer,
    progress: &Progress,
) -> Result<()> {
    let name = &installation.plan.name;
    if ![&order.reference, &order.suspect].contains(&name) {
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let aside = Rc::new(Writer::create(scratch.path(), record.secrets.clone())?);
    let prompts = workload::prompts(installation, seed, &aside, progress).await?;
    let tracer = Tracer { installation, order, prompts, record, scratch, progress };
    let saved = || lock(&order.saved);
    for pass in [Pass::Outputs, Pass::Nodes].into_iter().filter(|_| *name == order.reference) {
        let trace = tracer.pass(pass, true).await?;
        saved().push(trace);
    }
    if *name != order.suspect {
        return Ok(());
    }
    let is_one = order.reference == order.suspect;
    let repeats = std::iter::repeat_n(Pass::Nodes, if is_one { REPEATS } else { 1 });
    let mut traces = Vec::new();
    for pass in [Pass::Outputs, Pass::Unfollowed].into_iter().chain(repeats) {
        traces.push(tracer.pass(pass, false).await?);
        if traces[0].graphs.is_empty() {
            return Ok(());
        }
    }
    if location::needs_coarser_passes(&saved(), &traces, is_one) {
        tracer.pass(Pass::Layers, false).await?;
        if traces.iter().any(|it| it.failure.is_some() || it.nodes().any(|node| !node.is_on_cpu()))
        {
            tracer.pass(Pass::Host, false).await?;
        }
    }
    Ok(())
}

impl Tracer<'_> {
    /// Each has a new engine, so that all find the same caches.
    async fn pass(&self, pass: Pass, is_reference: bool) -> Result<Trace> {
        let control = &self.order.control;
        let activity = pass.activity();
        let mut watched = Installation::clone(self.installation);
        control.attach(&mut watched.plan.env, pass, is_reference)?;
        watched.spec.mounts.push(Mount::writable(&control.0));

        let aside = Rc::new(Writer::create(self.scratch.path(), self.record.secrets.clone())?);
        let (role, quiet) = (Role::Subject { repeat: 0 }, self.progress.nested(activity));
        let mut engine = LiveEngine::open(&Rc::new(watched), role, &aside, &quiet).await?;
        let worked = quiet.unless_stopped(self.work(&mut engine, pass, is_reference)).await;
        let failure = engine.close(worked).await?;

        aside.flush()?;
        let death = VariantRecord::open_unchecked(&aside.dir).deaths.into_iter().next();
        let failure = death.map(|death| format!("the engine {}", death.exit)).or(failure);
        let mut trace = Trace {
            pass,
            reference: (!is_reference).then(|| self.order.reference.clone()),
            uses_fixed_text: self.uses_fixed_text(),
            graphs: Vec::new(),
            is_cut: false,
            failure,
        };
        control.read_into(&mut trace)?;
        if trace.failure.is_none() && trace.graphs.iter().any(|graph| !graph.is_whole) {
            trace.failure = Some("a graph was not computed to its end".into());
        }
        self.record.write(Entry::Trace(Box::new(trace.clone())))?;
        Ok(trace)
    }

    fn uses_fixed_text(&self) -> bool {
        self.order.uses_fixed_text || !self.installation.plan.steps.iter().any(Step::is_work)
    }

    /// Returns why the engine fell short, if it did.
    async fn work(
        &self,
        engine: &mut LiveEngine,
        pass: Pass,
        is_reference: bool,
    ) -> Result<Option<String>> {
        let (plan, control) = (&self.installation.plan, &self.order.control);
        // A server computes graphs of its own as it starts, and builds differ in those.
        if plan.serves()
            && let Some(why) = engine.start(None).await?
        {
            return Ok(Some(format!("the engine {}", why.lines().next().unwrap_or_default())));
        }
        control.arm(pass, is_reference, self.order.graphs)?;
        if self.uses_fixed_text() {
            return Ok(workload::send_fixed_text(engine)
                .await
                .err()
                .map(|error| format!("{error:#}")));
        }
        let full = async {
            while !control.is_full() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            ran = workload::run_steps(engine, plan, &self.prompts) => ran.map(|()| None),
            () = full => Ok(None),
        }
    }
}
