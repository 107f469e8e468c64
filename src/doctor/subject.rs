//! The labs and scenarios that are asked about, as plans.

use std::path::Path;

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::scenario::library::{self, LibraryKind};
use reprolab_core::scenario::{self, Plan, yaml};
use reprolab_core::util::text::suggest;
use serde_json::{Value, json};

pub struct Subject {
    pub name: String,
    /// One for a lab, and one for each variant of a scenario. Or why the lab can't be read.
    pub plans: Result<Vec<Plan>, String>,
}

pub fn load(names: &[String]) -> Result<Vec<Subject>> {
    let here = std::env::current_dir().unwrap_or_default();
    library::embedded()?;
    let labs = LibraryKind::Labs.names(&here);
    let of_lab = |name: &String| plan_of(json!(LibraryKind::Labs.find(name, &here)?));
    if names.is_empty() {
        // One broken file must not hide the rest.
        let subject = |name: &String| Subject {
            name: name.clone(),
            plans: of_lab(name).map(|plan| vec![plan]).map_err(|error| format!("{error:#}")),
        };
        return Ok(labs.iter().map(subject).collect());
    }
    let mut subjects = Vec::new();
    for name in names {
        let path = Path::new(name);
        if labs.contains(name) || is_lab_file(path) {
            subjects.push(Subject { name: name.clone(), plans: Ok(vec![of_lab(name)?]) });
            continue;
        }
        let files = library::find_scenarios(path).map_err(|error| match path.exists() {
            true => error,
            false => {
                InputError::new(format!("`{name}` is no lab, file, folder or shipped scenario"))
                    .hint(format!("{}; `reprolab list` has the scenarios", suggest(name, &labs)))
            }
        })?;
        for file in files {
            let scenario = scenario::load(&file, &[])?;
            subjects.push(Subject { name: scenario.name, plans: Ok(scenario.variants) });
        }
    }
    Ok(subjects)
}

fn is_lab_file(path: &Path) -> bool {
    let in_labs = path.parent().is_some_and(|folder| folder.ends_with("labs"));
    path.is_file()
        && yaml::read(path)
            .is_ok_and(|file| file.get("serve").is_some() || (in_labs && file.get("lab").is_none()))
}

/// The plan of a scenario that only starts `lab`. Its model is never looked for.
pub fn plan_of(lab: Value) -> Result<Plan> {
    let folder = tempfile::tempdir().context("can't make a temporary folder")?;
    let file = folder.path().join("scenario.yaml");
    std::fs::write(&file, json!({"lab": lab, "model": {"hf": "any/model"}}).to_string())?;
    Ok(scenario::load(&file, &[])?.variants.swap_remove(0))
}
