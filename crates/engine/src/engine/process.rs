//! Starting and signalling a live engine's server.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::Signal;
use reprolab_core::dialect::{self, MODELS_PATH};
use reprolab_core::error::LabError;
use reprolab_core::record::{Entry, Start, Tail};
use reprolab_core::scenario::Env;
use reprolab_core::util::text::clip;

use super::rounds::CrashHint;
use super::time_limit::TimeLimit;
use super::{HttpRequest, Kind, LiveEngine};
use crate::runtime::{Child, Descendants};
use crate::stacks::Owner;

const OK: Option<u16> = Some(200);
const LOADING: Option<u16> = Some(503);

pub struct Process {
    pub child: Child,
    pub tail: Arc<Tail>,
    /// From when it is ready, where its processes can be seen.
    pub descendants: Option<Descendants>,
}

/// What the server said when it was asked whether it is ready.
#[derive(Default)]
pub struct Answer {
    pub status: Option<u16>,
    pub text: String,
}

impl Answer {
    /// Whether it says that the question is wrong, and nothing about the server's state.
    fn refuses_the_question(&self) -> bool {
        self.status.is_some_and(|status| (300..500).contains(&status) && status != 429)
    }
}

impl LiveEngine {
    pub fn is_up(&self) -> bool {
        self.is_up
    }

    /// Whether it is up, or still starting.
    pub fn is_running(&self) -> bool {
        self.is_up || self.process.is_some()
    }

    /// Starts the server, for a round or with none for a reference phase, and waits until it is
    /// ready. Returns why it never was, which is a finding about the engine. An error is the lab's.
    pub async fn start(&mut self, round: Option<u32>) -> Result<Option<String>> {
        self.start_within(round, None).await
    }

    /// With `patience`, a server that is still starting after that long is left to itself, and has
    /// not failed.
    pub(super) async fn start_within(
        &mut self,
        round: Option<u32>,
        patience: Option<Duration>,
    ) -> Result<Option<String>> {
        self.may_not_answer.set(false);
        self.has_hung.set(false);
        self.is_damaged.set(false);
        if let Kind::External(_) = self.installation.kind {
            self.ready_status = self.await_external().await?;
            self.note_ready().await;
            return Ok(None);
        }
        let record = self.record.clone();
        let (activity, log) = match round {
            Some(_) => ("starting the engine", &record.log),
            None => ("starting a reference engine", &record.reference_log),
        };
        self.installation.devices.await_ready(&self.progress).await?;
        self.start_services().await?;
        self.progress.running(activity);
        let command = self.command(&self.plan().serve_command(), &Env::new());
        let (tail, log_at_start) = (log.attach(), log.bytes());
        let at = record.clock.now();
        let child = self.spawn(&command, Some(Owner::Engine), tail.clone()).await?;
        let readiness = self.await_ready(&child);
        let readiness = tokio::time::timeout(patience.unwrap_or(Duration::MAX), readiness).await;
        self.process = Some(Process { child, tail: tail.clone(), descendants: None });
        self.require_own_port()?;
        let (mut ready, mut failure, mut stack, mut timed_out) = (None, None, None, false);
        match readiness.ok().transpose()? {
            Some(None) => {
                ready = Some(record.clock.now());
                self.start_time = ready.map(|ready| Duration::from_micros(ready - at));
                self.ready_status = OK;
                self.note_ready().await;
            }
            Some(Some(why)) => {
                let child = &self.process.as_ref().context("it was just started")?.child;
                let exit = child.ended()?.map(|(exit, _)| exit);
                timed_out = exit.is_none();
                if timed_out {
                    stack = Some(self.stack_of_hang(child, Owner::Engine).await);
                }
                self.kill().await?;
                let logged = log.text_since(log_at_start);
                self.installation.devices.require_acquired(&logged)?;
                if let Some(exit) = exit {
                    stack = self.stack_of_engine(exit, &logged).await;
                }
                failure = Some(format!("{why}\n{}", tail.text()).trim_end().to_owned());
            }
            None => {}
        }
        record.write(Entry::Start(Start {
            round,
            command: command.argv,
            env: command.env,
            at,
            ready,
            failure: failure.clone(),
            timed_out,
            served_model: self.model.clone(),
            stack,
        }))?;
        Ok(failure)
    }

    pub(super) async fn ask_if_ready(&self) -> Answer {
        let path = self.plan().lab.ready_path();
        // llama.cpp and vLLM guard every route but /health with their key.
        let headers = if self.plan().lab.ready.is_some() { self.credentials() } else { Env::new() };
        match self.client.ask(&HttpRequest::get(path, headers)).await {
            Ok((status, body)) => {
                let body = clip(String::from_utf8_lossy(&body).trim(), 200);
                let text = format!("GET {path} gave HTTP {status}: {body}");
                Answer { status: Some(status), text: text.trim_end_matches([':', ' ']).to_owned() }
            }
            Err(error) => {
                Answer { status: None, text: format!("GET {path} failed: {}", error.root_cause()) }
            }
        }
    }

