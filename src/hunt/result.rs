//! What a hunt gave. The field names are those of `--json`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reprolab_core::util::text::plural;
use reprolab_search::{ChangedLines, Coverage, LineCount};
use serde::Serialize;

use crate::ledger::Row;
use crate::search::{Conditions, ReportedFinding, Unconfirmed};

#[derive(Serialize)]
pub struct HuntResult {
    /// The lab, the source and the patches.
    pub subject: String,
    pub conditions: Conditions,
    pub seed: u64,
    pub started: chrono::DateTime<chrono::Utc>,
    pub output: PathBuf,
    /// The worst first.
    pub findings: Vec<ReportedFinding>,
    /// Known findings that this hunt did not make.
    pub gone: Vec<Gone>,
    /// The ledger's bugs that this hunt found to be fixed.
    pub fixed: Vec<Row>,
    /// Why finding nothing new is not to be trusted.
    pub doubts: Vec<String>,
    pub not_confirmed: Vec<Unconfirmed>,
    /// The same, counted by symptom.
    pub unconfirmed: BTreeMap<String, u64>,
    pub unanswered_routes: Vec<String>,
    /// By file, for an engine that was built from source.
    pub lines: BTreeMap<String, LineCount>,
    pub changed_lines: Option<ChangedLines>,
    #[serde(flatten)]
    pub coverage: Coverage,
    /// False if an interrupt or a failure of the lab ended it.
    pub finished: bool,
    /// The command that goes on with it.
    #[serde(skip)]
    pub resume: String,
    pub error: Option<String>,
    /// The device that this host lacks.
    pub skipped: Option<String>,
}

#[derive(Serialize)]
pub struct Gone {
    pub signature: String,
    /// Whether its own case was tried and passed. If not, the hunt may just have missed it.
    pub retried: bool,
}

impl HuntResult {
    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|finding| !finding.known).count()
    }

    pub fn exit_code(&self) -> u8 {
        match () {
            () if self.new_findings() > 0 => 1,
            () if self.error.is_some() => 3,
            () if !self.doubts.is_empty() || !self.finished => 4,
            () => 0,
        }
    }

    pub fn headline(&self) -> String {
        let (new, cases) = (self.new_findings(), plural(self.coverage.cases, "case"));
        let found = match self.findings.len() - new {
            0 if new == 0 => "Nothing found".into(),
            0 => plural(new, "finding"),
            known => format!("{}, and {known} known,", plural(new, "new finding")),
        };
        let doubt = self.doubts.first().filter(|_| new == 0).map(|why| format!(", but {why}"));
        let end = if self.finished { "" } else { "; the hunt did not finish" };
        format!("{found} in {cases}{}{end}", doubt.unwrap_or_default())
    }
}
