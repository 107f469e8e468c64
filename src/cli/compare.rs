//! `reprolab compare`.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use console::style;
use reprolab_core::error::InputError;
use reprolab_core::judge::Status;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::{Plan, Scenario, Setting};
use reprolab_core::util::text::{clip, printable, printable_line, suggest};
use reprolab_evidence::report::terminal;

use super::bisect::scenario_to_search;
use super::flags::{Execution, Searching, Selection};
use super::{Outcome, output, session};
use crate::compare::{self, Comparison, Part, summary};
use crate::search::Choice;
use crate::search::folder::REPORT_FILE;

/// With more, the result would not fit a screen.
const MAX_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A source, like conda:llama.cpp=7423; or a scenario, two of whose variants are compared
    #[arg(
        value_name = "BASELINE|FILE",
        required_unless_present = "resume",
        default_value = "",
        hide_default_value = true
    )]
    first: String,
    /// A source
    candidate: Option<String>,
    /// The baseline and the candidate among the file's variants [default: the first two]
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "candidate")]
    variants: Vec<String>,
    /// Override a variable of the file (repeatable)
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "candidate")]
    set: Vec<Setting>,
    /// A lab's name or file [default: llama-cpp-cpu]
    #[arg(long, requires = "candidate")]
    lab: Option<String>,
    /// A name, a file, or hf:OWNER/REPO/FILE [default: small ones that the lab names]
    #[arg(long, requires = "candidate")]
    model: Option<String>,
    /// For the candidate: a diff, a folder or glob of them, or REPOSITORY#A..B (repeatable)
    #[arg(long, requires = "candidate")]
    patch: Vec<PathBuf>,
    /// The same for the baseline
    #[arg(long, value_name = "PATCH", requires = "candidate")]
    baseline_patch: Vec<PathBuf>,
    /// Also run this scenario, or this folder of them, on both (repeatable)
    #[arg(long, value_name = "SCENARIO")]
    with: Vec<PathBuf>,
    /// Compare only these
    #[arg(long, value_name = "PARTS", value_enum, value_delimiter = ',')]
    only: Vec<Part>,
    /// The time for the whole comparison, not counting builds and downloads
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "5m")]
    budget: Duration,
    /// Give both sides this many cases, however long that takes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    cases: Option<u64>,
    /// How much more time the candidate may take, in per cent
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percentage)]
    max_slowdown: f64,
    /// Only say how each patch fits its source; nothing is built
    #[arg(long, conflicts_with_all = ["with", "only", "junit", "on"])]
    patches_only: bool,
    /// Print one JSON object in place of the table
    #[arg(long)]
    pub json: bool,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = output::writable_report)]
    junit: Option<PathBuf>,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    pub searching: Searching,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|it| (0.0..=1e4).contains(it)).ok_or("write a number like 10")
}

pub fn main(args: Args) -> Outcome {
    let executor = args.execution.executor()?;
    if args.searching.focus.contains(&Focus::Templates) {
        let error = InputError::new("a comparison has no cases of `templates`");
        return Err(error
            .hint("hunt on the baseline, and give its folder as --known to a hunt on the candidate")
            .into());
    }
    let shared = Choice {
        lab: args.lab.clone(),
        model: args.model.clone(),
        args: args.searching.args.clone(),
        has_fixed_args: args.searching.fixed_args,
        uses_small_models: true,
        focus: args.searching.focus.clone(),
        memory_max: args.searching.memory_max,
        ..Choice::default()
    };
    let of_source = |source: &String, patches: &[PathBuf]| Choice {
        source: Some(source.clone()),
        patches: patches.into(),
        ..shared.clone()
    };
    let (file, choices) = match &args.candidate {
        Some(candidate) => (
            None,
            [of_source(&args.first, &args.baseline_patch), of_source(candidate, &args.patch)],
        ),
        None => {
            let (file, sides) = of_file(&args)?;
            (Some(file), sides.map(|side| Choice { scenario: Some(side), ..shared.clone() }))
        }
    };
    if args.patches_only {
        let scenarios = compare::as_scenarios(&choices)?;
        return super::patches_only::main(&scenarios, &executor.options, args.json);
    }
    let with = Selection::default().load(&args.with)?;
    let is_wanted = |part: &&Part| args.only.is_empty() || args.only.contains(part);
    let options = compare::Options {
        choices,
        file,
        with: with.iter().flat_map(|it| it.variants.iter().map(|plan| alone(it, plan))).collect(),
        parts: Part::value_variants().iter().filter(is_wanted).copied().collect(),
        are_parts_named: !args.only.is_empty(),
        budget: args.budget.min(Duration::from_secs(u32::MAX.into())),
        cases: args.cases,
        slowdown_limit: (100.0 + args.max_slowdown) / 100.0,
        known: args.searching.known()?,
        output: args.searching.output(&args.execution.artifacts, "compare"),
    };
    let comparison = session::with_progress(async |progress| {
        compare::compare(&options, &executor, progress).await
    })?;
    match args.json {
        true => output::json(&comparison)?,
        false => output::print(&render(&comparison)),
    }
    comparison.error.iter().for_each(|error| output::error(error));
    if let Some(file) = &args.junit {
        output::write_report(file, summary::junit(&comparison));
    }
    Ok(session::interrupted_code().unwrap_or(comparison.exit_code()))
}

