//! Rounds: what a live engine used in each, and whether it survived.

use crate::runtime::devices::MemoryWatch;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use regex::Regex;
use reprolab_core::dialect::Api;
use reprolab_core::record::{Ending, Entry, Observation, Round, Scope, Usage};
use reprolab_core::scenario::{Check, Resource, Shutdown, Step, Subject};

use super::{LiveEngine, Role};
use crate::runtime::cgroup::Cgroup;
use crate::runtime::{Pod, Sampler};

/// The worst sign in a round that the engine may be going down.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CrashHint {
    #[default]
    None,
    ServerError,
    Signalled,
    /// A broken connection, a time-out or an error frame.
    BrokenReply,
}

impl CrashHint {
    pub fn is_from_a_request(self) -> bool {
        matches!(self, Self::ServerError | Self::BrokenReply)
    }

    pub fn of(observation: &Observation) -> Self {
        match observation.exchange.ending {
            Ending::Disconnected => Self::None,
            Ending::Complete if !observation.ends_well() => Self::BrokenReply,
            Ending::Complete if observation.exchange.status >= Some(500) => Self::ServerError,
            Ending::Complete => Self::None,
            _ => Self::BrokenReply,
        }
    }
}

/// What is kept from one round to the next.
#[derive(Default)]
pub struct Watch {
    sampler: Option<Sampler>,
    device_memory: Option<MemoryWatch>,
    /// None if they can't be seen.
    pub oom_kills: Option<u64>,
    /// Only then: those of the whole host, when the round began.
    pub host_oom_kills: Option<i64>,
    /// The newest round in the record.
    pub round: Option<u32>,
    /// The length of the log when that round began.
    pub log_at_round: u64,
    /// Which start of the engine this is.
    start: u32,
}

pub fn host_oom_kills() -> Option<i64> {
    procfs::vmstat().ok()?.get("oom_kill").copied()
}

impl LiveEngine {
    /// Writes the sandbox's confinement to the record, and starts sampling it.
    pub(super) fn begin_watching(&mut self) -> Result<()> {
        let Role::Subject { repeat } = self.role else { return Ok(()) };
        let unenforced = self.sandbox.unenforced().clone();
        for (name, reason) in unenforced.iter().filter(|_| repeat == 0) {
            self.progress.note(format!("going on without the limit {name}: {reason}"));
        }
        let cgroup = self.cgroup().cloned();
        let asked = self.plan().limits.entries();
        let mut limits =
            cgroup.as_ref().map(|cgroup| cgroup.limits().entries()).unwrap_or_default();
        limits.retain(|(name, _)| asked.iter().any(|(asked, _)| asked == name));
        let oom_kills = self.oom_kills();
        self.record.write(Entry::Scope(Scope {
            repeat,
            cgroup_version: cgroup.as_ref().map(|cgroup| cgroup.version as u8),
            cgroup: cgroup.as_ref().and_then(|it| Some(it.dir("memory")?.to_string_lossy().into())),
            watches_memory: oom_kills.is_some(),
            limits: limits.into_iter().collect(),
            unenforced,
            values: self.values.without_secrets(),
            hidden_secrets: self.hidden_secrets(),
            takes_stacks: self.installation.state.stacks.is_ok(),
        }))?;
        let samples = self.record.samples()?;
        let sampler =
            self.measured_cgroup().map(|it| Sampler::start(it.clone(), samples, self.record.clock));
        let start = if self.is_up { self.record.next_start() } else { 0 };
        let asks = |check: &Check| {
            matches!(check.subject, Subject::Resource { resource: Resource::DeviceMemory, .. })
        };
        let device_memory =
            self.plan().leaf_checks().any(asks).then(|| self.installation.devices.watch_memory());
        self.watch = Watch { sampler, device_memory, oom_kills, start, ..Watch::default() };
        Ok(())
    }

    fn hidden_secrets(&self) -> BTreeMap<String, Vec<String>> {
        let secrets = &self.record.secrets;
        let hidden = |pattern: &str| {
            let names = secrets.hidden_from(&Regex::new(&self.values.fill(pattern)).ok()?);
            (!names.is_empty()).then(|| (pattern.to_owned(), names))
        };
        let checks = self.plan().leaf_checks().filter(|_| !secrets.is_empty());
        checks.flat_map(Check::patterns).filter_map(hidden).collect()
    }

