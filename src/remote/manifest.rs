//! Files that travel, listed by digest, so that only what the target lacks is sent.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize)]
pub struct FileManifest {
    /// The folder that the files are in, on the client.
    pub root: PathBuf,
    /// The file in it that the plan names. None for the whole folder.
    pub named: Option<PathBuf>,
    pub files: Vec<Item>,
    /// Each with where it leads.
    pub links: Vec<(PathBuf, PathBuf)>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Item {
    pub name: PathBuf,
    pub sha256: String,
    pub bytes: u64,
    pub executable: bool,
}

impl FileManifest {
    /// Lists `names`, following any that is a link.
    pub fn of(
        root: &Path,
        names: Vec<PathBuf>,
        digest: impl Fn(&Path) -> Result<String>,
    ) -> Result<Self> {
        let item = |name: PathBuf| {
            let path = root.join(&name);
            let read = || {
                path.to_str().context("its name is not UTF-8")?;
                let metadata = fs::metadata(&path)?;
                let executable = metadata.permissions().mode() & 0o100 != 0;
                anyhow::Ok(Item { name, sha256: digest(&path)?, bytes: metadata.len(), executable })
            };
            read().with_context(|| format!("can't send {}", path.display()))
        };
        let files = names.into_iter().map(item).collect::<Result<_>>()?;
        Ok(Self { root: root.to_owned(), named: None, files, links: Vec::new() })
    }

    /// What the plan should name, when the files are in `folder`.
    pub fn path_in(&self, folder: &Path) -> PathBuf {
        self.named.as_ref().map_or_else(|| folder.to_owned(), |name| folder.join(name))
    }
}
