//! Git sources. A remote repository is fetched into the cache; a local one is only read.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::scenario::source::Revision;
use reprolab_core::util::digest;
use reprolab_core::util::files;

use super::jobs::HOST;
use super::{JobRunner, cache};
use crate::runtime::Job;

#[derive(Debug, thiserror::Error)]
#[error("{url} has no commit `{rev}`\nhint: `rev` is a commit, a tag or a branch")]
pub struct UnknownCommit {
    url: String,
    rev: String,
}

/// A git command that ignores any repository around it, and never asks for a password.
pub fn command<'a>(cwd: &Path, args: impl IntoIterator<Item = &'a str>) -> Job {
    let argv =
        ["git", "-c", "core.autocrlf=false", "-c", "core.fsmonitor=false", "-c", "gc.auto=0"]
            .into_iter()
            .chain(args);
    Job::of(argv)
        .within(cwd)
        .with("GIT_TERMINAL_PROMPT", "0")
        .with("GIT_OPTIONAL_LOCKS", "0")
        .with("LC_ALL", "C")
}

/// The folder of a repository that has the source's commit, and that commit's full id.
pub async fn resolve_commit(
    jobs: &JobRunner,
    url: &str,
    revision: &Revision,
) -> Result<(PathBuf, String)> {
    let rev = revision.git_name();
    let unknown = || UnknownCommit { url: url.into(), rev: rev.clone() };
    if Path::new(url).is_dir() {
        let commit = commit_in(jobs, Path::new(url), &rev).await.with_context(unknown)?;
        return Ok((url.into(), commit));
    }

    let mirror = mirror_of(url);
    let _lock = cache::lock(&jobs.progress, &mirror).await?;
    std::fs::create_dir_all(&mirror)?;
    jobs.run(&command(&mirror, ["init", "--quiet", "--bare"])).await?;
    // A branch, a tag or a pull request may have moved, and a commit can't have.
    let is_id = rev.len() >= 7 && rev.chars().all(|c| c.is_ascii_hexdigit());
    if is_id
        && let Some(commit) =
            commit_in(jobs, &mirror, &rev).await.filter(|commit| commit.starts_with(&rev))
    {
        return Ok((mirror, commit));
    }
    jobs.progress.activity(format!("fetching {url}"));
    let mut specs =
        vec!["+refs/heads/*:refs/heads/*".to_owned(), "+refs/tags/*:refs/tags/*".to_owned()];
    let local = if rev == "HEAD" { "refs/remote-head" } else { &rev };
    if rev == "HEAD" || matches!(revision, Revision::PullRequest(_)) {
        specs.push(format!("+{rev}:{local}"));
    }
    let fetch = ["fetch", "--quiet", "--prune", "--update-head-ok", "--", url]
        .into_iter()
        .chain(specs.iter().map(String::as_str));
    jobs.run(&command(&mirror, fetch)).await.with_context(|| format!("can't fetch {url}"))?;
    if is_id && commit_in(jobs, &mirror, local).await.is_none() {
        // A commit that no branch reaches, as of a pull request.
        jobs.run(&command(&mirror, ["fetch", "--quiet", "--", url, &rev]))
            .await
            .with_context(unknown)?;
    }
    let commit = commit_in(jobs, &mirror, local).await.with_context(unknown)?;
    Ok((mirror, commit))
}

pub fn mirror_of(url: &str) -> PathBuf {
    files::cache_dir().join("git").join(digest::short(&digest::of_bytes(url)))
}

async fn commit_in(jobs: &JobRunner, repository: &Path, rev: &str) -> Option<String> {
    jobs.run(&command(
        repository,
        ["rev-parse", "--quiet", "--verify", &format!("{rev}^{{commit}}")],
    ))
    .await
    .ok()
}

/// Writes a commit's files to `to`, with those of its submodules.
pub async fn export_commit(
    jobs: &JobRunner,
    repository: &Path,
    url: &str,
    commit: &str,
    to: &Path,
) -> Result<()> {
    let (from, into) = (repository.to_string_lossy(), to.to_string_lossy());
    jobs.run(&command(
        Path::new("/"),
        ["clone", "--quiet", "--shared", "--no-checkout", "--", &from, &into],
    ))
    .await?;
    jobs.run(&command(to, ["checkout", "--quiet", "--detach", commit])).await?;
    if to.join(".gitmodules").metadata().is_ok_and(|modules| modules.len() > 0) {
        // Relative submodule addresses resolve against the origin.
        jobs.run(&command(to, ["remote", "set-url", "origin", url])).await?;
        jobs.run(&command(to, ["submodule", "update", "--quiet", "--init", "--recursive"])).await?;
    }
    Ok(())
}

/// The files of a folder: in a checkout, those that git tracks or would track.
pub async fn working_files(jobs: &JobRunner, dir: &Path) -> Result<Vec<PathBuf>> {
    use std::os::unix::ffi::OsStrExt;
    let git = |args: &'static [&'static str]| async move {
        let job = command(dir, args.iter().copied());
        jobs.run_in(HOST, &job).await.ok()
    };
    let in_checkout = dir.ancestors().any(|folder| folder.join(".git").exists())
        && git(&["check-ignore", "--quiet", "."]).await.is_none();
    let listed = if in_checkout {
        git(&["ls-files", "-z", "--cached", "--others", "--exclude-standard"]).await
    } else {
        None
    };
    let Some(listed) = listed else { return Ok(files::list(dir)?) };
    let mut names = Vec::new();
    for name in listed.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let name = Path::new(std::ffi::OsStr::from_bytes(name));
        match std::fs::symlink_metadata(dir.join(name)) {
            Ok(metadata) if metadata.is_dir() => {
                if dir.join(name).join(".git").exists() {
                    let nested = Box::pin(working_files(jobs, &dir.join(name))).await?;
                    names.extend(nested.iter().map(|inner| name.join(inner)));
                }
            }
            Ok(_) => names.push(name.to_owned()),
            // Deleted, and not yet committed.
            Err(_) => {}
        }
    }
    names.sort();
    names.dedup();
    Ok(names)
}
