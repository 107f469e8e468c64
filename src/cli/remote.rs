//! `--on` and its companions.

use crate::remote::Target;
use crate::scenario::InputError;

#[derive(clap::Args, Clone)]
#[group(id = "remote")]
pub struct Flags {}

impl Flags {
    pub fn target(&self) -> Result<Option<Target>, InputError> {
        Ok(None)
    }
}

/// Runs `reprolab ARGS` on the target, passes its output on, and returns its exit code.
pub fn run_there(_target: &Target, _args: &[&str]) -> super::Outcome {
    anyhow::bail!("not written yet")
}
