//! From a source and its patches to an engine in the cache.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::source::Tree;
use super::{Builder, Job, Mount, Toolchain, cache, conda, patch};
use crate::progress::Interrupted;
use crate::record::BuiltEngine;
use crate::scenario::lab::Build;
use crate::scenario::{Plan, Source, Values};
use crate::util::{digest, files};

#[derive(Default)]
pub struct Engine {
    /// The folder that is `{{ prefix }}`.
    pub prefix: Option<cache::Entry>,
    pub tools: Option<cache::Entry>,
    pub facts: BuiltEngine,
}

impl Builder<'_> {
    /// Obtains what the plan's source names, unless that is an image.
    pub async fn engine(&self, plan: &Plan, toolchain: &Toolchain<'_>) -> Result<Engine> {
        let began = Instant::now();
        let mut engine = Engine::default();
        engine.facts.patches = patch::digests(&plan.patches)?;
        match &plan.source {
            Some(source) if !source.is_prebuilt() => {
                self.compiled(plan, source, toolchain, &mut engine).await?
            }
            source => {
                if let Some(spec) = source.as_ref().and_then(|source| source.conda.as_ref()) {
                    self.prebuilt(spec, plan.lab.conda_build.as_deref(), &mut engine).await?;
                }
                let commands = (plan.serve_command(), &plan.env, &plan.setup, &plan.steps);
                if let Some(tools) =
                    plan.lab.tools.as_ref().filter(|_| {
                        crate::scenario::template::names_in(&commands).contains("tools")
                    })
                {
                    engine.tools = Some(self.tools(plan, tools, None).await?);
                }
            }
        }
        engine.facts.source = plan.source.as_ref().map(Source::to_string).unwrap_or_default();
        engine.facts.digest = engine.prefix.as_ref().map(cache::Entry::digest);
        engine.facts.cached = engine.prefix.as_ref().is_none_or(|prefix| prefix.cached);
        engine.facts.seconds = began.elapsed().as_secs_f64();
        Ok(engine)
    }

    async fn prebuilt(&self, spec: &str, build: Option<&str>, engine: &mut Engine) -> Result<()> {
        let spec = match build {
            Some(build) if spec.replace("==", "=").matches('=').count() == 1 => {
                format!("{spec}={build}")
            }
            _ => spec.to_owned(),
        };
        let key = digest::of_json(&(&spec, std::env::consts::ARCH));
        let prefix = self
            .entry("engines", &key, async |dir| {
                self.conda_create(dir, std::slice::from_ref(&spec)).await
            })
            .await?;
        let packages = conda::packages(&prefix.dir);
        let name = spec.split('=').next();
        let own = packages.iter().find(|(package, _)| package.split('=').next() == name);
        engine.facts.source_digest = own.map(|(_, sum)| sum.clone()).unwrap_or_default();
        engine.facts.packages = packages.into_iter().map(|(package, _)| package).collect();
        (engine.facts.key, engine.prefix) = (Some(key), Some(prefix));
        Ok(())
    }

    async fn compiled(
        &self,
        plan: &Plan,
        source: &Source,
        toolchain: &Toolchain<'_>,
        engine: &mut Engine,
    ) -> Result<()> {
        let tree = self.identify(source).await?;
        let recipe = plan.fingerprint(&(&plan.lab.build, &plan.lab.tools, &toolchain.identity));
        let sums: Vec<_> = engine.facts.patches.iter().map(|patch| patch.sha256.clone()).collect();
        let content = digest::of_json(&(&tree.digest, &source.subdir, &sums));

        let mut staged = None;
        if let Some(tools) = &plan.lab.tools {
            let inputs = if tools.inputs.is_empty() {
                None
            } else {
                Some(self.tool_inputs(plan, source, &tree, &content, &mut staged).await?)
            };
            engine.tools =
                Some(self.tools(plan, tools, inputs.as_ref().map(|inputs| &*inputs.dir)).await?);
        }
        let tools = engine.tools.as_ref().map(|tools| tools.dir.clone());
        let key = digest::of_json(&(&recipe, &content, &tools));
        let prefix = self
            .entry("engines", &key, async |prefix| {
                let scratch = match staged {
                    Some(scratch) => scratch,
                    None => self.stage(plan, source, &tree, prefix).await?,
                };
                ensure!(
                    patch::digests(&plan.patches)? == engine.facts.patches,
                    "a patch changed while it was being applied\nhint: run again"
                );
                let patched = scratch.0.join("tree");
                match &plan.lab.build {
                    Some(build) => {
                        self.compile(
                            plan,
                            build,
                            toolchain,
                            &recipe,
                            Folders { patched, prefix, tools },
                        )
                        .await
                    }
                    None => Ok(std::fs::rename(patched, prefix)?),
                }
            })
            .await?;
        engine.facts.source_digest = tree.digest;
        engine.facts.toolchain = Some(toolchain.identity.clone());
        (engine.facts.key, engine.prefix) = (Some(key), Some(prefix));
        Ok(())
    }

    /// The parts of the patched source that the tools read. They are kept, so that a warm run finds
    /// its tools without unpacking the source.
    async fn tool_inputs(
        &self,
        plan: &Plan,
        source: &Source,
        tree: &Tree,
        content: &str,
        staged: &mut Option<cache::Scratch>,
    ) -> Result<cache::Entry> {
        let names = plan.lab.tools.as_ref().map_or(&[][..], |tools| &tools.inputs);
        self.entry("sources", &digest::of_json(&(content, names)), async |dir| {
            let patched = staged.insert(self.stage(plan, source, tree, dir).await?).0.join("tree");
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
    async fn stage(
        &self,
        plan: &Plan,
        source: &Source,
        tree: &Tree,
        entry_dir: &Path,
    ) -> Result<cache::Scratch> {
        let scratch = self.scratch(entry_dir)?;
        self.copy_tree(source, tree, &scratch.0.join("tree")).await?;
        self.apply_all(&plan.patches, &scratch.0.join("tree")).await?;
        Ok(scratch)
    }

    /// Shows that the plan's patches apply to a fresh tree, and builds nothing.
    pub async fn try_patches(&self, plan: &Plan, source: &Source) -> Result<()> {
        let tree = self.identify(source).await?;
        let dir = self.cache.join("sources").join("patch-trial");
        let _lock = self.lock(&dir).await?;
        self.stage(plan, source, &tree, &dir).await.map(drop)
    }

    async fn compile(
        &self,
        plan: &Plan,
        build: &Build,
        toolchain: &Toolchain<'_>,
        recipe: &str,
        folders: Folders<'_>,
    ) -> Result<()> {
        let workspace = self.workspace(&digest::of_json(&(recipe, &folders.tools))).await?;
        self.progress.activity("building");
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
            .with("jobs", super::jobs());
        let named = plan.paths_named_in(build);
        let mounts = folders.tools.iter().chain(&named).map(|path| Mount::read_only(path));
        let Build { path, env, run } = values.fill_all(build)?;
        let job = Job {
            commands: run,
            env,
            path,
            cwd: workspace.source.clone(),
            mounts: mounts
                .chain([
                    Mount::writable(&workspace.source),
                    Mount::writable(&workspace.build),
                    prefix,
                ])
                .collect(),
        };
        // A repository around the cache must not lend the engine its version number.
        let built =
            self.run_in(toolchain.shell, &job.with("GIT_CEILING_DIRECTORIES", &self.cache)).await;
        if !built.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
            workspace.release()?;
        }
        built.map(drop).context("the build failed")
    }
}

struct Folders<'a> {
    patched: PathBuf,
    prefix: &'a Path,
    tools: Option<PathBuf>,
}
