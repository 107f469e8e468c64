//! From a bundle to scenarios that run on this machine.

use std::path::PathBuf;

use anyhow::Result;

use super::{Bundle, redact};
use crate::record::{FILES_DIR, VariantRecord};
use crate::scenario::template::map_strings;
use crate::scenario::{FilePath, InputError, Plan, RuntimeKind, Scenario, Source};
use crate::util::text::suggest;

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
        self.variants().all(|variant| {
            variant.placement.is_some_and(|placed| placed.runtime == Some(RuntimeKind::Process))
        })
    }

    /// Whether it ran against a server that its author had started.
    pub fn is_external(&self) -> bool {
        self.variants().any(|variant| variant.is_external())
    }
}

/// A branch or a pull request has moved on since.
fn pin_source(plan: &mut Plan, variant: &VariantRecord) {
    if let Some((source, engine)) = plan.source.as_mut().zip(variant.engine.as_ref())
        && source.git.is_some()
        && engine.source_digest.len() >= 40
        && engine.source_digest.chars().all(|c| c.is_ascii_hexdigit())
    {
        (source.rev, source.pr) = (Some(engine.source_digest.clone()), None);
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
            *model = crate::scenario::Model { path: Some(existing(path)?), ..Default::default() };
            plan.model_name = None;
        }
        if let Some((path, source)) = self.source.as_ref().zip(plan.source.as_mut()) {
            *source = Source { path: Some(existing(path)?), ..Source::default() };
        }
        Ok(())
    }

    /// Models and checkouts on the author's disk are not in a bundle.
    pub fn require_for(scenarios: &[Scenario]) -> Result<(), InputError> {
        let plans = scenarios.iter().flat_map(|scenario| &scenario.variants);
        for plan in plans.filter(|plan| plan.unset.is_empty()) {
            let model = plan.model.as_ref().and_then(|model| model.path.as_deref());
            let source = plan.source.as_ref().and_then(|source| {
                let repository = source.git.as_deref().filter(|url| url.starts_with('/'));
                source.path.as_deref().or(repository.map(std::path::Path::new))
            });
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

/// Whether a bundle's installers and converters, which run on the host, may see this variable.
pub fn is_harmless_variable(name: &str, value: &str) -> bool {
    const NAMES: [&str; 19] = [
        "PATH",
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "LANG",
        "TZ",
        "TMPDIR",
        "TERM",
        "NO_COLOR",
        "CLICOLOR_FORCE",
        "COLUMNS",
        "LD_LIBRARY_PATH",
        "HF_ENDPOINT",
        "DBUS_SESSION_BUS_ADDRESS",
        "GIT_SSL_CAINFO",
        "CONDARC",
        "MAMBARC",
        "HABANA_VISIBLE_DEVICES",
    ];
    const BEGINNINGS: [&str; 12] = [
        "LC_",
        "XDG_",
        "REPROLAB_",
        "DOCKER_",
        "PIP_",
        "PYENV_",
        "CONDA_",
        "MAMBA_",
        "SSL_CERT_",
        "SLURM_",
        "SBATCH_",
        "SALLOC_",
    ];
    let name = name.to_uppercase();
    let is_setting = NAMES.contains(&&*name)
        || BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
        || ["_PROXY", "_CA_BUNDLE"].iter().any(|end| name.ends_with(end));
    let names_a_key =
        ["TOKEN", "SECRET", "PASS", "KEY", "AUTH", "JWT"].iter().any(|word| name.contains(word));
    let has_login = value.contains('@') && (value.contains("://") || name.ends_with("_PROXY"));
    is_setting && !names_a_key && (!has_login || name == "DOCKER_HOST")
}
