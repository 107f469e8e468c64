//! Sources: where an engine comes from.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{FilePath, syntax};

/// `subdir` is the folder that holds the engine.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "syntax::Source", into = "syntax::Source")]
pub enum Source {
    Git {
        url: String,
        revision: Revision,
        subdir: Option<String>,
    },
    /// A checkout, with its uncommitted edits.
    Path {
        path: FilePath,
        subdir: Option<String>,
    },
    Archive {
        url: String,
        sha256: String,
        subdir: Option<String>,
    },
    /// A source distribution, as `name==version`.
    Pypi {
        requirement: String,
        sha256: Option<String>,
        subdir: Option<String>,
    },
    /// A prebuilt conda-forge package, as `name=version`.
    Conda(String),
    Image(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Revision {
    Head,
    /// A commit, a tag or a branch.
    Named(String),
    PullRequest(u64),
}

impl Revision {
    /// As git names it.
    pub fn git_name(&self) -> String {
        match self {
            Self::Head => "HEAD".into(),
            Self::Named(name) => name.clone(),
            Self::PullRequest(number) => format!("refs/pull/{number}/head"),
        }
    }
}

impl Source {
    pub fn is_prebuilt(&self) -> bool {
        matches!(self, Self::Conda(_) | Self::Image(_))
    }

    pub fn subdir(&self) -> Option<&str> {
        match self {
            Self::Git { subdir, .. }
            | Self::Path { subdir, .. }
            | Self::Archive { subdir, .. }
            | Self::Pypi { subdir, .. } => subdir.as_deref(),
            Self::Conda(_) | Self::Image(_) => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Git { url, revision, .. } => match revision {
                Revision::Head => write!(out, "git {url}"),
                Revision::Named(name) => write!(out, "git {url} at {name}"),
                Revision::PullRequest(number) => write!(out, "git {url} pull request {number}"),
            },
            Self::Path { path, .. } => write!(out, "path {}", path.display()),
            Self::Archive { url, .. } => write!(out, "url {url}"),
            Self::Pypi { requirement, .. } => write!(out, "pypi {requirement}"),
            Self::Conda(spec) => write!(out, "conda {spec}"),
            Self::Image(name) => write!(out, "image {name}"),
        }
    }
}
