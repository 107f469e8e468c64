//! Sources, patches, tools and models become entries in a cache that is keyed by content.

mod archive;
pub mod cache;
pub mod conda;
mod download;
pub mod engine;
pub mod fitting;
pub mod git;
pub mod header;
mod hub;
mod jobs;
pub mod learner;
pub mod model;
pub mod overlay;
pub mod patch;
mod pip;
pub mod prune;
pub mod source;
pub mod tools;
mod workspace;

pub use jobs::{JobRunner, Place};

/// What `{{ jobs }}` stands for.
fn parallelism() -> String {
    let chosen = std::env::var("REPROLAB_JOBS").ok().and_then(|jobs| jobs.parse::<usize>().ok());
    chosen
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
        .to_string()
}