    /// With `needs_server`, starts the server unless it is up. If that fails, it is not running
    /// afterwards.
    pub async fn begin_round(
        &mut self,
        step: &Step,
        index: u32,
        needs_server: bool,
    ) -> Result<Round> {
        self.most_memory();
        self.watch.device_memory.iter().for_each(MemoryWatch::forget);
        let id = self.record.next_round();
        self.watch.round = Some(id);
        self.watch.log_at_round = self.record.log.bytes();
        self.watch.host_oom_kills = self.watch.oom_kills.is_none().then(host_oom_kills).flatten();
        self.crashes.take();
        let began = self.record.clock.now();
        let before = self.usage();
        if needs_server && !self.is_up {
            self.watch.start = self.record.next_start();
            let early_stop = step.shutdown().filter(|shutdown| shutdown.during_start);
            self.start_within(Some(id), early_stop.map(Shutdown::delay)).await?;
        }
        Ok(Round {
            id,
            repeat: if let Role::Subject { repeat } = self.role { repeat } else { 0 },
            step: (!step.name.is_empty()).then(|| step.name.clone()),
            index,
            engine: self.is_up.then_some(self.watch.start),
            began,
            ended: began,
            before,
            after: before,
            memory_sampled: None,
            device_memory: None,
        })
    }

    /// After a sign of a crash this waits for it, so that the crash is named and not its
    /// consequences.
    pub async fn end_round(&mut self, mut round: Round, ends_step: bool) -> Result<()> {
        let grace = match self.crash_hint.get() {
            CrashHint::None => Duration::ZERO,
            CrashHint::Signalled => Api::LONGEST_DEATH,
            // A search need not wait so long, since it then asks whether the engine is alive.
            CrashHint::BrokenReply if !self.installation.has_quick_rounds => {
                self.sandbox.confirm().await?;
                Api::LONGEST_DEATH
            }
            CrashHint::BrokenReply | CrashHint::ServerError => match self.plan().lab.api {
                // A search may cause thousands of errors, and only vLLM is known to die long after one.
                Api::Openai | Api::Ollama if self.installation.has_quick_rounds => Duration::ZERO,
                api => api.death_after_server_error(),
            },
        };
        round.ended = self.record.clock.now();
        round.after = self.usage();
        round.memory_sampled = self.most_memory();
        round.device_memory = self.watch.device_memory.as_ref().and_then(MemoryWatch::take_most);
        if ends_step && !self.installation.has_quick_rounds {
            self.await_quiet_log().await;
        }
        self.note_fate(grace).await?;
        if self.crash_hint.get().is_from_a_request() {
            self.await_end_if_failing().await?;
        }
        self.crash_hint.set(CrashHint::None);
        self.record.write(Entry::Round(round))
    }

    /// Ends the record's part in this engine. The server may stay up for another record.
    pub fn end_watching(&mut self) -> Result<()> {
        // A cgroup that has gone took its count of OOM kills with it.
        if std::mem::take(&mut self.watch).oom_kills.is_some() {
            self.oom_kills().context("the engine's cgroup was removed from outside")?;
        }
        Ok(())
    }

    pub(super) fn oom_kills(&self) -> Option<u64> {
        let own = self
            .sandbox
            .own_memory_kills()
            .filter(|_| matches!(self.installation.kind, super::Kind::Managed));
        own.into_iter().chain(self.cgroup().and_then(Cgroup::oom_kills)).reduce(|a, b| a + b)
    }

    /// Adds all that has run in its sandbox to the installation's CPU time.
    pub(super) fn count_cpu_time(&self) {
        // A pod's cgroup holds this process too.
        let cgroup = self.cgroup().filter(|_| Pod::this().is_none());
        if let Some(own) = cgroup.and_then(|it| it.usage().cpu).map(Duration::from_micros) {
            self.installation.cpu_time.update(|sum| Some(sum.unwrap_or_default() + own));
        }
    }

    fn measured_cgroup(&self) -> Option<&Cgroup> {
        self.cgroup().filter(|_| !self.installation.has_quick_rounds)
    }

    fn usage(&self) -> Usage {
        self.measured_cgroup().map(Cgroup::usage).unwrap_or_default()
    }

    /// Since the last call.
    fn most_memory(&self) -> Option<u64> {
        self.watch.sampler.as_ref()?.take_most_memory()
    }

    /// An engine logs a request just after it replies. Those lines belong to this step, not the
    /// next.
    pub(super) async fn await_quiet_log(&self) {
        for _ in 0..10 {
            let before = self.record.log.bytes();
            tokio::time::sleep(Duration::from_millis(15)).await;
            if self.record.log.bytes() == before {
                break;
            }
        }
    }
}
