//! The files that a scenario names: patches, probes, scripts, bodies and goldens.
//!
//! They key the build cache by content, and travel with a record, so that it runs elsewhere.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use walkdir::WalkDir;

use super::{Check, Plan, Scenario};
use crate::error::InputError;
use crate::util::json::map_strings;
use crate::util::{digest, files, text};

/// Stands for the folder that a packed scenario's files are in.
const PACKED: &str = "{{ files }}";
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_FOLDER_BYTES: u64 = 16 << 20;
const MAX_FOLDER_FILES: usize = 500;

/// Rewrites each existing path in `text` that lies in one of `folders`.
fn rewrite_paths(
    text: &str,
    folders: &[PathBuf],
    rewrite: &mut impl FnMut(&Path) -> Option<String>,
) -> String {
    let ends_path = |c: char| c.is_whitespace() || "\"';:,()<>|&=".contains(c);
    let (mut out, mut rest) = (String::new(), text);
    let folders: Vec<&str> = folders
        .iter()
        .filter_map(|folder| folder.to_str())
        .filter(|folder| folder.len() > 1)
        .collect();
    while let Some((start, length)) =
        folders.iter().filter_map(|folder| Some((rest.find(folder)?, folder.len()))).min()
    {
        let tail = &rest[start..];
        let ends =
            tail.char_indices().filter(|(at, c)| *at >= length && ends_path(*c)).map(|(at, _)| at);
        let ends: Vec<usize> = ends.take(16).chain([tail.len()]).collect();
        let end = ends.into_iter().rev().find(|end| Path::new(&tail[..*end]).exists());
        let new = end.and_then(|end| rewrite(Path::new(&tail[..end])));
        let end = end.unwrap_or(length);
        out += &rest[..start];
        out += new.as_deref().unwrap_or(&tail[..end]);
        rest = &tail[end..];
    }
    out + rest
}

impl Plan {
    /// A digest of `recipe` in which files count by content, wherever they lie.
    pub fn fingerprint(&self, recipe: &impl Serialize) -> String {
        let mut json = serde_json::to_value(recipe).unwrap_or_default();
        let mut by_content = |path: &Path| match small_folder(path) {
            Some(names) => digest::of_tree(path, &names).ok(),
            None => digest::of_file(path).ok(),
        };
        map_strings(&mut json, &mut |text| rewrite_paths(text, &self.folders, &mut by_content));
        digest::of_json(&json)
    }

    /// The files and folders that its commands name through `{{ here }}`.
    pub fn paths_named_in(&self, commands: &impl Serialize) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        map_strings(&mut serde_json::to_value(commands).unwrap_or_default(), &mut |text| {
            rewrite_paths(text, &self.folders, &mut |path| {
                paths.push(path.to_owned());
                None
            })
        });
        paths
    }

    /// Reads schemas and goldens into the plan, so that judging needs no other file.
    pub fn read_files(&mut self) -> Result<(), InputError> {
        self.set_steps(self.steps.clone());
        let mut goldens = BTreeMap::new();
        for file in self.leaf_checks().filter_map(Check::golden) {
            if let Ok(bytes) = std::fs::read(&**file) {
                let text = text::decode(&bytes).map_err(|problem| {
                    InputError::new(format!("{}: {problem}", file.display()))
                        .hint("save the file as UTF-8")
                })?;
                goldens.insert(file.0.clone(), text);
            }
        }
        self.goldens = goldens;
        Ok(())
    }

    /// A sentence for each body that is meant as JSON and is none. A server may take it all the
    /// same, as with a bare NaN, but then its reply can't be checked against it.
    pub fn unreadable_bodies(&self) -> impl Iterator<Item = String> {
        self.requests().filter_map(|(name, request)| {
            let (file, text) = (request.body_file()?, request.verbatim_body()?);
            let is_meant = text.trim_start().starts_with('{') && request.dialect().is_known();
            let error = serde_json::from_str::<serde_json::Value>(&text).err().filter(|_| is_meant)?;
            Some(format!("{} is not JSON ({error}), so the reply to `{name}` is not checked against its schema or its limits", file.name()))
        })
    }

    /// Files that are named by a key of their own, and so may lie anywhere.
    fn keyed_files(&self) -> Vec<PathBuf> {
        let bodies = self.requests().flat_map(|(_, request)| request.files());
        self.patches
            .iter()
            .chain(bodies)
            .map(|file| file.0.clone())
            .chain(self.goldens.keys().cloned())
            .collect()
    }
}

/// The files that a record takes for a path that a scenario names.
pub fn copied_files(path: &Path) -> Vec<PathBuf> {
    let members = small_folder(path).map(|all| all.iter().map(|name| path.join(name)).collect());
    members.unwrap_or_else(|| vec![path.to_owned()])
}

