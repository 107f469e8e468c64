//! File operations that the standard library lacks.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use walkdir::WalkDir;

/// Where downloads and builds are kept.
pub fn cache_dir() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let dir = variable("REPROLAB_CACHE")
        .map(PathBuf::from)
        .or_else(|| variable("XDG_CACHE_HOME").map(|dir| Path::new(&dir).join("reprolab")))
        .or_else(|| std::env::home_dir().map(|home| home.join(".cache/reprolab")))
        .unwrap_or_else(|| {
            std::env::temp_dir().join(format!("reprolab-{}", nix::unistd::getuid()))
        });
    std::path::absolute(&dir).unwrap_or(dir)
}

/// The files and links below `root`, relative to it and sorted, without `.git` and `__pycache__`.
pub fn list(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    let walk = WalkDir::new(root).min_depth(1).into_iter();
    for entry in walk.filter_entry(|e| e.file_name() != ".git" && e.file_name() != "__pycache__") {
        let entry = entry?;
        if entry.file_type().is_file() || entry.file_type().is_symlink() {
            names.extend(entry.path().strip_prefix(root).map(Path::to_owned));
        }
    }
    names.sort();
    Ok(names)
}

/// Copies a file or a link, making the folders above it. The copy is writable.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if let Some(parent) = to.parent() {
        fs::create_dir_all(parent)?;
    }
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_symlink() {
        return std::os::unix::fs::symlink(fs::read_link(from)?, to);
    }
    fs::copy(from, to)?;
    fs::set_permissions(
        to,
        fs::Permissions::from_mode(metadata.permissions().mode() & 0o777 | 0o200),
    )
}

pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    list(from)?.iter().try_for_each(|name| copy(&from.join(name), &to.join(name)))
}

/// Removes a file or a folder. One that is already gone is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) => Err(error),
    };
    removed
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub fn recreate_dir(path: &Path) -> io::Result<()> {
    remove(path)?;
    fs::create_dir_all(path)
}

/// A reader sees the old content or the new, never a part.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec_pretty(value)?;
    bytes.push(b'\n');
    write_atomically(path, &bytes)
}

/// Whether joining `path` to a folder stays inside that folder.
pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// By its name, in any case.
pub fn is_yaml(path: impl AsRef<Path>) -> bool {
    let extension = path.as_ref().extension().unwrap_or_default();
    ["yaml", "yml"].iter().any(|kind| extension.eq_ignore_ascii_case(kind))
}

pub fn name_in_url(url: &str) -> &str {
    let path = url.split(['?', '#']).next().unwrap_or(url);
    path.rsplit('/')
        .next()
        .filter(|name| !name.is_empty() && !name.starts_with('.'))
        .unwrap_or("download")
}
