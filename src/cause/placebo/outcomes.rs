//! All that a run shows which memory layout must not change.

use std::collections::BTreeMap;

use reprolab_core::judge::mask::mask_with;
use reprolab_core::judge::{VariantResult, Verdict};
use reprolab_core::record::VariantRecord;
use reprolab_core::scenario::{Plan, Request, Step};
use reprolab_core::util::digest;

/// A line may hold still under plain repeats where the whole output doesn't.
const MAX_LINES: usize = 40;

/// From what was looked at, to a digest of what it was.
pub type Outcomes = BTreeMap<String, String>;

/// None if the engine was never tried.
pub fn of(plan: &Plan, record: &VariantRecord, result: &VariantResult) -> Option<Outcomes> {
    if matches!(result.verdict, Verdict::Error | Verdict::Skipped) {
        return None;
    }
    let mut outcomes = Outcomes::new();
    for check in result.deciding_failures() {
        outcomes.insert(format!("the check `{}`", check.check), "failed".into());
    }
    let mut note = |what: String, text: &str| {
        let seen = outcomes.entry(what).or_default();
        *seen = digest::of_json(&(&seen, text));
    };
    // Later rounds would only add noise of their own to the first's.
    for exec in record.execs.iter() {
        let Some(round) = record.rounds.get(exec.round as usize) else { continue };
        if round.index > 0 || round.repeat > 0 {
            continue;
        }
        let step = round.step.as_deref().unwrap_or_default();
        let stdout = record.bytes(exec.stdout).unwrap_or_default();
        let values = record.values();
        let stdout = mask_with(&String::from_utf8_lossy(&stdout), values);
        note(format!("the exit status of `{step}`"), &format!("{:?}", exec.exit));
        for (index, line) in stdout.lines().enumerate() {
            if index < MAX_LINES {
                note(format!("line {} that `{step}` prints", index + 1), line);
            } else {
                note(format!("the later lines that `{step}` prints"), line);
            }
        }
    }
    record.each_exchange(|round, exchange| {
        // Healthy replies drift with the batch that they happen to be in.
        let load = plan.step_of_request(&exchange.name).and_then(Step::load);
        let is_single = |request: &Request| request.copies() == 1 && request.rate.is_none();
        let is_alone = load
            .is_some_and(|load| load.requests.len() == 1 && load.requests.values().all(is_single));
        if is_alone
            && round.index == 0
            && round.repeat == 0
            && let Some(observed) = record.observation(exchange)
        {
            let said = format!("{:?} {:?}", exchange.status, observed.reply().choices);
            note(format!("the reply to `{}`", exchange.name), &said);
        }
    });
    Some(outcomes)
}
