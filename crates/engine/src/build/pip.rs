//! pip: running it, and finding a source distribution in the index that it is set to use.

use std::path::Path;

use anyhow::{Context, Result, bail};
use regex::Regex;
use reprolab_core::error::LabError;
use reprolab_core::util::files;
use reqwest::Url;

use super::jobs::HOST;
use super::{JobRunner, download};
use crate::runtime::Job;

/// Installs into `pip` below `dir`.
pub async fn install(jobs: &JobRunner, packages: &[String], dir: &Path) -> Result<()> {
    jobs.progress.activity(format!("installing {}", packages.join(" ")));
    let target = dir.join("pip").to_string_lossy().into_owned();
    let mut args = vec!["install", "--quiet", "--target", &target];
    args.extend(packages.iter().map(String::as_str));
    run(jobs, &args).await.map(drop)
}

async fn run(jobs: &JobRunner, args: &[&str]) -> Result<String> {
    let job = Job::of(["python3", "-m", "pip"].iter().chain(args))
        .with("COLUMNS", "1000")
        .with("PIP_USER", "0")
        .with("PIP_REQUIRE_VIRTUALENV", "0");
    let output = jobs.run(&job).await;
    let import = Job::of(["python3", "-c", "import pip"]);
    if output.is_err() && jobs.attempt_in(HOST, &import).await?.failure.is_some() {
        bail!(LabError::new("python3 has no pip", "install it, as with `apt install python3-pip`"));
    }
    output
}

/// `pip download` would find it too, but it runs the package's build backend to read its metadata.
/// Returns the archive's address, and its SHA-256 if the index gives one.
pub async fn find_sdist(jobs: &JobRunner, requirement: &str) -> Result<(String, Option<String>)> {
    let (name, version) =
        requirement.split_once("==").context("a `pypi` source is name==version")?;
    let normal = |name: &str| name.trim().to_lowercase().replace(['_', '.'], "-");
    let page = format!("{}/{}/", pip_index(jobs,).await?.trim_end_matches('/'), normal(name));
    let fetch = async {
        let response = download::get(&page, None).await?;
        Ok((response.url().clone(), response.text().await?))
    };
    let (base, html): (Url, _) = jobs
        .progress
        .unless_stopped(fetch)
        .await
        .with_context(|| format!("can't look up {name} in pip's index"))?;
    let wanted = normal(&format!("{}-{}", name.trim(), version.trim()));
    let links = Regex::new(r#"href=["']([^"']+)["']"#).expect("valid");
    let is_wanted = |url: &Url| {
        let file = files::name_in_url(url.as_str());
        let stem = file.strip_suffix(".tar.gz").or(file.strip_suffix(".zip"));
        stem.is_some_and(|stem| normal(stem) == wanted)
    };
    let mut urls = links
        .captures_iter(&html)
        .filter_map(|link| base.join(&link[1].replace("&amp;", "&")).ok());
    let url = urls.find(is_wanted).ok_or_else(|| {
        let problem = format!("{requirement} has no source distribution");
        LabError::new(problem, format!("`pip index versions {name}` lists the versions"))
    })?;
    let sha256 =
        url.fragment().and_then(|fragment| fragment.strip_prefix("sha256=")).map(str::to_owned);
    Ok((url.into(), sha256))
}

async fn pip_index(jobs: &JobRunner) -> Result<String> {
    if let Ok(index) = std::env::var("PIP_INDEX_URL") {
        return Ok(index);
    }
    // The help shows the index in force, but with its password masked.
    let shown = Regex::new(r"(?s)--index-url <url>.*?\(default:?\s+(\S+?)\)").expect("valid");
    let help = run(jobs, &["download", "--help"]).await?;
    let index = shown
        .captures(&help)
        .context(LabError::new("pip doesn't say which index it uses", "set PIP_INDEX_URL"))?;
    if !index[1].contains("****") {
        return Ok(index[1].to_owned());
    }
    // Not through `run`, which would write the password to the log.
    let output = std::process::Command::new("python3")
        .args(["-m", "pip", "config", "get", "global.index-url"])
        .output()?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
