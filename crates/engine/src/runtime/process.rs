//! The process runtime.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use nix::sys::personality::{self, Persona};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use reprolab_core::error::LabError;
use reprolab_core::record::{Exit, Output};
use reprolab_core::scenario::Env;
use tokio::sync::{mpsc, watch};

use super::cgroup::Cgroup;
use super::kill::{MARK, kill_until_gone, marked};
use super::lease::{Lease, Resource};
use super::memory_watch::MemoryWatch;
use super::pipes::Pipes;
use super::port::{self, Port};
use super::{Child, Command, Pod, Runtime, Sandbox, Spec};

/// All that an engine inherits. docs/reference/scenarios.md lists them too.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ"];

#[derive(Clone, Copy, PartialEq)]
pub enum ProcessRuntime {
    /// For engines, probes and compilers: they inherit little, so that results don't depend on the
    /// shell.
    Confined,
    /// For package managers, which need the user's proxies, certificates and credentials.
    Trusted,
}

#[async_trait(?Send)]
impl Runtime for ProcessRuntime {
    async fn sandbox(&self, spec: &Spec) -> Result<Box<dyn Sandbox>> {
        spec.devices.require_permission()?;
        let port = spec.serves.then(Port::free).transpose()?;
        let service_ports = (0..spec.services).map(|_| Port::free()).collect::<Result<_>>()?;
        let mut lease = Lease::new()?;
        let mut env = spec.devices.env.clone();
        if *self == Self::Confined {
            // vLLM leaves sockets in it, whose paths must be short; a killed compiler leaves files.
            let temporary = std::env::temp_dir().join(&lease.id);
            lease.add(Resource::Folder(temporary.clone()))?;
            if fs::DirBuilder::new().mode(0o700).create(&temporary).is_ok() {
                env.insert("TMPDIR".into(), temporary.to_string_lossy().into_owned());
            }
        }
        lease.add(Resource::Processes(lease.id.clone()))?;
        let (cgroup, mut unenforced) = match self {
            Self::Trusted => (None, BTreeMap::new()),
            Self::Confined if Pod::this().is_some() => {
                let cgroup = Cgroup::of_process("self");
                let unenforced = Pod::unenforced(cgroup.as_ref(), &spec.limits);
                (cgroup, unenforced)
            }
            Self::Confined => match Cgroup::create(&mut lease, &spec.limits) {
                Ok(cgroup) => {
                    let unenforced = cgroup.apply(&spec.limits);
                    (Some(cgroup), unenforced)
                }
                Err(error) => (
                    None,
                    spec.limits
                        .entries()
                        .into_iter()
                        .map(|(name, _)| (name, format!("{error:#}")))
                        .collect(),
                ),
            },
        };
        let (kind, sessions) = (*self, Arc::<Mutex<_>>::default());
        let unmet = spec.limits.memory_max.filter(|_| unenforced.remove("memory_max").is_some());
        let memory_watch =
            unmet.map(|it| MemoryWatch::start(it.0, lease.id.clone(), sessions.clone()));
        Ok(Box::new(ProcessSandbox {
            kind,
            lease,
            cgroup,
            unenforced,
            port,
            service_ports,
            fixed_addresses: spec.fixed_addresses,
            pause_between_reads: spec.pause_between_reads,
            env,
            sessions,
            memory_watch,
        }))
    }
}

struct ProcessSandbox {
    kind: ProcessRuntime,
    lease: Lease,
    cgroup: Option<Cgroup>,
    unenforced: BTreeMap<String, String>,
    port: Option<Port>,
    service_ports: Vec<Port>,
    fixed_addresses: bool,
    pause_between_reads: Duration,
    env: Env,
    /// The children since everything was last killed; each leads a session.
    sessions: Arc<Mutex<Vec<i32>>>,
    memory_watch: Option<MemoryWatch>,
}

