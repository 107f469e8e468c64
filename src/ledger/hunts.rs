//! The hunts that a ledger has had: the seeds that they used, and the folders that may go.

use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, Utc};
use reprolab_core::util::files;
use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::search::folder::Header;

/// So many of the newest hunts stay, however old they are.
const LEAST_KEPT: usize = 10;

#[derive(Deserialize, Serialize)]
pub struct PastHunt {
    pub folder: PathBuf,
    pub started: DateTime<Utc>,
    pub build: String,
    pub seed: u64,
    pub findings: usize,
    /// The user chose its folder, or has named it with `--known`.
    pub is_kept: bool,
}

impl Ledger {
    pub fn unused_seed(&self) -> u64 {
        (0..).find(|seed| self.hunts.iter().all(|it| it.seed != *seed)).unwrap_or_default()
    }

    /// One that was resumed takes its own place. `known` are the paths that it read.
    pub fn add_hunt(&mut self, mut hunt: PastHunt, known: &[PathBuf]) {
        hunt.folder = self.stored_path(&hunt.folder);
        let known = Vec::from_iter(known.iter().map(|it| self.stored_path(it)));
        for earlier in &mut self.hunts {
            earlier.is_kept |= known.iter().any(|it| it.starts_with(&earlier.folder));
        }
        match self
            .hunts
            .iter_mut()
            .find(|it| (&it.folder, it.started) == (&hunt.folder, hunt.started))
        {
            Some(same) => same.findings = hunt.findings,
            None => self.hunts.push(hunt),
        }
    }

    /// Removes the folders of old hunts that hold no bug's scenario, and returns how many.
    pub fn prune(&self, age: Duration) -> usize {
        let is_spare = |hunt: &&PastHunt| {
            let is_old = (Utc::now() - hunt.started).to_std().is_ok_and(|it| it > age);
            let is_needed = self.bugs.iter().any(|it| it.scenario.starts_with(&hunt.folder));
            is_old && !hunt.is_kept && !is_needed && files::stays_inside(&hunt.folder)
        };
        // Its header proves that the folder is still the one that the hunt made.
        let is_ours = |folder: &Path, hunt: &PastHunt| {
            Header::read(folder).is_ok_and(|it| it.started == hunt.started)
        };
        let older = self.hunts.iter().rev().skip(LEAST_KEPT).filter(is_spare);
        let folders = older.map(|it| (self.store.join(&it.folder), it));
        folders
            .filter(|(folder, hunt)| is_ours(folder, hunt) && files::remove(folder).is_ok())
            .count()
    }
}
