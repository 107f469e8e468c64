//! Hands each scenario to the target: in turn to a host, and side by side to Slurm.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};

use super::client::{Client, Shared};
use super::connection::Binary;
use super::sending::{Packed, Packer};
use super::{Start, Target, arrival, resume};
use crate::build::Builder;
use crate::progress::{Event, Interrupted, Progress};
use crate::record::{BUILD_LOG_FILE, Clock, LogWriter, Record, ScenarioRecord, Secrets};
use crate::runtime::lease::Lease;
use crate::runtime::{ProcessRuntime, RuntimeShell};
use crate::util::files;

/// Each is an srun process on the login node.
const MAX_JOBS: usize = 32;
/// sshd drops connections when more than ten are logging in.
const BETWEEN_LOGINS: Duration = Duration::from_millis(200);

/// `pending` has, for each scenario, the indexes of the variants to run.
pub async fn fill<'a>(
    target: &Target,
    start: &Start,
    record: &'a Record,
    pending: &[Vec<usize>],
    secrets: &Secrets,
    progress: &Progress,
) -> Result<()> {
    let mut lease = Lease::new()?;
    let filled = async {
        let jobs = prepare(start, record, pending, secrets, &mut lease, progress).await?;
        let shared = Shared {
            target,
            options: &start.executor.options,
            record,
            secrets,
            binary: Binary::for_target(target)?,
            started: Cell::new(0),
            total: Cell::new(jobs.iter().map(|job| job.pending.len()).sum()),
            unreachable: OnceCell::new(),
        };
        let at_once = if target.slurm.is_some() { MAX_JOBS.min(jobs.len().max(1)) } else { 1 };
        let run = |(index, job): (usize, Prepared<'a>)| {
            let progress = match at_once {
                1 => progress.clone(),
                _ => labelled(progress, job.recorded.scenario.name.clone()),
            };
            let client = Client::new(&shared, job, progress);
            async move {
                if target.ssh.is_some() && index < at_once {
                    tokio::time::sleep(BETWEEN_LOGINS * index as u32).await;
                }
                client.run().await
            }
        };
        let running: Vec<_> = jobs.into_iter().enumerate().map(run).collect();
        // Every job gets to clean up, even after one has failed.
        let results: Vec<_> = stream::iter(running).buffer_unordered(at_once).collect().await;
        results.into_iter().collect::<Result<()>>()
    };
    match filled.await.and(lease.release().await) {
        Err(error) if error.is::<Interrupted>() => Ok(()),
        result => result,
    }
}

/// A scenario, ready to go.
pub struct Prepared<'a> {
    pub recorded: &'a ScenarioRecord,
    pub pending: Vec<usize>,
    /// By variant. It also has those that may have to run again, if the host is another.
    pub packed: HashMap<usize, Packed>,
}

/// Reads sources and models before any job waits for them.
async fn prepare<'a>(
    start: &Start,
    record: &'a Record,
    pending: &[Vec<usize>],
    secrets: &Secrets,
    lease: &mut Lease,
    progress: &Progress,
) -> Result<Vec<Prepared<'a>>> {
    crate::run::sweep(progress).await;
    let log =
        LogWriter::create(&lease.folder()?.join(BUILD_LOG_FILE), Clock::start(), secrets.clone())?;
    let host = RuntimeShell { runtime: &ProcessRuntime::Trusted, progress };
    let builder = Builder { cache: files::cache_dir(), host: &host, log, progress };
    let mut packer = Packer::new(&builder, lease, &start.folders);
    let mut jobs = Vec::new();
    for (recorded, pending) in record.scenarios.iter().zip(pending) {
        let mut job = Prepared { recorded, pending: pending.clone(), packed: HashMap::new() };
        for variant in resume::with_compared(recorded, pending, None) {
            let packed = match start.executor.options.url {
                Some(_) => Ok(Packed::default()),
                None => packer.pack(&recorded.scenario.variants[variant]).await,
            };
            match packed {
                _ if progress.cancel.is_cancelled() => return Err(Interrupted.into()),
                Ok(packed) => drop(job.packed.insert(variant, packed)),
                Err(error) if pending.contains(&variant) => {
                    job.pending.retain(|other| *other != variant);
                    arrival::fail(&recorded.variant_dirs[variant], format!("{error:#}"), secrets)?;
                }
                Err(error) => return Err(error),
            }
        }
        jobs.extend(Some(job).filter(|job| !job.pending.is_empty()));
    }
    Ok(jobs)
}

/// For one of several jobs that share the display.
fn labelled(progress: &Progress, label: String) -> Progress {
    let display = progress.clone();
    let observer = move |event| match event {
        Event::Activity(text) => display.activity(format!("{label}: {text}")),
        Event::Note(text) => display.note(format!("{label}: {text}")),
        Event::VariantFinished { seconds } => display.note(format!("{label}: took {seconds:.1}s")),
        Event::VariantStarted { .. } => display.emit(event),
        Event::Advanced { .. } => {}
    };
    Progress::new(observer, progress.cancel.clone())
}
