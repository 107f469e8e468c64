//! `reprolab schema`.

use reprolab_core::scenario::json_schema;

use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// The kind of file
    #[arg(value_enum, default_value = "scenario")]
    kind: FileType,
}

#[derive(Clone, clap::ValueEnum)]
enum FileType {
    Scenario,
    Lab,
    Model,
}

pub fn main(args: Args) -> Outcome {
    output::json(&match args.kind {
        FileType::Scenario => json_schema::of_scenario(),
        FileType::Lab => json_schema::of_lab(),
        FileType::Model => json_schema::of_model(),
    })?;
    Ok(0)
}
