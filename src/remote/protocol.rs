//! What a client and its agent say to each other. Both are the same version, so nothing here is
//! stable.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reprolab_core::progress::Event;
use serde::{Deserialize, Serialize};

use super::manifest::FileManifest;
use crate::local::{Job, Options};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From the client. To stop the agent, it hangs up.
#[derive(Deserialize, Serialize)]
pub enum Order {
    Run(Box<Work>),
    /// Comes with the next bytes of the files that the agent wants.
    Content,
}

/// One variant. Those of one connection share their package.
#[derive(Deserialize, Serialize)]
pub struct Work {
    pub variant: usize,
    pub options: Options,
    /// The scenario's folder in the record: scenario.json and its files.
    pub package: FileManifest,
    pub inputs: LocalInputs,
    pub job: Job,
    /// The variant that is installed beside it.
    pub baseline: Option<(usize, LocalInputs)>,
    pub secrets: BTreeMap<String, String>,
}

/// What a plan names on the client's disk, and a record doesn't hold.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct LocalInputs {
    pub source: Option<FileManifest>,
    pub model: Option<FileManifest>,
    pub models: Vec<(String, FileManifest)>,
    pub large_files: Vec<FileManifest>,
    /// Too large to send. They must be at the same place on the target.
    pub large_folders: Vec<PathBuf>,
}

impl Work {
    pub fn manifests(&self) -> impl Iterator<Item = &FileManifest> {
        let all = [&self.inputs].into_iter().chain(self.baseline.as_ref().map(|it| &it.1));
        let inputs = all.flat_map(|LocalInputs { source, model, models, large_files, .. }| {
            source.iter().chain(model).chain(models.iter().map(|it| &it.1)).chain(large_files)
        });
        [&self.package].into_iter().chain(inputs)
    }
}

/// From the agent.
#[derive(Deserialize, Serialize)]
pub enum Report {
    Hello {
        version: String,
        host: String,
    },
    Event(Event),
    /// The digests of files to send, in this order.
    Want(Vec<String>),
    /// Comes with more bytes for this file of the variant's record.
    Append(String),
    /// All files are sent, and this is their seal.
    Finished(String),
    /// All that the variant needs is in the cache, and no more was asked.
    Installed,
    /// The variant has no result, through no fault of the engine. The agent can take the next.
    Failed {
        reason: String,
        has_hint: bool,
    },
}
