//! Fits a plan to its variant, and reads the files that judging needs.

use std::collections::BTreeMap;

use super::{Check, InputError, Plan, step, yaml};

impl Plan {
    /// Drops the steps of other variants, and the checks that have nothing to look at here.
    pub fn narrow(&mut self) {
        let (name, variant) = (self.name.clone(), self.variant.clone());
        let mine = |only: &mut Vec<String>| {
            let only = std::mem::take(only);
            only.is_empty() || only.contains(&name) || only.contains(&variant)
        };
        self.steps.retain_mut(|step| mine(&mut step.variants));
        let whole = self.clone();
        for checks in [&mut self.checks, &mut self.lab.checks] {
            checks.retain(|_, check| mine(&mut check.variants) && whole.keep_what_applies(check));
        }
    }

    fn keep_what_applies(&self, check: &mut Check) -> bool {
        if !check.any_of.is_empty() {
            check.any_of.retain_mut(|check| self.keep_what_applies(check));
            return !check.any_of.is_empty();
        }
        let overlap =
            check.overlap.iter().flat_map(|overlap| [&overlap.prefill, &overlap.first_token]);
        let names_own_variant = check.other_variants().any(|other| other == self.variant);
        let compares_with_itself = names_own_variant
            && check.peer().is_none_or(|peer| peer.request.is_none() && peer.exec.is_none());
        check.request.iter().chain(overlap).all(|name| self.request(name).is_some())
            && check.exec.iter().chain(&check.step).all(|name| self.step_index(name).is_some())
            && (!compares_with_itself || drop_comparisons(check, &self.variant))
    }

    /// Reads what the judge needs from files, so that judging needs only the plan.
    pub fn read_files(&mut self) -> Result<(), InputError> {
        let mut schemas = BTreeMap::new();
        for (name, request) in self.requests() {
            let body = match (&request.body, &request.body_file) {
                (Some(serde_json::Value::String(text)), _) => serde_json::from_str(text).ok(),
                (_, Some(file)) => std::fs::read(&**file)
                    .ok()
                    .and_then(|bytes| serde_json::from_slice(&bytes).ok()),
                (body, _) => body.clone(),
            };
            if let Some(schema) =
                body.as_ref().and_then(step::schema_in).or_else(|| request.schema.clone())
            {
                schemas.insert(name.clone(), schema);
            }
        }
        let mut goldens = BTreeMap::new();
        for file in self
            .all_checks()
            .flat_map(|(_, check)| check.leaves())
            .filter_map(|check| check.golden.as_ref())
        {
            if let Ok(bytes) = std::fs::read(&**file) {
                let text = yaml::decode(&bytes).map_err(|problem| {
                    InputError::new(format!("{}: {problem}", file.display()))
                        .hint("save the file as UTF-8")
                })?;
                goldens.insert(file.0.clone(), text);
            }
        }
        (self.schemas, self.goldens) = (schemas, goldens);
        Ok(())
    }
}

/// Removes the predicates that compare with `variant`. Returns whether any predicate is left.
fn drop_comparisons(check: &mut Check, variant: &str) -> bool {
    for bound in [&mut check.at_least, &mut check.at_most] {
        bound.take_if(|bound| matches!(bound, super::Bound::Relative(relative) if relative.variant == variant));
    }
    if check.peer().is_some_and(|peer| peer.variant.as_deref() == Some(variant)) {
        check.same_as = None;
    }
    check.has_predicate()
}
