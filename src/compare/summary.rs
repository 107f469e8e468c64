//! A comparison in words, which every format shares; and as Markdown and JUnit XML.

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use reprolab_core::judge::{Status, Verdict};
use reprolab_core::record::TimingMethod;
use reprolab_core::util::text::{bytes, clip, plural};
use reprolab_evidence::report::junit::text;
use reprolab_evidence::report::markdown::{code, fenced};
use reprolab_search::ReplayResult;
use serde::Serialize;

use super::result::{Bytes, Comparison, Memory, Part, Sorted};
use crate::timing::{Speed, Timing};

const MAX_LISTED: usize = 40;

/// One part of a comparison.
#[derive(Serialize)]
pub struct Row {
    pub part: &'static str,
    pub status: Status,
    /// In words: `passed`, `failed` or `can't tell`.
    pub word: &'static str,
    pub lines: Vec<String>,
}

/// The answer, without the verdict's own word.
pub fn answer(comparison: &Comparison) -> String {
    let parts = |status| {
        let rows = rows(comparison).into_iter().filter(|row| row.status == status);
        rows.map(|row| row.part).collect::<Vec<_>>().join(", ")
    };
    match comparison.verdict {
        Verdict::Regressed => format!("the candidate is worse in {}", parts(Status::Failed)),
        Verdict::Clean => format!("the candidate is no worse in {}", parts(Status::Passed)),
        _ if comparison.error.is_some() => "the lab failed".into(),
        _ => format!(
            "nothing is shown to be worse, but can't tell about {}",
            parts(Status::Unobserved)
        ),
    }
}

pub fn rows(comparison: &Comparison) -> Vec<Row> {
    let Comparison { numerics, speed, memory, .. } = comparison;
    let row = |part: &Part| {
        let (mut lines, reason): (Vec<String>, _) = match part {
            Part::Behaviour => (of_behaviour(comparison), &None),
            Part::Numerics => {
                let text = numerics.figures.as_ref().map(ToString::to_string).unwrap_or_default();
                let lines = text.rsplit_once("; ").map(|(a, b)| vec![a.into(), b.into()]);
                (lines.unwrap_or_default(), &numerics.reason)
            }
            Part::Speed => (speed.figures.iter().flat_map(of_speed).collect(), &speed.reason),
            Part::Memory => (memory.figures.iter().flat_map(of_memory).collect(), &memory.reason),
        };
        lines.extend(reason.clone());
        let status = comparison.status_of(*part);
        Row { part: part.name(), status, word: word(status), lines }
    };
    comparison.compared.iter().map(row).collect()
}

/// The parts that the verdict does not rest on, though nobody asked to leave them out.
pub fn left_out(comparison: &Comparison) -> impl Iterator<Item = Row> {
    comparison.left_out.iter().map(|it| Row {
        part: it.part.name(),
        status: Status::Unobserved,
        word: "left out",
        lines: vec![it.reason.into()],
    })
}

/// The findings that only the candidate has, each list with its heading. Those that fail the gate come first.
pub fn regressions(comparison: &Comparison) -> Vec<(&'static str, Vec<&Sorted>)> {
    let new = |with: Option<bool>| {
        Vec::from_iter(comparison.new.iter().filter(|it| it.with_your_setup == with))
    };
    let mut all = vec![
        ("New, with your setup", new(Some(true))),
        ("New, and not tried with your setup", new(None)),
        ("New, with other settings", new(Some(false))),
        (
            "New with other settings, which --fixed-args lets pass",
            comparison.elsewhere.iter().collect(),
        ),
    ];
    all.retain(|(_, list)| !list.is_empty());
    all
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Passed => "passed",
        Status::Failed => "failed",
        Status::Unobserved => "can't tell",
    }
}

/// For a measure that did not pass.
fn mark(status: Status) -> String {
    if status == Status::Passed { String::new() } else { format!(": {}", word(status)) }
}

fn of_behaviour(comparison: &Comparison) -> Vec<String> {
    let Comparison { new, elsewhere, accepted, fixed, shared, untried, cases, doubts, .. } =
        comparison;
    let mut counts = format!("{} new, {} fixed, {} shared", new.len(), fixed.len(), shared.len());
    for (list, what) in [
        (elsewhere, "with other settings"),
        (accepted, "accepted"),
        (untried, "that can't be tried on the candidate"),
    ] {
        counts.extend((!list.is_empty()).then(|| format!(", {} {what}", list.len())));
    }
    counts += &format!(", in {}", plural(cases[1], "case"));
    if let Some(coverage) = comparison.coverage.as_ref().filter(|it| it.cases > 0) {
        counts += &format!(" ({} with your setup)", coverage.own_cases);
    }
    [counts].into_iter().chain(doubts.iter().take(5).map(|it| clip(it, 200))).collect()
}

fn of_speed(speed: &Speed) -> Vec<String> {
    let how = speed.method.map(|method| match method {
        TimingMethod::Duet => "both at once on one core, without waits for a CPU",
        TimingMethod::Turns => "in turns, without waits for a CPU",
        TimingMethod::Clock => "in turns, by the clock",
    });
    let how = how.map(|how| format!("{}, timed {how}", plural(speed.pairs, "start")));
    speed.measures.iter().map(of_timing).chain(how).collect()
}

