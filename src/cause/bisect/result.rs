//! What a search found. The field names are those of `--json`.

use std::path::PathBuf;

use reprolab_core::judge::Verdict;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    Found,
    /// Skipped revisions hide which one it is.
    Range,
    /// The runs that were allowed, or that were possible, fall short of the confidence.
    Undecided,
    /// An end is not as claimed, or no two versions differ.
    NoChange,
    /// An end can't be tested, or no version can.
    Untestable,
}

#[derive(Serialize)]
pub struct BisectResult {
    pub scenario: String,
    pub variant: String,
    pub expect: String,
    pub conclusion: Conclusion,
    pub reason: Option<String>,
    pub first_bad: Option<String>,
    pub first_fixed: Option<String>,
    /// Every place where the failure came or went, oldest first.
    pub changes: Vec<Transition>,
    pub runs: usize,
    /// A run that shows the failure, at the first bad revision or else at the last.
    pub run_dir: Option<PathBuf>,
    pub search_dir: PathBuf,
    /// Those that were tried, oldest first.
    pub revisions: Vec<Row>,
}

#[derive(Serialize)]
pub struct Transition {
    /// Whether the failure went here.
    pub fixed: bool,
    /// One revision, or those that skips leave.
    pub candidates: Vec<Named>,
    pub confidence: f64,
}

#[derive(Serialize)]
pub struct Named {
    pub revision: String,
    /// A commit's subject.
    pub title: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Good,
    Bad,
    Skipped,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub name: Named,
    pub state: State,
    /// That of `run_dir`.
    pub verdict: Verdict,
    pub hits: u64,
    pub runs: u64,
    /// Why it was skipped.
    pub reason: Option<String>,
    pub run_dir: PathBuf,
}

impl Named {
    /// A commit's id is cut short.
    pub fn label(&self) -> String {
        match self.title {
            Some(_) => format!("{:.12}", self.revision),
            None => self.revision.clone(),
        }
    }
}

impl BisectResult {
    pub fn exit_code(&self, allow_skips: bool) -> u8 {
        match self.conclusion {
            Conclusion::Found => 0,
            Conclusion::NoChange => 1,
            Conclusion::Range | Conclusion::Undecided => 4,
            Conclusion::Untestable => (self.revisions.iter())
                .filter(|row| row.reason.is_some())
                // A run with another crash has the verdict `reproduced`.
                .map(|row| {
                    if row.verdict == Verdict::Reproduced {
                        1
                    } else {
                        row.verdict.exit_code(allow_skips)
                    }
                })
                .min()
                .unwrap_or(4),
        }
    }
}
