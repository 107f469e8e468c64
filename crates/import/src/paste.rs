//! Text that was given on the command line, in a file or on stdin.

use std::io::Read;
use std::path::{Path, PathBuf};

use reprolab_core::error::InputError;
use reprolab_core::util::text::clip;

use super::Notes;

pub(super) const MAX_BYTES: u64 = 64 << 20;
pub(super) const MAX_LOG_BYTES: u64 = 512 << 20;

pub struct Paste {
    /// The flag or the file that it came from.
    pub(super) origin: String,
    pub(super) text: String,
}

impl Paste {
    /// `value` is `-`, the name of a file, or the text itself.
    pub fn of_flag(flag: &str, value: &str) -> Result<Self, InputError> {
        if value == "-" || !value.trim().contains(char::is_whitespace) || Path::new(value).is_file()
        {
            return Self::read(Path::new(value), MAX_BYTES);
        }
        Self::decode(flag.into(), value.as_bytes())
    }

    pub fn of_log(path: &Path) -> Result<Self, InputError> {
        Self::read(path, MAX_LOG_BYTES)
    }

    /// A file, or stdin for `-`.
    fn read(path: &Path, limit: u64) -> Result<Self, InputError> {
        let (origin, path) = match path.to_str() {
            Some("-") => ("stdin".into(), PathBuf::from("/dev/stdin")),
            _ => (path.display().to_string(), path.to_owned()),
        };
        Self::decode(origin, &read_bounded(&path, limit)?)
    }

    pub fn decode(origin: String, bytes: &[u8]) -> Result<Self, InputError> {
        let text = reprolab_core::util::text::decode(bytes).map_err(|problem| {
            InputError::new(format!("{origin}: {problem}")).hint("save it as UTF-8")
        })?;
        Ok(Self { origin, text })
    }

    /// Names the line without showing it, since it may hold a key.
    pub(super) fn locate(&self, line: usize, mut error: InputError) -> InputError {
        error.message = format!("{}, line {line}: {}", self.origin, error.message);
        error
    }
}

fn read_bounded(path: &Path, limit: u64) -> Result<Vec<u8>, InputError> {
    let mut bytes = Vec::new();
    let mut read = |from: &mut dyn Read| from.take(limit + 1).read_to_end(&mut bytes);
    // /dev/stdin can't be opened when it is a socket, as under ssh.
    let result = match path.to_str() {
        Some("/dev/stdin") => read(&mut std::io::stdin()),
        _ => std::fs::File::open(path).and_then(|mut file| read(&mut file)),
    };
    result.map_err(|error| {
        InputError::new(format!("can't read {}: {error}", path.display()))
            .hint("paths are relative to the current folder")
    })?;
    if bytes.len() as u64 > limit {
        return Err(InputError::new(format!(
            "{} is past the limit of {} MiB",
            path.display(),
            limit >> 20
        ))
        .hint("keep only the requests around the failure"));
    }
    Ok(bytes)
}

/// A stranger's command may not copy just any file into a scenario that is meant to be shared.
pub(super) fn read_nearby(name: &str, notes: &mut Notes) -> Result<Vec<u8>, InputError> {
    let here = std::env::current_dir().and_then(|dir| dir.canonicalize()).unwrap_or_default();
    let is_near = |path: &Path| {
        let inside = path.strip_prefix(&here);
        inside.is_ok_and(|path| path.iter().all(|part| !part.as_encoded_bytes().starts_with(b".")))
    };
    let (shown, name) = (clip(name, 80), name.strip_prefix(".\\").unwrap_or(name));
    let Some(path) = Path::new(name).canonicalize().ok().filter(|path| path.is_file()) else {
        return Err(InputError::new(format!("there is no file {shown}, which the request sends"))
            .hint("save it in the current folder"));
    };
    if !is_near(&path) {
        return Err(InputError::new(format!("{shown} is hidden, or outside the current folder"))
            .hint("if you mean to share it, copy it here and change the command"));
    }
    notes.insert(format!("{shown} was copied into the scenario"));
    read_bounded(&path, MAX_BYTES)
}
