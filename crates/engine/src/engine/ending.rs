//! A live engine's end: whether it lived and answered until then, and how it stopped.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use reprolab_core::record::{Death, Entry, Exit, Hang, OomKill, ProcessEnd, Stop, Tail, Unhealthy};
use reprolab_core::scenario::shutdown::DEFAULT_GRACE;
use reprolab_core::scenario::{Shutdown, Time};

use super::LiveEngine;
use super::process::Process;
use super::rounds::{CrashHint, host_oom_kills};
use super::time_limit::TimeLimit;
use super::worker_log::WorkerLog;
use crate::runtime::EndedProcess;
use crate::stacks::Owner;

/// How long a server that was ready may answer otherwise, as while it drops a cancelled request.
const RECOVERY: Duration = Duration::from_secs(3);
/// vLLM looks for a dead engine every 5 s, and then shuts down in order.
const SLOWEST_END: Duration = Duration::from_secs(10);

impl LiveEngine {
    /// Asks the server to end, so that it writes its caches and last lines, and then makes sure.
    pub async fn stop(&mut self) -> Result<()> {
        // What happens while it stops belongs to the round before.
        self.confirm_alive().await?;
        if self.process.is_some() {
            self.require_own_port()?;
            if !self.note_hang().await? {
                self.signal_and_wait(Signal::SIGTERM, None, false).await?;
            }
            self.kill().await?;
        }
        self.is_up = false;
        self.note_fate(Duration::ZERO).await
    }

    /// Takes the stacks of a server that has hung, and returns whether it had. That may disturb it,
    /// so it waits until the server is no longer needed, and its end is not judged.
    async fn note_hang(&self) -> Result<bool> {
        let hung = self.process.as_ref().filter(|_| self.has_hung.get());
        let Some((process, round)) = hung.zip(self.watch.round) else { return Ok(false) };
        let at = self.record.clock.now();
        let stack = self.stack_of_hang(&process.child, Owner::Engine).await;
        self.record.write(Entry::Hang(Hang { round, at, stack }))?;
        // It may still write its caches and last lines.
        for signal in [Signal::SIGTERM, Signal::SIGCONT] {
            self.sandbox.signal(&process.child, signal).await?;
        }
        process.child.wait_up_to(DEFAULT_GRACE).await?;
        Ok(true)
    }

