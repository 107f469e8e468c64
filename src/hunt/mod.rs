//! `hunt`: a search on one engine.

mod page;
mod result;

use std::num::NonZeroU32;

use anyhow::Result;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Time;
use reprolab_core::scenario::built_in::{self, EXEC_OK, STARTS, STOPS, WITHIN_MEMORY};
use reprolab_search::known::Known;
use reprolab_search::{Relation, ReplayResult};
pub use result::HuntResult;

use self::result::Gone;
use crate::run::Executor;
use crate::search::folder::{Command, FINDINGS_DIR, Folder, Output, REPORT_FILE};
use crate::search::{Choice, Conditions, Search, Subject, describe};

/// Cases have no probes or stop steps, and the other two are counted only where they apply.
const NOT_OF_CASES: [&str; 4] = [STARTS, EXEC_OK, STOPS, WITHIN_MEMORY];

pub struct Options {
    pub cases: Option<u64>,
    pub budget: Option<Time>,
    pub jobs: Option<NonZeroU32>,
    pub known: Vec<Known>,
    pub output: Output,
}

pub async fn hunt(
    choice: &Choice,
    options: &Options,
    executor: &Executor,
    progress: &Progress,
) -> Result<HuntResult> {
    let mut folder = Folder::open(&options.output, Command::Hunt)?;
    let subject = Subject::new(choice, &folder.path.join(FINDINGS_DIR))?;
    let plan = &subject.scenario.variants[0];
    executor.preflight(&[plan])?;
    folder
        .begin(executor.options.url.as_ref().map_or_else(|| describe(plan), ToString::to_string))?;
    let Options { cases, budget, jobs, .. } = *options;
    let search = Search {
        subjects: vec![&subject],
        folder: &folder,
        known: &options.known,
        cases,
        budget,
        deadline: None,
        jobs,
    };
    let searched = search.run(executor, progress).await?;

    let (state, mut coverage) = (&searched.state, searched.state.coverage.clone());
    let checks =
        built_in::all().filter(|it| !NOT_OF_CASES.contains(it) && !plan.only_remarks_on(it));
    for check in checks.chain(Relation::ON_ONE_ENGINE.iter().map(Relation::check)) {
        coverage.oracles.entry(check.into()).or_default();
    }
    let is_found =
        |known: &Known| state.findings.iter().any(|it| known.covers(&it.signature, state));
    let missing = |known: &Known| Gone {
        signature: known.signature.to_string(),
        retried: state
            .replayed
            .iter()
            .any(|it| it.known == known.signature && it.result == Some(ReplayResult::Passes)),
    };
    let routes = plan.lab.hunt.routes_or_standard().into_iter().map(String::from);
    let mut conditions = Conditions::default();
    conditions.add_build("build", plan, &searched.record);
    let mut result = HuntResult {
        conditions,
        subject: folder.header.subject.clone(),
        seed: executor.options.seed,
        started: folder.header.started,
        output: folder.path.clone(),
        findings: searched.findings.iter().map(|it| it.1.clone()).collect(),
        gone: options.known.iter().filter(|known| !is_found(known)).map(missing).collect(),
        doubts: searched.doubts(),
        unconfirmed: Default::default(),
        not_confirmed: searched.unconfirmed,
        unanswered_routes: routes.filter(|it| !coverage.routes.contains(it)).collect(),
        coverage,
        finished: searched.is_finished,
        resume: folder.resume_command(),
        error: searched.error,
        skipped: searched.skipped,
    };
    for failure in &result.not_confirmed {
        *result.unconfirmed.entry(failure.symptom.clone()).or_default() += 1;
    }
    crate::unwritten::note(folder.write(REPORT_FILE, &page::render(&result)?));
    crate::unwritten::note(folder.write_result(&result));
    Ok(result)
}