/// Its checks stay, even those that read the other variants.
fn alone(scenario: &Scenario, plan: &Plan) -> Scenario {
    Scenario { variants: vec![plan.clone()], ..scenario.clone() }
}

fn of_file(args: &Args) -> Result<(Scenario, [Scenario; 2]), InputError> {
    if reprolab_core::scenario::source_of_word(&args.first).is_ok() {
        return Err(InputError::new("there is a baseline, and no candidate")
            .hint("name two sources, or a scenario with two variants"));
    }
    let selection = Selection { set: args.set.clone(), ..Selection::default() };
    let file = scenario_to_search(&selection, args.first.as_ref())?;
    let find = |name: &String| {
        file.variants.iter().find(|plan| plan.name == *name).ok_or_else(|| {
            InputError::new(format!("the scenario has no variant `{name}`"))
                .hint(suggest(name, file.variants.iter().map(|plan| &plan.name)))
        })
    };
    let plans = match (&args.variants[..], &file.variants[..]) {
        ([baseline, candidate], _) => [find(baseline)?, find(candidate)?],
        ([], [baseline, candidate, ..]) => [baseline, candidate],
        _ => {
            return Err(InputError::new("a comparison takes two variants")
                .hint("give the scenario two, or name them as in --variants old,new"));
        }
    };
    let sides = plans.map(|plan| alone(&file, plan));
    Ok((file, sides))
}

fn render(comparison: &Comparison) -> String {
    let mut out =
        format!("\n{}: {}\n", terminal::paint(comparison.verdict), summary::answer(comparison));
    out += &printable(&format!("{} → {}\n\n", comparison.baseline, comparison.candidate));
    for row in summary::rows(comparison).into_iter().chain(summary::left_out(comparison)) {
        let word = style(format!("{:10}", row.word));
        let word = match row.status {
            Status::Passed => word.green(),
            Status::Failed => word.red().bold(),
            Status::Unobserved => word.yellow(),
        };
        let lines = printable(&row.lines.join(&format!("\n{:23}", "")));
        out += &format!("{:9}  {word}  {lines}\n", row.part);
    }
    for (heading, list) in summary::regressions(comparison) {
        out += &format!("\n{}\n", style(heading).red().bold());
        for sorted in list.iter().take(MAX_SHOWN) {
            let title = printable_line(&clip(&summary::title(sorted), 200));
            let command = summary::commands(sorted).pop().unwrap_or_default();
            out += &format!("  {title}\n      {}\n", style(printable(&command)).dim());
        }
        if list.len() > MAX_SHOWN {
            out += &format!("  … and {} more\n", list.len() - MAX_SHOWN);
        }
    }
    out += &format!(
        "\n{}",
        output::changed_lines(comparison.changed_lines.as_ref())
            + &output::conditions(&comparison.conditions)
    );
    out += &output::unconfirmed_records(&comparison.not_confirmed);
    let report = comparison.output.join(REPORT_FILE);
    format!("{out}report: {}\n", printable(&report.to_string_lossy()))
}
