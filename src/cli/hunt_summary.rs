//! A hunt's result, for the terminal.

use std::fmt::Write;

use console::style;
use reprolab_core::util::text::{plural, printable, printable_line, shell_line};
use reprolab_evidence::report::terminal;

use super::output;
use crate::hunt::HuntResult;
use crate::search::ReportedFinding;
use crate::search::folder::REPORT_FILE;

/// More known findings than this, which a hunt did not see, are only counted.
const MOST_UNSEEN: usize = 3;

/// A finding's title, and under it whom it hits.
fn rows(finding: &ReportedFinding) -> [Vec<String>; 2] {
    let mut notes = vec![finding.affects.clone()];
    notes.extend(
        (!finding.also.is_empty()).then(|| format!("{} more with this cause", finding.also.len())),
    );
    notes.extend(finding.link.as_ref().map(|it| format!("already reported: {it}")));
    [
        vec![
            output::severity(finding.severity),
            printable_line(&finding.id),
            printable_line(&finding.marked_title()),
        ],
        vec![
            String::new(),
            String::new(),
            style(printable_line(&notes.join("; "))).dim().to_string(),
        ],
    ]
}

pub fn render(result: &HuntResult) -> String {
    let mut out = String::from("\n");
    let (known, new): (Vec<_>, Vec<_>) = result.findings.iter().partition(|it| it.known);
    if !new.is_empty() {
        let header = ["severity", "new finding", "what was asked, what came, and whom it hits"];
        out += &(terminal::table(&header, new.into_iter().flat_map(rows)) + "\n");
    }
    if !known.is_empty() {
        writeln!(out, "{}, which the report lists", plural(known.len(), "known finding")).ok();
    }
    for bug in &result.fixed {
        let title = printable_line(&bug.title);
        writeln!(out, "{}: {title} ({})", style("fixed").green(), printable(&bug.id)).ok();
    }
    let unseen = result.gone.iter().filter(|it| !it.retried).count();
    if unseen > MOST_UNSEEN {
        writeln!(
            out,
            "{unseen} known findings were not seen in this hunt, and the report lists them"
        )
        .ok();
    }
    for gone in result.gone.iter().filter(|it| it.retried || unseen <= MOST_UNSEEN) {
        let state = if gone.retried { "gone" } else { "known, and not seen in this hunt" };
        writeln!(out, "{state}: {}", printable(&gone.signature)).ok();
    }
    let coverage = &result.coverage;
    writeln!(out, "{} on {}", style(result.headline()).bold(), printable(&result.subject)).ok();
    result.skipped.iter().for_each(|why| out += &format!("skipped: {}\n", printable(why)));
    let [refused, unconfirmed] =
        [&coverage.refused, &result.unconfirmed].map(|all| all.values().sum::<u64>());
    writeln!(
        out,
        "{} to {} in {:.0}s with seed {}; {refused} refused, {} not confirmed",
        plural(coverage.requests, "request"),
        plural(coverage.engines, "engine"),
        coverage.seconds,
        result.seed,
        plural(unconfirmed, "failure")
    )
    .ok();
    if coverage.focus.len() > 1 {
        let each = coverage.focus.iter().map(|(focus, count)| format!("{count} of {focus}"));
        writeln!(out, "cases: {}", Vec::from_iter(each).join(", ")).ok();
    }
    if !coverage.templates.is_empty() {
        let all = coverage.templates.values();
        let (with_calls, judged) =
            (all.clone().filter(|it| it.with_calls).count(), all.filter(|it| it.cases > 0).count());
        let rest = if with_calls < coverage.templates.len() {
            "; the report says why not all"
        } else {
            ""
        };
        writeln!(
            out,
            "chat templates: {judged} of {} judged, {with_calls} with tool calls{rest}",
            coverage.templates.len()
        )
        .ok();
    }
    if !coverage.architectures.is_empty() {
        let judged = coverage.architectures.values().filter(|it| it.is_judged()).count();
        let all = coverage.architectures.len();
        writeln!(out, "architectures: {judged} of {all} judged; the report has their grid").ok();
    }
    let idle =
        Vec::from_iter(coverage.features.iter().filter(|it| it.1.worked == 0).map(|it| &**it.0));
    if !idle.is_empty() {
        writeln!(out, "features that were not seen to work: {}", printable(&idle.join(", "))).ok();
    }
    if let (tried @ 1.., never) = (coverage.surface.tried.len(), coverage.surface.never_tried.len())
    {
        writeln!(
            out,
            "flags, keys and routes: {tried} of {} tried; the report lists the others",
            tried + never
        )
        .ok();
    }
    if let total @ 1.. = result.lines.values().map(|it| it.total).sum::<usize>() {
        let reached: usize = result.lines.values().map(|it| it.reached).sum();
        writeln!(out, "lines: {reached} of {total} ran ({}%)", 100 * reached / total).ok();
    }
    out += &output::changed_lines(result.changed_lines.as_ref());
    out += &output::conditions(&result.conditions);
    let idle = coverage.oracles.iter().filter(|(_, judged)| judged.passed + judged.failed == 0);
    let idle: Vec<&str> = idle.map(|(check, _)| &**check).collect();
    if !idle.is_empty() && coverage.cases > 0 {
        writeln!(out, "had nothing to judge: {}", idle.join(", ")).ok();
    }
    if !result.unanswered_routes.is_empty() && coverage.cases > 0 {
        writeln!(
            out,
            "routes that were not hunted: {}",
            printable(&result.unanswered_routes.join(", "))
        )
        .ok();
    }
    out += &output::unconfirmed_records(&result.not_confirmed);
    if !result.finished {
        writeln!(out, "to go on: {}", printable(&result.resume)).ok();
    }
    writeln!(out, "report: {}", printable(&result.output.join(REPORT_FILE).to_string_lossy())).ok();
    if let Some(first) = result.findings.iter().find(|finding| !finding.known) {
        let command = ["reprolab", "run", &first.scenario.to_string_lossy()].map(String::from);
        writeln!(out, "to see one: {}", printable(&shell_line(&command))).ok();
        let command = ["reprolab", "bundle", &first.scenario.to_string_lossy()].map(String::from);
        writeln!(out, "to report it: {}", printable(&shell_line(&command))).ok();
    }
    out
}
