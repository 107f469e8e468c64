//! Writes a search's findings as scenarios, and its evidence as ordinary run records.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprolab_core::record::{Record, Secrets};
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::{Expect, Plan, Scenario, write};
use reprolab_core::util::files;
use reprolab_core::util::text::plural;
use reprolab_search::store::{self, Event, Finding, Sighting, State};
use reprolab_search::{Harm, Needs, Severity, Signature, plan_for, title};
use serde::Serialize;

use super::Search;
use super::folder::{self, FINDINGS_DIR, RECORDS_DIR};
use crate::run::{self, Executor};
use crate::unwritten;

/// Of the failures that were not confirmed, this many get a record's folder. The events have all.
const MOST_RECORDS: usize = 20;

/// The field names are those of `--json`.
#[derive(Clone, Default, Serialize)]
pub struct ReportedFinding {
    /// The name of its scenario.
    pub id: String,
    pub severity: Severity,
    pub harm: Harm,
    pub affects: String,
    pub needs: Needs,
    pub focus: Focus,
    pub signature: String,
    pub check: String,
    pub title: String,
    pub scenario: PathBuf,
    /// The run that confirmed it.
    pub record: Option<PathBuf>,
    /// False if it ended a server that could not be started again.
    pub confirmed: bool,
    /// False if time ran out while it was being minimised.
    pub minimised: bool,
    pub known: bool,
    /// Why it is accepted.
    pub reason: Option<String>,
    pub evidence: String,
    pub wanted: Option<String>,
    /// The chat templates under which it came.
    pub templates: Vec<String>,
    pub architectures: Vec<String>,
    /// For a generated model: whether real ones have what it needs.
    pub real_models: Option<String>,
    /// For a device: where its graph first differs from the CPU's.
    pub node: Option<String>,
    pub cause: Option<String>,
    pub error_lines: Vec<String>,
    /// Of its acceptance, or else of an upstream report that describes it.
    pub link: Option<String>,
    /// Others with its cause.
    pub also: Vec<ReportedFinding>,
    #[serde(skip)]
    pub text: String,
    #[serde(skip)]
    pub detail: String,
}

#[derive(Clone, Serialize)]
pub struct Unconfirmed {
    pub symptom: String,
    pub title: String,
    pub evidence: String,
    pub record: Option<PathBuf>,
    /// False if there was no time to try it again.
    pub retried: bool,
}

type Written = (Vec<(Finding, ReportedFinding)>, Vec<Unconfirmed>);

