//! The folder of a hunt or a comparison. Its header and its attempts' events are all that is needed
//! to go on; the rest is written from them.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use reprolab_core::error::InputError;
use reprolab_core::record::{Record, Secrets};
use reprolab_core::util::files;
use reprolab_core::util::formats::Format;
use reprolab_core::util::text::shell_line;
use reprolab_search::known::{self, Known};
use reprolab_search::store::State;
use serde::{Deserialize, Serialize};

/// Of the folder and of its result. Format 1 has neither a header nor events.
pub const FORMAT: Format = Format { name: "search", current: 2 };
pub const HEADER_FILE: &str = "search.json";
pub const REPORT_FILE: &str = "report.html";
pub const SUMMARY_FILE: &str = "summary.md";
pub const FINDINGS_DIR: &str = "findings";
/// Inside the folder of the findings.
pub const TEMPLATES_DIR: &str = "templates";
pub const RECORDS_DIR: &str = "records";
pub const RUNS_DIR: &str = "runs";
const ATTEMPTS_DIR: &str = "attempts";
const CASES_OF_FORMAT_1: &str = "cases.json";

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Hunt,
    Compare,
}

impl Command {
    pub fn name(self) -> &'static str {
        if self == Self::Hunt { "hunt" } else { "compare" }
    }

    pub fn result_file(self) -> &'static str {
        if self == Self::Hunt { "findings.json" } else { "comparison.json" }
    }
}

#[derive(Deserialize, Serialize)]
pub struct Header {
    pub kind: Command,
    pub subject: String,
    pub started: DateTime<Utc>,
    /// The command line, and the folder that it was given in.
    pub command: Vec<String>,
    pub directory: PathBuf,
    /// Of a hunt that chose its own.
    #[serde(default)]
    pub seed: u64,
}

impl Header {
    pub fn read(folder: &Path) -> Result<Self, InputError> {
        let path = folder.join(HEADER_FILE);
        let (_, json) = FORMAT.read(&path).map_err(|error| match path.exists() {
            true => error,
            false => error.hint("name the folder that a hunt or a comparison wrote"),
        })?;
        serde_json::from_value(json)
            .map_err(|error| InputError::new(format!("{} is damaged: {error}", path.display())))
    }
}

/// Where a search writes.
#[derive(Clone)]
pub enum Output {
    New(PathBuf),
    Resumed(PathBuf),
}

pub struct Folder {
    pub path: PathBuf,
    pub header: Header,
    /// The search is this process's for as long as it is open.
    lock: Option<File>,
}

impl Folder {
    /// It replaces no file that it did not write. Until `begin`, it makes only empty folders.
    pub fn open(output: &Output, kind: Command) -> Result<Self> {
        let (path, header) = match output {
            Output::Resumed(path) => (path.clone(), Header::read(path)?),
            Output::New(path) => {
                require_unused(path, kind)?;
                let command =
                    std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
                let (subject, directory) = (String::new(), std::env::current_dir()?);
                (
                    path.clone(),
                    Header { kind, subject, started: Utc::now(), command, directory, seed: 0 },
                )
            }
        };
        std::fs::create_dir_all(path.join(FINDINGS_DIR)).map_err(|error| {
            InputError::new(format!("can't make {}: {error}", path.display()))
                .hint("-o chooses another folder")
        })?;
        Ok(Self { path, header, lock: None })
    }

