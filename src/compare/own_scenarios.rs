//! The user's own scenarios on both sides. Their expectations are set aside: only checks count.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprolab_core::judge::oracle::CheckOutcome;
use reprolab_core::judge::{Failure, Judged};
use reprolab_core::record::Secrets;
use reprolab_core::scenario::built_in::STARTS;
use reprolab_core::scenario::{Expect, Scenario, write};
use reprolab_core::stats::fisher_between;
use reprolab_core::util::files;
use reprolab_core::util::text::{clip, slug};
use reprolab_search::ReplayResult;
use serde_json::{Value, json};

use super::Options;
use super::budget::OutOfTime;
use super::result::{Comparison, Sorted};
use super::sides::{NAMES, Ran, Sides};
use crate::search::{ReportedFinding, flatten};

/// One scenario, ready for both sides.
pub struct Own {
    name: String,
    scenarios: Vec<Scenario>,
    /// The baseline's and the candidate's.
    variants: [String; 2],
    origin: Origin,
}

enum Origin {
    /// The file whose variants are compared.
    File(PathBuf),
    /// For each side.
    Documents([Value; 2]),
}

/// Nothing is run yet, so that a mistake in a scenario costs no build.
pub fn prepare(sides: &Sides, options: &Options) -> Result<Vec<Own>> {
    let mut all: Vec<Own> = Vec::new();
    if let Some(file) =
        options.file.as_ref().filter(|it| it.variants.iter().any(|plan| !plan.steps.is_empty()))
    {
        let (mut scenario, variants) = (
            file.clone(),
            options.choices.each_ref().map(|it| {
                it.scenario.iter().map(|it| it.variants[0].name.clone()).collect::<String>()
            }),
        );
        scenario.select(&variants);
        scenario.variants.iter_mut().for_each(|plan| plan.expect = Expect::default());
        let origin = Origin::File(file.files.first().cloned().unwrap_or_default());
        all.push(Own { name: file.name.clone(), scenarios: vec![scenario], variants, origin });
    }
    for scenario in &options.with {
        let (loader, plan) = (&sides.subjects[0].loader, &scenario.variants[0]);
        let copies = sides.folder.join(format!("{}.yaml", slug(&scenario.name)));
        let mut document = loader.document_of(scenario, &copies)?;
        let variants = document["variants"].as_object_mut();
        variants.into_iter().for_each(|all| all.retain(|name, _| *name == plan.variant));
        let mut document = flatten(document);
        // Those that read the variant itself are not in its plan.
        if let Some(Value::Object(checks)) = document.get_mut("checks") {
            checks.retain(|name, check| check.is_null() || plan.checks.contains_key(name));
        }
        for name in plan.checks.keys().filter(|name| document["checks"].get(name).is_none()) {
            let note =
                format!("{}: `{name}` reads another variant, so it is left out", scenario.name);
            sides.progress.note(note);
        }
        document.as_object_mut().map(|all| all.shift_remove("about"));
        let documents = [0, 1].map(|side| on_side(&document, sides, options, side));
        // Variants that differed only in their engine are now alike.
        if !all.iter().any(|it| matches!(&it.origin, Origin::Documents(seen) if *seen == documents))
        {
            let is_later = all.iter().any(|earlier| earlier.name == scenario.name);
            let name = if is_later {
                format!("{} / {}", scenario.name, plan.name)
            } else {
                scenario.name.clone()
            };
            all.push(Own::of_documents(sides, name, documents)?);
        }
    }
    Ok(all)
}

/// The side's engine takes the place of the scenario's. Its model does too, if it has one.
fn on_side(document: &Value, sides: &Sides, options: &Options, side: usize) -> Value {
    let (mut all, choice) =
        (document.as_object().cloned().unwrap_or_default(), &options.choices[side]);
    all.retain(|key, _| key != "source" && key != "patches");
    for (key, value) in sides.subjects[side].document.as_object().cloned().unwrap_or_default() {
        match (all.get_mut(&key), value) {
            (Some(_), _) if key == "lab" && choice.lab.is_none() && choice.scenario.is_none() => {}
            (Some(Value::Array(own)), Value::Array(more)) => own.extend(more),
            (Some(Value::Object(own)), Value::Object(more))
                if !["lab", "model"].contains(&&*key) =>
            {
                own.extend(more)
            }
            (_, value) => drop(all.insert(key, value)),
        }
    }
    all.into()
}

impl Own {
    fn of_documents(sides: &Sides, name: String, documents: [Value; 2]) -> Result<Self> {
        let load = |(document, side): (&Value, &str)| {
            let mut document = document.clone();
            document["variants"] = json!({side: {}});
            let mut scenario = sides.subjects[0].loader.load(&document)??;
            scenario.files.remove(0);
            Ok(scenario)
        };
        let scenarios = documents.iter().zip(NAMES).map(load).collect::<Result<_>>()?;
        Ok(Self {
            name,
            scenarios,
            variants: NAMES.map(String::from),
            origin: Origin::Documents(documents),
        })
    }

