//! The steps of one repeat, in order and round by round.

use anyhow::Result;
use indexmap::IndexMap;
use reprolab_core::record::{Entry, LeftOut};
use reprolab_core::scenario::{Action, Plan, Step};
use tokio::time::Instant;

use super::Prompts;
use super::load::SendRound;
use super::saved::Saved;
use crate::engine::{LiveEngine, Timeouts};

/// Stops early if the engine doesn't start, or with quick rounds if it fails. The server is left running.
pub async fn run_steps(engine: &mut LiveEngine, plan: &Plan, prompts: &Prompts) -> Result<()> {
    let just_start = [Step::just_start()];
    let saved = Saved::new(plan);
    for step in if plan.steps.is_empty() { &just_start } else { &plan.steps[..] } {
        let has_started = run_step(engine, plan, step, prompts, &saved).await?;
        if !has_started || (engine.installation.has_quick_rounds && !engine.is_well()) {
            break;
        }
    }
    Ok(())
}

/// Returns false if the engine didn't start.
async fn run_step(
    engine: &mut LiveEngine,
    plan: &Plan,
    step: &Step,
    prompts: &Prompts,
    saved: &Saved,
) -> Result<bool> {
    let rounds = plan.rounds(step);
    let needs_engine = plan.needs_engine(step);
    let (mut requests, mut left_out) = (IndexMap::new(), Vec::new());
    for (name, request) in step.requests() {
        match saved.lacking_in(request) {
            Some(needs) => left_out.push((Some(name.clone()), needs)),
            None => drop(requests.insert(name.clone(), saved.fill(request, &engine.values)?)),
        }
    }
    step.requests().for_each(|(_, request)| saved.take_from(request, None));
    left_out.extend(step.probe().and_then(|_| saved.lacking_in(step)).map(|needs| (None, needs)));
    let is_one_long_round = step.requests().any(|(_, request)| request.is_sustained());
    let duration = step.duration();
    let mut deadline = None;
    for index in 0.. {
        if step.restarts() {
            engine.stop().await?;
        }
        let starts = needs_engine && !engine.is_up();
        let round = engine.begin_round(step, index, needs_engine).await?;
        if needs_engine && !engine.is_running() {
            engine.end_round(round, true).await?;
            return Ok(false);
        }
        if (index == 0 || starts) && !step.name.is_empty() {
            engine.progress.running(format!("step {}", step.name));
        }
        if rounds > 1 || (duration.is_some() && !is_one_long_round) {
            engine.progress.advanced(index.into(), duration.is_none().then_some(rounds.into()));
        }
        deadline = deadline.or(duration.map(|duration| Instant::now() + duration.0));
        for (request, needs) in left_out.clone() {
            engine.record.write(Entry::LeftOut(LeftOut { round: round.id, request, needs }))?;
        }
        match &step.action {
            Action::Send(load) => {
                let rounds_per_repeat =
                    if duration.is_some() { 1 << 32 } else { u64::from(rounds) };
                let send = SendRound {
                    engine,
                    prompts,
                    saved,
                    requests: &requests,
                    timeouts: Timeouts::new(plan, load.timeout),
                    round: round.id,
                    ordinal: u64::from(round.repeat) * rounds_per_repeat + u64::from(index),
                    deadline,
                    stop: load.stop.as_ref(),
                };
                let was_stopped = send.run().await?;
                engine.end_shutdown(was_stopped).await?;
            }
            Action::Exec(_) if !left_out.is_empty() => {}
            Action::Exec(probe) => {
                engine.exec(probe, &saved.values_for(step, &engine.values)?, round.id).await?
            }
            Action::Wait(pause) => tokio::time::sleep(pause.0).await,
            Action::Signal(signal) => engine.signal(*signal).await?,
            Action::Restart => {}
        }
        let is_last = match deadline {
            Some(deadline) => {
                is_one_long_round || requests.is_empty() || Instant::now() >= deadline
            }
            None => index + 1 >= rounds,
        };
        engine.end_round(round, is_last).await?;
        if is_last || (engine.installation.skips_rounds_after_crash && !engine.is_up()) {
            break;
        }
    }
    Ok(true)
}
