//! The sentences that every format of a report shares.

use reprolab_core::judge::{
    CheckResult, CheckSummary, Failure, Rate, Status, VariantResult, Verdicts,
};
use reprolab_core::util::text::{clip, plural, printable};

const MAX_EVIDENCE_CHARS: usize = 2000;
const MAX_DETAIL_LINES: usize = 20;
pub const MAX_FAILURES: usize = 20;

pub fn is_as_expected(result: &VariantResult) -> bool {
    result.verdict.exit_code(false) == 0
}

/// Surprises sort first, then what was reproduced, then what has nothing to show.
pub fn urgency(result: &VariantResult) -> (bool, u8, bool) {
    (is_as_expected(result), result.verdict.exit_code(false), result.failed.is_empty())
}

/// `1 of 2 variants as expected (1 clean, 1 regressed)`.
pub fn headline(verdicts: &Verdicts) -> String {
    let mut counts = indexmap::IndexMap::<_, usize>::new();
    verdicts.results.iter().for_each(|result| *counts.entry(result.verdict).or_default() += 1);
    let counts: Vec<_> =
        counts.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect();
    format!(
        "{} of {} as expected ({})",
        verdicts.results.iter().filter(|result| is_as_expected(result)).count(),
        plural(verdicts.results.len(), "variant"),
        counts.join(", ")
    )
}

pub fn rate(result: &VariantResult) -> String {
    if result.rate.trials == 0 { "–".into() } else { result.rate.to_string() }
}

/// `failed in 3/10 (6–66%)`. A check of whole repeats says so, where the verdict counts rounds.
pub fn how_often(result: &VariantResult, check: &CheckResult) -> String {
    let also = if check.also { "also " } else { "" };
    let unit = if check.per_repeat && check.rate != result.rate { " repeats" } else { "" };
    format!("{also}failed in {}{unit}", check.rate)
}

/// A line for each remark.
pub fn remarks(result: &VariantResult) -> impl Iterator<Item = String> {
    result.remarks.iter().map(|remark| {
        let Rate { hits, trials, .. } = remark.rate;
        let place = remark
            .examples
            .first()
            .map(|first| format!(", at {}", first.place))
            .filter(|it| it != ", at ")
            .unwrap_or_default();
        format!(
            "remark {} in {hits}/{trials}{place}: {}",
            remark.check,
            clip(&remark.evidence, 200)
        )
    })
}

/// A line for each check that passed with numbers.
pub fn measurements(result: &VariantResult) -> impl Iterator<Item = String> {
    let passed = result.checks.iter().filter(|it| it.status == Status::Passed && !it.trigger);
    let line =
        |it: &CheckSummary| Some(format!("✓ {}: {}", clip(&it.check, 120), it.measured.as_ref()?));
    passed.filter_map(line).take(MAX_FAILURES)
}

/// Why the verdict is what it is, and what weakens it.
pub fn notes(result: &VariantResult) -> Vec<String> {
    let mut notes: Vec<String> = result.reason.iter().map(|text| clip(text, 6000)).collect();
    notes.extend(unobserved(result).take(MAX_FAILURES).map(|note| clip(&note, 500)));
    notes.extend(caveats(result));
    notes.extend(remarks(result));
    notes.extend(measurements(result));
    notes
}

/// A sentence for each unobserved check that the verdict's reason doesn't name.
pub fn unobserved(result: &VariantResult) -> impl Iterator<Item = String> {
    let is_told = |name: &str| result.reason.iter().any(|text| text.contains(&format!("`{name}`")));
    let checks = result.checks.iter().filter(|check| check.status == Status::Unobserved);
    checks.filter(move |check| !is_told(&check.check)).map(|check| {
        format!("`{}` is unobserved: {}", check.check, check.reason.as_deref().unwrap_or_default())
    })
}

/// Where the run was less than the scenario asked for.
pub fn caveats(result: &VariantResult) -> Vec<String> {
    let partly_held = result
        .checks
        .iter()
        .filter(|check| check.trigger && check.status == Status::Passed && check.hits > 0)
        .filter(|_| result.failed.is_empty());
    let triggers = partly_held.take(MAX_FAILURES).map(|trigger| {
        let (name, held) = (clip(&trigger.check, 120), trigger.trials.saturating_sub(trigger.hits));
        format!("the trigger `{name}` held in {held} of {}; only those count", trigger.trials)
    });
    let limits = (!result.unenforced_limits.is_empty())
        .then(|| format!("ran without these limits: {}", result.unenforced_limits.join(", ")));
    triggers.chain(limits).collect()
}

pub fn evidence(failure: &Failure) -> String {
    clip(&failure.evidence, MAX_EVIDENCE_CHARS)
}

/// The telling end of a failure's detail: the start of a diff, or the end of a log.
pub fn detail(failure: &Failure, max_lines: usize) -> Vec<String> {
    let text = failure.detail.as_deref().unwrap_or_default();
    let omitted = text.lines().count().saturating_sub(max_lines);
    let (skipped, note_at) = if text.starts_with("--- ") { (0, max_lines) } else { (omitted, 0) };
    let mut lines: Vec<String> =
        text.lines().skip(skipped).take(max_lines).map(|line| clip(line, 300)).collect();
    if omitted > 0 {
        lines.insert(note_at, format!("… {}", plural(omitted, "more line")));
    }
    lines
}

/// A variant's notes and failures as plain, printable text. Empty if there are none.
pub fn explanation(result: &VariantResult) -> String {
    let mut parts = notes(result);
    if !is_as_expected(result) {
        parts.push(format!("expected: {}", clip(&result.expect, 500)));
    }
    parts.extend(result.failed.iter().take(MAX_FAILURES).map(|check| failure(result, check)));
    if result.failed.len() > MAX_FAILURES {
        parts.push(format!("… and {}", plural(result.failed.len() - MAX_FAILURES, "more check")));
    }
    printable(&parts.join("\n"))
}

fn failure(result: &VariantResult, check: &CheckResult) -> String {
    let mut text = format!("{} {}", check.check, how_often(result, check));
    let Some(first) = check.examples.first() else { return text };
    if !first.place.is_empty() {
        text += &format!(", at {}", first.place);
    }
    let wanted = first.wanted.iter().map(|wanted| format!("wanted: {}", clip(wanted, 500)));
    let detail = detail(first, MAX_DETAIL_LINES).into_iter().map(|line| format!("│ {line}"));
    for part in [evidence(first)].into_iter().chain(wanted).chain(detail) {
        text += &format!("\n    {}", part.replace('\n', "\n    "));
    }
    text
}
