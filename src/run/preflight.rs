//! Bad input that shows only with the flags and the host at hand. It is found before anything is built.

use super::Options;
use crate::record::Secrets;
use crate::runtime::devices;
use crate::scenario::{InputError, Plan, Scenario, template};

/// Returns the secrets that the run needs.
pub fn preflight(scenarios: &[Scenario], options: &Options) -> Result<Secrets, InputError> {
    let will_run =
        |plan: &&Plan| options.url.is_some() || devices::missing(&plan.lab.needs).is_none();
    let plans: Vec<&Plan> =
        scenarios.iter().flat_map(|scenario| &scenario.variants).filter(will_run).collect();
    for plan in &plans {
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
