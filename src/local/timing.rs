//! Times a comparison's two engines on this machine, until their speeds are decided.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use reprolab_core::judge;
use reprolab_core::progress::Progress;
use reprolab_core::record::{Entry, Timed, TimingMethod, VariantRecord, Writer};
use reprolab_core::scenario::{Plan, Scenario, Time};
use reprolab_engine::engine::{CpuUse, CpuWaits, Installation};
use reprolab_engine::workload::EngineSlot;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::run;
use crate::timing::{self, Speed};

const MOST_PAIRS: usize = 60;
const MOST_ROUNDS: usize = 40;
/// Quick steps are repeated for this long after each start, since one of them alone is mostly noise.
const LEAST_WORK: Duration = Duration::from_secs(2);
/// Above this, an engine computes on several threads, which would spin for each other on one core.
const ONE_THREAD: f64 = 1.4;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct TimingJob {
    pub budget: Time,
    /// 1.1 allows a tenth more time.
    pub limit: f64,
}

/// An engine failed, so its times would mean nothing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unusable(String);

struct Side {
    index: usize,
    plan: Plan,
    slot: EngineSlot,
}

struct Timer<'a> {
    record: &'a Writer,
    are_exclusive: bool,
    /// The best that is still thought possible.
    method: TimingMethod,
    timed: Vec<Timed>,
}

/// `engines` are the baseline and the candidate.
pub async fn run(
    engines: [&Rc<Installation>; 2],
    job: &TimingJob,
    record: &Writer,
    progress: &Progress,
) -> Result<()> {
    let (bounded, mut sides) = (progress.child(), Vec::new());
    for (index, engine) in engines.into_iter().enumerate() {
        let quick = Installation { has_quick_rounds: true, ..Installation::clone(engine) };
        let slot = EngineSlot::new(&quick, &record.secrets, &bounded)?;
        sides.push(Side { index, plan: engine.plan.clone(), slot });
    }
    let are_exclusive = engines.iter().any(|it| it.must_run_alone());
    let [baseline, candidate] = engines.map(|it| &it.plan);
    // A device works while its thread waits, and with unlike limits the waits are what differs.
    let method = if engines.iter().any(|it| !it.plan.lab.needs.is_empty())
        || baseline.limits != candidate.limits
    {
        TimingMethod::Clock
    } else if are_exclusive {
        TimingMethod::Turns
    } else {
        TimingMethod::Duet
    };
    let mut timer = Timer { record, are_exclusive, method, timed: Vec::new() };
    let work = timer.until_decided(&mut sides, job.limit, progress);
    let mut result = match bounded.cut_off_at(tokio::time::sleep(job.budget.0), work).await {
        Err(error) if error.is::<Unusable>() => record.write(Entry::NotTimed(error.to_string())),
        result => result.map(drop),
    };
    for side in sides {
        result = result.and(side.slot.close().await);
    }
    result
}

impl Timer<'_> {
    async fn until_decided(
        &mut self,
        sides: &mut [Side],
        limit: f64,
        progress: &Progress,
    ) -> Result<()> {
        let mut rounds = 1;
        for pair in 0..MOST_PAIRS {
            progress.running("timing");
            let (began, mut worked) = (Instant::now(), Duration::ZERO);
            for group in sides.chunks_mut(if self.are_exclusive { 1 } else { 2 }) {
                self.start(group).await?;
                let ready = Instant::now();
                let mut round = 0;
                // The very first engines go on until it is known how many rounds are enough.
                let is_first = self.timed.is_empty();
                while round < rounds
                    || (is_first && ready.elapsed() < LEAST_WORK && round < MOST_ROUNDS)
                {
                    self.time_round(group, pair, round).await?;
                    round += 1;
                }
                rounds = round;
                worked += ready.elapsed();
                all(group.iter_mut().map(|side| side.slot.kill())).await?;
            }
            if Speed::judge(&self.timed, limit).is_decided() {
                break;
            }
            // Neither side is always the one that starts first, or meets a warmer machine.
            sides.reverse();
            let wanted = (began.elapsed() - worked).max(LEAST_WORK);
            let fitting = wanted.div_duration_f64(worked) * rounds as f64;
            rounds = (fitting.round() as usize).clamp(1, MOST_ROUNDS);
        }
        Ok(())
    }

    /// Starts and warms the engines. The first start also settles the method.
    async fn start(&mut self, group: &mut [Side]) -> Result<()> {
        all(group.iter_mut().map(Side::start)).await?;
        if self.timed.is_empty() && self.method != TimingMethod::Clock {
            for side in group.iter_mut() {
                let [prefill, ..] = timing::steps(&side.plan, MOST_ROUNDS);
                match side.run(prefill).await? {
                    (_, None) => self.method = TimingMethod::Clock,
                    (record, Some(used))
                        if self.method == TimingMethod::Duet
                            && used.parallelism(elapsed(&record)) > ONE_THREAD =>
                    {
                        self.method = TimingMethod::Turns
                    }
                    _ => {}
                }
            }
        }
        if self.method == TimingMethod::Duet {
            let waits = group.iter().map(Side::waits).collect::<Result<Vec<_>>>()?;
            // Two comparisons on one host should not always meet on the same core.
            let core = fastrand::choice(waits[0].cpus());
            if !core.is_some_and(|core| waits.iter().all(|it| it.pin(core))) {
                self.method = TimingMethod::Turns;
                all(group.iter_mut().map(Side::start)).await?;
            }
        }
        Ok(())
    }

    async fn time_round(&mut self, group: &mut [Side], pair: usize, round: usize) -> Result<()> {
        let method = self.method;
        for index in 0..timing::MEASURES.len() {
            let at_once = if method == TimingMethod::Duet { 2 } else { 1 };
            for sides in group.chunks_mut(at_once) {
                for timed in
                    all(sides.iter_mut().map(|it| it.time(pair, round, index, method))).await?
                {
                    self.record.write(Entry::Timed(timed.clone()))?;
                    self.timed.push(timed);
                }
            }
        }
        Ok(())
    }
}