impl ProcessSandbox {
    /// A pod's cgroup holds this process too, so it can't be joined or emptied.
    fn own_cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref().filter(|_| Pod::this().is_none())
    }

    /// A pod's environment is its image's, which the engine in it relies on.
    fn inherits_all(&self) -> bool {
        self.kind == ProcessRuntime::Trusted || Pod::this().is_some()
    }

    fn sessions(&self) -> MutexGuard<'_, Vec<i32>> {
        self.sessions.lock().unwrap_or_else(|it| it.into_inner())
    }

    fn pids(&self) -> Vec<i32> {
        match self.own_cgroup() {
            Some(cgroup) => cgroup.pids(),
            None => marked(&self.lease.id, &self.sessions()),
        }
    }

    fn prepare(&self, command: &Command) -> Result<std::process::Command> {
        let (program, args) = command.argv.split_first().context("the command is empty")?;
        let mut process = std::process::Command::new(program);
        if !self.inherits_all() {
            process
                .env_clear()
                .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        } else {
            // Set inside git hooks, where they would point git at the user's own repository.
            process.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        }
        process
            .args(args)
            .envs(&self.env)
            .envs(&command.env)
            .env(MARK, &self.lease.id)
            .current_dir(&command.cwd);
        for (name, entry) in &command.prepended {
            let is_inherited = self.inherits_all() || INHERITED.contains(name);
            let inherited = std::env::var(name).ok().filter(|_| is_inherited);
            let rest = command.env.get(*name).cloned().or(inherited).filter(|it| !it.is_empty());
            process.env(name, rest.map_or(entry.clone(), |rest| format!("{entry}:{rest}")));
        }
        process.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut join_files =
            self.own_cgroup().map(Cgroup::open_join_files).transpose()?.unwrap_or_default();
        let (fixed_addresses, is_in_pod) = (self.fixed_addresses, Pod::this().is_some());
        // SAFETY: between fork and exec, this only makes system calls; it neither allocates nor
        // locks.
        unsafe {
            process.pre_exec(move || {
                // In a session of its own, it doesn't get the terminal's Ctrl-C, which would look
                // like a crash.
                nix::unistd::setsid()?;
                if fixed_addresses {
                    personality::set(Persona::ADDR_NO_RANDOMIZE).ok();
                }
                // If the OOM killer takes one process, it should not be the one that keeps the record.
                if is_in_pod {
                    fs::write("/proc/self/oom_score_adj", "1000").ok();
                }
                join_files.iter_mut().try_for_each(|file| file.write_all(b"0"))
            });
        }
        Ok(process)
    }
}

#[async_trait(?Send)]
impl Sandbox for ProcessSandbox {
    fn cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref()
    }

    fn unenforced(&self) -> &BTreeMap<String, String> {
        &self.unenforced
    }

    fn memory_in_use(&self) -> Option<u64> {
        self.memory_watch
            .as_ref()
            .map(MemoryWatch::in_use)
            .or_else(|| self.cgroup()?.usage().memory)
    }

    fn own_memory_kills(&self) -> Option<u64> {
        self.memory_watch.as_ref().map(MemoryWatch::kills)
    }

    fn address(&self) -> (&'static str, u16) {
        ("127.0.0.1", self.published_port())
    }

    fn published_port(&self) -> u16 {
        self.port.as_ref().map_or(0, |port| port.number)
    }

    fn service_ports(&self) -> Vec<(u16, u16)> {
        self.service_ports.iter().map(|port| (port.number, port.number)).collect()
    }

    fn port_is_foreign(&self) -> bool {
        port::has_foreign_listener(self.published_port(), || self.pids())
    }

    async fn spawn(&self, command: &Command, output: Arc<dyn Output>) -> Result<Child> {
        let mut process = self.prepare(command)?.spawn().map_err(|error| {
            anyhow!(LabError::new(
                format!("can't execute `{}`: {error}", command.argv[0]),
                "check that it is installed, and executable"
            ))
        })?;
        let pid = process.id() as i32;
        // Arguments are left out, since they may hold a secret.
        tracing::debug!(pid, program = command.argv[0], "spawned");
        self.sessions().push(pid);
        let (stdout, stderr) =
            process.stdout.take().zip(process.stderr.take()).context("both were piped")?;
        let pipes = Arc::new(Pipes::new(stdout.into(), stderr.into(), output)?);
        let (reading, readers) = mpsc::channel(1);
        let (of_thread, pause) = (pipes.clone(), self.pause_between_reads);
        // On a thread of its own, a flood of log lines doesn't delay requests.
        std::thread::spawn(move || {
            of_thread.pass_on_all(pause);
            drop(reading);
        });
        let (report, ended) = watch::channel(None);
        std::thread::spawn(move || {
            let status = process.wait().map_err(|error| error.to_string());
            let exit = status.map(Exit::from);
            report.send_replace(Some(exit.map(|exit| (exit, Instant::now()))));
        });
        Ok(Child { pid, ended, readers, pipes: Some(pipes) })
    }

    fn pid_on_host(&self, child: &Child) -> Option<i32> {
        Some(child.pid)
    }

    async fn readable(&self, path: &Path) -> Result<Box<dyn AsRef<Path> + Send>> {
        Ok(Box::new(path.to_owned()))
    }

    async fn signal(&self, child: &Child, signal: Signal) -> Result<()> {
        if child.ended()?.is_none() {
            killpg(Pid::from_raw(child.pid), signal).ok();
        }
        Ok(())
    }

    async fn confirm(&self) -> Result<()> {
        Ok(())
    }

    async fn kill_all(&self) -> Result<()> {
        kill_until_gone(|| self.pids()).await?;
        self.sessions().clear();
        Ok(())
    }

    async fn destroy(self: Box<Self>) -> Result<()> {
        let killed = self.kill_all().await;
        killed.and(self.lease.release().await)
    }
}
