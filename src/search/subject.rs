//! The engine to hunt on, as the part of a scenario that every finding shares.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use reprolab_core::dialect::Api;
use reprolab_core::error::InputError;
use reprolab_core::scenario::built_in::WITHIN_MEMORY;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::library::LibraryKind;
use reprolab_core::scenario::model::Recipe;
use reprolab_core::scenario::{Argv, Env, Model, Plan, Scenario, Size, template};
use reprolab_core::util::files;
use reprolab_import::shorthand::{self, Folder};
use reprolab_search::store::Finding;
use reprolab_search::{GENERATED, MINIATURE, Setup, model_key, template_key};
use serde_json::{Value, json};

use super::folder::TEMPLATES_DIR;
use crate::cause::shrink::DraftLoader;

/// The keys of a scenario that a variant may have too.
const OF_A_VARIANT: [&str; 8] =
    ["lab", "source", "patches", "model", "args", "env", "limits", "vars"];

/// What the command line says. Each part overrides the scenario's.
#[derive(Clone, Default)]
pub struct Choice {
    /// With one variant.
    pub scenario: Option<Scenario>,
    pub lab: Option<String>,
    pub source: Option<String>,
    pub patches: Vec<PathBuf>,
    pub model: Option<String>,
    /// After the scenario's own.
    pub args: Vec<String>,
    pub headers: IndexMap<String, String>,
    /// Where the scenario sets none of that name.
    pub vars: Env,
    /// The lab's flags are left out.
    pub has_fixed_args: bool,
    /// The lab's models are used even beside the user's.
    pub uses_small_models: bool,
    /// Those that need a scripted model are left out where the lab has none. Default: `api`.
    pub focus: Vec<Focus>,
    pub architectures: Vec<String>,
    /// For each engine.
    pub memory_max: Option<Size>,
    /// The server is running already.
    pub is_external: bool,
}

pub struct Subject {
    /// A scenario with no steps. Its paths are relative to the folder of the findings.
    pub document: Value,
    pub loader: DraftLoader,
    /// The lab's own, if they are used.
    pub models: IndexMap<String, Model>,
    /// The scripted and generated ones by their keys in a plan, each with what a scenario writes for it.
    pub special: IndexMap<String, (Model, Value)>,
    /// The turn in which engines get each focus.
    pub focus: Vec<Focus>,
    /// The names of the chat templates.
    pub templates: Vec<String>,
    /// With none, all that the engine knows.
    pub architectures: Vec<String>,
    pub has_own_model: bool,
    /// The lab's features can be switched on, and are wanted.
    pub has_features: bool,
    pub has_fixed_args: bool,
    /// Its one step only carries the headers.
    pub scenario: Scenario,
}

