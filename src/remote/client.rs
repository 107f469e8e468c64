//! The near side: takes variants of one scenario to the target, in turn.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reprolab_core::error::LabError;
use reprolab_core::progress::{Event, Interrupted, Phase, Progress};
use reprolab_core::record::{Entry, Record, ScenarioRecord, Secrets};
use reprolab_core::scenario::template;
use reprolab_core::util::files;

use super::array::{Array, Member};
use super::connection::{Binary, Connection, OutOfMemory};
use super::link::Link;
use super::protocol::{Order, Report, VERSION, Work};
use super::sending::Packed;
use super::transport::{Stage, Transport, Wanted};
use super::{Target, incoming_record, sending};
use crate::local::{Job, Options};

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
    /// Of a hunt in several parts, each of which is a variant.
    pub array: Option<Array>,
    /// Counts of variants, for the display.
    pub started: Cell<usize>,
    pub total: Cell<usize>,
    /// Why the host could not be logged in to, and any remedy. Trying again could lock the account.
    pub unreachable: OnceCell<(String, Option<String>)>,
}

/// Variants of a scenario that must run on one host, ready to go.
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
    /// Where the last agent ran.
    host: Option<String>,
    /// Of the variant in hand: what was fetched and built for it, and whether its engine was started.
    facts: Vec<Entry>,
    has_started_engine: bool,
}

impl<'a> Client<'a> {
    pub fn new(shared: &'a Shared<'a>, job: Prepared<'a>, progress: Progress) -> Self {
        Self { shared, job, progress, host: None, facts: Vec::new(), has_started_engine: false }
    }

    /// A fault of the target goes into the record. This fails only if it is interrupted, or if the
    /// record can't be written.
    pub async fn run(mut self) -> Result<()> {
        while let Some(&first) = self.job.pending.first() {
            let is_spread = self.shared.target.spreads_variants() || self.shared.array.is_some();
            let only = is_spread.then_some(first);
            let Err(error) = self.use_one_place(only).await else { continue };
            ensure!(!self.progress.cancel.is_cancelled(), Interrupted);
            for variant in self
                .job
                .pending
                .extract_if(.., |it| only.is_none_or(|only| only == *it))
                .collect::<Vec<_>>()
            {
                self.give_up(variant, &error)?;
            }
        }
        Ok(())
    }

    fn give_up(&self, variant: usize, error: &anyhow::Error) -> Result<()> {
        if !error.is::<OutOfMemory>() {
            return self.lose(variant, &format!("{error:#}"), error.is::<LabError>());
        }
        let recorded = self.job.recorded;
        let (plan, dir) = (&recorded.scenario.variants[variant], &recorded.variant_dirs[variant]);
        let hint = match plan.limits.memory_max {
            Some(limit) if self.has_started_engine && self.shared.options.job.runs_steps() => {
                return incoming_record::run_out_of_memory(
                    dir, &self.facts, limit, self.shared.secrets,
                );
            }
            Some(_) => "raise limits.memory_max, which holds for reprolab's agent too",
            None => "set limits.memory_max, or raise the namespace's default limit",
        };
        self.lose(variant, &LabError::new(error.to_string(), hint).to_string(), true)
    }

    fn lose(&self, variant: usize, reason: &str, has_hint: bool) -> Result<()> {
        let Shared { target, record, secrets, options, .. } = self.shared;
        // A search has its own way to go on.
        let reason = match has_hint || matches!(options.job, Job::Search(_)) {
            true => reason.to_owned(),
            false => format!("{reason}\nhint: `{}` runs it again", record.resume_command()),
        };
        let dir = &self.job.recorded.variant_dirs[variant];
        incoming_record::lose(dir, &target.to_string(), &reason, secrets)
    }

    /// Runs that one variant there, or else all that are pending.
    async fn use_one_place(&mut self, only: Option<usize>) -> Result<()> {
        let Shared { target, options, unreachable, .. } = self.shared;
        ensure!(!self.progress.cancel.is_cancelled(), Interrupted);
        match unreachable.get() {
            Some((problem, Some(remedy))) => bail!(LabError::new(problem, remedy)),
            Some((problem, None)) => bail!("{problem}"),
            None => {}
        }
        let scenario = &self.job.recorded.scenario;
        let indexes = self.job.packed.keys().filter(|it| only.is_none_or(|only| only == **it));
        let plans = &Vec::from_iter(indexes.map(|index| &scenario.variants[*index]));
        let (host, array) = (self.host.clone(), self.shared.array.as_ref());
        let (beside, member) =
            (host.as_deref(), array.zip(only).map(|(array, index)| Member { array, index }));
        let transport =
            target.transport(&Wanted { title: &scenario.name, plans, options, beside, member })?;
        self.has_started_engine = false;
        self.progress.note(format!("connecting to {target}"));
        let mut used = Ok(());
        for stage in transport.stages() {
            if used.is_ok() && only.is_none_or(|only| self.job.pending.contains(&only)) {
                used = self.connect(&*transport, *stage, only).await;
            }
        }
        transport.remove(&self.progress).await;
        used
    }

