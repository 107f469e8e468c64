//! A container as a sandbox.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bollard::Docker;
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, DownloadFromContainerOptionsBuilder,
};
use futures_util::StreamExt;
use nix::sys::signal::Signal;
use reprolab_core::record::Output;
use reprolab_core::scenario::Limits;

use super::{DockerRuntime, docker_host, exec, request};
use crate::runtime::cgroup::Cgroup;
use crate::runtime::lease::{Lease, Resource};
use crate::runtime::{Child, Command, Sandbox, Spec};

pub struct Container {
    api: Docker,
    lease: Lease,
    cgroup: Option<Cgroup>,
    unenforced: BTreeMap<String, String>,
    /// As published: the engine's, and then the services'.
    ports: Vec<u16>,
    /// Mounted folders that the image's own user may fill with files that the caller can't remove.
    foreign_folders: Vec<String>,
}

impl Container {
    pub async fn create(runtime: &DockerRuntime, spec: &Spec) -> Result<Self> {
        let mut lease = Lease::new()?;
        lease.add(Resource::Container { name: lease.id.clone(), docker_host: docker_host() })?;
        let is_foreign =
            runtime.user.is_none() && !runtime.daemon.rootless && !nix::unistd::getuid().is_root();
        let writable = spec.mounts.iter().filter(|mount| mount.writable && is_foreign);
        let mut container = Self {
            api: runtime.daemon.api.clone(),
            lease,
            cgroup: None,
            unenforced: BTreeMap::new(),
            ports: vec![0; 1 + usize::from(spec.services)],
            foreign_folders: writable
                .map(|mount| mount.inside.to_string_lossy().into_owned())
                .collect(),
        };
        match container.start(runtime, spec).await {
            Ok(()) => Ok(container),
            Err(error) => {
                container.lease.release().await.ok();
                Err(error)
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.lease.id
    }

    async fn start(&mut self, runtime: &DockerRuntime, spec: &Spec) -> Result<()> {
        let engine = runtime.daemon.name;
        let options = CreateContainerOptionsBuilder::new().name(self.name()).build();
        let devices = runtime.daemon.device_requests(&spec.devices)?;
        let body = request::container(&runtime.image, runtime.user.as_deref(), spec, &devices);
        let id = self
            .api
            .create_container(Some(options), body)
            .await
            .with_context(|| format!("{engine} refused the container"))?
            .id;
        self.api.start_container(&id, None).await.with_context(|| {
            format!("{engine} can't start the container (its image needs `sh` and `sleep`)")
        })?;
        let found = self.api.inspect_container(&id, None).await?;
        if spec.serves {
            let ports =
                found.network_settings.and_then(|network| network.ports).unwrap_or_default();
            let published = |port: u16| {
                let bindings = ports.get(&format!("{port}/tcp"))?.as_ref()?;
                bindings.iter().find_map(|binding| binding.host_port.as_ref()?.parse().ok())
            };
            let all = (request::PORT..=request::PORT + spec.services).map(published);
            self.ports = all
                .collect::<Option<_>>()
                .with_context(|| format!("{engine} published no port"))?;
        }
        // With an engine on another machine or in a VM, that process id means something else here.
        let is_its_own = |cgroup: &Cgroup| {
            cgroup.dir("memory").is_some_and(|dir| dir.to_string_lossy().contains(&id))
        };
        self.cgroup = found
            .state
            .and_then(|state| state.pid)
            .and_then(|pid| Cgroup::of_process(&pid.to_string()))
            .filter(is_its_own);
        self.unenforced = match &self.cgroup {
            Some(cgroup) => {
                // Docker's API has neither memory.high, nor a limit on swap alone.
                let swap_max = spec.limits.swap_max.filter(|_| spec.limits.memory_max.is_none());
                let refused = cgroup.apply(&Limits {
                    memory_high: spec.limits.memory_high,
                    swap_max,
                    ..Limits::default()
                });
                cgroup.unenforced(&spec.limits).into_iter().chain(refused).collect()
            }
            None => {
                let reason = match runtime.daemon.rootless {
                    true => {
                        "a rootless engine gave the container no cgroup that can be seen from here; \
                         use a local one on cgroup v2 with systemd, or a Docker engine that runs \
                         as root"
                    }
                    false => {
                        "the container's cgroup can't be seen from here, so the limit can't be \
                         confirmed; use a local Docker engine, or --runtime process"
                    }
                };
                spec.limits
                    .entries()
                    .into_iter()
                    .map(|(name, _)| (name, reason.to_owned()))
                    .collect()
            }
        };
        Ok(())
    }

    async fn script(&self, script: &str, args: &[String]) -> Result<()> {
        exec::script(&self.api, self.name(), script, args).await
    }
}

#[async_trait(?Send)]
impl Sandbox for Container {
    fn cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref()
    }

    fn unenforced(&self) -> &BTreeMap<String, String> {
        &self.unenforced
    }

    fn address(&self) -> (&'static str, u16) {
        ("0.0.0.0", request::PORT)
    }

    fn published_port(&self) -> u16 {
        self.ports[0]
    }

    fn service_ports(&self) -> Vec<(u16, u16)> {
        (request::PORT..).zip(self.ports.clone()).skip(1).collect()
    }

    /// Docker holds the port for as long as the container lives.
    fn port_is_foreign(&self) -> bool {
        false
    }

    async fn spawn(&self, command: &Command, output: Arc<dyn Output>) -> Result<Child> {
        exec::spawn(&self.api, self.name(), command, output).await
    }

    fn pid_on_host(&self, child: &Child) -> Option<i32> {
        let inside =
            |pid: i32| procfs::process::Process::new(pid).ok()?.status().ok()?.nspid?.pop();
        self.cgroup.as_ref()?.pids().into_iter().find(|pid| inside(*pid) == Some(child.pid))
    }

    /// Docker makes the copy, so that it doesn't count as the container's memory.
    async fn readable(&self, path: &Path) -> Result<Box<dyn AsRef<Path> + Send>> {
        let options =
            DownloadFromContainerOptionsBuilder::new().path(&path.to_string_lossy()).build();
        let mut chunks = self.api.download_from_container(self.name(), Some(options));
        let (mut archive, mut copy) = (tempfile::tempfile()?, tempfile::NamedTempFile::new()?);
        while let Some(chunk) = chunks.next().await {
            archive.write_all(&chunk?)?;
        }
        archive.rewind()?;
        let mut archive = tar::Archive::new(archive);
        std::io::copy(&mut archive.entries()?.next().context("no such file")??, &mut copy)?;
        Ok(Box::new(copy))
    }

    async fn signal(&self, child: &Child, signal: Signal) -> Result<()> {
        let args = [(signal as i32).to_string(), child.pid.to_string()];
        self.script(r#"kill "-$1" "-$2" || kill "-$1" "$2""#, &args).await
    }

    async fn confirm(&self) -> Result<()> {
        exec::confirm_running(&self.api, self.name()).await
    }

    async fn kill_all(&self) -> Result<()> {
        // Process 1, and the `sleep` that it starts anew.
        const IDLERS: usize = 2;
        for _ in 0..300 {
            self.script("kill -9 -1", &[]).await?;
            for _ in 0..20 {
                if self.cgroup.as_ref().is_none_or(|cgroup| cgroup.pids().len() <= IDLERS) {
                    return Ok(());
                }
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        }
        bail!("processes in the container {} survive SIGKILL", self.name())
    }

    async fn destroy(self: Box<Self>) -> Result<()> {
        if !self.foreign_folders.is_empty() {
            self.script(r#"kill -9 -1; chmod -R a+rwX "$@""#, &self.foreign_folders).await.ok();
        }
        self.lease.release().await
    }
}
