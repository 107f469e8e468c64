//! Scenarios, records and the judge: all that needs no engine.

pub mod dialect;
pub mod error;
pub mod judge;
pub mod lines;
pub mod progress;
pub mod record;
pub mod scenario;
pub mod stats;
pub mod util;
