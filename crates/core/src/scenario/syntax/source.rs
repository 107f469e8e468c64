//! A source as it is written.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scenario::source::{self as typed, Revision};
use crate::scenario::{FilePath, is_default};

/// Where an engine comes from: exactly one of `git`, `path`, `url`, `pypi`, `conda` and `image`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    #[serde(skip_serializing_if = "is_default")]
    pub git: Option<String>,
    /// A commit, tag or branch.
    #[serde(skip_serializing_if = "is_default")]
    pub rev: Option<String>,
    /// A pull request's number.
    #[serde(skip_serializing_if = "is_default")]
    pub pr: Option<u64>,
    /// A checkout, with its uncommitted edits. It is never modified.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<FilePath>,
    /// A tar or zip archive.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// `name==version` of a source distribution.
    #[serde(skip_serializing_if = "is_default")]
    pub pypi: Option<String>,
    /// `name=version` of a prebuilt conda-forge package.
    #[serde(skip_serializing_if = "is_default")]
    pub conda: Option<String>,
    /// A prebuilt image.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// The folder that holds the engine.
    #[serde(skip_serializing_if = "is_default")]
    pub subdir: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub sha256: Option<String>,
}

impl TryFrom<Source> for typed::Source {
    type Error = &'static str;

    fn try_from(source: Source) -> Result<Self, Self::Error> {
        let Source { subdir, sha256, .. } = source;
        Ok(if let Some(url) = source.git {
            let pull_request = source.pr.map(Revision::PullRequest);
            let revision =
                pull_request.or(source.rev.map(Revision::Named)).unwrap_or(Revision::Head);
            Self::Git { url, revision, subdir }
        } else if let Some(path) = source.path {
            Self::Path { path, subdir }
        } else if let Some(url) = source.url {
            Self::Archive { url, sha256: sha256.ok_or("a `url` source needs `sha256`")?, subdir }
        } else if let Some(requirement) = source.pypi {
            Self::Pypi { requirement, sha256, subdir }
        } else if let Some(spec) = source.conda {
            Self::Conda(spec)
        } else {
            Self::Image(source.image.ok_or("the source is empty")?)
        })
    }
}

impl From<typed::Source> for Source {
    fn from(source: typed::Source) -> Self {
        let blank = Self::default();
        match source {
            typed::Source::Git { url, revision, subdir } => {
                let git = Self { git: Some(url), subdir, ..blank };
                match revision {
                    Revision::Head => git,
                    Revision::Named(name) => Self { rev: Some(name), ..git },
                    Revision::PullRequest(number) => Self { pr: Some(number), ..git },
                }
            }
            typed::Source::Path { path, subdir } => Self { path: Some(path), subdir, ..blank },
            typed::Source::Archive { url, sha256, subdir } => {
                Self { url: Some(url), sha256: Some(sha256), subdir, ..blank }
            }
            typed::Source::Pypi { requirement, sha256, subdir } => {
                Self { pypi: Some(requirement), sha256, subdir, ..blank }
            }
            typed::Source::Conda(spec) => Self { conda: Some(spec), ..blank },
            typed::Source::Image(name) => Self { image: Some(name), ..blank },
        }
    }
}
