//! One variant: devices, runtime, engine and model, and then the workload.

use std::path::Path;

use anyhow::Result;

use super::Options;
use crate::build::{Builder, Engine, Job, Mount, Toolchain};
use crate::progress::{Interrupted, Progress};
use crate::record::{Entry, Host, Placement, Secrets, Writer};
use crate::runtime::docker::{self, DockerRuntime};
use crate::runtime::{self, ProcessRuntime, Runtime, RuntimeShell, Spec, devices};
use crate::scenario::{Plan, Values};
use crate::util::files;
use crate::workload::{self, Site};

/// A failure of the lab goes into the record. This fails only if it is interrupted, or if the record
/// itself can't be written.
pub async fn run(
    plan: &Plan,
    dir: &Path,
    secrets: &Secrets,
    options: &Options,
    progress: &Progress,
) -> Result<()> {
    let record = Writer::create(dir, secrets.clone())?;
    let attempt = async {
        match devices::missing(&plan.lab.needs).filter(|_| options.url.is_none()) {
            Some(missing) => record.write(Entry::Skipped(missing)),
            None => on_site(plan, &record, options, progress, workload::drive).await,
        }
    };
    let result = attempt.await;
    if progress.cancel.is_cancelled() && result.is_err() {
        record.flush().ok();
        return Err(Interrupted.into());
    }
    if let Err(error) = result {
        record.write(Entry::Error(format!("{error:#}").trim_end().to_owned()))?;
    }
    record.seal()
}

/// Obtains all that the plan needs, and holds it while `work` runs.
pub async fn on_site<T>(
    plan: &Plan,
    record: &Writer,
    options: &Options,
    progress: &Progress,
    work: impl AsyncFnOnce(&Site) -> Result<T>,
) -> Result<T> {
    let host = RuntimeShell { runtime: &ProcessRuntime::Trusted, progress };
    let builder =
        Builder { cache: files::cache_dir(), host: &host, log: record.build_log.clone(), progress };
    let mut placement = Placement {
        host: Host::this(),
        runtime: None,
        reason: "--url".into(),
        url: None,
        devices: Default::default(),
    };
    let mut site = Site {
        plan,
        record,
        progress,
        seed: options.seed,
        runtime: &ProcessRuntime::Confined,
        spec: Spec::default(),
        values: Values::default(),
        url: options.url.as_ref(),
        allow_unenforced_limits: options.allow_unenforced_limits,
    };
    let probe_tools = match &plan.tools {
        Some(tools) => Some(builder.tools(plan, tools, None).await?),
        None => None,
    };
    probe_tools.iter().for_each(|tools| offer(&mut site, "probe_tools", &tools.dir));
    if let Some(url) = &options.url {
        placement.url = Some(url.to_string());
        record.write(Entry::Placed(Box::new(placement)))?;
        return work(&site).await;
    }

    let choice = runtime::choose(plan, &options.preferences, progress).await?;
    progress.note(format!("runtime: {} ({})", choice.kind(), choice.reason));
    // Limits and the model first: a mistake in them should not cost a build.
    if plan.lab.build.is_some() && !is_prebuilt(plan) && !options.allow_unenforced_limits {
        try_limits(plan, runtime_of(choice.docker.as_ref())).await?;
    }
    let model = match &plan.model {
        Some(model) => Some(builder.model(plan, model).await?),
        None => None,
    };
    let (engine, in_docker) = obtain_engine(plan, &builder, choice.docker.as_ref()).await?;
    let claim = devices::claim(&plan.lab.needs, progress).await?;
    (placement.runtime, placement.devices, placement.reason) =
        (Some(choice.kind()), claim.facts.clone(), choice.reason);
    record.write(Entry::Placed(Box::new(placement)))?;
    if plan.source.is_some() || in_docker.is_some() {
        record.write(Entry::Built(Box::new(engine.facts.clone())))?;
    }

    if let Some(model) = &model {
        record.write(Entry::Model(model.facts.clone()))?;
        offer(&mut site, "model", &model.path);
        site.spec
            .mounts
            .extend(link_targets(&model.path).iter().map(|target| Mount::read_only(target)));
    }
    engine.tools.iter().for_each(|tools| offer(&mut site, "tools", &tools.dir));
    match &engine.prefix {
        Some(prefix) if in_docker.is_none() || is_prebuilt(plan) => {
            offer(&mut site, "prefix", &prefix.dir)
        }
        _ => site.values = site.values.with("prefix", docker::PREFIX),
    }
    let named = plan.paths_named_in(&(plan.serve_command(), &plan.env, &plan.setup, &plan.steps));
    // Whole folders, since a script may read the files beside it; but never one like /tmp.
    let folders = plan.folders.iter().filter(|folder| {
        folder.components().count() > 2 && named.iter().any(|path| path.starts_with(folder))
    });
    site.spec.mounts.extend(folders.chain(&named).map(|path| Mount::read_only(path)));
    (site.spec.limits, site.spec.devices, site.spec.serves) =
        (plan.limits.clone(), claim.access.clone(), plan.serves());
    if let Some(runtime) = &in_docker {
        site.runtime = runtime;
    }
    work(&site).await
}

