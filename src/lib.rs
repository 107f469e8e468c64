//! reprolab turns a bug in an inference engine into a verdict that a stranger can check.
//!
//! It is a command-line tool: its interface is its files, commands, exit codes and JSON, which the
//! README describes. docs/architecture.md says how the modules fit together.

mod build;
mod bundle;
mod cause;
mod cli;
mod compare;
mod dialect;
mod doctor;
mod engine;
mod error;
mod explore;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod hunt;
mod import;
mod judge;
mod local;
mod progress;
mod record;
mod remote;
mod report;
mod run;
mod runtime;
mod scenario;
mod stacks;
mod stats;
mod trace;
mod util;
mod workload;

/// Runs the command line that this process was started with.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