    async fn run(&self, sides: &Sides<'_>) -> Result<[Ran; 2]> {
        let mut all = sides.run(&self.scenarios).await?;
        let mut of_side = |name: &String| {
            let at = all.iter().position(|it| it.result.variant == *name);
            at.map(|at| all.remove(at)).context("a variant has no result")
        };
        Ok([of_side(&self.variants[0])?, of_side(&self.variants[1])?])
    }

    fn finding(
        &self,
        sides: &Sides,
        options: &Options,
        side: usize,
        ran: &Ran,
        (judged, failure): (&Judged, &Failure),
    ) -> Result<ReportedFinding> {
        let (check, first_line) =
            (&judged.check, failure.evidence.lines().next().unwrap_or_default());
        let (scenario, text) = match &self.origin {
            Origin::File(file) => (file.clone(), String::new()),
            Origin::Documents(documents) => {
                let mut document = documents[side].clone();
                let pattern =
                    if check == STARTS { regex::escape(first_line) } else { String::new() };
                let others = ran.result.failed.iter().map(|it| &it.check).filter(|it| *it != check);
                let expect = json!({"fails": {check: pattern}, "may_fail": Vec::from_iter(others)});
                document["variants"] = json!({NAMES[side]: {"expect": expect}});
                let file = sides
                    .folder
                    .join(slug(&format!("{}-{}-{check}", NAMES[side], self.name)) + ".yaml");
                let text = write::to_yaml(&Secrets::known().scrubbed(&document)?);
                files::write_atomically(&file, text.as_bytes())?;
                (file, text)
            }
        };
        let of_request =
            judged.request.as_ref().map(|name| format!(" of `{name}`")).unwrap_or_default();
        let signature = format!("{}: {check}{of_request}", self.name);
        let known = options.known.iter().find(|it| it.signature.to_string() == signature);
        Ok(ReportedFinding {
            signature,
            check: check.clone(),
            title: format!("{} fails `{check}`{of_request}: {}", self.name, clip(first_line, 120)),
            scenario,
            record: ran.record.dir.ancestors().nth(2).map(PathBuf::from),
            confirmed: true,
            minimised: true,
            known: known.is_some(),
            reason: known.and_then(|it| it.reason.clone()),
            evidence: failure.evidence.clone(),
            wanted: failure.wanted.clone(),
            text,
            ..ReportedFinding::default()
        })
    }

    /// Sorts each check's failure on each request. Returns the first run, if both sides started.
    async fn sort(
        &self,
        sides: &Sides<'_>,
        options: &Options,
        comparison: &mut Comparison,
    ) -> Result<Option<[Ran; 2]>> {
        let mut runs = vec![self.run(sides).await?];
        if sides.conditions.borrow().builds.is_empty() {
            for (side, ran) in runs[0].iter().enumerate() {
                sides.conditions.borrow_mut().add_build(NAMES[side], sides.plan(side), &ran.record);
            }
        }
        let [theirs, ours] = runs[0]
            .each_ref()
            .map(|ran| HashSet::<_>::from_iter(failures(ran).map(|it| subject(it.0))));
        if theirs != ours {
            runs.push(self.run(sides).await?);
        }
        let mut sorted = HashSet::new();
        for (side, ran) in
            [1, 0].into_iter().flat_map(|side| runs.iter().map(move |run| (side, &run[side])))
        {
            for failed in failures(ran).filter(|it| sorted.insert(subject(it.0))) {
                let finding = self.finding(sides, options, side, ran, failed)?;
                let [own, other] = [side, 1 - side].map(|side| {
                    Vec::from_iter(runs.iter().map(|run| result_in(&run[side], failed.0)))
                });
                let is_steady = own.iter().all(|it| *it == ReplayResult::Fails);
                let other_side = match () {
                    () if side == 1 && is_more_frequent(&runs[0], &failed.0.check) => {
                        ReplayResult::Passes
                    }
                    () if other.contains(&ReplayResult::Fails) => ReplayResult::Fails,
                    () if other.contains(&ReplayResult::Passes) => ReplayResult::Passes,
                    () => ReplayResult::CannotBeAsked,
                };
                // A crash or an error there may have hidden the same failure.
                let hides = |run: &[Ran; 2]| {
                    failures(&run[0])
                        .any(|it| it.0.request.is_none() || it.0.request == failed.0.request)
                };
                let is_hidden = other_side == ReplayResult::CannotBeAsked && runs.iter().any(hides);
                let title = finding.title.clone();
                let sorted = Sorted {
                    finding,
                    other_side,
                    with_your_setup: Some(true).filter(|_| side == 1),
                    bisect: None,
                };
                match (side, other_side) {
                    (_, ReplayResult::Fails) => {
                        comparison.add_shared(Sorted { with_your_setup: None, ..sorted })
                    }
                    (1, _) if is_steady && !is_hidden => comparison.add_new(sorted, sides, options),
                    (1, _) if is_steady => comparison
                        .doubts
                        .push(format!("{title}, and the baseline could not be judged on it")),
                    (1, _) => {
                        comparison.doubts.push(format!("{title}, and only in one run of two"))
                    }
                    (_, ReplayResult::Passes) if is_steady => comparison.fixed.push(sorted),
                    _ => comparison.untried.push(sorted),
                }
            }
        }
        let [baseline, candidate] = &runs[0];
        let is_lost = |it: &&Judged| {
            let is_open = |own: &Judged| {
                subject(own) == subject(it) && matches!(own.outcome, CheckOutcome::Unobserved(_))
            };
            !it.is_remark
                && result_in(baseline, it) == ReplayResult::Passes
                && candidate.outcomes.iter().any(is_open)
        };
        if candidate.result.verdict.exit_code(false) == 4 {
            let (verdict, why) =
                (candidate.result.verdict, candidate.result.reason.as_deref().unwrap_or_default());
            comparison.doubts.push(format!("{} is {verdict} on the candidate: {why}", self.name));
        } else {
            let lost = baseline.outcomes.iter().filter(is_lost).map(|it| &it.check);
            for check in BTreeSet::from_iter(lost) {
                comparison.doubts.push(format!(
                    "{}: `{check}` passed on the baseline, and saw nothing on the candidate",
                    self.name
                ));
            }
        }
        let have_started = !sorted.iter().any(|(check, _)| *check == STARTS);
        Ok(have_started.then(|| runs.swap_remove(0)))
    }
}

