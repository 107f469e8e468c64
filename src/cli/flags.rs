//! Flags that several commands share.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use reprolab_core::error::InputError;
use reprolab_core::record::{Record, written_keys};
use reprolab_core::scenario::Plan;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::{self, RuntimeKind, Scenario, Setting, Size, library};
use reprolab_core::util::text::suggest;
use reprolab_engine::runtime::Preferences;
use reprolab_search::known::Known;

use crate::local::{Job, Options};
use crate::run::Executor;
use crate::search::folder::{self, Output};
use std::collections::BTreeSet;

/// Which scenarios, and which of their variants.
#[derive(Args, Clone, Default)]
pub struct Selection {
    /// Run only this variant, and any that its checks compare with (repeatable)
    #[arg(long, value_name = "NAME")]
    pub variant: Vec<String>,
    /// Run only scenarios that have one of these tags (repeatable)
    #[arg(long, value_name = "TAG")]
    pub tag: Vec<String>,
    /// Override a variable (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<Setting>,
}

impl Selection {
    pub fn load(&self, paths: &[PathBuf]) -> Result<Vec<Scenario>, InputError> {
        self.load_by(scenario::load, paths)
    }

    pub fn load_by(
        &self,
        load: fn(&Path, &[Setting]) -> Result<Scenario, InputError>,
        paths: &[PathBuf],
    ) -> Result<Vec<Scenario>, InputError> {
        let mut files = Vec::new();
        for path in paths {
            for file in library::find_scenarios(path)? {
                if !files.iter().any(|earlier: &PathBuf| {
                    earlier.canonicalize().ok() == file.canonicalize().ok()
                }) {
                    files.push(file);
                }
            }
        }
        let mut scenarios = files
            .iter()
            .map(|file| load(file, &self.set).and_then(written_keys::hide_in))
            .collect::<Result<Vec<_>, _>>()?;
        let plans = scenarios.iter().flat_map(|scenario| &scenario.variants);
        let warnings: BTreeSet<String> = plans.flat_map(Plan::unreadable_bodies).collect();
        warnings.iter().for_each(|warning| super::output::note(&format!("warning: {warning}")));
        let unknown = |what: &str, name: &str, known: BTreeSet<&String>| {
            Err(InputError::new(format!("no scenario here has the {what} `{name}`"))
                .hint(suggest(name, known)))
        };
        let tags = || scenarios.iter().flat_map(|scenario| &scenario.tags);
        if let Some(tag) = self.tag.iter().find(|tag| tags().all(|known| known != *tag)) {
            return unknown("tag", tag, tags().collect());
        }
        scenarios.retain(|scenario| {
            self.tag.is_empty() || scenario.tags.iter().any(|tag| self.tag.contains(tag))
        });

        let plans = || scenarios.iter().flat_map(|scenario| &scenario.variants);
        if let Some(setting) = self
            .set
            .iter()
            .find(|setting| plans().all(|plan| !plan.vars.contains_key(&setting.name)))
        {
            return unknown(
                "variable",
                &setting.name,
                plans().flat_map(|plan| plan.vars.keys()).collect(),
            );
        }
        if let Some(name) =
            self.variant.iter().find(|name| plans().all(|plan| !plan.is_named(name)))
        {
            return unknown("variant", name, plans().map(|plan| &plan.name).collect());
        }
        if !self.variant.is_empty() {
            scenarios.iter_mut().for_each(|scenario| scenario.select(&self.variant));
            scenarios.retain(|scenario| !scenario.variants.is_empty());
        }
        Ok(scenarios)
    }
}

#[derive(Args, Clone)]
pub struct Artifacts {
    /// The folder that runs are recorded in
    #[arg(long, value_name = "DIR", default_value = "artifacts", env = "REPROLAB_ARTIFACTS")]
    pub artifacts: PathBuf,
}