/// A folder's files, unless it is something like a home folder, which must not be swept up.
fn small_folder(folder: &Path) -> Option<Vec<PathBuf>> {
    folder.is_dir().then_some(())?;
    let wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !(name.starts_with('.')
            || ["artifacts", "target", "__pycache__"].contains(&&*name)
            || entry.path().join("run.json").exists())
    };
    let (mut names, mut bytes) = (Vec::new(), 0);
    for entry in WalkDir::new(folder)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(wanted)
        .flatten()
    {
        if entry.file_type().is_file() {
            bytes += entry.metadata().ok()?.len();
            names.push(entry.path().strip_prefix(folder).ok()?.to_owned());
        }
        if bytes > MAX_FOLDER_BYTES || names.len() > MAX_FOLDER_FILES {
            return None;
        }
    }
    Some(names)
}

struct Packer<'a> {
    into: &'a Path,
    /// From a folder to its name in the package.
    homes: BTreeMap<PathBuf, PathBuf>,
    failure: Option<io::Error>,
}

impl Packer<'_> {
    fn pack(&mut self, path: &Path) -> Option<String> {
        let path = &if files::stays_inside(path.strip_prefix("/").ok()?) {
            path.to_owned()
        } else {
            path.canonicalize().ok()?
        };
        let name = self.name_for(path)?;
        let members = match small_folder(path) {
            Some(members) => {
                members.into_iter().map(|member| (path.join(&member), name.join(member))).collect()
            }
            None if path.is_file() && path.metadata().ok()?.len() <= MAX_FILE_BYTES => {
                vec![(path.to_owned(), name.clone())]
            }
            None => return None,
        };
        for (from, to) in members {
            let to = self.into.join(to);
            if !to.exists()
                && let Err(error) = from.canonicalize().and_then(|from| files::copy(&from, &to))
            {
                self.failure = Some(error);
            }
        }
        Some(format!("{PACKED}/{}", name.to_string_lossy().trim_end_matches('/')))
    }

    fn name_for(&mut self, path: &Path) -> Option<PathBuf> {
        if !path.ancestors().any(|folder| self.homes.contains_key(folder)) {
            let home = Path::new("other").join(self.homes.len().to_string());
            self.homes.insert(path.parent()?.to_owned(), home);
        }
        let folder = path.ancestors().find(|folder| self.homes.contains_key(*folder))?;
        Some(self.homes[folder].join(path.strip_prefix(folder).ok()?))
    }
}

impl Scenario {
    /// Copies its files to `into`, and returns the scenario with its paths relative to there.
    /// Local sources and models are left where they are.
    pub fn pack(&self, into: &Path) -> io::Result<Scenario> {
        std::fs::create_dir_all(into)?;
        let mut packer = Packer { into, homes: BTreeMap::new(), failure: None };
        for (index, file) in self.files.iter().enumerate() {
            let labs =
                file.ancestors().find(|folder| folder.ends_with("labs")).filter(|_| index > 0);
            let Some(folder) = labs.or(file.parent()) else { continue };
            let name = match (index, labs) {
                (0, _) => "scenario".to_owned(),
                (_, Some(_)) => "labs".to_owned(),
                _ => text::slug(&folder.file_name().unwrap_or_default().to_string_lossy()),
            };
            let taken = packer.homes.values().any(|home| home == Path::new(&name));
            packer
                .homes
                .entry(folder.to_owned())
                .or_insert(if taken { format!("{name}-{index}") } else { name }.into());
        }
        let mut packed = self.clone();
        packed.files =
            self.files.iter().filter_map(|file| packer.pack(file)).map(PathBuf::from).collect();
        for plan in &mut packed.variants {
            let (keyed, folders) = (plan.keyed_files(), std::mem::take(&mut plan.folders));
            let source = plan.source.take();
            let model_path = plan.model.as_mut().and_then(|model| model.path.take());
            let other_paths: Vec<_> = plan.models.values_mut().map(|it| it.path.take()).collect();
            let goldens = std::mem::take(&mut plan.goldens);
            let vars = std::mem::take(&mut plan.vars);
            let mut json = serde_json::to_value(&*plan)?;
            map_strings(&mut json, &mut |text| match keyed
                .iter()
                .find(|file| file.as_os_str() == text)
            {
                Some(file) => packer.pack(file).unwrap_or_else(|| text.to_owned()),
                None => rewrite_paths(text, &folders, &mut |path| packer.pack(path)),
            });
            *plan = serde_json::from_value(json)?;
            plan.goldens = goldens
                .into_iter()
                .map(|(file, text)| (packer.pack(&file).map_or(file, PathBuf::from), text))
                .collect();
            (plan.source, plan.vars, plan.folders) = (source, vars, vec![PACKED.into()]);
            plan.models.values_mut().zip(other_paths).for_each(|(it, path)| it.path = path);
            if let Some(model) = &mut plan.model {
                model.path = model_path;
            }
        }
        packer.failure.map_or(Ok(packed), Err)
    }

    /// The reverse of `pack`: the scenario with its files in `folder`, ready to run.
    pub fn unpack(&self, folder: &Path) -> io::Result<Scenario> {
        let folder = folder.canonicalize()?;
        let mut json = serde_json::to_value(self)?;
        map_strings(&mut json, &mut |text| text.replace(PACKED, &folder.to_string_lossy()));
        Ok(serde_json::from_value(json)?)
    }
}
