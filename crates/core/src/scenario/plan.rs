//! A scenario with everything resolved: one plan for each variant.

use super::device::{Need, Profile};
use super::service::{self, Service};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::step::Probe;
use super::stored::{StoredPlan, StoredScenario};
use super::{
    Argv, Check, Env, Expect, FilePath, Lab, Limits, Model, Request, Rounds, Scoring, Siblings,
    Source, Step, Timeouts, Tools, template,
};
use crate::stats::trials_to_rule_out;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(from = "StoredScenario", into = "StoredScenario")]
pub struct Scenario {
    pub name: String,
    pub about: Option<String>,
    pub links: Vec<String>,
    pub tags: Vec<String>,
    /// The YAML files that it was read from, the scenario's own first.
    pub files: Vec<PathBuf>,
    /// The `--set` values that it was read with.
    pub settings: Vec<super::Setting>,
    pub variants: Vec<Plan>,
}

/// All that is needed to run and judge one variant.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "StoredPlan", into = "StoredPlan")]
pub struct Plan {
    pub scenario: String,
    /// With its matrix cell: `stock[n=2]`.
    pub name: String,
    /// As written: `stock`.
    pub variant: String,
    pub about: Option<String>,
    pub cell: IndexMap<String, String>,
    pub vars: IndexMap<String, Value>,
    /// Required variables that have no value. Such a plan can only be skipped.
    pub unset: Vec<String>,
    pub lab_name: Option<String>,
    /// Its source, variables and time-outs are already merged into the fields here.
    pub lab: Lab,
    /// The profiles of the lab's `needs`.
    pub devices: IndexMap<String, Profile>,
    pub source: Option<Source>,
    pub patches: Vec<FilePath>,
    pub model_name: Option<String>,
    pub model: Option<Model>,
    pub models: IndexMap<String, Model>,
    /// By name: what is written in the state folder.
    pub files: IndexMap<String, String>,
    pub services: IndexMap<String, Service>,
    pub args: Argv,
    pub env: Env,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub repeat: u32,
    pub flaky: Option<f64>,
    pub tools: Option<Tools>,
    pub setup: Vec<Argv>,
    pub steps: Vec<Step>,
    /// The scenario's; the lab's are in `lab`.
    pub checks: IndexMap<String, Check>,
    /// Built-in checks and remarks that are set to null.
    pub switched_off: Vec<String>,
    /// Remarks that count as checks.
    pub fail_on: Vec<String>,
    /// Stacks are taken unless this is false.
    pub stacks: Option<bool>,
    pub scoring: Scoring,
    pub expect: Expect,
    /// By request: the schema that its reply must follow.
    pub schemas: BTreeMap<String, Value>,
    /// By path: the text of each golden file that exists.
    pub goldens: BTreeMap<PathBuf, String>,
    /// What `{{ here }}` stood for.
    pub folders: Vec<PathBuf>,
}

impl Scenario {
    pub fn siblings(&self) -> Siblings {
        Siblings::new(self.variants.iter().map(|plan| (&plan.variant, &plan.cell)))
    }

    /// Keeps the named variants, and those that their checks compare with.
    pub fn select(&mut self, names: &[String]) {
        let named = |plan: &Plan| names.iter().any(|name| plan.is_named(name));
        let mut wanted: Vec<usize> =
            (0..self.variants.len()).filter(|&i| named(&self.variants[i])).collect();
        let (mut kept, siblings) = (BTreeSet::new(), self.siblings());
        while let Some(index) = wanted.pop() {
            if kept.insert(index) {
                let plan = &self.variants[index];
                let others = plan.leaf_checks().flat_map(Check::other_variants);
                wanted.extend(others.filter_map(|other| siblings.find(&plan.cell, other)));
            }
        }
        self.variants = kept.into_iter().map(|index| self.variants[index].clone()).collect();
    }
}

