//! The runs of a search so far. They are kept on disk, so that the same command goes on from there.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::judge::{VariantResult, Verdict};
use reprolab_core::util::files;
use reprolab_core::util::formats::Format;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cause::chosen::{RunOutcome, explain};

const FILE: &str = "unfinished.json";
const FORMAT: Format = Format { name: "bisect state", current: 2 };

#[derive(Deserialize, Serialize)]
pub struct Run {
    pub revision: String,
    /// Its name in the search's folder.
    pub dir: PathBuf,
    pub result: VariantResult,
    /// It fits `expect`, and is not the crash that the search follows.
    pub other_crash: Option<String>,
}

impl Run {
    pub fn outcome(&self) -> RunOutcome {
        if self.other_crash.is_some() {
            RunOutcome::Obstructed
        } else {
            RunOutcome::of(&self.result)
        }
    }

    pub fn explain(&self) -> String {
        self.other_crash.clone().unwrap_or_else(|| explain(&self.result))
    }
}

pub struct SearchState {
    pub runs: Vec<Run>,
    file: PathBuf,
    _lock: File,
}

impl SearchState {
    pub fn open(folder: &Path, restart: bool) -> Result<Self> {
        let lock = File::open(folder)?;
        if let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(InputError::new(format!("this search is running in {}", folder.display()))
                .hint("wait for it, or pass another --artifacts")
                .into());
        }
        let file = folder.join(FILE);
        let mut runs = if file.exists() && !restart { read_runs(&file)? } else { Vec::new() };
        // The lab may have been fixed since, and a run that is gone is no evidence.
        runs.retain(|run| run.result.verdict != Verdict::Error && folder.join(&run.dir).is_dir());
        Ok(Self { runs, file, _lock: lock })
    }

    pub fn add(&mut self, run: Run) -> Result<()> {
        self.runs.push(run);
        FORMAT
            .write(&self.file, &json!({"runs": self.runs}))
            .with_context(|| format!("can't write {}", self.file.display()))
    }

    /// The next search with the same command starts anew.
    pub fn close(&self) -> Result<()> {
        Ok(files::remove(&self.file)?)
    }
}

fn read_runs(file: &Path) -> Result<Vec<Run>, InputError> {
    let or_restart =
        |error: InputError| if error.hint.is_some() { error } else { error.hint("pass --restart") };
    let (format, json) = FORMAT.read(file).map_err(or_restart)?;
    // Format 1 was the bare list.
    Vec::deserialize(if format == 1 { &json } else { &json["runs"] }).map_err(|error| {
        or_restart(InputError::new(format!("{} is damaged: {error}", file.display())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_of_format_1_opens_whole_and_a_newer_one_is_refused() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/causes-1");
        let (_, stored) = FORMAT.read(&fixtures.join(FILE)).unwrap();
        assert_eq!(json!(read_runs(&fixtures.join(FILE)).unwrap()), stored);

        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE), r#"{"format": 3}"#).unwrap();
        let error = read_runs(&folder.path().join(FILE)).err().unwrap();
        assert_eq!(error.hint.unwrap(), "upgrade reprolab");
    }
}
