//! Drives one variant: starts its engine, runs its steps and reference phases, and records it all.

pub mod bench;
pub mod compose;
pub mod http;
mod probe;
pub mod prompts;
pub mod reference;
mod rescore;
pub mod server;
pub mod steps;
mod volley;

use anyhow::Result;

use crate::progress::Progress;
use crate::record::Writer;
use crate::runtime::lease::Lease;
use crate::runtime::{Runtime, Spec};
use crate::scenario::{Plan, Values};

/// A variant, and where it runs.
pub struct Site<'a> {
    pub plan: &'a Plan,
    pub record: &'a Writer,
    pub progress: &'a Progress,
    pub seed: u64,
    pub runtime: &'a dyn Runtime,
    pub spec: Spec,
    /// The templates that are known before a sandbox is made.
    pub values: Values,
    /// A server that is already running. Then the runtime is for probes alone.
    pub url: Option<&'a reqwest::Url>,
    pub allow_unenforced_limits: bool,
}

pub async fn drive(site: &Site<'_>) -> Result<()> {
    let mut lease = Lease::new()?;
    let driven = phases(site, &mut lease).await;
    driven.and(lease.release().await)
}

async fn phases(site: &Site<'_>, lease: &mut Lease) -> Result<()> {
    let (state, reference_state) = (lease.folder()?, lease.folder()?);
    let prompts = reference::size_prompts(site, &reference_state).await?;
    let mut counters = steps::Counters::default();
    for repeat in 0..site.plan.repeat {
        site.on_bench(&state, async |bench| {
            steps::run(bench, repeat, &prompts, &mut counters).await
        })
        .await?;
    }
    reference::compare_with_solo(site, &reference_state).await
}
