//! What a model says of itself, without its weights.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::scenario::{Model, Plan};
use reprolab_core::util::files;

use super::hub::{self, Snapshot};
use super::{JobRunner, download, model};

/// The vocabulary is most of a GGUF's header, and the largest have 16 MiB.
const MOST_BYTES: usize = 32 << 20;
const SETTINGS: [&str; 3] = ["config.json", "tokenizer_config.json", "chat_template.jinja"];

/// Returns a file that begins as the model does, or a folder with its settings. What must be
/// fetched for that goes into `scratch`.
pub async fn obtain(
    jobs: &JobRunner,
    plan: &Plan,
    model: &Model,
    scratch: &Path,
) -> Result<PathBuf> {
    let model = &model.url.as_deref().and_then(hub::model_at).unwrap_or(model.clone());
    let write = |name: &str, bytes: Vec<u8>| {
        let file = scratch.join(files::name_in_url(name));
        std::fs::write(&file, bytes).map(|()| file)
    };
    match (&model.path, &model.url, &model.hf) {
        _ if model.convert.is_some() => Ok(model::obtain(jobs, plan, model).await?.path),
        (Some(path), ..) => Ok(path.0.clone()),
        (_, Some(url), _) => Ok(write(url, download::beginning(url, None, MOST_BYTES).await?)?),
        (.., repository) => {
            let repository = repository.as_ref().context("the model has no origin")?;
            let snapshot = Snapshot::of(&jobs.progress, repository, model).await?;
            let names = snapshot.files_of(model)?;
            if let Some(name) = names.first().filter(|it| it.ends_with(".gguf")) {
                return Ok(write(name, snapshot.beginning_of(name, MOST_BYTES).await?)?);
            }
            for name in names.iter().filter(|it| SETTINGS.contains(&it.as_str())) {
                write(name, snapshot.beginning_of(name, MOST_BYTES).await?)?;
            }
            Ok(scratch.into())
        }
    }
}
