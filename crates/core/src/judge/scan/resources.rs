//! The values of `resource` checks.

use std::rc::Rc;

use serde_json::Value;

use super::{Reading, Span, Visitor, spans};
use crate::judge::VariantView;
use crate::judge::oracle::select::{Selected, Selection, Selector};
use crate::record::{Round, VariantRecord, seconds};
use crate::scenario::{Check, Resource, Subject};

const NO_SCOPE: &str = "the engine had no cgroup to measure it in";

pub fn scan(view: &VariantView, selectors: &[Selector], visitor: &mut impl Visitor) {
    for (index, Selector { check, .. }) in selectors.iter().enumerate() {
        let Subject::Resource { resource, .. } = check.subject else { continue };
        for span in spans(view, check) {
            let selected = match view.record.is_external() {
                true => Err("a server under --url has no scope to measure".into()),
                false => in_span(check, resource, &span, view.record),
            };
            visitor.reading(index, Reading { round: &span.last, observation: None, selected });
        }
    }
}

fn in_span(check: &Check, resource: Resource, span: &Span, record: &VariantRecord) -> Selected {
    let Span { first, last } = span;
    let ids = first.id..=last.id;
    // Without `stat` the rounds are folded as they come, so that none is kept.
    let each = |value: fn(&Round) -> Option<f64>, fold: fn(f64, f64) -> f64| {
        let rounds = ids.clone().filter_map(|id| record.rounds.get(id as usize));
        let mut values = rounds.map(|round: Rc<Round>| value(&round));
        let folded = match check.stat() {
            Some(_) => values.collect(),
            None => values.try_fold(0.0, |all, next| Some(fold(all, next?))).map(|all| vec![all]),
        };
        folded.ok_or(NO_SCOPE)
    };
    let values: Vec<f64> = match resource {
        Resource::StartTime => (record.starts.iter())
            .filter(|start| start.round.is_some_and(|id| ids.contains(&id)))
            .filter_map(|start| Some(seconds(start.ready?.saturating_sub(start.at))))
            .collect(),
        Resource::CpuTime => each(cpu_time, |sum, next| sum + next)?,
        Resource::MemoryPeak => each(|round| Some(round.memory_peak()? as f64), f64::max)?,
        Resource::DeviceMemory => each(|round| Some(round.device_memory? as f64), f64::max)
            .map_err(|_| "the run held no device whose memory could be read")?,
        Resource::MemoryGrowth => vec![memory_growth(span, record)?],
    };
    if values.is_empty() {
        return Err("the engine did not start there".into());
    }
    Ok(Selection { values: values.into_iter().map(Value::from).collect(), ..Selection::default() })
}

fn cpu_time(round: &Round) -> Option<f64> {
    Some(seconds(round.after.cpu?.saturating_sub(round.before.cpu?)))
}

fn memory_growth(Span { first, last }: &Span, record: &VariantRecord) -> Result<f64, &'static str> {
    if first.id == last.id {
        return Err("memory growth needs two rounds or more");
    }
    let has_died = record.deaths.iter().any(|death| death.round == last.id);
    if first.engine != last.engine || first.engine.is_none() || has_died {
        return Err("no one engine ran from the first round to the last");
    }
    let [before, after] = [first, last].map(|round| round.after.anonymous.ok_or(NO_SCOPE));
    Ok(after? as f64 - before? as f64)
}
