//! Lets every command take what any other has written: a folder, a finding's file, or its id.

use std::path::{Path, PathBuf};

use reprolab_core::error::InputError;
use reprolab_core::record::{BISECT_FILE, BISECT_FORMAT, RUN_FILE, Record};
use reprolab_core::util::files;
use serde_json::Value;

use super::flags::Artifacts;
use super::output;
use crate::ledger::Ledger;
use crate::search::folder::{Command, FINDINGS_DIR, FORMAT, RECORDS_DIR};

impl Artifacts {
    /// The folder of a hunt or a comparison, by its path or by its name in the store.
    pub fn search(&self, path: &Path) -> Option<(PathBuf, Command)> {
        let folder = if path.exists() { path.to_owned() } else { self.artifacts.join(path) };
        let kind = [Command::Hunt, Command::Compare]
            .into_iter()
            .find(|it| folder.join(it.result_file()).exists())?;
        Some((folder, kind))
    }

    /// A search's folder stands for its findings, the worst first, and a bug's id for its scenario.
    pub fn scenarios(&self, path: &Path) -> Result<Vec<PathBuf>, InputError> {
        let Some((folder, kind)) = self.search(path) else {
            let ledger = Ledger::read(&self.artifacts).ok().filter(|_| !path.exists());
            let of_bug = ledger.and_then(|it| Some(it.scenario_of(it.find(path.to_str()?).ok()?)));
            return Ok(vec![of_bug.unwrap_or(path.to_owned())]);
        };
        let (_, result) = FORMAT.read(&folder.join(kind.result_file()))?;
        let findings = result["findings"].as_array().into_iter().flatten();
        // The folder may have been moved since.
        let file = |it: &Value| {
            Some(folder.join(FINDINGS_DIR).join(Path::new(it["scenario"].as_str()?).file_name()?))
        };
        let files = Vec::from_iter(findings.filter_map(file).filter(|it| it.exists()));
        if files.is_empty() {
            return Err(InputError::new(format!(
                "{} has no finding with a scenario",
                folder.display()
            ))
            .hint("its report.html says what was judged"));
        }
        Ok(files)
    }

    pub fn scenario(&self, path: &Path) -> Result<PathBuf, InputError> {
        let mut all = self.scenarios(path)?;
        if all.len() > 1 {
            output::note(&format!(
                "taking the first of {} findings: {}",
                all.len(),
                all[0].display()
            ));
        }
        Ok(all.swap_remove(0))
    }

    /// A finding stands for the run that confirmed it, and a bisection for that of its first bad revision.
    pub fn find(&self, run: &Path) -> Result<Record, InputError> {
        let path = self.scenario(run)?;
        let of_finding =
            path.file_stem().map(|id| path.with_file_name("..").join(RECORDS_DIR).join(id));
        if let Some(folder) = of_finding.filter(|it| files::is_yaml(&path) && it.exists()) {
            return Record::open(&folder.canonicalize().unwrap_or(folder));
        } else if files::is_yaml(&path) {
            return Err(InputError::new(format!(
                "{} is a scenario, and has no run yet",
                path.display()
            ))
            .hint("`reprolab run` makes one"));
        }
        if !path.join(RUN_FILE).exists()
            && let Ok((_, found)) = BISECT_FORMAT.read(&path.join(BISECT_FILE))
            && let Some(name) = found["run_dir"].as_str().and_then(|it| Path::new(it).file_name())
        {
            return Record::open(&path.join(name));
        }
        Record::find(&path, &self.artifacts)
    }
}
