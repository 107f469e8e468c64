//! Whether the host has what one lab or scenario needs.

use anyhow::Result;
use serde::Serialize;

use super::subject::Subject;
use super::survey::{Program, Survey};
use crate::error::LabError;
use crate::runtime::Preferences;
use crate::runtime::devices::{self, Access, GAUDI_RUNTIME, Pool};
use crate::scenario::RuntimeKind::{self, Docker, Process};
use crate::scenario::Source;
use crate::scenario::{Image, Need, Plan, Tools};
use crate::util::files;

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
        for pool in devices::pools(&plan.lab.needs) {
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
    let has_image =
        |docker: &super::survey::Docker| docker.base.is_ok() || image_of(plan).is_some();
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
    let converter = plan.model.as_ref().and_then(|model| model.convert.as_ref());
    let tools: Vec<&Tools> = (plan.lab.tools.iter().filter(|_| is_built))
        .chain(&plan.tools)
        .chain(converter.and_then(|convert| convert.tools.as_ref()))
        .collect();
    // With no conda program, packages are installed by a library from pip.
    let has_conda =
        ["micromamba", "mamba", "conda"].iter().any(|name| files::which(name).is_some());
    let uses_conda =
        plan.conda_spec().is_some() || tools.iter().any(|tools| !tools.conda.is_empty());
    let uses_pip = matches!(plan.source, Some(Source::Pypi { .. }))
        || tools.iter().any(|tools| !tools.pip.is_empty())
        || (uses_conda && !has_conda);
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
    let mut lacks = Vec::new();
    if runtime == Process {
        lacks.extend(
            Access::to(&pool.devices.iter().collect::<Vec<_>>()).require_permission().err(),
        );
    }
    match (pool.kind, runtime, &survey.docker) {
        (Need::IntelGpu, Process, _) if !has_intel_opencl() => lacks.push(LabError::new(
            "Intel's OpenCL driver is not installed",
            "run `sudo apt install intel-opencl-icd`, or use --runtime docker",
        )),
        (Need::Gaudi, Docker, Ok(docker)) => {
            if !docker.runtimes.iter().any(|name| name == GAUDI_RUNTIME) {
                lacks.push(LabError::new(
                    format!("Docker has no runtime `{GAUDI_RUNTIME}`"),
                    r#"install habanalabs-container-runtime, add `"runtimes": {"habana": {"path": "/usr/bin/habana-container-runtime"}}` to /etc/docker/daemon.json, and run `sudo systemctl restart docker`"#,
                ));
            }
            lacks.extend(release_mismatch(pool, plan));
        }
        _ => {}
    }
    lacks
}

fn has_intel_opencl() -> bool {
    let mut drivers = std::fs::read_dir("/etc/OpenCL/vendors").into_iter().flatten().flatten();
    drivers.any(|driver| driver.file_name().to_string_lossy().starts_with("intel"))
}

/// Intel's images carry their release in their names, and are made for the driver of that release.
fn release_mismatch(pool: &Pool, plan: &Plan) -> Option<LabError> {
    let release = image_of(plan)?.split_once("gaudi-docker/")?.1.split('/').next()?;
    let driver = pool.devices[0].driver_version.as_deref()?.split('-').next()?;
    (release != driver).then(|| {
        LabError::new(
            format!("the image is of Gaudi release {release}, and the driver of {driver}"),
            format!("name an image of release {driver}, as with --set image=…"),
        )
    })
}
