//! Bad input that shows only with the flags and the host at hand. It is found before anything is built.

use super::Options;
use crate::record::Secrets;
use crate::runtime::devices;
use crate::scenario::{InputError, Plan, Scenario, template};

/// False if this host would skip it.
pub fn can_run_here(plan: &Plan, options: &Options) -> bool {
    options.url.is_some() || devices::missing(&plan.lab.needs).is_none()
}

/// Checks what this host won't skip, and returns the secrets that it needs.
pub fn preflight(scenarios: &[Scenario], options: &Options) -> Result<Secrets, InputError> {
    let plans = scenarios.iter().flat_map(|scenario| &scenario.variants);
    preflight_plans(&Vec::from_iter(plans.filter(|plan| can_run_here(plan, options))), options)
}

/// For plans that will run, on whatever host.
pub fn preflight_plans(plans: &[&Plan], options: &Options) -> Result<Secrets, InputError> {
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
    if let Some(step) =
        plan.steps.iter().find(|step| step.fresh || step.restart.is_some() || step.signal.is_some())
    {
        return refuse(format!(
            "the step `{}` restarts or signals the engine, which --url can't",
            step.name
        ));
    }
    let used = template::names_in(&(&plan.setup, &plan.steps));
    match ["prefix", "model", "tools"].iter().find(|name| used.contains(**name)) {
        Some(name) => refuse(format!("`{{{{ {name} }}}}` has no value under --url")),
        None => Ok(()),
    }
}
