//! The command line. Nothing else prints.

mod check;
mod clean;
mod flags;
mod judge;
mod list;
mod output;
mod run;
mod session;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::scenario::InputError;

/// Turns a bug in llama.cpp or vLLM into a verdict that a stranger can check.
#[derive(Parser)]
#[command(name = "reprolab", version, max_term_width = 110, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 as expected, 1 not as expected, 2 bad input, 3 the lab failed, 4 inconclusive or skipped.";

#[derive(Subcommand)]
enum Command {
    /// Build, run and judge scenarios
    Run(run::Args),
    /// Validate scenarios and print their plans; nothing is run or fetched
    Check(check::Args),
    /// List scenarios, labs and models
    List(list::Args),
    /// Judge a run again, from its record alone
    Judge(judge::Args),
    /// Remove what killed runs left behind, and show or prune the cache
    Clean(clean::Args),
}

/// A command's exit code, or why it has none.
type Outcome = anyhow::Result<u8>;

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::main(args),
        Command::Check(args) => check::main(args),
        Command::List(args) => list::main(args),
        Command::Judge(args) => judge::main(args),
        Command::Clean(args) => clean::main(args),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        output::error(&format!("{error:#}"));
        session::interrupted_code().unwrap_or(if error.is::<InputError>() { 2 } else { 3 })
    }))
}
