//! What a hunt or a comparison ran, and where. The field names are those of `--json`.

use reprolab_core::record::{Host, ModelFacts, VariantRecord};
use reprolab_core::scenario::Plan;
use reprolab_core::util::text::{plural, shell_line};
use reprolab_search::template_key;
use serde::Serialize;

use super::describe;

/// So many digits of a digest tell two files apart.
const SHOWN_DIGITS: usize = 12;

#[derive(Clone, Default, Serialize)]
pub struct Conditions {
    /// A comparison's baseline comes first.
    pub builds: Vec<Build>,
    /// Those that were given, and the lab's that were used.
    pub models: Vec<ModelFacts>,
    pub host: Option<Host>,
    /// The host's load average when the work began.
    pub load: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Build {
    pub name: String,
    pub source: String,
    /// A commit, or the SHA-256 of the archive, tree, package or image.
    pub digest: Option<String>,
    /// The user's, without those that the lab adds.
    pub args: Vec<String>,
}

impl Conditions {
    pub fn add_build(&mut self, name: &str, plan: &Plan, record: &VariantRecord) {
        let digest = record.engine.as_ref().map(|it| it.source_digest.clone());
        let url = record.placement.as_ref().and_then(|it| it.url.clone());
        self.builds.push(Build {
            name: name.into(),
            source: url.unwrap_or_else(|| describe(plan)),
            digest: digest.filter(|it| !it.is_empty()),
            args: plan.args.clone(),
        });
        if let Some(placed) = record.placement.as_ref().filter(|_| self.host.is_none()) {
            (self.host, self.load) = (Some(placed.host.clone()), placed.load);
        }
        self.add_models(record);
    }

    pub fn add_models(&mut self, record: &VariantRecord) {
        let others = record.models.iter().filter(|(key, _)| !key.starts_with(&template_key("")));
        for model in record.model.iter().chain(others.map(|it| it.1)) {
            if self.models.iter().all(|it| it.sha256 != model.sha256) {
                self.models.push(model.clone());
            }
        }
    }

    /// Each with its label. Of many models, the first few are named.
    pub fn lines(&self, most_models: usize) -> Vec<(String, String)> {
        let short = |digest: &str| {
            format!(" ({:.SHOWN_DIGITS$})", digest.rsplit(':').next().unwrap_or_default())
        };
        let of_build = |build: &Build| {
            let digest = build.digest.as_deref().map(short).unwrap_or_default();
            let args = match &build.args[..] {
                [] => String::new(),
                args => format!(", with {}", shell_line(args)),
            };
            (build.name.clone(), format!("{}{digest}{args}", build.source))
        };
        let mut lines = Vec::from_iter(self.builds.iter().map(of_build));
        let of_model =
            |it: &ModelFacts| ("model".into(), format!("{}{}", it.origin, short(&it.sha256)));
        lines.extend(self.models.iter().take(most_models).map(of_model));
        if let Some((_, last)) = lines.last_mut().filter(|_| self.models.len() > most_models) {
            *last += &format!(", and {} more", self.models.len() - most_models);
        }
        if let Some(Host { cpu, cores, .. }) = &self.host {
            let load = self.load.map(|load| format!(", load {load:.1}")).unwrap_or_default();
            lines.push(("host".into(), format!("{cpu}, {}{load}", plural(*cores, "core"))));
        }
        lines
    }
}
