//! What this host can run, what each lab lacks, and how to fix it. Nothing is fetched or built.

mod fitness;
mod subject;
mod survey;

use anyhow::Result;
use reprolab_core::progress::Progress;
use reprolab_core::record::Host;
use reprolab_engine::runtime::Preferences;
use serde::Serialize;

pub use fitness::Fitness;
pub use survey::HostCheck;

#[derive(Serialize)]
pub struct Diagnosis {
    pub host: Host,
    pub findings: Vec<HostCheck>,
    pub labs: Vec<Fitness>,
}

/// `names` are labs or scenarios. With none, every lab that can be found is looked at.
pub async fn examine(
    names: &[String],
    preferences: &Preferences,
    progress: &Progress,
) -> Result<Diagnosis> {
    let subjects = subject::load(names)?;
    let survey = survey::Survey::take(preferences, progress).await?;
    let mut labs = Vec::new();
    for subject in &subjects {
        labs.push(fitness::assess(subject, &survey, preferences).await?);
    }
    Ok(Diagnosis { host: Host::this(), findings: survey.findings(), labs })
}
