//! Runs scenarios here, or on the hosts that have the hardware.
//!
//! One mechanism serves SSH and Slurm: `ssh` or `srun` starts this same binary as an agent, and the
//! two talk over that command's stdin and stdout. The client hands over one variant at a time, and
//! the agent streams events and the record back. Judging happens at home.

mod agent;
mod allocation;
mod arrival;
mod client;
mod connection;
mod dispatch;
mod link;
mod parcel;
mod protocol;
mod receiving;
mod resume;
mod sending;
mod slurm;
mod ssh;
mod target;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use agent::Agent;
pub use connection::output_of;
pub use resume::{Start, resume_command};
pub use slurm::{Gres, Slurm};
pub use ssh::Ssh;
pub use target::{Address, Target};

use crate::progress::Progress;
use crate::record::{Record, Secrets};
use crate::run::{self, Options};
use crate::scenario::{InputError, Plan, Scenario};

/// Runs scenarios wherever the flags say.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Executor {
    pub options: Options,
    /// None for this machine.
    pub target: Option<Target>,
}

impl Executor {
    /// Runs every variant into a new record. If the run is interrupted, the record has what was done.
    pub async fn run(&self, scenarios: &[Scenario], progress: &Progress) -> Result<Record> {
        let plans: Vec<_> = scenarios.iter().flat_map(|scenario| &scenario.variants).collect();
        let secrets = self.preflight(&plans)?;
        let record =
            Record::create(&self.options.artifacts, scenarios, self.options.seed, &secrets)?;
        let start = Start::new(self, &plans);
        let _held = start.write(&record)?;
        let all: Vec<Vec<usize>> =
            scenarios.iter().map(|scenario| (0..scenario.variants.len()).collect()).collect();
        start.fill(&record, scenarios, &all, &secrets, progress).await?;
        Ok(record)
    }

    fn preflight(&self, plans: &[&Plan]) -> Result<Secrets, InputError> {
        let is_sure_to_run = |plan: &&Plan| match &self.target {
            None => run::can_run_here(plan, &self.options),
            // A job waits for its devices. What a plain host has shows only there.
            Some(target) => {
                target.slurm.is_some() || self.options.url.is_some() || plan.lab.needs.is_empty()
            }
        };
        let sure: Vec<&Plan> = plans.iter().copied().filter(is_sure_to_run).collect();
        let secrets = run::preflight_plans(&sure, &self.options)?;
        if self.target.is_none() {
            return Ok(secrets);
        }
        let is_set = |name: &String| std::env::var(name).is_ok_and(|value| !value.is_empty());
        Secrets::from_environment(plans.iter().flat_map(|plan| plan.secrets()).filter(is_set))
    }
}