impl Subject {
    /// `folder` exists, and is where findings are written.
    pub fn new(choice: &Choice, folder: &Path) -> Result<Self> {
        let output = folder.join("scenario.yaml");
        let loader = DraftLoader::beside(&output)?;
        let mut document = match &choice.scenario {
            Some(scenario) => without_steps(loader.for_search().document_of(scenario, &output)?),
            None => json!({"version": 1}),
        };
        apply(choice, &mut document, &Folder(folder.canonicalize()?))?;

        let mut headers = choice.headers.clone();
        let plans = choice.scenario.iter().flat_map(|scenario| &scenario.variants);
        headers.extend(
            plans.flat_map(Plan::requests).flat_map(|(_, request)| request.headers.clone()),
        );
        let load = |model: Option<&str>| {
            let mut document = document.clone();
            document["steps"] = json!([{"send": {"any": {"prompt": "Hi", "headers": headers}}}]);
            if let Some(name) = model {
                document["model"] = name.into();
            }
            // The draft is no file of the user's, so a place in it would only mislead.
            anyhow::Ok(loader.load(&document)?.map_err(|error| match &error.place {
                Some(place) if place.folder() == folder.canonicalize().unwrap_or_default() => {
                    InputError { place: None, ..error }
                }
                _ => error,
            })?)
        };
        // The lab says which models suit it, and can only be read with some model.
        let has_own_model = !document["model"].is_null();
        let plan = load((!has_own_model).then_some("tiny-llama"))?.variants.remove(0);
        let needs_model =
            template::names_in(&(plan.start_commands(), &plan.files, &plan.env)).contains("model");
        let mut names = plan.lab.hunt.models.clone();
        names.extend((names.is_empty() && !has_own_model).then(|| "tiny-llama".into()));
        if !choice.focus.is_empty()
            && !choice
                .focus
                .iter()
                .any(|it| [Focus::Api, Focus::Features, Focus::Limits].contains(it))
        {
            names.truncate(1);
        }
        let (mut models, mut folders) = (IndexMap::new(), Vec::new());
        for name in
            names.iter().filter(|_| needs_model && (!has_own_model || choice.uses_small_models))
        {
            let plan = load(Some(name))?.variants.remove(0);
            models.extend(plan.model.map(|model| (name.clone(), model)));
            folders.extend(plan.folders);
        }
        let (lab, mut special) = (&plan.lab.hunt, IndexMap::new());
        let can_choose_model = needs_model && !choice.is_external;
        let generated = lab.architectures.model.as_ref().filter(|_| !plan.lab.learner.is_empty());
        let usual = if lab.focus.is_empty() { &[Focus::Api; 4][..] } else { &lab.focus };
        let mut focus = usual.to_vec();
        focus.extend(choice.focus.iter().filter(|it| !usual.contains(it)));
        focus.retain(|it| choice.focus.contains(it));
        let has_features = !models.is_empty()
            && can_choose_model
            && !lab.features.is_empty()
            && !choice.has_fixed_args
            && focus.iter().any(|it| [Focus::Features, Focus::Limits].contains(it));
        focus.retain(|it| match it {
            Focus::Api | Focus::Limits => true,
            Focus::Features => has_features,
            Focus::Load | Focus::Templates => can_choose_model && !lab.scripted_models.is_empty(),
            Focus::Architectures => can_choose_model && generated.is_some(),
        });
        let mut wanted = Vec::from_iter(
            generated.filter(|_| can_choose_model).map(|it| (GENERATED.to_owned(), it.clone())),
        );
        for name in lab
            .scripted_models
            .iter()
            .filter(|_| focus.contains(&Focus::Load) || focus.contains(&Focus::Templates))
        {
            let flags = lab.load.flags.iter().flat_map(|it| it.one_of.clone()).collect();
            let companions =
                Setup { model: Some(name.clone()), flags, ..Setup::default() }.companions();
            let names = [name.clone()].into_iter().chain(companions.into_iter().map(|it| it.1));
            wanted.extend(names.map(|it| (it.clone(), it)));
        }
        for feature in lab.features.values().filter(|_| has_features) {
            let model = feature.model.clone().or(names.first().cloned());
            let companions =
                Setup { model, flags: feature.one_of.clone(), ..Setup::default() }.companions();
            wanted.extend(companions.into_iter().map(|it| (it.1.clone(), it.1)));
        }
        for (key, name) in wanted {
            let plan = load(Some(&name))?.variants.remove(0);
            special.extend(plan.model.map(|model| (model_key(&key), (model, json!(name)))));
            folders.extend(plan.folders);
        }
        let mut scenario =
            load(models.keys().next().filter(|_| !has_own_model).map(String::as_str))?;
        let own = &mut scenario.variants[0].folders;
        own.extend(folders);
        own.sort();
        own.dedup();
        (scenario.name, scenario.variants[0].scenario) = ("hunt".into(), "hunt".into());
        scenario.files.remove(0);
        let plan = &mut scenario.variants[0];
        // The lab's cap fits only its own models, on the CPU.
        let is_small =
            !has_own_model && plan.lab.needs.is_empty() && plan.lab.backend.on_cpu.is_empty();
        plan.lab.hunt.memory_max =
            choice.memory_max.or(plan.lab.hunt.memory_max.filter(|_| is_small));
        plan.limits.memory_max.take_if(|_| choice.memory_max.is_some());
        if choice.has_fixed_args || choice.is_external {
            let lab = &mut scenario.variants[0].lab.hunt;
            (lab.args, lab.flags, lab.load.flags, lab.templates.flags) = Default::default();
            (lab.templates.args, lab.templates.parsers) = Default::default();
            let own = &mut lab.architectures;
            (own.args, own.exact, own.shift) = Default::default();
            (own.flags, own.rounding, own.embeddings) = Default::default();
            scenario.variants[0].lab.backend.flags.clear();
        }
        Ok(Self {
            document,
            loader,
            models,
            special,
            architectures: choice.architectures.clone(),
            focus,
            templates: Vec::new(),
            has_own_model,
            has_features,
            has_fixed_args: choice.has_fixed_args || choice.is_external,
            scenario,
        })
    }

