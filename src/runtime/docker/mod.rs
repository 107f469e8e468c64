//! The Docker runtime, for engines from 20.10 up.
//!
//! A sandbox is one container that idles, and engines and probes are executed in it. So its cgroup
//! outlives a crash, its limits are read back before anything runs, and probes share its scope.

mod container;
mod exec;
mod images;
mod layer;
mod overlay;
pub mod prune;
pub mod request;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::RemoveContainerOptionsBuilder;

use super::{Runtime, Sandbox, Spec};
use crate::progress::Progress;
use crate::scenario::Plan;

pub use images::BASE_IMAGE;

/// Where a built engine lies in its image.
pub const PREFIX: &str = "/opt/engine";
/// On every image and container that the tool makes.
pub const LABEL: &str = "reprolab";

#[derive(Clone)]
pub struct Daemon {
    pub api: Docker,
    pub version: String,
    rootless: bool,
}

fn docker_host() -> Option<String> {
    std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty())
}

async fn dial(host: Option<&str>) -> Result<Docker> {
    let host = host.unwrap_or("unix:///var/run/docker.sock");
    let dial = async {
        let api = Docker::connect_with_host(host)?.with_timeout(Duration::from_secs(600));
        anyhow::Ok(tokio::time::timeout(Duration::from_secs(20), api.negotiate_version()).await??)
    };
    dial.await.with_context(|| format!("no Docker engine answers at {host}"))
}

impl Daemon {
    pub async fn connect() -> Result<Self> {
        let api = dial(docker_host().as_deref()).await?;
        let info = api.info().await.context("the Docker engine doesn't answer")?;
        let version = info.server_version.unwrap_or_default();
        ensure!(
            api.client_version().minor_version >= 41,
            "Docker {version} is too old\nhint: upgrade to 20.10 or later"
        );
        let rootless =
            info.security_options.iter().flatten().any(|option| option.contains("rootless"));
        Ok(Self { api, version, rootless })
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
        let prebuilt = plan.source.as_ref().and_then(|source| source.image.as_deref());
        let image = daemon
            .foundation(prebuilt, plan.lab.image.as_ref(), base, may_make_base, progress)
            .await?;
        // What a build writes must belong to the user. A vendor's image expects its own user.
        let as_caller = plan.source.is_some() && prebuilt.is_none() && !daemon.rootless;
        let user =
            as_caller.then(|| format!("{}:{}", nix::unistd::getuid(), nix::unistd::getgid()));
        Ok(Self { daemon, image, user })
    }

    pub fn version(&self) -> &str {
        &self.daemon.version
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

fn has_status(error: &Error, status: u16) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code, .. } if *status_code == status)
}

pub async fn remove_container(host: Option<&str>, name: &str) -> Result<()> {
    let api = dial(host).await?;
    let remove = async || {
        api.remove_container(
            name,
            Some(RemoveContainerOptionsBuilder::new().force(true).v(true).build()),
        )
        .await
    };
    let mut removed = remove().await;
    for _ in 0..100 {
        // Its removal is already under way.
        if !removed.as_ref().is_err_and(|error| has_status(error, 409)) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        removed = remove().await;
    }
    removed
        .or_else(|error| if has_status(&error, 404) { Ok(()) } else { Err(error) })
        .with_context(|| format!("can't remove the container {name}"))
}
