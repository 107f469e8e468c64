//! The files beside a folder of the cache, by which runs and `clean` keep out of each other's way.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// The lock that makers of `dir` hold alone.
pub fn making_lock(dir: &Path) -> PathBuf {
    dir.with_extension("lock")
}

/// The lock that users of `dir` share. Its time is when the entry was last used.
pub fn use_lock(dir: &Path) -> PathBuf {
    dir.with_extension("used")
}

pub fn manifest_file(dir: &Path) -> PathBuf {
    dir.with_extension("json")
}

pub fn open_lock(path: &Path) -> std::io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::options().create(true).append(true).read(true).open(path)
}
