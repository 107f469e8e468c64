//! `reprolab report`.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use reprolab_core::error::InputError;
use reprolab_core::judge;
use reprolab_core::util::text::printable;
use reprolab_evidence::report::{html, junit, markdown};

use super::flags::Artifacts;
use super::{Outcome, output};
use crate::search::folder::REPORT_FILE;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a run, a hunt or a comparison; a finding; or `latest`
    run: PathBuf,
    /// Where to write it, or - for stdout [default: report.html in the run; stdout for the others]
    #[arg(short, long, value_name = "FILE", value_parser = output::writable_report)]
    output: Option<PathBuf>,
    /// [default: by the file's extension, else html]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Also write the verdicts as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = output::writable_report)]
    junit: Option<PathBuf>,
    #[command(flatten)]
    artifacts: Artifacts,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// One page that works offline
    Html,
    /// For a CI summary
    #[value(alias = "md")]
    Markdown,
    /// XML for a CI system's list of tests
    Junit,
}

impl Format {
    fn of(file: &Path) -> Option<Self> {
        match file.extension()?.to_str()?.to_lowercase().as_str() {
            "md" | "markdown" => Some(Self::Markdown),
            "xml" => Some(Self::Junit),
            _ => None,
        }
    }
}

pub fn main(args: Args) -> Outcome {
    let format =
        args.format.or(args.output.as_deref().and_then(Format::of)).unwrap_or(Format::Html);
    let search =
        args.artifacts.search(&args.run).filter(|_| format == Format::Html && args.junit.is_none());
    if let Some((folder, _)) = search {
        let page = folder.join(REPORT_FILE);
        let text = std::fs::read_to_string(&page)
            .map_err(|error| InputError::new(format!("can't read {}: {error}", page.display())))?;
        return give(&text, args.output.or(Some(page)));
    }
    let record = args.artifacts.find(&args.run)?;
    let verdicts = judge::judge(&record);
    let text = match format {
        Format::Html => html::render(&record, &verdicts)?,
        Format::Markdown => markdown::render(&verdicts),
        Format::Junit => junit::render(&record, &verdicts)?,
    };
    let usual = (format == Format::Html).then(|| record.dir.join(REPORT_FILE));
    give(&text, args.output.or(usual))?;
    args.junit.iter().for_each(|file| output::write_junit(file, &record, &verdicts));
    Ok(0)
}

fn give(text: &str, file: Option<PathBuf>) -> Outcome {
    match file.filter(|file| file != Path::new("-")) {
        Some(file) => {
            output::write_file(&file, text)?;
            output::print(&format!("{}\n", printable(&file.to_string_lossy())));
        }
        None => output::print(text),
    }
    Ok(0)
}
