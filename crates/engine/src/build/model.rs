//! Models: local, downloaded or converted.

use super::hub::{self, Snapshot};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::record::ModelFacts;
use reprolab_core::scenario::model::{Convert, parts_of};
use reprolab_core::scenario::{Model, Plan, Values};
use reprolab_core::util::{digest, files};

use super::download::{self, Download};
use super::{JobRunner, cache, tools};
use crate::runtime::Job;

pub struct ModelFiles {
    /// A file or a folder.
    pub path: PathBuf,
    /// It, and the other parts that lie beside it.
    pub parts: Vec<PathBuf>,
    pub facts: ModelFacts,
    /// A `sha256` may be that of the first part alone.
    first_sha256: String,
    _entry: Option<cache::Entry>,
}

impl ModelFiles {
    fn cached(entry: cache::Entry, file: Option<&str>) -> Self {
        let path = file.map_or(entry.dir.clone(), |name| entry.dir.join(name));
        let names = file.map(parts_of).unwrap_or_default();
        let sums = names.iter().filter_map(|name| Some(entry.digest_of(name)?.to_owned()));
        let mut sums: Vec<String> = sums.collect();
        if sums.is_empty() {
            sums.push(entry.digest());
        }
        let bytes = entry.bytes();
        Self { _entry: Some(entry), ..Self::of_parts(&path, &sums, bytes) }
    }

    /// `sums` has one for each part.
    fn of_parts(path: &Path, sums: &[String], bytes: u64) -> Self {
        let sha256 = if let [only] = sums { only.clone() } else { digest::of_json(&sums) };
        Self {
            path: path.to_owned(),
            parts: paths_of_parts(path),
            facts: ModelFacts { sha256, bytes, ..ModelFacts::default() },
            first_sha256: sums[0].clone(),
            _entry: None,
        }
    }
}

fn paths_of_parts(first: &Path) -> Vec<PathBuf> {
    let names = first.file_name().and_then(|name| name.to_str()).map(parts_of);
    names.map_or(vec![first.into()], |names| {
        names.iter().map(|it| first.with_file_name(it)).collect()
    })
}

pub async fn obtain(jobs: &JobRunner, plan: &Plan, model: &Model) -> Result<ModelFiles> {
    let mut found = match &model.convert {
        Some(convert) => converted(jobs, plan, model, convert).await?,
        None => original(jobs, model).await?.context("the model has no origin")?,
    };
    found.facts.origin = model.to_string();
    let actual = &found.facts.sha256;
    let expected = model.sha256.as_ref().unwrap_or(&found.facts.sha256);
    ensure!(
        actual.eq_ignore_ascii_case(expected) || found.first_sha256.eq_ignore_ascii_case(expected),
        LabError::new(
            format!(
                "the model {model} has the wrong checksum: its sha256 is {actual}, not {expected}"
            ),
            "if it changed on purpose, update `sha256`"
        )
    );
    Ok(found)
}

async fn converted(
    jobs: &JobRunner,
    plan: &Plan,
    model: &Model,
    convert: &Convert,
) -> Result<ModelFiles> {
    let local = model.path.as_deref().map(on_disk).transpose()?.map(|found| found.facts.sha256);
    let Model { hf, rev, file, files, url, quant, recipe, .. } = model;
    let key = plan.fingerprint(&(hf, rev, file, files, url, local, convert, quant, recipe));
    let make = async |dir: &Path| convert_into(jobs, plan, model, dir).await.map(drop);
    let entry = cache::entry(&jobs.progress, "models", &key, make).await?;
    Ok(ModelFiles::cached(entry, Some(&convert.output)))
}

/// The cache's copy of a model that was made from nothing, if it is the very one of a record.
pub fn find_generated(model: &Model, facts: &ModelFacts) -> Option<PathBuf> {
    let has_origin = model.hf.is_some() || model.url.is_some() || model.path.is_some();
    let output = &model.convert.as_ref().filter(|_| !has_origin)?.output;
    let is_same = |dir: &PathBuf| {
        let names = files::list(dir).unwrap_or_default();
        let bytes = names.iter().filter_map(|it| dir.join(it).metadata().ok()).map(|it| it.len());
        let sum =
            |it: &PathBuf| Some((it.to_str()?.to_owned(), digest::of_file(&dir.join(it)).ok()?));
        let has_digest = |sums: BTreeMap<String, String>| {
            let of_all = digest::of_json(&Vec::from_iter(&sums));
            *sums.get(output).unwrap_or(&of_all) == facts.sha256
        };
        bytes.sum::<u64>() == facts.bytes && has_digest(names.iter().filter_map(sum).collect())
    };
    let entries = std::fs::read_dir(files::cache_dir().join("models")).ok()?.flatten();
    let mut dirs = entries.map(|it| it.path()).filter(|it| it.join(output).exists());
    dirs.find(is_same).map(|dir| dir.join(output))
}

