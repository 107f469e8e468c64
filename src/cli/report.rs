//! `reprolab report`.

use super::Outcome;

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Outcome {
    anyhow::bail!("not written yet")
}

pub fn write_junit(
    _file: &std::path::Path,
    _record: &crate::record::Record,
    _verdicts: &crate::judge::Verdicts,
) -> anyhow::Result<()> {
    anyhow::bail!("not written yet")
}
