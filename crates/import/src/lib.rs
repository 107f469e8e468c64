//! Scenarios from what people paste or send: issues, commands, scripts, logs and live requests.
//!
//! Pasted text is only ever parsed. Every string that leaves a reader is template text: literal
//! braces are escaped, and a variable that has no value has become `{{ secret.NAME }}`.

mod compose;
mod curl;
mod document;
mod draft;
mod engine;
mod jsonl;
mod keys;
mod launcher;
mod logged;
mod paste;
pub mod proxy;
mod python;
mod report;
mod request;
mod server;
mod shell;
pub mod shorthand;

pub use draft::{Draft, ImportOptions};
pub use paste::Paste;

use reprolab_core::error::InputError;

/// What the user should know of a conversion. Each is said once.
type Notes = indexmap::IndexSet<String>;

/// What could not be read, with its line.
type Problem = (usize, InputError);
