//! A live engine's sandbox, and the requests and probes that go into it.

use super::services::Services;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use reprolab_core::progress::Progress;
use reprolab_core::record::{Ending, Entry, Exchange, Exec, Exit, Observation, Output, Writer};
use reprolab_core::scenario::step::Probe;
use reprolab_core::scenario::{Argv, Env, Plan, Values, service};
use reprolab_core::util::{files, text};

use super::cpu_waits::CpuWaits;
use super::http::Client;
use super::process::Process;
use super::rounds::{CrashHint, Watch};
use super::{HttpRequest, Installation, Kind, Outgoing, Role, Timeouts};
use crate::runtime::cgroup::Cgroup;
use crate::runtime::{Capture, Child, Command, Mount, Sandbox};
use crate::stacks::{Dump, Owner, Stacks};

pub struct LiveEngine {
    pub record: Rc<Writer>,
    pub progress: Progress,
    /// Every template's value. A secret's is its placeholder.
    pub values: Values,
    /// The name that the server gives its model.
    pub model: Option<String>,
    /// After a start, it is not asked whether it is ready for this long, and then less often.
    pub quiet_start: Duration,
    pub(crate) installation: Rc<Installation>,
    pub(crate) role: Role,
    pub(super) sandbox: Box<dyn Sandbox>,
    pub(super) client: Client,
    pub waits: Rc<CpuWaits>,
    /// By service.
    other_clients: HashMap<String, Client>,
    pub(super) services: Services,
    checked_headers: BTreeSet<String>,
    /// Whether the server has been found ready, and has not ended since.
    pub(super) is_up: bool,
    /// None while it is down, and for an external server.
    pub(super) process: Option<Process>,
    pub(super) crash_hint: Cell<CrashHint>,
    /// What it answered when it was found ready.
    pub(super) ready_status: Option<u16>,
    /// When a crash that the last request set off would have come.
    pub(super) settled_at: Cell<Option<Instant>>,
    /// A step has paused or signalled it, or a request has hung, so silence would be no news.
    pub(super) may_not_answer: Cell<bool>,
    /// It has left a request unanswered, or is no longer ready.
    pub(super) has_hung: Cell<bool>,
    /// Of its other processes, in this round.
    pub(super) crashes: RefCell<Vec<Dump>>,
    /// A process of it has died, or it was found not ready.
    pub(super) is_damaged: Cell<bool>,
    /// That may be the first sign of a crash.
    pub(crate) has_broken_a_connection: Cell<bool>,
    /// How long its last start took.
    pub(crate) start_time: Option<Duration>,
    pub(super) watch: Watch,
}

impl LiveEngine {
    /// Makes a sandbox with empty state, and runs `setup` in it. The server is not yet started.
    /// The caller must `close` it.
    pub async fn open(
        installation: &Rc<Installation>,
        role: Role,
        record: &Rc<Writer>,
        progress: &Progress,
    ) -> Result<Self> {
        let state = installation.state.of(role);
        files::recreate_dir(state).with_context(|| format!("can't empty {}", state.display()))?;
        let mut spec = installation.spec.clone();
        spec.mounts.push(Mount::writable(state));
        spec.mounts.extend(installation.state.stacks.iter().flat_map(Stacks::mounts));
        let sandbox = installation.runtime.sandbox(&spec).await?;
        let (base, (host, port)) = match &installation.kind {
            Kind::Managed => {
                (format!("http://127.0.0.1:{}", sandbox.published_port()), sandbox.address())
            }
            Kind::External(url) => {
                let base = url.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned();
                (
                    base,
                    (
                        url.host_str().unwrap_or_default(),
                        url.port_or_known_default().unwrap_or_default(),
                    ),
                )
            }
        };
        let mut values = installation.values.clone().with("state", state).with("host", host);
        let mut published = Vec::new();
        for (name, ports) in installation.plan.services.keys().zip(sandbox.service_ports()) {
            values.set(&service::port_name(name), ports.0.to_string());
            published.push((name, ports.1));
        }
        let is_managed = matches!(installation.kind, Kind::Managed);
        let waits = Rc::new(CpuWaits::new(sandbox.cgroup().filter(|_| is_managed).cloned()));
        let client = match Client::new(base, waits.clone(), record.secrets.clone()) {
            Ok(client) => client,
            Err(error) => return sandbox.destroy().await.and(Err(error)),
        };
        let client_of = |(name, port): (&String, u16)| {
            (name.clone(), client.at(format!("http://127.0.0.1:{port}")))
        };
        let mut engine = Self {
            other_clients: published.into_iter().map(client_of).collect(),
            services: Services::default(),
            checked_headers: installation.plan.checked_headers(),
            record: record.clone(),
            progress: progress.clone(),
            values: record.secrets.add_placeholders(&values.with("port", port.to_string())),
            model: None,
            quiet_start: Duration::ZERO,
            installation: installation.clone(),
            role,
            sandbox,
            client,
            waits,
            is_up: false,
            process: None,
            crash_hint: Cell::default(),
            ready_status: None,
            settled_at: Cell::default(),
            may_not_answer: Cell::default(),
            has_hung: Cell::default(),
            crashes: RefCell::default(),
            is_damaged: Cell::default(),
            has_broken_a_connection: Cell::default(),
            start_time: None,
            watch: Watch::default(),
        };
        match progress.unless_stopped(engine.set_up()).await {
            Ok(()) => Ok(engine),
            Err(error) => engine.close(Err(error)).await,
        }
    }

