//! Runs a finding for its bundle, and learns which releases have it.

use anyhow::Result;
use reprolab_core::judge::{Verdict, Verdicts};
use reprolab_core::progress::Progress;
use reprolab_core::record::{BISECT_FILE, Record};
use reprolab_core::util::files;
use reprolab_engine::build::{JobRunner, conda};

use super::ChosenVariant;
use super::bisect::{self, BisectOptions, BisectResult, State};
use crate::run::{self, Executor};

/// Returns a run that shows the failure, on the newest release that has it, or else the verdicts of
/// one that doesn't. With no `versions` nothing else is tried, and with an empty list they are looked up.
pub async fn show(
    subject: &ChosenVariant,
    versions: Option<&[String]>,
    executor: &Executor,
    progress: &Progress,
) -> Result<Result<Record, Verdicts>> {
    let record = executor.run(std::slice::from_ref(&subject.scenario), progress).await?;
    let verdicts = run::conclude(&record)?;
    if verdicts.results[subject.index].verdict != Verdict::Reproduced {
        return Ok(Err(verdicts));
    }
    let found = match versions {
        None => None,
        Some([]) => match bisect_package(subject, &record, executor, progress).await {
            Err(error) if !progress.cancel.is_cancelled() => {
                progress.note(format!("it could not be bisected: {error:#}"));
                None
            }
            found => found?,
        },
        Some(versions) => Some(survey(subject, versions.into(), executor, progress).await?),
    };
    let Some(found) = found else { return Ok(Ok(record)) };
    let newest = found.revisions.iter().rfind(|it| it.state == State::Bad);
    let record = newest.map_or(Ok(record), |it| Record::open(&it.run_dir))?;
    files::copy(&found.search_dir.join(BISECT_FILE), &record.dir.join(BISECT_FILE))?;
    Ok(Ok(record))
}

/// Each release costs an install, so it steps back ever further, and then halves the gap.
async fn bisect_package(
    subject: &ChosenVariant,
    record: &Record,
    executor: &Executor,
    progress: &Progress,
) -> Result<Option<BisectResult>> {
    let Some(name) = subject.plan().conda_spec().and_then(|it| it.split('=').next()) else {
        progress
            .note("only conda packages are bisected by default; --versions names other releases");
        return Ok(None);
    };
    let all = conda::versions(&JobRunner::without_log(progress)?, name).await?;
    let built = record.scenarios[0].variants().swap_remove(subject.index).engine;
    let mut packages = built.iter().flat_map(|it| &it.packages);
    let own = packages.find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.split('=').next());
    let Some(own) = all.iter().position(|it| Some(&**it) == own) else { return Ok(None) };
    let (mut chosen, mut step) = (std::collections::BTreeSet::from([own, all.len() - 1]), 1);
    loop {
        let versions = chosen.iter().map(|at| all[*at].clone()).collect();
        let found = survey(subject, versions, executor, progress).await?;
        let state = |at: &usize| {
            found.revisions.iter().find(|it| it.name.revision == all[*at]).map(|it| it.state)
        };
        let earlier = || chosen.range(..=own).rev().copied();
        let next = match earlier().find(|it| state(it) != Some(State::Bad)) {
            Some(passed) => chosen.range(passed + 1..).next().map(|bad| passed.midpoint(*bad)),
            None => earlier().next_back().map(|oldest| oldest.saturating_sub(step)),
        };
        step *= 2;
        if !next.is_some_and(|it| chosen.insert(it)) {
            return Ok(Some(found));
        }
    }
}

async fn survey(
    subject: &ChosenVariant,
    versions: Vec<String>,
    executor: &Executor,
    progress: &Progress,
) -> Result<BisectResult> {
    let options = BisectOptions {
        ends: None,
        versions,
        git: None,
        confidence: bisect::DEFAULT_CONFIDENCE,
        max_runs: bisect::DEFAULT_MAX_RUNS,
        restart: false,
    };
    Box::pin(bisect::bisect(subject, &options, executor, progress)).await
}
