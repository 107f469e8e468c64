//! From a scenario file to its plans.

use super::device::Profile;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::extends::{self, Family};
use super::library::LibraryKind;
use super::syntax::{self, ScenarioFile, VariantFile};
use super::template::{self, Vars};
use super::validate::{self, Written};
use super::yaml::{self, Node, NodeKind};
use super::{Lab, Model, Plan, Scenario, Scoring, Source, built_in, service, shorthand};
use crate::error::InputError;

const MAX_VARIANTS: usize = 1000;
const MAX_TOTAL_BYTES: usize = 256 << 20;

/// A `--set name=value`.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Setting {
    pub name: String,
    pub value: String,
}

impl std::str::FromStr for Setting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
        Ok(Self { name: name.trim().to_owned(), value: value.to_owned() })
    }
}

impl Setting {
    /// The value as YAML, so that `n=8` is a number. Paths in it are relative to the current
    /// folder.
    fn node(&self) -> Result<Node, InputError> {
        let path = std::env::current_dir().unwrap_or_default().join(template::SET_FILE);
        let bracketed =
            self.value.starts_with(['[', '{', '"', '\'']) && !self.value.starts_with("{{");
        match yaml::parse(&path, self.value.clone()) {
            Ok(node) if bracketed || node.spelling() == Some(&self.value) => Ok(node),
            Err(error) if bracketed => Err(error),
            _ => yaml::parse(&path, serde_json::Value::from(&*self.value).to_string()),
        }
    }
}

pub fn load(path: &Path, settings: &[Setting]) -> Result<Scenario, InputError> {
    let mut files = Vec::new();
    let root = extends::read(path, Family::Scenario, &mut files)?;
    resolve(root, files, settings)
}

/// A file that only says which engine to search needs no model, since a search brings its own.
/// This gives it one, so that it can be read.
pub fn lend_a_model(mut root: Node) -> Result<Node, InputError> {
    let lent = yaml::parse(&root.place.file.path, "model: tiny-llama".to_owned())?;
    let lacks_one = root.get("model").or(root.get("steps")).is_none();
    if let (NodeKind::Map(entries), true) = (&mut root.kind, lacks_one) {
        entries.extend_from_slice(lent.entries());
    }
    Ok(root)
}

pub fn load_for_search(path: &Path, settings: &[Setting]) -> Result<Scenario, InputError> {
    let mut files = Vec::new();
    let root = extends::read(path, Family::Scenario, &mut files)?;
    resolve(lend_a_model(root)?, files, settings)
}

/// `files` are those that `root` was read from, the scenario's own first.
pub fn resolve(
    mut root: Node,
    files: Vec<PathBuf>,
    settings: &[Setting],
) -> Result<Scenario, InputError> {
    if let Some(version) = root.get("version").filter(|version| version.spelling() != Some("1")) {
        return Err(version
            .error("this reprolab reads version 1 of the scenario language")
            .hint("write `version: 1`, or upgrade reprolab"));
    }
    let variants = match root.take("variants") {
        Some(variants) => {
            variants.require_map("`variants`")?;
            variants
                .entries()
                .iter()
                .map(|entry| (entry.key.clone(), entry.value.clone()))
                .collect()
        }
        None => Vec::new(),
    };
    let default = ("default".to_owned(), Node::null(&root.place));
    let variants = if variants.is_empty() { vec![default] } else { variants };
    let matrix = root.take("matrix");
    let given = settings.to_vec();
    let settings = settings
        .iter()
        .map(|s| Ok((s.name.clone(), s.node()?)))
        .collect::<Result<_, InputError>>()?;
    let mut loader = Loader {
        name: default_name(&files[0]),
        variant_names: variants.iter().map(|(name, _)| name.clone()).collect(),
        root,
        files,
        settings,
        library_files: HashMap::new(),
    };

    let mut cells = Vec::new();
    for (name, mut variant) in variants {
        let own = variant.take("matrix");
        let room = MAX_VARIANTS - cells.len();
        if room == 0 {
            return Err(variant
                .error("there are more than 1000 variants")
                .hint("split the scenario"));
        }
        for cell in loader.cells([&matrix, &own], room)? {
            cells.push((name.clone(), variant.clone(), cell));
        }
    }
    let (count, as_written) = (cells.len(), template::weight(&loader.root));
    let mut scenario: Option<Scenario> = None;
    let mut written = Vec::new();
    for (name, variant, cell) in cells {
        let (one, nodes) = loader.plan(&name, variant, cell)?;
        // By weight, since aliases, templates and `extends` make a small file large.
        let filled = template::weight(&nodes.root) + template::weight(&nodes.variant);
        if as_written.max(filled) * count > MAX_TOTAL_BYTES {
            return Err(loader
                .root
                .error("the scenario's size times its variants is past the limit of 256 MiB")
                .hint("use `body_file`, or fewer variants"));
        }
        match &mut scenario {
            Some(all) => all.variants.extend(one.variants),
            None => scenario = Some(one),
        }
        written.push(nodes);
    }
    let mut scenario = scenario.expect("there is always a variant");
    validate::across_variants(&scenario, &written)?;
    scenario.plan_scoring();
    (scenario.files, scenario.settings) = (loader.files, given);
    Ok(scenario)
}

