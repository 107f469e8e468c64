//! From a bundle to scenarios that run on this machine.

use std::path::PathBuf;

use anyhow::Result;
use reprolab_core::error::InputError;
use reprolab_core::record::{FILES_DIR, VariantRecord};
use reprolab_core::scenario::source::Revision;
use reprolab_core::scenario::{FilePath, Plan, Scenario, Source};
use reprolab_core::util::json::map_strings;
use reprolab_core::util::text::suggest;

use super::{Bundle, redact};

/// What stands in for the things that a bundle only names.
pub struct Substitutes {
    pub model: Option<PathBuf>,
    pub source: Option<PathBuf>,
}

impl Bundle {
    /// With `variants`, only those and the ones that they compare with.
    pub fn scenarios(
        &self,
        variants: &[String],
        substitutes: &Substitutes,
    ) -> Result<Vec<Scenario>> {
        let plans =
            || self.record.scenarios.iter().flat_map(|recorded| &recorded.scenario.variants);
        if let Some(name) = variants.iter().find(|name| plans().all(|plan| !plan.is_named(name))) {
            return Err(InputError::new(format!("the bundle has no variant `{name}`"))
                .hint(suggest(name, plans().map(|plan| &plan.name)))
                .into());
        }
        let home = std::env::home_dir().unwrap_or_default();
        let mut scenarios = Vec::new();
        for recorded in &self.record.scenarios {
            std::fs::create_dir_all(recorded.dir.join(FILES_DIR))?;
            let mut json = serde_json::to_value(recorded.runnable()?)?;
            map_strings(&mut json, &mut |text| text.replace(redact::HOME, &home.to_string_lossy()));
            let mut scenario: Scenario = serde_json::from_value(json)?;
            for (plan, variant) in scenario.variants.iter_mut().zip(recorded.variants()) {
                pin_source(plan, &variant);
                pin_models(plan, &variant);
                substitutes.apply(plan)?;
            }
            if !variants.is_empty() {
                scenario.select(variants);
            }
            scenarios.push(scenario);
        }
        scenarios.retain(|scenario| !scenario.variants.is_empty());
        Ok(scenarios)
    }

    fn variants(&self) -> impl Iterator<Item = VariantRecord> {
        self.record.scenarios.iter().flat_map(|recorded| recorded.variants())
    }

    /// Whether no variant ran in a container.
    pub fn ran_as_processes(&self) -> bool {
        self.variants().all(|variant| variant.ran_on_the_host())
    }

    /// Whether it ran against a server that its author had started.
    pub fn is_external(&self) -> bool {
        self.variants().any(|variant| variant.is_external())
    }
}

/// A branch or a pull request has moved on since.
fn pin_source(plan: &mut Plan, variant: &VariantRecord) {
    if let Some(Source::Git { revision, .. }) = &mut plan.source
        && let Some(engine) = &variant.engine
        && engine.source_digest.len() >= 40
        && engine.source_digest.chars().all(|c| c.is_ascii_hexdigit())
    {
        *revision = Revision::Named(engine.source_digest.clone());
    }
}

fn pin_models(plan: &mut Plan, variant: &VariantRecord) {
    let others =
        plan.models.iter_mut().filter_map(|(name, it)| Some((it, variant.models.get(name)?)));
    for (model, facts) in plan.model.as_mut().zip(variant.model.as_ref()).into_iter().chain(others)
    {
        model.rev = facts.commit.clone().or(model.rev.take());
        model.recipe = facts.recipe.clone().or(model.recipe.take());
    }
}

impl Substitutes {
    fn apply(&self, plan: &mut Plan) -> Result<(), InputError> {
        let existing = |path: &PathBuf| {
            let found = path.canonicalize().map(FilePath);
            found
                .map_err(|error| InputError::new(format!("can't read {}: {error}", path.display())))
        };
        if let Some((path, model)) = self.model.as_ref().zip(plan.model.as_mut()) {
            *model = reprolab_core::scenario::Model {
                path: Some(existing(path)?),
                ..Default::default()
            };
            plan.model_name = None;
        }
        if let Some((path, source)) = self.source.as_ref().zip(plan.source.as_mut()) {
            *source = Source::Path { path: existing(path)?, subdir: None };
        }
        Ok(())
    }

    /// Models and checkouts on the author's disk are not in a bundle.
    pub fn require_for(scenarios: &[Scenario]) -> Result<(), InputError> {
        let plans = scenarios.iter().flat_map(|scenario| &scenario.variants);
        for plan in plans.filter(|plan| plan.unset.is_empty()) {
            let model = plan.model.as_ref().and_then(|model| model.path.as_deref());
            let source = match &plan.source {
                Some(Source::Path { path, .. }) => Some(&**path),
                Some(Source::Git { url, .. }) if url.starts_with('/') => {
                    Some(std::path::Path::new(url))
                }
                _ => None,
            };
            for (name, model) in &plan.models {
                if let Some(path) = model.path.as_deref().filter(|path| !path.exists()) {
                    let problem = format!(
                        "the model `{name}` is not in the bundle, and there is no {}",
                        path.display()
                    );
                    return Err(InputError::new(problem).hint("put your own copy at that path"));
                }
            }
            for (what, path) in [("model", model), ("source", source)] {
                if let Some(path) = path.filter(|path| !path.exists()) {
                    return Err(InputError::new(format!(
                        "the {what} of `{}` is not in the bundle, and there is no {}",
                        plan.name,
                        path.display()
                    ))
                    .hint(format!("name your own copy with --{what} PATH")));
                }
            }
        }
        Ok(())
    }
}
