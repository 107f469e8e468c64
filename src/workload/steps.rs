//! One repeat: the steps in order, round by round, with the engine's fate in each.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::time::Instant;

use super::bench::Bench;
use super::probe;
use super::prompts::Prompts;
use super::server::{self, Server};
use super::volley::{Trouble, Volley};
use crate::record::{Death, Entry, OomKill, Round, Scope, Usage};
use crate::runtime::Sampler;
use crate::runtime::cgroup::Cgroup;
use crate::scenario::{Api, Request, Step};

/// vLLM's API process outlives its engine core by about a second.
const DYING: Duration = Duration::from_millis(2500);
const DYING_AT_ONCE: Duration = Duration::from_millis(50);

/// These run on through a variant's repeats.
#[derive(Default)]
pub struct Counters {
    rounds: u32,
    starts: u32,
}

struct Repeat<'a> {
    bench: &'a Bench<'a>,
    number: u32,
    prompts: &'a Prompts,
    counters: &'a mut Counters,
    server: Option<Server>,
    sampler: Option<Sampler>,
    oom_kills: u64,
}

pub async fn run(
    bench: &Bench<'_>,
    number: u32,
    prompts: &Prompts,
    counters: &mut Counters,
) -> Result<()> {
    let (site, cgroup) = (bench.site, bench.cgroup());
    let unenforced = bench.sandbox.unenforced().clone();
    if number == 0 {
        unenforced.iter().for_each(|(name, reason)| {
            site.progress.note(format!("going on without the limit {name}: {reason}"))
        });
    }
    let asked = |(name, _): &(String, String)| {
        site.plan.limits.entries().iter().any(|(asked, _)| asked == name)
    };
    let oom_kills = cgroup.and_then(Cgroup::oom_kills);
    site.record.write(Entry::Scope(Scope {
        repeat: number,
        cgroup_version: cgroup.map(|cgroup| cgroup.version as u8),
        cgroup: cgroup
            .and_then(|cgroup| Some(cgroup.dir("memory")?.to_string_lossy().into_owned())),
        watches_memory: oom_kills.is_some(),
        limits: cgroup.iter().flat_map(|cgroup| cgroup.limits().entries()).filter(asked).collect(),
        unenforced,
        values: bench.values.clone(),
    }))?;
    let samples = site.record.samples()?;
    let sampler = cgroup.map(|cgroup| Sampler::start(cgroup.clone(), samples, site.record.clock));
    let mut repeat = Repeat {
        bench,
        number,
        prompts,
        counters,
        server: None,
        sampler,
        oom_kills: oom_kills.unwrap_or(0),
    };

    let just_start = [Step::default()];
    for step in if site.plan.steps.is_empty() { &just_start } else { &site.plan.steps[..] } {
        if !repeat.step(step).await? {
            break;
        }
    }
    repeat.stop().await?;
    // A cgroup that has gone took its count of OOM kills with it.
    if oom_kills.is_some() {
        cgroup
            .and_then(Cgroup::oom_kills)
            .context("the engine's cgroup was removed from outside")?;
    }
    Ok(())
}

