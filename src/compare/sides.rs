//! The two engines that are compared, and runs of the same steps on both.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use reprolab_core::judge::{self, Judged, VariantResult, Verdict};
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::record::VariantRecord;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::source::Revision;
use reprolab_core::scenario::{Lab, Plan, Scenario, Source};
use reprolab_core::util::text::shell_line;
use serde_json::Value;

use super::budget::{Budget, OutOfTime};
use super::{Options, Part};
use crate::run::{self, Executor};
use crate::search::folder::{FINDINGS_DIR, Folder, RUNS_DIR};
use crate::search::{Choice, Conditions, Subject, describe};
use crate::timing;

pub const NAMES: [&str; 2] = ["baseline", "candidate"];

pub struct Sides<'a> {
    choices: [Choice; 2],
    pub subjects: [Subject; 2],
    pub output: &'a Folder,
    /// Where failures' scenarios are written.
    pub folder: PathBuf,
    /// Its records go below the comparison's folder.
    pub executor: Executor,
    pub progress: &'a Progress,
    /// For its runs and hunts.
    pub quiet: Progress,
    pub budget: Budget,
    /// A run is cut off once so much of the budget is spent.
    pub cut_off: Cell<Duration>,
    pub conditions: RefCell<Conditions>,
}

/// One side's part of a run.
pub struct Ran {
    pub record: VariantRecord,
    pub result: VariantResult,
    pub outcomes: Vec<Judged>,
}

/// The baseline and the candidate, as they were chosen and as they are loaded.
pub type Loaded = ([Choice; 2], [Subject; 2]);

pub fn subjects(options: &Options, output: &Folder) -> Result<Loaded> {
    let (mut choices, folder) = (options.choices.clone(), output.path.join(FINDINGS_DIR));
    let plan = Subject::new(&choices[1], &folder)?.scenario.variants.remove(0);
    // A change to a source may lie below the API, where only the other kinds of case reach.
    if !plan.is_prebuilt() && plan.lab.hunt.code.files.is_some() && choices[1].focus.is_empty() {
        let all = [Focus::Api, Focus::Architectures, Focus::Features, Focus::Load];
        choices.iter_mut().for_each(|it| it.focus = all.into());
    }
    let [baseline, candidate] = choices.each_mut().map(|choice| {
        let subject = Subject::new(choice, &folder)?;
        let plan = &subject.scenario.variants[0];
        if !options.parts.contains(&Part::Speed) || plan.is_prebuilt() {
            return Ok(subject);
        }
        // A build that is made to compile fast says little about a release's speed.
        choice.vars = plan.lab.release_vars.clone();
        Subject::new(choice, &folder)
    });
    Ok((choices, [baseline?, candidate?]))
}

pub fn names((choices, subjects): &Loaded) -> [String; 2] {
    [0, 1].map(|side| match &choices[side].scenario {
        Some(scenario) => scenario.variants[0].name.clone(),
        None => describe(&subjects[side].scenario.variants[0]),
    })
}

impl<'a> Sides<'a> {
    pub fn new(
        (choices, subjects): Loaded,
        output: &'a Folder,
        executor: &Executor,
        budget: Duration,
        progress: &'a Progress,
    ) -> Self {
        let mut executor = executor.clone();
        executor.options.artifacts = output.path.join(RUNS_DIR);
        executor.options.needs_one_host = true;
        let budget = Budget::new(budget);
        Self {
            choices,
            subjects,
            output,
            folder: output.path.join(FINDINGS_DIR),
            executor,
            progress,
            quiet: budget.watch(&progress.nested("running")),
            budget,
            cut_off: Cell::new(Duration::MAX),
            conditions: RefCell::default(),
        }
    }

    pub fn announce(&self, part: &str) {
        self.progress.note(format!("{part} ({})", self.budget.left_in_words()));
    }

    pub fn plan(&self, side: usize) -> &Plan {
        &self.subjects[side].scenario.variants[0]
    }

    pub fn request(&self, prompt: &str, tokens: u32) -> Value {
        timing::request(self.plan(1), prompt, tokens)
    }