    /// Kills the server, and goes on as if it had just been opened for another plan, with the same
    /// state folders and limits. That spares the cost of a new sandbox.
    pub async fn reopen(
        &mut self,
        installation: &Rc<Installation>,
        record: &Rc<Writer>,
    ) -> Result<()> {
        self.kill().await?;
        self.end_watching()?;
        // A container has the folder itself mounted.
        for entry in std::fs::read_dir(installation.state.of(self.role))? {
            files::remove(&entry?.path())?;
        }
        self.values.0.extend(installation.values.0.clone());
        (self.installation, self.record) = (installation.clone(), record.clone());
        self.set_up().await
    }

    /// None if no cap holds for it.
    pub fn capped_memory_in_use(&self) -> Option<u64> {
        self.installation.spec.limits.memory_max.and(self.sandbox.memory_in_use())
    }

    /// Removes the sandbox with all that runs in it, and passes on the result of the work.
    pub async fn close<T>(self, result: Result<T>) -> Result<T> {
        self.count_cpu_time();
        drop(self.watch);
        let destroyed = self.sandbox.destroy().await;
        result.and_then(|value| destroyed.map(|()| value))
    }

    async fn set_up(&mut self) -> Result<()> {
        if !self.installation.allow_unenforced_limits {
            self.sandbox.require_limits()?;
        }
        for (name, template) in &self.plan().files {
            let path = self.installation.state.of(self.role).join(name);
            let text = self.record.secrets.restore(&self.values.fill(template));
            (path.parent().map_or(Ok(()), std::fs::create_dir_all))
                .and_then(|()| std::fs::write(&path, text))
                .with_context(|| format!("can't write the file {name}"))?;
        }
        self.run_all("setup", &self.plan().setup).await?;
        self.begin_watching()
    }

    /// For the commands under one `key` of the plan. Their output goes to the build's log.
    pub(super) async fn run_all(&self, key: &str, commands: &[Argv]) -> Result<()> {
        for argv in commands {
            let line = text::clip(&text::shell_line(argv), 100);
            self.progress.running(format!("{key}: {line}"));
            let tail = self.record.build_log.attach();
            let command = self.command(argv, &Env::new());
            let spawned = self.spawn(&command, None, tail.clone()).await;
            let mut child = spawned.with_context(|| format!("{key} failed"))?;
            let (exit, _) = child.wait().await?;
            child.drain().await;
            if exit != Exit::Code(0) {
                bail!("{key} failed: `{line}` {exit}\n{}", tail.text());
            }
        }
        Ok(())
    }

    /// From now on, everything goes to another record: the server's log too, if it is running.
    pub fn record_into(&mut self, record: &Rc<Writer>) -> Result<()> {
        self.end_watching()?;
        self.record = record.clone();
        if let Some(process) = &self.process {
            process.tail.redirect(&record.log);
        }
        self.begin_watching()
    }

    /// Sends one request. Several may be in flight at once. This fails only for a fault of this
    /// machine: whatever the engine does is an observation.
    pub async fn send(
        &self,
        sending: Outgoing<'_>,
        on_first_token: impl Fn(),
    ) -> Result<Observation> {
        let Outgoing { purpose, name, copy, request, key, timeouts } = sending;
        let client = request.via.as_ref().and_then(|name| self.other_clients.get(name));
        let mut incoming =
            client.unwrap_or(&self.client).send(request, timeouts, on_first_token).await?;
        self.note_ending(&incoming.ending);
        let record = &self.record;
        let reply = record.secrets.scrub_reply(std::mem::take(&mut incoming.bytes));
        let exchange = Exchange {
            purpose,
            name: name.to_owned(),
            copy,
            method: request.method.clone(),
            path: request.path.clone(),
            headers: request.headers.clone(),
            body: record.store(&request.body)?,
            key: key.map_or_else(|| request.key(&record.secrets), str::to_owned),
            sent: record.clock.at(incoming.sent),
            first_token: incoming.first_token.map(|at| record.clock.at(at)),
            ended: record.clock.at(incoming.ended),
            status: incoming.status,
            reply_headers: self
                .checked_headers
                .iter()
                .map(|it| (it.clone(), incoming.header(it)))
                .collect(),
            content_type: incoming.content_type,
            reply: record.store(&reply)?,
            ending: incoming.ending,
        };
        tracing::debug!(name, copy, status = exchange.status, ending = ?exchange.ending);
        record.write(Entry::Request(exchange.clone()))?;
        let observation = Observation::new(exchange, reply);
        self.crash_hint.update(|hint| hint.max(CrashHint::of(&observation)));
        Ok(observation)
    }

