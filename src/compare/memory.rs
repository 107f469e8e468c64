//! Memory: the peak under mixed load, and the growth over like requests. Page cache never counts.

use anyhow::Result;
use reprolab_core::judge::Status;
use reprolab_core::record::VariantRecord;
use serde_json::json;

use super::result::{Bytes, Measured, Memory};
use super::sides::{Ran, Sides};
use crate::timing;

/// Caches and allocators may fill in the first third. A leak shows in both of the others.
const THIRD: usize = 12;
const MORE_PEAK: f64 = 1.1;
/// Below these, allocators and the kernel's counting differ from run to run.
const PEAK_NOISE: u64 = 8 << 20;
const GROWTH_NOISE: u64 = 128 << 10;
/// Growth above this passes, but is worth a word.
const STEADY_GROWTH: u64 = 16 << 10;
const STEP: &str = "alike";

/// Of one start of one side.
struct Used {
    peak: u64,
    growth: u64,
    by_request: Vec<u64>,
}

pub async fn compare(sides: &Sides<'_>) -> Result<Measured<Memory>> {
    let (mut steps, mut alike) = (timing::steps(sides.plan(1), 0).to_vec(), sides.request("Hi", 1));
    // The prompt cache may serve these, which makes them quick.
    alike["body"] = json!({"max_tokens": 1});
    steps.push(json!({"name": STEP, "rounds": 3 * THIRD + 1, "send": {STEP: alike}}));
    let scenario = [sides.scenario("memory", &steps, |lab| &lab.compare.model)?];
    let mut runs: Vec<[Used; 2]> = Vec::new();
    sides.announce("memory: mixed load, and then like requests");
    loop {
        let ran = sides.run(&scenario).await?;
        if let Some(why) = ran.iter().find_map(Ran::trouble) {
            return Ok(Measured::unobserved(why));
        }
        let Some(used) = used(&ran[0].record).zip(used(&ran[1].record)) else {
            return Ok(Measured::unobserved("the engines had no cgroup to measure them in"));
        };
        runs.push(used.into());
        let peak =
            held(&runs, |it| it.peak, |bytes| (bytes as f64 * MORE_PEAK) as u64 + PEAK_NOISE);
        let growth = held(&runs, |it| it.growth, |bytes| bytes + bytes / 2 + GROWTH_NOISE);
        let statuses = [peak.status, growth.status];
        // A failure must come twice.
        if runs.len() == 2 || statuses == [Status::Passed; 2] {
            let grows_steadily = growth.candidate_bytes > 2 * growth.baseline_bytes + STEADY_GROWTH;
            let by_request = runs.remove(0).map(|it| it.by_request);
            return Ok(Measured::by_worst(
                &statuses,
                "two runs disagree",
                Memory { peak, growth, grows_steadily, by_request },
            ));
        }
    }
}

fn used(record: &VariantRecord) -> Option<Used> {
    let peaks: Option<Vec<u64>> = record.rounds.iter().map(|round| round.memory_peak()).collect();
    let alike = record.rounds.iter().filter(|round| round.step.as_deref() == Some(STEP));
    let by_request: Vec<u64> = alike.map(|round| round.after.anonymous).collect::<Option<_>>()?;
    let in_third = |nth: usize| {
        Some(by_request.get((nth + 1) * THIRD)?.saturating_sub(by_request[nth * THIRD]))
    };
    let growth = in_third(1)?.min(in_third(2)?) / THIRD as u64;
    Some(Used { peak: peaks?.into_iter().max()?, growth, by_request })
}

fn held(runs: &[[Used; 2]], measure: fn(&Used) -> u64, limit: impl Fn(u64) -> u64) -> Bytes {
    let of_side = |side: usize| runs.iter().map(move |run| measure(&run[side]));
    let (baseline_bytes, candidate_bytes) =
        (of_side(0).max().unwrap_or(0), of_side(1).max().unwrap_or(0));
    let limit_bytes = limit(baseline_bytes);
    let status = match of_side(1).filter(|bytes| *bytes > limit_bytes).count() {
        0 => Status::Passed,
        all if all == runs.len() => Status::Failed,
        _ => Status::Unobserved,
    };
    Bytes { status, baseline_bytes, candidate_bytes, limit_bytes }
}
