//! `reprolab locate`.

use std::path::PathBuf;

use reprolab_core::error::InputError;
use reprolab_core::judge::Verdict;
use reprolab_core::judge::location::Status;
use reprolab_core::scenario::{Scenario, Setting};
use reprolab_core::util::text::{printable, suggest};
use reprolab_evidence::report;

use super::bisect::one_scenario;
use super::flags::{Execution, Selection};
use super::{Outcome, output, session};
use crate::cause::locate::{Located, locate};

#[derive(clap::Args)]
pub struct Args {
    /// A scenario. Its steps are traced, or a fixed text if it has none
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// Two variants, or one to compare with itself [default: the first two]
    #[arg(long, alias = "variant", value_name = "REFERENCE,SUSPECT", value_delimiter = ',')]
    variants: Vec<String>,
    /// Override a variable (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Setting>,
    /// Watch this many graphs; each batch or token is one [default: as many as have 5000 nodes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    graphs: Option<u32>,
    /// Print one JSON object in place of the text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    execution: Execution,
}

pub fn main(args: Args) -> Outcome {
    if args.execution.remote.is_given() {
        return Err(InputError::new("`locate` runs on this machine only")
            .hint("log in to that host, and run it there")
            .into());
    }
    let selection = Selection { set: args.set.clone(), ..Selection::default() };
    let scenario = one_scenario(&selection, &args.execution.artifacts.scenario(&args.path)?)?;
    let (names, executor) = (sides(&scenario, &args.variants)?, args.execution.executor()?);
    let Located { location, record, verdicts } = session::with_progress(async |progress| {
        locate(scenario, names, args.graphs, &executor, progress).await
    })?;
    let page = record.dir.join("report.html");
    output::write_report(&page, report::html::render(&record, &verdicts));
    if args.json {
        let mut json = serde_json::to_value(&location)?;
        json["run_dir"] = record.dir.to_string_lossy().into();
        output::json(&json)?;
    } else {
        let text = format!("{}\nreport: {}\n", report::location::text(&location), page.display());
        output::print(&printable(&text));
    }
    Ok(match location.status {
        Status::NoDifference => 0,
        Status::Located => 1,
        Status::Unobserved if verdicts.results.iter().any(|it| it.verdict == Verdict::Error) => 3,
        Status::Unobserved => 4,
    })
}

fn sides(scenario: &Scenario, asked: &[String]) -> Result<[String; 2], InputError> {
    let known: Vec<String> = scenario.variants.iter().map(|plan| plan.name.clone()).collect();
    if let Some(name) = asked.iter().find(|name| !known.contains(name)) {
        return Err(InputError::new(format!("the scenario has no variant `{name}`"))
            .hint(suggest(name, &known)));
    }
    match (asked, &known[..]) {
        ([only], _) | ([], [only]) => Ok([only.clone(), only.clone()]),
        ([reference, suspect], _) | ([], [reference, suspect, ..]) => {
            Ok([reference.clone(), suspect.clone()])
        }
        _ => Err(InputError::new("`locate` takes two variants, or one")
            .hint("write it like --variants cpu,gpu")),
    }
}
