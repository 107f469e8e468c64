//! manifest.json. A released format must open for ever: new fields take defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use reprolab_core::judge::{self, VariantResult, Verdict, Verdicts};
use reprolab_core::util::formats::Format;
use reprolab_core::util::{digest, files, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const FILE: &str = "manifest.json";
pub const FORMAT: Format = Format { name: "bundle", current: 1 };

#[derive(Debug, Deserialize, Serialize)]
pub struct Manifest {
    pub format: u64,
    /// The version of reprolab that wrote it.
    pub tool: String,
    /// The revision of the judge that gave `verdicts`.
    #[serde(default = "first_judge")]
    pub judge: u32,
    pub verdicts: Vec<Claim>,
    pub removed: Vec<Removal>,
    pub cut: Vec<Cut>,
    /// Every file but this one.
    pub files: BTreeMap<String, Member>,
}

fn first_judge() -> u32 {
    1
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Member {
    pub sha256: String,
    pub bytes: u64,
    pub executable: bool,
}

/// A kind of private text. The text itself is never listed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Removal {
    pub what: String,
    pub times: u64,
    pub files: Vec<String>,
}

/// What was left out of a file, to save space.
#[derive(Debug, Deserialize, Serialize)]
pub struct Cut {
    pub file: String,
    pub lines: u64,
    pub of: u64,
}

/// The part of a variant's result that doesn't depend on how evidence is worded.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct Claim {
    pub scenario: String,
    pub variant: String,
    pub verdict: Verdict,
    pub hits: u64,
    pub trials: u64,
    pub failed: Vec<FailedCheck>,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct FailedCheck {
    pub check: String,
    pub hits: u64,
}

impl Claim {
    pub fn of(result: &VariantResult) -> Self {
        let failed = result.deciding_failures();
        Self {
            scenario: result.scenario.clone(),
            variant: result.variant.clone(),
            verdict: result.verdict,
            hits: result.rate.hits,
            trials: result.rate.trials,
            failed: failed
                .map(|failed| FailedCheck { check: failed.check.clone(), hits: failed.rate.hits })
                .collect(),
        }
    }

    /// Equal but for names, which may have been redacted.
    pub fn has_outcome_of(&self, other: &Self) -> bool {
        let hits = |claim: &Self| claim.failed.iter().map(|check| check.hits).collect::<Vec<_>>();
        (self.verdict, self.hits, self.trials, hits(self))
            == (other.verdict, other.hits, other.trials, hits(other))
    }

    /// Whether another run of the variant came to the same end, however often.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.verdict == other.verdict && self.failed_checks() == other.failed_checks()
    }

    fn failed_checks(&self) -> Vec<&str> {
        self.failed.iter().map(|failed| failed.check.as_str()).collect()
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ({}/{}", self.verdict, self.hits, self.trials)?;
        self.failed_checks().iter().try_for_each(|check| write!(out, ", {check}"))?;
        out.write_str(")")
    }
}

impl Manifest {
    /// Of all that is in `root`.
    pub fn of(
        root: &Path,
        verdicts: &Verdicts,
        removed: Vec<Removal>,
        cut: Vec<Cut>,
    ) -> Result<Self> {
        let mut members = BTreeMap::new();
        for name in files::list(root)? {
            let (path, metadata) = (root.join(&name), root.join(&name).metadata()?);
            let member = Member {
                sha256: digest::of_file(&path)?,
                bytes: metadata.len(),
                executable: metadata.permissions().mode() & 0o100 != 0,
            };
            members.insert(name.to_string_lossy().into_owned(), member);
        }
        Ok(Self {
            format: FORMAT.current,
            judge: judge::REVISION,
            tool: env!("CARGO_PKG_VERSION").into(),
            verdicts: verdicts.results.iter().map(Claim::of).collect(),
            removed,
            cut,
            files: members,
        })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut json = serde_json::to_value(self)?;
        json["self"] = digest::of_json(&json).into();
        Ok(format!("{json:#}\n").into_bytes())
    }

    /// The error says what is wrong with it.
    pub fn parse(mut json: Value) -> Result<Self, String> {
        let own = json.as_object_mut().and_then(|fields| fields.shift_remove("self"));
        if own != Some(digest::of_json(&json).into()) {
            return Err(format!("{FILE} was edited"));
        }
        serde_json::from_value(json).map_err(|error| format!("{FILE} is damaged: {error}"))
    }

    pub fn unpacked_bytes(&self) -> u64 {
        self.files.values().fold(0, |sum, member| sum.saturating_add(member.bytes))
    }

    pub fn largest_files(&self) -> String {
        let mut members: Vec<_> = self.files.iter().collect();
        members.sort_by_key(|(_, member)| std::cmp::Reverse(member.bytes));
        let show =
            |(name, member): &(&String, &Member)| format!("{name} ({})", text::bytes(member.bytes));
        members.iter().take(3).map(show).collect::<Vec<_>>().join(", ")
    }
}