    /// Both sides with these steps. Where the user gave no model, `model` picks one of the lab's.
    pub fn scenario(
        &self,
        name: &str,
        steps: &[Value],
        model: fn(&Lab) -> &Option<String>,
    ) -> Result<Scenario> {
        let mut scenario = Scenario { name: name.into(), ..Scenario::default() };
        let sets_threads = [0, 1].iter().any(|side| sets_threads(self.plan(*side)));
        for (side, subject) in self.subjects.iter().enumerate() {
            let lab = &self.plan(side).lab;
            let mut own = match model(lab)
                .clone()
                .filter(|_| !subject.has_own_model && !subject.models.is_empty())
            {
                None => subject.scenario.clone(),
                model => {
                    let choice = Choice { model, ..self.choices[side].clone() };
                    let mut own = Subject::new(&choice, &self.folder)?.scenario;
                    own.variants[0].args.splice(..0, lab.compare.args.clone());
                    own
                }
            };
            let mut plan = own.variants.remove(0);
            if !sets_threads {
                plan.args.splice(..0, lab.compare.one_thread.clone());
                plan.env.extend(lab.compare.one_thread_env.clone());
            }
            (plan.scenario, plan.name, plan.variant) =
                (name.into(), NAMES[side].into(), NAMES[side].into());
            plan.steps = serde_json::from_value(steps.into())?;
            plan.read_files()?;
            own.files.retain(|file| !scenario.files.contains(file));
            scenario.files.extend(own.files);
            scenario.variants.push(plan);
        }
        Ok(scenario)
    }

    /// Returns each variant's part, in order. It fails if the lab does.
    pub async fn run(&self, scenarios: &[Scenario]) -> Result<Vec<Ran>> {
        let (bounded, end) = (self.quiet.child(), self.budget.reach(self.cut_off.get()));
        let record = bounded.cut_off_at(end, self.executor.run(scenarios, &bounded)).await?;
        if self.progress.cancel.is_cancelled() {
            return Err(Interrupted.into());
        }
        let record = record.ok_or(OutOfTime)?;
        let results = run::conclude(&record)?.results;
        if let Some(failed) = results.iter().find(|it| it.verdict == Verdict::Error) {
            let reason = failed.reason.as_deref().unwrap_or_default();
            bail!("{}: {reason}\nrecord: {}", failed.variant, record.dir.display());
        }
        let each = record.scenarios.iter().flat_map(|it| {
            let records = it.variants();
            records.iter().for_each(|record| self.conditions.borrow_mut().add_models(record));
            judge::outcomes(&it.scenario, &records).into_iter().zip(records)
        });
        Ok(each
            .zip(results)
            .map(|((outcomes, record), result)| Ran { record, result, outcomes })
            .collect())
    }

    /// None where there is nothing between the two to search.
    pub fn bisect_line(&self, scenario: &Path) -> Option<String> {
        let [good, bad] = [0, 1].map(|side| self.plan(side).source.as_ref());
        let versions = |kind: &str, good: &str, bad: &str| {
            vec!["--versions".into(), format!("{kind}:{good},{kind}:{bad}")]
        };
        let flags = match good.zip(bad).filter(|(good, bad)| good != bad)? {
            (Source::Conda(good), Source::Conda(bad)) => versions("conda", good, bad),
            (Source::Image(good), Source::Image(bad)) => versions("image", good, bad),
            (Source::Pypi { requirement: good, .. }, Source::Pypi { requirement: bad, .. }) => {
                versions("pypi", good, bad)
            }
            (Source::Git { revision: good, .. }, Source::Git { revision: bad, .. }) => {
                let [good, bad] = [good, bad].map(Revision::git_name);
                vec!["--good".into(), good, "--bad".into(), bad]
            }
            _ => return None,
        };
        let start = ["reprolab", "bisect", &scenario.to_string_lossy()].map(String::from);
        Some(shell_line(&[&start[..], &flags].concat()))
    }
}

/// Whether the user has chosen other threads than the lab's one.
fn sets_threads(plan: &Plan) -> bool {
    let Some(one) = Some(&plan.lab.compare.one_thread).filter(|it| !it.is_empty()) else {
        return false;
    };
    let mut given = plan.args.windows(one.len());
    given.any(|it| it[0] == one[0] && it != &one[..])
        || plan.env.keys().any(|it| it.ends_with("THREADS"))
}

impl Ran {
    /// Why its figures can't be used, if they can't.
    pub fn trouble(&self) -> Option<String> {
        run::why_unusable(&self.result)
    }
}
