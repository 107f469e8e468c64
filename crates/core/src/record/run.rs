//! A run's folder, and its index.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;
use crate::error::InputError;
use crate::scenario::{Scenario, Siblings};
use crate::util::{files, text};

/// The contents of run.json.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RunInfo {
    pub format: u64,
    /// The version of reprolab that wrote it.
    pub tool: String,
    pub started: DateTime<Utc>,
    pub seed: u64,
    pub command: Vec<String>,
    pub scenarios: Vec<ScenarioDirs>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ScenarioDirs {
    pub dir: String,
    /// One folder inside `dir` for each of the scenario's variants.
    pub variants: Vec<String>,
}

pub struct Record {
    pub dir: PathBuf,
    pub info: RunInfo,
    pub scenarios: Vec<ScenarioRecord>,
}

pub struct ScenarioRecord {
    pub format: u64,
    pub dir: PathBuf,
    /// Packed: its paths are relative to the record's copy of its files.
    pub scenario: Scenario,
    /// In the order of the scenario's variants.
    pub variant_dirs: Vec<PathBuf>,
    pub siblings: Siblings,
}

impl ScenarioRecord {
    /// The scenario, ready to run from the record's own files.
    pub fn runnable(&self) -> Result<Scenario> {
        self.scenario.unpack(&self.dir.join(FILES_DIR)).context("the record's files are missing")
    }

    /// The same, with the keys put back that were scrubbed from its scripts and bodies. Such files
    /// are copied to `scratch`.
    pub fn runnable_with_keys(&self, scratch: &Path) -> Result<Scenario> {
        let (scenario, folder) = (self.runnable()?, self.dir.join(FILES_DIR).canonicalize()?);
        let copies = files::list(&folder)?.into_iter().map(|name| folder.join(name));
        let read = copies.filter(|file| !scenario.files.contains(file));
        let names = Vec::from_iter(read.flat_map(|file| written_keys::named_in_copy(&file)));
        if names.is_empty() {
            return Ok(scenario);
        }
        let copy = scratch.join(self.dir.file_name().unwrap_or_default());
        files::copy_tree(&folder, &copy)?;
        written_keys::restore_in_copies(&copy, &Secrets::from_environment(names)?)?;
        Ok(self.scenario.unpack(&copy)?)
    }

    pub fn variants(&self) -> Vec<VariantRecord> {
        let open = |dir: &PathBuf| migrate::variant(VariantRecord::open(dir), self.format);
        self.variant_dirs.iter().map(open).collect()
    }
}

impl Record {
    /// Makes a new folder below `artifacts`, with all that is known before anything runs.
    pub fn create(
        artifacts: &Path,
        scenarios: &[Scenario],
        seed: u64,
        secrets: &Secrets,
    ) -> Result<Self> {
        let create = || {
            let started = Utc::now();
            fs::create_dir_all(artifacts)?;
            // The folder gets its name when it is whole, so a killed run never leaves half an
            // index.
            let staging = artifacts.join(format!(".new-{:016x}", fastrand::u64(..)));
            let filled = fill(&staging, scenarios, seed, started, secrets);
            let dir = artifacts.join(format!(
                "{}-{:04x}",
                started.format("%Y%m%d-%H%M%S"),
                fastrand::u16(..)
            ));
            let named = filled.and_then(|()| fs::rename(&staging, &dir));
            files::remove(&staging).and(named).map(|()| dir)
        };
        let dir = create().with_context(|| {
            format!(
                "can't write a record in {} (--artifacts chooses another place)",
                artifacts.display()
            )
        })?;
        Ok(Self::open(&dir)?)
    }

    pub fn resume_command(&self) -> String {
        let dir = self.dir.to_string_lossy();
        text::shell_line(&["reprolab", "run", "--resume", &dir].map(str::to_owned))
    }

