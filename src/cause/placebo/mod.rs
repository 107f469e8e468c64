//! Repeats variants with changes that can't matter, to see whether memory layout decides the
//! result.

mod agreement;
mod outcomes;

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use anyhow::Result;
use reprolab_core::judge::{VariantResult, Verdicts};
use reprolab_core::progress::Progress;
use reprolab_core::record::Record;
use reprolab_core::scenario::Scenario;
use reprolab_core::util::formats::Format;
use serde::Serialize;

use self::outcomes::Outcomes;
use super::runner::Runner;
use crate::run::Executor;

const FINDINGS_FILE: &str = "placebo.json";
const FORMAT: Format = Format { name: "placebo", current: 2 };
/// Each setting is run this often, once anything has moved.
const SWEEPS: usize = 3;
const SIGNIFICANCE: f64 = 0.01;
/// A p between `SIGNIFICANCE` and this may be a real effect with too few runs, so they are doubled.
const SUGGESTIVE: f64 = 0.3;
/// A second look is a second chance for a false alarm, so it is stricter.
const SIGNIFICANCE_WHEN_DOUBLED: f64 = 0.001;
const RUNS: usize = SETTINGS.len() * SWEEPS;

#[derive(Clone, Copy)]
enum Setting {
    Plain,
    /// A made-up variable this long. It moves the stack, and any copy of the environment.
    Padding(usize),
    /// glibc fills freed memory with this byte, and new memory with its complement.
    Fill(u8),
}

const SETTINGS: [Setting; 8] = [
    Setting::Plain,
    Setting::Padding(1),
    Setting::Fill(0x55),
    Setting::Padding(40),
    Setting::Fill(0xaa),
    Setting::Padding(600),
    Setting::Fill(0xff),
    Setting::Padding(5000),
];