fn default_name(file: &Path) -> String {
    let stem = file.file_stem().unwrap_or_default();
    let folder = file.parent().and_then(Path::file_name).filter(|_| stem == "scenario");
    folder.unwrap_or(stem).to_string_lossy().into_owned()
}

type Cell = IndexMap<String, Node>;

struct Loader {
    name: String,
    root: Node,
    variant_names: Vec<String>,
    files: Vec<PathBuf>,
    settings: IndexMap<String, Node>,
    library_files: HashMap<PathBuf, Node>,
}

impl Loader {
    fn cells(&self, matrices: [&Option<Node>; 2], room: usize) -> Result<Vec<Cell>, InputError> {
        let mut axes = IndexMap::new();
        for matrix in matrices.into_iter().flatten() {
            matrix.require_map("`matrix`")?;
            for entry in matrix.entries() {
                template::require_var_name(entry)?;
                if entry.value.items().is_empty() {
                    return Err(entry
                        .value
                        .error("a matrix needs a list of values")
                        .hint("write it like n: [2, 5, 8]"));
                }
                axes.insert(&entry.key, &entry.value);
            }
        }
        let mut cells = vec![Cell::new()];
        for (name, axis) in axes {
            let values = self.settings.get(name).map_or(axis.items(), std::slice::from_ref);
            if cells.len() * values.len() > room {
                return Err(axis
                    .error("the matrix makes more than 1000 variants")
                    .hint("split the scenario"));
            }
            let with = |cell: &Cell, value: &Node| {
                cell.clone().into_iter().chain([(name.clone(), value.clone())]).collect()
            };
            cells = cells
                .iter()
                .flat_map(|cell| values.iter().map(move |value| with(cell, value)))
                .collect();
        }
        Ok(cells)
    }

    /// A lab or a model, with its name if it has one.
    fn resolve(
        &mut self,
        node: &Node,
        kind: LibraryKind,
        vars: &Vars,
    ) -> Result<(Option<String>, Node), InputError> {
        let node = if node.spelling().is_some() { vars.fill(node, &[])? } else { node.clone() };
        let is_unset = |text: &str| {
            vars.unset.borrow().iter().any(|name| text.starts_with(&template::placeholder(name)))
        };
        let mut files = Vec::new();
        let resolved = match node.spelling() {
            None => {
                node.require_map("this")?;
                (None, extends::inherit(node, Family::Library(kind), &mut files)?)
            }
            // A required variable that has no value yet.
            Some(name) if is_unset(name) && matches!(kind, LibraryKind::Models) => {
                (None, yaml::parse(&node.place.file.path, format!("path: {name}"))?)
            }
            Some(name) => {
                let here = |error: InputError| error.or_at(&node.place);
                let path = kind.find(name, node.place.folder()).map_err(here)?;
                if !self.library_files.contains_key(&path) {
                    let read =
                        extends::read(&path, Family::Library(kind), &mut files).map_err(here)?;
                    self.library_files.insert(path.clone(), read);
                }
                (Some(name.to_owned()), self.library_files[&path].clone())
            }
        };
        files.retain(|file| !self.files.contains(file));
        self.files.extend(files);
        Ok(resolved)
    }

