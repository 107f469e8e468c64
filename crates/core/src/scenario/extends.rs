//! `extends:`, which lays a file over another.

use std::path::{Path, PathBuf};

use super::library::{self, LibraryKind};
use super::yaml::{self, Node, NodeKind};
use crate::error::InputError;

/// Maps that are merged key by key. Any other value replaces the inherited one whole.
const MERGED: [&str; 10] = [
    "models", "files", "services", "checks", "env", "vars", "limits", "timeouts", "variants",
    "hunt",
];

#[derive(Clone, Copy)]
pub enum Family {
    Scenario,
    Library(LibraryKind),
}

/// Reads a file with all that it inherits, and adds the files that it read to `read`.
pub fn read(path: &Path, family: Family, read: &mut Vec<PathBuf>) -> Result<Node, InputError> {
    let node = yaml::read(path)?;
    if node.is_null() {
        return Err(node
            .error("the file is empty")
            .hint("`reprolab new` writes a starter scenario"));
    }
    node.require_map("the file")?;
    read.push(node.place.file.path.clone());
    inherit(node, family, read)
}

pub fn inherit(
    mut node: Node,
    family: Family,
    files: &mut Vec<PathBuf>,
) -> Result<Node, InputError> {
    let Some(extends) = node.take("extends") else { return Ok(node) };
    let (name, folder): (String, _) = (extends.typed()?, extends.place.folder());
    let find = || match family {
        Family::Library(kind) => kind.find(&name, folder),
        Family::Scenario => {
            let beside = folder.join(&name);
            let shipped = !beside.exists() && !name.contains('.');
            let found = library::find_scenarios(if shipped { Path::new(&name) } else { &beside })?;
            <[PathBuf; 1]>::try_from(found).map(|[file]| file).map_err(|_| {
                InputError::new(format!("`{name}` holds several scenarios")).hint("name one file")
            })
        }
    };
    let path = find().map_err(|error| error.or_at(&extends.place))?;
    if files.iter().any(|earlier| earlier.canonicalize().ok() == path.canonicalize().ok()) {
        return Err(extends
            .error("`extends` goes in a circle")
            .hint("a file can't inherit from itself"));
    }
    let mut base = read(&path, family, files).map_err(|error| error.or_at(&extends.place))?;
    base.take("name");
    Ok(merge(base, node, None))
}

fn merge(base: Node, over: Node, within: Option<&str>) -> Node {
    let (NodeKind::Map(mut entries), NodeKind::Map(changes)) = (base.kind, over.kind.clone())
    else {
        return over;
    };
    for mut change in changes {
        match entries.iter().position(|entry| entry.key == change.key) {
            // A null variable is a required one.
            Some(index)
                if change.value.is_null()
                    && within != Some("vars")
                    && !entries[index].value.is_null() =>
            {
                entries.remove(index);
            }
            Some(index) => {
                let deep = within.is_none() && MERGED.contains(&change.key.as_str());
                if deep {
                    change.value =
                        merge(entries[index].value.clone(), change.value, Some(&change.key));
                } else if within == Some("variants") {
                    change.value = merge(entries[index].value.clone(), change.value, None);
                }
                entries[index] = change;
            }
            None => entries.push(change),
        }
    }
    Node { kind: NodeKind::Map(entries), place: over.place }
}
