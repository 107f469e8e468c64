//! The folders that builds of one recipe share, so that a patch recompiles only what it touches.
//!
//! The build tool goes by file times. So a file gets a new time exactly when its content changes,
//! and that time is later than anything that an earlier build wrote.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use reprolab_core::progress::Progress;
use reprolab_core::util::{digest, files};

use super::cache;
use crate::runtime::lease;

pub struct Workspace {
    pub source: PathBuf,
    pub build: PathBuf,
    /// Exists from the first change until the build's commands have ended.
    busy_mark: PathBuf,
    ended_mark: PathBuf,
    _lock: File,
}

pub async fn open(progress: &Progress, key: &str) -> Result<Workspace> {
    let dir = files::cache_dir().join("workspaces").join(digest::short(key));
    let workspace = Workspace {
        _lock: cache::lock(progress, &dir).await?,
        source: dir.join("source"),
        build: dir.join("build"),
        busy_mark: dir.join("busy"),
        ended_mark: dir.join("ended"),
    };
    if workspace.busy_mark.exists() {
        lease::reap().await;
        // Ninja logs a command only when it has ended. Other tools may take half an object for
        // whole.
        if !workspace.build.join(".ninja_log").exists() {
            files::remove(&workspace.build)?;
        }
    }
    fs::create_dir_all(&workspace.source)?;
    fs::create_dir_all(&workspace.build)?;
    Ok(workspace)
}

impl Workspace {
    /// Makes the source folder equal to `tree`, moving files out of it.
    pub async fn adopt(&self, tree: &Path) -> Result<()> {
        let now = self.time_after_last_build().await?;
        let wanted = files::list(tree)?;
        let kept: HashSet<&PathBuf> = wanted.iter().collect();
        for name in files::list(&self.source)?.iter().filter(|name| !kept.contains(name)) {
            files::remove(&self.source.join(name))?;
            for folder in name.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
                fs::remove_dir(self.source.join(folder)).ok();
            }
        }
        for name in &wanted {
            let (from, to) = (tree.join(name), self.source.join(name));
            if !same(&from, &to) {
                files::remove(&to)?;
                fs::create_dir_all(to.parent().unwrap_or(&self.source))?;
                if from.is_symlink() {
                    // A link has its target's time, which says nothing of the link.
                    files::recreate_dir(&self.build)?;
                } else {
                    File::open(&from)?.set_modified(now)?;
                }
                fs::rename(&from, &to)?;
            }
        }
        Ok(())
    }

    /// By the file system's clock, which may be coarse, or another machine's.
    async fn time_after_last_build(&self) -> Result<SystemTime> {
        let modified =
            |mark: &Path| fs::metadata(mark).and_then(|metadata| metadata.modified()).ok();
        let last = modified(&self.ended_mark).max(modified(&self.busy_mark));
        for _ in 0..150 {
            fs::write(&self.busy_mark, "busy")?;
            if let Some(now) = modified(&self.busy_mark).filter(|now| Some(*now) > last) {
                return Ok(now);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        // The clock was set back, so no time in the build folder means anything.
        files::recreate_dir(&self.build)?;
        files::recreate_dir(&self.source)?;
        Ok(SystemTime::now())
    }

    /// The build's commands have ended by themselves, well or not.
    pub fn release(&self) -> Result<()> {
        fs::write(&self.ended_mark, "ended")?;
        Ok(fs::remove_file(&self.busy_mark)?)
    }
}

fn same(a: &Path, b: &Path) -> bool {
    let (Ok(first), Ok(second)) = (fs::symlink_metadata(a), fs::symlink_metadata(b)) else {
        return false;
    };
    if first.is_symlink() || second.is_symlink() {
        return fs::read_link(a).ok() == fs::read_link(b).ok();
    }
    first.len() == second.len()
        && (first.permissions().mode() ^ second.permissions().mode()) & 0o100 == 0
        && fs::read(a).is_ok_and(|bytes| fs::read(b).is_ok_and(|other| bytes == other))
}
