//! The near side: takes one scenario through one connection.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::connection::{Binary, Connection};
use super::link::Link;
use super::protocol::{Order, Report, VERSION, Work};
use super::sending::Packed;
use super::{Target, incoming_record, sending};
use crate::error::LabError;
use crate::local::Options;
use crate::progress::{Event, Interrupted, Progress};
use crate::record::{Record, ScenarioRecord, Secrets};
use crate::util::files;

/// How long the agent may take to stop its engine and remove what it made.
const CLEAN_UP: Duration = Duration::from_secs(60);

type ClientLink = Link<Report, Order>;

/// What the scenarios of a run have in common.
pub struct Shared<'a> {
    pub target: &'a Target,
    pub options: &'a Options,
    pub record: &'a Record,
    pub secrets: &'a Secrets,
    pub binary: Binary,
    /// Counts of variants, for the display.
    pub started: Cell<usize>,
    pub total: Cell<usize>,
    /// Why the host could not be logged in to, and any remedy. Trying again could lock the account.
    pub unreachable: OnceCell<(String, Option<String>)>,
}

/// A scenario, ready to go.
pub struct Prepared<'a> {
    pub recorded: &'a ScenarioRecord,
    pub pending: Vec<usize>,
    /// By variant. It also has those that may have to run again, if the host is another.
    pub packed: HashMap<usize, Packed>,
}

pub struct Client<'a> {
    shared: &'a Shared<'a>,
    /// A variant leaves its `pending` when it is sealed.
    job: Prepared<'a>,
    progress: Progress,
}

impl<'a> Client<'a> {
    pub fn new(shared: &'a Shared<'a>, job: Prepared<'a>, progress: Progress) -> Self {
        Self { shared, job, progress }
    }

    /// A fault of the target goes into the record. This fails only if it is interrupted, or if the
    /// record can't be written.
    pub async fn run(mut self) -> Result<()> {
        let Err(error) = self.connect().await else { return Ok(()) };
        if self.progress.cancel.is_cancelled() {
            return Err(Interrupted.into());
        }
        let reason = format!("{error:#}");
        self.job
            .pending
            .iter()
            .try_for_each(|variant| self.lose(*variant, &reason, error.is::<LabError>()))
    }

    fn lose(&self, variant: usize, reason: &str, has_hint: bool) -> Result<()> {
        let Shared { target, record, secrets, .. } = self.shared;
        let reason = match has_hint {
            true => reason.to_owned(),
            false => format!("{reason}\nhint: `{}` runs it again", record.resume_command()),
        };
        let dir = &self.job.recorded.variant_dirs[variant];
        incoming_record::lose(dir, &target.to_string(), &reason, secrets)
    }

    async fn connect(&mut self) -> Result<()> {
        let Shared { target, binary, secrets, unreachable, .. } = self.shared;
        ensure!(!self.progress.cancel.is_cancelled(), Interrupted);
        match unreachable.get() {
            Some((problem, Some(remedy))) => bail!(LabError::new(problem, remedy)),
            Some((problem, None)) => bail!("{problem}"),
            None => {}
        }
        let scenario = &self.job.recorded.scenario;
        let plans: Vec<_> =
            self.job.packed.keys().map(|index| &scenario.variants[*index]).collect();
        let job = target.slurm.as_ref().map(|slurm| slurm.job(&scenario.name, &plans));
        let lost_after = format!("--lost-after={}", target.lost_after);
        let mut args = vec!["agent", &lost_after];
        args.extend(job.as_ref().map(|_| "--in-job"));

        self.progress.note(format!("connecting to {target}"));
        let mut connection =
            Connection::start(target, job, binary, &args, secrets, &self.progress)?;
        let mut link = match connection.ready(binary, &self.progress).await {
            Ok((input, output)) => Link::new(input, output, target.lost_after.0),
            Err(error) => {
                let error = connection.fail(error).await;
                if target.slurm.is_none() {
                    unreachable.get_or_init(|| match error.downcast_ref::<LabError>() {
                        Some(known) => (known.problem.clone(), Some(known.remedy.clone())),
                        None => (format!("{error:#}"), None),
                    });
                }
                return Err(error);
            }
        };
        let conversed = self.converse(&mut link, &connection).await;
        drop(link);
        match conversed {
            Err(error) if !error.is::<Interrupted>() => Err(connection.fail(error).await),
            conversed => {
                connection.close(CLEAN_UP).await;
                conversed
            }
        }
    }

