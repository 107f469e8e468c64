//! What a variant was built from, given and run on, as named values.

use indexmap::IndexMap;
use reprolab_core::record::VariantRecord;
use reprolab_core::scenario::{Model, Plan, syntax};
use reprolab_core::util::text::{bytes, shell_line};
use serde::Serialize;

/// In the order that they are shown.
#[derive(Default)]
pub struct Facts(pub IndexMap<String, String>);

impl Facts {
    /// An empty value is no fact.
    pub fn add(&mut self, name: impl Into<String>, value: impl ToString) {
        let value = value.to_string();
        if !value.is_empty() {
            self.0.insert(name.into(), value);
        }
    }

    fn add_some(&mut self, name: &str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.add(name, value));
    }

    fn add_json(&mut self, name: String, value: &impl Serialize) {
        self.add(name, serde_json::to_string(value).unwrap_or_default());
    }
}

pub fn build(plan: &Plan, record: &VariantRecord) -> Facts {
    let mut facts = Facts::default();
    facts.add_some("lab", plan.lab_name.as_ref());
    match &record.engine {
        Some(engine) => {
            facts.add("source", &engine.source);
            facts.add("source digest", &engine.source_digest);
            for patch in &engine.patches {
                facts.add(format!("patch {}", patch.name), &patch.sha256);
            }
            facts.add_some("toolchain", engine.toolchain.as_ref());
            facts.add_some("image", engine.image.as_ref());
            facts.add_some("engine digest", engine.digest.as_ref());
        }
        None => {
            facts.add_some("source", plan.source.as_ref());
            for patch in &plan.patches {
                facts.add(format!("patch {}", patch.name()), "not built");
            }
        }
    }
    facts.add_some("model", plan.model_name.clone().or(plan.model.as_ref().map(Model::to_string)));
    facts.add_some("model digest", record.model.as_ref().map(|model| &model.sha256));
    facts.add_some("model commit", record.model.as_ref().and_then(|model| model.commit.as_ref()));
    for (name, model) in &record.models {
        facts.add_some(
            &format!("model {name}"),
            Some(format!("{}, sha256 {}", model.origin, model.sha256)),
        );
    }
    facts
}

/// The lab's build commands, and the packages that came with a prebuilt engine.
pub fn ingredients(plan: &Plan, record: &VariantRecord) -> Facts {
    let mut facts = Facts::default();
    if let Some(build) = &plan.lab.build {
        for (index, command) in build.run.iter().enumerate() {
            facts.add(format!("build command {}", index + 1), shell_line(command));
        }
        build.env.iter().for_each(|(name, value)| facts.add(format!("build env {name}"), value));
    }
    for package in record.engine.iter().flat_map(|engine| &engine.packages) {
        let (name, version) = package.split_once('=').unwrap_or((package, "installed"));
        facts.add(format!("package {name}"), version);
    }
    facts
}

/// With their templates unfilled, since ports and folders differ between any two runs.
pub fn flags(plan: &Plan, record: &VariantRecord) -> Facts {
    let mut facts = Facts::default();
    if plan.serves() && !record.is_external() {
        facts.add("serve", shell_line(&plan.lab.serve));
        for (index, command) in plan.lab.after_start.iter().enumerate() {
            facts.add(format!("after start {}", index + 1), shell_line(command));
        }
        facts.add("args", shell_line(&plan.args));
    }
    for (name, value) in plan.lab.env.iter().chain(&plan.env) {
        facts.add(format!("env {name}"), shell_line(std::slice::from_ref(value)));
    }
    for (name, value) in plan.limits.entries() {
        let is_off = record.scopes.iter().any(|scope| scope.unenforced.contains_key(&name));
        facts.add(format!("limit {name}"), value + if is_off { " (not enforced)" } else { "" });
    }
    plan.vars.iter().for_each(|(name, value)| facts.add(format!("var {name}"), value));
    facts
}

pub fn host(record: &VariantRecord) -> Facts {
    let mut facts = Facts::default();
    let Some(placement) = &record.placement else { return facts };
    let host = &placement.host;
    facts.add("name", &host.name);
    facts.add("os", &host.os);
    facts.add("kernel", &host.kernel);
    facts.add("arch", &host.arch);
    facts.add("cpu", &host.cpu);
    facts.add("cpu features", host.cpu_features.join(" "));
    facts.add("cores", host.cores);
    facts.add("memory", bytes(host.memory));
    facts.add("swap", bytes(host.swap));
    placement.devices.iter().for_each(|(name, value)| facts.add(format!("device {name}"), value));
    facts.add_some("runtime", placement.runtime);
    facts.add_some("url", placement.url.as_ref());
    facts.add_some("cgroup version", record.scopes.first().and_then(|scope| scope.cgroup_version));
    facts
}

/// What was sent, and what was asked of the replies.
pub fn workload(plan: &Plan) -> Facts {
    let mut facts = Facts::default();
    facts.add("repeat", plan.repeat);
    facts.add_some("flaky", plan.flaky);
    facts.add_json("timeouts".into(), &plan.timeouts);
    for (index, command) in plan.setup.iter().enumerate() {
        facts.add(format!("setup {}", index + 1), shell_line(command));
    }
    let order: Vec<&str> = plan.steps.iter().map(|step| step.name.as_str()).collect();
    facts.add("steps", order.join(", "));
    for step in &plan.steps {
        let rest = syntax::Step {
            name: String::new(),
            variants: Vec::new(),
            send: IndexMap::new(),
            ..step.clone().into()
        };
        facts.add_json(format!("step {}", step.name), &rest);
    }
    plan.requests().for_each(|(name, request)| facts.add_json(format!("request {name}"), request));
    plan.all_checks().for_each(|(name, check)| facts.add_json(format!("check {name}"), check));
    facts
}
