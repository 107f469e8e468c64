//! Scenarios from what people paste: curl lines, server commands and request logs.
//!
//! Pasted text is only ever parsed. Every string that leaves the shell reader is template text:
//! literal braces are escaped, and `$NAME` has become `{{ secret.NAME }}`.

mod curl;
mod draft;
mod jsonl;
mod keys;
mod paste;
mod request;
mod server;
mod shell;
pub mod shorthand;

pub use draft::{Draft, ImportOptions};
pub use paste::Paste;

pub const STARTER: &str = include_str!("starter.yaml");

/// What the user should know of a conversion. Each is said once.
type Notes = indexmap::IndexSet<String>;