    fn model(&mut self, node: &Node) -> Result<Model, InputError> {
        let model: Model = node.typed()?;
        if model.recipe.is_some() && model.convert.is_none() {
            return Err(node
                .near("recipe")
                .error("only a model that is generated takes a recipe")
                .hint("add `extends: generated`, or for vLLM `extends: generated-hf`"));
        }
        let Some(file) = model.chat_template.clone() else { return Ok(model) };
        let here = node.near("chat_template");
        if model.convert.is_none() {
            return Err(here
                .error("only a model that is generated takes a chat template")
                .hint("add `extends: scripted`, or give the server the template as an argument"));
        }
        let file = file.canonicalize().map_err(|_| {
            here.error(format!("there is no file {}", file.display()))
                .hint("its path is relative to this file")
        })?;
        self.files.extend(Some(file.clone()).filter(|it| !self.files.contains(it)));
        Ok(model.with_chat_template(&file))
    }

    fn profiles(
        &mut self,
        lab: &Node,
        vars: &Vars,
    ) -> Result<IndexMap<String, Profile>, InputError> {
        let mut profiles = IndexMap::new();
        for need in lab.get("needs").map_or(&[][..], Node::items) {
            let name: String = need.typed()?;
            let is_unset = vars.unset.borrow().iter().any(|it| name == template::placeholder(it));
            if name == "none" {
                return Err(need.error("`none` is no device").hint("write `needs: []`"));
            } else if !is_unset {
                let (_, node) = self.resolve(need, LibraryKind::Devices, vars)?;
                profiles.insert(name, Profile::of(&node)?);
            }
        }
        Ok(profiles)
    }

