//! The Docker runtime, for Docker from 20.10 up, and for Podman through the same API.
//!
//! A sandbox is one container that idles, and engines and probes are executed in it. So its cgroup
//! outlives a crash, its limits are read back before anything runs, and probes share its scope.

pub(crate) mod claims;
mod container;
mod exec;
mod images;
mod layer;
mod modify;
mod request;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bollard::Docker;
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::{Limits, Plan};

use super::devices::{Access, Request};
use super::docker_api::{dial, docker_host, has_status};
use super::{Runtime, Sandbox, Spec};

pub use images::BASE_IMAGE;
pub use layer::OF_THE_BASE;

/// Where a built engine lies in its image.
pub const PREFIX: &str = "/opt/engine";
/// On every image and container that the tool makes.
pub const LABEL: &str = "reprolab";

#[derive(Clone)]
pub struct Daemon {
    pub api: Docker,
    /// Docker or Podman.
    pub name: &'static str,
    pub version: String,
    rootless: bool,
}

impl Daemon {
    pub async fn connect() -> Result<Self> {
        let api = dial(docker_host().as_deref()).await?;
        let info = api.info().await.context("the Docker engine doesn't answer")?;
        let version = info.server_version.unwrap_or_default();
        let parts = api.version().await.ok().and_then(|it| it.components).unwrap_or_default();
        let is_podman = parts.iter().any(|part| part.name.contains("Podman"));
        let (name, oldest) = if is_podman { ("Podman", "4") } else { ("Docker", "20.10") };
        ensure!(
            api.client_version().minor_version >= 41,
            LabError::new(
                format!("{name} {version} is too old"),
                format!("upgrade to {oldest} or later")
            )
        );
        let rootless =
            info.security_options.iter().flatten().any(|option| option.contains("rootless"));
        Ok(Self { api, name, version, rootless })
    }

    /// Such as `Podman 4.3.1`.
    pub fn title(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    /// For each kind of device that needs one, the request that this engine will honour.
    pub fn device_requests<'a>(&self, access: &'a Access) -> Result<Vec<&'a Request>, LabError> {
        let release =
            Vec::from_iter(self.version.split('.').map_while(|it| it.parse::<u32>().ok()));
        let choose = |ways: &'a Vec<Request>| match self.name {
            // Podman drops any other request without a word, and older releases drop them all.
            "Podman" => {
                ways.iter().find(|it| it.fits && it.driver == "cdi" && release >= vec![5, 4])
            }
            // Where none fits, Docker's refusal of the first says what is missing.
            _ => ways.iter().find(|it| it.fits).or(ways.first()),
        };
        access.requests.iter().map(choose).collect::<Option<_>>().ok_or_else(|| {
            LabError::new(
                format!("{} can't hand over the device", self.title()),
                "it takes Podman 5.4 or later, and a CDI file: for NVIDIA, run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`",
            )
        })
    }

    /// The limits that Docker's API lacks are written to a cgroup that the daemon's user owns.
    pub fn can_set(&self, limits: &Limits) -> bool {
        let is_swap_alone = limits.swap_max.is_some() && limits.memory_max.is_none();
        let are_in_api = limits.memory_high.is_none() && !is_swap_alone;
        are_in_api || self.rootless || nix::unistd::getuid().is_root()
    }
}

#[derive(Clone)]
pub struct DockerRuntime {
    daemon: Daemon,
    /// An id, so that a tag that moves in mid-run changes nothing.
    pub image: String,
    /// None for the image's own.
    user: Option<String>,
}

impl DockerRuntime {
    /// The runtime in the image that the plan builds on.
    pub async fn open(
        plan: &Plan,
        base: Option<&str>,
        may_make_base: bool,
        progress: &Progress,
    ) -> Result<Self> {
        let daemon = Daemon::connect().await?;
        let prebuilt = plan.engine_image();
        let image = daemon
            .foundation(prebuilt, plan.lab.image.as_ref(), base, may_make_base, progress)
            .await?;
        // What a build writes must belong to the user. A vendor's image expects its own user.
        let as_caller = plan.source.is_some() && prebuilt.is_none() && !daemon.rootless;
        let user =
            as_caller.then(|| format!("{}:{}", nix::unistd::getuid(), nix::unistd::getgid()));
        Ok(Self { daemon, image, user })
    }

    pub fn daemon(&self) -> &Daemon {
        &self.daemon
    }

    /// The runtime in an image that has the engine in `prefix` at [`PREFIX`].
    pub async fn with_engine(
        &self,
        prefix: &Path,
        digest: &str,
        progress: &Progress,
    ) -> Result<Self> {
        Ok(Self {
            image: self.daemon.engine_image(&self.image, prefix, digest, progress).await?,
            ..self.clone()
        })
    }
}

#[async_trait(?Send)]
impl Runtime for DockerRuntime {
    async fn sandbox(&self, spec: &Spec) -> Result<Box<dyn Sandbox>> {
        Ok(Box::new(container::Container::create(self, spec).await?))
    }
}
