//! A bench: one sandbox with new state, its limits confirmed and `setup` done.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::Site;
use crate::build::Mount;
use crate::record::Exit;
use crate::runtime::cgroup::Cgroup;
use crate::runtime::{Command, Sandbox};
use crate::scenario::{Argv, Env, Values};
use crate::util::{files, text};

pub struct Bench<'a> {
    pub site: &'a Site<'a>,
    pub sandbox: &'a dyn Sandbox,
    pub state: &'a Path,
    /// Every template but the secrets.
    pub values: Values,
    /// With the secrets too.
    pub secret_values: Values,
}

impl Site<'_> {
    /// Whatever `work` does, and even if the run is interrupted, the sandbox is gone afterwards.
    pub async fn on_bench<T>(
        &self,
        state: &Path,
        work: impl AsyncFnOnce(&Bench) -> Result<T>,
    ) -> Result<T> {
        files::recreate_dir(state).with_context(|| format!("can't empty {}", state.display()))?;
        let mut spec = self.spec.clone();
        spec.mounts.push(Mount::writable(state));
        let sandbox = self.runtime.sandbox(&spec).await?;
        let (host, port) = match self.url {
            Some(url) => (
                url.host_str().unwrap_or_default(),
                url.port_or_known_default().unwrap_or_default(),
            ),
            None => sandbox.address(),
        };
        let values = self
            .values
            .clone()
            .with("state", state)
            .with("host", host)
            .with("port", port.to_string());
        let bench = Bench {
            site: self,
            sandbox: &*sandbox,
            state,
            secret_values: self.record.secrets.add_to(&values),
            values,
        };
        let worked = self.progress.unless_stopped(async {
            if !self.allow_unenforced_limits {
                sandbox.require_limits()?;
            }
            bench.set_up().await?;
            work(&bench).await
        });
        let result = worked.await;
        let destroyed = sandbox.destroy().await;
        result.and_then(|value| destroyed.map(|()| value))
    }
}

impl Bench<'_> {
    /// The engine's cgroup. A server under `--url` has none that the tool can see.
    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.sandbox.cgroup().filter(|_| self.site.url.is_none())
    }

    pub fn base_url(&self) -> String {
        match self.site.url {
            Some(url) => url.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned(),
            None => format!("http://127.0.0.1:{}", self.sandbox.published_port()),
        }
    }

    /// `argv` with its templates filled, in the variant's environment plus `extra`.
    pub fn command(&self, argv: &Argv, extra: &Env) -> Command {
        let fill = |text: &String| self.secret_values.fill(text);
        let env = self
            .site
            .plan
            .env
            .iter()
            .chain(extra)
            .map(|(name, value)| (name.clone(), fill(value)))
            .collect();
        Command {
            argv: argv.iter().map(fill).collect(),
            env,
            path: Vec::new(),
            cwd: self.state.to_owned(),
        }
    }

    async fn set_up(&self) -> Result<()> {
        for argv in &self.site.plan.setup {
            let (line, tail) =
                (text::clip(&text::shell_line(argv), 100), self.site.record.build_log.attach());
            self.site.progress.activity(format!("setup: {line}"));
            let mut child = self
                .sandbox
                .spawn(&self.command(argv, &Env::new()), tail.clone())
                .await
                .context("setup failed")?;
            let (exit, _) = child.wait().await?;
            child.drain().await;
            if exit != Exit::Code(0) {
                bail!("setup failed: `{line}` {exit}\n{}", tail.text());
            }
        }
        Ok(())
    }
}
