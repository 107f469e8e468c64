//! Oracles: pure functions from one observation, or two, to an outcome.
//!
//! They read no file and know no record. The judge folds them over a record, and a command that
//! holds a live engine may call them on what it has just observed.

pub mod compare;
pub mod contract;
pub mod delivery;
pub mod drift;
pub mod known_reply;
pub mod numerics;
mod outcome;
pub mod partial_json;
pub mod predicates;
pub mod process;
pub mod schema;
pub mod select;
pub mod show;
pub mod solo;
pub mod stack;

pub use outcome::{CheckOutcome, Failure, Kind, Signature};