    async fn converse(&mut self, link: &mut ClientLink, connection: &Connection<'_>) -> Result<()> {
        let (Report::Hello { version, host }, _) =
            self.progress.unless_stopped(link.receive()).await?
        else {
            bail!("the agent did not introduce itself");
        };
        ensure!(
            version == VERSION,
            LabError::new(
                format!("the agent is reprolab {version}, and this is {VERSION}"),
                "--remote-binary takes a build of the same version"
            )
        );
        self.progress.note(format!("running on {host}"));
        let (recorded, Shared { started, total, .. }) = (self.job.recorded, self.shared);
        let mut wanted = crate::local::rerun::discard_from_other_hosts(
            recorded, &self.job.pending, &host, &self.progress,
        )?;
        wanted.retain(|variant| self.job.packed.contains_key(variant));
        total.set(total.get() + wanted.len() - self.job.pending.len());
        self.job.pending = wanted;

        while let Some(&variant) = self.job.pending.first() {
            let (plan, began) = (&recorded.scenario.variants[variant], Instant::now());
            started.set(started.get() + 1);
            self.progress.emit(Event::VariantStarted {
                scenario: plan.scenario.clone(),
                variant: plan.name.clone(),
                number: started.get(),
                of: total.get(),
            });
            let ran = self.run_variant(variant, link, connection).await;
            self.progress.emit(Event::VariantFinished { seconds: began.elapsed().as_secs_f64() });
            ran?;
            if self.shared.total.get() > 1 {
                crate::judge::announce(self.job.recorded, variant, &self.progress);
            }
            self.job.pending.remove(0);
        }
        Ok(())
    }

    async fn run_variant(
        &self,
        variant: usize,
        link: &mut ClientLink,
        connection: &Connection<'_>,
    ) -> Result<()> {
        let (recorded, packed) = (self.job.recorded, &self.job.packed[&variant]);
        let (plan, dir) = (&recorded.scenario.variants[variant], &recorded.variant_dirs[variant]);
        let (mut secrets, needed) = (self.shared.secrets.values().clone(), plan.secrets());
        secrets.retain(|name, _| needed.contains(name));
        let work = Work {
            variant,
            options: self.shared.options.clone(),
            package: sending::package(recorded)?,
            inputs: packed.inputs.clone(),
            secrets,
        };
        // The agent asks by digest, so it can have no file but these.
        let on_offer: HashMap<_, _> = work
            .manifests()
            .flat_map(|manifest| manifest.files.iter().map(move |item| (manifest, item)))
            .map(|(manifest, item)| {
                (item.sha256.clone(), (manifest.root.join(&item.name), item.bytes))
            })
            .collect();
        files::recreate_dir(dir)?;
        link.outbox.send(&Order::Run(Box::new(work)));

        loop {
            let (report, bytes) = match self.progress.unless_stopped(link.receive()).await {
                Err(error) if error.is::<Interrupted>() => {
                    self.stop(link, dir).await;
                    return Err(error);
                }
                Err(error) => return Err(connection.confirm().await.err().unwrap_or(error)),
                Ok(received) => received,
            };
            match report {
                Report::Event(event) => self.progress.emit(event),
                Report::Append(name) => incoming_record::append(dir, &name, &bytes)?,
                Report::Want(sums) => {
                    for sum in sums {
                        let (path, bytes) =
                            on_offer.get(&sum).context("the agent wants an unknown file")?;
                        link.outbox.send_file(&Order::Content, path.clone(), 0..*bytes);
                    }
                }
                Report::Finished(seal) => {
                    connection.confirm().await?;
                    return incoming_record::accept(
                        dir,
                        &seal,
                        plan,
                        packed.source_digest.as_deref(),
                    );
                }
                Report::Failed { reason, has_hint } => {
                    return self.lose(variant, &reason, has_hint);
                }
                Report::Hello { .. } => return Err(anyhow!("the agent started again")),
            }
        }
    }

    /// Hangs up, and takes the rest of the unfinished record while the agent cleans up.
    async fn stop(&self, link: &mut ClientLink, dir: &std::path::Path) {
        link.hang_up();
        self.progress.activity("waiting for the target to clean up");
        let drain = async {
            while let Ok((report, bytes)) = link.receive().await {
                if let Report::Append(name) = report {
                    incoming_record::append(dir, &name, &bytes).ok();
                }
            }
        };
        tokio::time::timeout(CLEAN_UP, drain).await.ok();
    }
}
