//! What the host has. Limits are tried for real, in an empty sandbox of each runtime.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::process::{Command, Stdio};

use anyhow::Result;
use reprolab_core::error::LabError;
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::scenario::Cpus;
use reprolab_core::scenario::device::{Need, Profile};
use reprolab_core::scenario::library::LibraryKind;
use reprolab_core::scenario::{Limits, Percent, RuntimeKind, Size};
use reprolab_core::util::{files, text};
use reprolab_engine::runtime::cgroup::Cgroup;
use reprolab_engine::runtime::cgroup::allowed_cpus;
use reprolab_engine::runtime::devices::Pool;
use reprolab_engine::runtime::docker::{BASE_IMAGE, Daemon, DockerRuntime};
use reprolab_engine::runtime::{Pod, Preferences, ProcessRuntime, Runtime, Spec};
use serde::Serialize;
use serde_json::json;

use super::subject;

#[derive(Serialize)]
pub struct HostCheck {
    pub name: String,
    pub ok: bool,
    pub detail: String,
    pub remedy: Option<String>,
}

impl HostCheck {
    fn new(name: impl Into<String>, found: Result<String, LabError>) -> Self {
        let (detail, remedy) = match found {
            Ok(detail) => (detail, None),
            Err(lack) => (lack.problem, Some(lack.remedy)),
        };
        Self { name: name.into(), ok: remedy.is_none(), detail, remedy }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Compiler,
    Python,
    Pip,
    Git,
}

impl Program {
    /// With its name, the command that prints its version, and Debian's package.
    const ALL: [(Self, &str, &[&str], &str); 4] = [
        (Self::Compiler, "c++", &["c++", "--version"], "g++"),
        (Self::Python, "python3", &["python3", "--version"], "python3"),
        (Self::Pip, "pip", &["python3", "-m", "pip", "--version"], "python3-pip"),
        (Self::Git, "git", &["git", "--version"], "git"),
    ];
}

pub struct Docker {
    pub daemon: Daemon,
    /// The OCI runtimes that it knows.
    pub runtimes: Vec<String>,
    /// The base image's name.
    pub base: Result<String, LabError>,
}

/// The limits that a runtime can't enforce, by name.
type Unenforced = BTreeMap<String, LabError>;

pub struct Survey {
    pub cache: Result<String, LabError>,
    pub programs: Vec<(Program, &'static str, Result<String, LabError>)>,
    pub docker: Result<Docker, LabError>,
    /// Docker is left out if there is no image to try it with.
    pub limits: Vec<(RuntimeKind, Unenforced)>,
}

impl Survey {
    pub async fn take(preferences: &Preferences, progress: &Progress) -> Result<Self> {
        let base = preferences.base_image.as_deref().unwrap_or(BASE_IMAGE);
        let mut docker = progress.unless_stopped(async { Ok(docker(base).await) }).await?;
        let (cache, mut limits) = (cache(), Vec::new());
        if cache.is_ok() {
            limits.push((RuntimeKind::Process, try_limits(&ProcessRuntime::Confined).await?));
        }
        if let Some(docker) =
            docker.as_mut().ok().filter(|docker| docker.base.is_ok() && cache.is_ok())
        {
            let plan =
                subject::plan_of(json!({"api": "openai", "serve": ["true"], "image": base}))?;
            let runtime = DockerRuntime::open(&plan, None, false, progress).await?;
            match try_limits(&runtime).await {
                Ok(unenforced) => limits.push((RuntimeKind::Docker, unenforced)),
                Err(error) => {
                    docker.base = Err(LabError::new(
                        format!("no container with limits starts from {base}: {error:#}"),
                        "see what `docker info` warns of, or use --runtime process",
                    ))
                }
            }
        }
        if progress.cancel.is_cancelled() {
            return Err(Interrupted.into());
        }
        let programs = Program::ALL.map(|(program, name, command, package)| {
            (program, name, version(name, command, package))
        });
        Ok(Self { cache, programs: programs.into(), docker, limits })
    }

