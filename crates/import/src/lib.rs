//! Scenarios from what people paste or send: issues, commands, scripts, logs and live requests.
//!
//! Pasted text is only ever parsed. Every string that leaves a reader is template text: literal
//! braces are escaped, and a variable that has no value has become `{{ secret.NAME }}`.

mod blanks;
mod compose;
mod curl;
mod document;
mod draft;
mod engine;
mod files;
mod javascript;
mod jsonl;
mod keys;
mod launcher;
mod logged;
mod multipart;
mod paste;
pub mod proxy;
mod python;
pub mod recording;
mod replies;
mod report;
mod request;
mod server;
mod server_paths;
mod shell;
pub mod shorthand;

pub use draft::{Draft, ImportOptions};
pub use paste::Paste;

use reprolab_core::error::InputError;

/// What the user should know of a conversion. Each is said once.
type Notes = indexmap::IndexSet<String>;

/// What could not be read, with its line. The scenario gets a blank for it.
type Problem = (usize, InputError);