    fn note_ending(&self, ending: &Ending) {
        // A server notices a hang-up only when it next writes or polls, which llama.cpp does once a
        // second.
        let times = if *ending == Ending::Disconnected { 3 } else { 1 };
        let settled_at =
            Instant::now().checked_add(self.plan().timeouts.settle().saturating_mul(times));
        self.settled_at.update(|earlier| earlier.max(settled_at));
        self.has_broken_a_connection.update(|it| it || matches!(ending, Ending::Broken(_)));
        if matches!(ending, Ending::TimedOut | Ending::Stalled) {
            self.may_not_answer.set(true);
            self.has_hung.set(true);
        }
    }

    /// Runs a probe beside the server.
    pub async fn exec(&self, probe: &Probe, values: &Values, round: u32) -> Result<()> {
        let record = &self.record;
        let command = self.command_with(values, &probe.argv, &probe.env);
        let output = Capture::before(record.log.attach());
        let began = record.clock.now();
        let mut child = self.spawn(&command, Some(Owner::Probe), output.clone()).await?;
        let limit = Timeouts::new(self.plan(), probe.timeout).request;
        let ended = self.waits.within(limit, child.wait()).await.transpose()?;
        let ended_at = ended.map_or(record.clock.now(), |(_, at)| record.clock.at(at));
        let mut stack = None;
        if ended.is_none() {
            stack = Some(self.stack_of_hang(&child, Owner::Probe).await);
            self.sandbox.signal(&child, Signal::SIGKILL).await?;
            child.wait_up_to(Duration::from_secs(5)).await?;
        }
        child.drain().await;
        let output = output.take();
        if let Some((exit, _)) = ended.filter(|(exit, _)| *exit != Exit::Code(0)) {
            let crashes = self.take_crashes(Owner::Probe);
            let said = String::from_utf8_lossy(&output.stderr);
            stack = self.stack_of_end(Some(exit), &Vec::from_iter(&crashes), &said).await;
        }
        if self.is_up {
            self.note_ending(&Ending::Complete);
            // A probe that fails may have lost its connection to a server that is going down.
            if ended.is_none_or(|(exit, _)| exit != Exit::Code(0)) {
                self.crash_hint.set(CrashHint::BrokenReply);
            }
        }
        record.write(Entry::Exec(Exec {
            round,
            command: command.argv,
            env: command.env,
            began,
            ended: ended_at,
            exit: ended.map(|(exit, _)| exit),
            stdout: record.store(&record.secrets.scrub_reply(output.stdout))?,
            stderr: record.store(&record.secrets.scrub_reply(output.stderr))?,
            overflowed: output.overflowed,
            stack,
        }))
    }

    /// For the tool's own questions, which are not recorded. Returns the status and the body.
    pub async fn ask(&self, request: &HttpRequest) -> Result<(u16, Vec<u8>)> {
        self.client.ask(request).await
    }

    /// The plan that it was installed for.
    pub fn plan(&self) -> &Plan {
        &self.installation.plan
    }

    /// The key that the scenario's requests carry, for the tool's own calls to the same server.
    pub fn credentials(&self) -> Env {
        let is_key = |name: &str| ["authorization", "x-api-key"].contains(&&*name.to_lowercase());
        let headers = self.plan().requests().flat_map(|(_, request)| &request.headers);
        let keys = headers.filter(|(name, _)| is_key(name)).take(1);
        keys.map(|(name, value)| (name.clone(), self.values.fill(value))).collect()
    }

    /// An external server has none that the tool can see.
    pub(super) fn cgroup(&self) -> Option<&Cgroup> {
        self.sandbox.cgroup().filter(|_| matches!(self.installation.kind, Kind::Managed))
    }

    /// Only here does a command get its secrets.
    pub(super) async fn spawn(
        &self,
        command: &Command,
        owner: Option<Owner>,
        output: Arc<dyn Output>,
    ) -> Result<Child> {
        let mut command = command.clone();
        for text in command.argv.iter_mut().chain(command.env.values_mut()) {
            *text = self.record.secrets.restore(text);
        }
        // On a pipe, Python would hold its lines back until it is killed, and then lose them.
        command.env.entry("PYTHONUNBUFFERED".into()).or_insert("1".into());
        if let Some((stacks, owner)) = self.installation.state.stacks.as_ref().ok().zip(owner) {
            stacks.attach(&mut command, owner);
        }
        if let Some(watch) = self.installation.line_watch.as_ref().filter(|_| owner.is_some()) {
            watch.attach(&mut command);
        }
        let child = self.sandbox.spawn(&command, output).await?;
        self.waits.include(|| self.sandbox.pid_on_host(&child));
        Ok(child)
    }

    /// `argv` with its templates filled, in the variant's environment plus `extra`.
    pub(super) fn command(&self, argv: &Argv, extra: &Env) -> Command {
        self.command_with(&self.values, argv, extra)
    }

    fn command_with(&self, values: &Values, argv: &Argv, extra: &Env) -> Command {
        let env = self.plan().env.iter().chain(extra);
        Command {
            argv: argv.iter().map(|word| values.fill(word)).collect(),
            env: env.map(|(name, value)| (name.clone(), values.fill(value))).collect(),
            prepended: Vec::new(),
            cwd: self.installation.state.of(self.role).clone(),
        }
    }
}
