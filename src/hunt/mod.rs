//! `hunt`: a search on one engine.

mod causes;
mod history;
mod nodes;
mod page;
mod result;
mod templates;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Time;
use reprolab_core::scenario::built_in::{self, EXEC_OK, RIGHT_REPLY, STARTS, STOPS, WITHIN_MEMORY};
use reprolab_core::scenario::hunt::Focus;
use reprolab_search::known::Known;
use reprolab_search::{ArchitectureUse, Relation, ReplayResult, TemplateUse};
pub use result::HuntResult;

use self::result::Gone;
use crate::ledger::Ledger;
use crate::run::Executor;
use crate::search::folder::{Command, FINDINGS_DIR, Folder, Output, REPORT_FILE};
use crate::search::{Choice, Conditions, Search, Subject, describe};

/// Cases have no probes or stop steps, and the others are counted only where they apply.
const NOT_OF_CASES: [&str; 5] = [STARTS, EXEC_OK, STOPS, WITHIN_MEMORY, RIGHT_REPLY];

pub struct Options {
    pub cases: Option<u64>,
    pub budget: Option<Time>,
    pub jobs: Option<NonZeroU32>,
    /// Those that the user named, and that must so be judged.
    pub focus: Vec<Focus>,
    pub templates: Vec<PathBuf>,
    pub known: Vec<Known>,
    pub known_paths: Vec<PathBuf>,
    pub output: Output,
    pub has_chosen_folder: bool,
    pub seed: Option<u64>,
    pub nodes: Option<NonZeroU32>,
    /// The folder with the ledger.
    pub store: PathBuf,
    /// How long the store keeps a hunt's folder.
    pub keep_for: Duration,
}

pub async fn hunt(
    choice: &Choice,
    options: &Options,
    executor: &Executor,
    progress: &Progress,
) -> Result<HuntResult> {
    let given = templates::read_given(&options.templates)?;
    let ledger = Ledger::read(&options.store)?;
    let mut folder = Folder::open(&options.output, Command::Hunt)?;
    folder.header.seed = match (options.seed, &options.output) {
        (Some(seed), _) => seed,
        (None, Output::Resumed(_)) => folder.header.seed,
        // A count of cases asks for a hunt that gives the same on every new store.
        (None, _) if options.cases.is_some() => ledger.unused_seed(),
        (None, _) => fastrand::u32(..).into(),
    };
    let mut executor = executor.clone();
    executor.options.seed = folder.header.seed;
    let executor = &executor;
    let findings = folder.path.join(FINDINGS_DIR);
    let mut subject = Subject::new(choice, &findings)?;
    if let Some(focus) = options.focus.iter().find(|it| !subject.focus.contains(it)) {
        let key = if matches!(focus, Focus::Load | Focus::Templates) {
            "scripted_models".into()
        } else {
            focus.to_string()
        };
        let problem =
            format!("--focus {focus} needs an engine that can be started on our own models");
        let hint = format!("leave out --url and --fixed-args, and use a lab that has `hunt.{key}`");
        return Err(InputError::new(problem).hint(hint).into());
    }
    executor.preflight(&[&subject.scenario.variants[0]])?;
    let name = describe(&subject.scenario.variants[0]);
    folder.begin(executor.options.url.as_ref().map_or(name, ToString::to_string))?;
    if subject.focus.contains(&Focus::Templates) {
        let found =
            if given.is_empty() { templates::find(&subject, progress).await } else { Ok(given) };
        match found {
            Ok(all) => templates::add(&mut subject, &findings, all)?,
            Err(error)
                if options.focus.contains(&Focus::Templates) || progress.cancel.is_cancelled() =>
            {
                return Err(error.context("no chat templates were found; --template names some"));
            }
            Err(error) => {
                progress.note(format!("chat templates are left out: {error:#}"));
                subject.focus.retain(|it| *it != Focus::Templates);
            }
        }
    }
    crate::miniature::add_to(&mut subject, &findings, progress).await?;
    let plan = &subject.scenario.variants[0];
    let Options { cases, budget, jobs, .. } = *options;
    let search = Search {
        subjects: vec![&subject],
        folder: &folder,
        known: &options.known,
        open: history::open_bugs(&ledger, &subject, &options.known),
        nodes: options.nodes,
        cases,
        budget,
        deadline: None,
        jobs,
    };
    let searched = search.run(executor, progress).await?;

    let (state, mut coverage) = (&searched.state, searched.state.coverage.clone());
    let checks =
        built_in::all().filter(|it| !NOT_OF_CASES.contains(it) && !plan.only_remarks_on(it));
    let has_api = coverage.focus.contains_key(&Focus::Api);
    for check in
        checks.chain(Relation::ON_ONE_ENGINE.iter().map(Relation::check)).filter(|_| has_api)
    {
        coverage.oracles.entry(check.into()).or_default();
    }
    for name in &subject.templates {
        let unreached =
            TemplateUse { reason: Some("the hunt ended first".into()), ..TemplateUse::default() };
        coverage.templates.entry(name.clone()).or_insert(unreached);
    }
    for (name, used) in &mut coverage.architectures {
        used.conclude(state.findings.iter().any(|it| it.architectures.contains(name)));
    }
    let mut doubts = searched.doubts();
    let is_unjudged = |it: &&Focus| match it {
        Focus::Architectures => !coverage.architectures.values().any(ArchitectureUse::is_judged),
        focus => !coverage.focus.contains_key(focus),
    };
    let named =
        choice.architectures.iter().filter_map(|it| coverage.architectures.get_key_value(it));
    doubts.extend(
        named.filter_map(|(name, it)| {
            Some(format!("{name} was not judged: {}", it.reason.as_ref()?))
        }),
    );
    doubts.extend(
        options.focus.iter().filter(is_unjudged).map(|it| format!("no case of `{it}` was judged")),
    );
    doubts.extend(
        coverage
            .not_loaded
            .keys()
            .map(|why| format!("the scripted model failed by itself, on {why}")),
    );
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
        findings: causes::grouped(
            nodes::located(&searched.findings, &options.known, &folder, executor, progress).await,
        ),
        gone: options.known.iter().filter(|known| !is_found(known)).map(missing).collect(),
        fixed: Vec::new(),
        doubts,
        unconfirmed: Default::default(),
        not_confirmed: searched.unconfirmed.clone(),
        unanswered_routes: routes.filter(|it| has_api && !coverage.routes.contains(it)).collect(),
        lines: state.lines.by_file(),
        changed_lines: state.lines.changed(),
        coverage,
        finished: searched.is_finished,
        resume: folder.resume_command(),
        error: searched.error.clone(),
        skipped: searched.skipped.clone(),
    };
    for failure in &result.not_confirmed {
        *result.unconfirmed.entry(failure.symptom.clone()).or_default() += 1;
    }
    let ledger =
        history::add(&result, (&subject, &searched), options, progress).unwrap_or_else(|error| {
            progress.note(format!("warning: {error:#}; --artifacts chooses another store"));
            ledger
        });
    result.fixed = history::fixed_at(&ledger, result.started);
    crate::unwritten::note(folder.write_result(&result));
    crate::unwritten::note(
        folder.write(REPORT_FILE, &page::render(&result, &ledger, &options.known)?),
    );
    Ok(result)
}