impl Search<'_> {
    pub(super) fn write_out(
        &self,
        state: &State,
        plans: &[Plan],
        executor: &Executor,
    ) -> Result<Written> {
        let is_known = |it: &Sighting| {
            let all = Signature::before_minimising(&it.failing);
            self.known.iter().any(|known| all.iter().any(|it| known.signature.covers(it)))
        };
        let open =
            Vec::from_iter(state.unconfirmed().filter(|it| it.can_decide() && !is_known(it)));
        let mut wanted: HashMap<&str, Expect> =
            state.findings.iter().map(|it| (&*it.id, it.expect.clone())).collect();
        wanted.extend(open.iter().take(MOST_RECORDS).map(|it| (&*it.id, Expect::default())));
        unwritten::note(self.write_records(&wanted, plans, executor));

        let mut findings = state.findings.clone();
        findings.sort_by_cached_key(Finding::rank);
        let report = |finding: Finding| self.write_finding(&finding, state).map(|it| (finding, it));
        let unconfirmed = |it: &&Sighting| Unconfirmed {
            symptom: Signature::of(&it.failing).symptom.to_string(),
            title: title(&it.failing, it.failing.case.subject().model.as_deref()),
            evidence: it.failing.seen.failure.evidence.clone(),
            record: self.record_of(&it.id),
            retried: it.was_retried,
        };
        Ok((
            findings.into_iter().map(report).collect::<Result<_>>()?,
            open.iter().map(unconfirmed).collect(),
        ))
    }

    fn record_of(&self, id: &str) -> Option<PathBuf> {
        Some(self.folder.path.join(RECORDS_DIR).join(id)).filter(|it| it.exists())
    }

    fn write_records(
        &self,
        wanted: &HashMap<&str, Expect>,
        plans: &[Plan],
        executor: &Executor,
    ) -> Result<()> {
        let (root, secrets) =
            (self.folder.path.join(RECORDS_DIR), executor.preflight(&Vec::from_iter(plans))?);
        let mut write = |event| {
            let Event::Record { id, setups } = event else { return Ok(()) };
            let Some(expect) = wanted.get(&*id) else { return Ok(()) };
            let plan =
                |(place, (setup, workload, _)): (usize, &(reprolab_search::Setup, _, _))| Plan {
                    scenario: id.clone(),
                    expect: if place == 0 { expect.clone() } else { Expect::default() },
                    ..plan_for(&plans[setup.engine], setup, place, workload)
                };
            let variants = setups.iter().enumerate().map(plan).collect();
            let base = &self.subjects[setups[0].0.engine].scenario;
            let record = Record::create(
                &root,
                &[Scenario { name: id.clone(), variants, ..base.clone() }],
                0,
                &secrets,
            )?;
            for ((.., files), dir) in setups.iter().zip(&record.scenarios[0].variant_dirs) {
                files.write(dir)?;
            }
            run::conclude(&record)?;
            files::remove(&root.join(&id))?;
            Ok(std::fs::rename(&record.dir, root.join(&id))?)
        };
        folder::event_folders(&self.folder.path)?
            .iter()
            .try_for_each(|it| store::each_event(it, &mut write))
    }

    fn write_finding(&self, finding: &Finding, state: &State) -> Result<ReportedFinding> {
        let file = self.folder.path.join(FINDINGS_DIR).join(format!("{}.yaml", finding.id));
        let document = super::subject::document_of(finding, &self.subjects)?;
        let text = write::to_yaml(&Secrets::known().scrubbed(&document)?);
        let written = files::write_atomically(&file, text.as_bytes());
        unwritten::note(written.with_context(|| format!("can't write {}", file.display())));
        let (cause, severity, signature) =
            (finding.cause(), finding.severity(), finding.signature.to_string());
        // A gate waives only the very fault that it was told of.
        let is_hunt = self.subjects.len() == 1;
        let known = self.known.iter().filter(|known| {
            known.covers(&finding.signature, state)
                || (is_hunt && known.has_cause(cause.as_deref(), severity))
        });
        let known = known.min_by_key(|it| it.reason.is_none());
        let plan = &self.subjects[finding.engine()].scenario.variants[0];
        let reported = plan.lab.hunt.reported.iter().find(|(_, part)| signature.contains(*part));
        let failure = finding.failing.seen.failure.clone();
        Ok(ReportedFinding {
            id: finding.id.clone(),
            severity,
            harm: finding.harm(),
            affects: finding.affects(!plan.args.is_empty()),
            needs: finding.needs.clone(),
            focus: finding.failing.case.subject().reported_focus(),
            link: known.and_then(|it| it.link.clone()).or(reported.map(|it| it.0.clone())),
            cause,
            error_lines: finding.error_lines.clone(),
            also: Vec::new(),
            signature,
            check: finding.failing.seen.check.clone(),
            title: finding.title.clone(),
            scenario: file,
            record: self.record_of(&finding.id),
            confirmed: finding.is_confirmed,
            minimised: finding.is_minimal,
            known: known.is_some(),
            reason: known.and_then(|known| known.reason.clone()),
            evidence: failure.evidence,
            wanted: failure.wanted,
            templates: finding.templates.iter().cloned().collect(),
            architectures: finding.architectures.iter().cloned().collect(),
            real_models: finding.real_models.clone(),
            node: None,
            text,
            detail: failure
                .stack
                .map(|stack| stack.to_string())
                .or(failure.detail)
                .unwrap_or_default(),
        })
    }
}

impl ReportedFinding {
    pub fn with_others(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.also)
    }

    /// With a word on what was not done to it.
    pub fn marked_title(&self) -> String {
        let mark = match () {
            () if !self.confirmed => " [not confirmed]",
            () if !self.minimised => " [not minimised]",
            () => "",
        };
        let listed = |names: &[String], word: &str, what: &str| match names {
            [] => String::new(),
            [_] | [_, _] | [_, _, _] => format!(" ({word} {})", names.join(", ")),
            [first, others @ ..] => format!(" ({word} {first} and {})", plural(others.len(), what)),
        };
        let templates = listed(&self.templates, "under", "other template");
        let architectures = listed(&self.architectures, "on", "other architecture");
        let node = self.node.as_ref().map(|it| format!(", first at {it}")).unwrap_or_default();
        format!("{}{node}{templates}{architectures}{mark}", self.title)
    }
}
