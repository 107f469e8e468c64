//! A scenario as its author wrote it, with only the variants that matter, for another folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regex::Regex;
use reprolab_core::error::InputError;
use reprolab_core::record::written_keys;
use reprolab_core::scenario::extends::{self, Family};
use reprolab_core::scenario::library::LibraryKind;
use reprolab_core::scenario::yaml::{self, Node, NodeKind};
use reprolab_core::scenario::{self, Plan, Scenario, write};
use reprolab_core::util::{digest, files};
use serde_json::{Map, Value, json};

use reprolab_search::minimise::scenario::edit::{
    child, drop_dangling_refs, is_empty, keys, remove,
};

/// Loads documents as if they lay beside the output, so that their paths mean the same.
pub struct DraftLoader {
    folder: PathBuf,
    lends_a_model: bool,
}

impl DraftLoader {
    pub fn beside(output: &Path) -> Result<Self, InputError> {
        let folder =
            std::path::absolute(output).and_then(|it| it.with_file_name("").canonicalize());
        folder.map(|folder| Self { folder, lends_a_model: false }).map_err(|error| {
            InputError::new(format!("can't write beside {}: {error}", output.display()))
                .hint("name a file in a folder that exists")
        })
    }

    /// For a file that was loaded for a search, and so may name no model.
    pub fn for_search(&self) -> Self {
        Self { folder: self.folder.clone(), lends_a_model: true }
    }

    /// The scenario's first file is a draft that doesn't exist. The inner error is a document that
    /// breaks the rules of the language.
    pub fn load(&self, document: &Value) -> Result<Result<Scenario, InputError>> {
        let draft = self.folder.join(".draft.yaml");
        let root = yaml::parse(&draft, write::to_yaml(document));
        let mut files = vec![draft];
        let root = root.and_then(|root| extends::inherit(root, Family::Scenario, &mut files));
        let root = if self.lends_a_model { root.and_then(scenario::lend_a_model) } else { root };
        Ok(root
            .and_then(|root| scenario::resolve(root, files, &[]))
            .and_then(written_keys::hide_in))
    }

    /// The document of `scenario`, which has one plan for each variant that it keeps.
    pub fn document_of(&self, scenario: &Scenario, output: &Path) -> Result<Value> {
        let file = scenario.files.first().context("the scenario has no file")?;
        let root = extends::read(file, Family::Scenario, &mut Vec::new())?;
        let mut rebaser = PathRebaser {
            to: &self.folder,
            copies: self
                .folder
                .join(output.with_extension("files").file_name().unwrap_or_default()),
            plans: &scenario.variants,
            trail: Vec::new(),
            here: Regex::new(r"\{\{\s*here\s*\}\}")?,
        };
        let mut document = json!({"version": 1, "name": scenario.name});
        for entry in root.entries().iter().filter(|entry| entry.key != "matrix") {
            let is_unused =
                |variant: &String| scenario.variants.iter().all(|p| p.variant != *variant);
            let mut node = entry.value.clone();
            if let (NodeKind::Map(variants), "variants") = (&mut node.kind, entry.key.as_str()) {
                variants.retain(|variant| !is_unused(&variant.key));
            }
            document[&entry.key] = rebaser.under(&entry.key, &node)?;
        }
        let original = document.clone();
        let is_kept = |name: &str| scenario.variants.iter().any(|plan| plan.variant == name);
        for (name, check) in scenario.variants.iter().flat_map(|plan| &plan.checks) {
            if !check.leaves().into_iter().flat_map(|leaf| leaf.other_variants()).all(is_kept) {
                remove(&mut document, &child("/checks", name));
            }
        }
        settle_variants(&mut document, scenario);
        drop_dangling_refs(&mut document, &original);
        let moved = self.load(&document)??.variants;
        if !moved.iter().map(inputs).eq(scenario.variants.iter().map(inputs)) {
            return Err(InputError::new("the scenario's paths would mean other files at -o")
                .hint("write the output beside the scenario, and give --set absolute paths")
                .into());
        }
        self.tidy(document)
    }

