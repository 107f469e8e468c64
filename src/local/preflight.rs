//! Bad input that shows only with the flags and the host at hand. It is found before anything is
//! built.

use reprolab_core::error::InputError;
use reprolab_core::record::Secrets;
use reprolab_core::scenario::{Action, Plan, template};
use reprolab_engine::runtime::devices;

use super::Options;

/// Why this host skips the plan, if it does.
pub fn missing_device(plan: &Plan, options: &Options) -> Option<String> {
    devices::missing(&plan.needs()).filter(|_| options.url.is_none())
}

pub fn can_run_here(plan: &Plan, options: &Options) -> bool {
    missing_device(plan, options).is_none()
}

/// For plans that will run, on whatever host. Returns the secrets that they need.
pub fn preflight(plans: &[&Plan], options: &Options) -> Result<Secrets, InputError> {
    for plan in plans {
        if let Some(name) = plan.unset.first() {
            return Err(InputError::new(format!(
                "{}: the variable `{name}` has no value",
                plan.scenario
            ))
            .hint(format!("pass --set {name}=…")));
        }
        if options.url.is_some() {
            fits_external_server(plan)?;
        }
    }
    Secrets::from_environment(plans.iter().flat_map(|plan| plan.secrets()))
}

fn fits_external_server(plan: &Plan) -> Result<(), InputError> {
    let refuse = |what: String| {
        Err(InputError::new(format!("{}: {what}", plan.scenario))
            .hint("run it without --url, so that the tool starts the engine"))
    };
    if let Some(step) = plan.steps.iter().find(|step| {
        step.restarts() || step.shutdown().is_some() || matches!(step.action, Action::Signal(_))
    }) {
        return refuse(format!(
            "the step `{}` restarts or signals the engine, which --url can't",
            step.name
        ));
    }
    if !plan.services.is_empty() {
        return refuse("its `services` run beside an engine that the tool starts".into());
    }
    let used = template::names_in(&(&plan.setup, &plan.steps));
    let is_of_engine = |name: &&String| {
        ["prefix", "model", "tools"].contains(&name.as_str()) || name.starts_with("models.")
    };
    match used.iter().find(is_of_engine) {
        Some(name) => refuse(format!("`{{{{ {name} }}}}` has no value under --url")),
        None => Ok(()),
    }
}