    /// Opens a run's folder, or with `latest` the newest run below `artifacts`.
    pub fn find(run: &Path, artifacts: &Path) -> Result<Self, InputError> {
        if run != Path::new("latest") {
            let by_name = artifacts.join(run);
            return Self::open(if !run.exists() && by_name.exists() { &by_name } else { run });
        }
        let runs =
            fs::read_dir(artifacts).into_iter().flatten().flatten().map(|entry| entry.path());
        let started = |dir: PathBuf| {
            let index: serde_json::Value = read_json(&dir.join(RUN_FILE)).ok()?;
            Some((index["started"].as_str()?.parse::<DateTime<Utc>>().ok()?, dir))
        };
        let (_, newest) = runs.filter_map(started).max().ok_or_else(|| {
            InputError::new(format!("there is no run in {}", artifacts.display()))
                .hint("run a scenario first, or pass --artifacts")
        })?;
        Self::open(&newest)
    }

    pub fn open(dir: &Path) -> Result<Self, InputError> {
        FORMAT.number(dir, &read_json(&dir.join(RUN_FILE))?)?;
        let info: RunInfo = read_json(&dir.join(RUN_FILE))?;
        let open = |dirs: &ScenarioDirs| {
            let damaged =
                || InputError::new(format!("{} is damaged", dir.join(RUN_FILE).display()));
            if dirs
                .variants
                .iter()
                .chain([&dirs.dir])
                .any(|name| name.contains('/') || name.starts_with('.') || name.is_empty())
            {
                return Err(damaged());
            }
            let folder = dir.join(&dirs.dir);
            let file = folder.join(SCENARIO_FILE);
            let scenario = migrate::scenario(read_json(&file)?, info.format).map_err(|error| {
                InputError::new(format!("{} is damaged: {error}", file.display()))
            })?;
            if scenario.variants.len() != dirs.variants.len() {
                return Err(damaged());
            }
            let variant_dirs = dirs.variants.iter().map(|name| folder.join(name)).collect();
            Ok(ScenarioRecord {
                format: info.format,
                dir: folder,
                siblings: scenario.siblings(),
                scenario,
                variant_dirs,
            })
        };
        let scenarios = info.scenarios.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { dir: dir.to_owned(), info, scenarios })
    }
}

fn fill(
    dir: &Path,
    scenarios: &[Scenario],
    seed: u64,
    started: DateTime<Utc>,
    secrets: &Secrets,
) -> std::io::Result<()> {
    fs::create_dir(dir)?;
    let mut taken = HashSet::from([RUN_FILE.to_owned()]);
    let mut index = Vec::new();
    for scenario in scenarios {
        let name = unique(&secrets.scrub_text(&scenario.name), &mut taken);
        let files_dir = dir.join(&name).join(FILES_DIR);
        let packed = scenario.pack(&files_dir)?;
        for file in files::list(&files_dir)?.into_iter().filter(|_| !secrets.is_empty()) {
            let bytes = fs::read(files_dir.join(&file))?;
            fs::write(files_dir.join(file), secrets.scrub(&bytes))?;
        }
        files::write_json(&dir.join(&name).join(SCENARIO_FILE), &secrets.scrubbed(&packed)?)?;
        let mut taken = HashSet::from([FILES_DIR, SCENARIO_FILE].map(str::to_owned));
        let variants = scenario
            .variants
            .iter()
            .map(|plan| unique(&secrets.scrub_text(&plan.name), &mut taken))
            .collect();
        index.push(ScenarioDirs { dir: name, variants });
    }
    let words = Vec::from_iter(std::env::args_os().map(|it| it.to_string_lossy().into_owned()));
    let command = serde_json::from_value(secrets.scrubbed(&words)?)?;
    let info = RunInfo {
        format: FORMAT.current,
        tool: env!("CARGO_PKG_VERSION").into(),
        started,
        seed,
        command,
        scenarios: index,
    };
    files::write_json(&dir.join(RUN_FILE), &info)
}

fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let slug = text::slug(name);
    let mut candidates =
        std::iter::once(slug.clone()).chain((2..).map(|number| format!("{slug}-{number}")));
    candidates.find(|candidate| taken.insert(candidate.to_lowercase())).unwrap_or_default()
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, InputError> {
    let bytes = fs::read(path).map_err(|error| {
        InputError::new(format!("can't read {}: {error}", path.display()))
            .hint("name a run's folder, or `latest`")
    })?;
    serde_json::from_slice(&bytes)
        .map_err(|error| InputError::new(format!("{} is damaged: {error}", path.display())))
}
