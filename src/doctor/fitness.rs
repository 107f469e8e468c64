//! Whether the host has what one lab or scenario needs.

use anyhow::Result;
use reprolab_core::error::LabError;
use reprolab_core::scenario::RuntimeKind::{self, Docker, Process};
use reprolab_core::scenario::Source;
use reprolab_core::scenario::{Image, Plan, Tools};
use reprolab_engine::runtime::Preferences;
use reprolab_engine::runtime::devices::{Access, Pool, host_has_any};
use serde::Serialize;

use super::subject::Subject;
use super::survey::{Program, Survey};

#[derive(Default, Serialize)]
pub struct Fitness {
    pub name: String,
    pub ready: bool,
    /// Those that a run would use.
    pub runtimes: Vec<RuntimeKind>,
    /// Images that the first run pulls.
    pub pulls: Vec<String>,
    pub lacks: Vec<LabError>,
}

pub async fn assess(
    subject: &Subject,
    survey: &Survey,
    preferences: &Preferences,
) -> Result<Fitness> {
    let mut fitness = Fitness { name: subject.name.clone(), ..Fitness::default() };
    if let Err(error) = &subject.plans {
        let problem = error.lines().next().unwrap_or_default();
        let remedy = format!("`reprolab doctor {}` shows the place", subject.name);
        fitness.lacks.push(LabError::new(format!("the lab can't be read: {problem}"), remedy));
    }
    for plan in subject.plans.iter().flatten() {
        let runtime = runtime_for(plan, survey, preferences);
        add(&mut fitness.runtimes, runtime.clone().ok());
        add(&mut fitness.lacks, runtime.clone().err());
        let Ok(runtime) = runtime else { continue };
        for pool in plan.needs().iter().map(Pool::of) {
            let lacks = pool
                .map_or_else(|lack| vec![lack], |pool| for_devices(&pool, plan, runtime, survey));
            add(&mut fitness.lacks, lacks);
        }
        add(&mut fitness.lacks, survey.cache.clone().err());
        add(&mut fitness.lacks, for_programs(plan, runtime, survey));
        add(&mut fitness.lacks, for_limits(plan, runtime, survey));
        match (&survey.docker, image_of(plan)) {
            _ if runtime == Process => {}
            (Err(lack), _) => add(&mut fitness.lacks, [lack.clone()]),
            (Ok(docker), Some(image)) if docker.daemon.find_image(image).await?.is_none() => {
                add(&mut fitness.pulls, [image.to_owned()])
            }
            (Ok(_), Some(_)) => {}
            (Ok(docker), None) => add(&mut fitness.lacks, docker.base.clone().err()),
        }
    }
    fitness.ready = fitness.lacks.is_empty();
    Ok(fitness)
}

fn add<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// The image that the plan names in place of the base image.
fn image_of(plan: &Plan) -> Option<&str> {
    let of_lab = plan.lab.image.as_ref().and_then(|image| match image {
        Image::Named(name) => Some(name.as_str()),
        Image::Derived(derived) => derived.from.as_deref(),
    });
    plan.engine_image().or(of_lab)
}

/// What `runtime::choose` would choose, if every pull succeeds.
fn runtime_for(
    plan: &Plan,
    survey: &Survey,
    preferences: &Preferences,
) -> Result<RuntimeKind, LabError> {
    let required = match (&plan.source, &plan.lab.runtimes[..]) {
        (None, _) if plan.lab.image.is_none() => return Ok(Process),
        (None | Some(Source::Image(_)), _) => Some(Docker),
        (_, [only]) => Some(*only),
        _ => None,
    };
    let has_image = |docker: &super::survey::Docker| {
        (docker.base.is_ok() || image_of(plan).is_some()) && docker.daemon.can_set(&plan.limits)
    };
    match (required, preferences.runtime) {
        (Some(kind), Some(asked)) if kind != asked => Err(LabError::new(
            format!("it needs the {kind} runtime"),
            format!("use --runtime {kind}"),
        )),
        (Some(kind), _) | (_, Some(kind)) => Ok(kind),
        _ if survey.docker.as_ref().is_ok_and(has_image) => Ok(Docker),
        _ => Ok(Process),
    }
}

