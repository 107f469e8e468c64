//! `locate`: one run of a reference and a suspect, with their graphs watched.

use anyhow::Result;
use reprolab_core::dialect::Api;
use reprolab_core::error::InputError;
use reprolab_core::judge::location::{self, Location};
use reprolab_core::judge::{Verdict, Verdicts};
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::record::Record;
use reprolab_core::scenario::Scenario;
use reprolab_engine::runtime::lease::Lease;
use reprolab_engine::trace::{Control, Order};

use crate::run::{self, Executor};

pub struct Located {
    pub location: Location,
    pub record: Record,
    pub verdicts: Verdicts,
}

/// `names` are those of the reference and the suspect, which may be one variant.
pub async fn locate(
    mut scenario: Scenario,
    names: [String; 2],
    graphs: Option<u32>,
    executor: &Executor,
    progress: &Progress,
) -> Result<Located> {
    scenario.select(&names);
    // The suspect follows the values that the reference has left.
    scenario.variants.sort_by_key(|plan| plan.name != names[0]);
    if let Some(plan) = scenario
        .variants
        .iter()
        .find(|it| names.contains(&it.name) && matches!(it.lab.api, Api::Vllm | Api::Ollama))
    {
        let problem =
            format!("`{}` is no llama.cpp, and only its graphs can be watched", plan.name);
        return Err(InputError::new(problem)
            .hint("`reprolab compare --only numerics` says whether it differs")
            .into());
    }
    let mut lease = Lease::new()?;
    let located = async {
        let [reference, suspect] = names;
        let control = Control::prepare(lease.folder()?)?;
        let order = Order {
            reference,
            suspect,
            control,
            graphs,
            uses_fixed_text: false,
            saved: Default::default(),
        };
        let first = attempt(&scenario, order.clone(), executor, progress).await?;
        let has_requests = scenario.variants.iter().all(|plan| plan.requests().next().is_some());
        if !(first.location.has_other_tokens && has_requests) {
            return Ok(first);
        }
        progress
            .note("the steps give the two other tokens, so a fixed text is traced in their place");
        attempt(
            &scenario,
            Order { uses_fixed_text: true, saved: Default::default(), ..order },
            executor,
            progress,
        )
        .await
    };
    let located: Result<Located> = located.await;
    lease.release().await.and(located)
}

async fn attempt(
    scenario: &Scenario,
    order: Order,
    executor: &Executor,
    progress: &Progress,
) -> Result<Located> {
    let mut executor = executor.clone();
    executor.options.job = crate::local::Job::Trace(order.clone());
    let record = executor.run(std::slice::from_ref(scenario), progress).await?;
    if progress.cancel.is_cancelled() {
        return Err(Interrupted.into());
    }
    let verdicts = run::conclude(&record)?;
    let Order { reference, suspect, .. } = order;
    let not_run = verdicts.results.iter().find(|it| {
        matches!(it.verdict, Verdict::Error | Verdict::Skipped)
            && [&reference, &suspect].contains(&&it.variant)
    });
    let found = location::locate(&record, &verdicts.results).filter(|_| not_run.is_none());
    let location = found.unwrap_or_else(|| Location {
        reason: not_run.map_or("nothing was traced".into(), |it| {
            format!("{}: {}", it.variant, it.reason.as_deref().unwrap_or_default())
        }),
        reference: reference.clone(),
        suspect: suspect.clone(),
        ..Location::default()
    });
    Ok(Located { location, record, verdicts })
}
