//! The first stage: scenario and lab files are parsed, checked and resolved into plans.

mod assets;
pub mod check;
mod error;
pub mod extends;
pub mod file;
pub mod json_schema;
pub mod lab;
pub mod library;
mod load;
mod narrow;
mod plan;
pub mod step;
pub mod template;
mod units;
mod validate;
pub mod write;
pub mod yaml;

pub use check::{Bound, Check, Expect, JsonType, Part, Resource, SameAs, SameAsWord, Stat, Unit};
pub use error::{InputError, Place};
pub use file::{Limits, Timeouts};
pub use lab::{Api, Argv, Env, Image, Lab, Model, Need, RuntimeKind, Source, Tools};
pub use load::{Setting, load};
pub use plan::{Plan, Scenario, trials_to_rule_out};
pub use step::{After, Prompt, Request, Rounds, Step};
pub use template::Values;
pub use units::{Cpus, FilePath, Percent, Rate, Size, Time};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For a key whose null is a value, and not the same as leaving it out.
fn present<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de>,
{
    T::deserialize(deserializer).map(Some)
}
