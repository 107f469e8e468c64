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
    let packages = files::cache_dir().join("conda-packages");
    // Two installers in one package cache can see each other's half-unpacked files.
    let _lock = cache::lock(&jobs.progress, &packages).await?;
    let (target, failed) = (prefix.to_string_lossy(), || {
        format!("can't install {} from conda-forge", specs.join(" "))
    });
    let specs = specs.iter().map(String::as_str);
    let Some(program) =
        ["micromamba", "mamba", "conda"].into_iter().find(|name| files::which(name).is_some())
    else {
        let install = async |dir: &Path| pip::install(jobs, &[RATTLER_PACKAGE.into()], dir).await;
        let key = digest::of_bytes(RATTLER_PACKAGE);
        let library = cache::entry(&jobs.progress, "tools", &key, install).await?;
        let job = Job::of(
            ["python3", "-c", RATTLER, &target, &packages.to_string_lossy()]
                .map(str::to_owned)
                .into_iter()
                .chain(specs.map(str::to_owned)),
        );
        return jobs
            .run(&job.with("PYTHONPATH", library.dir.join("pip")))
            .await
            .map(drop)
            .with_context(failed);
    };
    std::fs::remove_dir(prefix)?;
    let mut create = vec![
        program, "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge",
        "--prefix", &target,
    ];
    // With hard links, damage to an entry would reach the package that it is made again from.
    create.push(if program == "conda" { "--copy" } else { "--always-copy" });
    let job = Job::of(create.into_iter().chain(specs))
        .with("CONDA_PKGS_DIRS", &packages)
        .with("CONDA_REGISTER_ENVS", "false");
    jobs.run(&job).await.map(drop).with_context(failed)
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
