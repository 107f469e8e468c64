//! Source trees: what they are, and a copy to patch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use reprolab_core::error::LabError;
use reprolab_core::record::{RUN_FILE, Record};
use reprolab_core::scenario::Source;
use reprolab_core::util::{digest, files, locks};

use super::download::Download;
use super::{JobRunner, archive, cache, download, git, pip};
use crate::runtime::lease::Lease;

pub struct Tree {
    /// A commit, or the SHA-256 of the archive or of the files.
    pub digest: String,
    origin: Origin,
}

enum Origin {
    Commit {
        url: String,
        repository: PathBuf,
        /// Keeps the mirror from being pruned.
        _in_use: std::fs::File,
    },
    Folder {
        root: PathBuf,
        names: Vec<PathBuf>,
    },
    /// Not fetched until it is needed: its digest is known beforehand.
    Archive,
}

impl Tree {
    /// The folder in which git may know its history.
    pub fn repository(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Commit { repository: folder, .. } | Origin::Folder { root: folder, .. } => {
                Some(folder)
            }
            Origin::Archive => None,
        }
    }
}

pub async fn identify(jobs: &JobRunner, source: &Source) -> Result<Tree> {
    let digest = match source {
        Source::Git { url, revision, .. } => {
            let _in_use = locks::open_lock(&locks::use_lock(&git::mirror_of(url)))?;
            _in_use.lock_shared()?;
            let (repository, digest) = git::resolve_commit(jobs, url, revision).await?;
            return Ok(Tree {
                digest,
                origin: Origin::Commit { url: url.clone(), repository, _in_use },
            });
        }
        Source::Path { path, subdir } => {
            let root = path.join(subdir.as_deref().unwrap_or_default());
            let names = files_of_checkout(jobs, &root).await?;
            let digest = digest::of_tree(&root, &names)?;
            return Ok(Tree { digest, origin: Origin::Folder { root, names } });
        }
        Source::Archive { sha256, .. } | Source::Pypi { sha256: Some(sha256), .. } => {
            sha256.to_lowercase()
        }
        _ => std::fs::read_to_string(fetch_archive(jobs, source).await?.dir.join("sha256"))?,
    };
    Ok(Tree { digest, origin: Origin::Archive })
}

async fn files_of_checkout(jobs: &JobRunner, root: &Path) -> Result<Vec<PathBuf>> {
    ensure!(root.is_dir(), "there is no folder {}", root.display());
    let cache = files::cache_dir();
    // A tree that was sent here, or that the tool ships, is whole as it is.
    if root.starts_with(&cache) {
        return Ok(files::list(root)?);
    }
    let mut names = git::working_files(jobs, root).await?;
    // Runs and the cache may lie inside the source, and are no part of it.
    let indexes = names.iter().filter(|name| name.ends_with(RUN_FILE));
    let folders = indexes.filter_map(|name| name.parent().map(Path::to_owned));
    let runs: Vec<_> = folders.filter(|dir| Record::open(&root.join(dir)).is_ok()).collect();
    names.retain(|name| {
        !root.join(name).starts_with(&cache) && !runs.iter().any(|run| name.starts_with(run))
    });
    Ok(names)
}

/// Writes the unpatched tree to `to`, which must not exist.
pub async fn copy_tree(jobs: &JobRunner, source: &Source, tree: &Tree, to: &Path) -> Result<()> {
    match &tree.origin {
        Origin::Archive => {
            files::copy_tree(&fetch_archive(jobs, source).await?.dir.join("tree"), to)?
        }
        Origin::Folder { root, names } => {
            std::fs::create_dir_all(to)?;
            names.iter().try_for_each(|name| files::copy(&root.join(name), &to.join(name)))?;
            ensure!(
                digest::of_tree(to, names)? == tree.digest,
                LabError::new(
                    format!("{} changed while it was being read", root.display()),
                    "run again"
                )
            );
        }
        Origin::Commit { url, repository, .. } => {
            let checkout = to.with_extension("checkout");
            git::export_commit(jobs, repository, url, &tree.digest, &checkout).await?;
            files::remove(&checkout.join(".git"))?;
            let subdir = source.subdir().unwrap_or_default();
            std::fs::rename(checkout.join(subdir), to)
                .with_context(|| format!("the commit has no folder `{subdir}`"))?;
        }
    }
    Ok(())
}

async fn fetch_archive(jobs: &JobRunner, source: &Source) -> Result<cache::Entry> {
    let (name, sha256) = match source {
        Source::Archive { url, sha256, .. } => (url, Some(sha256)),
        Source::Pypi { requirement, sha256, .. } => (requirement, sha256.as_ref()),
        _ => bail!("{source} is no archive"),
    };
    let key = digest::of_json(&(sha256.unwrap_or(name), source.subdir()));
    cache::entry(&jobs.progress, "sources", &key, async |dir| {
        let (url, listed) = match source {
            Source::Pypi { .. } => pip::find_sdist(jobs, name).await?,
            _ => (name.clone(), None),
        };
        let scratch = cache::scratch(dir)?;
        let file = scratch.0.join("archive");
        let sha256 = sha256.or(listed.as_ref()).map(String::as_str);
        download::to_file(&jobs.progress, Download { url: &url, sha256, bearer: None }, &file)
            .await?;
        jobs.progress.activity(format!("unpacking {}", files::name_in_url(&url)));
        std::fs::write(dir.join("sha256"), digest::of_file(&file)?)?;
        archive::unpack(jobs, &file, source.subdir(), &dir.join("tree")).await
    })
    .await
}

/// The names and contents of the unpatched tree's files that fit a glob.
pub async fn read_matching(
    jobs: &JobRunner,
    source: &Source,
    pattern: &str,
) -> Result<Vec<(String, Vec<u8>)>> {
    let read = |root: &Path| {
        let pattern = format!("{}/{pattern}", glob::Pattern::escape(&root.to_string_lossy()));
        let named = |file: PathBuf| {
            Ok((
                file.file_name().unwrap_or_default().to_string_lossy().into(),
                std::fs::read(file)?,
            ))
        };
        glob::glob(&pattern)?.map(|file| named(file?)).collect()
    };
    match source {
        Source::Path { path, subdir } => read(&path.join(subdir.as_deref().unwrap_or_default())),
        Source::Git { .. } => {
            let (tree, mut lease) = (identify(jobs, source).await?, Lease::new()?);
            let copy = lease.folder()?.join("tree");
            let all = copy_tree(jobs, source, &tree, &copy).await.and_then(|()| read(&copy));
            lease.release().await.and(all)
        }
        _ => read(&fetch_archive(jobs, source).await?.dir.join("tree")),
    }
}
