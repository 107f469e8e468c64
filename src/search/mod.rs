//! What `hunt` and `compare` share: ordering a search, here or on another host, and writing out
//! what it stored.

mod conditions;
mod evidence;
pub mod folder;
pub mod history;
mod subject;

use std::num::NonZeroU32;

use anyhow::Result;
pub use conditions::Conditions;
pub use evidence::{ReportedFinding, Unconfirmed};
use reprolab_core::progress::Progress;
use reprolab_core::record::{Integrity, VariantRecord};
use reprolab_core::scenario::built_in::{RESPONSIVE, STATUS_OK};
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::{Plan, Scenario, Time};
use reprolab_core::util::text::plural;
use reprolab_search::known::Known;
use reprolab_search::store::{Finding, State};
use reprolab_search::{Coverage, Order};
pub use subject::{Choice, Subject, describe, flatten};

use self::folder::Folder;
use crate::local::{Job, SearchJob};
use crate::remote::Target;
use crate::run::Executor;

/// Of a hunt on a cluster, unless `--nodes` or `--jobs` says otherwise.
const PODS: u32 = 4;

pub struct Search<'a> {
    /// The engine under test, and then any baseline.
    pub subjects: Vec<&'a Subject>,
    pub folder: &'a Folder,
    pub known: &'a [Known],
    /// The ledger's bugs, whose cases are tried first.
    pub open: Vec<Known>,
    /// On a cluster: among how many of its jobs a hunt is shared out.
    pub nodes: Option<NonZeroU32>,
    pub cases: Option<u64>,
    pub budget: Option<Time>,
    pub deadline: Option<Time>,
    pub jobs: Option<NonZeroU32>,
}

pub struct Searched {
    pub state: State,
    /// Of the engine under test, with what it says of the build and the models.
    pub record: VariantRecord,
    pub findings: Vec<(Finding, ReportedFinding)>,
    /// Failures of the engine under test that are neither a finding nor known.
    pub unconfirmed: Vec<Unconfirmed>,
    /// False if an interrupt or a failure of the lab ended it.
    pub is_finished: bool,
    pub error: Option<String>,
    /// The device that the host lacks.
    pub skipped: Option<String>,
}