    /// From now on, `runs` lists it and `--resume` takes it.
    pub fn begin(&mut self, subject: String) -> Result<()> {
        let file = self.path.join(HEADER_FILE);
        if !file.exists() {
            self.header.subject = subject;
            FORMAT
                .write(&file, &Secrets::known().scrubbed(&self.header)?)
                .with_context(|| self.unwritable())?;
        }
        let file = File::open(file)?;
        // A file system without locks is no reason not to run.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let problem = format!("the search in {} is still going", self.path.display());
            return Err(InputError::new(problem)
                .hint("wait for it, or stop it with Ctrl-C")
                .into());
        }
        self.lock = Some(file);
        Ok(())
    }

    pub fn attempts(&self) -> PathBuf {
        self.path.join(ATTEMPTS_DIR)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        files::write_atomically(&self.path.join(name), &Secrets::known().scrub(text.as_bytes()))
            .with_context(|| self.unwritable())
    }

    pub fn write_result(&self, result: &impl Serialize) -> Result<()> {
        FORMAT
            .write(
                &self.path.join(self.header.kind.result_file()),
                &Secrets::known().scrubbed(result)?,
            )
            .with_context(|| self.unwritable())
    }

    pub fn resume_command(&self) -> String {
        shell_line(
            &["reprolab", self.header.kind.name(), "--resume", &self.path.to_string_lossy()]
                .map(String::from),
        )
    }

    fn unwritable(&self) -> String {
        format!("can't write in {}", self.path.display())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // These go only if they are empty, as after bad input.
        std::fs::remove_dir(self.path.join(FINDINGS_DIR))
            .and_then(|()| std::fs::remove_dir(&self.path))
            .ok();
    }
}

fn require_unused(path: &Path, kind: Command) -> Result<(), InputError> {
    let has = |name: &&str| {
        let path = path.join(name);
        std::fs::read_dir(&path)
            .map_or(path.symlink_metadata().is_ok(), |mut all| all.next().is_some())
    };
    if [HEADER_FILE, kind.result_file()].iter().any(has) {
        let what = if kind == Command::Hunt { "hunt" } else { "comparison" };
        return Err(InputError::new(format!("{} holds an earlier {what}", path.display()))
            .hint("name another folder with -o, or go on with it by --resume"));
    }
    let of_comparison = [SUMMARY_FILE, RUNS_DIR].into_iter().filter(|_| kind == Command::Compare);
    match [REPORT_FILE, FINDINGS_DIR, RECORDS_DIR, ATTEMPTS_DIR]
        .into_iter()
        .chain(of_comparison)
        .find(has)
    {
        Some(name) => {
            Err(InputError::new(format!("{} would be replaced", path.join(name).display()))
                .hint("name another folder with -o, or move that"))
        }
        None => Ok(()),
    }
}

/// The folders that hold events, the oldest first.
pub fn event_folders(folder: &Path) -> Result<Vec<PathBuf>, InputError> {
    let all = std::fs::read_dir(folder.join(ATTEMPTS_DIR)).into_iter().flatten().flatten();
    let all = all.filter(|it| !it.file_name().to_string_lossy().starts_with('.'));
    let mut attempts: Vec<Record> =
        all.map(|it| Record::open(&it.path())).collect::<Result<_, _>>()?;
    attempts.sort_by_key(|it| it.info.started);
    Ok(attempts.into_iter().flat_map(|it| it.scenarios).flat_map(|it| it.variant_dirs).collect())
}

pub fn read_state(folder: &Path) -> Result<State, InputError> {
    State::read(event_folders(folder)?.iter().map(PathBuf::as_path))
        .map_err(|error| InputError::new(format!("{error:#}")))
}

/// From the folder of an earlier search or its result, or from a file of accepted findings.
pub fn read_known(path: &Path) -> Result<Vec<Known>, InputError> {
    let is_in_search =
        [HEADER_FILE, CASES_OF_FORMAT_1].iter().any(|it| path.with_file_name(it).exists());
    let folder = match path.is_dir() {
        true => path.to_owned(),
        false if is_in_search && path.extension().is_some_and(|it| it == "json") => {
            path.with_file_name("")
        }
        false => return known::read_file(path),
    };
    let cases = folder.join(CASES_OF_FORMAT_1);
    if let (Ok(bytes), false) = (std::fs::read(&cases), folder.join(HEADER_FILE).exists()) {
        return known::migrate_cases(&bytes)
            .map_err(|error| InputError::new(format!("{} is damaged: {error}", cases.display())));
    }
    Header::read(&folder)?;
    let own = read_state(&folder)?.findings.into_iter().filter(|it| it.engine() == 0);
    Ok(own.map(|it| Known::of_case(it.signature, it.failing)).collect())
}
