//! Bundles: a run, made fit for a public issue.

mod archive;
mod disclosure;
mod environment;
mod issue;
mod manifest;
mod markdown;
mod models;
mod private;
mod redact;
mod replay;
mod repro;
mod rewrite;
mod trim;
mod variant;
mod verify;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub use archive::MAX_BYTES;
pub use disclosure::disclose;
pub use environment::is_harmless_variable;
pub use manifest::{Claim, Manifest};
pub use replay::Substitutes;
pub use verify::Bundle;

use crate::report;
use redact::Redactor;
use reprolab_core::error::InputError;
use reprolab_core::judge::location::{self, locate};
use reprolab_core::judge::{self, Verdicts};
use reprolab_core::record::{Integrity, Record, written_keys};
use reprolab_core::util::{digest, files, text};
use variant::BundledVariant;

/// The folder of a bundle that holds the record.
const RUN_DIR: &str = "run";
const LOCATION_FILE: &str = "location.json";
/// How much of each log's head, and of its tail, is kept. Each is tried until the bundle fits.
const LOG_ENDS: [u64; 4] = [4 << 20, 512 << 10, 64 << 10, 4 << 10];

pub struct Options {
    /// The variant that issue.md describes and repro.sh runs. Default: the first that failed.
    pub variant: Option<String>,
    /// More text to remove.
    pub redact: Vec<String>,
    /// Text to leave, though it looks private.
    pub keep: Vec<String>,
    pub max_bytes: u64,
    pub find_generated: models::FindGenerated,
}

pub struct Made {
    pub zip: Vec<u8>,
    pub manifest: Manifest,
    /// The variant that it leads with.
    pub subject: String,
    pub warnings: Vec<String>,
}

/// `name` is that of the one folder in the zip.
pub fn create(record: &Record, name: &str, options: &Options) -> Result<Made> {
    require_undamaged(record)?;
    let verdicts = judge::judge(record);
    let suspect = locate(record, &verdicts.results).map(|location| location.suspect);
    let chosen = variant::choose(&verdicts, options.variant.as_deref().or(suspect.as_deref()))?;
    let private = private::find(record, options);
    let mut largest = String::new();
    // A model can be made again, so it goes before any log is cut.
    let attempts = [(true, LOG_ENDS[0])].into_iter().chain(LOG_ENDS.map(|it| (false, it)));
    for (has_models, log_ends) in attempts {
        let staging = tempfile::tempdir().context("can't make a temporary folder")?;
        let (root, mut redactor) = (staging.path(), Redactor::new(&private, &options.keep)?);
        let copy = rewrite::copy(record, &root.join(RUN_DIR), &mut redactor, log_ends)?;
        let (packed, rejudged) = rejudge(root, &verdicts)?;
        let subjects = BundledVariant::all(&packed, &rejudged);

        for failed in subjects.iter().filter(|subject| !subject.result.failed.is_empty()) {
            failed.record.lay_out_kept_files()?;
        }
        if has_models {
            models::copy(root, &subjects[chosen], options.find_generated, &redactor)?;
        }
        let location = locate(&packed, &rejudged.results);
        location.iter().try_for_each(|it| location::FORMAT.write(&root.join(LOCATION_FILE), it))?;
        issue::write(root, &packed, &subjects, chosen, &copy.cuts, location.as_ref())?;
        fs::write(
            root.join("report.html"),
            report::html::render(&packed, &rejudged)?.replace(&*root.to_string_lossy(), "."),
        )?;
        repro::write(root, &subjects, chosen)?;
        let manifest = Manifest::of(root, &rejudged, redactor.removals(), copy.cuts)?;

        largest = manifest.largest_files();
        if let Some(zip) = archive::write(root, name, &manifest, options.max_bytes)? {
            let subject = subjects[chosen].name();
            return Ok(Made { zip, manifest, subject, warnings: copy.warnings });
        }
    }
    Err(InputError::new(format!(
        "the run doesn't fit in {}, even with its logs cut to what the checks use; the largest \
         files are {largest}",
        text::bytes(options.max_bytes)
    ))
    .hint(
        "replies are never cut, so run fewer rounds or variants; `reprolab shrink` finds a \
        smaller scenario",
    )
    .into())
}

/// The commands that start a run's server and lead to its failure. Long bodies become files in the
/// run's folder.
pub fn shell_commands(record: &Record) -> Result<String> {
    let verdicts = judge::judge(record);
    let subject = &BundledVariant::all(record, &verdicts)[variant::choose(&verdicts, None)?];
    let commands = issue::Commands::write(subject, &record.dir)?;
    Ok(format!("{}\n{}", commands.start(), commands.steps.unwrap_or_default()))
}

/// A copy gets new sums, which would vouch for whatever was done to the original.
fn require_undamaged(record: &Record) -> Result<(), InputError> {
    let damaged = |variant: &str, file: &str| {
        Err(InputError::new(format!(
            "the record of `{variant}` is damaged: {file} is not as the run left it"
        ))
        .hint("run the scenario again, and bundle that run"))
    };
    for recorded in &record.scenarios {
        let scenario = recorded.runnable().map_err(|error| InputError::new(error.to_string()))?;
        // A secret is scrubbed from the record's copy of a patch.
        let is_verbatim = scenario.variants.iter().all(|plan| plan.secrets().is_empty());
        for (plan, variant) in scenario.variants.iter().zip(recorded.variants()) {
            if let Integrity::Damaged(file) = &variant.integrity {
                return damaged(&plan.name, file);
            }
            let applied = variant.engine.iter().flat_map(|engine| &engine.patches);
            for (patch, applied) in plan.patches.iter().zip(applied) {
                if is_verbatim
                    && written_keys::named_in_copy(patch).is_empty()
                    && !patch.is_dir()
                    && digest::of_file(patch).ok().as_ref() != Some(&applied.sha256)
                {
                    return damaged(&plan.name, &applied.name);
                }
            }
        }
    }
    Ok(())
}

/// Judges the copy in `root`, which must give the verdicts of the original, and stores them in it.
fn rejudge(root: &Path, original: &Verdicts) -> Result<(Record, Verdicts)> {
    let changed = |what: String| {
        InputError::new(format!("removing private text would change the run: {what}"))
            .hint("if a name or token is also a word that the scenario needs, pass --keep WORD")
    };
    let packed = Record::open(&root.join(RUN_DIR)).map_err(|error| changed(error.message))?;
    let mut verdicts = judge::judge(&packed);
    verdicts.run_dir = RUN_DIR.into();
    for (before, after) in original.results.iter().zip(&verdicts.results) {
        let (before, after) = (Claim::of(before), Claim::of(after));
        if !before.has_outcome_of(&after) {
            return Err(
                changed(format!("`{}` is {before}, and would be {after}", before.variant)).into()
            );
        }
    }
    let stored = serde_json::json!({"results": verdicts.results});
    files::write_json(&packed.dir.join(judge::VERDICTS_FILE), &stored)?;
    Ok((packed, verdicts))
}
