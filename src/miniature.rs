//! A tiny model with the structure and the chat template of a real one, made from its header.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::progress::Progress;
use reprolab_core::scenario::model::Recipe;
use reprolab_core::scenario::{Plan, library};
use reprolab_core::util::files;
use reprolab_engine::build::{JobRunner, header};
use reprolab_engine::runtime::Job;
use reprolab_search::{GENERATED, model_key};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::search::Subject;
use crate::search::folder::TEMPLATES_DIR;

#[derive(Deserialize)]
pub struct Miniature {
    /// It has no tensors yet. The engine says which it takes.
    pub recipe: Recipe,
    /// Empty if the model has none.
    pub template: String,
    /// Why there is no recipe.
    pub refused: Option<String>,
}

impl Miniature {
    pub async fn of_plan(plan: &Plan, progress: &Progress) -> Result<Self> {
        let (jobs, scratch) = (JobRunner::without_log(progress)?, tempfile::tempdir()?);
        let own = plan.model.as_ref().context("there is no model")?;
        let header =
            progress.unless_stopped(header::obtain(&jobs, plan, own, scratch.path())).await?;
        let generator = library::embedded()?.join("labs/models/tiny");
        let job = Job::of([
            Path::new("python3"),
            Path::new("-B"),
            &generator,
            Path::new("miniature"),
            &header,
        ]);
        Ok(serde_json::from_str(&jobs.run(&job).await?)?)
    }

    /// The model as a scenario writes it. `base` is the lab's model that takes a recipe.
    pub fn written(&self, base: &str, template: Option<&Path>) -> Value {
        let mut model = json!({"extends": base, "recipe": self.recipe});
        let name = template.and_then(Path::file_name).map(|it| it.to_string_lossy());
        name.into_iter().for_each(|name| model["chat_template"] = name.into());
        model
    }

    /// Returns the file, if there is a template.
    pub fn write_template(&self, file: PathBuf) -> Result<Option<PathBuf>> {
        if self.template.is_empty() {
            return Ok(None);
        }
        file.parent().map(std::fs::create_dir_all).transpose()?;
        files::write_atomically(&file, self.template.as_bytes())?;
        Ok(Some(file))
    }
}

/// Such a model is tiny already.
pub fn is_generated(plan: &Plan) -> bool {
    plan.model.as_ref().is_none_or(|it| it.hf.is_none() && it.url.is_none() && it.path.is_none())
}

/// Gives a search the miniature of the user's model, where one can be made.
pub async fn add_to(subject: &mut Subject, findings: &Path, progress: &Progress) -> Result<()> {
    let plan = &subject.scenario.variants[0];
    if !subject.has_own_model
        || is_generated(plan)
        || !subject.special.contains_key(&model_key(GENERATED))
    {
        return Ok(());
    }
    match Miniature::of_plan(plan, progress).await {
        Ok(made @ Miniature { refused: None, .. }) => {
            let template = findings.canonicalize()?.join(TEMPLATES_DIR).join("miniature.jinja");
            let template = made.write_template(template)?;
            subject.add_miniature(made.recipe, template.as_deref());
        }
        Ok(Miniature { refused: Some(why), .. }) => {
            progress.note(format!("your model has no miniature: {why}"))
        }
        Err(error) => progress.note(format!("your model has no miniature: {error:#}")),
    }
    Ok(())
}
