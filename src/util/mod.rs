//! Small helpers that every stage may use.

pub mod digest;
pub mod files;
pub mod text;