    pub fn findings(&self) -> Vec<HostCheck> {
        let mut findings = vec![HostCheck::new("cache", self.cache.clone())];
        findings.extend(
            self.programs.iter().map(|(_, name, found)| HostCheck::new(*name, found.clone())),
        );
        let docker = self.docker.as_ref().map_err(LabError::clone);
        findings.push(match Pod::this() {
            // A pod needs no container engine, and what it lacks is fixed in its image.
            Some(pod) => HostCheck::new("pod's image", Ok(pod.image.clone())),
            None => HostCheck::new("docker", docker.map(|docker| docker.daemon.title())),
        });
        findings.extend(
            self.docker.iter().map(|docker| HostCheck::new("base image", docker.base.clone())),
        );
        let cgroups = Cgroup::of_process("self").map(|own| format!("v{}", own.version as u8));
        let unmounted =
            LabError::new("none is mounted", "run `sudo mount -t cgroup2 none /sys/fs/cgroup`");
        findings.push(HostCheck::new("cgroups", cgroups.ok_or(unmounted)));
        for (runtime, unenforced) in &self.limits {
            let title = format!("limits ({runtime})");
            let names = every_limit().entries().into_iter().map(|(name, _)| name);
            let enforced: Vec<_> = names.filter(|name| !unenforced.contains_key(name)).collect();
            if !enforced.is_empty() {
                findings.push(HostCheck::new(&title, Ok(enforced.join(", "))));
            }
            let refused: Vec<_> = unenforced.iter().collect();
            for alike in refused.chunk_by(|a, b| a.1 == b.1) {
                let names: Vec<_> = alike.iter().map(|(name, _)| name.as_str()).collect();
                let LabError { problem, remedy } = alike[0].1;
                let lack = LabError::new(format!("{}: {problem}", names.join(", ")), remedy);
                findings.push(HostCheck::new(&title, Err(lack)));
            }
        }
        let here = std::env::current_dir().unwrap_or_default();
        for kind in LibraryKind::Devices.names(&here) {
            let profile = Profile::named(&kind, &here).map_err(|error| {
                LabError::new(
                    format!("its profile can't be read: {}", error.message),
                    "fix it in labs/devices",
                )
            });
            match profile
                .and_then(|profile| Pool::of(&Need { kind: kind.clone(), count: 1, profile }))
            {
                Ok(pool) => findings.extend(pool.devices.iter().map(|device| {
                    HostCheck::new(&kind, Ok(format!("{device} ({})", device.driver())))
                })),
                Err(lack) => findings.push(HostCheck::new(&kind, Err(lack))),
            }
        }
        findings
    }
}

fn cache() -> Result<String, LabError> {
    let dir = files::cache_dir();
    let written = std::fs::create_dir_all(&dir).and_then(|()| tempfile::tempfile_in(&dir));
    let elsewhere = "run `export REPROLAB_CACHE=DIR`, with a folder of yours that has room";
    written.map_err(|error| {
        LabError::new(format!("can't write to {}: {error}", dir.display()), elsewhere)
    })?;
    let free = nix::sys::statvfs::statvfs(&dir).map(|disk| {
        format!(", {} free", text::bytes(disk.blocks_available() * disk.fragment_size()))
    });
    Ok(format!("{}{}", dir.display(), free.unwrap_or_default()))
}

fn version(name: &str, command: &[&str], package: &str) -> Result<String, LabError> {
    let output = Command::new(command[0]).args(&command[1..]).stdin(Stdio::null()).output();
    let output = output.ok().filter(|output| output.status.success()).ok_or_else(|| {
        let remedy = format!("run `sudo apt install {package}`, or the like for this system");
        LabError::new(format!("{name} is not installed"), remedy)
    })?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let line = printed.lines().next().unwrap_or_default();
    Ok(line.split_once(" from ").map_or(line, |(version, _)| version).to_owned())
}

async fn docker(base: &str) -> Result<Docker, LabError> {
    let daemon = Daemon::connect().await.map_err(|error| {
        let problem = error.to_string();
        let is_denied = |cause: &(dyn std::error::Error + 'static)| {
            cause
                .downcast_ref::<std::io::Error>()
                .is_some_and(|it| it.kind() == std::io::ErrorKind::PermissionDenied)
        };
        match error.downcast_ref::<LabError>() {
            Some(known) => known.clone(),
            None if error.chain().any(is_denied) => LabError::new(
                format!("{problem}: permission denied"),
                "run `sudo usermod -aG docker $USER`, and log in again",
            ),
            None if which::which("dockerd").is_ok() => {
                LabError::new(problem, "run `sudo systemctl start docker`, or set DOCKER_HOST")
            }
            None if which::which("podman").is_ok() => {
                LabError::new(problem, "run `systemctl --user start podman.socket`")
            }
            None => LabError::new(problem, "run `sudo apt install docker.io`, or set DOCKER_HOST"),
        }
    })?;
    let runtimes = daemon.api.info().await.ok().and_then(|info| info.runtimes).unwrap_or_default();
    let base = match daemon.find_image(base).await {
        Ok(Some(_)) => Ok(base.to_owned()),
        _ if base == BASE_IMAGE => Err(LabError::new(
            format!("{} has no {base}, so `auto` runs engines as processes", daemon.name),
            "run `just setup`; the first run with --runtime docker makes it too",
        )),
        _ => Err(LabError::new(
            format!("{} has no {base} yet", daemon.name),
            format!("run `{} pull {base}`", daemon.name.to_lowercase()),
        )),
    };
    Ok(Docker { daemon, runtimes: runtimes.into_keys().collect(), base })
}

/// Values that any host can grant.
fn every_limit() -> Limits {
    Limits {
        memory_high: Some(Size(64 << 20)),
        memory_max: Some(Size(128 << 20)),
        swap_max: Some(Size(16 << 20)),
        cpu_quota: Some(Percent(50)),
        cpus: allowed_cpus().map(|all| Cpus(all.0.into_iter().take(1).collect())),
        pids: NonZeroU32::new(64),
    }
}

async fn try_limits(runtime: &dyn Runtime) -> Result<Unenforced> {
    let sandbox = runtime.sandbox(&Spec { limits: every_limit(), ..Spec::default() }).await?;
    let reasons = sandbox.unenforced().clone();
    sandbox.destroy().await?;
    // Each reason ends with its remedy.
    let lack = |reason: String| match reason.rsplit_once("; ") {
        Some((problem, remedy)) => LabError::new(problem, remedy),
        None => LabError::new(reason, "--allow-unenforced-limits goes on without it"),
    };
    Ok(reasons.into_iter().map(|(name, reason)| (name, lack(reason))).collect())
}
