//! Orders a hunt, here or on another host, and writes what it found as scenarios and a report.

pub mod known;
mod page;
mod result;
mod subject;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::record::Integrity;
use reprolab_core::scenario::built_in::{self, SURVIVES};
use reprolab_core::scenario::hunt::HuntOrder;
use reprolab_core::scenario::{Plan, Time, write};
use reprolab_core::util::{digest, files};

pub use result::{Finding, HuntResult};
pub use subject::{Choice, Subject, flatten};

use self::known::Known;
use self::result::Gone;
use crate::explore::{Fate, Found, Outcome, Twin};
use crate::remote::Target;
use crate::run::Executor;

pub const RESULT_FILE: &str = "findings.json";
/// The findings' cases, which `--known` tries again.
const REPLAYS_FILE: &str = "cases.json";
const FINDINGS_DIR: &str = "findings";
pub const REPORT_FILE: &str = "report.html";
/// A hunt has no probes or stop steps, and sees each reply by itself.
const NOT_HUNTED: [&str; 5] = ["starts", "exec-ok", "stops", "unique-ids", "within-memory"];

/// Of a hunt on a cluster, unless `--jobs` says otherwise.
const PODS: u32 = 4;

pub struct Options {
    pub cases: Option<u64>,
    pub budget: Option<Time>,
    pub jobs: Option<NonZeroU32>,
    pub known: Vec<Known>,
    pub output: PathBuf,
}

pub async fn hunt(
    choice: &Choice,
    options: &Options,
    executor: &Executor,
    progress: &Progress,
) -> Result<HuntResult> {
    let output = &options.output;
    if output.join(RESULT_FILE).exists() {
        return Err(InputError::new(format!("{} holds an earlier hunt", output.display()))
            .hint("name another folder with -o, or remove this one")
            .into());
    }
    let folder = output.join(FINDINGS_DIR);
    std::fs::create_dir_all(&folder).map_err(|error| {
        InputError::new(format!("can't make {}: {error}", folder.display()))
            .hint("-o chooses another folder")
    })?;
    let hunted = hunt_into(&folder, choice, options, executor, progress).await;
    if hunted.is_err() {
        // These go only if they are empty.
        std::fs::remove_dir(&folder).and_then(|()| std::fs::remove_dir(output)).ok();
    }
    hunted
}

