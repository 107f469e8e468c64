//! The user's own scenarios on both sides. Their expectations are set aside: only checks count.

use std::path::PathBuf;

use anyhow::{Context, Result};
use reprolab_core::judge::{CheckResult, Status, VariantResult};
use reprolab_core::scenario::built_in::STARTS;
use reprolab_core::scenario::{Expect, Scenario, write};
use reprolab_core::util::files;
use reprolab_core::util::text::{clip, slug};
use serde_json::{Value, json};

use super::Options;
use super::result::{Comparison, Sorted};
use super::sides::{NAMES, Ran, Sides};
use crate::explore::Fate;
use crate::hunt::{Finding, flatten};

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
        let (mut scenario, variants) = (file.clone(), sides.names());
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

    async fn run(&self, sides: &Sides<'_>) -> Result<[VariantResult; 2]> {
        let all = sides.run(&self.scenarios).await?;
        let of_side = |name: &String| {
            let found = all.iter().find(|Ran { result, .. }| result.variant == *name);
            found.map(|it| it.result.clone()).context("a variant has no result")
        };
        Ok([of_side(&self.variants[0])?, of_side(&self.variants[1])?])
    }

    fn finding(
        &self,
        sides: &Sides,
        side: usize,
        result: &VariantResult,
        failed: &CheckResult,
    ) -> Result<Finding> {
        let (check, first_line) =
            (&failed.check, failed.evidence.lines().next().unwrap_or_default());
        let (scenario, text) = match &self.origin {
            Origin::File(file) => (file.clone(), String::new()),
            Origin::Documents(documents) => {
                let mut document = documents[side].clone();
                let pattern =
                    if check == STARTS { regex::escape(first_line) } else { String::new() };
                let others = result.failed.iter().map(|it| &it.check).filter(|it| *it != check);
                let expect = json!({"fails": {check: pattern}, "may_fail": Vec::from_iter(others)});
                document["variants"] = json!({NAMES[side]: {"expect": expect}});
                let file = sides.folder.join(slug(&format!("{}-{check}", self.name)) + ".yaml");
                let text = write::to_yaml(&document);
                files::write_atomically(&file, text.as_bytes())?;
                (file, text)
            }
        };
        Ok(Finding {
            signature: format!("{}: {check}", self.name).into(),
            check: check.clone(),
            title: format!("{} fails `{check}`: {}", self.name, clip(first_line, 120)),
            scenario,
            known: false,
            reason: None,
            evidence: failed.evidence.clone(),
            wanted: failed.examples.first().and_then(|it| it.wanted.clone()),
            text,
            detail: String::new(),
        })
    }

    /// Returns whether both sides started.
    async fn sort(&self, sides: &Sides<'_>, comparison: &mut Comparison) -> Result<bool> {
        let mut runs = vec![self.run(sides).await?];
        let names =
            |side: usize| Vec::from_iter(runs[0][side].failed.iter().map(|it| it.check.clone()));
        if names(0) != names(1) {
            runs.push(self.run(sides).await?);
        }
        let mut sorted = Vec::new();
        for (side, result) in
            [1, 0].into_iter().flat_map(|side| runs.iter().map(move |run| (side, &run[side])))
        {
            for failed in &result.failed {
                if !sorted.contains(&&failed.check) {
                    sorted.push(&failed.check);
                    let finding = self.finding(sides, side, result, failed)?;
                    self.place(sides, finding, side, &runs, comparison);
                }
            }
        }
        let candidate = &runs[0][1];
        if candidate.verdict.exit_code(false) == 4 {
            let why = candidate.reason.as_deref().unwrap_or_default();
            comparison
                .doubts
                .push(format!("{} is {} on the candidate: {why}", self.name, candidate.verdict));
        }
        Ok(!sorted.iter().any(|check| *check == STARTS))
    }

    fn place(
        &self,
        sides: &Sides,
        finding: Finding,
        side: usize,
        runs: &[[VariantResult; 2]],
        comparison: &mut Comparison,
    ) {
        let count = |side: usize, status| {
            let has = |run: &&[VariantResult; 2]| {
                run[side].checks.iter().any(|it| it.check == finding.check && it.status == status)
            };
            runs.iter().filter(has).count()
        };
        let other_side = match (count(1 - side, Status::Failed), count(1 - side, Status::Passed)) {
            (0, 0) => Fate::CannotBeAsked,
            (0, _) => Fate::Passes,
            _ => Fate::Fails,
        };
        let is_steady = count(side, Status::Failed) == runs.len();
        // A crash or an error there may have hidden the same failure.
        let is_hidden = other_side == Fate::CannotBeAsked
            && runs.iter().any(|run| {
                run[0].checks.iter().any(|it| it.check == finding.check)
                    && !run[0].failed.is_empty()
            });
        let can_bisect = side == 1 && other_side == Fate::Passes && !finding.text.is_empty();
        let bisect = sides.bisect_line(&finding.scenario).filter(|_| can_bisect);
        let list = match (side, other_side) {
            (_, Fate::Fails) => &mut comparison.shared,
            (1, _) if is_steady && !is_hidden => &mut comparison.new,
            (1, _) => {
                let why = if is_steady {
                    "the baseline can't be held to it"
                } else {
                    "only in one run of two"
                };
                return comparison.doubts.push(format!("{}, and {why}", finding.title));
            }
            (_, Fate::Passes) if is_steady => &mut comparison.fixed,
            _ => &mut comparison.untried,
        };
        let known = other_side == Fate::Fails;
        list.push(Sorted { finding: Finding { known, ..finding }, other_side, bisect });
    }
}

pub async fn compare(sides: &Sides<'_>, all: &[Own], comparison: &mut Comparison) -> Result<()> {
    for own in all {
        sides.progress.note(format!("behaviour: {}", own.name));
        own.sort(sides, comparison).await?;
    }
    Ok(())
}

/// A candidate that doesn't start is a finding, and nothing more can be compared.
pub async fn both_start(sides: &Sides<'_>, comparison: &mut Comparison) -> Result<bool> {
    sides.progress.note("building and starting both");
    let documents = sides.subjects.each_ref().map(|subject| {
        let mut document = subject.document.clone();
        document["name"] = "start-up".into();
        if let Some(model) = subject.models.keys().next() {
            document["model"] = model.clone().into();
        }
        document
    });
    let mut found = Comparison::new(Default::default(), 0, &comparison.output);
    let own = Own::of_documents(sides, "start-up".into(), documents)?;
    let have_started = own.sort(sides, &mut found).await?;
    if !have_started && found.new.is_empty() {
        let failures = found.shared.iter().chain(&found.fixed).chain(&found.untried);
        let evidence = failures.map(|it| &*it.finding.evidence).next().unwrap_or("only at times");
        comparison.error = Some(format!("the baseline doesn't start: {evidence}"));
    }
    // With no request sent, a lab's trigger can't hold, so those doubts say nothing.
    comparison.new.extend(found.new);
    Ok(have_started)
}
