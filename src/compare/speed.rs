//! Speed: both sides are timed on one host, and the recorded times are judged.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use reprolab_core::progress::Interrupted;
use reprolab_core::scenario::Time;
use serde_json::json;

use super::result::Measured;
use super::sides::Sides;
use crate::local::{Job, TimingJob};
use crate::timing::{LEAST_PAIRS, MEASURES, Speed};

pub async fn compare(sides: &Sides<'_>, budget: Duration, limit: f64) -> Result<Measured<Speed>> {
    sides.announce("speed: the same requests on both");
    // The step only carries the user's headers to the host that makes the real ones.
    let step = json!({"name": "one", "send": {"one": sides.request("Hi", 2)}});
    let scenario = sides.scenario("speed", &[step], |lab| &lab.compare.model)?;
    let mut executor = sides.executor.clone();
    executor.options.job = Job::Time(TimingJob { budget: Time(budget), limit });
    let run = executor.run(&[scenario], &sides.quiet).await?;
    ensure!(!sides.progress.cancel.is_cancelled(), Interrupted);
    let record = run.scenarios[0].variants().remove(1);
    sides.conditions.borrow_mut().add_models(&record);
    if let Some(why) = &record.error {
        bail!("timing: {why}\nrecord: {}", run.dir.display());
    }
    if let Some(why) = record.timing_failure.or(record.skipped) {
        return Ok(Measured::unobserved(why));
    }
    let speed = Speed::judge(&record.timed, limit);
    let why = if speed.pairs < LEAST_PAIRS {
        format!("the budget ended before {LEAST_PAIRS} starts of each side were timed")
    } else if speed.measures.len() < MEASURES.len() {
        "some replies had no tokens to time".into()
    } else {
        "an interval is too wide; a longer --budget or a quieter machine narrows it".into()
    };
    Ok(Measured::by_worst(&speed.statuses(), &why, speed))
}
