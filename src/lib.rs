//! reprolab turns a bug in an inference engine into a verdict that a stranger can check.
//!
//! It is a command-line tool: its interface is its files, commands, exit codes and JSON, which the
//! README describes. docs/explanation/architecture.md says how the modules fit together.

mod cause;
mod cli;
mod compare;
mod doctor;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod hunt;
mod ledger;
mod local;
mod miniature;
mod remote;
mod run;
mod search;
mod timing;
mod unwritten;

use include_dir::{Dir, include_dir};

static SHIPPED: [(&str, Dir); 2] = [
    ("labs", include_dir!("$CARGO_MANIFEST_DIR/labs")),
    ("scenarios", include_dir!("$CARGO_MANIFEST_DIR/scenarios")),
];

/// Runs the command line that this process was started with.
pub fn main() -> std::process::ExitCode {
    reprolab_core::scenario::library::embed(&SHIPPED);
    cli::main()
}