    /// A scenario of just this variant.
    fn plan(
        &mut self,
        variant_name: &str,
        mut variant: Node,
        cell: Cell,
    ) -> Result<(Scenario, Written), InputError> {
        let mut root = self.root.clone();
        let mut vars = Vars::default();
        vars.extend(root.take("vars").as_ref())?;
        vars.extend(variant.take("vars").as_ref())?;
        vars.values.extend(cell.clone());
        self.apply_settings(&mut vars);

        let (lab, model) = (root.take("lab"), root.take("model"));
        let Some(lab) = variant.take("lab").or(lab) else {
            let known = LibraryKind::Labs.names(root.place.folder());
            let misspelt = vars
                .fill(&root, template::RUN_NAMES)
                .and_then(|root| {
                    validate::shapes(&root, &Node::null(&root.place))
                        .and_then(|()| root.typed::<ScenarioFile>())
                })
                .err();
            return Err(misspelt.unwrap_or_else(|| {
                root.error("`lab` is missing")
                    .hint(format!("add `lab: NAME`; {}", crate::util::text::suggest("", known)))
            }));
        };
        let (lab_name, mut lab_node) = self.resolve(&lab, LibraryKind::Labs, &vars)?;
        let own = std::mem::take(&mut vars.values);
        vars.extend(lab_node.take("vars").as_ref())?;
        vars.values.extend(own);
        self.apply_settings(&mut vars);

        let mut other_models = IndexMap::new();
        for models in [root.take("models"), variant.take("models")].into_iter().flatten() {
            models.require_map("`models`")?;
            other_models
                .extend(models.entries().iter().map(|it| (it.key.clone(), it.value.clone())));
        }
        other_models.retain(|_, node| !node.is_null());
        let saved = saved_names(&root, &vars)?;
        let services = root.get("services").map_or(&[][..], Node::entries);
        vars.of_run.extend(services.iter().map(|entry| service::port_name(&entry.key)));
        vars.of_run
            .extend(other_models.keys().map(|name| format!("models.{name}")).chain(saved.clone()));

        let lab_node = fill_sections(&lab_node, &vars)?;
        let model_choice = variant.take("model").or(model);
        let root = fill_sections(&root, &vars)?;
        let variant = fill_sections(&variant, &vars)?;
        let (lab_in_force, switched_off) = with_scenario_checks(&lab_node, &root);
        validate::shapes(&root, &lab_in_force).map_err(|error| vars.blame_unset(error))?;
        let mut lab: Lab = lab_in_force.typed()?;
        let devices = self.profiles(&lab_node, &vars)?;
        lab.needs.retain(|need| devices.contains_key(need));
        let is_none =
            |node: &Node| vars.fill(node, &[]).is_ok_and(|it| it.spelling() == Some("none"));
        let has_no_model = model_choice.as_ref().is_some_and(is_none);
        let (mut models, mut model_nodes) = (IndexMap::new(), Vec::new());
        for (name, node) in other_models {
            let node = vars.fill(
                &self.resolve(&node, LibraryKind::Models, &vars)?.1,
                template::CONVERT_NAMES,
            )?;
            models.insert(name, self.model(&node)?);
            model_nodes.push(node);
        }
        let (model_name, model_node) = match model_choice.filter(|_| !has_no_model) {
            Some(node) => {
                let (name, node) = self.resolve(&node, LibraryKind::Models, &vars)?;
                (name, Some(vars.fill(&node, template::CONVERT_NAMES)?))
            }
            None => (None, None),
        };
        let model = model_node.as_ref().map(|node| self.model(node)).transpose()?;

        let mut file: ScenarioFile = root.typed()?;
        let own: VariantFile = variant.typed()?;
        for (index, step) in
            file.steps.iter_mut().enumerate().filter(|(_, step)| step.name.is_empty())
        {
            step.name = format!("step-{}", index + 1);
        }
        let unset: Vec<String> = vars.unset.borrow().iter().cloned().collect();
        let spell = |node: &Node| match node.spelling() {
            Some(text) => Ok(text.to_owned()),
            None => node.typed::<serde_json::Value>().map(|value| value.to_string()),
        };
        let cell: IndexMap<_, _> = cell
            .iter()
            .map(|(k, v)| Ok((k.clone(), spell(v)?)))
            .collect::<Result<_, InputError>>()?;
        let suffix = cell
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(",");
        let written =
            Written { root, variant, lab: lab_node, model: model_node, models: model_nodes };
        let folders: BTreeSet<PathBuf> =
            self.files.iter().filter_map(|file| Some(file.parent()?.to_owned())).collect();
        let source = own.source.or(file.source).or(lab.source.take());
        let complete = unset.is_empty();

        let mut plan = Plan {
            scenario: file.name.unwrap_or_else(|| self.name.clone()),
            name: if cell.is_empty() {
                variant_name.to_owned()
            } else {
                format!("{variant_name}[{suffix}]")
            },
            variant: variant_name.to_owned(),
            about: own.about,
            cell,
            vars: vars
                .values
                .iter()
                .map(|(k, v)| Ok((k.clone(), v.typed()?)))
                .collect::<Result<_, InputError>>()?,
            unset,
            lab_name,
            source: source
                .map(|source| lower_source(source, written.source(), complete))
                .transpose()?,
            patches: [file.patches, own.patches].concat(),
            model_name,
            model,
            models,
            files: file.files,
            services: file.services,
            args: [file.args, own.args].concat(),
            env: std::mem::take(&mut lab.env).into_iter().chain(file.env).chain(own.env).collect(),
            limits: own.limits.or(file.limits),
            timeouts: file.timeouts.or(std::mem::take(&mut lab.timeouts)),
            repeat: file.repeat.map_or(1, |count| count.get()),
            flaky: file.flaky,
            tools: written.root.get("tools").map(Node::typed).transpose()?,
            setup: file.setup,
            steps: file.steps,
            checks: file
                .checks
                .into_iter()
                .filter_map(|(name, check)| Some((name, check?)))
                .collect(),
            switched_off,
            fail_on: file.fail_on,
            stacks: file.stacks,
            devices,
            scoring: Scoring::default(),
            expect: own.expect,
            lab,
            schemas: BTreeMap::new(),
            goldens: BTreeMap::new(),
            folders: folders.into_iter().collect(),
        };
        if has_no_model || plan.is_given_no_model() {
            plan.serve_no_model();
        }
        plan.files = std::mem::take(&mut plan.lab.files).into_iter().chain(plan.files).collect();
        validate::plan(&plan, &written, &self.variant_names)?;
        plan.narrow();
        validate::saved_names(&plan, &written, &saved)?;
        validate::expectation(&plan, &written)?;
        plan.read_files()?;
        let scenario = Scenario {
            name: plan.scenario.clone(),
            about: file.about,
            links: file.links,
            tags: file.tags,
            files: Vec::new(),
            settings: Vec::new(),
            variants: vec![plan],
        };
        Ok((scenario, written))
    }