/// What a check looked at.
fn subject(judged: &Judged) -> (&str, Option<&str>) {
    (&judged.check, judged.request.as_deref())
}

fn failures(ran: &Ran) -> impl Iterator<Item = (&Judged, &Failure)> {
    ran.outcomes.iter().filter(|it| !it.is_remark).filter_map(|it| match &it.outcome {
        CheckOutcome::Failed(failure) => Some((it, &**failure)),
        _ => None,
    })
}

/// What the same check said of the same request in a run.
fn result_in(ran: &Ran, like: &Judged) -> ReplayResult {
    let own =
        || ran.outcomes.iter().filter(|it| subject(it) == subject(like)).map(|it| &it.outcome);
    match () {
        () if own().any(|it| matches!(it, CheckOutcome::Failed(_))) => ReplayResult::Fails,
        () if own().any(|it| matches!(it, CheckOutcome::Passed)) => ReplayResult::Passes,
        () => ReplayResult::CannotBeAsked,
    }
}

/// Whether a check that fails on both sides clearly does so in more rounds on the candidate.
fn is_more_frequent(run: &[Ran; 2], check: &str) -> bool {
    let rates = run
        .each_ref()
        .map(|ran| ran.result.failed.iter().find(|it| it.check == check).map(|it| it.rate));
    let [Some(theirs), Some(ours)] = rates else { return false };
    let [ours_hits, their_hits, trials] = [ours.hits, theirs.hits, ours.trials].map(|it| it as u32);
    ours.trials == theirs.trials
        && ours_hits >= 2 * their_hits
        && fisher_between(ours_hits, their_hits, trials) < 0.001
}

pub async fn compare(
    sides: &Sides<'_>,
    options: &Options,
    all: &[Own],
    comparison: &mut Comparison,
) -> Result<()> {
    for own in all {
        sides.announce(&format!("behaviour: {}", own.name));
        match own.sort(sides, options, comparison).await {
            Err(error) if error.is::<OutOfTime>() => {
                comparison.doubts.push(format!("{} was not compared: {error}", own.name))
            }
            sorted => drop(sorted?),
        }
    }
    Ok(())
}

/// A candidate that doesn't start is a finding, and nothing more can be compared.
pub async fn both_start(
    sides: &Sides<'_>,
    options: &Options,
    comparison: &mut Comparison,
) -> Result<Option<[Ran; 2]>> {
    sides.progress.note("building and starting both");
    let documents = sides.subjects.each_ref().map(|subject| {
        let mut document = subject.document.clone();
        document["name"] = "start-up".into();
        if let Some(model) = subject.models.keys().next().filter(|_| !subject.has_own_model) {
            document["model"] = model.clone().into();
        }
        document
    });
    let mut found = Comparison::new(Default::default(), 0, sides.output);
    let own = Own::of_documents(sides, "start-up".into(), documents)?;
    let started = own.sort(sides, options, &mut found).await?;
    if started.is_none() && found.new.is_empty() && found.accepted.is_empty() {
        let failures = found.shared.iter().chain(&found.fixed).chain(&found.untried);
        let evidence = failures.map(|it| &*it.finding.evidence).next().unwrap_or("only at times");
        comparison.error = Some(format!("the baseline doesn't start: {evidence}"));
    }
    // With no request sent, a lab's trigger can't hold, so those doubts say nothing.
    comparison.new.extend(found.new);
    comparison.accepted.extend(found.accepted);
    Ok(started)
}
