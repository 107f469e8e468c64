//! What a scenario asks of a live engine: its steps, and the reference phases around them.

mod for_siblings;
mod load;
mod prompts;
mod reference;
mod rescore;
mod saved;
mod slot;
mod solo;
mod steps;

use std::rc::Rc;

use anyhow::Result;
use reprolab_core::progress::Progress;
use reprolab_core::record::Writer;

pub use for_siblings::send_fixed_text;
pub use prompts::Prompts;
pub use reference::{measure_prompts, scorer};
pub use rescore::rescore;
pub use slot::EngineSlot;
pub use steps::run_steps;

use crate::engine::{Installation, LiveEngine, Role};

/// Runs the installation's own plan from start to end, each repeat on a new engine.
pub async fn run(
    installation: &Rc<Installation>,
    seed: u64,
    record: &Rc<Writer>,
    progress: &Progress,
) -> Result<()> {
    let plan = &installation.plan;
    let prompts = prompts(installation, seed, record, progress).await?;
    for repeat in 0..plan.repeat {
        let mut engine =
            LiveEngine::open(installation, Role::Subject { repeat }, record, progress).await?;
        let work = async {
            run_steps(&mut engine, plan, &prompts).await?;
            engine.stop().await?;
            engine.end_watching()?;
            engine.note_leftovers().await
        };
        let result = progress.unless_stopped(work).await;
        engine.close(result).await?;
    }
    if let Some(replies) = solo::Compared::read(plan, record)? {
        let compare = async |engine: &LiveEngine| replies.send_alone_and_rescore(engine).await;
        reference::phase(installation, record, progress, compare).await?;
    }
    for_siblings::score(installation, record, progress).await
}

/// The plan's generated prompts, fitted to its engine's tokenizer.
pub async fn prompts(
    installation: &Rc<Installation>,
    seed: u64,
    record: &Rc<Writer>,
    progress: &Progress,
) -> Result<Prompts> {
    let (plan, mut prompts) = (&installation.plan, Prompts::new(seed));
    if plan.requests().any(|(_, request)| request.prompt_tokens().is_some()) {
        let measure = async |engine: &LiveEngine| measure_prompts(engine, plan, &mut prompts).await;
        // If this engine doesn't start, the steps find that out for themselves, and it is their
        // finding.
        prompts.failure = reference::phase(installation, record, progress, measure).await?;
    }
    Ok(prompts)
}
