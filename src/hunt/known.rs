//! `--known`: findings that are not news.

use std::path::Path;

use reprolab_core::error::InputError;
use reprolab_core::scenario::yaml;
use serde::Deserialize;

use super::REPLAYS_FILE;
use crate::explore::{Found, Signature};

pub struct Known {
    pub signature: Signature,
    /// Why it is accepted. An earlier hunt gives none.
    pub reason: Option<String>,
    /// From an earlier hunt, which has the case that showed it.
    pub found: Option<Found>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Accepted {
    signature: String,
    reason: String,
    /// For the reader.
    #[serde(rename = "title")]
    _title: Option<String>,
}

/// From an earlier hunt's folder, or from a file of accepted findings.
pub fn read(path: &Path) -> Result<Vec<Known>, InputError> {
    if path.is_dir() {
        return of_folder(path);
    } else if path.with_file_name(REPLAYS_FILE).exists()
        && path.extension().is_some_and(|it| it == "json")
    {
        return of_folder(&path.with_file_name(""));
    }
    let root = yaml::read(path)?;
    let list = root.get("findings").unwrap_or(&root);
    if !list.is_null() && !matches!(list.kind, yaml::NodeKind::List(_)) {
        return Err(list
            .error("this is no list of accepted findings")
            .hint("write entries like `- {signature: …, reason: …}`"));
    }
    let known = |node: &yaml::Node| {
        let Accepted { signature, reason, .. } = node.typed()?;
        if reason.trim().is_empty() {
            return Err(node
                .near("reason")
                .error("the reason is empty")
                .hint("say why this finding is accepted"));
        }
        Ok(Known { signature: signature.into(), reason: Some(reason), found: None })
    };
    list.items().iter().map(known).collect()
}

fn of_folder(folder: &Path) -> Result<Vec<Known>, InputError> {
    let file = folder.join(REPLAYS_FILE);
    let read = || anyhow::Ok(serde_json::from_slice::<Vec<Found>>(&std::fs::read(&file)?)?);
    let all = read().map_err(|error| {
        InputError::new(format!("can't read {}: {error}", file.display()))
            .hint("--known takes the folder that a hunt wrote, or a file of accepted findings")
    })?;
    let known = |found: Found| Known {
        signature: found.signature.clone(),
        reason: None,
        found: Some(found),
    };
    Ok(all.into_iter().map(known).collect())
}