impl Side {
    async fn start(&mut self) -> Result<()> {
        let request = timing::request(&self.plan, "Hi", 2);
        let plan = self.with_step(json!({"name": "warm-up", "send": {"warm-up": request}}))?;
        let record = self.slot.run(&plan, 0, true, false).await?.open();
        usable(plan, record, run::why_unusable).map(drop)
    }

    fn waits(&self) -> Result<Rc<CpuWaits>> {
        let gone = || Unusable(format!("the {} ended between two requests", self.plan.name));
        Ok(self.slot.running().with_context(gone)?.waits.clone())
    }

    fn with_step(&self, step: Value) -> Result<Plan> {
        let mut plan = Plan { steps: vec![serde_json::from_value(step)?], ..self.plan.clone() };
        plan.read_files()?;
        Ok(plan)
    }

    async fn run(&mut self, step: Value) -> Result<(VariantRecord, Option<CpuUse>)> {
        let (plan, waits) = (self.with_step(step)?, self.waits()?);
        let (files, used) = waits.during(self.slot.run(&plan, 0, false, false)).await;
        Ok((usable(plan, files?.open(), run::grave_failure)?, used))
    }

    async fn time(
        &mut self,
        pair: usize,
        round: usize,
        index: usize,
        method: TimingMethod,
    ) -> Result<Timed> {
        let cpus = self.waits()?.cpus().len();
        let (record, used) = self.run(timing::steps(&self.plan, round)[index].take()).await?;
        let elapsed = elapsed(&record);
        let waited =
            used.filter(|_| method != TimingMethod::Clock).map(|it| it.lost_of(elapsed, cpus));
        let (mut prompt_tokens, mut generated_tokens) = (Some(0), Some(0));
        record.each_exchange(|_, exchange| {
            let observation = record.observation(exchange);
            let reply = observation.as_ref().map(|it| it.reply());
            let prompt = reply.and_then(|it| it.usage.as_ref()?.prompt);
            prompt_tokens = prompt_tokens.zip(prompt).map(|(sum, more)| sum + more as u64);
            let generated = reply.and_then(|it| it.tokens());
            generated_tokens = generated_tokens.zip(generated).map(|(sum, more)| sum + more);
        });
        Ok(Timed {
            pair,
            side: self.index,
            step: timing::MEASURES[index].into(),
            method,
            elapsed: elapsed.as_micros() as u64,
            waited: waited.unwrap_or_default().as_micros() as u64,
            prompt_tokens,
            generated_tokens,
        })
    }
}

fn usable(
    plan: Plan,
    record: VariantRecord,
    trouble: fn(&judge::VariantResult) -> Option<String>,
) -> Result<VariantRecord> {
    let scenario = Scenario { variants: vec![plan], ..Scenario::default() };
    let results = judge::judge_variants(&scenario, std::slice::from_ref(&record));
    results.iter().find_map(trouble).map_or(Ok(record), |why| Err(Unusable(why).into()))
}

/// From the first request to the last reply.
fn elapsed(record: &VariantRecord) -> Duration {
    let (mut first, mut last) = (u64::MAX, 0);
    record.each_exchange(|_, it| (first, last) = (first.min(it.sent), last.max(it.ended)));
    Duration::from_micros(last.saturating_sub(first).max(1))
}

/// Each gets to its end, even if another fails.
async fn all<T>(work: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    join_all(work).await.into_iter().collect()
}
