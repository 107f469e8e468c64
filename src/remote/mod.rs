//! Runs scenarios here, or on the hosts that have the hardware.

use anyhow::Result;

use crate::progress::Progress;
use crate::record::Record;
use crate::run::{self, Options};
use crate::scenario::Scenario;

#[derive(Clone, Debug)]
pub struct Target {}

/// Runs scenarios wherever the flags say.
#[derive(Clone, Debug)]
pub struct Executor {
    pub options: Options,
    /// None for this machine.
    pub target: Option<Target>,
}

impl Executor {
    pub async fn run(&self, scenarios: &[Scenario], progress: &Progress) -> Result<Record> {
        run::run(scenarios, &self.options, progress).await
    }
}