impl Artifacts {
    /// Only its name. It is not made.
    pub fn new_folder(&self, kind: &str) -> PathBuf {
        let time = chrono::Utc::now().format("%Y%m%d-%H%M%S");
        self.artifacts.join(format!("{kind}-{time}-{:04x}", fastrand::u16(..)))
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RuntimeFlag {
    /// Docker if an engine answers and has the base image; else process
    Auto,
    Docker,
    Process,
}

/// Where and how engines run.
#[derive(Args, Clone)]
pub struct Execution {
    #[arg(long, value_enum, default_value = "auto", env = "REPROLAB_RUNTIME")]
    pub runtime: RuntimeFlag,
    /// The image that Docker builds and runs in [default: reprolab-base:bookworm]
    #[arg(long, value_name = "IMAGE", env = "REPROLAB_BASE_IMAGE")]
    pub base_image: Option<String>,
    /// Seeds prompts and jitter; the same seed gives the same requests [default: 0; a new one for a hunt]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Go on when a limit can't be enforced; the record says so
    #[arg(long)]
    pub allow_unenforced_limits: bool,
    #[command(flatten)]
    pub artifacts: Artifacts,
    #[command(flatten)]
    pub remote: super::remote::Flags,
}

impl Execution {
    pub fn executor(&self) -> Result<Executor, InputError> {
        Ok(Executor { options: self.options(), target: self.remote.target()? })
    }

    fn options(&self) -> Options {
        let runtime = match self.runtime {
            RuntimeFlag::Auto => None,
            RuntimeFlag::Docker => Some(RuntimeKind::Docker),
            RuntimeFlag::Process => Some(RuntimeKind::Process),
        };
        Options {
            needs_one_host: false,
            artifacts: self.artifacts.artifacts.clone(),
            seed: self.seed.unwrap_or(0),
            preferences: Preferences { runtime, base_image: self.base_image.clone() },
            url: None,
            allow_unenforced_limits: self.allow_unenforced_limits,
            fixed_addresses: false,
            job: Job::Run,
        }
    }
}

/// What `hunt` and `compare` both take.
#[derive(Args)]
pub struct Searching {
    /// Start the engine with your arguments alone, and none of the lab's flags
    #[arg(long)]
    pub fixed_args: bool,
    /// What to look at: api, load, templates, architectures, features or limits [default: all that suit]
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = focus)]
    pub focus: Vec<Focus>,
    /// An engine is killed above this [default: the lab's for its tiny models; else 80% of the host's]
    #[arg(long, value_name = "SIZE")]
    pub memory_max: Option<Size>,
    /// The folder of an earlier hunt or comparison, or a file of accepted findings (repeatable)
    #[arg(long, value_name = "PATH")]
    pub known: Vec<PathBuf>,
    /// The folder to write [default: a new one in --artifacts]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Go on with the search in this folder, with the flags that it began with
    #[arg(long, value_name = "DIR")]
    pub resume: Option<PathBuf>,
    /// Arguments for the server
    #[arg(last = true, value_name = "ARGS")]
    pub args: Vec<String>,
}

fn focus(text: &str) -> Result<Focus, String> {
    let all = Focus::ALL.map(|it| it.to_string()).join(", ");
    serde_json::from_value(text.into()).map_err(|_| format!("write some of {all}"))
}

impl Searching {
    pub fn known(&self) -> Result<Vec<Known>, InputError> {
        let each: Vec<_> =
            self.known.iter().map(|path| folder::read_known(path)).collect::<Result<_, _>>()?;
        Ok(each.concat())
    }

    pub fn output(&self, artifacts: &Artifacts, kind: &str) -> Output {
        let new = || Output::New(self.output.clone().unwrap_or_else(|| artifacts.new_folder(kind)));
        self.resume.clone().map_or_else(new, Output::Resumed)
    }
}

/// How verdicts are given out.
#[derive(Args, Clone, Default)]
pub struct Reporting {
    /// Print one JSON object in place of the table
    #[arg(long)]
    pub json: bool,
    /// Exit 0 for a variant that is skipped because the host lacks a device
    #[arg(long)]
    pub allow_skips: bool,
    /// Also write the verdicts as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = super::output::writable_report)]
    pub junit: Option<PathBuf>,
}

impl Reporting {
    pub fn give(
        &self,
        record: &Record,
        verdicts: &reprolab_core::judge::Verdicts,
    ) -> super::Outcome {
        super::output::verdicts(verdicts, self.json)?;
        self.junit.iter().for_each(|file| super::output::write_junit(file, record, verdicts));
        Ok(super::session::interrupted_code().unwrap_or(verdicts.exit_code(self.allow_skips)))
    }
}
