//! Generates cases, minimises those that fail, and stores what was found. It starts no engine.

pub mod minimise;
