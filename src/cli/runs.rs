//! `reprolab runs`.

use std::path::PathBuf;

use reprolab_core::error::InputError;
use reprolab_core::util::text::{clip, printable};
use reprolab_evidence::report::terminal::table;

use super::flags::Artifacts;
use super::{Outcome, output};
use crate::compare::page;
use crate::search::history::{self, Stored};

#[derive(clap::Args)]
pub struct Args {
    /// Runs, hunts or comparisons, or folders of them [default: --artifacts]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Also plot the stored comparisons over time, as one HTML page
    #[arg(long, value_name = "FILE", value_parser = output::writable_report)]
    trend: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    artifacts: Artifacts,
}

pub fn main(args: Args) -> Outcome {
    if let Some(missing) = args.folders.iter().find(|it| !it.is_dir()) {
        return Err(InputError::new(format!("there is no folder at {}", missing.display())).into());
    }
    let folders =
        if args.folders.is_empty() { vec![args.artifacts.artifacts] } else { args.folders };
    let (folder, all) = (&folders[0], history::list(&folders)?);
    if let Some(file) = &args.trend {
        let comparisons: Vec<_> = all.iter().filter_map(|it| it.comparison.clone()).collect();
        if comparisons.is_empty() {
            return Err(InputError::new(format!("{} holds no comparison", folder.display()))
                .hint("`reprolab compare` stores one there, and --artifacts names another folder")
                .into());
        }
        output::write_file(file, page::of_trend(&comparisons)?)?;
    }
    let row = |it: &Stored| {
        let started = it.started.format("%Y-%m-%d %H:%M").to_string();
        let cells =
            [&started, it.kind, &clip(&it.subject, 70), &it.result, &it.folder.to_string_lossy()];
        cells.map(printable).to_vec()
    };
    match args.json {
        true => output::json(&serde_json::json!({"runs": all}))?,
        false if all.is_empty() => output::note(&format!("{} holds no runs", folder.display())),
        false => output::print(&table(
            &["started (UTC)", "kind", "of", "result", "folder"],
            all.iter().map(row),
        )),
    }
    Ok(0)
}
