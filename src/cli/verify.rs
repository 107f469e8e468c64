//! `reprolab verify`.

use std::path::PathBuf;

use reprolab_core::util::text::{plural, printable};
use reprolab_evidence::bundle::Bundle;
use reprolab_evidence::report::terminal;

use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// A bundle; nothing in it is run
    #[arg(value_name = "FILE.zip")]
    file: PathBuf,
    /// Print the manifest, with the verdicts in full, as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Outcome {
    let Bundle { manifest, verdicts, is_outdated, .. } = &Bundle::open(&args.file)?;
    if args.json {
        output::json(&serde_json::json!({"manifest": manifest, "results": verdicts.results}))?;
        return Ok(0);
    }
    output::print(&printable(&format!(
        "{} is whole: its {} match their sums, and these verdicts follow from its record\n{}",
        args.file.display(),
        plural(manifest.files.len(), "file"),
        super::bundle::summary(manifest)
    )));
    if *is_outdated {
        output::print("\nChecks that are newer than the bundle judge it otherwise:\n");
        output::print(&terminal::render_results(&verdicts.results));
    }
    Ok(0)
}