impl Plan {
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.variant == name
    }

    /// Whether no matrix variable has different values in the two.
    pub fn shares_cell(&self, other: &Plan) -> bool {
        self.cell
            .iter()
            .all(|(name, value)| other.cell.get(name).is_none_or(|theirs| theirs == value))
    }

    pub fn all_checks(&self) -> impl Iterator<Item = (&String, &Check)> {
        self.checks.iter().chain(&self.lab.checks)
    }

    /// Every check, with those below an `any_of` in its place.
    pub fn leaf_checks(&self) -> impl Iterator<Item = &Check> {
        self.all_checks().flat_map(|(_, check)| check.leaves())
    }

    pub fn set_steps(&mut self, steps: Vec<Step>) {
        self.steps = steps;
        let schema =
            |(name, request): (&String, &Request)| Some((name.clone(), request.read_schema()?));
        self.schemas = self.requests().filter_map(schema).collect();
    }

    pub fn requests(&self) -> impl Iterator<Item = (&String, &Request)> {
        self.steps.iter().flat_map(Step::requests)
    }

    pub fn probes(&self) -> impl Iterator<Item = &Probe> {
        self.steps.iter().filter_map(Step::probe)
    }

    pub fn request(&self, name: &str) -> Option<&Request> {
        self.steps.iter().find_map(|step| step.request(name))
    }

    pub fn step(&self, name: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.name == name)
    }

    pub fn step_of_request(&self, name: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.request(name).is_some())
    }

    /// A kind that the lab lists twice asks for two devices.
    pub fn needs(&self) -> Vec<Need> {
        let kinds: BTreeSet<&String> = self.lab.needs.iter().collect();
        let need = |kind: &String| {
            Some(Need {
                kind: kind.clone(),
                count: self.lab.needs.iter().filter(|it| *it == kind).count(),
                profile: self.devices.get(kind)?.clone(),
            })
        };
        kinds.into_iter().filter_map(need).collect()
    }

    pub fn conda_spec(&self) -> Option<&str> {
        if let Some(Source::Conda(spec)) = &self.source { Some(spec) } else { None }
    }

    /// The image that is the engine.
    pub fn engine_image(&self) -> Option<&str> {
        if let Some(Source::Image(name)) = &self.source { Some(name) } else { None }
    }

    pub fn is_prebuilt(&self) -> bool {
        self.source.as_ref().is_some_and(Source::is_prebuilt)
    }

    /// Whether the engine must be running for a round of `step`.
    pub fn needs_engine(&self, step: &Step) -> bool {
        step.uses_engine() || (step.probe().is_none() && self.serves())
    }

    /// False for a scenario of probes alone.
    pub fn serves(&self) -> bool {
        self.steps.iter().any(Step::uses_engine)
            || self.steps.iter().all(|step| step.probe().is_none())
    }

    pub fn serve_command(&self) -> Argv {
        [&self.lab.serve[..], &self.args[..]].concat()
    }

    /// The server's command, and those that follow it before it is ready.
    pub fn start_commands(&self) -> Vec<Argv> {
        [&[self.serve_command()], &self.lab.after_start[..]].concat()
    }

    /// How many rounds a step has in each repeat, unless it runs for a duration.
    pub fn rounds(&self, step: &Step) -> u32 {
        match step.rounds() {
            None => 1,
            Some(Rounds::Count(count)) => count.get(),
            Some(Rounds::Auto(_)) => self.flaky.map_or(1, trials_to_rule_out),
        }
    }

    /// The environment variables that it reads through `{{ secret.NAME }}`.
    pub fn secrets(&self) -> BTreeSet<String> {
        template::secrets_in(&(self.as_run(), self.recipes()))
    }

    /// All that says what to fetch and build.
    pub fn recipes(&self) -> impl Serialize {
        let Self { source, model, models, tools, lab, .. } = self;
        (source, model, models, tools, &lab.tools, &lab.build, &lab.image)
    }

    /// All that a run fills templates in.
    pub fn as_run(&self) -> impl Serialize {
        (self.start_commands(), &self.env, &self.setup, &self.steps, &self.files, &self.services)
    }

    pub fn service_listens(&self, name: &str) -> bool {
        template::names_in(&self.services.get(name)).contains(&service::port_name(name))
    }

    /// The response headers that its checks read, in lower case.
    pub fn checked_headers(&self) -> BTreeSet<String> {
        self.leaf_checks().filter_map(Check::header).map(str::to_lowercase).collect()
    }

    /// Whether it has a flag or a variable with which its lab's server takes no model.
    pub fn is_given_no_model(&self) -> bool {
        let is_given = |name: &String| {
            self.env.contains_key(name)
                || self.args.iter().any(|it| it.split('=').next() == Some(name))
        };
        self.lab.no_model_with.iter().any(is_given)
    }

    /// Takes `{{ model }}` out of the lab's command, with the flag before it, and drops the lab's
    /// files and commands that hand it over.
    pub fn serve_no_model(&mut self) {
        let names_model = |text: &String| text.contains("{{ model }}");
        let dropped = self.lab.files.iter().filter(|(_, text)| names_model(text));
        let dropped: Vec<String> = dropped.map(|(name, _)| name.clone()).collect();
        self.lab.files.retain(|name, _| !dropped.contains(name));
        let needs_model = |word: &String| names_model(word) || dropped.contains(word);
        self.lab.after_start.retain(|argv| !argv.iter().any(needs_model));
        let serve = &mut self.lab.serve;
        let Some(at) = serve.iter().position(|word| word.contains("{{ model }}")) else { return };
        let has_flag = at > 0 && serve[at - 1].starts_with('-') && !serve[at].starts_with('-');
        serve.drain(at - usize::from(has_flag)..=at);
    }
}
