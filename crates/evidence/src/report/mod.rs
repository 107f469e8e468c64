//! Verdicts and records, for people and for other programs.

pub mod diff;
mod excerpt;
mod facts;
pub mod html;
pub mod junit;
pub mod location;
pub mod markdown;
pub(crate) mod summary;
pub mod terminal;
