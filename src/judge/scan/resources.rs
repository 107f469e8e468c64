//! The values of `resource` checks.

use serde_json::Value;

use super::{Reading, Visitor, rounds_by_repeat};
use crate::judge::VariantView;
use crate::judge::oracle::select::{Selected, Selection, Selector};
use crate::record::{Round, VariantRecord, seconds};
use crate::scenario::{Resource, Subject};

pub fn scan(view: &VariantView, selectors: &[Selector], visitor: &mut impl Visitor) {
    for (index, Selector { check, .. }) in selectors.iter().enumerate() {
        let Subject::Resource { resource, .. } = check.subject else { continue };
        for rounds in rounds_by_repeat(view, check) {
            let selected = match view.record.is_external() {
                true => Err("a server under --url has no scope to measure".into()),
                false => in_rounds(check.stat().is_some(), resource, &rounds, view.record),
            };
            visitor.reading(
                index,
                Reading { round: rounds[rounds.len() - 1], observation: None, selected },
            );
        }
    }
}

/// `rounds` are those of one repeat, within the check's step.
fn in_rounds(
    has_stat: bool,
    resource: Resource,
    rounds: &[&Round],
    record: &VariantRecord,
) -> Selected {
    const NO_SCOPE: &str = "the engine had no cgroup to measure it in";
    let each = |value: &dyn Fn(&Round) -> Option<f64>| {
        rounds.iter().map(|round| value(round)).collect::<Option<Vec<f64>>>().ok_or(NO_SCOPE)
    };
    let mut values = match resource {
        Resource::StartTime => {
            let starts = record.starts.iter().filter(|start| {
                rounds.binary_search_by_key(&start.round, |round| Some(round.id)).is_ok()
            });
            starts
                .filter_map(|start| Some(seconds(start.ready?.saturating_sub(start.at))))
                .collect()
        }
        Resource::CpuTime => {
            each(&|round| Some(seconds(round.after.cpu?.saturating_sub(round.before.cpu?))))?
        }
        Resource::MemoryPeak => each(&|round| {
            // The kernel's own mark is exact, but belongs to this round only if it rose here.
            let mark = round
                .after
                .memory_peak
                .filter(|_| round.after.memory_peak > round.before.memory_peak);
            Some(mark.max(round.memory_sampled).max(round.after.memory)? as f64)
        })?,
        Resource::MemoryGrowth => {
            let [first, .., last] = rounds else {
                return Err("memory growth needs two rounds or more".into());
            };
            if first.engine != last.engine
                || first.engine.is_none()
                || record.deaths.iter().any(|death| death.round == last.id)
            {
                return Err("no one engine ran from the first round to the last".into());
            }
            vec![
                last.after.anonymous.ok_or(NO_SCOPE)? as f64
                    - first.after.anonymous.ok_or(NO_SCOPE)? as f64,
            ]
        }
    };
    if values.is_empty() {
        return Err("the engine did not start there".into());
    }
    match resource {
        Resource::CpuTime if !has_stat => values = vec![values.iter().sum()],
        Resource::MemoryPeak if !has_stat => values = vec![values.into_iter().fold(0.0, f64::max)],
        _ => {}
    }
    Ok(Selection { values: values.into_iter().map(Value::from).collect(), ..Selection::default() })
}
