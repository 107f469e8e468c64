//! Jobs: commands that run to their end, such as a build's. They get a sandbox like an engine's,
//! so that they are cleaned up like one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use reprolab_core::record::{Exit, Output};
use reprolab_core::scenario::{Argv, Env};

use super::{Command, Mount, Sandbox};

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// Run in order, until one fails.
    pub commands: Vec<Argv>,
    pub env: Env,
    /// Folders to put before `PATH`.
    pub path: Vec<String>,
    pub cwd: PathBuf,
    /// What a container must see.
    pub mounts: Vec<Mount>,
}

impl Job {
    pub fn of<S: AsRef<std::ffi::OsStr>>(argv: impl IntoIterator<Item = S>) -> Self {
        let argv =
            argv.into_iter().map(|word| word.as_ref().to_string_lossy().into_owned()).collect();
        Self { commands: vec![argv], cwd: "/".into(), ..Self::default() }
    }

    pub fn within(mut self, cwd: &Path) -> Self {
        self.cwd = cwd.to_owned();
        self
    }

    pub fn with(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.env.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
        self
    }
}

/// The command at which a job stopped.
pub struct FailedCommand {
    pub index: usize,
    pub exit: Exit,
}

impl Job {
    pub async fn run(
        &self,
        sandbox: &dyn Sandbox,
        output: Arc<dyn Output>,
    ) -> Result<Option<FailedCommand>> {
        for (index, argv) in self.commands.iter().enumerate() {
            let command = Command {
                argv: argv.clone(),
                env: self.env.clone(),
                prepended: (!self.path.is_empty())
                    .then(|| ("PATH", self.path.join(":")))
                    .into_iter()
                    .collect(),
                cwd: self.cwd.clone(),
            };
            let mut child = sandbox.spawn(&command, output.clone()).await?;
            let (exit, _) = child.wait().await?;
            child.drain().await;
            if exit != Exit::Code(0) {
                return Ok(Some(FailedCommand { index, exit }));
            }
        }
        Ok(None)
    }
}