/// Makes a model outside the cache, for a search that makes hundreds and needs each only briefly.
pub async fn make_in(
    jobs: &JobRunner,
    plan: &Plan,
    model: &Model,
    dir: &Path,
) -> Result<ModelFiles> {
    let path = convert_into(jobs, plan, model, dir).await?;
    let mut made = on_disk(&path)?;
    made.facts.origin = model.to_string();
    Ok(made)
}

async fn convert_into(jobs: &JobRunner, plan: &Plan, model: &Model, dir: &Path) -> Result<PathBuf> {
    let convert = model.convert.as_ref().context("the model has no `convert`")?;
    let input = original(jobs, model).await?;
    let tools = tools::obtain(jobs, plan, &convert.tools.clone().unwrap_or_default(), None).await?;
    jobs.progress.activity(format!("making {}", convert.output));
    let (scratch, output) = (cache::scratch(dir)?, dir.join(&convert.output));
    let values = Values::default()
        .with("input", input.as_ref().map(|input| input.path.clone()).unwrap_or_default())
        .with("output", &output)
        .with("tools", &tools.dir)
        .with("jobs", super::parallelism());
    let commands = values.fill_all(&model.commands())?;
    let job = Job { commands, cwd: scratch.0.clone(), ..Job::default() };
    jobs.run(&job.with("PYTHONPATH", tools.dir.join("pip")).with("PYTHONDONTWRITEBYTECODE", "1"))
        .await?;
    ensure!(output.exists(), "`convert` did not write {}", convert.output);
    Ok(output)
}

async fn original(jobs: &JobRunner, model: &Model) -> Result<Option<ModelFiles>> {
    if let Some(named) = model.url.as_deref().and_then(hub::model_at) {
        let model = Model { sha256: model.sha256.clone(), convert: model.convert.clone(), ..named };
        return from_hub(&jobs.progress, model.hf.as_deref().unwrap_or_default(), &model)
            .await
            .map(Some);
    }
    if let Some(url) = &model.url {
        let (name, parts) = (files::name_in_url(url), parts_of(url));
        let sha256 =
            model.sha256.as_deref().filter(|_| model.convert.is_none() && parts.len() == 1);
        let key = digest::of_json(&(&parts, sha256));
        let fetch = async |dir: &Path| {
            for url in &parts {
                let to = dir.join(files::name_in_url(url));
                download::to_file(&jobs.progress, Download { url, sha256, bearer: None }, &to)
                    .await?;
            }
            Ok(())
        };
        return Ok(Some(ModelFiles::cached(
            cache::entry(&jobs.progress, "models", &key, fetch).await?,
            Some(name),
        )));
    }
    if let Some(repository) = &model.hf {
        return from_hub(&jobs.progress, repository, model).await.map(Some);
    }
    model.path.as_deref().map(on_disk).transpose()
}

fn on_disk(path: &Path) -> Result<ModelFiles> {
    let (mut sums, mut bytes) = (Vec::new(), 0);
    if path.is_dir() {
        for name in files::list(path)?.into_iter().filter(|name| path.join(name).is_file()) {
            bytes += path.join(&name).metadata()?.len();
            sums.push((
                name.to_string_lossy().into_owned(),
                cache::remembered_digest(&path.join(name))?,
            ));
        }
        return Ok(ModelFiles::of_parts(path, &[digest::of_json(&sums)], bytes));
    }
    let digest = |part: &PathBuf| {
        let unreadable = || format!("can't read the model {}", part.display());
        bytes += part.metadata().with_context(unreadable)?.len();
        anyhow::Ok(cache::remembered_digest(part)?)
    };
    let sums = paths_of_parts(path).iter().map(digest).collect::<Result<Vec<_>>>()?;
    Ok(ModelFiles::of_parts(path, &sums, bytes))
}

async fn from_hub(progress: &Progress, repository: &str, model: &Model) -> Result<ModelFiles> {
    let snapshot = Snapshot::of(progress, repository, model).await?;
    let names = snapshot.files_of(model)?;
    let is_one_file = model.file.is_some() || model.quant.is_some();
    let own_sum = model
        .sha256
        .as_ref()
        .filter(|_| is_one_file && names.len() == 1 && model.convert.is_none());
    let key = digest::of_json(&(
        repository,
        snapshot.commit.as_ref().or(model.rev.as_ref()),
        &names,
        &model.files,
        own_sum,
    ));
    let fetch = async |dir: &Path| {
        for name in &names {
            let sha256 = model.files.get(name).and_then(Option::as_ref).or(own_sum);
            snapshot.fetch(progress, name, sha256.map(String::as_str), &dir.join(name)).await?;
        }
        Ok(())
    };
    let entry = cache::entry(progress, "models", &key, fetch).await?;
    let mut found =
        ModelFiles::cached(entry, names.first().filter(|_| is_one_file).map(String::as_str));
    (found.facts.commit, found.facts.files) = (snapshot.commit, names);
    Ok(found)
}