    /// `file` lies in the folder `TEMPLATES_DIR` of the findings.
    pub fn add_template(&mut self, name: &str, file: &Path) {
        let scripted = self.scenario.variants[0].lab.hunt.scripted_models.first().cloned();
        self.derive(&scripted.unwrap_or_default(), template_key(name), Some(file), None);
        self.templates.push(name.into());
    }

    /// It is used beside the user's own model, and in place of the lab's architectures.
    pub fn add_miniature(&mut self, recipe: Recipe, template: Option<&Path>) {
        self.derive(GENERATED, model_key(MINIATURE), template, Some(recipe));
        self.architectures.extend(self.architectures.is_empty().then(|| MINIATURE.into()));
    }

    fn derive(&mut self, base: &str, key: String, template: Option<&Path>, recipe: Option<Recipe>) {
        let Some((model, name)) = self.special.get(&model_key(base)) else { return };
        let (mut model, mut written) =
            (Model { recipe, ..model.clone() }, json!({"extends": name}));
        if let Some(file) = template {
            model = model.with_chat_template(file);
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            written["chat_template"] = format!("{TEMPLATES_DIR}/{name}").into();
            let folders = &mut self.scenario.variants[0].folders;
            folders.extend(file.parent().map(Path::to_owned).filter(|it| !folders.contains(it)));
        }
        self.special.insert(key, (model, written));
    }

    /// The names of the models for `api`, the plainest first.
    pub fn small_models(&self) -> Vec<String> {
        let miniature = self.special.contains_key(&model_key(MINIATURE)).then(|| MINIATURE.into());
        self.models.keys().cloned().chain(miniature).collect()
    }

    /// With the lab's models among its others, so that they are installed with it.
    pub fn plan_with_models(&self) -> Plan {
        let mut plan = self.scenario.variants[0].clone();
        plan.models
            .extend(self.models.iter().map(|(name, model)| (model_key(name), model.clone())));
        plan.models.extend(self.special.iter().map(|(key, it)| (key.clone(), it.0.clone())));
        plan
    }