impl Repeat<'_> {
    /// Returns false if the engine didn't start, which ends the repeat.
    async fn step(&mut self, step: &Step) -> Result<bool> {
        let site = self.bench.site;
        let rounds = site.plan.rounds(step);
        let requests = self.bench.secret_values.fill_all(&step.send)?;
        let needs_engine = step.uses_engine() || (step.exec.is_none() && site.plan.serves());
        let is_one_long_round = step.send.values().any(Request::is_sustained);
        let mut deadline = None;
        for index in 0.. {
            if step.fresh || step.restart.is_some() {
                self.stop().await?;
            }
            let mut round = self.begin(step, index);
            let starts = needs_engine && self.server.is_none();
            if starts {
                self.counters.starts += 1;
                self.server = Server::start(self.bench, Some(round.id)).await?.ok();
            }
            round.engine = self.server.as_ref().map(|_| self.counters.starts - 1);
            if needs_engine && self.server.is_none() {
                self.end(round, Duration::ZERO, true).await?;
                return Ok(false);
            }
            if (index == 0 || starts) && !step.name.is_empty() {
                site.progress.activity(format!("step {}", step.name));
            }
            if rounds > 1 || (step.duration.is_some() && !is_one_long_round) {
                site.progress
                    .advanced(index.into(), step.duration.is_none().then_some(rounds.into()));
            }
            deadline = deadline.or(step.duration.map(|duration| Instant::now() + duration.0));
            let ordinal = match step.duration {
                Some(_) => (u64::from(self.number) << 32) + u64::from(index),
                None => u64::from(self.number) * u64::from(rounds) + u64::from(index),
            };
            let patience = match &self.server {
                Some(server) if !step.send.is_empty() => {
                    let volley = Volley {
                        bench: self.bench,
                        server,
                        prompts: self.prompts,
                        step,
                        requests: &requests,
                        round: round.id,
                        ordinal,
                        deadline,
                    };
                    let trouble = volley.fire().await?;
                    self.time_to_die(trouble).await?
                }
                _ => self.act(step, round.id).await?,
            };
            let is_last = deadline.map_or(index + 1 >= rounds, |deadline| {
                is_one_long_round || Instant::now() >= deadline
            });
            self.end(round, patience, is_last).await?;
            if is_last {
                break;
            }
        }
        Ok(true)
    }

    /// How long to wait for the engine's end, so that a crash is named in place of its consequences.
    async fn time_to_die(&self, trouble: Trouble) -> Result<Duration> {
        Ok(match trouble {
            Trouble::None => Duration::ZERO,
            Trouble::ServerError if self.bench.site.plan.lab.api == Api::LlamaCpp => DYING_AT_ONCE,
            Trouble::ServerError => DYING,
            Trouble::Severe => {
                self.bench.sandbox.confirm().await?;
                DYING
            }
        })
    }

    /// Does a step that sends nothing, and returns how long the engine may take to die of it.
    async fn act(&self, step: &Step, round: u32) -> Result<Duration> {
        if let Some(argv) = &step.exec {
            probe::run(self.bench, step, argv, round).await?;
        }
        if let Some(pause) = step.wait {
            tokio::time::sleep(pause.0).await;
        }
        if let Some((server, signal)) = self.server.as_ref().zip(step.parsed_signal()) {
            server.signal(self.bench, signal).await?;
            let pauses = matches!(signal, Signal::SIGSTOP | Signal::SIGTSTP | Signal::SIGCONT);
            return Ok(if pauses { Duration::ZERO } else { DYING });
        }
        Ok(Duration::ZERO)
    }

    fn usage(&self) -> Usage {
        self.bench.cgroup().map(Cgroup::usage).unwrap_or_default()
    }

    fn begin(&mut self, step: &Step, index: u32) -> Round {
        self.sampler.as_ref().map(Sampler::take_most_memory);
        self.counters.rounds += 1;
        let (began, before) = (self.bench.site.record.clock.now(), self.usage());
        Round {
            id: self.counters.rounds - 1,
            repeat: self.number,
            step: Some(step.name.clone()).filter(|name| !name.is_empty()),
            index,
            engine: None,
            began,
            ended: began,
            before,
            after: before,
            memory_sampled: None,
        }
    }

    async fn end(&mut self, mut round: Round, patience: Duration, ends_step: bool) -> Result<()> {
        let record = self.bench.site.record;
        (round.ended, round.after) = (record.clock.now(), self.usage());
        round.memory_sampled = self.sampler.as_ref().and_then(Sampler::take_most_memory);
        if ends_step {
            self.await_quiet_log().await;
        }
        self.note_fate(round.id, patience).await?;
        record.write(Entry::Round(round))
    }

    /// An engine logs a request just after it replies. Those lines belong to this step, not the next.
    async fn await_quiet_log(&self) {
        let log = &self.bench.site.record.log;
        for _ in 0..10 {
            let before = log.bytes();
            tokio::time::sleep(Duration::from_millis(15)).await;
            if log.bytes() == before {
                break;
            }
        }
    }

    async fn note_fate(&mut self, round: u32, patience: Duration) -> Result<()> {
        let record = self.bench.site.record;
        if let Some(server) = &mut self.server {
            let crash = match patience {
                Duration::ZERO if !server.has_ended()? => None,
                _ => server.crash(self.bench, patience).await?,
            };
            if let Some(crash) = crash {
                self.server = None;
                record.write(Entry::Death(Death {
                    round,
                    at: record.clock.at(crash.at),
                    exit: crash.exit,
                    tail: crash.tail,
                }))?;
            }
        }
        let seen = self.bench.cgroup().and_then(Cgroup::oom_kills).unwrap_or(0);
        if seen > self.oom_kills {
            record.write(Entry::OomKill(OomKill {
                round,
                at: record.clock.now(),
                count: seen - self.oom_kills,
            }))?;
            self.oom_kills = seen;
        }
        Ok(())
    }

    /// What happens while it stops belongs to the round before.
    async fn stop(&mut self) -> Result<()> {
        if self.server.is_none() {
            return Ok(());
        }
        let last_round = self.counters.rounds - 1;
        self.note_fate(last_round, Duration::ZERO).await?;
        if let Some(server) = self.server.take() {
            server::require_own_port(self.bench)?;
            server.stop(self.bench).await?;
        }
        self.note_fate(last_round, Duration::ZERO).await
    }
}
