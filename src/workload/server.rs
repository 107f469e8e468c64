//! One start of the engine, from launch to stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;

use super::bench::Bench;
use super::http::Client;
use crate::dialect::{HEALTH_PATH, MODELS_PATH};
use crate::record::{Entry, Exit, Start, Tail};
use crate::runtime::Child;
use crate::scenario::Env;

/// How long an engine may take to end after SIGTERM.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Server {
    pub client: Client,
    pub model: Option<String>,
    /// None under `--url`.
    process: Option<(Child, Arc<Tail>)>,
}

pub struct Crash {
    pub exit: Exit,
    pub at: Instant,
    pub tail: String,
}

impl Server {
    /// Starts the engine for a round, or with none for a reference phase. The inner error is the
    /// engine's own failure to start; the outer one is the lab's.
    pub async fn start(bench: &Bench<'_>, round: Option<u32>) -> Result<Result<Self, String>> {
        let (site, client) = (bench.site, Client::new(bench.base_url())?);
        let mut server = Self { client, model: None, process: None };
        if site.url.is_some() {
            server.await_external(bench).await?;
            server.model = server.served_model(bench).await;
            return Ok(Ok(server));
        }
        site.progress.activity(if round.is_some() {
            "starting the engine"
        } else {
            "starting a reference engine"
        });
        let command = bench.command(&site.plan.serve_command(), &Env::new());
        let tail =
            if round.is_some() { &site.record.log } else { &site.record.reference_log }.attach();
        let at = site.record.clock.now();
        server.process = Some((bench.sandbox.spawn(&command, tail.clone()).await?, tail.clone()));

        let outcome = server.await_ready(site.plan.timeouts.start()).await?;
        let ready = outcome.is_ok().then(|| site.record.clock.now());
        require_own_port(bench)?;
        let failure = match outcome {
            Ok(()) => {
                server.model = server.served_model(bench).await;
                None
            }
            Err(reason) => {
                server.kill(bench).await?;
                Some(format!("{reason}\n{}", tail.text()).trim_end().to_owned())
            }
        };
        let start = Start {
            round,
            command: command.argv,
            env: command.env,
            at,
            ready,
            failure: failure.clone(),
            served_model: server.model.clone(),
        };
        site.record.write(Entry::Start(start))?;
        Ok(failure.map_or(Ok(server), Err))
    }

    async fn await_ready(&self, patience: Duration) -> Result<Result<(), String>> {
        let Some((child, _)) = &self.process else { return Ok(Ok(())) };
        let began = Instant::now();
        let healthy = async {
            while !self
                .client
                .get(HEALTH_PATH, &Env::new())
                .await
                .is_ok_and(|(status, _)| status == 200)
            {
                tokio::time::sleep(
                    (Duration::from_millis(5) + began.elapsed() / 100)
                        .min(Duration::from_millis(250)),
                )
                .await;
            }
        };
        tokio::select! {
            biased;
            ended = child.wait() => Ok(Err(format!("{} before it was ready", ended?.0))),
            () = healthy => Ok(Ok(())),
            () = tokio::time::sleep(patience) => Ok(Err(format!("not ready after {}", humantime::format_duration(patience)))),
        }
    }

    async fn await_external(&self, bench: &Bench<'_>) -> Result<()> {
        const LOADING: u16 = 503;
        let deadline = Instant::now() + bench.site.plan.timeouts.start();
        loop {
            match self.client.get(HEALTH_PATH, &Env::new()).await {
                Ok((LOADING, _)) => {
                    ensure!(Instant::now() < deadline, "the server at --url is still not ready")
                }
                Ok(_) => return Ok(()),
                Err(error) => bail!("no server answers at --url: {}", error.root_cause()),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn served_model(&self, bench: &Bench<'_>) -> Option<String> {
        let (_, body) =
            self.client.get(MODELS_PATH, &super::compose::credentials(bench)).await.ok()?;
        Some(
            serde_json::from_slice::<serde_json::Value>(&body).ok()?["data"][0]["id"]
                .as_str()?
                .to_owned(),
        )
    }

    pub fn has_ended(&self) -> Result<bool> {
        Ok(self.process.as_ref().map(|(child, _)| child.ended()).transpose()?.flatten().is_some())
    }

    /// How it ended, if it does so by itself within `patience`. What it left running is killed.
    pub async fn crash(&mut self, bench: &Bench<'_>, patience: Duration) -> Result<Option<Crash>> {
        let Some((child, tail)) = &self.process else { return Ok(None) };
        let Some((exit, at)) = child.wait_up_to(patience).await? else { return Ok(None) };
        let tail = tail.clone();
        self.kill(bench).await?;
        Ok(Some(Crash { exit, at, tail: tail.text() }))
    }

    pub async fn signal(&self, bench: &Bench<'_>, signal: Signal) -> Result<()> {
        let Some((child, _)) = &self.process else {
            bail!("a server under --url can't be signalled")
        };
        bench.sandbox.signal(child, signal).await
    }

    /// Asks it to end, so that it writes its caches and last lines, and then makes sure.
    pub async fn stop(mut self, bench: &Bench<'_>) -> Result<()> {
        let Some((child, _)) = &self.process else { return Ok(()) };
        bench.sandbox.signal(child, Signal::SIGTERM).await?;
        if child.wait_up_to(Duration::from_millis(500)).await?.is_none() {
            // A step may have left it stopped.
            bench.sandbox.signal(child, Signal::SIGCONT).await?;
            child.wait_up_to(STOP_GRACE).await?;
        }
        self.kill(bench).await
    }

    async fn kill(&mut self, bench: &Bench<'_>) -> Result<()> {
        bench.sandbox.kill_all().await?;
        if let Some((mut child, _)) = self.process.take() {
            child.drain().await;
        }
        Ok(())
    }
}

/// Replies from someone else's server would be a verdict on the wrong engine.
pub fn require_own_port(bench: &Bench<'_>) -> Result<()> {
    ensure!(
        bench.site.url.is_some() || !bench.sandbox.port_is_foreign(),
        "port {} was taken by a process that is not the engine's\nhint: run again, and the tool picks another port",
        bench.sandbox.published_port()
    );
    Ok(())
}
