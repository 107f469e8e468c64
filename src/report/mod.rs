//! Verdicts and records, for people and for other programs.

pub mod html;
pub mod terminal;
