//! Memory and CPU over a variant's life, against their limits.

use reprolab_core::judge::VariantResult;
use reprolab_core::record::{Micros, Sample, VariantRecord};
use reprolab_core::scenario::Plan;
use reprolab_core::util::text::{bytes, clip};
use serde::Serialize;

use super::scale::{Scale, Span, Tick, percent};

const BUCKETS: usize = 300;
const MAX_PHASES: usize = 200;
/// A limit this many times above the peak is named and not drawn: it would flatten the curve.
const MAX_HEADROOM: f64 = 16.0;

#[derive(Serialize)]
pub struct Resources {
    charts: Vec<Chart>,
    ticks: Vec<Tick>,
    phases: Vec<Phase>,
    /// Where the failures that are shown were seen.
    failures: Vec<f64>,
}

#[derive(Serialize)]
struct Phase {
    span: Span,
    name: String,
    is_start: bool,
}

#[derive(Serialize)]
struct Chart {
    name: &'static str,
    caption: String,
    /// The value at the chart's upper edge.
    top: String,
    /// SVG polygons in a box of 100 by 100; a later one is a part of an earlier one.
    areas: Vec<String>,
    limits: Vec<Limit>,
}

#[derive(Serialize)]
struct Limit {
    label: String,
    height: f64,
}

/// The samples of one slice of time. Peaks are kept, since a peak is what kills.
#[derive(Clone, Copy, Default)]
struct Bucket {
    memory: Option<u64>,
    anonymous: Option<u64>,
    cpu: Micros,
    elapsed: Micros,
}

/// None if nothing was sampled.
pub fn draw(plan: &Plan, result: &VariantResult, record: &VariantRecord) -> Option<Resources> {
    let (mut from, mut to, mut kernel_peak) = (Micros::MAX, 0, None);
    record.each_sample(|sample| {
        (from, to) = (from.min(sample.at), to.max(sample.at));
        kernel_peak = kernel_peak.max(sample.usage.memory_peak);
    });
    let scale = (from < to).then(|| Scale::new(from, to))?;
    let buckets = buckets(record, scale);
    let charts = [memory(plan, record, &buckets, kernel_peak), cpu(plan, record, &buckets)];
    let charts: Vec<Chart> = charts.into_iter().flatten().collect();
    let failures = result.failed.iter().filter_map(|check| check.examples.first()?.at);
    (!charts.is_empty()).then(|| Resources {
        charts,
        ticks: scale.ticks(0),
        phases: phases(record, scale),
        failures: failures.take(MAX_PHASES).map(|at| scale.place(at)).collect(),
    })
}

fn buckets(record: &VariantRecord, scale: Scale) -> Vec<Bucket> {
    let (mut buckets, mut previous) = (vec![Bucket::default(); BUCKETS + 1], None::<Sample>);
    record.each_sample(|sample| {
        let bucket = &mut buckets[(scale.place(sample.at) / 100.0 * BUCKETS as f64) as usize];
        bucket.memory = bucket.memory.max(sample.usage.memory);
        bucket.anonymous = bucket.anonymous.max(sample.usage.anonymous);
        // Each repeat has a new cgroup, whose count starts again.
        if let Some(previous) = previous.replace(sample)
            && let Some((then, now)) = previous.usage.cpu.zip(sample.usage.cpu)
            && let Some(used) = now.checked_sub(then)
        {
            bucket.cpu = bucket.cpu.saturating_add(used);
            bucket.elapsed = bucket.elapsed.saturating_add(sample.at.saturating_sub(previous.at));
        }
    });
    buckets
}

/// Values by bucket.
type Series = Vec<(usize, f64)>;

fn series(buckets: &[Bucket], value: impl Fn(&Bucket) -> Option<f64>) -> Series {
    buckets.iter().enumerate().filter_map(|(index, bucket)| Some((index, value(bucket)?))).collect()
}

fn peak(series: &Series) -> Option<f64> {
    series.iter().map(|(_, value)| *value).reduce(f64::max)
}

fn memory(
    plan: &Plan,
    record: &VariantRecord,
    buckets: &[Bucket],
    kernel_peak: Option<u64>,
) -> Option<Chart> {
    let all = series(buckets, |bucket| Some(bucket.memory? as f64));
    let anonymous = series(buckets, |bucket| Some(bucket.anonymous? as f64));
    let most = peak(&all)?.max(kernel_peak.unwrap_or(0) as f64);
    let mut caption = format!("peak {}", bytes(most as u64));
    if let Some(most) = peak(&anonymous) {
        caption += &format!("; anonymous (darker) {}", bytes(most as u64));
    }
    let limits = [("memory_high", plan.limits.memory_high), ("memory_max", plan.limits.memory_max)];
    let limits = limits
        .into_iter()
        .filter_map(|(name, size)| size.map(|size| (name, size.to_string(), size.0 as f64)));
    let top = |value: f64| bytes(value as u64);
    Some(chart("Memory", caption, most, &[all, anonymous], limits, top, record))
}

