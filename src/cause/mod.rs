//! Finding the cause: since when a failure shows, what it takes, and whether memory layout matters.

pub mod bisect;
mod chosen;
pub mod locate;
pub mod placebo;
pub mod releases;
mod runner;
pub mod shrink;

pub use chosen::{ChosenVariant, RunOutcome};