    /// Its document, started in this way.
    fn started_as(&self, setup: &Setup, recipe: Option<&Recipe>) -> serde_json::Map<String, Value> {
        let (mut all, lab) = (self.document.clone(), &self.scenario.variants[0].lab);
        let special = setup.model_key().and_then(|key| Some(self.special.get(&key)?.1.clone()));
        let of_lab = setup.model.clone().filter(|it| self.models.contains_key(it)).map(Value::from);
        special.or(of_lab).into_iter().for_each(|model| all["model"] = model);
        if let Some(recipe) = recipe {
            all["model"] = extending(all["model"].take());
            all["model"]["recipe"] = json!(recipe);
        }
        setup.companions().into_iter().for_each(|(part, name)| all["models"][part] = name.into());
        setup.env(lab).into_iter().for_each(|(name, value)| all["env"][name] = value.into());
        setup.files(lab).into_iter().for_each(|(name, text)| all["files"][name] = text.into());
        // The lab's proof that its device was used can't hold on the CPU.
        for (name, _) in lab.checks.iter().filter(|it| setup.on_cpu && it.1.trigger) {
            all["lab"] = extending(all["lab"].take());
            all["lab"]["checks"][name] = Value::Null;
        }
        let written = |words: Argv| {
            let as_number =
                |word: &str| word.parse::<i32>().ok().filter(|it| it.to_string() == word);
            Vec::from_iter(
                words.iter().map(|word| as_number(word).map_or(json!(word), Value::from)),
            )
        };
        let own = all["args"].as_array().cloned().unwrap_or_default();
        all["args"] =
            [written(setup.args(lab)), own, written(setup.last_args(lab))].concat().into();
        all.as_object().cloned().unwrap_or_default()
    }
}

/// A lab or a model as a map, to which keys can be added.
fn extending(named: Value) -> Value {
    if named.is_string() { json!({"extends": named}) } else { named }
}

/// The scenario that shows a finding. `subjects` are by engine.
pub fn document_of(finding: &Finding, subjects: &[&Subject]) -> Result<Value> {
    let setups = &finding.failing.case.setups;
    let mut sides = Vec::from_iter(
        setups
            .iter()
            .map(|it| subjects[it.engine].started_as(it, finding.workload.recipe.as_ref())),
    );
    let mut variants = json!({"found": {"expect": finding.expect}});
    let mut workload = finding.workload.as_written()?;
    if let [subject, reference] = &mut sides[..] {
        let differing = Vec::from_iter(
            OF_A_VARIANT.iter().filter(|key| subject.get(**key) != reference.get(**key)),
        );
        let own_keys = |side: &mut serde_json::Map<_, _>| {
            Value::from_iter(differing.iter().filter_map(|key| side.shift_remove_entry(**key)))
        };
        variants = json!({"reference": own_keys(reference), "found": own_keys(subject)});
        variants["found"]["expect"] = json!(finding.expect);
    }
    let mut all = serde_json::Map::from_iter([
        ("version".into(), 1.into()),
        ("about".into(), template::escape(&finding.title).into()),
    ]);
    all.extend(sides.swap_remove(0));
    let cap = subjects[0].scenario.variants[0].lab.hunt.memory_max.or(setups[0].memory_max);
    if let Some(cap) = cap.filter(|_| {
        finding.failing.seen.check == WITHIN_MEMORY || finding.failing.case.focus() == Focus::Limits
    }) {
        all.entry("limits").or_insert(json!({}))["memory_max"] = json!(cap);
    }
    all.extend(workload.shift_remove_entry("repeat"));
    all.insert("variants".into(), variants);
    // Those that the user has switched off stay so.
    let off = all.shift_remove("checks").and_then(|it| it.as_object().cloned()).unwrap_or_default();
    workload["checks"].as_object_mut().into_iter().for_each(|checks| checks.extend(off.clone()));
    all.extend(workload);
    all.retain(|_, value| *value != json!([]) && *value != json!({}));
    Ok(all.into())
}

pub fn describe(plan: &Plan) -> String {
    let engine = plan.source.as_ref().map(ToString::to_string).or(plan.lab_name.clone());
    let engine = engine.unwrap_or("the lab's server".into());
    match &plan.patches[..] {
        [] => engine,
        [only] => format!("{engine} + {}", only.name()),
        all => format!("{engine} + {} patches", all.len()),
    }
}

