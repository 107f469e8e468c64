//! Adds to the file of accepted findings, which people also edit.

use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::NaiveDate;
use reprolab_core::error::InputError;
use reprolab_core::util::{files, text};
use reprolab_search::known::{self, Accepted};
use serde_json::json;

use super::Bug;

/// In the current folder. Every hunt reads it.
pub const USUAL_FILE: &str = "reprolab-accepted.yaml";

pub struct Acceptance {
    pub reason: String,
    pub link: String,
    pub until: Option<NaiveDate>,
}

pub fn usual_file() -> Option<PathBuf> {
    Some(PathBuf::from(USUAL_FILE)).filter(|it| it.exists())
}

/// What the file holds stays as it is, with its comments.
pub fn append(file: &Path, bugs: &[&Bug], acceptance: &Acceptance) -> Result<()> {
    let (mut text, before) = match file.exists() {
        true => {
            let before = known::read_file(file)?.len();
            (text::decode(&std::fs::read(file)?).map_err(InputError::new)?, before)
        }
        false => (format!("format: {}\nfindings:", known::FORMAT.current), 0),
    };
    let items = text.lines().filter(|line| line.trim_start().starts_with("- "));
    let indent = " ".repeat(items.filter_map(|line| line.find('-')).min().unwrap_or(2));
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    text = text.trim_end().to_owned() + newline;
    let entries = bugs.iter().flat_map(|bug| bug.signatures.iter().map(move |it| (bug, it)));
    for (bug, signature) in entries.clone() {
        // The same fault with another model is news.
        let cause = bug.cause.clone().filter(|_| signature.without_model().is_none());
        let entry = json!(Accepted {
            title: Some(bug.title.clone()),
            signature: signature.to_string(),
            severity: cause.as_ref().map(|_| bug.severity),
            cause,
            reason: acceptance.reason.clone(),
            link: Some(acceptance.link.clone()),
            until: acceptance.until,
        });
        let fields = entry.as_object().into_iter().flatten().filter(|it| !it.1.is_null());
        // A string of JSON is one of YAML too.
        for (index, (key, value)) in fields.enumerate() {
            text +=
                &format!("{indent}{} {key}: {value}{newline}", if index == 0 { '-' } else { ' ' });
        }
    }
    let draft = tempfile::NamedTempFile::new()?;
    std::fs::write(&draft, &text)?;
    if known::read_file(draft.path()).ok().map(|it| it.len()) != Some(before + entries.count()) {
        return Err(InputError::new(format!(
            "nothing can be added to the end of {}",
            file.display()
        ))
        .hint("let it end with its list, with each entry on lines of its own")
        .into());
    }
    let unwritable = |error| InputError::new(format!("can't write {}: {error}", file.display()));
    Ok(files::write_atomically(file, text.as_bytes()).map_err(unwritable)?)
}