    async fn connect(
        &mut self,
        transport: &dyn Transport,
        stage: Stage,
        only: Option<usize>,
    ) -> Result<()> {
        let Shared { target, binary, secrets, unreachable, .. } = self.shared;
        let (patience, lost_after) =
            (target.lost_after.0, format!("--lost-after={}", target.lost_after));
        let mut args = vec!["agent", &lost_after];
        args.extend(target.is_scheduled().then_some("--in-job"));

        let mut connection =
            Connection::start(transport, stage, binary, &args, secrets, &self.progress).await?;
        let mut link = match connection.ready(binary, &self.progress).await {
            Ok((input, output)) => Link::new(input, output, patience),
            Err(error) => {
                let error = connection.fail(error, patience, &self.progress).await;
                if !target.is_scheduled() {
                    unreachable.get_or_init(|| match error.downcast_ref::<LabError>() {
                        Some(known) => (known.problem.clone(), Some(known.remedy.clone())),
                        None => (format!("{error:#}"), None),
                    });
                }
                return Err(error);
            }
        };
        let conversed = async {
            self.greet(&mut link).await?;
            match only {
                Some(variant) => self.take(variant, stage, &mut link, transport).await?,
                None => {
                    while let Some(&variant) = self.job.pending.first() {
                        self.take(variant, stage, &mut link, transport).await?;
                    }
                }
            }
            anyhow::Ok(())
        };
        let conversed = conversed.await;
        drop(link);
        match conversed {
            Err(error) if !error.is::<Interrupted>() => {
                Err(connection.fail(error, patience, &self.progress).await)
            }
            conversed => {
                connection.close(CLEAN_UP).await;
                conversed
            }
        }
    }

    /// What ran on another host, and is compared with a pending variant, becomes pending too.
    async fn greet(&mut self, link: &mut ClientLink) -> Result<()> {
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
        if self.host.as_ref() == Some(&host) {
            return Ok(());
        }
        self.progress.note(format!("running on {host}"));
        let mut wanted = crate::local::rerun::discard_from_other_hosts(
            self.job.recorded, &self.job.pending, &host, &self.progress,
        )?;
        wanted.retain(|variant| self.job.packed.contains_key(variant));
        self.shared.total.update(|total| total + wanted.len() - self.job.pending.len());
        (self.job.pending, self.host) = (wanted, Some(host));
        Ok(())
    }

    async fn take(
        &mut self,
        variant: usize,
        stage: Stage,
        link: &mut ClientLink,
        transport: &dyn Transport,
    ) -> Result<()> {
        let (recorded, Shared { started, total, .. }) = (self.job.recorded, self.shared);
        let (plan, began) = (&recorded.scenario.variants[variant], Instant::now());
        if stage == transport.stages()[0] {
            started.set(started.get() + 1);
            self.progress.emit(Event::VariantStarted {
                scenario: plan.scenario.clone(),
                variant: plan.name.clone(),
                number: started.get(),
                of: total.get(),
            });
        }
        let is_sealed = self.run_variant(variant, stage, link, transport).await;
        if matches!(is_sealed, Ok(false)) {
            return Ok(());
        }
        self.progress.emit(Event::VariantFinished { seconds: began.elapsed().as_secs_f64() });
        is_sealed?;
        if total.get() > 1 {
            reprolab_core::judge::announce(recorded, variant, &self.progress);
        }
        self.job.pending.retain(|other| *other != variant);
        Ok(())
    }

    /// Returns whether its record is sealed. If not, it is ready for the next stage.
    async fn run_variant(
        &mut self,
        variant: usize,
        stage: Stage,
        link: &mut ClientLink,
        transport: &dyn Transport,
    ) -> Result<bool> {
        let (recorded, packed) = (self.job.recorded, &self.job.packed[&variant]);
        let (plan, dir) = (&recorded.scenario.variants[variant], &recorded.variant_dirs[variant]);
        let (options, mut secrets) = (self.shared.options, self.shared.secrets.values().clone());
        let mut needed = plan.secrets();
        needed.extend(
            options
                .job
                .baseline()
                .into_iter()
                .flat_map(|at| recorded.scenario.variants[at].secrets()),
        );
        secrets.retain(|name, _| needed.contains(name) || name.starts_with(template::WRITTEN));
        let work = Work {
            variant,
            options: options.clone(),
            job: if stage == Stage::Prepare { Job::Install } else { options.job.clone() },
            baseline: options.job.baseline().map(|at| (at, self.job.packed[&at].inputs.clone())),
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
                Err(error) => return Err(transport.confirm().await.err().unwrap_or(error)),
                Ok(received) => received,
            };
            match report {
                Report::Event(event) => {
                    self.has_started_engine |= matches!(event, Event::Activity(Phase::Running, _));
                    self.progress.emit(event);
                }
                Report::Append(name) => incoming_record::append(dir, &name, &bytes)?,
                Report::Want(sums) => {
                    for sum in sums {
                        let (path, bytes) =
                            on_offer.get(&sum).context("the agent wants an unknown file")?;
                        link.outbox.send_file(&Order::Content, path.clone(), 0..*bytes);
                    }
                }
                Report::Finished(seal) => {
                    transport.confirm().await?;
                    incoming_record::accept(dir, &seal, plan, packed.source_digest.as_deref())?;
                    return Ok(true);
                }
                Report::Installed => {
                    self.facts = incoming_record::facts(dir);
                    return Ok(false);
                }
                Report::Failed { reason, has_hint } => {
                    return self.lose(variant, &reason, has_hint).map(|()| true);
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
