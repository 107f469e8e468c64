//! Obtains all that a variant needs: its runtime, model, engine, tools and devices.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::record::{Entry, Host, Placement, Writer};
use reprolab_core::scenario::{Model, Plan, Values};
use reprolab_core::util::files;
use reprolab_engine::build::engine::{self, Engine, Toolchain};
use reprolab_engine::build::learner::Learner;
use reprolab_engine::build::{JobRunner, model, overlay, tools};
use reprolab_engine::engine::{Installation, Kind, StateFolders};
use reprolab_engine::runtime::docker::{self, DockerRuntime};
use reprolab_engine::runtime::{self, Job, Mount, Pod, ProcessRuntime, Runtime, Spec, devices};
use reprolab_search::model_key;

use super::Options;

/// Writes what was obtained to `record`. It shares the devices of `beside`, if it needs the same
/// kinds. The caller must release the installation's `state`.
pub async fn install(
    plan: &Plan,
    beside: Option<&Installation>,
    record: &Writer,
    options: &Options,
    progress: &Progress,
) -> Result<Rc<Installation>> {
    let jobs = JobRunner::new(&record.build_log, progress);
    let mut parts = Parts::default();
    if let Some(wanted) = &plan.tools {
        let entry = tools::obtain(&jobs, plan, wanted, None).await?;
        parts.offer("probe_tools", &entry.dir);
        parts.held.push(Box::new(entry));
    }
    let kind = match &options.url {
        Some(url) => {
            parts.facts.push(Entry::Placed(Box::new(Placement {
                host: Host::this(),
                runtime: None,
                reason: "--url".into(),
                url: Some(url.to_string()),
                devices: Default::default(),
                load: Host::load(),
            })));
            Kind::External(url.clone())
        }
        None => {
            parts.add_engine(&jobs, plan, beside, options).await?;
            Kind::Managed
        }
    };
    parts.facts.iter().try_for_each(|fact| record.write(fact.clone()))?;
    Ok(Rc::new(Installation {
        has_quick_rounds: false,
        skips_rounds_after_crash: false,
        cpu_time: Rc::default(),
        plan: plan.clone(),
        kind,
        runtime: match parts.docker {
            Some(docker) => Rc::new(docker),
            None => Rc::new(ProcessRuntime::Confined),
        },
        spec: parts.spec,
        values: parts.values,
        allow_unenforced_limits: options.allow_unenforced_limits,
        facts: parts.facts,
        devices: parts.devices,
        learner: parts.learner,
        prefix: parts.prefix,
        line_watch: None,
        _held: Rc::new(parts.held),
        state: Rc::new(StateFolders::new(plan)?),
    }))
}

/// An installation as it is put together.
#[derive(Default)]
struct Parts {
    docker: Option<DockerRuntime>,
    devices: Rc<devices::Claim>,
    learner: Option<Rc<Learner>>,
    prefix: Option<PathBuf>,
    spec: Spec,
    values: Values,
    facts: Vec<Entry>,
    held: Vec<Box<dyn std::any::Any>>,
}

impl Parts {
    /// Gives a template a path's value, and lets a container see that path.
    fn offer(&mut self, name: &str, path: &Path) {
        self.values.set(name, path);
        self.spec.mounts.push(Mount::read_only(path));
    }

    fn offer_model(&mut self, name: &str, model: &model::ModelFiles) {
        self.offer(name, &model.path);
        let linked = link_targets(&model.path);
        self.spec.mounts.extend(model.parts.iter().chain(&linked).map(|it| Mount::read_only(it)));
    }

