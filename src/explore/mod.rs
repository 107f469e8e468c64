//! A hunt as it runs beside the engine: it generates cases, judges them live, and shrinks and
//! confirms what fails. `hunt` orders one, and writes out what it found.

mod bench;
mod case;
mod confirm;
mod coverage;
mod cuts;
mod findings;
mod generate;
mod job;
mod shrink;
mod signature;
mod title;
mod trial;

use std::cell::{Cell, RefCell};
use std::num::NonZeroU32;

use anyhow::Result;
use futures_util::future::join_all;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use reprolab_core::progress::Progress;
use reprolab_core::record::Writer;
use reprolab_core::scenario::hunt::HuntOrder;
use reprolab_engine::engine::{Installation, Kind};
use reprolab_engine::runtime::lease::Lease;
use tokio::time::Instant;

pub use case::Twin;
pub use confirm::Found;
pub use coverage::Coverage;
pub use findings::{Fate, Outcome};
pub use signature::Signature;

use self::bench::Bench;
use self::findings::Findings;
use self::job::Hunt;
use self::trial::ForbiddenLines;

/// Writes what it finds into the record's folder, where `Outcome::read` finds it.
pub async fn run(
    installation: &Installation,
    order: &HuntOrder,
    seed: u64,
    record: &Writer,
    progress: &Progress,
) -> Result<()> {
    let (lab, began, cpu_before) = (&installation.plan.lab, Instant::now(), own_cpu_seconds());
    let replays = order.replays.iter().map(|text| serde_json::from_str(text));
    let (part, parts) = order.part.unwrap_or((0, 1));
    let hunt = Hunt {
        seed,
        cases: order.cases,
        cases_per_engine: lab.hunt.cases_per_engine(),
        end: order.budget.and_then(|budget| began.checked_add(budget.0)),
        lines: ForbiddenLines::of(&installation.plan),
        findings: RefCell::new(Findings::create(&record.dir, &record.secrets)?),
        replays: RefCell::new(replays.collect::<Result<_, _>>()?),
        next_engine: Cell::new(part.into()),
        engine_stride: parts.into(),
        is_over: Cell::new(false),
        progress,
    };
    let mut lease = Lease::new()?;
    let new_bench = |_| Bench::new(installation, &record.secrets, &lease.folder()?, progress);
    let mut benches: Vec<Bench> =
        (0..jobs(installation, order)).map(new_bench).collect::<Result<_>>()?;

    progress.running("hunting");
    let work = async |bench: &mut Bench| {
        let worked = progress.unless_stopped(hunt.work(bench)).await;
        hunt.is_over.set(hunt.is_over.get() || worked.is_err());
        worked.and(bench.close().await)
    };
    let results = join_all(benches.iter_mut().map(&work)).await;

    let findings = &mut hunt.findings.into_inner();
    let coverage = &mut findings.outcome.coverage;
    coverage.seconds = began.elapsed().as_secs_f64();
    coverage.own_cpu_seconds = own_cpu_seconds() - cpu_before;
    coverage.engine_cpu_seconds = installation.cpu_time.get().map(|time| time.as_secs_f64());
    let saved = findings.save_coverage();
    results.into_iter().collect::<Result<()>>().and(saved).and(lease.release().await)
}

fn jobs(installation: &Installation, order: &HuntOrder) -> u32 {
    let lab = &installation.plan.lab;
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    match order.jobs {
        // Requests of two jobs would meet in the one server.
        _ if matches!(installation.kind, Kind::External(_)) => 1,
        Some(jobs) => jobs.get(),
        None if !lab.needs.is_empty() => 1,
        // Each engine has a copy of the model, which is only known to be small if it is the lab's.
        None if order.models.is_empty() => cores.min(lab.hunt.jobs.map_or(2, NonZeroU32::get)),
        // With such a model, a job often waits: for a start, a delay, or a crash that may follow.
        None => (cores + cores.div_ceil(2)).min(lab.hunt.jobs.map_or(16, NonZeroU32::get)),
    }
}

fn own_cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF);
    usage.map_or(0.0, |it| (it.user_time() + it.system_time()).num_microseconds() as f64 / 1e6)
}
