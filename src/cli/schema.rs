//! `reprolab schema`.

use reprolab_core::scenario::json_schema;

use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// The kind of file
    #[arg(value_enum, default_value = "scenario")]
    kind: Kind,
}

#[derive(Clone, clap::ValueEnum)]
enum Kind {
    Scenario,
    Lab,
    Model,
}

pub fn main(args: Args) -> Outcome {
    output::json(&match args.kind {
        Kind::Scenario => json_schema::of_scenario(),
        Kind::Lab => json_schema::of_lab(),
        Kind::Model => json_schema::of_model(),
    })?;
    Ok(0)
}