fn runtime_of(docker: Option<&DockerRuntime>) -> &dyn Runtime {
    docker.map_or(&ProcessRuntime::Confined, |docker| docker)
}

async fn try_limits(plan: &Plan, runtime: &dyn Runtime) -> Result<()> {
    if plan.limits.entries().is_empty() {
        return Ok(());
    }
    let sandbox = runtime.sandbox(&Spec { limits: plan.limits.clone(), ..Spec::default() }).await?;
    sandbox.require_limits().and(sandbox.destroy().await)
}

fn is_prebuilt(plan: &Plan) -> bool {
    plan.source.as_ref().is_some_and(|source| source.is_prebuilt())
}

/// Gives a template a path's value, and lets a container see that path.
fn offer(site: &mut Site, name: &str, path: &Path) {
    site.values = std::mem::take(&mut site.values).with(name, path);
    site.spec.mounts.push(Mount::read_only(path));
}

/// The files that links in a model's folder lead to, as in the Hugging Face cache.
fn link_targets(model: &Path) -> Vec<std::path::PathBuf> {
    let names = if model.is_dir() { files::list(model).unwrap_or_default() } else { Vec::new() };
    names
        .iter()
        .filter_map(|name| model.join(name).canonicalize().ok())
        .filter(|target| !target.starts_with(model))
        .collect()
}

/// The engine, and with Docker the runtime in the image that holds it.
async fn obtain_engine(
    plan: &Plan,
    builder: &Builder<'_>,
    docker: Option<&DockerRuntime>,
) -> Result<(Engine, Option<DockerRuntime>)> {
    let progress = builder.progress;
    let shell = RuntimeShell { runtime: runtime_of(docker), progress };
    let identity = match docker {
        Some(docker) => docker.image.clone(),
        None if plan.lab.build.is_some() && !is_prebuilt(plan) => host_toolchain(builder).await?,
        None => String::new(),
    };
    let toolchain =
        Toolchain { shell: &shell, identity, prefix: docker.map(|_| Path::new(docker::PREFIX)) };
    let mut engine = builder.engine(plan, &toolchain).await?;
    if !engine.facts.cached {
        progress.note(format!(
            "{} {} in {:.1}s",
            if is_prebuilt(plan) { "installed" } else { "built" },
            engine.facts.source,
            engine.facts.seconds
        ));
    }
    let Some(base) = docker else { return Ok((engine, None)) };
    let runtime = match &engine.prefix {
        Some(prefix) if !is_prebuilt(plan) => {
            progress
                .unless_stopped(base.with_engine(&prefix.dir, &prefix.digest(), progress))
                .await?
        }
        None if !plan.patches.is_empty() => base.patched(plan, builder, true).await?,
        _ => base.clone(),
    };
    if engine.prefix.is_none() {
        engine.facts.source_digest = base.image.clone();
    }
    engine.facts.image = Some(runtime.image.clone());
    Ok((engine, Some(runtime)))
}

/// The compilers and C library that a build on this host would use.
async fn host_toolchain(builder: &Builder<'_>) -> Result<String> {
    let script =
        "for tool in cc c++ ldd; do $tool --version 2>/dev/null | head -n 1; done; uname -m";
    Ok(builder.run(&Job::of(["sh", "-c", script])).await?.replace('\n', "; "))
}
