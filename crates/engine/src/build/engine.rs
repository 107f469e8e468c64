//! From a source and its patches to an engine in the cache.

use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use reprolab_core::progress::Interrupted;
use reprolab_core::record::{BuiltEngine, Host};
use reprolab_core::scenario::lab::Build;
use reprolab_core::scenario::{Plan, Source, Values};
use reprolab_core::util::{digest, files};

use super::Place;
use super::fitting::{Fitted, Fitting};
use super::jobs::HOST;
use super::source::Tree;
use super::{JobRunner, cache, conda, patch, source, tools, workspace};
use crate::runtime::{Job, Mount, Runtime};

/// Where engines are compiled.
pub struct Toolchain<'a> {
    pub runtime: &'a dyn Runtime,
    /// Changes whenever the same commands might give another binary.
    pub identity: String,
    /// Where the engine lies when it runs, if not in the cache.
    pub prefix: Option<&'a Path>,
}

#[derive(Default)]
pub struct Engine {
    /// The folder that is `{{ prefix }}`.
    pub prefix: Option<cache::Entry>,
    pub tools: Option<cache::Entry>,
    pub facts: BuiltEngine,
}

/// Obtains what the plan's source names, unless that is an image.
pub async fn obtain(jobs: &JobRunner, plan: &Plan, toolchain: &Toolchain<'_>) -> Result<Engine> {
    let began = Instant::now();
    let mut engine = Engine::default();
    engine.facts.patches = patch::digests(&plan.patches)?;
    engine.facts.source = plan.source.as_ref().map(Source::to_string).unwrap_or_default();
    match &plan.source {
        Some(source) if !source.is_prebuilt() => {
            compiled(jobs, plan, source, toolchain, &mut engine).await?
        }
        _ => {
            if let Some(spec) = plan.conda_spec() {
                prebuilt(jobs, spec, plan.lab.conda_build.as_deref(), &mut engine).await?;
            }
            let commands = plan.as_run();
            if let Some(tools) = plan.lab.tools.as_ref().filter(|_| {
                reprolab_core::scenario::template::names_in(&commands).contains("tools")
            }) {
                engine.tools = Some(tools::obtain(jobs, plan, tools, None).await?);
            }
        }
    }
    engine.facts.digest = engine.prefix.as_ref().map(cache::Entry::digest);
    engine.facts.cached = engine.prefix.as_ref().is_none_or(|prefix| prefix.cached);
    engine.facts.seconds = began.elapsed().as_secs_f64();
    Ok(engine)
}

async fn prebuilt(
    jobs: &JobRunner,
    spec: &str,
    build: Option<&str>,
    engine: &mut Engine,
) -> Result<()> {
    let is_newest = !spec.contains(['=', '<', '>', ' ']);
    let spec = match build {
        Some(build) if is_newest => format!("{spec}=*={build}"),
        Some(build) if spec.replace("==", "=").matches('=').count() == 1 => {
            format!("{spec}={build}")
        }
        _ => spec.to_owned(),
    };
    // Which version is the newest is asked once a day.
    let day = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / 86_400;
    let wanted = if is_newest { format!("{spec} on day {day}") } else { spec.clone() };
    let key = digest::of_json(&(wanted, std::env::consts::ARCH));
    let prefix = cache::entry(&jobs.progress, "engines", &key, async |dir| {
        conda::create(jobs, dir, std::slice::from_ref(&spec)).await
    })
    .await?;
    let packages = conda::packages(&prefix.dir);
    let name = spec.split('=').next();
    let own = packages.iter().find(|(package, _)| package.split('=').next() == name);
    engine.facts.source_digest = own.map(|(_, sum)| sum.clone()).unwrap_or_default();
    if let Some((named, _)) = own.and_then(|it| it.0.rsplit_once('=')).filter(|_| is_newest) {
        engine.facts.source = Source::Conda(named.into()).to_string();
    }
    engine.facts.packages = packages.into_iter().map(|(package, _)| package).collect();
    engine.facts.key = Some(key);
    engine.prefix = Some(prefix);
    Ok(())
}

async fn compiled(
    jobs: &JobRunner,
    plan: &Plan,
    source: &Source,
    toolchain: &Toolchain<'_>,
    engine: &mut Engine,
) -> Result<()> {
    let tree = source::identify(jobs, source).await?;
    // A build may be tuned to this CPU, and unlike hosts may share a cache.
    let cpu = Host::this().cpu_features;
    let recipe = plan.fingerprint(&(&plan.lab.build, &plan.lab.tools, &toolchain.identity, cpu));
    let sums: Vec<_> = engine.facts.patches.iter().map(|patch| patch.sha256.clone()).collect();
    let content = digest::of_json(&(&tree.digest, source.subdir(), &sums));

    let mut staged = None;
    if let Some(tools) = &plan.lab.tools {
        let inputs = if tools.inputs.is_empty() {
            None
        } else {
            Some(tool_inputs(jobs, plan, source, &tree, &content, &mut staged).await?)
        };
        engine.tools = Some(
            tools::obtain(jobs, plan, tools, inputs.as_ref().map(|inputs| &*inputs.dir)).await?,
        );
    }
    let tools = engine.tools.as_ref().map(|tools| tools.dir.clone());
    let key = digest::of_json(&(&recipe, &content, &tools));
    let prefix = cache::entry(&jobs.progress, "engines", &key, async |prefix| {
        let scratch = match staged {
            Some(scratch) => scratch,
            None => stage(jobs, plan, source, &tree, prefix).await?,
        };
        patch::require_unchanged(&plan.patches, &engine.facts.patches)?;
        let patched = scratch.0.join("tree");
        match &plan.lab.build {
            Some(build) => {
                let mut build = build.clone();
                if matches!(source, Source::Git { .. }) {
                    build.env.insert("REPROLAB_COMMIT".into(), tree.digest.clone());
                }
                compile(jobs, plan, &build, toolchain, &recipe, Folders { patched, prefix, tools })
                    .await
            }
            None => Ok(std::fs::rename(patched, prefix)?),
        }
    })
    .await?;
    engine.facts.source_digest = tree.digest;
    engine.facts.toolchain = Some(toolchain.identity.clone());
    engine.facts.key = Some(key);
    engine.prefix = Some(prefix);
    Ok(())
}

