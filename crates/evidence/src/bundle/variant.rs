//! A variant with all that is known of it, and which one a bundle leads with.

use reprolab_core::error::InputError;
use reprolab_core::judge::{Failure, VariantResult, Verdict, Verdicts};
use reprolab_core::record::{ModelFacts, Record, ScenarioRecord, VariantRecord};
use reprolab_core::scenario::{Check, Model, Plan};
use reprolab_core::util::text::suggest;

pub struct BundledVariant<'a> {
    pub scenario: &'a ScenarioRecord,
    /// Packed.
    pub plan: &'a Plan,
    pub record: VariantRecord,
    pub result: &'a VariantResult,
    has_other_scenarios: bool,
}

impl<'a> BundledVariant<'a> {
    /// In the order of the verdicts.
    pub fn all(record: &'a Record, verdicts: &'a Verdicts) -> Vec<Self> {
        let variants = record.scenarios.iter().flat_map(|scenario| {
            let pairs = scenario.scenario.variants.iter().zip(scenario.variants());
            pairs.map(move |(plan, variant)| (scenario, plan, variant))
        });
        let has_other_scenarios = record.scenarios.len() > 1;
        variants
            .zip(&verdicts.results)
            .map(|((scenario, plan, record), result)| Self {
                scenario,
                plan,
                record,
                result,
                has_other_scenarios,
            })
            .collect()
    }

    /// As repro.sh takes it.
    pub fn name(&self) -> String {
        match self.has_other_scenarios {
            true => format!("{}/{}", self.plan.scenario, self.plan.name),
            false => self.plan.name.clone(),
        }
    }

    /// The very package that a `conda` source gave, as `name=version=build`.
    pub fn conda_package(&self) -> Option<&String> {
        let name = self.plan.conda_spec()?.split('=').next();
        let mut packages = self.record.engine.iter().flat_map(|engine| &engine.packages);
        packages.find(|package| package.split('=').next() == name)
    }

    /// Its main model, which has no name, and then the others.
    pub fn models(&self) -> impl Iterator<Item = (Option<&String>, Option<&Model>, &ModelFacts)> {
        let main = self.record.model.iter().map(|facts| (None, self.plan.model.as_ref(), facts));
        let others = self.record.models.iter();
        main.chain(others.map(|(name, facts)| (Some(name), self.plan.models.get(name), facts)))
    }

    pub fn failures(&self) -> impl Iterator<Item = &'a Failure> {
        self.result.failed.iter().filter_map(|check| check.examples.first())
    }

    /// Those of the scenario and the lab.
    pub fn failed_checks(&self) -> impl Iterator<Item = &'a Check> {
        let failed = &self.result.failed;
        self.plan
            .all_checks()
            .filter(|it| failed.iter().any(|own| own.check == *it.0))
            .map(|it| it.1)
    }
}

/// An index into the verdicts.
pub fn choose(verdicts: &Verdicts, wanted: Option<&str>) -> Result<usize, InputError> {
    let results = &verdicts.results;
    if let Some(name) = wanted {
        let is_named = |result: &VariantResult| {
            result.variant == name || format!("{}/{}", result.scenario, result.variant) == name
        };
        return results.iter().position(is_named).ok_or_else(|| {
            InputError::new(format!("the run has no variant `{name}`"))
                .hint(suggest(name, results.iter().map(|result| &result.variant)))
        });
    }
    let rank = |index: &usize| match results[*index].verdict {
        Verdict::Reproduced | Verdict::Regressed => 0,
        Verdict::OtherFailure => 1,
        Verdict::Clean | Verdict::NotReproduced => 2,
        Verdict::Error | Verdict::Inconclusive | Verdict::Skipped => 3,
    };
    (0..results.len()).min_by_key(rank).ok_or_else(|| InputError::new("the run has no variants"))
}
