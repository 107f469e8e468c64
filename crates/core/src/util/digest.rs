//! SHA-256 digests, in hex.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use serde::Serialize;

use super::files;

/// ring's, which is twice as fast as sha2's on a CPU without SHA instructions.
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes.as_ref());
    }

    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&SHA256, bytes.as_ref()))
}

pub fn of_json(value: &impl Serialize) -> String {
    of_bytes(serde_json::to_vec(value).expect("keys are plain data"))
}

pub fn of_file(path: &Path) -> io::Result<String> {
    of_reader(File::open(path)?)
}

pub fn of_reader(reader: impl io::Read) -> io::Result<String> {
    let mut hasher = Hasher::default();
    io::copy(&mut io::BufReader::with_capacity(1 << 16, reader), &mut hasher)?;
    Ok(hasher.finish())
}

/// The digest of a file, or of all that a folder holds.
pub fn of_path(path: &Path) -> io::Result<String> {
    if path.is_dir() { of_tree(path, &files::list(path)?) } else { of_file(path) }
}

/// Covers names, contents, link targets and the executable bit; not times or owners.
pub fn of_tree(root: &Path, names: &[PathBuf]) -> io::Result<String> {
    let mut hasher = Hasher::default();
    for name in names {
        let path = root.join(name);
        let metadata = fs::symlink_metadata(&path)?;
        let (kind, content) = if metadata.is_symlink() {
            (b'l', of_bytes(fs::read_link(&path)?.as_os_str().as_bytes()))
        } else if metadata.permissions().mode() & 0o100 != 0 {
            (b'x', of_file(&path)?)
        } else {
            (b'f', of_file(&path)?)
        };
        hasher.update(name.as_os_str().as_bytes());
        hasher.update([0, kind]);
        hasher.update(content);
    }
    Ok(hasher.finish())
}

/// Enough of a digest to name a folder.
pub fn short(digest: &str) -> &str {
    digest.get(..16).unwrap_or(digest)
}