    /// Drops the variables that nothing reads.
    pub fn tidy(&self, mut document: Value) -> Result<Value> {
        let plans_of = |document: &Value| -> Result<Vec<Plan>> {
            let mut plans = self.load(document)?.map(|it| it.variants).unwrap_or_default();
            plans.iter_mut().for_each(|plan| plan.vars.clear());
            Ok(plans)
        };
        let plans = plans_of(&document)?;
        let wanted = serde_json::to_value(&plans)?;
        // Even with the lab's own value, such a variable keeps `compare` from a release build.
        let is_needed = |name: &str| plans.iter().any(|it| it.lab.release_vars.contains_key(name));
        let variants = keys(&document["variants"]).map(|name| child("/variants", &name));
        for owner in variants.chain([String::new()]).collect::<Vec<_>>() {
            let vars = child(&owner, "vars");
            for name in keys(document.pointer(&vars).unwrap_or_default()).collect::<Vec<_>>() {
                let mut without = document.clone();
                remove(&mut without, &child(&vars, &name));
                if !is_needed(&name) && serde_json::to_value(plans_of(&without)?)? == wanted {
                    document = without;
                }
            }
            for key in ["vars", "args", "env", "patches", "checks", "steps"] {
                let place = child(&owner, key);
                if document.pointer(&place).is_some_and(is_empty) {
                    remove(&mut document, &place);
                }
            }
        }
        Ok(document)
    }
}

/// What a plan reads from outside, by content where it may have been copied.
fn inputs(plan: &Plan) -> Value {
    let bodies = plan.requests().flat_map(|(_, request)| request.files());
    let sums: Vec<_> =
        plan.patches.iter().chain(bodies).map(|file| digest::of_path(file).ok()).collect();
    let goldens: Vec<_> = plan.goldens.values().collect();
    json!([
        plan.source,
        Vec::from_iter(plan.model.iter().chain(plan.models.values()).map(|it| &it.path)),
        sums,
        goldens
    ])
}

/// Turns a tree into plain values, with each path made relative to another folder.
struct PathRebaser<'a> {
    to: &'a Path,
    /// For the files of a shipped scenario, which lie in the cache.
    copies: PathBuf,
    plans: &'a [Plan],
    /// The keys above the node at hand.
    trail: Vec<String>,
    here: Regex,
}

impl PathRebaser<'_> {
    fn under(&mut self, key: &str, node: &Node) -> Result<Value> {
        self.trail.push(key.into());
        let value = self.value(node);
        self.trail.pop();
        value
    }

    fn value(&mut self, node: &Node) -> Result<Value> {
        Ok(match &node.kind {
            NodeKind::Null => Value::Null,
            NodeKind::Typed { value, spelling } => {
                let is_data = self.trail.iter().any(|key| key == "send" || key == "checks");
                let written = value.to_string();
                if is_data || written == *spelling { value.clone() } else { json!(spelling) }
            }
            NodeKind::Text(text) => match self.lone_variable(text) {
                Some(value) => value,
                None => self.text(text, node.place.folder())?.into(),
            },
            NodeKind::List(items) => {
                items.iter().map(|item| self.value(item)).collect::<Result<_>>()?
            }
            NodeKind::Map(entries) => {
                let mut map = Map::new();
                for entry in entries {
                    map.insert(entry.key.clone(), self.under(&entry.key, &entry.value)?);
                }
                map.into()
            }
        })
    }

    /// In a request, a variable that is the same for every variant is written out, so it can be
    /// cut.
    fn lone_variable(&self, text: &str) -> Option<Value> {
        let name = text.strip_prefix("{{")?.strip_suffix("}}")?.trim();
        let value = self.plans.first()?.vars.get(name)?;
        let is_fixed = self.plans.iter().all(|plan| plan.vars.get(name) == Some(value));
        let is_sent = self.trail.get(1).is_some_and(|key| key == "send");
        (is_sent && is_fixed && !value.to_string().contains("{{")).then(|| value.clone())
    }

    fn text(&self, text: &str, from: &Path) -> Result<String> {
        if self.here.is_match(text) {
            let path = Path::new("{{ here }}").join(self.relative_path_to(from)?);
            let path = path.to_string_lossy();
            return Ok(self
                .here
                .replace_all(text, regex::NoExpand(path.trim_end_matches('/')))
                .into());
        }
        let trail: Vec<&str> = self.trail.iter().map(String::as_str).collect();
        let trail = if let ["variants", _, rest @ ..] = &trail[..] { rest } else { &trail };
        let kind = match trail {
            ["lab"] | ["lab", "extends"] => Some(LibraryKind::Labs),
            ["model"] | ["model", "extends"] | ["models", _] | ["models", _, "extends"] => {
                Some(LibraryKind::Models)
            }
            _ => None,
        };
        if let Some((kind, Ok(file))) = kind.map(|kind| (kind, kind.find(text, from))) {
            let sum = |file: &Path| digest::of_file(file).ok();
            let is_found = kind.find(text, self.to).is_ok_and(|found| sum(&found) == sum(&file));
            let file = file.canonicalize()?;
            return Ok(if is_found {
                text.into()
            } else {
                relative(&file, self.to).display().to_string()
            });
        }
        if let (["source"] | ["lab", "source"] | ["patches"], Some((kind @ ("path" | "git"), rest))) =
            (trail, text.split_once(':'))
            && from.join(rest.split('#').next().unwrap_or(rest)).exists()
        {
            return Ok(format!("{kind}:{}", self.relative_path_to(from)?.join(rest).display()));
        }
        let is_path = match trail {
            ["patches"] | ["steps", "send", _, "body_file"] | ["checks", .., "golden"] => true,
            ["steps", "send", _, "form", _, "file"] | ["models", _, "path"] => true,
            ["model", "path"] | ["source", "path"] | ["lab", "source", "path"] => true,
            ["source", "git"] | ["lab", "source", "git"] => from.join(text).exists(),
            _ => false,
        };
        if !is_path || text.starts_with(['/', '~']) || text.starts_with("{{") {
            return Ok(text.into());
        }
        Ok(self.relative_path_to(from)?.join(text).to_string_lossy().into_owned())
    }

    fn relative_path_to(&self, folder: &Path) -> Result<PathBuf> {
        let embedded = files::cache_dir().join("embedded");
        if !embedded.canonicalize().is_ok_and(|embedded| folder.starts_with(embedded)) {
            return Ok(relative(folder, self.to));
        }
        let copy = self.copies.join(folder.file_name().unwrap_or_default());
        if !copy.exists() {
            files::copy_tree(folder, &copy)?;
            files::remove(&copy.join("scenario.yaml"))?;
        }
        let sum = |folder: &Path, name: &Path| digest::of_file(&folder.join(name)).ok();
        let differs =
            |it: &PathBuf| !it.ends_with("scenario.yaml") && sum(folder, it) != sum(&copy, it);
        if files::list(folder)?.iter().any(differs) {
            return Err(InputError::new(format!("{} holds other files", copy.display()))
                .hint("move it, or give -o another name")
                .into());
        }
        Ok(relative(&copy, self.to))
    }
}

