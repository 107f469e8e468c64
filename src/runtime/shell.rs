//! Build jobs run in sandboxes too, so that they are cleaned up like engines.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::{Command, Runtime, Sandbox, Spec, lease};
use crate::build::{Job, Shell};
use crate::progress::Progress;
use crate::record::{Exit, Output};

pub struct RuntimeShell<'a> {
    pub runtime: &'a dyn Runtime,
    pub progress: &'a Progress,
}

#[async_trait(?Send)]
impl Shell for RuntimeShell<'_> {
    async fn run(&self, job: &Job, output: Arc<dyn Output>) -> Result<Option<(usize, Exit)>> {
        let sandbox =
            self.runtime.sandbox(&Spec { mounts: job.mounts.clone(), ..Spec::default() }).await?;
        let result = self.progress.unless_stopped(run_job(&*sandbox, job, output)).await;
        let destroyed = sandbox.destroy().await;
        result.and_then(|failure| destroyed.map(|()| failure))
    }

    async fn reap(&self) {
        lease::reap().await;
    }
}

pub async fn run_job(
    sandbox: &dyn Sandbox,
    job: &Job,
    output: Arc<dyn Output>,
) -> Result<Option<(usize, Exit)>> {
    for (index, argv) in job.commands.iter().enumerate() {
        let command = Command {
            argv: argv.clone(),
            env: job.env.clone(),
            path: job.path.clone(),
            cwd: job.cwd.clone(),
        };
        let mut child = sandbox.spawn(&command, output.clone()).await?;
        let (exit, _) = child.wait().await?;
        child.drain().await;
        if exit != Exit::Code(0) {
            return Ok(Some((index, exit)));
        }
    }
    Ok(None)
}