fn cpu(plan: &Plan, record: &VariantRecord, buckets: &[Bucket]) -> Option<Chart> {
    // Over less time than this, the kernel's coarse accounting makes a share meaningless.
    const SHORTEST: Micros = 50_000;
    let share = |cpu: f64, elapsed: f64| 100.0 * cpu / elapsed;
    let shares = series(buckets, |bucket| {
        (bucket.elapsed >= SHORTEST).then(|| share(bucket.cpu as f64, bucket.elapsed as f64))
    });
    let most = peak(&shares)?;
    let total = |of: fn(&Bucket) -> Micros| buckets.iter().map(|bucket| of(bucket) as f64).sum();
    let mean = share(total(|bucket| bucket.cpu), total(|bucket| bucket.elapsed));
    let caption = format!("mean {mean:.0}%, peak {most:.0}% of one core");
    let quota = plan.limits.cpu_quota.map(|quota| ("cpu_quota", quota.to_string(), quota.0.into()));
    let cpus = plan.limits.cpus.as_ref();
    let cpus = cpus.map(|cpus| ("cpus", clip(&cpus.to_string(), 40), cpus.0.len() as f64 * 100.0));
    let top = |value: f64| format!("{value:.0}%");
    Some(chart(
        "CPU",
        caption,
        most.max(100.0),
        &[shares],
        quota.into_iter().chain(cpus),
        top,
        record,
    ))
}

/// `limits` are (name, as written, value).
fn chart(
    name: &'static str,
    mut caption: String,
    most: f64,
    all_series: &[Series],
    limits: impl Iterator<Item = (&'static str, String, f64)>,
    top_label: impl Fn(f64) -> String,
    record: &VariantRecord,
) -> Chart {
    let mut drawn = Vec::new();
    for (limit, written, value) in limits {
        if record.scopes.iter().any(|scope| scope.unenforced.contains_key(limit)) {
            caption += &format!("; {limit} {written} was not enforced");
        } else if value > most * MAX_HEADROOM {
            caption += &format!("; {limit} {written} is far above the chart");
        } else {
            drawn.push((format!("{limit} {written}"), value));
        }
    }
    let top = drawn.iter().map(|(_, value)| *value).fold(most, f64::max).max(1.0) * 1.25;
    let limit = |(label, value)| Limit { label, height: percent(value, top) };
    Chart {
        name,
        caption,
        top: top_label(top),
        areas: all_series.iter().filter_map(|series| area(series, top)).collect(),
        limits: drawn.into_iter().map(limit).collect(),
    }
}

fn area(series: &Series, top: f64) -> Option<String> {
    let point = |index: usize, value: f64| {
        format!("{},{}", percent(index as f64, BUCKETS as f64), percent(top - value, top))
    };
    let curve: Vec<String> = series.iter().map(|(index, value)| point(*index, *value)).collect();
    let (first, last) = (series.first()?.0, series.last()?.0);
    Some(format!("{} {} {}", point(first, 0.0), curve.join(" "), point(last, 0.0)))
}

/// Each stretch of a step, with the engine's starts laid over them.
fn phases(record: &VariantRecord, scale: Scale) -> Vec<Phase> {
    let starts = || record.starts.iter().filter(|start| start.round.is_some());
    let rounds: Vec<_> = record.rounds.iter().collect();
    let stretches = rounds.chunk_by(|a, b| (a.repeat, &a.step) == (b.repeat, &b.step));
    let steps = stretches.take(MAX_PHASES).map(|rounds| {
        let ready = starts().find(|start| start.round == Some(rounds[0].id)).and_then(|s| s.ready);
        Phase {
            span: scale.span(ready.unwrap_or(rounds[0].began), rounds[rounds.len() - 1].ended),
            name: clip(rounds[0].step.as_deref().unwrap_or_default(), 60),
            is_start: false,
        }
    });
    let starts = starts().take(MAX_PHASES).map(|start| {
        let round = start.round.and_then(|id| record.rounds.get(id as usize));
        let end = start.ready.or(round.map(|round| round.ended)).unwrap_or(Micros::MAX);
        Phase { span: scale.span(start.at, end), name: "start".into(), is_start: true }
    });
    steps.chain(starts).collect()
}