/// Folders that share only the root are not moved together, so such a path stays absolute.
fn relative(path: &Path, from: &Path) -> PathBuf {
    let is_near = path.iter().take(2).eq(from.iter().take(2));
    pathdiff::diff_paths(path, from).filter(|_| is_near).unwrap_or_else(|| path.to_owned())
}

/// Writes out each variant's matrix cell and `--set` values, and drops what only others run.
fn settle_variants(document: &mut Value, scenario: &Scenario) {
    for plan in &scenario.variants {
        remove(document, &child(&child("/variants", &plan.variant), "matrix"));
        for (name, value) in &plan.vars {
            let set = scenario.settings.iter().rfind(|setting| setting.name == *name);
            let Some(spelling) = plan.cell.get(name).or(set.map(|set| &set.value)) else {
                continue;
            };
            let written = value.to_string();
            let is_respelt = value.is_number() && written != *spelling;
            document["variants"][&plan.variant]["vars"][name] =
                if is_respelt { json!(spelling) } else { value.clone() };
        }
    }
    let runs_here = |item: &mut Value| {
        let Some(only) = item["variants"].as_array().filter(|only| !only.is_empty()) else {
            return true;
        };
        let is_listed = |plan: &&Plan| {
            only.iter().any(|name| {
                plan.is_named(&name.as_str().map_or_else(|| name.to_string(), str::to_owned))
            })
        };
        let kept: Vec<_> = scenario.variants.iter().filter(is_listed).map(|p| &p.variant).collect();
        item["variants"] = json!(kept);
        if kept.len() == scenario.variants.len() {
            remove(item, "/variants");
        }
        !kept.is_empty()
    };
    name_watched_steps(document);
    if let Some(Value::Array(steps)) = document.get_mut("steps") {
        steps.retain_mut(runs_here);
    }
    if let Some(Value::Object(checks)) = document.get_mut("checks") {
        checks.retain(|_, check| runs_here(check));
    }
}

/// A step's default name is its place, which changes when an earlier step goes.
fn name_watched_steps(document: &mut Value) {
    let checks = document["checks"].to_string();
    let Some(Value::Array(steps)) = document.get_mut("steps") else { return };
    for (index, step) in steps.iter_mut().enumerate() {
        let name = json!(format!("step-{}", index + 1));
        if step["name"].is_null() && checks.contains(&name.to_string()) {
            step["name"] = name;
        }
    }
}
