//! Sources, patches, tools and models become entries in a cache that is keyed by content.

mod archive;
pub mod cache;
mod conda;
mod download;
mod engine;
pub mod git;
mod model;
pub mod patch;
pub mod prune;
mod pypi;
mod shell;
mod source;
mod tools;
mod workspace;

use std::path::PathBuf;

pub use engine::Engine;
pub use shell::{Capture, Job, Mount, Shell, Toolchain};

use crate::progress::Progress;
use crate::record::LogWriter;

/// Everything that obtaining an engine or a model needs.
pub struct Builder<'a> {
    pub cache: PathBuf,
    /// Runs downloads, package managers and converters.
    pub host: &'a dyn Shell,
    pub log: std::sync::Arc<LogWriter>,
    pub progress: &'a Progress,
}

fn jobs() -> String {
    let chosen = std::env::var("REPROLAB_JOBS").ok().and_then(|jobs| jobs.parse::<usize>().ok());
    chosen
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
        .to_string()
}
