//! The verdict table, and under it the evidence.

use std::fmt::Write;

use console::{Style, style};
use reprolab_core::judge::{CheckResult, VariantResult, Verdict, Verdicts};
use reprolab_core::util::text::{clip, printable};
use tabled::builder::Builder;
use tabled::settings::{Padding, Style as TableStyle};

use super::summary;

const MAX_DETAIL_LINES: usize = 12;

pub fn paint(verdict: Verdict) -> String {
    let colour = match verdict.exit_code(false) {
        0 => Style::new().green(),
        4 => Style::new().yellow(),
        _ => Style::new().red(),
    };
    colour.bold().apply_to(verdict).to_string()
}

/// Aligned columns under a dim header. The cells must be printable already.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut builder = Builder::new();
    builder.push_record(header.iter().map(|title| style(title).dim().to_string()));
    rows.into_iter().for_each(|row| builder.push_record(row));
    let table =
        builder.build().with(TableStyle::empty()).with(Padding::new(0, 2, 0, 0)).to_string();
    table.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

pub fn render(verdicts: &Verdicts) -> String {
    let record = printable(&verdicts.run_dir.to_string_lossy());
    format!("{}\nrecord: {record}\n", render_results(&verdicts.results))
}

pub fn render_results(results: &[VariantResult]) -> String {
    let row = |result: &VariantResult| {
        let failed: Vec<&str> = result.failed.iter().map(|check| check.check.as_str()).collect();
        let rate = if result.rate.trials == 0 { "-".into() } else { result.rate.to_string() };
        vec![
            printable(&result.scenario),
            printable(&result.variant),
            paint(result.verdict),
            rate,
            printable(&clip(&failed.join(", "), 60)),
        ]
    };
    let mut out = table(
        &["scenario", "variant", "verdict", "hits/trials (95%)", "failed"],
        results.iter().map(row),
    );
    for result in results {
        out += &evidence(result);
    }
    out
}

fn evidence(result: &VariantResult) -> String {
    let mut body = result.reason.as_deref().map(|reason| indented(reason, 2)).unwrap_or_default();
    if matches!(result.verdict, Verdict::OtherFailure | Verdict::NotReproduced) {
        body += &indented(&format!("expected: {}", result.expect), 2);
    }
    result.failed.iter().for_each(|check| body += &failure(result, check));
    if matches!(result.verdict, Verdict::Inconclusive | Verdict::Clean) {
        summary::unobserved(result).for_each(|note| body += &indented(&note, 2));
    }
    summary::measurements(result).for_each(|line| body += &indented(&line, 2));
    summary::remarks(result).for_each(|remark| body += &indented(&remark, 2));
    summary::caveats(result).iter().for_each(|caveat| body += &indented(caveat, 2));
    if body.is_empty() {
        return body;
    }
    format!(
        "\n{}: {}\n{body}",
        style(printable(&format!("{} / {}", result.scenario, result.variant))).bold(),
        paint(result.verdict)
    )
}

fn failure(result: &VariantResult, check: &CheckResult) -> String {
    let mark =
        if check.expected || check.also { style("✗").yellow() } else { style("✗").red() };
    let mut out = format!(
        "  {mark} {} {}",
        style(printable(&check.check)).bold(),
        summary::how_often(result, check)
    );
    let Some(first) = check.examples.first() else { return out + "\n" };
    if !first.place.is_empty() {
        write!(out, "{}", style(printable(&format!(", at {}", first.place))).dim()).ok();
    }
    out = out + "\n" + &indented(&first.evidence, 6);
    if let Some(wanted) = &first.wanted {
        out += &indented(&format!("wanted: {wanted}"), 6);
    }
    if let Some(stack) = first.stack.as_ref().filter(|stack| stack.threads.is_empty()) {
        out += &indented(&stack.to_string(), 6);
    }
    let lines: Vec<&str> = first.detail.iter().flat_map(|detail| detail.lines()).collect();
    // A diff says most at its start, and a log at its end.
    let start = if lines.first().is_some_and(|line| line.starts_with("--- ")) {
        0
    } else {
        lines.len().saturating_sub(MAX_DETAIL_LINES)
    };
    for line in lines.iter().skip(start).take(MAX_DETAIL_LINES) {
        writeln!(out, "      {}", style(format!("│ {}", printable(&clip(line, 300)))).dim()).ok();
    }
    out
}

fn indented(text: &str, spaces: usize) -> String {
    printable(text).lines().map(|line| format!("{:spaces$}{line}\n", "")).collect()
}
