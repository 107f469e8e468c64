//! Entries of the cache.
//!
//! An entry is a folder with a manifest beside it. The manifest is written last, under a lock, so
//! an entry without one was interrupted; one whose files don't match it is damaged. Both are made
//! again.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use reprolab_core::progress::Progress;
use reprolab_core::util::locks::{making_lock, manifest_file, open_lock, use_lock};
use reprolab_core::util::{digest, files};
use serde::{Deserialize, Serialize};

use crate::runtime::lease;

/// A finished entry. While it is held, it is not pruned.
pub struct Entry {
    pub dir: PathBuf,
    /// Whether it was there already.
    pub cached: bool,
    manifest: Manifest,
    _in_use: File,
}

#[derive(Default, Deserialize, Serialize)]
struct Manifest {
    files: BTreeMap<String, Stamp>,
}

#[derive(Deserialize, Serialize)]
struct Stamp {
    bytes: u64,
    modified: (i64, i64),
    mode: u32,
    sha256: String,
}

impl Stamp {
    fn of(path: &Path) -> std::io::Result<Self> {
        let metadata = fs::symlink_metadata(path)?;
        let sha256 = match fs::read_link(path) {
            Ok(target) => digest::of_bytes(target.as_os_str().as_encoded_bytes()),
            Err(_) => digest::of_file(path)?,
        };
        Ok(Self {
            bytes: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            mode: metadata.mode(),
            sha256,
        })
    }

    /// Hashes only a file that was touched, so that a warm run doesn't read gigabytes.
    fn fits(&self, opened: &File, dir: &Path, name: &str) -> bool {
        fstatat(opened, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok_and(|now| {
            let has_same_content =
                || Self::of(&dir.join(name)).is_ok_and(|stamp| stamp.sha256 == self.sha256);
            now.st_size as u64 == self.bytes
                && now.st_mode & 0o100 == self.mode & 0o100
                && ((now.st_mtime, now.st_mtime_nsec) == self.modified || has_same_content())
        })
    }
}

impl Manifest {
    /// A file that is missing or changed. A conda environment has thousands, so threads share them.
    fn damaged_file(&self, dir: &Path) -> Option<&str> {
        // Hosts behind a TLS proxy add its certificate to each of these that they find.
        let is_trust_store = |name: &str| name.ends_with("/cacert.pem");
        let files: Vec<_> = self.files.iter().filter(|(name, _)| !is_trust_store(name)).collect();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let share = files.len().div_ceil(cores).max(1000);
        std::thread::scope(|scope| {
            let searches = files.chunks(share).map(|files| {
                scope.spawn(move || {
                    let opened = File::open(dir);
                    let fits = |name: &str, stamp: &Stamp| {
                        opened.as_ref().is_ok_and(|opened| stamp.fits(opened, dir, name))
                    };
                    files.iter().find(|(name, stamp)| !fits(name, stamp)).map(|(name, _)| &name[..])
                })
            });
            let searches: Vec<_> = searches.collect();
            searches.into_iter().find_map(|search| search.join().expect("a search can't panic"))
        })
    }
}

impl Entry {
    pub fn digest(&self) -> String {
        digest::of_json(
            &self
                .manifest
                .files
                .iter()
                .map(|(name, stamp)| (name, &stamp.sha256))
                .collect::<Vec<_>>(),
        )
    }

    pub fn digest_of(&self, name: &str) -> Option<&str> {
        self.manifest.files.get(name).map(|stamp| stamp.sha256.as_str())
    }

    pub fn bytes(&self) -> u64 {
        self.manifest.files.values().map(|stamp| stamp.bytes).sum()
    }
}

/// Takes the lock on a folder of the cache, and marks the folder as used now.
pub async fn lock(progress: &Progress, dir: &Path) -> Result<File> {
    let unwritable = || {
        format!(
            "can't write to the cache {} (REPROLAB_CACHE chooses another place)",
            files::cache_dir().display()
        )
    };
    let file = open_lock(&making_lock(dir)).with_context(unwritable)?;
    let mut told = false;
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(error).with_context(unwritable),
            Err(TryLockError::WouldBlock) if std::mem::replace(&mut told, true) => {}
            Err(TryLockError::WouldBlock) => {
                progress.activity("waiting for another run that is using the same cache entry")
            }
        }
        let pause = async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            Ok(())
        };
        progress.unless_stopped(pause).await?;
    }
    open_lock(&use_lock(dir))?.set_modified(SystemTime::now()).ok();
    Ok(file)
}

/// The entry for `key`. If it is missing or damaged, `make` fills its empty folder.
pub async fn entry(
    progress: &Progress,
    kind: &str,
    key: &str,
    make: impl AsyncFnOnce(&Path) -> Result<()>,
) -> Result<Entry> {
    let dir = files::cache_dir().join(kind).join(digest::short(key));
    tracing::debug!(?dir, "cache entry");
    let _making = lock(progress, &dir).await?;
    let in_use = open_lock(&use_lock(&dir))?;
    in_use.lock_shared()?;
    let stored = fs::read(manifest_file(&dir))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Manifest>(&bytes).ok());
    if let Some(manifest) = stored {
        match manifest.damaged_file(&dir) {
            None if dir.is_dir() => {
                return Ok(Entry { dir, cached: true, manifest, _in_use: in_use });
            }
            None => {}
            Some(name) => {
                progress.note(format!("{name} in the cache is damaged, and is made again"))
            }
        }
    }
    if dir.exists() {
        lease::reap().await;
    }
    files::remove(&manifest_file(&dir))?;
    files::recreate_dir(&dir).with_context(|| format!("can't make {}", dir.display()))?;
    if let Err(error) = make(&dir).await {
        files::remove(&dir).ok();
        return Err(error);
    }
    let mut manifest = Manifest::default();
    for name in files::list(&dir)? {
        if let Some(text) = name.to_str() {
            manifest.files.insert(text.to_owned(), Stamp::of(&dir.join(&name))?);
        }
    }
    files::write_atomically(&manifest_file(&dir), &serde_json::to_vec(&manifest)?)
        .with_context(|| format!("can't write to the cache {}", files::cache_dir().display()))?;
    Ok(Entry { dir, cached: false, manifest, _in_use: in_use })
}

/// The digest of a file outside the cache, remembered for as long as the file is untouched.
pub fn remembered_digest(path: &Path) -> Result<String> {
    let metadata = fs::metadata(path)?;
    let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(metadata.ctime().max(0) as u64);
    let identity =
        (metadata.dev(), metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    let memo = files::cache_dir()
        .join("digests")
        .join(digest::of_json(&(path.to_string_lossy(), identity)));
    if let Some(sum) = fs::read_to_string(&memo).ok().filter(|sum| sum.len() == 64) {
        return Ok(sum);
    }
    let sum = digest::of_file(path)?;
    // A file that changed just now could change again within the same tick of the clock.
    if changed.elapsed().is_ok_and(|age| age > Duration::from_secs(2)) {
        fs::create_dir_all(files::cache_dir().join("digests"))?;
        files::write_atomically(&memo, sum.as_bytes())?;
    }
    Ok(sum)
}

/// A scratch folder beside the entry that is being made. The entry's lock covers it.
pub fn scratch(entry_dir: &Path) -> Result<Scratch> {
    let dir = entry_dir.with_extension("scratch");
    files::recreate_dir(&dir)?;
    Ok(Scratch(dir))
}

pub struct Scratch(pub PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        files::remove(&self.0).ok();
    }
}
