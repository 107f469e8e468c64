//! conda-forge environments.

use std::path::Path;

use anyhow::{Context, Result};
use reprolab_core::util::{digest, files};

use super::{JobRunner, cache, pip};
use crate::runtime::Job;

/// Installs without any conda program, through the conda project's own Python library.
const RATTLER: &str = include_str!("conda_install.py");
const RATTLER_PACKAGE: &str = "py-rattler==0.30.0";

/// Fills the empty folder `prefix`.
pub async fn create(jobs: &JobRunner, prefix: &Path, specs: &[String]) -> Result<()> {
    jobs.progress.activity(format!("installing {}", specs.join(" ")));
    let failed = || format!("can't install {} from conda-forge", specs.join(" "));
    rattler(jobs, &prefix.to_string_lossy(), specs).await.map(drop).with_context(failed)
}

/// Those of a package that conda-forge has for this platform, the oldest first.
pub async fn versions(jobs: &JobRunner, name: &str) -> Result<Vec<String>> {
    let listed = rattler(jobs, "--versions", &[name.into()]).await?;
    Ok(listed.lines().filter_map(|it| it.strip_prefix("version ")).map(String::from).collect())
}

async fn rattler(jobs: &JobRunner, target: &str, specs: &[String]) -> Result<String> {
    let packages = files::cache_dir().join("conda-packages");
    // Two installers in one package cache can see each other's half-unpacked files.
    let _lock = cache::lock(&jobs.progress, &packages).await?;
    let install = async |dir: &Path| pip::install(jobs, &[RATTLER_PACKAGE.into()], dir).await;
    let key = digest::of_bytes(RATTLER_PACKAGE);
    let library = cache::entry(&jobs.progress, "tools", &key, install).await?;
    let command = ["python3", "-c", RATTLER, target, &packages.to_string_lossy()];
    let job = Job::of(command.into_iter().chain(specs.iter().map(String::as_str)));
    jobs.run(&job.with("PYTHONPATH", library.dir.join("pip"))).await
}

/// An environment's packages as `name=version=build`, each with the SHA-256 of its archive.
pub fn packages(prefix: &Path) -> Vec<(String, String)> {
    #[derive(serde::Deserialize)]
    struct Package {
        name: String,
        version: String,
        build: String,
        sha256: Option<String>,
    }
    let records = std::fs::read_dir(prefix.join("conda-meta")).into_iter().flatten().flatten();
    let mut packages: Vec<_> = records
        .filter_map(|record| serde_json::from_slice(&std::fs::read(record.path()).ok()?).ok())
        .map(|p: Package| {
            (format!("{}={}={}", p.name, p.version, p.build), p.sha256.unwrap_or_default())
        })
        .collect();
    packages.sort();
    packages
}
