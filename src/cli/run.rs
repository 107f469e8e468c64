//! `reprolab run`.

use std::path::{Path, PathBuf};

use reprolab_core::judge::Verdicts;
use reprolab_core::record::Record;
use reqwest::Url;

use super::flags::{Execution, Reporting, Selection};
use super::{Outcome, judge, output, session};
use crate::run::{self, RunSettings};

#[derive(clap::Args)]
pub struct Args {
    /// Scenario files, folders to search for scenario.yaml, shipped scenarios, hunts or findings
    #[arg(value_name = "PATH", required_unless_present = "resume")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    execution: Execution,
    /// Finish a run (its folder, or `latest`): run the variants that have no verdict yet
    #[arg(long, value_name = "RUN", conflicts_with_all = [
        "paths", "variant", "tag", "set", "seed", "url", "bless", "patches_only", "placebo",
    ])]
    resume: Option<PathBuf>,
    /// Use a server that is already running; nothing is built or started
    #[arg(long, value_parser = server_url)]
    url: Option<Url>,
    /// Rewrite golden files from what the variants that expect to pass gave
    #[arg(long)]
    bless: bool,
    /// Only say how each patch fits a fresh tree; nothing is built
    #[arg(long, conflicts_with_all = ["url", "bless", "placebo", "on", "junit"])]
    patches_only: bool,
    /// Also repeat each variant with changes that can't matter, to see if memory layout does
    #[arg(long, conflicts_with_all = ["url", "bless"])]
    placebo: bool,
    #[command(flatten)]
    reporting: Reporting,
}

pub(super) fn server_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("write it like http://127.0.0.1:8080")?;
    let is_plain = url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none();
    is_plain
        .then_some(url)
        .ok_or("it would be recorded; put a key in a request's `headers`, as {{ secret.NAME }}")
}

pub fn main(args: Args) -> Outcome {
    if let Some(run) = &args.resume {
        return resume(run, &args);
    }
    let paths = args.paths.iter().map(|it| args.execution.artifacts.scenarios(it));
    let scenarios = args.selection.load(&paths.collect::<Result<Vec<_>, _>>()?.concat())?;
    let mut executor = args.execution.executor()?;
    executor.options.url = args.url;
    if args.patches_only {
        let code = super::patches_only::main(&scenarios, &executor.options, args.reporting.json)?;
        return Ok(if code == 4 && args.reporting.allow_skips { 0 } else { code });
    }
    if args.placebo {
        return super::placebo::main(scenarios, &executor, &args.reporting);
    }
    let mut record =
        session::with_progress(async |progress| executor.run(&scenarios, progress).await)?;
    let mut verdicts = run::conclude(&record)?;
    if args.bless && session::interrupted_code().is_none() {
        for (recorded, scenario) in record.scenarios.iter_mut().zip(&scenarios) {
            recorded.scenario = scenario.clone();
            judge::bless(recorded)?;
        }
        verdicts = reprolab_core::judge::judge(&record);
    }
    finish(&record, &verdicts, &args.reporting)
}

fn resume(run: &Path, args: &Args) -> Outcome {
    let record = args.execution.artifacts.find(run)?;
    let mut settings = RunSettings::read(&record)?;
    settings.agrees_with(&args.execution.executor()?.options)?;
    if args.execution.remote.is_given() {
        settings.executor.target = args.execution.remote.target()?;
    }
    session::with_progress(async |progress| settings.resume(&record, progress).await)?;
    finish(&record, &run::conclude(&record)?, &args.reporting)
}

fn finish(record: &Record, verdicts: &Verdicts, reporting: &Reporting) -> Outcome {
    output::note(&match session::interrupted_code() {
        Some(_) => format!(
            "interrupted; what had started is cleaned up, and `{}` does the rest\n",
            record.resume_command()
        ),
        None => String::new(),
    });
    reporting.give(record, verdicts)
}
