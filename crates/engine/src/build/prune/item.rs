//! What the cache holds, and its removal.
//!
//! An item is removed only while both of its locks are held alone, so never under a run. The lock
//! files stay: a run that waits on one that was unlinked would share it with nobody.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use reprolab_core::util::files;
use reprolab_core::util::locks::{making_lock, manifest_file, open_lock, use_lock};
use walkdir::WalkDir;

const KINDS: [&str; 6] = ["engines", "models", "sources", "tools", "workspaces", "git"];
const CONDA_PACKAGES: &str = "conda-packages";

/// Something that the tool can make again.
pub struct Item {
    pub kind: &'static str,
    pub dir: PathBuf,
    pub bytes: u64,
    pub unused_for: Duration,
}

/// While this is held, no run makes or uses the item.
pub struct Seized {
    _locks: [File; 2],
}

impl Item {
    pub fn new(kind: &'static str, dir: PathBuf, bytes: u64) -> Self {
        let used = fs::metadata(use_lock(&dir)).and_then(|metadata| metadata.modified());
        let unused_for = SystemTime::now().duration_since(used.unwrap_or(SystemTime::UNIX_EPOCH));
        Self { kind, dir, bytes, unused_for: unused_for.unwrap_or_default() }
    }

    /// None if a run is making or using it.
    pub fn seize(&self) -> io::Result<Option<Seized>> {
        let locks = [open_lock(&making_lock(&self.dir))?, open_lock(&use_lock(&self.dir))?];
        match locks.iter().try_for_each(File::try_lock) {
            Ok(()) => Ok(Some(Seized { _locks: locks })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn remove_files(&self, _: &Seized) -> io::Result<()> {
        let scratch = self.dir.with_extension("scratch");
        files::remove(&manifest_file(&self.dir))?;
        files::remove(&scratch)?;
        // Renamed first: half a workspace or half a repository would be taken for a whole one.
        if self.dir.exists() {
            fs::rename(&self.dir, &scratch)?;
        }
        files::remove(&scratch)
    }
}

/// Only what has the tool's lock file beside it, in case REPROLAB_CACHE names a folder in other
/// use.
pub fn folders_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|kind| kind == "used"))
        .map(|lock| lock.with_extension(""))
}

pub fn items(cache: &Path) -> Vec<Item> {
    let entries = KINDS
        .into_iter()
        .flat_map(|kind| folders_in(&cache.join(kind)).map(move |dir| (kind, dir)));
    let packages = folders_in(cache).filter(|dir| dir.ends_with(CONDA_PACKAGES));
    let item = |(kind, dir): (&'static str, PathBuf)| {
        let parts = [dir.clone(), dir.with_extension("scratch"), manifest_file(&dir)];
        let is_there = parts.iter().any(|part| part.exists());
        is_there.then(|| Item::new(kind, dir, parts.iter().map(|part| disk_use(part)).sum()))
    };
    entries.chain(packages.map(|dir| (CONDA_PACKAGES, dir))).filter_map(item).collect()
}

fn disk_use(path: &Path) -> u64 {
    let entries = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    entries
        .filter_map(|entry| fs::symlink_metadata(entry.path()).ok())
        .map(|metadata| metadata.blocks() * 512)
        .sum()
}
