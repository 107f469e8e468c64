//! Generates cases, minimises those that fail, and stores what was found.
//!
//! It starts no engine. A `Runner` turns plans into records, and the judge that `run` has judges
//! them.

mod assess;
mod campaign;
mod case;
mod coverage;
mod generate;
mod generated;
mod grid;
mod impact;
mod investigate;
pub mod known;
mod lower;
pub mod minimise;
mod reach;
mod runner;
mod signature;
pub mod store;
mod surface;
#[cfg(test)]
mod tests;
mod title;
mod turns;

pub use assess::{Failing, ReplayResult};
pub use campaign::{Campaign, Order};
pub use case::{Case, Relation, Setup, model_key, template_key};
pub use coverage::{Coverage, TemplateUse};
pub use generate::{Capabilities, STEERED};
pub use generated::{GENERATED, MINIATURE};
pub use grid::{ArchitectureUse, Cell};
pub use impact::{Harm, Needs, Severity};
pub use lower::{Workload, plan_for};
pub use reach::{ChangedLines, LineCount};
pub use runner::{Isolation, Runner};
pub use signature::Signature;
pub use title::title;
pub use turns::Renderer;
