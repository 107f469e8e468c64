//! Each failed check, with the log around its first example.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use reprolab_core::judge::{CheckResult, Failure, VariantResult};
use reprolab_core::record::{Micros, VariantRecord, seconds};
use reprolab_core::util::text::clip;
use serde::Serialize;

use crate::report::{excerpt, summary};

const LINES_BEFORE: u64 = 24;
const LINES_AFTER: u64 = 4;
/// Of the lines before, how many are shown without a click.
const LINES_UNFOLDED: u64 = 6;
const MAX_LINE_CHARS: usize = 500;
const MAX_STACK_LINES: usize = 300;
const MAX_DETAIL_LINES: usize = 60;

#[derive(Serialize)]
pub struct Evidence {
    checks: Vec<FailedCheck>,
    omitted: usize,
}

#[derive(Serialize)]
struct FailedCheck {
    name: String,
    rate: String,
    expected: bool,
    examples: Vec<Example>,
    earlier: Vec<Line>,
    log: Vec<Line>,
}

#[derive(Serialize)]
struct Example {
    place: String,
    evidence: String,
    wanted: Option<String>,
    stack: Vec<String>,
    /// As (CSS class, text).
    detail: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
struct Line {
    /// None for the marker of a failure that is no line of the log.
    number: Option<u64>,
    seconds: String,
    text: String,
    is_failure: bool,
}

/// Where a failure lies in the log.
#[derive(Clone, Copy)]
enum Anchor {
    On(u64),
    After(u64, Micros),
}

impl Anchor {
    fn line(self) -> u64 {
        let (Self::On(line) | Self::After(line, _)) = self;
        line
    }

    fn window(self) -> RangeInclusive<u64> {
        self.line().saturating_sub(LINES_BEFORE)..=self.line().saturating_add(LINES_AFTER)
    }
}

pub fn gather(result: &VariantResult, record: &VariantRecord) -> Evidence {
    let mut failed: Vec<&CheckResult> = result.failed.iter().collect();
    failed.sort_by_key(|check| check.expected);
    failed.truncate(summary::MAX_FAILURES);
    let anchors = anchors(&failed, record);
    let wanted: BTreeSet<u64> = anchors.iter().flatten().flat_map(|at| at.window()).collect();
    let lines = excerpt::log_lines(record, &wanted, MAX_LINE_CHARS);

    let check = |(check, anchor): (&&CheckResult, Option<Anchor>)| {
        let (earlier, log) = anchor.map(|anchor| around(anchor, &lines)).unwrap_or_default();
        // Its detail is the log's tail, which is shown once already.
        let has_detail = check.check != "survives" || log.is_empty();
        FailedCheck {
            name: clip(&check.check, 200),
            rate: summary::how_often(result, check),
            expected: check.expected,
            examples: (check.examples.iter().enumerate())
                .map(|(index, failure)| example(failure, has_detail || index > 0))
                .collect(),
            earlier,
            log,
        }
    };
    Evidence {
        checks: failed.iter().zip(anchors).map(check).collect(),
        omitted: result.failed.len() - failed.len(),
    }
}

fn anchors(failed: &[&CheckResult], record: &VariantRecord) -> Vec<Option<Anchor>> {
    let anchor = |check: &&CheckResult| {
        let first = check.examples.first()?;
        first.log_line.map(Anchor::On).or(first.at.map(|at| Anchor::After(0, at)))
    };
    let mut anchors: Vec<_> = failed.iter().map(anchor).collect();
    if anchors.iter().any(|anchor| matches!(anchor, Some(Anchor::After(..)))) {
        record.each_log_line(|line| {
            for anchor in anchors.iter_mut().flatten() {
                match anchor {
                    Anchor::After(number, at) if line.at <= *at => *number = line.number,
                    _ => {}
                }
            }
        });
    }
    anchors
}

/// The folded lines, and the rest.
fn around(anchor: Anchor, lines: &BTreeMap<u64, (Micros, String)>) -> (Vec<Line>, Vec<Line>) {
    let time = |at| format!("{:.3}", seconds(at));
    let line = |(number, (at, text)): (&u64, &(Micros, String))| Line {
        number: Some(*number),
        seconds: time(*at),
        text: text.clone(),
        is_failure: matches!(anchor, Anchor::On(line) if line == *number),
    };
    let mut earlier: Vec<Line> = lines.range(anchor.window()).map(line).collect();
    let up_to = |lines: &[Line], last: u64| lines.partition_point(|line| line.number <= Some(last));
    let mut rest = earlier.split_off(up_to(&earlier, anchor.line().saturating_sub(LINES_UNFOLDED)));
    if let Anchor::After(line, at) = anchor
        && !rest.is_empty()
    {
        let text = "the failure was seen here".into();
        let marker = Line { number: None, seconds: time(at), text, is_failure: true };
        rest.insert(up_to(&rest, line), marker);
    }
    (earlier, rest)
}

fn example(failure: &Failure, with_detail: bool) -> Example {
    let detail = if with_detail { summary::detail(failure, MAX_DETAIL_LINES) } else { Vec::new() };
    let stack = failure.stack.as_ref().map(ToString::to_string).unwrap_or_default();
    let is_diff = detail.first().is_some_and(|line| line.starts_with("--- "));
    let classed = |line: String| match line.bytes().next() {
        Some(b'+') if is_diff => ("added", line),
        Some(b'-') if is_diff => ("removed", line),
        _ => ("", line),
    };
    Example {
        place: clip(&failure.place, 300),
        evidence: summary::evidence(failure),
        wanted: failure.wanted.as_ref().map(|wanted| clip(wanted, 500)),
        stack: stack.lines().take(MAX_STACK_LINES).map(|line| clip(line, MAX_LINE_CHARS)).collect(),
        detail: detail.into_iter().map(classed).collect(),
    }
}
