//! `reprolab shrink`.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use reprolab_core::error::InputError;
use reprolab_core::scenario::Setting;
use reprolab_core::util::text::{plural, printable};
use reprolab_evidence::report::terminal;

use super::flags::{Execution, Selection};
use super::{Outcome, output, session};
use crate::cause::shrink::{self, Refusal, Shrunk, Size};

#[derive(clap::Args)]
pub struct Args {
    /// A scenario's file or folder, or the name of a shipped scenario
    path: PathBuf,
    /// Where to write the smaller scenario
    #[arg(short, long, value_name = "FILE", value_parser = output::writable)]
    output: PathBuf,
    /// The variant whose failure to keep [default: the one that expects a failure]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// The variant that must go on passing [default: the closest one that expects to pass]
    #[arg(long, value_name = "NAME")]
    control: Option<String>,
    /// Run only the failing variant
    #[arg(long, conflicts_with_all = ["control", "patches"])]
    no_control: bool,
    /// Leave the workload, and find the fewest of the control's patches that fix the bug
    #[arg(long)]
    patches: bool,
    /// Try no further cut after this long; the first builds and runs don't count
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    budget: Duration,
    /// Override a variable (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Setting>,
    #[command(flatten)]
    execution: Execution,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Outcome {
    let selection = Selection { set: args.set, ..Selection::default() };
    let scenario =
        super::bisect::one_scenario(&selection, &args.execution.artifacts.scenario(&args.path)?)?;
    let is_input = |file: &PathBuf| file.canonicalize().ok() == args.output.canonicalize().ok();
    if scenario.files.iter().any(is_input) {
        let file = args.output.display();
        return Err(InputError::new(format!("{file} is a file that the scenario reads"))
            .hint("give -o a new file's name, like small.yaml")
            .into());
    }
    let executor = args.execution.executor()?;
    let request = shrink::ShrinkOptions {
        output: args.output,
        variants: args.variant.into_iter().collect(),
        control: args.control,
        no_control: args.no_control,
        patches: args.patches,
        budget: args.budget,
    };
    let shrunk = session::with_progress(async |progress| {
        shrink::shrink(&scenario, &request, &executor, progress).await
    });
    let shrunk = match shrunk.map_err(|error| error.downcast::<Refusal>()) {
        Ok(shrunk) => shrunk,
        Err(Ok(refusal)) => {
            output::error(&refusal.to_string());
            return Ok(refusal.code);
        }
        Err(Err(error)) => return Err(error),
    };
    if args.json {
        output::json(&shrunk)?;
    } else {
        output::print(&render(&shrunk, args.patches));
    }
    Ok(session::interrupted_code().unwrap_or(0))
}

fn render(shrunk: &Shrunk, is_about_patches: bool) -> String {
    let figures = |size: &Size| {
        [
            ("steps", size.steps as u64),
            ("requests", size.requests),
            ("request bytes", size.request_bytes as u64),
            ("seeded prompt tokens", size.prompt_tokens),
            ("arguments", size.args as u64),
            ("environment variables", size.env as u64),
            ("patches of the fix", size.patches as u64),
        ]
    };
    let rows = std::iter::zip(figures(&shrunk.before), figures(&shrunk.after))
        .filter(|((_, before), _)| *before > 0)
        .map(|((name, before), (_, after))| {
            vec![name.into(), before.to_string(), after.to_string()]
        });
    let mut out = terminal::table(&["", "before", "after"], rows) + "\n";
    let mut line = |text: String| writeln!(out, "{}", printable(&text)).unwrap_or_default();
    if is_about_patches {
        let claim = if shrunk.fewest { "the fewest patches" } else { "patches" };
        line(format!(
            "{claim} that fix `{}` and keep the control passing: {}",
            shrunk.variant,
            shrunk.patches.join(", ")
        ));
    }
    line(match &shrunk.control {
        Some(control) => {
            format!("on fresh engines, `{}` fails and `{control}` passes", shrunk.variant)
        }
        None => format!(
            "on a fresh engine, `{}` fails; with no control, check that a healthy engine still \
             passes",
            shrunk.variant
        ),
    });
    if !shrunk.finished {
        line("it stopped early; shrink the output to go on".into());
    }
    let kept = match shrunk.runs_on_kept_engine {
        0 => String::new(),
        runs => format!(", {runs} of them on a kept engine"),
    };
    line(format!("record: {}", shrunk.run_dir.display()));
    line(format!("wrote {} after {}{kept}", shrunk.output.display(), plural(shrunk.runs, "run")));
    out
}
