//! Models: local, downloaded or converted.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use super::download::{self, Download};
use super::{JobRunner, cache, tools};
use crate::error::LabError;
use crate::progress::Progress;
use crate::record::ModelFacts;
use crate::runtime::Job;
use crate::scenario::model::{Convert, parts_of};
use crate::scenario::{Model, Plan, Values};
use crate::util::{digest, files};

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
            facts: ModelFacts { origin: String::new(), sha256, bytes },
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
    let key = plan.fingerprint(&(
        &model.hf, &model.rev, &model.file, &model.files, &model.url, local, convert,
    ));
    let entry = cache::entry(&jobs.progress, "models", &key, async |dir| {
        let input = original(jobs, model).await?;
        let tools =
            tools::obtain(jobs, plan, &convert.tools.clone().unwrap_or_default(), None).await?;
        jobs.progress.activity(format!("making {}", convert.output));
        let (scratch, output) = (cache::scratch(dir)?, dir.join(&convert.output));
        let values = Values::default()
            .with("input", input.as_ref().map(|input| input.path.clone()).unwrap_or_default())
            .with("output", &output)
            .with("tools", &tools.dir)
            .with("jobs", super::parallelism());
        let job = Job {
            commands: values.fill_all(&convert.run)?,
            cwd: scratch.0.clone(),
            ..Job::default()
        };
        jobs.run(
            &job.with("PYTHONPATH", tools.dir.join("pip")).with("PYTHONDONTWRITEBYTECODE", "1"),
        )
        .await?;
        ensure!(output.exists(), "`convert` did not write {}", convert.output);
        Ok(())
    })
    .await?;
    Ok(ModelFiles::cached(entry, Some(&convert.output)))
}

async fn original(jobs: &JobRunner, model: &Model) -> Result<Option<ModelFiles>> {
    let parts =
        model.file.as_ref().or(model.url.as_ref()).map(|first| parts_of(first)).unwrap_or_default();
    let sha256 = model.sha256.as_deref().filter(|_| model.convert.is_none() && parts.len() < 2);
    let mut key =
        digest::of_json(&(&model.hf, &model.rev, &model.file, &model.files, &model.url, sha256));
    if parts.len() > 1 {
        key = digest::of_json(&(key, &parts));
    }
    if let Some(url) = &model.url {
        let name = files::name_in_url(url);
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
        let fetch =
            async |dir: &Path| hugging_face(&jobs.progress, repository, model, sha256, dir).await;
        return Ok(Some(ModelFiles::cached(
            cache::entry(&jobs.progress, "models", &key, fetch).await?,
            model.file.as_deref(),
        )));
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

async fn hugging_face(
    progress: &Progress,
    repository: &str,
    model: &Model,
    sha256: Option<&str>,
    dir: &Path,
) -> Result<()> {
    let endpoint = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let (endpoint, token) = (endpoint.trim_end_matches('/'), std::env::var("HF_TOKEN").ok());
    let rev = model.rev.as_deref().unwrap_or("main").replace('/', "%2F");
    let wanted: IndexMap<String, Option<String>> = match &model.file {
        Some(file) => {
            parts_of(file).into_iter().map(|it| (it, sha256.map(str::to_owned))).collect()
        }
        None if !model.files.is_empty() => model.files.clone(),
        None => {
            let url = format!("{endpoint}/api/models/{repository}/revision/{rev}");
            let listed =
                progress.unless_stopped(weights_and_settings(&url, token.as_deref())).await;
            listed.with_context(|| format!("can't list the files of {repository}"))?
        }
    };
    for (name, sha256) in &wanted {
        let url = format!("{endpoint}/{repository}/resolve/{rev}/{name}");
        download::to_file(
            progress,
            Download { url: &url, sha256: sha256.as_deref(), bearer: token.as_deref() },
            &dir.join(name),
        )
        .await?;
    }
    Ok(())
}

async fn weights_and_settings(
    url: &str,
    token: Option<&str>,
) -> Result<IndexMap<String, Option<String>>> {
    let info: serde_json::Value =
        serde_json::from_slice(&download::get(url, token).await?.bytes().await?)?;
    let names = info["siblings"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|file| file["rfilename"].as_str());
    let needed = |name: &&str| {
        !name.contains('/')
            && [".safetensors", ".json", ".txt", ".model", ".jinja"]
                .iter()
                .any(|kind| name.ends_with(kind))
    };
    let wanted: IndexMap<_, _> = names.filter(needed).map(|name| (name.to_owned(), None)).collect();
    ensure!(
        wanted.keys().any(|name| name.ends_with(".safetensors")),
        LabError::new("it has no safetensors weights", "name the model's file with `file:`")
    );
    Ok(wanted)
}
