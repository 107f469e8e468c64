//! Builds, confines and drives an engine, and records what it does.

pub mod build;
pub mod engine;
pub mod lines;
pub mod runtime;
mod stacks;
pub mod trace;
pub mod workload;
