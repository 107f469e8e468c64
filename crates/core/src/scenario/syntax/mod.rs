//! The scenario language as it is written: maps with many optional keys.
//!
//! Each type here is lowered once into the typed model of the same name, which is all that later
//! stages see. The way back is for records and for scenarios that the tool writes. These field
//! names are the keys of users' files, so they never change.

mod check;
mod file;
mod source;
mod step;

pub use check::{Check, Part, SameAs};
pub use file::{ScenarioFile, VariantFile};
pub use source::Source;
pub use step::{Request, Step};

/// For a key whose null is a value, and not the same as leaving it out.
fn present<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de>,
{
    T::deserialize(deserializer).map(Some)
}
