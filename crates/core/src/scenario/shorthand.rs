//! A source as one word, and a stack of patches as one entry.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::yaml::{Entry, Node, NodeKind};
use crate::error::InputError;
use crate::util::text::{decode, suggest};
use crate::util::{digest, files};

const MAX_PATCHES: usize = 1000;

/// The map that a word like `conda:llama.cpp=9222` stands for.
pub fn source_of_word(word: &str) -> Result<Value, InputError> {
    let (kind, what) = word.split_once(':').unwrap_or_default();
    Ok(match (kind, what.rsplit_once('#')) {
        ("git", Some((url, rev))) => match rev.strip_prefix("pr=").map(str::parse::<u64>) {
            Some(Ok(number)) => json!({"git": url, "pr": number}),
            _ => json!({"git": url, "rev": rev}),
        },
        ("conda" | "git" | "path" | "pypi" | "image", _) => json!({kind: what}),
        _ => {
            let kinds = suggest(kind, ["conda", "git", "path", "pypi", "image"]);
            return Err(InputError::new(format!("`{word}` is not a source"))
                .hint(format!("write KIND:WHAT, like conda:llama.cpp=7423; {kinds}")));
        }
    })
}

pub fn spell_out_source(node: &mut Node) -> Result<(), InputError> {
    let NodeKind::Text(word) = &node.kind else { return Ok(()) };
    let source = source_of_word(word).map_err(|error| error.or_at(&node.place))?;
    let entry = |(key, value): (&String, &Value)| {
        let kind = match value {
            Value::String(text) => NodeKind::Text(text.clone()),
            number => NodeKind::Typed { value: number.clone(), spelling: number.to_string() },
        };
        let value = Node { kind, place: node.place.clone() };
        Entry { key: key.clone(), key_place: node.place.clone(), value }
    };
    node.kind = NodeKind::Map(source.as_object().into_iter().flatten().map(entry).collect());
    Ok(())
}

/// Replaces each folder, glob and commit range by its patches.
pub fn spell_out_patches(node: &mut Node) -> Result<(), InputError> {
    let NodeKind::List(items) = &mut node.kind else { return Ok(()) };
    for item in std::mem::take(items) {
        let stack = item.spelling().map(|text| stack_of(text, item.place.folder())).transpose();
        let Some(paths) = stack.map_err(|error| error.or_at(&item.place))?.flatten() else {
            items.push(item);
            continue;
        };
        if !(1..=MAX_PATCHES).contains(&paths.len()) {
            return Err(item.error(format!("this names {} patches", paths.len())).hint(
                "a stack has 1 to 1000: a folder of .patch or .diff files, a glob, or REPOSITORY#A..B",
            ));
        }
        let node = |path: &PathBuf| Node {
            kind: NodeKind::Text(path.to_string_lossy().into()),
            place: item.place.clone(),
        };
        items.extend(paths.iter().map(node));
    }
    Ok(())
}

/// None for a single patch, and for what names nothing.
fn stack_of(text: &str, folder: &Path) -> Result<Option<Vec<PathBuf>>, InputError> {
    let path = folder.join(text);
    let unreadable = |error: String| InputError::new(format!("can't read {text}: {error}"));
    if path.is_file() || path.join("apply.py").is_file() {
        Ok(None)
    } else if path.is_dir() {
        in_folder(&path).map(Some).map_err(unreadable)
    } else if let Some((repository, range)) = text.rsplit_once('#').filter(|it| it.1.contains(".."))
    {
        let repository = folder.join(repository.strip_prefix("git:").unwrap_or(repository));
        of_commits(&repository, range).map(Some).map_err(unreadable)
    } else if text.contains(['*', '?', '[']) {
        let start = glob::Pattern::escape(&folder.to_string_lossy());
        let found = glob::glob(&Path::new(&start).join(text).to_string_lossy());
        Ok(Some(found.map_err(|error| unreadable(error.to_string()))?.flatten().collect()))
    } else {
        Ok(None)
    }
}

/// In the order of quilt's `series` file, or else by name.
fn in_folder(folder: &Path) -> Result<Vec<PathBuf>, String> {
    if let Ok(bytes) = std::fs::read(folder.join("series")) {
        let series = decode(&bytes)?;
        let names = series.lines().filter_map(|line| line.split_whitespace().next());
        return Ok(names.filter(|it| !it.starts_with('#')).map(|it| folder.join(it)).collect());
    }
    let is_patch = |path: &PathBuf| {
        let is_diff = path.extension().is_some_and(|it| it == "patch" || it == "diff");
        (is_diff && !path.ends_with("0000-cover-letter.patch")) || path.join("apply.py").is_file()
    };
    let entries = std::fs::read_dir(folder).map_err(|error| error.to_string())?;
    let mut paths: Vec<_> = entries.flatten().map(|it| it.path()).filter(is_patch).collect();
    paths.sort();
    Ok(paths)
}

/// The repository is only read. Its commits become files in the cache.
fn of_commits(repository: &Path, range: &str) -> Result<Vec<PathBuf>, String> {
    let git = |args: &[&str]| {
        let output = Command::new("git").arg("-C").arg(repository).args(args).output();
        let output = output.map_err(|error| format!("git: {error}"))?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        }
    };
    let commits = git(&["rev-list", "--parents", "--end-of-options", range, "--"])?;
    if commits.lines().any(|line| line.split(' ').count() > 2) {
        return Err("it has a merge, whose changes no patch would hold; rebase the branch".into());
    } else if commits.lines().count() > MAX_PATCHES {
        return Err("it has more than 1000 commits".into());
    }
    let shelf = files::cache_dir().join("patches");
    let folder = shelf.join(digest::short(&digest::of_bytes(&commits)));
    if !folder.is_dir() {
        let new = std::fs::create_dir_all(&shelf).and_then(|()| tempfile::tempdir_in(&shelf));
        let new = new.map_err(|error| error.to_string())?;
        let objects = git(&["rev-parse", "--path-format=absolute", "--git-path", "objects"])?;
        // The user's settings must not change the diffs.
        let plain = "format-patch --no-cover-letter --suffix=.patch --src-prefix=a/ --dst-prefix=b/ \
            -U3 --no-relative -o";
        let into = new.path().to_string_lossy();
        let rest = [&*into, "--end-of-options", range];
        git(&plain.split(' ').chain(rest).collect::<Vec<_>>())?;
        std::fs::write(new.path().join(OBJECTS_FILE), objects.trim())
            .map_err(|it| it.to_string())?;
        // Another run may have been faster, with the same result.
        std::fs::rename(new.path(), &folder).ok();
    }
    let mut paths = in_folder(&folder)?;
    // An empty commit changes nothing.
    paths.retain(|path| path.metadata().is_ok_and(|it| it.len() > 0));
    Ok(paths)
}

/// Beside the patches of a range: where git has the files that they were made from.
pub const OBJECTS_FILE: &str = "objects";
