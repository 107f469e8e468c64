//! Starting, signalling and stopping a live engine's server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

use super::rounds::CrashHint;
use super::{HttpRequest, Kind, LiveEngine};
use crate::dialect::{self, HEALTH_PATH, MODELS_PATH};
use crate::error::LabError;
use crate::record::{Entry, Start, Tail};
use crate::runtime::Child;
use crate::scenario::Env;

/// How long an engine may take to end after SIGTERM.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Process {
    pub child: Child,
    pub tail: Arc<Tail>,
}

impl LiveEngine {
    pub fn is_up(&self) -> bool {
        self.is_up
    }

    /// Starts the server, for a round or with none for a reference phase, and waits until it is
    /// ready.
    /// Returns why it never was, which is a finding about the engine. An error is the lab's.
    pub async fn start(&mut self, round: Option<u32>) -> Result<Option<String>> {
        if let Kind::External(_) = self.installation.kind {
            self.await_external().await?;
            self.note_ready().await;
            return Ok(None);
        }
        let record = self.record.clone();
        let (activity, log) = match round {
            Some(_) => ("starting the engine", &record.log),
            None => ("starting a reference engine", &record.reference_log),
        };
        self.progress.running(activity);
        let command = self.command(&self.plan().serve_command(), &Env::new());
        let tail = log.attach();
        let at = record.clock.now();
        let child = self.sandbox.spawn(&command, tail.clone()).await?;
        let not_ready = self.await_ready(&child).await?;
        let ready = not_ready.is_none().then(|| record.clock.now());
        self.process = Some(Process { child, tail: tail.clone() });
        self.require_own_port()?;
        match not_ready {
            None => self.note_ready().await,
            Some(_) => self.kill().await?,
        }
        let failure = not_ready.map(|why| format!("{why}\n{}", tail.text()).trim_end().to_owned());
        record.write(Entry::Start(Start {
            round,
            command: command.argv,
            env: command.env,
            at,
            ready,
            failure: failure.clone(),
            served_model: self.model.clone(),
        }))?;
        Ok(failure)
    }

    async fn health(&self) -> Result<u16> {
        Ok(self.client.ask(&HttpRequest::get(HEALTH_PATH, Env::new())).await?.0)
    }

    /// Returns why it did not get ready.
    async fn await_ready(&self, child: &Child) -> Result<Option<String>> {
        let limit = self.plan().timeouts.start();
        let began = Instant::now();
        let healthy = async {
            while !self.health().await.is_ok_and(|status| status == 200) {
                let pause = Duration::from_millis(5) + began.elapsed() / 100;
                tokio::time::sleep(pause.min(Duration::from_millis(250))).await;
            }
        };
        Ok(tokio::select! {
            biased;
            ended = child.wait() => Some(format!("{} before it was ready", ended?.0)),
            () = healthy => None,
            () = tokio::time::sleep(limit) => {
                Some(format!("not ready after {}", humantime::format_duration(limit)))
            }
        })
    }

    async fn await_external(&self) -> Result<()> {
        const LOADING: u16 = 503;
        let deadline = Instant::now() + self.plan().timeouts.start();
        loop {
            match self.health().await {
                Ok(LOADING) => {
                    ensure!(Instant::now() < deadline, "the server at --url is still not ready")
                }
                Ok(_) => return Ok(()),
                Err(error) => bail!("no server answers at --url: {}", error.root_cause()),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn note_ready(&mut self) {
        let models = self.client.ask(&HttpRequest::get(MODELS_PATH, self.credentials())).await;
        self.model = models.ok().and_then(|(_, body)| dialect::served_model(&body));
        self.is_up = true;
    }

    pub async fn signal(&self, signal: Signal) -> Result<()> {
        let process = self.process.as_ref().context("a server under --url can't be signalled")?;
        if !matches!(signal, Signal::SIGSTOP | Signal::SIGTSTP | Signal::SIGCONT) {
            self.crash_hint.set(CrashHint::Signalled);
        }
        self.sandbox.signal(&process.child, signal).await
    }

    /// Asks the server to end, so that it writes its caches and last lines, and then makes sure.
    pub async fn stop(&mut self) -> Result<()> {
        // What happens while it stops belongs to the round before.
        self.note_fate(Duration::ZERO).await?;
        if let Some(Process { child, .. }) = &self.process {
            self.require_own_port()?;
            self.sandbox.signal(child, Signal::SIGTERM).await?;
            if child.wait_up_to(Duration::from_millis(500)).await?.is_none() {
                // A step may have left it stopped.
                self.sandbox.signal(child, Signal::SIGCONT).await?;
                child.wait_up_to(STOP_GRACE).await?;
            }
            self.kill().await?;
        }
        self.is_up = false;
        self.note_fate(Duration::ZERO).await
    }

    pub(super) async fn kill(&mut self) -> Result<()> {
        self.sandbox.kill_all().await?;
        if let Some(mut process) = self.process.take() {
            process.child.drain().await;
        }
        self.is_up = false;
        self.model = None;
        Ok(())
    }

    /// Replies from someone else's server would be a verdict on the wrong engine.
    fn require_own_port(&self) -> Result<()> {
        let port = self.sandbox.published_port();
        let problem = format!("port {port} was taken by a process that is not the engine's");
        ensure!(
            !self.sandbox.port_is_foreign(),
            LabError::new(problem, "run again, and the tool picks another port")
        );
        Ok(())
    }
}