fn for_programs(plan: &Plan, runtime: RuntimeKind, survey: &Survey) -> Vec<LabError> {
    let is_built = plan.source.is_some() && !plan.is_prebuilt();
    let converters =
        plan.model.iter().chain(plan.models.values()).filter_map(|it| it.convert.as_ref());
    let tools: Vec<&Tools> = (plan.lab.tools.iter().filter(|_| is_built))
        .chain(&plan.tools)
        .chain(converters.filter_map(|convert| convert.tools.as_ref()))
        .collect();
    // conda packages are installed by a library from pip.
    let uses_conda =
        plan.conda_spec().is_some() || tools.iter().any(|tools| !tools.conda.is_empty());
    let uses_pip = matches!(plan.source, Some(Source::Pypi { .. }))
        || tools.iter().any(|tools| !tools.pip.is_empty())
        || uses_conda;
    let is_needed = |program| match program {
        Program::Compiler => is_built && plan.lab.build.is_some() && runtime == Process,
        Program::Python => {
            uses_pip || (is_built && plan.patches.iter().any(|patch| patch.is_dir()))
        }
        Program::Pip => uses_pip,
        Program::Git => {
            matches!(plan.source, Some(Source::Git { .. }))
                || plan.patches.iter().any(|patch| !patch.is_dir())
        }
    };
    let needed = survey.programs.iter().filter(|(program, ..)| is_needed(*program));
    needed.filter_map(|(.., found)| found.clone().err()).collect()
}

fn for_limits(plan: &Plan, runtime: RuntimeKind, survey: &Survey) -> Vec<LabError> {
    let Some((_, unenforced)) = survey.limits.iter().find(|(kind, _)| *kind == runtime) else {
        return Vec::new();
    };
    let lack = |(name, _): (String, String)| {
        let LabError { problem, remedy } = unenforced.get(&name)?;
        Some(LabError::new(format!("the limit {name} can't be enforced: {problem}"), remedy))
    };
    plan.limits.entries().into_iter().filter_map(lack).collect()
}

/// What it takes, besides the devices themselves, to use them in that runtime.
fn for_devices(pool: &Pool, plan: &Plan, runtime: RuntimeKind, survey: &Survey) -> Vec<LabError> {
    let profile = &pool.need.profile;
    let required =
        if runtime == Process { &profile.process.requires } else { &profile.docker.requires };
    let unmet = required.iter().filter(|it| !host_has_any(&it.any_of));
    let mut lacks: Vec<_> = unmet.map(|it| LabError::new(&it.problem, &it.remedy)).collect();
    if runtime == Process {
        lacks.extend(Access::to(&pool.devices, runtime).require_permission().err());
        let is_chosen = profile.inherit.iter().any(|name| std::env::var_os(name).is_some());
        let several =
            profile.process.if_several.iter().filter(|_| pool.devices.len() > 1 && !is_chosen);
        let remedy = "use --runtime docker, which hands over one; REPROLAB_DEVICES says which";
        lacks.extend(several.map(|problem| LabError::new(problem, remedy)));
    } else if let Ok(docker) = &survey.docker {
        let absent = profile.docker.runtime.iter().filter(|it| !docker.runtimes.contains(&it.name));
        lacks.extend(
            absent.map(|it| {
                LabError::new(format!("Docker has no runtime `{}`", it.name), &it.remedy)
            }),
        );
        lacks.extend(docker.daemon.device_requests(&Access::to(&pool.devices, runtime)).err());
        lacks.extend(release_mismatch(pool, plan));
    }
    lacks
}

/// An image that has a release in its name is made for the driver of that release.
fn release_mismatch(pool: &Pool, plan: &Plan) -> Option<LabError> {
    let profile = &pool.need.profile;
    let release = profile.docker.image_release.as_ref()?.capture(image_of(plan)?)?;
    let driver = pool.devices[0].fact("driver_version")?.split('-').next()?;
    (release != driver).then(|| {
        LabError::new(
            format!(
                "the image is of {} release {release}, and the driver of {driver}",
                profile.title
            ),
            format!("name an image of release {driver}, as with --set image=…"),
        )
    })
}
