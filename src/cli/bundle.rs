//! `reprolab bundle`.

use std::path::{Path, PathBuf};

use reprolab_core::error::InputError;
use reprolab_core::record::Record;
use reprolab_core::scenario::Size;
use reprolab_core::util::files;
use reprolab_core::util::text::{self, plural, printable, suggest};
use reprolab_evidence::bundle::{self, Manifest};

use super::flags::{Execution, Selection};
use super::{Outcome, output, session};
use crate::cause::{ChosenVariant, releases};

#[derive(clap::Args)]
pub struct Args {
    /// A run's folder or `latest`; or a finding's id or file, or a hunt's folder, which is run first
    run: PathBuf,
    /// The zip file to write [default: the run's folder, with .zip]
    #[arg(short, long, value_name = "FILE", value_parser = output::writable_report)]
    output: Option<PathBuf>,
    /// Pack only this scenario of the run
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// The variant that issue.md describes and repro.sh runs [default: the first that failed]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Also remove this text (repeatable)
    #[arg(long, value_name = "TEXT")]
    redact: Vec<String>,
    /// Leave this name or token in (repeatable)
    #[arg(long, value_name = "TEXT")]
    keep: Vec<String>,
    /// A lower limit than GitHub's 25 MB, such as 5M
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
    /// For a finding: the releases to try it on, oldest first [default: conda-forge's, for a conda source]
    #[arg(long, value_name = "A,B,…", value_delimiter = ',')]
    versions: Vec<String>,
    /// For a finding: try it on no other release
    #[arg(long, conflicts_with = "versions")]
    no_bisect: bool,
    #[command(flatten)]
    execution: Execution,
}

pub fn main(args: Args) -> Outcome {
    let path = args.execution.artifacts.scenario(&args.run)?;
    let mut record = match files::is_yaml(&path) {
        true => {
            let selection =
                Selection { variant: Vec::from_iter(args.variant.clone()), ..Selection::default() };
            let scenario = super::bisect::one_scenario(&selection, &path)?;
            let subject = ChosenVariant::failing(&scenario, &selection.variant)?;
            let (executor, versions) =
                (args.execution.executor()?, (!args.no_bisect).then_some(&args.versions[..]));
            let shown = session::with_progress(async |progress| {
                releases::show(&subject, versions, &executor, progress).await
            })?;
            match shown {
                Ok(record) => record,
                Err(verdicts) => {
                    output::verdicts(&verdicts, false)?;
                    output::note(
                        "no bundle was written, because this run doesn't show the failure",
                    );
                    return Ok(
                        session::interrupted_code().unwrap_or(verdicts.exit_code(false).max(1))
                    );
                }
            }
        }
        false => args.execution.artifacts.find(&path)?,
    };
    args.scenario.iter().try_for_each(|name| keep_only(&mut record, name))?;
    let file = match args.output {
        Some(file) => file,
        None if files::is_yaml(&path) => usual_file(
            &args.execution.artifacts.artifacts.join(&record.scenarios[0].scenario.name),
        )?,
        None => usual_file(&record.dir.canonicalize()?)?,
    };
    let file_name = file.file_stem().unwrap_or_default().to_string_lossy();
    let options = bundle::Options {
        variant: args.variant,
        redact: args.redact,
        keep: args.keep,
        find_generated: reprolab_engine::build::model::find_generated,
        max_bytes: args.max_size.map_or(bundle::MAX_BYTES, |size| size.0.min(bundle::MAX_BYTES)),
    };
    let made = bundle::create(&record, &text::slug(&file_name), &options)?;
    output::write_file(&file, &made.zip)
        .map_err(|error| InputError::new(format!("{error:#}")).hint("-o chooses another file"))?;

    let size = text::bytes(made.zip.len() as u64);
    output::print(&printable(&format!(
        "wrote {} ({size})\n{}",
        file.display(),
        summary(&made.manifest)
    )));
    made.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    output::note(&format!(
        "\nissue.md and repro.sh are about `{}`. Write the description in issue.md, and read\n\
         the bundle before you post it: prompts, replies and logs are in it.",
        made.subject
    ));
    Ok(0)
}

/// It replaces only an earlier bundle.
fn usual_file(stem: &Path) -> anyhow::Result<PathBuf> {
    let name = format!("{}.zip", stem.display());
    let refuse = |problem| InputError::new(problem).hint("-o chooses another file");
    let file = output::writable(&name).map_err(refuse)?;
    if file.exists() && bundle::Bundle::open(&file).is_err() {
        return Err(refuse(format!("{name} is no bundle, and would be replaced")).into());
    }
    Ok(file)
}

fn keep_only(record: &mut Record, name: &str) -> Result<(), InputError> {
    let names = || record.scenarios.iter().map(|recorded| &recorded.scenario.name);
    let index = names().position(|known| known == name).ok_or_else(|| {
        InputError::new(format!("the run has no scenario `{name}`")).hint(suggest(name, names()))
    })?;
    record.scenarios = vec![record.scenarios.swap_remove(index)];
    record.info.scenarios = vec![record.info.scenarios.swap_remove(index)];
    Ok(())
}

/// The verdicts, and what the bundle lacks of the run.
pub fn summary(manifest: &Manifest) -> String {
    let mut lines: Vec<String> = manifest
        .verdicts
        .iter()
        .map(|claim| format!("  {} / {}: {claim}", claim.scenario, claim.variant))
        .collect();
    lines.push(format!("removed:{}", if manifest.removed.is_empty() { " nothing" } else { "" }));
    lines.extend(manifest.removed.iter().map(|removal| {
        let place = match &removal.files[..] {
            [only] => only.clone(),
            files => plural(files.len(), "file"),
        };
        format!("  {}, {} in {place}", removal.what, plural(removal.times, "time"))
    }));
    if !manifest.cut.is_empty() {
        lines.push("left out, to save space (no check used them):".into());
    }
    lines.extend(
        manifest
            .cut
            .iter()
            .map(|cut| format!("  {} of the {} lines of {}", cut.lines, cut.of, cut.file)),
    );
    lines.iter().map(|line| line.replace('\n', " ") + "\n").collect()
}