    async fn add_engine(
        &mut self,
        jobs: &JobRunner,
        plan: &Plan,
        beside: Option<&Installation>,
        options: &Options,
    ) -> Result<()> {
        let choice = runtime::choose(
            plan,
            &options.preferences,
            options.allow_unenforced_limits,
            &jobs.progress,
        )
        .await?;
        jobs.progress.note(format!("runtime: {} ({})", choice.kind(), choice.reason));
        // Limits and the model first: a mistake in them should not cost a build.
        if plan.lab.build.is_some() && !plan.is_prebuilt() && !options.allow_unenforced_limits {
            try_limits(plan, runtime_of(choice.docker.as_ref())).await?;
        }
        let own = plan.model.iter().map(|model| (None, model));
        let all = own.chain(plan.models.iter().map(|(name, model)| (Some(name), model)));
        let (to_learn, ready): (Vec<_>, Vec<_>) =
            all.partition(|it| it.1.recipe_to_learn().is_some());
        let mut models = Vec::new();
        for (name, model) in ready {
            models.push((name, model::obtain(jobs, plan, model).await?));
        }
        let (engine, docker) = obtain_engine(jobs, plan, choice.docker.as_ref()).await?;
        self.learner = Learner::new(plan, &engine).map(Rc::new);
        self.prefix = engine.prefix.as_ref().map(|it| it.dir.clone());
        // A search makes its own as it needs them.
        let is_of_search =
            |name: Option<&String>| name.is_some_and(|it| it.starts_with(&model_key("")));
        for (name, model) in to_learn.into_iter().filter(|it| !is_of_search(it.0)) {
            models.push((name, self.learn_and_make(jobs, plan, model).await?));
        }
        let claim = match beside
            .filter(|it| it.plan.lab.needs.iter().any(|kind| plan.lab.needs.contains(kind)))
        {
            Some(other) => other.devices.clone(),
            None => Rc::new(devices::claim(&plan.needs(), choice.kind(), &jobs.progress).await?),
        };

        self.facts.push(Entry::Placed(Box::new(Placement {
            host: Host::this(),
            runtime: Some(choice.kind()),
            reason: choice.reason,
            url: None,
            devices: claim.facts.clone(),
            load: Host::load(),
        })));
        if plan.source.is_some() || engine.facts.image.is_some() {
            self.facts.push(Entry::Built(Box::new(engine.facts.clone())));
        }
        for (name, model) in models {
            let facts = model.facts.clone();
            self.facts.push(match name {
                Some(name) => Entry::OtherModel(name.clone(), facts),
                None => Entry::Model(facts),
            });
            self.offer_model(&name.map_or("model".into(), |it| format!("models.{it}")), &model);
            self.held.push(Box::new(model));
        }
        if let Some(tools) = &engine.tools {
            self.offer("tools", &tools.dir);
        }
        match &engine.prefix {
            Some(prefix) if docker.is_none() || plan.is_prebuilt() => {
                self.offer("prefix", &prefix.dir)
            }
            _ => self.values.set("prefix", docker::PREFIX),
        }
        let named = plan.paths_named_in(&plan.as_run());
        // Whole folders, since a script may read the files beside it; but never one like /tmp.
        let folders = plan.folders.iter().filter(|folder| {
            folder.components().count() > 2 && named.iter().any(|path| path.starts_with(folder))
        });
        self.spec.mounts.extend(folders.chain(&named).map(|path| Mount::read_only(path)));
        self.spec.limits = plan.limits.clone();
        self.spec.devices = claim.access.clone();
        self.spec.serves = plan.serves();
        self.spec.services = plan.services.len().try_into()?;
        self.spec.fixed_addresses = options.fixed_addresses;
        self.docker = docker;
        self.devices = claim;
        self.held.push(Box::new(engine));
        Ok(())
    }

    async fn learn_and_make(
        &self,
        jobs: &JobRunner,
        plan: &Plan,
        model: &Model,
    ) -> Result<model::ModelFiles> {
        let learner = self.learner.as_ref().context(LabError::new(
            "the model's recipe has no `tensors`, and this engine can't be asked for them",
            "`reprolab miniature` writes a whole recipe with another engine",
        ))?;
        let wanted = model.recipe.clone().unwrap_or_default();
        let recipe = Some(jobs.progress.unless_stopped(learner.complete(&wanted)).await?);
        let whole = Model { recipe: recipe.clone(), ..model.clone() };
        let mut made = model::obtain(jobs, plan, &whole).await?;
        made.facts.recipe = recipe;
        Ok(made)
    }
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

/// The files that links in a model's folder lead to, as in the Hugging Face cache.
fn link_targets(model: &Path) -> Vec<PathBuf> {
    let names = if model.is_dir() { files::list(model).unwrap_or_default() } else { Vec::new() };
    names
        .iter()
        .filter_map(|name| model.join(name).canonicalize().ok())
        .filter(|target| !target.starts_with(model))
        .collect()
}

/// The engine, and with Docker the runtime in the image that holds it.
async fn obtain_engine(
    jobs: &JobRunner,
    plan: &Plan,
    docker: Option<&DockerRuntime>,
) -> Result<(Engine, Option<DockerRuntime>)> {
    let progress = &jobs.progress;
    let identity = match docker {
        Some(docker) => docker.image.clone(),
        None if plan.lab.build.is_some() && !plan.is_prebuilt() => host_toolchain(jobs).await?,
        None => String::new(),
    };
    let toolchain = Toolchain {
        runtime: runtime_of(docker),
        identity,
        prefix: docker.map(|_| Path::new(docker::PREFIX)),
    };
    let mut engine = engine::obtain(jobs, plan, &toolchain).await?;
    if !engine.facts.cached {
        progress.note(format!(
            "{} {} in {:.1}s",
            if plan.is_prebuilt() { "installed" } else { "built" },
            engine.facts.source,
            engine.facts.seconds
        ));
    }
    if let Some(pod) = Pod::this() {
        if engine.prefix.is_none() && !plan.patches.is_empty() {
            overlay::patch_this_container(jobs, plan, &engine.facts.patches).await?;
        }
        note_image(&mut engine, &pod.image_id, &pod.image_id);
    }
    let Some(base) = docker else { return Ok((engine, None)) };
    let runtime = match &engine.prefix {
        Some(prefix) if !plan.is_prebuilt() => {
            progress
                .unless_stopped(base.with_engine(&prefix.dir, &prefix.digest(), progress))
                .await?
        }
        None if !plan.patches.is_empty() => overlay::patch_image(jobs, plan, base, None).await?,
        _ => base.clone(),
    };
    note_image(&mut engine, &base.image, &runtime.image);
    Ok((engine, Some(runtime)))
}

fn note_image(engine: &mut Engine, base: &str, ran_in: &str) {
    if engine.prefix.is_none() {
        engine.facts.source_digest = base.into();
    }
    engine.facts.image = Some(ran_in.into());
}

/// The compilers and C library that a build on this host would use.
async fn host_toolchain(jobs: &JobRunner) -> Result<String> {
    let script =
        "for tool in cc c++ ldd; do $tool --version 2>/dev/null | head -n 1; done; uname -m";
    Ok(jobs.run(&Job::of(["sh", "-c", script])).await?.replace('\n', "; "))
}
