//! The runs, hunts and comparisons that a folder holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use reprolab_core::error::InputError;
use reprolab_core::judge::VERDICTS_FILE;
use reprolab_core::record::RUN_FILE;
use reprolab_core::util::text::plural;
use serde::Serialize;
use serde_json::Value;

use super::folder::{self, Command, FORMAT, Header};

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
pub fn list(folders: &[PathBuf]) -> Result<Vec<Stored>, InputError> {
    let itself_or_inside = |folder: &PathBuf| match open(folder.clone()) {
        Some(_) => vec![folder.clone()],
        None => {
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect()
        }
    };
    let mut all = Vec::new();
    for folder in folders.iter().flat_map(itself_or_inside) {
        for file in [Command::Hunt, Command::Compare].map(|it| folder.join(it.result_file())) {
            if let Some(json) = read_json(&file) {
                FORMAT.number(&file, &json)?;
            }
        }
        all.extend(open(folder));
    }
    all.sort_by(|a, b| (a.started, &a.folder).cmp(&(b.started, &b.folder)));
    Ok(all)
}

fn read_json(file: &Path) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

fn open(folder: PathBuf) -> Option<Stored> {
    let read = |name: &str| read_json(&folder.join(name));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (kind, subject, result, stored) = if let Some(it) = read(Command::Compare.result_file()) {
        let sides = format!("{} → {}", text(&it["baseline"]), text(&it["candidate"]));
        (
            "compare",
            sides,
            if it["error"].is_null() { text(&it["verdict"]) } else { "error".into() },
            it,
        )
    } else if let Some(it) = read(Command::Hunt.result_file()) {
        let state = match () {
            () if !it["error"].is_null() => "error, ",
            () if it["finished"] == false => "unfinished, ",
            () if !items(&it["doubts"]).is_empty() => "inconclusive, ",
            () => "",
        };
        (
            "hunt",
            text(&it["subject"]),
            state.to_owned() + &plural(items(&it["findings"]).len(), "finding"),
            it,
        )
    } else if let Ok(Header { kind, subject, started, .. }) = Header::read(&folder) {
        let found = folder::read_state(&folder).map_or(0, |it| it.findings.len());
        let result = format!("unfinished, {}", plural(found, "finding"));
        return Some(Stored {
            folder,
            kind: kind.name(),
            started,
            subject,
            result,
            comparison: None,
        });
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
