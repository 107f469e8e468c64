//! Hands each scenario to the target: in turn to a host, and side by side to a scheduler.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use reprolab_core::progress::{Event, Interrupted, Progress};
use reprolab_core::record::{Record, ScenarioRecord, Secrets};
use reprolab_engine::build::JobRunner;
use reprolab_engine::runtime::lease::Lease;

use super::array::Array;
use super::client::{Client, Prepared, Shared};
use super::connection::Binary;
use super::sending::{Packed, Packer};
use super::{Target, incoming_record};
use crate::local::{self, Options, rerun};

/// Each is an srun process on the login node, or two kubectl processes here.
const MAX_JOBS: usize = 32;
/// sshd drops connections when more than ten are logging in.
const BETWEEN_LOGINS: Duration = Duration::from_millis(200);

pub struct Run<'a> {
    pub target: &'a Target,
    pub options: &'a Options,
    pub record: &'a Record,
    pub secrets: &'a Secrets,
    /// What `{{ here }}` stood for.
    pub folders: &'a BTreeSet<PathBuf>,
}

impl<'a> Run<'a> {
    /// `pending` has, for each scenario, the indexes of the variants to run.
    pub async fn fill(&self, pending: &[Vec<usize>], progress: &Progress) -> Result<()> {
        let Self { target, options, record, secrets, .. } = *self;
        let mut lease = Lease::new()?;
        let filled = async {
            let jobs = self.prepare(pending, &mut lease, progress).await?;
            let shared = Shared {
                target,
                options,
                record,
                secrets,
                binary: Binary::for_target(target)?,
                array: self.parts().map(Array::new),
                started: Cell::new(0),
                total: Cell::new(jobs.iter().map(|job| job.pending.len()).sum()),
                unreachable: OnceCell::new(),
            };
            // The tasks of an array start by themselves, and each must find its client.
            let most = self.parts().unwrap_or(MAX_JOBS);
            let at_once = if target.is_scheduled() { most.min(jobs.len().max(1)) } else { 1 };
            let run = |(index, job): (usize, Prepared<'a>)| {
                let progress = match at_once {
                    1 => progress.clone(),
                    _ => labelled(progress, self.label(&job)),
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

    /// Of a hunt that has several.
    fn parts(&self) -> Option<usize> {
        match &self.options.job {
            local::Job::Search(search) if search.order.parts > 1 => {
                Some(search.order.parts as usize)
            }
            _ => None,
        }
    }

    fn is_spread(&self) -> bool {
        self.target.spreads_variants() || self.parts().is_some()
    }

    fn label(&self, job: &Prepared) -> String {
        let scenario = &job.recorded.scenario;
        match job.pending[..] {
            [only] if self.is_spread() => {
                format!("{} / {}", scenario.name, scenario.variants[only].name)
            }
            _ => scenario.name.clone(),
        }
    }

    /// Each group runs on one host.
    fn groups(&self, recorded: &ScenarioRecord, pending: &[usize]) -> Vec<Vec<usize>> {
        match self.is_spread() && !self.options.needs_one_host {
            true => rerun::compared_groups(recorded, pending),
            false => vec![pending.to_vec()],
        }
    }

    /// Reads sources and models before any job waits for them.
    async fn prepare(
        &self,
        pending: &[Vec<usize>],
        lease: &mut Lease,
        progress: &Progress,
    ) -> Result<Vec<Prepared<'a>>> {
        let Self { options, record, secrets, folders, .. } = *self;
        local::sweep(progress).await;
        let runner = JobRunner::without_log(progress)?;
        let mut packer = Packer::new(&runner, lease, folders);
        let mut jobs = Vec::new();
        let groups = record.scenarios.iter().zip(pending).flat_map(|(recorded, pending)| {
            self.groups(recorded, pending).into_iter().map(move |group| (recorded, group))
        });
        for (recorded, pending) in groups {
            let mut job = Prepared { recorded, pending: pending.clone(), packed: HashMap::new() };
            for variant in rerun::with_compared(recorded, &pending, None)
                .into_iter()
                .chain(options.job.baseline())
            {
                let packed = match options.url {
                    Some(_) => Ok(Packed::default()),
                    None => packer.pack(&recorded.scenario.variants[variant]).await,
                };
                match packed {
                    _ if progress.cancel.is_cancelled() => return Err(Interrupted.into()),
                    Ok(packed) => drop(job.packed.insert(variant, packed)),
                    Err(error) if pending.contains(&variant) => {
                        job.pending.retain(|other| *other != variant);
                        incoming_record::fail(
                            &recorded.variant_dirs[variant],
                            format!("{error:#}"),
                            secrets,
                        )?;
                    }
                    Err(error) => return Err(error),
                }
            }
            jobs.extend(Some(job).filter(|job| !job.pending.is_empty()));
        }
        Ok(jobs)
    }
}

/// For one of several jobs that share the display.
fn labelled(progress: &Progress, label: String) -> Progress {
    let display = progress.clone();
    let observer = move |event| match event {
        Event::Activity(phase, text) => {
            display.emit(Event::Activity(phase, format!("{label}: {text}")))
        }
        Event::Note(text) => display.note(format!("{label}: {text}")),
        Event::EarlyVerdict(text) => display.note(format!("{label}: verdict: {text}")),
        Event::VariantFinished { seconds } => display.note(format!("{label}: took {seconds:.1}s")),
        Event::VariantStarted { .. } => display.emit(event),
        Event::Advanced { .. } | Event::Status(_) => {}
    };
    Progress::new(observer, progress.cancel.clone())
}
