//! The command line. Nothing else prints.

mod agent;
mod bisect;
mod bundle;
mod check;
mod clean;
mod compare;
mod completions;
mod diff;
mod doctor;
mod findings;
mod flags;
mod help;
mod hunt;
mod hunt_summary;
mod judge;
mod list;
mod locate;
#[cfg(test)]
mod manual;
mod miniature;
mod new;
mod output;
mod patches_only;
mod placebo;
mod record;
mod remote;
mod replay;
mod report;
mod resume;
mod run;
mod runs;
mod schema;
mod session;
mod shrink;
mod stored;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use reprolab_core::error::InputError;
use reprolab_core::record::{Secrets, written_keys};

/// Finds bugs in llama.cpp, vLLM and Ollama, and turns each into a verdict that a stranger can check.
#[derive(Parser)]
#[command(name = "reprolab", version, max_term_width = 110, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Say on stderr what is spawned, leased, cached and sent; twice for more
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

const EXIT_CODES: &str = "Exit codes: 0 as expected, 1 not as expected, 2 bad input, 3 the lab \
    failed, 4 inconclusive or skipped.";

#[derive(Subcommand)]
enum Command {
    /// Find bugs with generated requests, and write each as a short scenario
    Hunt(hunt::Args),
    /// List every bug that hunts have found, with its state, or accept some
    Findings(findings::Args),
    /// Say whether a build is as good as another: behaviour, numerics, speed and memory
    Compare(compare::Args),
    /// Build, run and judge scenarios
    Run(run::Args),
    /// Validate scenarios and print their plans; nothing is run or fetched
    Check(check::Args),
    /// List scenarios, labs and models
    List(list::Args),
    /// List stored runs, hunts and comparisons, and plot their trend
    Runs(runs::Args),
    /// Judge a run again, from its record alone
    Judge(judge::Args),
    /// Remove what killed runs left behind, and show or prune the cache
    Clean(clean::Args),
    /// Say what this host can run, what each lab lacks, and how to fix it
    Doctor(doctor::Args),
    /// Write a starter scenario, or one from a pasted report
    New(new::Args),
    /// Stand between a real client and its server, and write what it sends as a scenario
    Record(record::Args),
    /// Show what differs between two runs, or two variants of one
    Diff(diff::Args),
    /// Write a run as one HTML page, as Markdown or as JUnit XML
    Report(report::Args),
    /// Pack a finding or a run as evidence for an upstream issue, with a draft of it
    Bundle(bundle::Args),
    /// Check a bundle's sums, and that its verdicts follow from its record
    Verify(verify::Args),
    /// Run a bundle again, and say what differs
    Replay(replay::Args),
    /// Find the commit or release where a failure came, and where it went
    Bisect(bisect::Args),
    /// Name the graph node where llama.cpp's computation first goes wrong
    Locate(locate::Args),
    /// Cut a scenario down to what it takes to show its failure
    Shrink(shrink::Args),
    /// Write a model of a few megabytes with the structure and the template of a real one
    Miniature(miniature::Args),
    /// Print the JSON Schema of scenario files, for editors
    Schema(schema::Args),
    /// Print completions for a shell
    Completions(completions::Args),
    /// The far side of --on
    #[command(hide = true)]
    Agent(agent::Args),
}

/// A command's exit code, or why it has none.
type Outcome = anyhow::Result<u8>;

pub fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args_os().map(|it| it.to_string_lossy().into_owned()));
    written_keys::learn_from_command(&words);
    let matches = help::grouped(Cli::command()).try_get_matches().unwrap_or_else(|error| {
        // It quotes the word that it refuses.
        if error.use_stderr() && !Secrets::known().is_empty() {
            output::note(error.to_string().trim_end());
            std::process::exit(error.exit_code());
        }
        error.exit()
    });
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    output::start_tracing(cli.verbose);
    let outcome = resume::as_it_began(cli.command).and_then(|command| match command {
        Command::Hunt(args) => hunt::main(args),
        Command::Compare(args) => compare::main(args),
        Command::Findings(args) => findings::main(args),
        Command::Runs(args) => runs::main(args),
        Command::Run(args) => run::main(args),
        Command::Check(args) => check::main(args),
        Command::List(args) => list::main(args),
        Command::Judge(args) => judge::main(args),
        Command::Clean(args) => clean::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::New(args) => new::main(args),
        Command::Record(args) => record::main(args),
        Command::Diff(args) => diff::main(args),
        Command::Report(args) => report::main(args),
        Command::Bundle(args) => bundle::main(args),
        Command::Verify(args) => verify::main(args),
        Command::Replay(args) => replay::main(args),
        Command::Bisect(args) => bisect::main(args),
        Command::Locate(args) => locate::main(args),
        Command::Shrink(args) => shrink::main(args),
        Command::Miniature(args) => miniature::main(args),
        Command::Schema(args) => schema::main(args),
        Command::Completions(args) => completions::main(args),
        Command::Agent(args) => agent::main(args),
    });
    let code = outcome.unwrap_or_else(|mut error| {
        let place = error.downcast_mut::<InputError>().and_then(|it| it.place.as_mut());
        place.into_iter().for_each(written_keys::hide_in_quote);
        output::error(&format!("{error:#}"));
        session::interrupted_code().unwrap_or(if error.is::<InputError>() { 2 } else { 3 })
    });
    let unwritten = crate::unwritten::take();
    unwritten.iter().for_each(|error| output::error(&format!("{error:#}")));
    ExitCode::from(if code == 0 && !unwritten.is_empty() { 3 } else { code })
}
