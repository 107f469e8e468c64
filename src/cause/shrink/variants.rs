//! Which variants a shrink is about.

use reprolab_core::error::InputError;
use reprolab_core::scenario::{Plan, Scenario};
use reprolab_core::util::text::suggest;

use crate::cause::ChosenVariant;

use super::ShrinkOptions;

/// By the names that they are written with, which in the output have no matrix cell.
pub struct ShrinkVariants {
    /// With only these two, and those that their checks compare with.
    pub scenario: Scenario,
    pub failing: String,
    /// A variant that passes, and must go on passing: else the failure has become another one.
    pub control: Option<String>,
}

/// The control's patches that the failing variant lacks, each with its index.
pub fn added<'a, P: PartialEq>(control: &'a [P], failing: &[P]) -> Vec<(usize, &'a P)> {
    control.iter().enumerate().filter(|(_, patch)| !failing.contains(patch)).collect()
}

impl ShrinkVariants {
    pub fn choose(scenario: &Scenario, request: &ShrinkOptions) -> Result<Self, InputError> {
        let names = || scenario.variants.iter().map(|plan| &plan.name);
        let is_unknown = |name: &&String| scenario.variants.iter().all(|plan| !plan.is_named(name));
        if let Some(name) = request.variants.iter().chain(&request.control).find(is_unknown) {
            return Err(InputError::new(format!("{} has no variant `{name}`", scenario.name))
                .hint(suggest(name, names())));
        }
        let mut chosen = request.variants.clone();
        if request.patches && chosen.is_empty() {
            // The stages of a stack all fail. The bug is what fails with the fewest patches.
            let failing = scenario.variants.iter().filter(|plan| plan.expect.failure().is_some());
            chosen.extend(failing.min_by_key(|plan| plan.patches.len()).map(|it| it.name.clone()));
        }
        let subject = ChosenVariant::failing(scenario, &chosen)?;
        let failing = subject.plan();

        let may_control = |plan: &&Plan| {
            plan.expect.failure().is_none()
                && plan.shares_cell(failing)
                && request.control.as_ref().is_none_or(|name| plan.is_named(name))
        };
        let controls = scenario.variants.iter().filter(may_control).filter(|_| !request.no_control);
        let control = if request.patches {
            let fixes = controls.filter(|plan| !added(&plan.patches, &failing.patches).is_empty());
            fixes.max_by_key(|plan| {
                (plan.source == failing.source, plan.model == failing.model, plan.patches.len())
            })
        } else {
            // One that gets the same requests says most about a cut.
            controls.min_by_key(|plan| (plan.steps != failing.steps, plan.model != failing.model))
        };
        if control.is_none() && request.patches {
            return Err(InputError::new(format!(
                "no variant that expects to pass has a patch that `{}` lacks",
                failing.name
            ))
            .hint("list the stack in the `patches` of a variant with `expect: pass`"));
        }
        if let Some(name) = request.control.as_ref().filter(|_| control.is_none()) {
            return Err(InputError::new(format!("`{name}` can't be the control"))
                .hint("choose a variant with `expect: pass`, in the failing one's matrix cell"));
        }
        let mut kept = scenario.clone();
        let chosen = [Some(failing), control].into_iter().flatten();
        kept.select(&chosen.map(|plan| plan.name.clone()).collect::<Vec<_>>());
        Ok(Self {
            scenario: kept,
            failing: failing.variant.clone(),
            control: control.map(|plan| plan.variant.clone()),
        })
    }
}