impl Search<'_> {
    /// Goes on from whatever the folder holds.
    pub async fn run(&self, executor: &Executor, progress: &Progress) -> Result<Searched> {
        let plans = Vec::from_iter(self.subjects.iter().map(|it| it.plan_with_models()));
        let is_spread = (self.nodes.is_some()
            || executor.target.as_ref().is_some_and(Target::spreads_variants))
            && executor.options.url.is_none()
            && plans.len() == 1;
        let mut parts = is_spread.then(|| self.parts(&plans[0]));
        let is_whole =
            |it: &&VariantRecord| it.error.is_none() && it.integrity == Integrity::Sealed;
        let mut ran = loop {
            let ran = self.attempt(&plans, parts, executor, progress).await?;
            let whole = ran.iter().filter(is_whole).count();
            if whole == 0 || whole == ran.len() || progress.cancel.is_cancelled() {
                break ran;
            }
            // Each attempt has fewer parts than the last, so this ends.
            let lost = plural(ran.len() - whole, "part");
            progress.note(format!("the hunt lost {lost}, and goes on with the others"));
            parts = Some(whole as u64);
        };
        let error = ran.iter().find_map(|part| part.error.clone());
        let skipped = ran.iter().find_map(|part| part.skipped.clone());
        let state = folder::read_state(&self.folder.path)?;
        let (findings, unconfirmed) = self.write_out(&state, &plans, executor)?;
        let is_finished = ran.iter().all(|it| is_whole(&it)) && skipped.is_none();
        Ok(Searched {
            state,
            record: ran.swap_remove(0),
            findings,
            unconfirmed,
            is_finished,
            error,
            skipped,
        })
    }

    /// Runs what is left, in so many parts if it is spread. Returns the record of each part.
    async fn attempt(
        &self,
        plans: &[Plan],
        parts: Option<u64>,
        executor: &Executor,
        progress: &Progress,
    ) -> Result<Vec<VariantRecord>> {
        let (subject, is_comparison) = (self.subjects[0], plans.len() > 1);
        let (is_spread, parts) = (parts.is_some(), parts.unwrap_or(1));
        let named =
            |plan: &Plan, name: String| Plan { variant: name.clone(), name, ..plan.clone() };
        let name = |part| if is_spread { format!("part-{part}") } else { plans[0].name.clone() };
        let mut variants = Vec::from_iter((1..=parts).map(|part| named(&plans[0], name(part))));
        variants.extend(plans.get(1).map(|plan| named(plan, "baseline".into())));
        let mut files =
            Vec::from_iter(self.subjects.iter().flat_map(|it| it.scenario.files.clone()));
        files.sort();
        files.dedup();
        let scenario = Scenario { variants, files, ..subject.scenario.clone() };

        let order = Order {
            seed: executor.options.seed,
            cases: self.cases,
            budget: self.budget,
            parts,
            models: subject.small_models(),
            has_own_model: subject.has_own_model,
            has_features: subject.has_features,
            has_fixed_args: subject.has_fixed_args,
            focus: subject.focus.clone(),
            scripted_models: plans[0].lab.hunt.scripted_models.clone(),
            templates: subject.templates.clone(),
            architectures: subject.architectures.clone(),
            // A comparison asks the baseline, and needs no earlier case to say what has gone.
            known: self.known.iter().filter(|_| !is_comparison).cloned().collect(),
            open: self.open.clone(),
            earlier: folder::read_state(&self.folder.path)?,
        };
        let jobs =
            if is_spread && self.nodes.is_none() { Some(NonZeroU32::MIN) } else { self.jobs };
        let job = SearchJob {
            order,
            jobs,
            baseline: is_comparison.then_some(1),
            deadline: self.deadline,
        };
        let mut executor = executor.clone();
        (executor.options.artifacts, executor.options.job) =
            (self.folder.attempts(), Job::Search(Box::new(job)));
        let record = executor.run(&[scenario], progress).await?;

        let mut ran = record.scenarios[0].variants();
        ran.truncate(parts as usize);
        Ok(ran)
    }

    /// They share out the blocks, so a seed gives the same cases as on one host.
    fn parts(&self, plan: &Plan) -> u64 {
        let usual = if plan.lab.needs.is_empty() { PODS } else { 1 };
        let blocks =
            self.cases.map_or(u64::MAX, |it| it.div_ceil(plan.lab.hunt.cases_per_engine()));
        u64::from(self.nodes.or(self.jobs).map_or(usual, NonZeroU32::get)).min(blocks).max(1)
    }
}

impl Searched {
    /// Why finding nothing new is not to be trusted.
    pub fn doubts(&self) -> Vec<String> {
        let Coverage { oracles, denied, sent_and_refused, .. } = &self.state.coverage;
        let denied = denied.values().sum::<u64>();
        // Other kinds must not hide that ordinary requests are turned away. Extremes may all be.
        let mostly_refused = sent_and_refused.iter().find(|(focus, [sent, refused])| {
            **focus != Focus::Limits && refused * 3 > sent * 2 && *sent >= 10
        });
        let mut all = Vec::new();
        let is_judged = |check| oracles.get(check).is_some_and(|judged| judged.decided() > 0);
        let has_only_extremes = self.state.coverage.focus.keys().eq([&Focus::Limits]);
        if !is_judged(if has_only_extremes { RESPONSIVE } else { STATUS_OK })
            && self.findings.is_empty()
        {
            all.push("no reply was judged".into());
        } else if denied > 0 {
            all.push(format!("{} got 401, 403 or 429", plural(denied, "request")));
        } else if let Some((focus, [sent, refused])) = mostly_refused {
            all.push(format!("{refused} of {sent} requests were refused, in cases of `{focus}`"));
        }
        if let Some(changed) = self.state.lines.changed().filter(|it| it.count.reached == 0) {
            let first = changed.not_reached.first().cloned().unwrap_or_default();
            all.push(format!("no case ran a line of the change, such as {first}"));
        }
        if let Some(first) = self.unconfirmed.first() {
            let count = plural(self.unconfirmed.len(), "failure");
            all.push(format!("{count} could not be confirmed, such as: {}", first.title));
        }
        all
    }
}