    /// Gives a crash that the last request set off the time to come, and asks the server whether it
    /// is still well.
    pub async fn confirm_alive(&mut self) -> Result<()> {
        let Some(round) = self.watch.round.filter(|_| self.is_up) else { return Ok(()) };
        let settling =
            self.settled_at.take().map(|at| at.saturating_duration_since(Instant::now()));
        if self.process.is_none() {
            tokio::time::sleep(settling.unwrap_or_default()).await;
        }
        self.note_fate(settling.unwrap_or_default()).await?;
        if !self.is_up || self.may_not_answer.get() {
            return Ok(());
        }
        let deadline = Instant::now() + RECOVERY;
        let answer = loop {
            match self.ask_if_ready().await {
                answer if answer.status == self.ready_status => return Ok(()),
                answer if Instant::now() >= deadline || self.has_ended()? => break answer,
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        };
        self.sandbox.confirm().await?;
        self.note_fate(Duration::ZERO).await?;
        if self.is_up {
            self.has_hung.set(true);
            let at = self.record.clock.now();
            self.note_end(Entry::Unhealthy(Unhealthy { round, at, answer: answer.text }))?;
        }
        Ok(())
    }

    /// A server that says it has failed may take long to end. If that fell into the next round, the
    /// crash would be blamed on a later request, and would lack its logged cause.
    pub(super) async fn await_end_if_failing(&mut self) -> Result<()> {
        let can_tell = self.is_up && self.process.is_some() && !self.may_not_answer.get();
        if can_tell && self.ask_if_ready().await.status.is_none_or(|status| status >= 500) {
            self.note_fate(SLOWEST_END).await?;
        }
        Ok(())
    }

    pub(super) fn note_end(&self, entry: Entry) -> Result<()> {
        let is_harmless = matches!(&entry, Entry::ProcessEnd(end) if !end.was_there_when_ready && end.exit.is_none_or(|it| it.crash_signal().is_none()));
        self.is_damaged.update(|it| it || !is_harmless);
        self.record.write(entry)
    }

    /// Whether it is up, and has neither hung nor lost a process since it started.
    pub fn is_well(&self) -> bool {
        self.is_up && !self.has_hung.get() && !self.is_damaged.get()
    }

    fn has_ended(&self) -> Result<bool> {
        self.process.as_ref().map_or(Ok(false), |process| Ok(process.child.ended()?.is_some()))
    }

    /// Carries out a step's `stop`. Requests may be in flight. `end_shutdown` must follow.
    pub async fn shut_down(&self, shutdown: &Shutdown) -> Result<bool> {
        if self.has_ended()? {
            return Ok(false);
        }
        self.signal_and_wait(shutdown.signal(), shutdown.within, true).await?;
        Ok(true)
    }

    /// `was_signalled` is what `shut_down` returned: if not, the engine's end is a crash.
    pub async fn end_shutdown(&mut self, was_signalled: bool) -> Result<()> {
        if was_signalled {
            self.crash_hint.set(CrashHint::None);
            self.kill().await?;
        }
        Ok(())
    }

    async fn signal_and_wait(
        &self,
        signal: Signal,
        within: Option<Time>,
        is_step: bool,
    ) -> Result<()> {
        let Process { child, tail, .. } = self.process.as_ref().context("no engine is running")?;
        let at = self.record.clock.now();
        self.sandbox.signal(child, signal).await?;
        let (grace, began) = (TimeLimit::new(within, DEFAULT_GRACE), Instant::now());
        let moment = grace.length.min(Duration::from_millis(500));
        if child.wait_up_to(moment).await?.is_none() {
            // A step or a probe may have left it paused.
            self.sandbox.signal(child, Signal::SIGCONT).await?;
        }
        let ended = tokio::select! {
            biased;
            ended = child.wait() => Some(ended?),
            () = self.waits.run_out(grace, || began) => None,
        };
        let ended_at = self.record.clock.at(ended.map_or(Instant::now(), |(_, at)| at));
        let Some(round) = self.watch.round else { return Ok(()) };
        let exit = ended.map(|(exit, _)| exit);
        if exit.is_none_or(|exit| exit.crash_signal().is_some()) || is_step {
            self.await_quiet_log().await;
        }
        let stack = match exit {
            None => Some(self.stack_of_hang(child, Owner::Engine).await),
            Some(exit) if exit.crash_signal().is_some() => {
                self.stack_of_engine(exit, &self.log_of_round()).await
            }
            Some(_) => None,
        };
        self.record.write(Entry::Stop(Stop {
            stack,
            round,
            signal: signal as i32,
            is_step,
            was_ready: self.is_up,
            at,
            ended: ended_at,
            exit,
            tail: tail.text(),
        }))
    }

    /// Records the server's end, if it comes within `grace`, the end of any process that it
    /// started, and any OOM kill.
    pub(super) async fn note_fate(&mut self, grace: Duration) -> Result<()> {
        let Some(round) = self.watch.round else { return Ok(()) };
        let (record, mut was_killed) = (self.record.clone(), false);
        if let Some(process) = &self.process {
            let (ended, tail) = (process.child.wait_up_to(grace).await?, process.tail.clone());
            process.child.catch_up();
            let killed = Some(Exit::Signal(Signal::SIGKILL as i32));
            was_killed = ended.map(|(exit, _)| exit) == killed;
            for other in process.descendants.iter().flat_map(|watch| watch.take_ended()) {
                was_killed |= other.exit == killed;
                self.note_other_end(round, other, &tail).await?;
            }
            // The next round gets both anew.
            if self.note_ended_services(round).await? && ended.is_none() {
                self.kill().await?;
            }
            if let Some((exit, at)) = ended {
                self.kill().await?;
                let at = record.clock.at(at);
                // It may have said its last words before this round began.
                let log = Some(self.log_of_round()).filter(|log| !log.is_empty());
                let stack = self.stack_of_engine(exit, &log.unwrap_or_else(|| tail.text())).await;
                self.note_end(Entry::Death(Death { round, at, exit, tail: tail.text(), stack }))?;
            }
        }
        // Without a cgroup, the host's count tells an OOM kill from another SIGKILL.
        if was_killed && self.watch.host_oom_kills.is_some_and(|it| host_oom_kills() > Some(it)) {
            self.note_end(Entry::OomKill(OomKill {
                round,
                at: record.clock.now(),
                count: 1,
                is_ours: false,
            }))?;
        }
        let seen = self.oom_kills();
        if seen > self.watch.oom_kills {
            let count = seen.unwrap_or(0) - self.watch.oom_kills.unwrap_or(0);
            self.watch.oom_kills = seen;
            let is_ours = self.sandbox.own_memory_kills().is_some_and(|it| it > 0);
            self.note_end(Entry::OomKill(OomKill {
                round,
                at: record.clock.now(),
                count,
                is_ours,
            }))?;
        }
        Ok(())
    }

    async fn note_other_end(&self, round: u32, other: EndedProcess, tail: &Tail) -> Result<()> {
        let mut crashes = self.crashes.take();
        crashes.extend(self.take_crashes(Owner::Engine));
        let own: Vec<_> = crashes.iter().filter(|dump| dump.process == other.name).collect();
        // An older kernel doesn't say how another's child ended.
        let exit = other.exit.or(own.last().map(|dump| Exit::Signal(dump.signal)));
        let at = self.record.clock.at(other.at);
        let lines = self.record.log.lines_since(self.watch.log_at_round);
        let log = WorkerLog::new(lines, at, self.plan().lab.worker_tag.as_ref(), &other.args);
        let stack = self.stack_of_end(exit, &own, &log.text()).await;
        self.crashes.replace(crashes);
        self.note_end(Entry::ProcessEnd(ProcessEnd {
            round,
            at,
            name: other.name,
            exit,
            was_there_when_ready: other.is_from_the_start,
            is_service: false,
            has_broken_a_request: self.crash_hint.get().is_from_a_request(),
            tail: Some(log.around_end()).filter(|it| !it.is_empty()).unwrap_or_else(|| tail.text()),
            stack,
        }))
    }
}