fn of_memory(Memory { peak, growth, grows_steadily, .. }: &Memory) -> Vec<String> {
    let mut lines = [("peak", peak), ("growth for each request", growth)].map(of_bytes).to_vec();
    if *grows_steadily && growth.status == Status::Passed {
        let total = bytes((growth.candidate_bytes - growth.baseline_bytes) * 10_000);
        lines.push(format!(
            "the candidate grew steadily; at that rate, 10,000 requests take {total} more"
        ));
    }
    lines
}

fn of_timing(timing: &Timing) -> String {
    let Timing { name, ratio, interval: [least, most], .. } = timing;
    let [baseline, candidate] =
        [timing.baseline_seconds, timing.candidate_seconds].map(|it| it * 1000.0);
    let unit = if timing.per_token { "ms a token" } else { "ms" };
    let digits = if baseline < 10.0 { 2 } else { usize::from(baseline < 100.0) };
    format!(
        "{name} takes {ratio:.2} times as long ({least:.2} to {most:.2}), {baseline:.digits$} → {candidate:.digits$} {unit}{}",
        mark(timing.status)
    )
}

fn of_bytes((name, held): (&str, &Bytes)) -> String {
    let [baseline, candidate, limit] =
        [held.baseline_bytes, held.candidate_bytes, held.limit_bytes].map(bytes);
    format!("{name} {baseline} → {candidate}, limit {limit}{}", mark(held.status))
}

/// With a word on the other side, if that is not plain.
pub fn title(sorted: &Sorted) -> String {
    let note = match sorted.other_side {
        ReplayResult::CannotBeAsked => " [the other side can't be asked this]",
        ReplayResult::FailsOtherwise => " [the other side fails it in another way]",
        ReplayResult::Passes | ReplayResult::Fails => "",
    };
    format!("{}{note}", sorted.finding.marked_title())
}

/// What to run to see a finding, and to find where it came.
pub fn commands(sorted: &Sorted) -> Vec<String> {
    let run = ["reprolab", "run", &sorted.finding.scenario.to_string_lossy()].map(String::from);
    [reprolab_core::util::text::shell_line(&run)].into_iter().chain(sorted.bisect.clone()).collect()
}

pub fn markdown(comparison: &Comparison) -> String {
    let [baseline, candidate] = [&comparison.baseline, &comparison.candidate].map(|it| code(it));
    let mut out = format!("## reprolab: {}: {}\n\n", comparison.verdict, answer(comparison));
    out += &format!(
        "{baseline} → {candidate}, seed {}\n\n| | part | figures |\n|---|---|---|\n",
        comparison.seed
    );
    for row in rows(comparison).into_iter().chain(left_out(comparison)) {
        let mark = match row.status {
            Status::Passed => "✅",
            Status::Failed => "❌",
            Status::Unobserved => "⚠️",
        };
        let lines: Vec<_> = row.lines.iter().map(|line| code(line)).collect();
        out += &format!("| {mark} | {} | {} |\n", row.part, lines.join("<br>"));
    }
    out.extend(comparison.error.iter().map(|error| fenced(&clip(error, 4000))));
    out += "\n";
    for (label, text) in comparison.conditions.lines(MAX_LISTED) {
        out += &format!("- {label}: {}\n", code(&clip(&text, 400)));
    }
    for (heading, list) in regressions(comparison) {
        out += &format!("\n### {heading}\n");
        for sorted in list.into_iter().take(MAX_LISTED) {
            out +=
                &fenced(&clip(&[vec![title(sorted)], commands(sorted)].concat().join("\n"), 800));
        }
    }
    let Comparison { accepted, fixed, shared, .. } = comparison;
    for (name, list) in [("accepted", accepted), ("fixed", fixed), ("shared", shared)] {
        let titles: Vec<_> = list.iter().take(MAX_LISTED).map(|it| clip(&title(it), 240)).collect();
        if !list.is_empty() {
            out += &format!(
                "\n<details><summary>{} {name}</summary>\n{}\n</details>\n",
                list.len(),
                fenced(&titles.join("\n"))
            );
        }
    }
    out
}

/// A case for each part, and one for each new failure.
pub fn junit(comparison: &Comparison) -> Result<String> {
    let case = |name: &str, status: Status, lines: Vec<String>| {
        let mut outcome = match status {
            Status::Passed => TestCaseStatus::success(),
            Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Status::Unobserved => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        outcome.set_message(text(lines.first().map_or("", |it| it)));
        let mut case = TestCase::new(text(name), outcome);
        case.set_classname("compare").set_system_out(text(&lines.join("\n")));
        case
    };
    let mut suite =
        TestSuite::new(text(&format!("{} → {}", comparison.baseline, comparison.candidate)));
    for (label, text_of_line) in comparison.conditions.lines(MAX_LISTED) {
        suite.add_property((&*label, &*text(&text_of_line)));
    }
    suite.add_test_cases(
        rows(comparison).into_iter().map(|row| case(row.part, row.status, row.lines)),
    );
    suite.add_test_cases(
        comparison.error.iter().map(|it| case("lab", Status::Unobserved, vec![it.clone()])),
    );
    for sorted in &comparison.new {
        let lines = [vec![title(sorted)], commands(sorted)].concat();
        suite.add_test_case(case(&sorted.finding.signature, Status::Failed, lines));
    }
    Ok(Report::new("reprolab")
        .set_timestamp(comparison.started)
        .add_test_suite(suite)
        .to_string()?)
}