    fn start_limit(&self) -> TimeLimit {
        TimeLimit::new(self.plan().timeouts.start, self.plan().timeouts.start())
    }

    /// Returns why it did not get ready.
    async fn await_ready(&self, child: &Child) -> Result<Option<String>> {
        let (limit, began) = (self.start_limit(), Instant::now());
        let last = RefCell::new(Answer::default());
        let healthy = async {
            if !self.quiet_start.is_zero() {
                tokio::time::sleep(self.quiet_start).await;
            }
            loop {
                let answer = self.ask_if_ready().await;
                if answer.status == OK {
                    break;
                } else if answer.refuses_the_question() && answer.status != last.borrow().status {
                    self.progress.note(format!("waiting: {}", answer.text));
                }
                last.replace(answer);
                let pause = Duration::from_millis(5) + began.elapsed() / 100;
                let pause = pause.max(self.quiet_start / 5);
                tokio::time::sleep(pause.min(Duration::from_millis(250))).await;
            }
        };
        tokio::select! {
            biased;
            ended = child.wait() => return Ok(Some(format!("{} before it was ready", ended?.0))),
            () = healthy => return self.run_after_start(child).await,
            () = self.waits.run_out(limit, || began) => {}
        }
        let (answer, limit) = (last.take(), humantime::format_duration(limit.length));
        ensure!(
            !answer.refuses_the_question(),
            LabError::new(
                format!("the server answers, but after {limit} still {}", answer.text),
                "give the lab `ready: PATH`, with a path that gives 200 once it is ready"
            )
        );
        let said = answer.status.map(|_| format!("; {}", answer.text)).unwrap_or_default();
        Ok(Some(format!("not ready after {limit}{said}")))
    }

    /// A command's failure is the lab's, unless the server has died under it.
    async fn run_after_start(&self, child: &Child) -> Result<Option<String>> {
        let limit = self.start_limit();
        let commands = self.run_all("after_start", &self.plan().lab.after_start);
        let error = match self.waits.within(limit, commands).await {
            Some(Ok(())) => return Ok(None),
            Some(Err(error)) => error,
            None => {
                anyhow!("after_start did not end in {}", humantime::format_duration(limit.length))
            }
        };
        let (exit, _) = child.wait_up_to(Duration::from_secs(1)).await?.ok_or(error)?;
        Ok(Some(format!("{exit} before it was ready")))
    }

    /// Returns the status that it gives when it is well.
    async fn await_external(&self) -> Result<Option<u16>> {
        let deadline = Instant::now() + self.plan().timeouts.start();
        loop {
            let Answer { status, text } = self.ask_if_ready().await;
            match status {
                None => bail!("no server answers at --url: {text}"),
                LOADING if Instant::now() >= deadline => {
                    bail!("the server at --url is still not ready: {text}")
                }
                LOADING => tokio::time::sleep(Duration::from_millis(100)).await,
                _ => return Ok(status),
            }
        }
    }

    async fn note_ready(&mut self) {
        let models = self.client.ask(&HttpRequest::get(MODELS_PATH, self.credentials())).await;
        let models = models.ok().map(|(_, body)| self.record.secrets.scrub_reply(body));
        self.model = models.and_then(|body| dialect::served_model(&body));
        self.is_up = true;
        if let Some(process) = &mut self.process {
            let root = self.sandbox.pid_on_host(&process.child);
            process.descendants =
                root.map(|root| Descendants::watch(root, self.sandbox.cgroup().cloned()));
        }
    }

    pub async fn signal(&self, signal: Signal) -> Result<()> {
        let process = self.process.as_ref().context("a server under --url can't be signalled")?;
        use Signal::*;
        if !matches!(signal, SIGSTOP | SIGTSTP | SIGCONT) {
            self.crash_hint.set(CrashHint::Signalled);
        }
        self.may_not_answer.set(matches!(signal, SIGSTOP | SIGTSTP | SIGTERM | SIGINT | SIGQUIT));
        self.sandbox.signal(&process.child, signal).await
    }

    pub async fn kill(&mut self) -> Result<()> {
        self.sandbox.kill_all().await?;
        self.forget_services().await;
        if let Some(mut process) = self.process.take() {
            process.child.drain().await;
        }
        self.is_up = false;
        self.settled_at.set(None);
        self.model = None;
        Ok(())
    }

    /// Replies from someone else's server would be a verdict on the wrong engine.
    pub(super) fn require_own_port(&self) -> Result<()> {
        let port = self.sandbox.published_port();
        let problem = format!("port {port} was taken by a process that is not the engine's");
        ensure!(
            !self.sandbox.port_is_foreign(),
            LabError::new(problem, "run again, and the tool picks another port")
        );
        Ok(())
    }
}
