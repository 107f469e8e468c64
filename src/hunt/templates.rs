//! Finds the chat templates of a hunt, and copies them beside its findings.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::{Plan, Source, source_of_word};
use reprolab_core::util::{files, text};
use reprolab_engine::build::{JobRunner, source};

use crate::miniature::Miniature;
use crate::search::Subject;
use crate::search::folder::TEMPLATES_DIR;

/// By file name.
type Templates = Vec<(String, Vec<u8>)>;

/// Those that `--template` names, which are read before anything is started.
pub fn read_given(paths: &[PathBuf]) -> Result<Templates, InputError> {
    let mut all = Vec::new();
    for path in paths {
        let unreadable = |why: String| {
            InputError::new(format!("{}: {why}", path.display()))
                .hint("--template takes a Jinja chat template, or a folder of .jinja files")
        };
        let mut members = vec![path.clone()];
        if path.is_dir() {
            members = files::list(path).map_err(|it| unreadable(it.to_string()))?;
            members.retain(|it| it.extension().is_some_and(|it| it == "jinja"));
            members.iter_mut().for_each(|it| *it = path.join(&it));
        }
        if members.is_empty() {
            return Err(unreadable("it has no .jinja file".into()));
        }
        for file in members {
            let bytes = std::fs::read(&file).map_err(|it| unreadable(it.to_string()))?;
            let template = text::decode(&bytes).map_err(|it| unreadable(it.to_string()))?;
            all.push((
                file.file_name().unwrap_or_default().to_string_lossy().into(),
                template.into(),
            ));
        }
    }
    Ok(all)
}

/// That of the user's model, or else those of the engine's source.
pub async fn find(subject: &Subject, progress: &Progress) -> Result<Templates> {
    let (plan, jobs) = (&subject.scenario.variants[0], JobRunner::without_log(progress)?);
    if subject.has_own_model {
        let template = Miniature::of_plan(plan, progress).await?.template;
        anyhow::ensure!(!template.is_empty(), "your model has no chat template");
        return Ok(vec![("your-model".into(), template.into())]);
    }
    let pattern = plan
        .lab
        .hunt
        .templates
        .files
        .as_ref()
        .context("the lab doesn't say where its templates are")?;
    let from = match &plan.source {
        Some(own) if !own.is_prebuilt() => own.clone(),
        _ => nearest_source(plan)?,
    };
    progress.note(format!("taking the chat templates of {from}"));
    let all = source::read_matching(&jobs, &from, pattern).await?;
    anyhow::ensure!(!all.is_empty(), "{from} has no {pattern}");
    Ok(all)
}

/// The newest that is no newer than the engine, since a later template may need a later parser.
fn nearest_source(plan: &Plan) -> Result<Source> {
    let numbers = |text: &str| {
        let version = text.rsplit(['=', ':']).next().unwrap_or_default();
        Vec::from_iter(
            version.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse::<u64>().ok()),
        )
    };
    let (lab, own) =
        (&plan.lab.hunt.templates, plan.source.as_ref().map(|it| numbers(&it.to_string())));
    let mut all =
        Vec::from_iter(lab.sources.iter().map(|(version, word)| (numbers(version), word)));
    all.sort();
    // A tag with no version, such as `latest`, is as new as any.
    let fits = |it: &&(Vec<u64>, _)| own.as_ref().is_none_or(|own| own.is_empty() || it.0 <= *own);
    let (_, word) = all
        .iter()
        .rfind(fits)
        .or(all.first())
        .context("the lab names no source for a prebuilt engine's templates")?;
    let mut source = source_of_word(word)?;
    lab.subdir.iter().for_each(|subdir| source["subdir"] = subdir.clone().into());
    Ok(serde_json::from_value(source)?)
}

/// Copies that are alike count once.
pub fn add(subject: &mut Subject, findings: &Path, all: Templates) -> Result<()> {
    let folder = findings.canonicalize()?.join(TEMPLATES_DIR);
    std::fs::create_dir_all(&folder)?;
    for (at, (file, template)) in all.iter().enumerate() {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let mut name = file.trim_end_matches(".jinja").replace(|it| !is_plain(it), "-");
        if subject.templates.contains(&name) {
            name += &format!("-{at}");
        }
        if all[..at].iter().all(|it| it.1 != *template) {
            let file = folder.join(format!("{name}.jinja"));
            files::write_atomically(&file, template)?;
            subject.add_template(&name, &file);
        }
    }
    Ok(())
}
