//! `reprolab verify`.

use std::path::PathBuf;

use reprolab_core::judge;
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
    let bundle = Bundle::open(&args.file)?;
    let (Bundle { manifest, verdicts, .. }, is_same) = (&bundle, bundle.has_same_verdicts());
    if args.json {
        output::json(&serde_json::json!({
            "manifest": manifest,
            "results": verdicts.results,
            "same_verdicts": is_same,
        }))?;
        return Ok(0);
    }
    let standing = if is_same {
        "and these verdicts follow from its record".into()
    } else {
        format!("but this judge does not confirm what judge revision {} stored:", manifest.judge)
    };
    output::print(&printable(&format!(
        "{} is whole: its {} match their sums, {standing}\n{}",
        args.file.display(),
        plural(manifest.files.len(), "file"),
        super::bundle::summary(manifest)
    )));
    if !is_same {
        output::print(&format!("\nJudge revision {} gives these verdicts:\n", judge::REVISION));
        output::print(&terminal::render_results(&verdicts.results));
    }
    Ok(0)
}
