//! `reprolab bisect`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::ArgGroup;
use console::style;
use reprolab_core::error::InputError;
use reprolab_core::record::Record;
use reprolab_core::scenario::Scenario;
use reprolab_core::util::text::{clip, plural, printable, shell_line};
use reprolab_evidence::report::terminal;

use super::flags::{Execution, Reporting, Selection};
use super::{Outcome, output, session};
use crate::cause::ChosenVariant;
use crate::cause::bisect::{self, BisectResult, Conclusion, Named, Row, State, Transition};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("range").args(["good", "versions"]).required(true).multiple(true)))]
pub struct Args {
    /// A scenario's file or folder, or the name of a shipped scenario
    path: PathBuf,
    /// A revision without the failure. If it is newer than --bad, the search is for the fix
    #[arg(long, value_name = "REV", requires = "bad")]
    good: Option<String>,
    /// A revision with the failure
    #[arg(long, value_name = "REV", requires = "good")]
    bad: Option<String>,
    /// Releases, images or tags, oldest first. Without --good and --bad, every one is run
    #[arg(long, value_name = "A,B,…", value_delimiter = ',')]
    versions: Vec<String>,
    /// Search this repository, in place of the variant's source
    #[arg(long, value_name = "URL|DIR")]
    git: Option<String>,
    /// Go on until the answer is this likely
    #[arg(long, default_value_t = bisect::DEFAULT_CONFIDENCE, value_parser = confidence)]
    confidence: f64,
    /// Stop after this many runs
    #[arg(long, value_name = "N", default_value_t = bisect::DEFAULT_MAX_RUNS)]
    max_runs: usize,
    /// Forget the runs of an unfinished search
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    reporting: Reporting,
}

fn confidence(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.5..1.0).contains(share));
    share.ok_or("write a share from 0.5 to below 1, like 0.99")
}

/// The scenario of a command that looks into one failure.
pub fn one_scenario(selection: &Selection, path: &Path) -> Result<Scenario, InputError> {
    the_only(selection.load(&[path.to_owned()])?, path)
}

/// It may name no model.
pub fn scenario_to_search(selection: &Selection, path: &Path) -> Result<Scenario, InputError> {
    the_only(selection.load_by(reprolab_core::scenario::load_for_search, &[path.to_owned()])?, path)
}

fn the_only(all: Vec<Scenario>, path: &Path) -> Result<Scenario, InputError> {
    match <[Scenario; 1]>::try_from(all) {
        Ok([scenario]) => Ok(scenario),
        Err(all) => {
            Err(InputError::new(format!("{} holds {} scenarios", path.display(), all.len()))
                .hint("name one"))
        }
    }
}

pub fn main(args: Args) -> Outcome {
    let scenario = one_scenario(&args.selection, &args.execution.artifacts.scenario(&args.path)?)?;
    let subject = ChosenVariant::failing(&scenario, &args.selection.variant)?;
    let executor = args.execution.executor()?;
    let request = bisect::BisectOptions {
        ends: args.good.zip(args.bad),
        versions: args.versions.iter().map(|version| version.trim().to_owned()).collect(),
        git: args.git,
        confidence: args.confidence,
        max_runs: args.max_runs,
        restart: args.restart,
    };
    let found = session::with_progress(async |progress| {
        bisect::bisect(&subject, &request, &executor, progress).await
    });
    if let (Err(_), Some(code)) = (&found, session::interrupted_code()) {
        output::note("interrupted; the same command goes on from here");
        return Ok(code);
    }
    let finding = found?;
    if args.reporting.json {
        output::json(&finding)?;
    } else {
        output::print(&render(&finding));
    }
    let shown = finding.run_dir.as_ref().or(finding.revisions.last().map(|row| &row.run_dir));
    if let Some((file, dir)) = args.reporting.junit.as_ref().zip(shown) {
        let record = Record::open(dir)?;
        super::output::write_junit(file, &record, &reprolab_core::judge::judge(&record));
    }
    Ok(finding.exit_code(args.reporting.allow_skips))
}

fn render(finding: &BisectResult) -> String {
    let heading = format!("{} / {}: {}", finding.scenario, finding.variant, finding.expect);
    let mut out = format!("{}\n\n", style(printable(&heading)).bold());
    let header = ["revision", "state", "verdict", "hits/runs", ""];
    out += &terminal::table(&header, finding.revisions.iter().map(row));
    out += "\n";
    let is_guess = finding.conclusion == Conclusion::Undecided;
    finding.changes.iter().for_each(|change| out += &transition(change, is_guess));
    if let Some(reason) = &finding.reason {
        writeln!(out, "{}", printable(reason)).ok();
    }
    let folder = printable(&finding.search_dir.to_string_lossy());
    writeln!(out, "\n{} in {folder}", plural(finding.runs, "run")).ok();
    if let Some(dir) = &finding.run_dir {
        let command = ["reprolab", "bundle", &dir.to_string_lossy(), "-o", "bundle.zip"];
        writeln!(out, "to report it: {}", printable(&shell_line(&command.map(String::from)))).ok();
    }
    out
}

fn row(row: &Row) -> Vec<String> {
    let state = match row.state {
        State::Good => style("good").green(),
        State::Bad => style("bad").red(),
        State::Skipped => style("skipped").yellow(),
    };
    let remark = row.reason.as_ref().or(row.name.title.as_ref());
    vec![
        printable(&row.name.label()),
        state.bold().to_string(),
        row.verdict.to_string(),
        if row.runs == 0 { "-".into() } else { format!("{}/{}", row.hits, row.runs) },
        printable(&clip(remark.map_or("", String::as_str), 100)),
    ]
}

fn transition(transition: &Transition, is_guess: bool) -> String {
    let what = if transition.fixed { "first fixed" } else { "first bad" };
    let what = style(if is_guess { format!("likeliest {what}") } else { what.into() }).bold();
    // Rounded down: no number of runs makes it certain.
    let confidence =
        format!("confidence {:.1}%", (transition.confidence * 1e3).floor().min(999.0) / 10.0);
    let name = |named: &Named| {
        let title = named.title.as_ref().map(|title| format!(" {}", clip(title, 70)));
        printable(&format!("{}{}", named.revision, title.unwrap_or_default()))
    };
    match &transition.candidates[..] {
        [only] => format!("{what}: {} ({confidence})\n", name(only)),
        several => {
            let lines: Vec<_> =
                several.iter().map(|named| format!("  {}\n", name(named))).collect();
            format!("{what}: one of these, which skips leave ({confidence})\n{}", lines.concat())
        }
    }
}
