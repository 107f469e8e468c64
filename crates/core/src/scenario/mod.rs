//! Scenario and lab files are parsed, checked and resolved into one plan for each variant.

mod assets;
pub mod built_in;
pub mod check;
pub mod device;
mod edit;
pub mod expect;
pub mod extends;
pub mod hunt;
pub mod json_schema;
pub mod lab;
pub mod library;
mod limits;
mod load;
pub mod model;
mod narrow;
mod plan;
pub mod request;
mod scoring;
pub mod scripting;
pub mod service;
mod shorthand;
pub mod shutdown;
mod siblings;
pub mod source;
pub mod step;
mod stored;
pub mod syntax;
pub mod template;
mod units;
mod validate;
pub mod write;
pub mod yaml;

pub use assets::copied_files;
pub use check::{
    Bound, Check, Filter, JsonType, Predicate, Reference, Resource, Stat, Subject, Unit,
};
pub use edit::with_edited_checks;
pub use expect::Expect;
pub use lab::{Argv, Env, Image, Lab, RuntimeKind, Tools};
pub use limits::{Limits, Timeouts};
pub use load::{Setting, lend_a_model, load, load_for_search, resolve};
pub use model::Model;
pub use plan::{Plan, Scenario};
pub use request::{After, Body, Prompt, Request};
pub use scoring::Scoring;
pub use shorthand::{OBJECTS_FILE, source_of_word};
pub use shutdown::Shutdown;
pub use siblings::Siblings;
pub use source::Source;
pub use step::{Action, Rounds, Step};
pub use template::Values;
pub use units::{Cpus, FilePath, Percent, Rate, Size, Time};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
