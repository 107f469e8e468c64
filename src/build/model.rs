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
use crate::scenario::model::Convert;
use crate::scenario::{Model, Plan, Values};
use crate::util::{digest, files};

pub struct ModelFiles {
    /// A file or a folder.
    pub path: PathBuf,
    pub facts: ModelFacts,
    _entry: Option<cache::Entry>,
}

impl ModelFiles {
    fn cached(entry: cache::Entry, file: Option<&str>) -> Self {
        let sha256 = file
            .and_then(|name| entry.digest_of(name))
            .map_or_else(|| entry.digest(), str::to_owned);
        let path = file.map_or(entry.dir.clone(), |name| entry.dir.join(name));
        Self {
            path,
            facts: ModelFacts { origin: String::new(), sha256, bytes: entry.bytes() },
            _entry: Some(entry),
        }
    }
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
        actual.eq_ignore_ascii_case(expected),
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
    let sha256 = model.sha256.as_deref().filter(|_| model.convert.is_none());
    let key =
        digest::of_json(&(&model.hf, &model.rev, &model.file, &model.files, &model.url, sha256));
    if let Some(url) = &model.url {
        let name = download::file_name(url);
        let fetch = async |dir: &Path| {
            download::to_file(
                &jobs.progress,
                Download { url, sha256, bearer: None },
                &dir.join(name),
            )
            .await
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
    let metadata =
        path.metadata().with_context(|| format!("can't read the model {}", path.display()))?;
    let (sha256, bytes) = if metadata.is_dir() {
        let (mut sums, mut bytes) = (Vec::new(), 0);
        for name in files::list(path)?.into_iter().filter(|name| path.join(name).is_file()) {
            bytes += path.join(&name).metadata()?.len();
            sums.push((
                name.to_string_lossy().into_owned(),
                cache::remembered_digest(&path.join(name))?,
            ));
        }
        (digest::of_json(&sums), bytes)
    } else {
        (cache::remembered_digest(path)?, metadata.len())
    };
    Ok(ModelFiles {
        path: path.to_owned(),
        facts: ModelFacts { origin: String::new(), sha256, bytes },
        _entry: None,
    })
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
        Some(file) => IndexMap::from([(file.clone(), sha256.map(str::to_owned))]),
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
