//! `tools`: programs and libraries that are installed once, on the host.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Builder, Job, cache};
use crate::scenario::{Plan, Tools, Values};
use crate::util::{digest, files};

impl Builder<'_> {
    /// `tree` is the patched source, for tools that have `inputs`.
    pub async fn tools(
        &self,
        plan: &Plan,
        tools: &Tools,
        tree: Option<&Path>,
    ) -> Result<cache::Entry> {
        let mut inputs = Vec::new();
        for input in &tools.inputs {
            let path = tree.context("`inputs` need a source to build")?.join(input);
            inputs.push(digest::of_path(&path).with_context(|| {
                format!("the source has no `{input}`, which the lab's tools read")
            })?);
        }
        // Wheels are made for one version of Python.
        let python = if tools.pip.is_empty() {
            String::new()
        } else {
            self.run(&Job::of(["python3", "--version"])).await?
        };
        let python = python.rsplit_once('.').map_or("", |(minor, _)| minor);
        let key =
            digest::of_json(&(plan.fingerprint(tools), inputs, python, std::env::consts::ARCH));
        self.install_tools(tools, &key, tree).await
    }

    pub(super) async fn install_tools(
        &self,
        tools: &Tools,
        key: &str,
        tree: Option<&Path>,
    ) -> Result<cache::Entry> {
        self.entry("tools", key, async |dir| {
            if !tools.conda.is_empty() {
                self.conda_create(dir, &tools.conda).await?;
            }
            if !tools.pip.is_empty() {
                self.progress.activity(format!("installing {}", tools.pip.join(" ")));
                let target = dir.join("pip").to_string_lossy().into_owned();
                let args: Vec<&str> = ["install", "--quiet", "--target", &target]
                    .into_iter()
                    .chain(tools.pip.iter().map(String::as_str))
                    .collect();
                self.pip(&args).await?;
            }
            if tools.run.is_empty() {
                return Ok(());
            }
            self.progress.activity("preparing the tools");
            let scratch = self.scratch(dir)?;
            for (input, tree) in tools.inputs.iter().zip(tree.iter().cycle()) {
                let (from, to) = (tree.join(input), scratch.0.join(input));
                if from.is_dir() { files::copy_tree(&from, &to) } else { files::copy(&from, &to) }?;
            }
            let values = Values::default()
                .with("tools", dir)
                .with("probe_tools", dir)
                .with("jobs", super::jobs());
            let job = Job {
                commands: values.fill_all(&tools.run)?,
                cwd: scratch.0.clone(),
                ..Job::default()
            };
            self.run(&job).await.map(drop)
        })
        .await
    }

    pub(super) async fn pip(&self, args: &[&str]) -> Result<String> {
        let job = Job::of(["python3", "-m", "pip"].iter().chain(args))
            .with("COLUMNS", "1000")
            .with("PIP_USER", "0")
            .with("PIP_REQUIRE_VIRTUALENV", "0");
        let output = self.run(&job).await;
        let missing =
            output.as_ref().is_err_and(|error| error.to_string().contains("No module named pip"));
        ensure!(
            !missing,
            "python3 has no pip\nhint: install it, as with `apt install python3-pip`"
        );
        output
    }
}