async fn hunt_into(
    folder: &Path,
    choice: &Choice,
    options: &Options,
    executor: &Executor,
    progress: &Progress,
) -> Result<HuntResult> {
    let (subject, output) = (Subject::new(choice, folder)?, &options.output);
    let replays = options.known.iter().filter_map(|known| known.found.as_ref());
    let mut scenario = subject.scenario.clone();
    let order = HuntOrder {
        cases: options.cases,
        budget: options.budget,
        jobs: options.jobs,
        part: None,
        models: subject.models.clone(),
        replays: replays.map(serde_json::to_string).collect::<Result<_, _>>()?,
    };
    if executor.target.as_ref().is_some_and(Target::spreads_variants)
        && executor.options.url.is_none()
    {
        scenario.variants = in_parts(&scenario.variants[0], &order);
    } else {
        scenario.variants[0].hunt = Some(order);
    }
    let mut executor = executor.clone();
    (executor.options.artifacts, executor.options.needs_one_host) = (output.clone(), false);
    let record = executor.run(std::slice::from_ref(&scenario), progress).await?;
    let (ran, mut outcome) = (record.scenarios[0].variants(), Outcome::default());
    record.scenarios[0].variant_dirs.iter().for_each(|dir| outcome.join(Outcome::read(dir)));
    let Outcome { mut found, retried, mut coverage } = outcome;
    let error = ran.iter().find_map(|part| part.error.clone());
    let skipped = ran.iter().find_map(|part| part.skipped.clone());
    let is_sealed = ran.iter().all(|part| part.integrity == Integrity::Sealed);
    // After a failure of the lab, it has the build's log.
    if error.is_none() {
        files::remove(&record.dir)?;
    }

    let checks = built_in::all()
        .filter(|it| !built_in::is_remark(it))
        .chain(Twin::CHECKS)
        .filter(|it| !NOT_HUNTED.contains(it));
    for check in checks {
        coverage.oracles.entry(check.into()).or_default();
    }
    found.sort_by_key(|it| (it.check != SURVIVES, it.check.clone(), it.signature.to_string()));
    let is_found = |known: &Known| found.iter().any(|it| known.signature.covers(&it.signature));
    let missing = |known: &Known| Gone {
        signature: known.signature.clone(),
        retried: retried.contains(&(known.signature.clone(), Fate::Passes)),
    };
    let result = HuntResult {
        subject: executor
            .options
            .url
            .as_ref()
            .map_or_else(|| describe(&scenario.variants[0]), ToString::to_string),
        seed: executor.options.seed,
        started: record.info.started,
        output: output.clone(),
        findings: found
            .iter()
            .map(|it| write_finding(it, &subject, folder, &options.known))
            .collect::<Result<_>>()?,
        gone: options.known.iter().filter(|known| !is_found(known)).map(missing).collect(),
        retried,
        coverage,
        finished: is_sealed && error.is_none() && skipped.is_none(),
        error,
        skipped,
    };
    let page = page::render(&result)?;
    files::write_json(&output.join(REPLAYS_FILE), &found)
        .and_then(|()| files::write_atomically(&output.join(REPORT_FILE), page.as_bytes()))
        .and_then(|()| files::write_json(&output.join(RESULT_FILE), &result))
        .with_context(|| format!("can't write in {}", output.display()))?;
    Ok(result)
}

/// One variant for each of the hunt's jobs. They share out the engines, so a seed gives the same
/// cases as on one host.
fn in_parts(plan: &Plan, order: &HuntOrder) -> Vec<Plan> {
    let usual = if plan.lab.needs.is_empty() { PODS } else { 1 };
    let engines = order.cases.map_or(u64::MAX, |it| it.div_ceil(plan.lab.hunt.cases_per_engine()));
    let count = u64::from(order.jobs.map_or(usual, NonZeroU32::get)).min(engines).max(1) as u32;
    let part = |index: u32| {
        let name = format!("part-{}", index + 1);
        let hunt = HuntOrder {
            jobs: Some(NonZeroU32::MIN),
            part: Some((index, count)),
            replays: if index == 0 { order.replays.clone() } else { Vec::new() },
            ..order.clone()
        };
        Plan { variant: name.clone(), name, hunt: Some(hunt), ..plan.clone() }
    };
    (0..count).map(part).collect()
}

pub fn describe(plan: &Plan) -> String {
    let engine = plan.source.as_ref().map(ToString::to_string).or(plan.lab_name.clone());
    let engine = engine.unwrap_or("the lab's server".into());
    match &plan.patches[..] {
        [] => engine,
        [only] => format!("{engine} + {}", only.name()),
        all => format!("{engine} + {} patches", all.len()),
    }
}

fn write_finding(
    found: &Found,
    subject: &Subject,
    folder: &Path,
    known: &[Known],
) -> Result<Finding> {
    let Found { signature, check, title, failure, .. } = found.clone();
    let file = folder.join(format!("{check}-{:.6}.yaml", digest::of_bytes(signature.to_string())));
    let text = write::to_yaml(&subject.document_of(found));
    files::write_atomically(&file, text.as_bytes())
        .with_context(|| format!("can't write {}", file.display()))?;
    let known = known.iter().find(|known| known.signature.covers(&signature));
    Ok(Finding {
        signature,
        check,
        title,
        scenario: file,
        known: known.is_some(),
        reason: known.and_then(|known| known.reason.clone()),
        evidence: failure.evidence,
        wanted: failure.wanted,
        text,
        detail: failure.stack.map(|stack| stack.to_string()).or(failure.detail).unwrap_or_default(),
    })
}