    fn apply_settings(&self, vars: &mut Vars) {
        for (name, value) in &mut vars.values {
            if let Some(set) = self.settings.get(name) {
                *value = set.clone();
            }
        }
    }
}

/// The names under `save` in the steps, which are read before any template is filled.
fn saved_names(root: &Node, vars: &Vars) -> Result<BTreeSet<String>, InputError> {
    let steps = root.get("steps").map_or(&[][..], Node::items);
    let requests = steps.iter().filter_map(|step| step.get("send")).flat_map(Node::entries);
    let mut names = BTreeSet::new();
    for entry in requests.filter_map(|it| it.value.get("save")).flat_map(Node::entries) {
        template::require_var_name(entry)?;
        if vars.values.contains_key(&entry.key) || entry.key.contains(['.', ':']) {
            let problem = format!("`{}` is a variable, or no plain name", entry.key);
            return Err(entry.key_place.error(problem).hint("save it under another name"));
        }
        names.insert(entry.key.clone());
    }
    Ok(names)
}

/// The lab without the checks that the scenario replaces, and the built-ins that either sets to
/// null.
fn with_scenario_checks(lab: &Node, root: &Node) -> (Node, Vec<String>) {
    let [own, of_lab] = [root, lab].map(|node| node.get("checks").map_or(&[][..], Node::entries));
    let turns_off = |entry: &&yaml::Entry| {
        entry.value.is_null()
            && built_in::find(&entry.key).is_some_and(|check| check.can_be_switched_off)
    };
    let switched_off: Vec<String> =
        own.iter().chain(of_lab).filter(turns_off).map(|entry| entry.key.clone()).collect();
    let mut lab = lab.clone();
    if let Some(checks) = lab.get_mut("checks") {
        for name in own.iter().map(|entry| &entry.key).chain(&switched_off) {
            checks.take(name);
        }
    }
    (lab, switched_off)
}

/// Fills each top-level key with the names that will be known when that key is used.
fn fill_sections(node: &Node, vars: &Vars) -> Result<Node, InputError> {
    let mut node = node.clone();
    if let NodeKind::Map(entries) = &mut node.kind {
        for entry in entries {
            let later = match entry.key.as_str() {
                "build" => template::BUILD_NAMES,
                "tools" => template::TOOL_NAMES,
                "source" | "patches" | "image" | "limits" => &[],
                _ => template::RUN_NAMES,
            };
            entry.value = vars.fill(&entry.value, later)?;
            // A required variable with no value spells nothing yet.
            let is_complete = vars.unset.borrow().is_empty();
            match entry.key.as_str() {
                "source" if is_complete => shorthand::spell_out_source(&mut entry.value)?,
                "patches" if is_complete => shorthand::spell_out_patches(&mut entry.value)?,
                _ => {}
            }
        }
    }
    Ok(node)
}

/// `complete` is false while a required variable has no value.
fn lower_source(
    mut source: syntax::Source,
    node: &Node,
    complete: bool,
) -> Result<Source, InputError> {
    validate::source(&source, node, complete)?;
    // A repository on this machine is named relative to the file, like any path.
    let folder = node.near("git").place.folder();
    if let Some(Ok(local)) = source.git.as_ref().map(|git| folder.join(git).canonicalize()) {
        source.git = Some(local.to_string_lossy().into_owned());
    }
    source.try_into().map_err(|problem| node.error(problem))
}
