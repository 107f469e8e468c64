//! `run --placebo`.

use console::style;
use reprolab_core::judge::Verdict;
use reprolab_core::scenario::Scenario;
use reprolab_core::util::text::{clip, printable};
use reprolab_evidence::report::terminal;

use super::flags::Reporting;
use super::{Outcome, output, session};
use crate::cause::placebo::{self, Effect, PlaceboResult};
use crate::run;
use crate::run::Executor;

const INCONCLUSIVE: u8 = 4;

pub fn main(scenarios: Vec<Scenario>, executor: &Executor, reporting: &Reporting) -> Outcome {
    let (record, verdicts, findings) = session::with_progress(async |progress| {
        let record = executor.run(&scenarios, progress).await?;
        let verdicts = run::conclude(&record)?;
        let findings = placebo::examine(&scenarios, (&record, &verdicts), executor, progress).await;
        Ok((record, verdicts, findings))
    })?;
    if session::interrupted_code().is_some() {
        output::note("interrupted before the placebo runs were done\n");
        return reporting.give(&record, &verdicts);
    }
    let findings = findings?;
    if reporting.json {
        let mut json = serde_json::to_value(&verdicts)?;
        json["placebo"] = serde_json::to_value(&findings)?;
        output::json(&json)?;
    } else {
        output::print(&format!("{}\n{}", terminal::render(&verdicts), render(&findings)));
    }
    if let Some(file) = &reporting.junit {
        super::output::write_junit(file, &record, &verdicts);
    }
    // A pass that hangs on layout is luck, and a control that couldn't run proves nothing.
    let is_in_doubt = std::iter::zip(&verdicts.results, &findings).any(|(result, finding)| {
        match finding.effect {
            Effect::LayoutDependent => result.verdict == Verdict::Clean,
            Effect::Untested => result.verdict != Verdict::Skipped,
            Effect::Steady | Effect::Noisy => false,
        }
    });
    Ok(match verdicts.exit_code(reporting.allow_skips) {
        0 if is_in_doubt => INCONCLUSIVE,
        code => code,
    })
}

fn render(findings: &[PlaceboResult]) -> String {
    let row = |finding: &PlaceboResult| {
        let effect = match finding.effect {
            Effect::Steady => style("steady").green(),
            Effect::Noisy => style("noisy").yellow(),
            Effect::LayoutDependent => style("layout-dependent").red(),
            Effect::Untested => style("untested").yellow(),
        };
        vec![
            printable(&finding.scenario),
            printable(&finding.variant),
            effect.bold().to_string(),
            finding.runs.to_string(),
            finding.p.map_or("-".into(), |p| format!("{p:.4}")),
        ]
    };
    let table =
        terminal::table(&["scenario", "variant", "placebo", "runs", "p"], findings.iter().map(row));
    table + &findings.iter().filter_map(explanation).collect::<String>()
}

fn explanation(finding: &PlaceboResult) -> Option<String> {
    let (moved, settings) = (clip(&finding.moved.join(", "), 200), finding.settings.join(", "));
    let lines = match finding.effect {
        Effect::Steady => return None,
        Effect::Untested => format!("the run with {settings} ended in an error, or was skipped"),
        Effect::Noisy => format!(
            "outcomes vary, and no more with a placebo than in plain repeats\n  moved: {moved}\n  \
             hint: that may be a race; but a stray read can look the same, so try a memory checker too"
        ),
        Effect::LayoutDependent => format!(
            "the result depends on memory layout\n  moved: {moved}{}{settings}\n  \
             hint: any other change may act by layout too; run it under a memory checker \
             (valgrind, or -fsanitize=address)",
            if settings.is_empty() { "" } else { "\n  with: " }
        ),
    };
    let name = printable(&format!("{} / {}", finding.scenario, finding.variant));
    Some(format!("\n{}: {}\n", style(name).bold(), printable(&lines)))
}
