//! Finding the cause: since when a failure shows, what it takes, and whether memory layout matters.

pub mod bisect;
mod runner;
mod subject;

pub use subject::{Sighting, Subject};
