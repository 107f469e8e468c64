//! `reprolab list`.

use std::path::PathBuf;

use reprolab_core::error::InputError;
use reprolab_core::scenario::library::{self, LibraryKind};
use reprolab_core::scenario::{self, yaml};
use reprolab_core::util::text::{clip, printable};
use reprolab_evidence::report::terminal::table;
use serde_json::{Value, json};

use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// Folders to search for scenario.yaml [default: the shipped scenarios, labs and models]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// List only scenarios that have one of these tags (repeatable)
    #[arg(long)]
    tag: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Outcome {
    let with_shelves = args.paths.is_empty() && args.tag.is_empty();
    let paths = if args.paths.is_empty() {
        vec![library::embedded()?.join("scenarios")]
    } else {
        args.paths
    };
    let (mut scenarios, mut code) = (Vec::new(), 0);
    for file in paths
        .iter()
        .map(|path| library::find_scenarios(path))
        .collect::<Result<Vec<_>, _>>()?
        .concat()
    {
        match scenario::load(&file, &[]) {
            Ok(found)
                if args.tag.is_empty() || found.tags.iter().any(|tag| args.tag.contains(tag)) =>
            {
                let variants: Vec<_> = found.variants.iter().map(|plan| &plan.name).collect();
                scenarios.push(json!({
                    "name": found.name, "variants": variants,
                    "tags": found.tags, "about": found.about, "file": file,
                }));
            }
            Ok(_) => {}
            Err(error) => {
                output::error(&error.to_string());
                code = 2;
            }
        }
    }
    let shelf = |shelf| if with_shelves { shelved(shelf) } else { Ok(Vec::new()) };
    let (labs, models) = (shelf(LibraryKind::Labs)?, shelf(LibraryKind::Models)?);
    if args.json {
        output::json(&json!({"scenarios": scenarios, "labs": labs, "models": models}))?;
        return Ok(code);
    }
    let text = |value: &Value| printable(&clip(value.as_str().unwrap_or_default(), 100));
    let row = |item: &Value| {
        let tags: Vec<_> = item["tags"].as_array().into_iter().flatten().map(text).collect();
        vec![text(&item["name"]), tags.join(","), text(&item["about"])]
    };
    output::print(&table(&["scenario", "tags", "about"], scenarios.iter().map(row)));
    for (title, items) in
        [("lab", labs), ("model", models)].into_iter().filter(|(_, items)| !items.is_empty())
    {
        output::print(&format!(
            "\n{}",
            table(
                &[title, "about"],
                items.iter().map(|item| vec![text(&item["name"]), text(&item["about"])])
            )
        ));
    }
    Ok(code)
}

fn shelved(shelf: LibraryKind) -> Result<Vec<Value>, InputError> {
    let here = std::env::current_dir().unwrap_or_default();
    let describe = |name: String| {
        let file = yaml::read(&shelf.find(&name, &here)?)?;
        Ok(json!({"name": name, "about": file.get("about").and_then(yaml::Node::spelling)}))
    };
    shelf.names(&here).into_iter().map(describe).collect()
}
