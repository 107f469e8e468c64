//! `tools`: programs and libraries that are installed once, on the host.

use std::path::Path;

use anyhow::{Context, Result};
use reprolab_core::scenario::{Plan, Tools, Values};
use reprolab_core::util::{digest, files};

use super::{JobRunner, cache, conda, pip};
use crate::runtime::Job;

/// `tree` is the patched source, for tools that have `inputs`.
pub async fn obtain(
    jobs: &JobRunner,
    plan: &Plan,
    tools: &Tools,
    tree: Option<&Path>,
) -> Result<cache::Entry> {
    let mut inputs = Vec::new();
    for input in &tools.inputs {
        let path = tree.context("`inputs` need a source to build")?.join(input);
        inputs.push(
            digest::of_path(&path).with_context(|| {
                format!("the source has no `{input}`, which the lab's tools read")
            })?,
        );
    }
    // Wheels are made for one version of Python.
    let python = if tools.pip.is_empty() {
        String::new()
    } else {
        jobs.run(&Job::of(["python3", "--version"])).await?
    };
    let python = python.rsplit_once('.').map_or("", |(minor, _)| minor);
    let key = digest::of_json(&(plan.fingerprint(tools), inputs, python, std::env::consts::ARCH));
    install(jobs, tools, &key, tree).await
}

async fn install(
    jobs: &JobRunner,
    tools: &Tools,
    key: &str,
    tree: Option<&Path>,
) -> Result<cache::Entry> {
    cache::entry(&jobs.progress, "tools", key, async |dir| {
        if !tools.conda.is_empty() {
            conda::create(jobs, dir, &tools.conda).await?;
        }
        if !tools.pip.is_empty() {
            pip::install(jobs, &tools.pip, dir).await?;
        }
        if tools.run.is_empty() {
            return Ok(());
        }
        jobs.progress.activity("preparing the tools");
        let scratch = cache::scratch(dir)?;
        for (input, tree) in tools.inputs.iter().zip(tree.iter().cycle()) {
            let (from, to) = (tree.join(input), scratch.0.join(input));
            if from.is_dir() { files::copy_tree(&from, &to) } else { files::copy(&from, &to) }?;
        }
        let values = Values::default()
            .with("tools", dir)
            .with("probe_tools", dir)
            .with("jobs", super::parallelism());
        let job = Job {
            commands: values.fill_all(&tools.run)?,
            cwd: scratch.0.clone(),
            ..Job::default()
        };
        jobs.run(&job).await.map(drop)
    })
    .await
}