/// Moves the first variant's keys to the top, and drops the variants and what they expect.
pub fn flatten(mut document: Value) -> Value {
    let Value::Object(all) = &mut document else { return document };
    let variants = all.shift_remove("variants").unwrap_or_default();
    let own = variants.as_object().and_then(|all| all.values().next()?.as_object().cloned());
    for (key, value) in own.unwrap_or_default() {
        match (all.get_mut(&key), value) {
            (Some(Value::Array(shared)), Value::Array(more)) => shared.extend(more),
            (Some(Value::Object(shared)), Value::Object(more))
                if ["env", "vars", "limits"].contains(&&*key) =>
            {
                shared.extend(more)
            }
            (_, value) => drop(all.insert(key, value)),
        }
    }
    all.shift_remove("expect");
    document
}

/// Of the checks, only those that are off stay.
fn without_steps(document: Value) -> Value {
    let mut document = flatten(document);
    let Value::Object(all) = &mut document else { return document };
    let dropped = ["name", "about", "links", "tags", "steps", "repeat", "flaky"];
    all.retain(|key, _| !dropped.contains(&&**key));
    if let Some(Value::Object(checks)) = all.get_mut("checks") {
        checks.retain(|_, check| check.is_null());
    }
    document
}

fn apply(choice: &Choice, document: &mut Value, folder: &Folder) -> Result<(), InputError> {
    let existing = |what: &str, path: &str| {
        folder
            .name_for(path)
            .ok_or_else(|| InputError::new(format!("there is no {what} at {path}")))
    };
    match &choice.lab {
        Some(file) if files::is_yaml(file) => document["lab"] = existing("lab", file)?.into(),
        Some(name) => document["lab"] = by_name(name, LibraryKind::Labs, folder),
        None if !document["lab"].is_null() => {}
        // Only what every OpenAI-compatible server must do is asked of an unknown one.
        None if choice.is_external => {
            document["lab"] = json!({"api": "openai", "serve": ["your-server"]})
        }
        None => {
            let source = choice.source.as_deref().unwrap_or_default();
            let api = Api::named_in(source).unwrap_or(Api::LlamaCpp);
            document["lab"] = shorthand::usual_lab(api, source.starts_with("image:")).into();
        }
    }
    if let Some(source) = &choice.source {
        document["source"] = shorthand::source(source, folder)?;
    }
    if let Some(model) = &choice.model {
        let model = shorthand::model(model, folder)?;
        document["model"] =
            model.as_str().map_or(model.clone(), |name| by_name(name, LibraryKind::Models, folder));
    }
    for patch in &choice.patches {
        // It may be a glob or a range, which only loading can look up.
        let text = patch.to_string_lossy();
        let path =
            std::path::absolute(text.strip_prefix("git:").unwrap_or(&text)).unwrap_or_default();
        let name =
            folder.name_for(&text).unwrap_or_else(|| template::escape(&path.to_string_lossy()));
        append(document, "patches", name);
    }
    for (name, value) in &choice.vars {
        if document["vars"][name].is_null() {
            document["vars"][name] = value.clone().into();
        }
    }
    for word in &choice.args {
        let is_plain = template::secrets_in(word).is_empty();
        append(document, "args", if is_plain { template::escape(word) } else { word.clone() });
    }
    Ok(())
}

fn append(document: &mut Value, key: &str, item: String) {
    match &mut document[key] {
        Value::Array(items) => items.push(item.into()),
        none => *none = json!([item]),
    }
}

/// A name, unless it means a file of the current folder that a finding would not find by itself.
fn by_name(name: &str, kind: LibraryKind, folder: &Folder) -> Value {
    let here = std::env::current_dir().unwrap_or_default();
    let is_local = |file: &PathBuf| {
        let is_shipped = file.starts_with(files::cache_dir());
        !is_shipped && !files::is_yaml(name) && !folder.0.starts_with(&here)
    };
    let file = kind.find(name, &here).ok().filter(is_local);
    file.and_then(|file| folder.name_for(&file.to_string_lossy())).unwrap_or(name.into()).into()
}
