//! A recorded scenario with checks that were edited after the run.

use super::{Action, Scenario};
use crate::error::InputError;

/// The recorded scenario with the checks and expectations of `edited`. What ran stays as it ran.
pub fn with_edited_checks(recorded: &Scenario, edited: &Scenario) -> Result<Scenario, InputError> {
    let mut scenario = recorded.clone();
    for plan in &mut scenario.variants {
        let new = edited.variants.iter().find(|new| new.name == plan.name).ok_or_else(|| {
            InputError::new(format!(
                "the record has the variant `{}`, and the scenario doesn't",
                plan.name
            ))
            .hint("only checks, expectations, `status` and `flaky` can be changed after a run")
        })?;
        plan.checks = new.checks.clone();
        plan.lab.checks = new.lab.checks.clone();
        plan.expect = new.expect.clone();
        plan.flaky = new.flaky;
        plan.switched_off = new.switched_off.clone();
        plan.fail_on = new.fail_on.clone();
        plan.lab.ignored_formats = new.lab.ignored_formats.clone();
        plan.lab.ignored_keys = new.lab.ignored_keys.clone();
        plan.lab.constrains_tool_calls = new.lab.constrains_tool_calls;
        plan.lab.frees_string_arguments = new.lab.frees_string_arguments;
        plan.lab.logits_with = new.lab.logits_with.clone();
        plan.lab.omits_done = new.lab.omits_done;
        plan.goldens = new.goldens.clone();
        for step in &mut plan.steps {
            let Action::Send(load) = &mut step.action else { continue };
            for (name, request) in &mut load.requests {
                if let Some(new) = new.request(name) {
                    request.status = new.status.clone();
                }
            }
        }
    }
    Ok(scenario)
}
