//! The run record: versioned files that are written as a run goes, and judged afterwards.
//!
//! The manual describes them. A released format must open for ever: new fields take defaults,
//! and every other difference is handled in `migrate`.

mod files;
mod host;
mod journal;
mod log;
pub mod migrate;
mod observation;
mod paged;
pub mod pieces;
mod reader;
mod run;
mod secrets;
mod source;
mod stack;
pub mod trace;
mod writer;
pub mod written_keys;

pub use files::RecordFiles;
pub use host::Host;
pub use journal::*;
pub use log::{LogLine, LogWriter, Output, Stream, Tail};
pub use observation::Observation;
pub use paged::Paged;
pub use reader::{Integrity, VariantRecord};
pub use run::{Record, ScenarioRecord};
pub use secrets::Secrets;
pub use stack::{Frame, Stack, Thread};
pub use writer::{Clock, Seal, Writer};

use crate::util::formats::Format;

pub const FORMAT: Format = Format { name: "record", current: 3 };
pub const BISECT_FORMAT: Format = Format { name: "bisect", current: 1 };

pub const RUN_FILE: &str = "run.json";
pub const SCENARIO_FILE: &str = "scenario.json";
/// What `bisect` leaves in the run that shows the failure.
pub const BISECT_FILE: &str = "bisect.json";
pub const FILES_DIR: &str = "files";
pub const JOURNAL_FILE: &str = "journal.jsonl";
pub const REPLIES_FILE: &str = "replies.dat";
pub const LOG_FILE: &str = "engine.log";
pub const SAMPLES_FILE: &str = "samples.jsonl";
pub const SEAL_FILE: &str = "seal.json";
/// Copies of what the journal has kept of a failed variant's files.
pub const KEPT_DIR: &str = "kept";
/// The output of builds, downloads and `setup`. It is not judged.
pub const BUILD_LOG_FILE: &str = "build.log";
/// The output of the engine during reference phases. It is not judged.
pub const REFERENCE_LOG_FILE: &str = "reference.log";

#[cfg(test)]
mod tests;