/// The parts of the patched source that the tools read. They are kept, so that a warm run finds
/// its tools without unpacking the source.
async fn tool_inputs(
    jobs: &JobRunner,
    plan: &Plan,
    source: &Source,
    tree: &Tree,
    content: &str,
    staged: &mut Option<cache::Scratch>,
) -> Result<cache::Entry> {
    let names = plan.lab.tools.as_ref().map_or(&[][..], |tools| &tools.inputs);
    cache::entry(&jobs.progress, "sources", &digest::of_json(&(content, names)), async |dir| {
        let patched = staged.insert(stage(jobs, plan, source, tree, dir).await?).0.join("tree");
        for name in names {
            let (from, to) = (patched.join(name), dir.join(name));
            if from.is_dir() { files::copy_tree(&from, &to) } else { files::copy(&from, &to) }
                .with_context(|| {
                    format!("the source has no `{name}`, which the lab's tools read")
                })?;
        }
        Ok(())
    })
    .await
}

/// A scratch folder whose `tree` is the source with the patches applied.
pub(crate) async fn stage(
    jobs: &JobRunner,
    plan: &Plan,
    source: &Source,
    tree: &Tree,
    entry_dir: &Path,
) -> Result<cache::Scratch> {
    let scratch = cache::scratch(entry_dir)?;
    source::copy_tree(jobs, source, tree, &scratch.0.join("tree")).await?;
    for patch in &plan.patches {
        patch::apply(jobs, HOST, patch, &scratch.0.join("tree")).await?;
    }
    Ok(scratch)
}

/// Tries the plan's patches on a fresh tree, and builds nothing.
pub async fn try_patches(jobs: &JobRunner, plan: &Plan, source: &Source) -> Result<Vec<Fitted>> {
    let tree = source::identify(jobs, source).await?;
    let dir = files::cache_dir().join("sources").join("patch-trial");
    let _lock = cache::lock(&jobs.progress, &dir).await?;
    let scratch = cache::scratch(&dir)?;
    let copy = scratch.0.join("tree");
    source::copy_tree(jobs, source, &tree, &copy).await?;
    let fitting =
        Fitting { repository: tree.repository().map(Path::to_owned), ..Fitting::default() };
    for patch in &plan.patches {
        fitting.try_patch(jobs, HOST, patch, &copy).await?;
    }
    Ok(fitting.results.into_inner())
}

async fn compile(
    jobs: &JobRunner,
    plan: &Plan,
    build: &Build,
    toolchain: &Toolchain<'_>,
    recipe: &str,
    folders: Folders<'_>,
) -> Result<()> {
    let workspace =
        workspace::open(&jobs.progress, &digest::of_json(&(recipe, &folders.tools))).await?;
    jobs.progress.activity("building");
    workspace.adopt(&folders.patched).await?;

    let prefix = Mount {
        inside: toolchain.prefix.unwrap_or(folders.prefix).to_owned(),
        ..Mount::writable(folders.prefix)
    };
    let values = Values::default()
        .with("source", &workspace.source)
        .with("build", &workspace.build)
        .with("prefix", &prefix.inside)
        .with("tools", folders.tools.clone().unwrap_or_default())
        .with("jobs", super::parallelism());
    let named = plan.paths_named_in(build);
    let mounts = folders.tools.iter().chain(&named).map(|path| Mount::read_only(path));
    let Build { path, env, run } = values.fill_all(build)?;
    let job = Job {
        commands: run,
        env,
        path,
        cwd: workspace.source.clone(),
        mounts: mounts
            .chain([Mount::writable(&workspace.source), Mount::writable(&workspace.build), prefix])
            .collect(),
    };
    // A repository around the cache must not lend the engine its version number.
    let built = jobs
        .run_in(
            Place::New(toolchain.runtime),
            &job.with("GIT_CEILING_DIRECTORIES", files::cache_dir()),
        )
        .await;
    if !built.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
        workspace.release()?;
    }
    built.map(drop).context("the build failed")
}

struct Folders<'a> {
    patched: PathBuf,
    prefix: &'a Path,
    tools: Option<PathBuf>,
}
