//! `reprolab miniature`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::{Model, write};
use reprolab_core::util::{files, text};
use reprolab_engine::build::{JobRunner, model};
use serde_json::json;

use super::flags::Execution;
use super::{Outcome, output, session};
use crate::miniature::Miniature;
use crate::run::{self, Executor};
use crate::search::{Choice, Subject};

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF, a config.json or its folder, a URL, or hf:OWNER/REPO[/FILE]. Only its header is read
    model: String,
    /// The model to write. Its recipe and its chat template go beside it [default: miniature.gguf]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The lab that is asked for its tensors [default: llama-cpp-cpu; vllm-cpu for a config.json]
    #[arg(long)]
    lab: Option<String>,
    /// That lab's engine, as KIND:WHAT [default: the newest conda:llama.cpp, or the lab's]
    #[arg(long)]
    source: Option<String>,
    #[command(flatten)]
    execution: Execution,
}

pub fn main(args: Args) -> Outcome {
    let executor = args.execution.executor()?;
    session::with_progress(async |progress| make(&args, &executor, progress).await)
}

async fn make(args: &Args, executor: &Executor, progress: &Progress) -> Outcome {
    let scratch = tempfile::tempdir()?;
    let real = Choice { model: Some(args.model.clone()), ..Choice::default() };
    let mut made =
        Miniature::of_plan(&Subject::new(&real, scratch.path())?.scenario.variants[0], progress)
            .await?;
    if let Some(why) = &made.refused {
        let error = InputError::new(format!("{} has no miniature: {why}", args.model));
        return Err(error
            .hint("name a model's GGUF, or the config.json of one for Transformers")
            .into());
    }
    let is_gguf = made.recipe.contains_key("keys");
    let output =
        args.output.clone().unwrap_or(if is_gguf { "miniature.gguf" } else { "miniature" }.into());
    let [recipe_file, template_file] = ["yaml", "jinja"].map(|it| output.with_extension(it));
    if let Some(taken) = [&output, &recipe_file, &template_file].iter().find(|it| it.exists()) {
        let error = InputError::new(format!("{} would be replaced", taken.display()));
        return Err(error.hint("-o chooses another name").into());
    }
    output::writable(&output.to_string_lossy()).map_err(InputError::new)?;

    let base = if is_gguf { "generated" } else { "generated-hf" };
    let template =
        made.write_template(scratch.path().join(template_file.file_name().unwrap_or_default()))?;
    let written = scratch.path().join("model.yaml");
    std::fs::write(&written, write::to_yaml(&made.written(base, template.as_deref())))?;
    let choice = Choice {
        lab: args.lab.clone().or((!is_gguf).then(|| "vllm-cpu".into())),
        source: args
            .source
            .clone()
            .or((is_gguf && args.lab.is_none()).then(|| "conda:llama.cpp".into())),
        model: Some(written.to_string_lossy().into()),
        ..Choice::default()
    };
    let mut scenario = Subject::new(&choice, scratch.path())?.scenario;
    (scenario.name, scenario.variants[0].scenario) = ("miniature".into(), "miniature".into());
    scenario.variants[0].steps.clear();
    let record = executor.run(std::slice::from_ref(&scenario), progress).await?;
    let result = run::conclude(&record)?.results.remove(0);
    let facts = record.scenarios[0].variants().remove(0).model;
    made.recipe =
        facts.and_then(|it| it.recipe).context(result.reason.clone().unwrap_or_default())?;

    let plan = &scenario.variants[0];
    let whole =
        Model { recipe: Some(made.recipe.clone()), ..plan.model.clone().unwrap_or_default() };
    let found = model::obtain(&JobRunner::without_log(progress)?, plan, &whole).await?;
    copy(&found.path, &output)?;
    made.write_template(template_file)?;
    let mut document =
        json!({"about": format!("A miniature of {}.", files::name_in_url(&args.model))});
    document
        .as_object_mut()
        .zip(made.written(base, template.as_deref()).as_object_mut())
        .into_iter()
        .for_each(|(all, more)| all.append(more));
    output::write_file(&recipe_file, write::to_yaml(&document))?;
    output::print(&text::printable(&format!(
        "wrote {}: {}, {}\nin a scenario, write `model: {}`\n",
        output.display(),
        found.facts.origin,
        text::bytes(found.facts.bytes),
        recipe_file.display()
    )));
    if let Some(why) = run::grave_failure(&result) {
        output::note(&format!(
            "the engine does not start with it: {why}\nrecord: {}",
            record.dir.display()
        ));
        return Ok(1);
    }
    Ok(0)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() { files::copy_tree(from, to) } else { files::copy(from, to) }
        .with_context(|| format!("can't write {}", to.display()))
}
