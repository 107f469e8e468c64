//! The zip file. Nothing of a stranger's zip reaches the disk until all of it has been checked.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Result;
use reprolab_core::error::InputError;
use reprolab_core::util::digest;
use reprolab_core::util::text::{self, clip};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::manifest::{self, Manifest};

/// GitHub's limit for an attachment.
pub const MAX_BYTES: u64 = 25_000_000;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 20_000;

/// Zips the manifest's files into the folder `name`. None if they don't fit.
pub fn write(
    root: &Path,
    name: &str,
    manifest: &Manifest,
    max_bytes: u64,
) -> Result<Option<Vec<u8>>> {
    if manifest.unpacked_bytes() > MAX_UNPACKED_BYTES || manifest.files.len() >= MAX_FILES {
        return Ok(None);
    }
    let options = |executable| {
        SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .unix_permissions(if executable { 0o755 } else { 0o644 })
    };
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(format!("{name}/{}", manifest::FILE), options(false))?;
    zip.write_all(&manifest.to_bytes()?)?;
    for (file, member) in &manifest.files {
        zip.start_file(format!("{name}/{file}"), options(member.executable))?;
        io::copy(&mut File::open(root.join(file))?, &mut zip)?;
        if zip.get_ref().is_some_and(|written| written.position() > max_bytes) {
            return Ok(None);
        }
    }
    Ok(Some(zip.finish()?.into_inner()).filter(|bytes| bytes.len() as u64 <= max_bytes))
}

/// A zip whose files are exactly those of its manifest.
pub struct Checked {
    pub manifest: Manifest,
    zip: ZipArchive<Cursor<Vec<u8>>>,
    /// The one folder, with its slash.
    folder: String,
}

pub fn refusal(path: &Path, reason: &str) -> InputError {
    InputError::new(format!("{} is refused: {reason}", path.display()))
        .hint("ask for the file as `reprolab bundle` wrote it")
}

impl Checked {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let refuse = |reason: String| refusal(path, &reason);
        if !path.is_file() {
            return Err(InputError::new(format!("there is no file {}", path.display()))
                .hint("name the zip file that `reprolab bundle` wrote"));
        }
        // In memory, it can't change between the check and the unpacking.
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| InputError::new(format!("can't read {}: {error}", path.display())))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(refuse("it is larger than the 25 MB that a bundle can be".into()));
        }
        let mut zip = ZipArchive::new(Cursor::new(bytes))
            .map_err(|error| refuse(format!("it is truncated, or no zip file ({error})")))?;
        let names = file_names(&mut zip).map_err(refuse)?;
        let folder = names
            .iter()
            .filter_map(|name| name.strip_suffix(manifest::FILE))
            .find(|folder| folder.ends_with('/') && folder.matches('/').count() == 1)
            .ok_or_else(|| refuse(format!("it has no {}", manifest::FILE)))?
            .to_owned();

        let mut json = Vec::new();
        extract(&mut zip, &format!("{folder}{}", manifest::FILE), MAX_MANIFEST_BYTES, &mut json)
            .map_err(refuse)?;
        let json: serde_json::Value = serde_json::from_slice(&json)
            .map_err(|error| refuse(format!("{} is damaged: {error}", manifest::FILE)))?;
        manifest::FORMAT.number(path, &json)?;
        let mut checked = Self { manifest: Manifest::parse(json).map_err(refuse)?, zip, folder };
        checked.compare(&names).map_err(refuse)?;
        Ok(checked)
    }

    fn compare(&mut self, names: &BTreeSet<String>) -> Result<(), String> {
        let is_listed =
            |file: &str| file == manifest::FILE || self.manifest.files.contains_key(file);
        if let Some(extra) =
            names.iter().find(|name| !name.strip_prefix(&self.folder).is_some_and(is_listed))
        {
            return Err(format!("{extra} is not in its manifest"));
        }
        if self.manifest.unpacked_bytes() > MAX_UNPACKED_BYTES {
            return Err(too_large());
        }
        for (file, member) in &self.manifest.files {
            let name = format!("{}{file}", self.folder);
            if !names.contains(&name) {
                return Err(format!("{} is missing", clip(file, 200)));
            }
            if file.match_indices('/').any(|(end, _)| is_listed(&file[..end])) {
                return Err(format!("{file} lies below a file"));
            }
            let mut hasher = digest::Hasher::default();
            let bytes = extract(&mut self.zip, &name, member.bytes + 1, &mut hasher)?;
            if bytes != member.bytes || hasher.finish() != member.sha256 {
                return Err(format!("{file} doesn't match its SHA-256 sum, so it was edited"));
            }
        }
        Ok(())
    }

    /// `root` is an empty folder.
    pub fn unpack(&mut self, root: &Path) -> Result<()> {
        for (file, member) in &self.manifest.files {
            let path = root.join(file);
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            let mode = if member.executable { 0o755 } else { 0o644 };
            let mut out = File::options().write(true).create_new(true).mode(mode).open(path)?;
            extract(&mut self.zip, &format!("{}{file}", self.folder), member.bytes, &mut out)
                .map_err(anyhow::Error::msg)?;
        }
        Ok(())
    }
}

fn too_large() -> String {
    format!("it would unpack to more than {}", text::bytes(MAX_UNPACKED_BYTES))
}

/// The names of its files, which must all be plain ones that stay in their folder.
fn file_names(zip: &mut ZipArchive<Cursor<Vec<u8>>>) -> Result<BTreeSet<String>, String> {
    if zip.len() > MAX_FILES {
        return Err(format!("it has more than {MAX_FILES} files"));
    }
    if zip.has_duplicate_names() {
        return Err("it has two files of one name".into());
    }
    if zip
        .decompressed_size()
        .is_some_and(|bytes| bytes > (MAX_UNPACKED_BYTES + MAX_MANIFEST_BYTES).into())
    {
        return Err(too_large());
    }
    let mut names = BTreeSet::new();
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index).map_err(|error| format!("it is damaged ({error})"))?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        if !is_plain_path(name.strip_suffix('/').unwrap_or(&name)) {
            return Err(format!("the path {:?} could leave its folder", clip(&name, 200)));
        }
        if entry.is_symlink() {
            return Err(format!("{name} is a link, which could leave its folder"));
        }
        if !name.ends_with('/') {
            names.insert(name);
        }
    }
    Ok(names)
}

pub fn is_plain_path(path: &str) -> bool {
    let is_plain = |part: &str| {
        !["", ".", ".."].contains(&part)
            && part.len() <= 255
            && !part.contains(|c: char| c == '\\' || c.is_control())
    };
    path.len() <= 1024 && path.split('/').all(is_plain)
}

/// Copies at most `limit` bytes, whatever size the zip declares.
fn extract(
    zip: &mut ZipArchive<Cursor<Vec<u8>>>,
    name: &str,
    limit: u64,
    out: &mut impl Write,
) -> Result<u64, String> {
    let failed = |error: &dyn std::fmt::Display| format!("can't unpack {name} ({error})");
    let entry = zip.by_name(name).map_err(|error| failed(&error))?;
    io::copy(&mut entry.take(limit), out).map_err(|error| failed(&error))
}
