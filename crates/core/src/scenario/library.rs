//! Finds scenarios, labs, models and devices: on disk first, then among those embedded in the binary.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use include_dir::{Dir, File};
use walkdir::WalkDir;

use crate::error::InputError;
use crate::util::{digest, files, text};

static EMBEDDED: OnceLock<&[(&str, Dir)]> = OnceLock::new();

/// Names the shipped folders. The binary holds them, so that editing a lab recompiles only that.
pub fn embed(folders: &'static [(&'static str, Dir<'static>)]) {
    EMBEDDED.get_or_init(|| folders);
}

#[derive(Clone, Copy)]
pub enum LibraryKind {
    Labs,
    Models,
    Devices,
}

impl LibraryKind {
    fn folder(self) -> &'static str {
        match self {
            Self::Labs => "labs",
            Self::Models => "labs/models",
            Self::Devices => "labs/devices",
        }
    }

    /// The folders to search: beside or above `from`, in the current folder, then embedded.
    fn folders(self, from: &Path) -> Vec<PathBuf> {
        let roots = from
            .ancestors()
            .map(Path::to_owned)
            .chain(std::env::current_dir())
            .chain(embedded().ok());
        roots.map(|root| root.join(self.folder())).collect()
    }

    pub fn names(self, from: &Path) -> BTreeSet<String> {
        let entries =
            self.folders(from).into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        entries
            .map(|entry| entry.path())
            .filter(|path| files::is_yaml(path))
            .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()))
            .collect()
    }

    /// The file for a name, or for a path relative to `from`.
    pub fn find(self, name: &str, from: &Path) -> Result<PathBuf, InputError> {
        if files::is_yaml(Path::new(name)) {
            return Ok(from.join(name));
        }
        let mut candidates = self.folders(from).into_iter().flat_map(|folder| {
            ["yaml", "yml", "YAML", "YML"].map(|kind| folder.join(format!("{name}.{kind}")))
        });
        candidates.find(|file| file.is_file()).ok_or_else(|| {
            let (what, hint) = match self {
                Self::Models if name.contains(['/', '.']) => (
                    "model",
                    "write {path: FILE} for a local model, or {hf: REPO, file: FILE}".into(),
                ),
                Self::Models => ("model", text::suggest(name, self.names(from))),
                Self::Labs => ("lab", text::suggest(name, self.names(from))),
                Self::Devices => ("device", text::suggest(name, self.names(from))),
            };
            embedded()
                .err()
                .unwrap_or_else(|| InputError::new(format!("unknown {what} `{name}`")).hint(hint))
        })
    }
}

/// The scenario files that a command-line PATH stands for.
pub fn find_scenarios(path: &Path) -> Result<Vec<PathBuf>, InputError> {
    let shipped;
    let mut path = path;
    if !path.exists() {
        let root = embedded()?.join("scenarios");
        let as_folder = root.join(path.strip_prefix("scenarios").unwrap_or(path));
        let by_name = if as_folder.exists() { BTreeMap::new() } else { shipped_by_name(&root)? };
        shipped = by_name.get(&*path.to_string_lossy()).cloned().unwrap_or(as_folder);
        if !files::stays_inside(path) || !shipped.exists() {
            let names = by_name.keys();
            return Err(InputError::new(format!(
                "{} is no file, folder or shipped scenario",
                path.display()
            ))
            .hint(text::suggest(&path.file_name().unwrap_or_default().to_string_lossy(), names)));
        }
        path = &shipped;
    }
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    // A run's record holds copies of scenarios.
    let searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || !(name.starts_with('.')
                || name == "target"
                || entry.path().join("run.json").exists())
    };
    let found: Vec<PathBuf> = WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(searched)
        .flatten()
        .map(walkdir::DirEntry::into_path)
        .filter(|file| {
            files::is_yaml(file)
                && file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("scenario"))
        })
        .collect();
    if found.is_empty() {
        return Err(InputError::new(format!("no scenario.yaml below {}", path.display()))
            .hint("name the scenario's file, if it has another name"));
    }
    Ok(found)
}

/// By the names that `list` prints.
fn shipped_by_name(root: &Path) -> Result<BTreeMap<String, PathBuf>, InputError> {
    let named = |file: PathBuf| {
        let document = super::yaml::read(&file).ok()?;
        let folder = file.parent()?.file_name()?.to_str();
        Some((document.get("name").and_then(|it| it.spelling()).or(folder)?.to_owned(), file))
    };
    Ok(find_scenarios(root)?.into_iter().filter_map(named).collect())
}

/// The embedded folders, unpacked into the cache so that their scripts and patches have paths.
pub fn embedded() -> Result<PathBuf, InputError> {
    static ROOT: OnceLock<Result<PathBuf, InputError>> = OnceLock::new();
    let unpacked = || {
        unpack().map_err(|error| {
            InputError::new(format!("can't write to {}: {error}", files::cache_dir().display()))
                .hint("set REPROLAB_CACHE to a folder that you can write to")
        })
    };
    ROOT.get_or_init(unpacked).clone()
}

fn unpack() -> io::Result<PathBuf> {
    fn collect(dir: &'static Dir, found: &mut Vec<&'static File<'static>>) {
        found.extend(dir.files());
        dir.dirs().for_each(|dir| collect(dir, found));
    }
    let mut contents = Vec::new();
    for (name, dir) in EMBEDDED.get().copied().unwrap_or_default() {
        let mut found = Vec::new();
        collect(dir, &mut found);
        contents
            .extend(found.iter().map(|file| (Path::new(name).join(file.path()), file.contents())));
    }
    let sums: Vec<_> =
        contents.iter().map(|(name, bytes)| (name, digest::of_bytes(bytes))).collect();
    let root = files::cache_dir().join("embedded").join(digest::short(&digest::of_json(&sums)));
    for (name, bytes) in contents {
        let path = root.join(name);
        if !std::fs::read(&path).is_ok_and(|stored| stored == bytes) {
            std::fs::create_dir_all(path.parent().unwrap_or(&root))?;
            files::write_atomically(&path, bytes)?;
        }
    }
    Ok(root)
}
