//! Source trees: what they are, and a copy to patch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::download::{Download, file_name};
use super::{Builder, cache};
use crate::scenario::Source;
use crate::util::{digest, files};

pub struct Tree {
    /// A commit, or the SHA-256 of the archive or of the files.
    pub digest: String,
    origin: Origin,
}

enum Origin {
    Commit {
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

impl Builder<'_> {
    pub async fn identify(&self, source: &Source) -> Result<Tree> {
        if let Some(url) = &source.git {
            let _in_use = cache::open_lock(&cache::use_lock(&self.mirror_of(url)))?;
            _in_use.lock_shared()?;
            let (repository, digest) = self.resolve_commit(source).await?;
            return Ok(Tree { digest, origin: Origin::Commit { repository, _in_use } });
        }
        if let Some(path) = &source.path {
            let root = path.join(source.subdir.as_deref().unwrap_or_default());
            ensure!(root.is_dir(), "there is no folder {}", root.display());
            // A tree that was sent here, or that the tool ships, is whole as it is.
            if root.starts_with(&self.cache) {
                let names = files::list(&root)?;
                let digest = digest::of_tree(&root, &names)?;
                return Ok(Tree { digest, origin: Origin::Folder { root, names } });
            }
            let mut names = self.working_files(&root).await?;
            // Runs and the cache may lie inside the source, and are no part of it.
            let runs: Vec<_> = names
                .iter()
                .filter(|name| name.ends_with("run.json"))
                .filter_map(|name| Some(name.parent()?.to_owned()))
                .collect();
            let runs: Vec<_> = runs
                .into_iter()
                .filter(|dir| crate::record::Record::open(&root.join(dir)).is_ok())
                .collect();
            names.retain(|name| {
                !root.join(name).starts_with(&self.cache)
                    && !runs.iter().any(|run| name.starts_with(run))
            });
            return Ok(Tree {
                digest: digest::of_tree(&root, &names)?,
                origin: Origin::Folder { root, names },
            });
        }
        let digest = match &source.sha256 {
            Some(sum) => sum.to_lowercase(),
            None => std::fs::read_to_string(self.archive(source).await?.dir.join("sha256"))?,
        };
        Ok(Tree { digest, origin: Origin::Archive })
    }

    /// Writes the unpatched tree to `to`, which must not exist.
    pub async fn copy_tree(&self, source: &Source, tree: &Tree, to: &Path) -> Result<()> {
        match &tree.origin {
            Origin::Archive => files::copy_tree(&self.archive(source).await?.dir.join("tree"), to)?,
            Origin::Folder { root, names } => {
                std::fs::create_dir_all(to)?;
                names.iter().try_for_each(|name| files::copy(&root.join(name), &to.join(name)))?;
                ensure!(
                    digest::of_tree(to, names)? == tree.digest,
                    "{} changed while it was being read\nhint: run again",
                    root.display()
                );
            }
            Origin::Commit { repository, .. } => {
                let checkout = to.with_extension("checkout");
                self.export_commit(
                    repository,
                    source.git.as_deref().unwrap_or_default(),
                    &tree.digest,
                    &checkout,
                )
                .await?;
                files::remove(&checkout.join(".git"))?;
                let subdir = source.subdir.as_deref().unwrap_or_default();
                std::fs::rename(checkout.join(subdir), to)
                    .with_context(|| format!("the commit has no folder `{subdir}`"))?;
            }
        }
        Ok(())
    }

    async fn archive(&self, source: &Source) -> Result<cache::Entry> {
        let key =
            digest::of_json(&(source.sha256.as_ref().or(source.pypi.as_ref()), &source.subdir));
        self.entry("sources", &key, async |dir| {
            let (url, listed) = match &source.pypi {
                Some(requirement) => self.find_sdist(requirement).await?,
                None => (source.url.clone().context("the source has no archive")?, None),
            };
            let scratch = self.scratch(dir)?;
            let file = scratch.0.join("archive");
            let sha256 = source.sha256.as_deref().or(listed.as_deref());
            self.download(Download { url: &url, sha256, bearer: None }, &file).await?;
            self.progress.activity(format!("unpacking {}", file_name(&url)));
            std::fs::write(dir.join("sha256"), digest::of_file(&file)?)?;
            self.unpack(&file, source.subdir.as_deref(), &dir.join("tree")).await
        })
        .await
    }
}
