//! Finding the cause: since when a failure shows, what it takes, and whether memory layout matters.

pub mod bisect;
pub mod placebo;
mod runner;
pub mod shrink;
mod subject;

pub use subject::{Sighting, Subject};
