//! What a hunt gave. The field names are those of `--json`.

use std::path::PathBuf;

use reprolab_core::util::text::plural;
use serde::Serialize;

use crate::explore::{Coverage, Fate, Signature};

#[derive(Serialize)]
pub struct HuntResult {
    /// The lab, the source and the patches.
    pub subject: String,
    pub seed: u64,
    pub started: chrono::DateTime<chrono::Utc>,
    pub output: PathBuf,
    /// Crashes first.
    pub findings: Vec<Finding>,
    /// Known findings that this hunt did not make.
    pub gone: Vec<Gone>,
    /// Every known finding whose own case was tried.
    #[serde(skip)]
    pub retried: Vec<(Signature, Fate)>,
    #[serde(flatten)]
    pub coverage: Coverage,
    /// False if an interrupt or a failure of the lab ended it.
    pub finished: bool,
    pub error: Option<String>,
    /// The device that this host lacks.
    pub skipped: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    pub signature: Signature,
    pub check: String,
    pub title: String,
    pub scenario: PathBuf,
    pub known: bool,
    /// Why it is accepted.
    pub reason: Option<String>,
    pub evidence: String,
    pub wanted: Option<String>,
    #[serde(skip)]
    pub text: String,
    #[serde(skip)]
    pub detail: String,
}

#[derive(Serialize)]
pub struct Gone {
    pub signature: Signature,
    /// Whether its own case was tried and passed. If not, the hunt may just have missed it.
    pub retried: bool,
}

impl HuntResult {
    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|finding| !finding.known).count()
    }

    /// Why finding nothing new is not to be trusted, if it isn't.
    pub fn doubt(&self) -> Option<&'static str> {
        let Coverage { oracles, unconfirmed, .. } = &self.coverage;
        let is_grave = |symptom: &String| {
            ["crash", "responsive", "within-memory"].iter().any(|it| symptom.starts_with(it))
        };
        if oracles.get("status-ok").is_none_or(|judged| judged.passed + judged.failed == 0)
            && self.findings.is_empty()
        {
            Some("no reply was judged")
        } else {
            unconfirmed
                .keys()
                .any(is_grave)
                .then_some("the engine crashed or hung, and did not do so again")
        }
    }

    pub fn exit_code(&self) -> u8 {
        match () {
            () if self.new_findings() > 0 => 1,
            () if self.error.is_some() => 3,
            () if self.doubt().is_some() || !self.finished => 4,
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
        let doubt = self.doubt().filter(|_| new == 0).map(|why| format!(", but {why}"));
        let end = if self.finished { "" } else { "; the hunt did not finish" };
        format!("{found} in {cases}{}{end}", doubt.unwrap_or_default())
    }
}
