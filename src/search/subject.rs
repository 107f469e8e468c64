//! The engine to hunt on, as the part of a scenario that every finding shares.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use reprolab_core::dialect::Api;
use reprolab_core::error::InputError;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::library::LibraryKind;
use reprolab_core::scenario::{Env, Model, Plan, Scenario, template};
use reprolab_core::util::files;
use reprolab_import::shorthand::{self, Folder};
use reprolab_search::store::Finding;
use reprolab_search::{Setup, model_key, template_key};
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
    /// The server is running already.
    pub is_external: bool,
}

pub struct Subject {
    /// A scenario with no steps. Its paths are relative to the folder of the findings.
    pub document: Value,
    pub loader: DraftLoader,
    /// The lab's own, if they are used.
    pub models: IndexMap<String, Model>,
    /// The scripted ones by their keys in a plan, each with what a scenario writes for it.
    pub scripted: IndexMap<String, (Model, Value)>,
    /// The turn in which engines get each focus.
    pub focus: Vec<Focus>,
    /// The names of the chat templates.
    pub templates: Vec<String>,
    pub has_own_model: bool,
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
        if !choice.focus.is_empty() && !choice.focus.contains(&Focus::Api) {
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
        let (lab, mut scripted) = (&plan.lab.hunt, IndexMap::new());
        let can_script = needs_model && !choice.is_external && !lab.scripted_models.is_empty();
        let mut focus = lab.focus.clone();
        focus.extend(choice.focus.iter().filter(|it| !lab.focus.contains(it)));
        focus.retain(|it| choice.focus.contains(it) && (*it == Focus::Api || can_script));
        for name in lab.scripted_models.iter().filter(|_| focus.iter().any(|it| *it != Focus::Api))
        {
            let plan = load(Some(name))?.variants.remove(0);
            scripted.extend(plan.model.map(|model| (model_key(name), (model, json!(name)))));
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
        if choice.has_fixed_args || choice.is_external {
            let lab = &mut scenario.variants[0].lab.hunt;
            (lab.args, lab.flags, lab.load.flags, lab.templates.flags) = Default::default();
            (lab.templates.args, lab.templates.parsers) = Default::default();
        }
        Ok(Self {
            document,
            loader,
            models,
            scripted,
            focus,
            templates: Vec::new(),
            has_own_model,
            scenario,
        })
    }

    /// `file` lies in the folder `TEMPLATES_DIR` of the findings.
    pub fn add_template(&mut self, name: &str, file: &Path) {
        let Some((_, (model, base))) = self.scripted.first() else { return };
        let written =
            json!({"extends": base, "chat_template": format!("{TEMPLATES_DIR}/{name}.jinja")});
        self.scripted.insert(template_key(name), (model.clone().with_chat_template(file), written));
        self.templates.push(name.into());
        let folders = &mut self.scenario.variants[0].folders;
        folders.extend(file.parent().map(Path::to_owned).filter(|it| !folders.contains(it)));
    }

    /// With the lab's models among its others, so that they are installed with it.
    pub fn plan_with_models(&self) -> Plan {
        let mut plan = self.scenario.variants[0].clone();
        plan.models
            .extend(self.models.iter().map(|(name, model)| (model_key(name), model.clone())));
        plan.models.extend(self.scripted.iter().map(|(key, it)| (key.clone(), it.0.clone())));
        plan
    }

    /// Its document, started in this way.
    fn started_as(&self, setup: &Setup) -> serde_json::Map<String, Value> {
        let mut all = self.document.as_object().cloned().unwrap_or_default();
        let scripted = setup.model_key().and_then(|key| Some(self.scripted.get(&key)?.1.clone()));
        let of_lab = setup.model.clone().filter(|it| self.models.contains_key(it)).map(Value::from);
        all.extend(scripted.or(of_lab).map(|model| ("model".into(), model)));
        let own = all.get("args").and_then(Value::as_array).cloned().unwrap_or_default();
        let is_plain_number =
            |word: &String| word.parse::<i32>().ok().filter(|it| it.to_string() == *word);
        let added = setup.args(&self.scenario.variants[0].lab.hunt);
        let added = added.iter().map(|word| is_plain_number(word).map_or(json!(word), Value::from));
        all.insert("args".into(), added.chain(own).collect());
        all
    }
}

/// The scenario that shows a finding. `subjects` are by engine.
pub fn document_of(finding: &Finding, subjects: &[&Subject]) -> Result<Value> {
    let setups = &finding.failing.case.setups;
    let mut sides = Vec::from_iter(setups.iter().map(|it| subjects[it.engine].started_as(it)));
    let mut variants = json!({"found": {"expect": finding.expect}});
    let mut workload = finding.workload.as_written()?;
    if let [subject, reference] = &mut sides[..] {
        let own_keys = |side: &mut serde_json::Map<_, _>| {
            Value::from_iter(OF_A_VARIANT.iter().filter_map(|key| side.shift_remove_entry(*key)))
        };
        variants = json!({"reference": own_keys(reference), "found": own_keys(subject)});
        variants["found"]["expect"] = json!(finding.expect);
    }
    let mut all = serde_json::Map::from_iter([
        ("version".into(), 1.into()),
        ("about".into(), template::escape(&finding.title).into()),
    ]);
    all.extend(sides.swap_remove(0));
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
