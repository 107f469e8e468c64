//! What a hunt takes from the store's ledger, and what it adds to it.

use chrono::{DateTime, Utc};
use reprolab_core::progress::Progress;
use reprolab_core::util::digest;
use reprolab_core::util::text::plural;
use reprolab_search::known::Known;
use reprolab_search::{ReplayResult, Setup};

use super::{HuntResult, Options};
use crate::ledger::{Ledger, Outcome, PastHunt, Row, Sighting, State};
use crate::search::{Searched, Subject};

/// All but the build. A case that passes with another setup says nothing of a fix.
fn setup_of(subject: &Subject) -> String {
    let plan = &subject.scenario.variants[0];
    let model = plan.model.as_ref().filter(|_| subject.has_own_model).map(ToString::to_string);
    let limits = (&plan.limits, plan.lab.hunt.memory_max);
    digest::of_json(&(&plan.lab_name, &plan.args, &plan.env, model, limits, subject.has_fixed_args))
}

/// Those of the kinds that this hunt looks at.
pub fn open_bugs(ledger: &Ledger, subject: &Subject, known: &[Known]) -> Vec<Known> {
    let is_wanted = |setup: &Setup| {
        let is_named = |name: &str| subject.architectures.iter().any(|it| it == name);
        subject.focus.contains(&setup.reported_focus())
            && (subject.architectures.is_empty() || setup.architecture().is_none_or(is_named))
    };
    let mut all = ledger.cases(&setup_of(subject));
    all.retain(|bug| {
        bug.failing.as_ref().is_some_and(|it| it.case.setups.first().is_some_and(is_wanted))
            && !known.iter().any(|it| it.failing.is_some() && it.signature == bug.signature)
    });
    all
}

/// The bugs that the hunt with this start found to be fixed.
pub fn fixed_at(ledger: &Ledger, started: DateTime<Utc>) -> Vec<Row> {
    let mut rows = ledger.rows(&[]);
    rows.retain(|row| {
        row.state == State::Fixed && row.history.last().is_some_and(|it| it.sighting.at == started)
    });
    rows
}

pub fn add(
    result: &HuntResult,
    (subject, searched): (&Subject, &Searched),
    options: &Options,
    progress: &Progress,
) -> anyhow::Result<Ledger> {
    let (plan, replayed) = (&subject.scenario.variants[0], &searched.state.replayed);
    let built = searched.record.engine.as_ref();
    let case_of =
        |id: &str| searched.state.findings.iter().find(|it| it.id == id).map(|it| &it.failing);
    let passed = replayed.iter().filter(|it| it.result == Some(ReplayResult::Passes));
    // A source with no version says only "the newest".
    let name = plan.conda_spec().filter(|it| !it.contains('=')).map(|it| format!("{it}="));
    let package = name.and_then(|name| built?.packages.iter().find(|it| it.starts_with(&name)));
    let version = package.and_then(|it| it.split('=').nth(1)).map(|it| format!("={it}"));
    let outcome = Outcome {
        engine: serde_json::json!(plan.lab.api).as_str().unwrap_or_default().into(),
        setup: setup_of(subject),
        sighting: Sighting {
            build: result.subject.clone() + &version.unwrap_or_default(),
            digest: built.map(|it| digest::of_json(&(&it.source_digest, &it.patches))),
            at: result.started,
        },
        findings: result.findings.iter().filter_map(|it| Some((it, case_of(&it.id)?))).collect(),
        passed: passed.map(|it| it.known.clone()).collect(),
        renamed: replayed
            .iter()
            .filter_map(|it| Some((it.known.clone(), it.now.clone()?)))
            .collect(),
    };
    let hunt = PastHunt {
        folder: result.output.clone(),
        started: result.started,
        build: outcome.sighting.build.clone(),
        seed: result.seed,
        findings: result.findings.len(),
        is_kept: options.has_chosen_folder,
    };
    let judged = result.coverage.architectures.iter().filter(|it| it.1.is_judged());
    let worst = judged.filter_map(|(name, it)| Some((name.clone(), *it.features.values().max()?)));
    let worst = Vec::from_iter(worst);
    let ledger = Ledger::change(&options.store, |ledger| {
        ledger.add(&outcome);
        ledger.add_hunt(hunt, &options.known_paths);
        if !worst.is_empty() {
            let lab = plan.lab_name.clone().unwrap_or("your lab".into());
            ledger.architectures.entry(lab).or_default().extend(worst);
        }
    })?;
    if let count @ 1.. = ledger.prune(options.keep_for) {
        progress
            .note(format!("removed {}; --keep-for keeps them longer", plural(count, "old hunt")));
    }
    Ok(ledger)
}
