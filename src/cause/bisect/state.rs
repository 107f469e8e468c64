//! The runs of a search so far. They are kept on disk, so that the same command goes on from there.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::error::InputError;
use reprolab_core::judge::{VariantResult, Verdict};
use reprolab_core::util::files;
use serde::{Deserialize, Serialize};

use crate::cause::chosen::{RunOutcome, explain};

const FILE: &str = "unfinished.json";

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
        let mut runs: Vec<Run> = match std::fs::read(&file) {
            Ok(bytes) if !restart => serde_json::from_slice(&bytes).map_err(|error| {
                InputError::new(format!("{} is damaged: {error}", file.display()))
                    .hint("pass --restart")
            })?,
            _ => Vec::new(),
        };
        // The lab may have been fixed since, and a run that is gone is no evidence.
        runs.retain(|run| run.result.verdict != Verdict::Error && folder.join(&run.dir).is_dir());
        Ok(Self { runs, file, _lock: lock })
    }

    pub fn add(&mut self, run: Run) -> Result<()> {
        self.runs.push(run);
        files::write_json(&self.file, &self.runs)
            .with_context(|| format!("can't write {}", self.file.display()))
    }

    /// The next search with the same command starts anew.
    pub fn close(&self) -> Result<()> {
        Ok(files::remove(&self.file)?)
    }
}