impl Setting {
    fn variable(self) -> Option<(String, String)> {
        match self {
            Self::Plain => None,
            Self::Padding(length) => Some(("PLACEBO_PADDING".into(), "x".repeat(length))),
            Self::Fill(byte) => Some(("MALLOC_PERTURB_".into(), byte.to_string())),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Plain => write!(out, "no change"),
            Self::Padding(length) => write!(out, "PLACEBO_PADDING of length {length}"),
            Self::Fill(byte) => write!(out, "MALLOC_PERTURB_={byte}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Nothing moved.
    Steady,
    /// Something moved, and no more between settings than between repeats.
    Noisy,
    LayoutDependent,
    /// A run ended in an error, or was skipped.
    Untested,
}

/// The field names are those of `--json`.
#[derive(Serialize)]
pub struct PlaceboResult {
    pub scenario: String,
    pub variant: String,
    pub effect: Effect,
    pub runs: usize,
    pub p: Option<f64>,
    /// What follows the setting, or else what varies.
    pub moved: Vec<String>,
    /// Those under which the clearest of `moved` never came out as with no change.
    pub settings: Vec<String>,
}

/// One variant's runs, in the order of sweeps and settings.
struct Series {
    scenario: usize,
    variant: String,
    runs: Vec<Option<Outcomes>>,
}

/// `record` is the plain run that has been made. The findings are in the order of its results.
pub async fn examine(
    scenarios: &[Scenario],
    (record, verdicts): (&Record, &Verdicts),
    executor: &Executor,
    progress: &Progress,
) -> Result<Vec<PlaceboResult>> {
    let name = format!("placebo-{}", record.dir.file_name().unwrap_or_default().to_string_lossy());
    let mut runner = Runner::new(executor, &executor.options.artifacts.join(name), progress);
    // Stray reads often find pointers. With random addresses those differ in every run, under one
    // setting as much as between two, and hide what the settings do.
    runner.executor.options.fixed_addresses = true;
    let mut all: Vec<Series> = observe(record, &verdicts.results)
        .map(|(scenario, variant, seen)| Series { scenario, variant, runs: vec![seen] })
        .collect();
    for run in 1..2 * RUNS {
        let setting = SETTINGS[run % SETTINGS.len()];
        for (index, scenario) in scenarios.iter().enumerate() {
            let mut open: Vec<&mut Series> = all
                .iter_mut()
                .filter(|one| one.scenario == index && one.runs.len() == run && one.is_open())
                .collect();
            if open.is_empty() {
                continue;
            }
            let names: Vec<String> = open.iter().map(|one| one.variant.clone()).collect();
            progress.note(format!("placebo {}: {}, {setting}", run + 1, scenario.name));
            let mut changed = scenario.clone();
            changed.select(&names);
            changed.variants.iter_mut().for_each(|plan| plan.env.extend(setting.variable()));
            let (record, results) = runner.run(&[changed]).await?;
            for (_, variant, seen) in observe(&record, &results) {
                if let Some(series) = open.iter_mut().find(|one| one.variant == variant) {
                    series.runs.push(seen);
                }
            }
        }
    }
    let findings: Vec<_> = all.iter().map(|one| one.finding(&scenarios[one.scenario])).collect();
    let file = record.dir.join(FINDINGS_FILE);
    let written = FORMAT.write(&file, &serde_json::json!({"placebo": findings}));
    crate::unwritten::note(anyhow::Context::with_context(written, || {
        format!("can't write {}", file.display())
    }));
    Ok(findings)
}

/// Each variant's outcomes, with its scenario's index and its name.
fn observe(
    record: &Record,
    results: &[VariantResult],
) -> impl Iterator<Item = (usize, String, Option<Outcomes>)> {
    let variants = record.scenarios.iter().enumerate().flat_map(|(index, one)| {
        std::iter::zip(&one.scenario.variants, one.variants()).map(move |pair| (index, pair))
    });
    variants.zip(results).map(|((index, (plan, record)), result)| {
        (index, plan.name.clone(), outcomes::of(plan, &record, result))
    })
}

impl Series {
    fn is_open(&self) -> bool {
        let has_moved = self.runs.iter().any(|run| *run != self.runs[0]);
        match self.runs.len() {
            _ if self.runs.contains(&None) => false,
            RUNS => {
                let (_, values): (Vec<_>, Vec<_>) = self.moving().into_iter().unzip();
                let smallest =
                    agreement::p_values(&values, SETTINGS.len()).into_iter().fold(1.0, f64::min);
                (SIGNIFICANCE..SUGGESTIVE).contains(&smallest)
            }
            runs => runs < SETTINGS.len() || has_moved,
        }
    }

    /// Each outcome that moved, with a number for its value in each run.
    fn moving(&self) -> Vec<(&String, Vec<usize>)> {
        let names: BTreeSet<&String> =
            self.runs.iter().flatten().flat_map(Outcomes::keys).collect();
        let numbered = |name: &String| {
            let mut numbers = HashMap::new();
            let mut number = |value| {
                let next = numbers.len();
                *numbers.entry(value).or_insert(next)
            };
            self.runs.iter().flatten().map(|run| number(run.get(name))).collect::<Vec<usize>>()
        };
        let all = names.into_iter().map(|name| (name, numbered(name)));
        all.filter(|(_, values)| values.iter().any(|value| *value > 0)).collect()
    }

    fn finding(&self, scenario: &Scenario) -> PlaceboResult {
        let mut finding = PlaceboResult {
            scenario: scenario.name.clone(),
            variant: self.variant.clone(),
            effect: Effect::Steady,
            runs: self.runs.len(),
            p: None,
            moved: Vec::new(),
            settings: Vec::new(),
        };
        if self.runs.contains(&None) {
            let setting = SETTINGS[(self.runs.len() - 1) % SETTINGS.len()];
            return PlaceboResult {
                effect: Effect::Untested,
                settings: vec![setting.to_string()],
                ..finding
            };
        }
        let (names, values): (Vec<_>, Vec<_>) = self.moving().into_iter().unzip();
        let p_values = agreement::p_values(&values, SETTINGS.len());
        let Some((clearest, p)) = values.iter().zip(&p_values).min_by(|a, b| a.1.total_cmp(b.1))
        else {
            return finding;
        };
        let threshold =
            if self.runs.len() > RUNS { SIGNIFICANCE_WHEN_DOUBLED } else { SIGNIFICANCE };
        let follows = *p < threshold;
        let moved = names.iter().zip(&p_values).filter(|(_, p)| !follows || **p < threshold);
        finding.moved = moved.map(|(name, _)| name.to_string()).collect();
        finding.effect = if follows { Effect::LayoutDependent } else { Effect::Noisy };
        finding.p = Some(*p);
        let under = |setting: usize| clearest.iter().skip(setting).step_by(SETTINGS.len());
        let differs = |setting: &usize| under(*setting).all(|it| under(0).all(|plain| plain != it));
        let differing = (1..SETTINGS.len()).filter(|_| follows).filter(differs);
        finding.settings = differing.map(|setting| SETTINGS[setting].to_string()).collect();
        finding
    }
}
