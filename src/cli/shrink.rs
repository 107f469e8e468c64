//! `reprolab shrink`.

use super::Outcome;

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Outcome {
    anyhow::bail!("not written yet")
}
