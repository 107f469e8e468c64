//! Judging a record by a scenario that was edited since, and writing goldens from one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Case, checks, predicates};
use crate::record::ScenarioRecord;
use crate::scenario::{InputError, Scenario};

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
        (plan.checks, plan.lab.checks) = (new.checks.clone(), new.lab.checks.clone());
        (plan.expect, plan.flaky, plan.goldens) =
            (new.expect.clone(), new.flaky, new.goldens.clone());
        for (name, request) in plan.steps.iter_mut().flat_map(|step| &mut step.send) {
            new.request(name).into_iter().for_each(|new| request.status = new.status.clone());
        }
    }
    Ok(scenario)
}

/// The text for each golden file, from the first variant that uses it and expects to pass.
pub fn blessed_goldens(record: &ScenarioRecord) -> BTreeMap<PathBuf, String> {
    let (records, mut goldens) = (record.variants(), BTreeMap::new());
    for index in (0..records.len())
        .filter(|index| record.scenario.variants[*index].expect.failure().is_none())
    {
        let case = Case { scenario: &record.scenario, records: &records, index };
        for check in case.plan().all_checks().flat_map(|(_, check)| check.leaves()) {
            let Some(file) = check.golden.as_ref().filter(|file| !goldens.contains_key(&file.0))
            else {
                continue;
            };
            let found = checks::as_run(&case, check)
                .and_then(|check| checks::collect(&case, &check))
                .unwrap_or_default();
            if let Some(first) =
                found.values().find(|found| !found.values.is_empty() || check.log.is_some())
            {
                goldens.insert(
                    file.0.clone(),
                    predicates::golden_text(
                        first,
                        case.record().scopes.first().map(|scope| &scope.values),
                    ),
                );
            }
        }
    }
    goldens
}
