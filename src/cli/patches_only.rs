//! `run --patches-only`.

use console::style;
use reprolab_core::scenario::Scenario;
use reprolab_core::util::text::{clip, printable};
use reprolab_engine::build::fitting::{self, Fitted};
use reprolab_evidence::report::terminal::table;

use super::{Outcome, output, session};
use crate::local::Options;
use crate::local::patches_only::{self, Fit, PatchResult};

pub fn main(scenarios: &[Scenario], options: &Options, json: bool) -> Outcome {
    let trials = session::with_progress(async |progress| {
        patches_only::try_all(scenarios, options, progress).await
    })?;
    if json {
        output::json(&serde_json::json!({"results": trials}))?;
    } else {
        output::print(&render(&trials));
    }
    let any = |result| trials.iter().any(|trial| trial.result == result);
    Ok(match (any(Fit::Error), any(Fit::Skipped)) {
        (true, _) => 3,
        (_, true) => 4,
        _ => 0,
    })
}

fn paint(result: Fit) -> String {
    match result {
        Fit::Applies => style("applies").green().bold(),
        Fit::NoPatches => style("no-patches").dim(),
        Fit::Error => style("error").red().bold(),
        Fit::Skipped => style("skipped").yellow().bold(),
    }
    .to_string()
}

fn patch_row(fitted: &Fitted) -> Vec<String> {
    let offer = fitted.offered.as_ref().map(|file| format!("; read and take {}", file.display()));
    let result = match fitted.result {
        fitting::Fit::Applies => "applies",
        fitting::Fit::AlreadyUpstream => "already upstream",
        fitting::Fit::ThreeWay => "applies by a three-way merge",
        fitting::Fit::LessContext => {
            "applies with less context, as git lacks the files for a three-way merge"
        }
        fitting::Fit::Conflicts => "conflicts",
    };
    vec![printable(&fitted.patch), printable(&format!("{result}{}", offer.unwrap_or_default()))]
}

fn render(trials: &[PatchResult]) -> String {
    let row = |trial: &PatchResult| {
        let patches = printable(&clip(&trial.patches.join(", "), 120));
        vec![printable(&trial.scenario), printable(&trial.variant), paint(trial.result), patches]
    };
    let mut out = table(&["scenario", "variant", "result", "patches"], trials.iter().map(row));
    for trial in trials {
        let Some(reason) = &trial.reason else { continue };
        let title = style(printable(&format!("{} / {}", trial.scenario, trial.variant))).bold();
        out += &format!("\n{title}: {}\n", paint(trial.result));
        if !trial.each.is_empty() {
            let rows = table(&["patch", "result"], trial.each.iter().map(patch_row));
            out.extend(rows.lines().map(|line| format!("  {line}\n")));
        }
        out.extend(printable(reason).lines().map(|line| format!("  {line}\n")));
    }
    out
}
