//! The same hunt on both sides. Each finding is tried on the other side before it is sorted.

use std::time::Duration;

use anyhow::{Result, bail};
use reprolab_core::progress::Interrupted;
use reprolab_core::scenario::Time;

use super::Options;
use super::result::{Comparison, Sorted};
use super::sides::{NAMES, Sides};
use crate::explore::Fate;
use crate::hunt::known::{self, Known};
use crate::hunt::{self, Finding, HuntResult};

pub async fn compare(
    sides: &Sides<'_>,
    options: &Options,
    budget: Duration,
    comparison: &mut Comparison,
) -> Result<()> {
    let hunt = async |side: usize, folder: &str, cases: Option<u64>, known: Vec<Known>| {
        sides.progress.note(format!("behaviour: {}", folder.replace('-', " ")));
        // Only the candidate's findings can fail the gate, so it has more of the time.
        let share = if side == 1 { 0.7 } else { 0.3 };
        let (budget, output) = (
            options.cases.is_none().then_some(Time(budget.mul_f64(share))),
            options.output.join(folder),
        );
        let order = hunt::Options { cases, budget, jobs: None, known, output };
        let result =
            hunt::hunt(&options.choices[side], &order, &sides.executor, &sides.quiet).await?;
        match &result.error {
            _ if sides.progress.cancel.is_cancelled() => Err(Interrupted.into()),
            Some(error) => bail!("{}: {error}", NAMES[side]),
            None => Ok(result),
        }
    };
    let ours = hunt(1, "candidate", options.cases, Vec::new()).await?;
    // A hunt's own findings are tried first, whatever its budget.
    let theirs = hunt(0, "baseline", Some(ours.coverage.cases), known::read(&ours.output)?).await?;
    comparison.cases = [&theirs, &ours].map(|it| it.coverage.cases);
    comparison.doubts.extend(ours.doubt().map(|why| format!("on the candidate, {why}")));
    for finding in &ours.findings {
        match fate(&theirs, finding) {
            None => comparison
                .doubts
                .push(format!("the baseline neither passed nor failed: {}", finding.title)),
            Some(fate @ (Fate::Fails | Fate::FailsOtherwise)) => {
                comparison.shared.push(sorted(finding, fate))
            }
            Some(fate) => comparison.new.push(Sorted {
                bisect: sides.bisect_line(&finding.scenario).filter(|_| fate == Fate::Passes),
                ..sorted(finding, fate)
            }),
        }
    }

    let is_ours = |known: &Known| {
        let is_shared = |it: &Sorted| it.finding.signature.covers(&known.signature);
        comparison.shared.iter().any(is_shared)
    };
    let only_theirs: Vec<_> =
        known::read(&theirs.output)?.into_iter().filter(|it| !is_ours(it)).collect();
    if only_theirs.is_empty() {
        return Ok(());
    }
    let again = hunt(1, "candidate-again", Some(0), only_theirs).await?;
    for (finding, fate) in theirs.findings.iter().filter_map(|it| Some((it, fate(&again, it)?))) {
        let list = match fate {
            Fate::Passes => &mut comparison.fixed,
            Fate::CannotBeAsked => &mut comparison.untried,
            Fate::Fails | Fate::FailsOtherwise => &mut comparison.shared,
        };
        list.push(sorted(finding, fate));
    }
    Ok(())
}

fn fate(other: &HuntResult, finding: &Finding) -> Option<Fate> {
    // Another case may show there what this one's model happened to avoid.
    if other.findings.iter().any(|it| it.signature == finding.signature) {
        return Some(Fate::Fails);
    }
    other.retried.iter().find(|(signature, _)| *signature == finding.signature).map(|it| it.1)
}

fn sorted(finding: &Finding, other_side: Fate) -> Sorted {
    let known = matches!(other_side, Fate::Fails | Fate::FailsOtherwise);
    Sorted { finding: Finding { known, ..finding.clone() }, other_side, bisect: None }
}
