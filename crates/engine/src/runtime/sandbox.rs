//! The interface that both runtimes have.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use nix::sys::signal::Signal;
use reprolab_core::error::LabError;
use reprolab_core::record::{Exit, Output};
use reprolab_core::scenario::{Argv, Env, Limits};
use tokio::sync::{mpsc, watch};

use super::cgroup::Cgroup;
use super::devices::Access;
use super::pipes::Pipes;

/// What a sandbox must offer.
#[derive(Clone, Default)]
pub struct Spec {
    pub limits: Limits,
    pub mounts: Vec<Mount>,
    pub devices: Access,
    /// Whether a server in it must be reachable.
    pub serves: bool,
    /// How many more ports it needs.
    pub services: u16,
    /// A wish only: Docker's usual seccomp profile forbids it.
    pub fixed_addresses: bool,
    /// Of a process's output. It spares our CPU, and makes the lines' times that much less exact.
    pub pause_between_reads: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: PathBuf,
    pub writable: bool,
}

impl Mount {
    pub fn read_only(path: &Path) -> Self {
        Self { host: path.to_owned(), inside: path.to_owned(), writable: false }
    }

    pub fn writable(path: &Path) -> Self {
        Self { writable: true, ..Self::read_only(path) }
    }
}

#[derive(Clone, Default)]
pub struct Command {
    pub argv: Argv,
    pub env: Env,
    /// Entries to put before lists such as `PATH`, whose value only the sandbox knows.
    pub prepended: Vec<(&'static str, String)>,
    pub cwd: PathBuf,
}

impl Command {
    /// The entry comes before any that the list was given earlier.
    pub fn prepend(&mut self, list: &'static str, entry: String) {
        match self.prepended.iter_mut().find(|it| it.0 == list) {
            Some((_, earlier)) => *earlier = format!("{entry}:{earlier}"),
            None => self.prepended.push((list, entry)),
        }
    }
}

#[async_trait(?Send)]
pub trait Runtime {
    async fn sandbox(&self, spec: &Spec) -> Result<Box<dyn Sandbox>>;
}

/// One scope, in which an engine and its probes run.
#[async_trait(?Send)]
pub trait Sandbox {
    fn cgroup(&self) -> Option<&Cgroup>;

    /// The limits that are not in force, each with the reason and the remedy.
    fn unenforced(&self) -> &BTreeMap<String, String>;

    /// How often the runtime has killed for memory, if it enforces `memory_max` without the kernel.
    fn own_memory_kills(&self) -> Option<u64> {
        None
    }

    /// In bytes, as `memory_max` counts them.
    fn memory_in_use(&self) -> Option<u64> {
        self.cgroup()?.usage().memory
    }

    fn require_limits(&self) -> Result<()> {
        let Some((name, reason)) = self.unenforced().iter().next() else { return Ok(()) };
        anyhow::bail!(LabError::new(
            format!("the limit {name} can't be enforced: {reason}"),
            "--allow-unenforced-limits goes on without it"
        ))
    }

    /// The host and port that a server in it must bind.
    fn address(&self) -> (&'static str, u16);

    /// The loopback port at which that server is reached.
    fn published_port(&self) -> u16;

    /// For each service: the port that it binds, and the loopback port at which that is reached.
    fn service_ports(&self) -> Vec<(u16, u16)>;

    /// Whether something outside the sandbox listens on that port.
    fn port_is_foreign(&self) -> bool;

    /// Fails if the command can't be executed.
    async fn spawn(&self, command: &Command, output: Arc<dyn Output>) -> Result<Child>;

    /// The child's process id as this machine numbers it, if it can be seen from here.
    fn pid_on_host(&self, child: &Child) -> Option<i32>;

    /// A file of the sandbox, at a path that can be read from here for as long as it is held.
    async fn readable(&self, path: &Path) -> Result<Box<dyn AsRef<Path> + Send>>;

    /// Signals the child's process group.
    async fn signal(&self, child: &Child, signal: Signal) -> Result<()>;

    /// Fails if the runtime can no longer answer for the child, as when Docker went away.
    async fn confirm(&self) -> Result<()>;

    /// Kills every process in it, wherever they moved.
    async fn kill_all(&self) -> Result<()>;

    /// Kills, then removes what was made.
    async fn destroy(self: Box<Self>) -> Result<()>;
}

/// How a child ended and when, or why the runtime lost it.
pub(super) type Ended = Result<(Exit, Instant), String>;

pub struct Child {
    /// As the sandbox numbers it.
    pub(super) pid: i32,
    pub(super) ended: watch::Receiver<Option<Ended>>,
    /// Closes when the last reader of the child's output has finished.
    pub(super) readers: mpsc::Receiver<()>,
    /// None if its output comes through Docker.
    pub(super) pipes: Option<Arc<Pipes>>,
}

impl Child {
    pub fn ended(&self) -> Result<Option<(Exit, Instant)>> {
        self.ended.borrow().clone().transpose().map_err(|lost| anyhow!(lost))
    }

    pub async fn wait(&self) -> Result<(Exit, Instant)> {
        self.ended.clone().wait_for(Option::is_some).await.ok();
        self.ended()?.ok_or_else(|| anyhow!("lost track of a process"))
    }

    pub async fn wait_up_to(&self, limit: Duration) -> Result<Option<(Exit, Instant)>> {
        // Even a timer of no length takes a millisecond.
        if limit.is_zero() {
            return self.ended();
        }
        tokio::time::timeout(limit, self.wait())
            .await
            .map_or_else(|_| self.ended(), |ended| ended.map(Some))
    }

    /// Passes on the output that it has written and that is not yet read.
    pub fn catch_up(&self) {
        if let Some(pipes) = &self.pipes {
            pipes.catch_up();
        }
    }

    /// Waits for its last output. A process that it left behind may keep the pipes open.
    pub async fn drain(&mut self) {
        tokio::time::timeout(Duration::from_secs(2), self.readers.recv()).await.ok();
    }
}
