//! The steps of one repeat, in order and round by round.

use anyhow::Result;
use tokio::time::Instant;

use super::Prompts;
use super::load::SendRound;
use crate::engine::{LiveEngine, Timeouts};
use crate::scenario::{Action, Plan, Step};

/// Stops early if the engine doesn't start. The server is left running.
pub async fn run_steps(engine: &mut LiveEngine, plan: &Plan, prompts: &Prompts) -> Result<()> {
    let just_start = [Step::just_start()];
    for step in if plan.steps.is_empty() { &just_start } else { &plan.steps[..] } {
        if !run_step(engine, plan, step, prompts).await? {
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
) -> Result<bool> {
    let rounds = plan.rounds(step);
    let needs_engine = plan.needs_engine(step);
    let requests = step.load().map(|load| engine.values.fill_all(&load.requests)).transpose()?;
    let requests = requests.unwrap_or_default();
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
        match &step.action {
            Action::Send(load) => {
                let rounds_per_repeat =
                    if duration.is_some() { 1 << 32 } else { u64::from(rounds) };
                let send = SendRound {
                    engine,
                    prompts,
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
            Action::Exec(probe) => engine.exec(probe, round.id).await?,
            Action::Wait(pause) => tokio::time::sleep(pause.0).await,
            Action::Signal(signal) => engine.signal(*signal).await?,
            Action::Restart => {}
        }
        let is_last = match deadline {
            Some(deadline) => is_one_long_round || Instant::now() >= deadline,
            None => index + 1 >= rounds,
        };
        engine.end_round(round, is_last).await?;
        if is_last {
            break;
        }
    }
    Ok(true)
}
