//! Puts generated models into a bundle, so that its commands need nothing else.

use std::path::{Path, PathBuf};

use anyhow::Result;
use reprolab_core::record::ModelFacts;
use reprolab_core::scenario::Model;
use reprolab_core::util::files;

use super::redact::Redactor;
use super::variant::BundledVariant;

const DIR: &str = "models";

/// Says where this host has a generated model.
pub type FindGenerated = fn(&Model, &ModelFacts) -> Option<PathBuf>;

/// Where a bundle has the model, if it has it at all.
pub fn place_of(model: &Model, facts: &ModelFacts) -> Option<PathBuf> {
    let name = Path::new(&model.convert.as_ref()?.output).file_name()?;
    Some(Path::new(DIR).join(format!("{:.8}", facts.sha256)).join(name))
}

/// One that holds private text, such as that of a chat template, is left to its generator.
pub fn copy(
    root: &Path,
    subject: &BundledVariant,
    find: FindGenerated,
    redactor: &Redactor,
) -> Result<()> {
    for (_, model, facts) in subject.models() {
        let Some((from, to)) = model.and_then(|it| find(it, facts).zip(place_of(it, facts))) else {
            continue;
        };
        let parts = match from.is_dir() {
            true => {
                files::list(&from)?.into_iter().map(|it| (from.join(&it), to.join(it))).collect()
            }
            false => vec![(from, to)],
        };
        let is_private =
            |file: &Path| std::fs::read(file).map_or(true, |it| redactor.finds_any(&it));
        if !parts.iter().any(|it| is_private(&it.0)) {
            parts.iter().try_for_each(|(from, to)| files::copy(from, &root.join(to)))?;
        }
    }
    Ok(())
}
