//! The runs, hunts and comparisons that a folder holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use reprolab_core::judge::VERDICTS_FILE;
use reprolab_core::record::RUN_FILE;
use reprolab_core::util::text::plural;
use serde::Serialize;
use serde_json::Value;

use super::RESULT_FILE;
use crate::hunt;

/// The field names are those of `--json`.
#[derive(Serialize)]
pub struct Stored {
    pub folder: PathBuf,
    pub kind: &'static str,
    pub started: DateTime<Utc>,
    pub subject: String,
    /// As it was given then.
    pub result: String,
    #[serde(skip)]
    pub comparison: Option<Value>,
}

/// The oldest first.
pub fn list(artifacts: &Path) -> Vec<Stored> {
    let folders = std::fs::read_dir(artifacts).into_iter().flatten().flatten();
    let mut all: Vec<Stored> = folders.filter_map(|entry| open(entry.path())).collect();
    all.sort_by(|a, b| (a.started, &a.folder).cmp(&(b.started, &b.folder)));
    all
}

fn open(folder: PathBuf) -> Option<Stored> {
    let read =
        |name: &str| serde_json::from_slice::<Value>(&std::fs::read(folder.join(name)).ok()?).ok();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (kind, subject, result, stored) = if let Some(it) = read(RESULT_FILE) {
        let sides = format!("{} → {}", text(&it["baseline"]), text(&it["candidate"]));
        ("compare", sides, text(&it["verdict"]), it)
    } else if let Some(it) = read(hunt::RESULT_FILE) {
        ("hunt", text(&it["subject"]), plural(items(&it["findings"]).len(), "finding"), it)
    } else {
        let it = read(RUN_FILE)?;
        let names: Vec<_> = items(&it["scenarios"]).iter().map(|it| text(&it["dir"])).collect();
        let mut counts: BTreeMap<String, u32> = BTreeMap::new();
        for result in items(&read(VERDICTS_FILE).unwrap_or_default()["results"]) {
            *counts.entry(text(&result["verdict"])).or_default() += 1;
        }
        let counts = counts.iter().map(|(verdict, count)| format!("{count} {verdict}"));
        let result = counts.reduce(|all, next| format!("{all}, {next}"));
        ("run", names.join(", "), result.unwrap_or("unfinished".into()), it)
    };
    let started = stored["started"].as_str()?.parse().ok()?;
    let comparison = (kind == "compare").then_some(stored);
    Some(Stored { folder, kind, started, subject, result, comparison })
}
