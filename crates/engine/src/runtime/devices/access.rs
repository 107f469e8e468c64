//! What an engine is given so that it reaches its devices.
//!
//! It follows llama.cpp's `docs/backend/OPENVINO.md`, Intel's Gaudi pages "Docker Installation" and
//! "Multiple Dockers Each with a Single Workload", the sources of `habana-container-runtime` and of
//! Docker's device drivers, and the kernel's `sysfs-driver-habanalabs`. A container gets single
//! nodes in place of all of `/dev/dri` or `/dev/accel`, and never the host's network.

use indexmap::IndexSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, Gid, Group};
use reprolab_core::error::LabError;
use reprolab_core::scenario::{Env, RuntimeKind};

use super::Device;
use super::device::host_has_any;

/// What an engine needs in order to reach its devices.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub nodes: Vec<PathBuf>,
    pub groups: Vec<u32>,
    pub docker_runtime: Option<String>,
    /// For each kind that needs one, the ways to ask for it, the best first.
    pub requests: Vec<Vec<Request>>,
    pub capabilities: Vec<String>,
    pub host_ipc: bool,
    pub env: Env,
}

/// Devices that one of Docker's drivers hands over, with their libraries.
#[derive(Clone, Debug)]
pub struct Request {
    pub driver: String,
    pub ids: Vec<String>,
    pub capabilities: Vec<String>,
    /// Whether the host has what this driver needs.
    pub fits: bool,
}

impl Access {
    pub fn to(devices: &[Device], runtime: RuntimeKind) -> Self {
        let nodes: IndexSet<_> = devices.iter().flat_map(|device| device.nodes.clone()).collect();
        // By number, since an image has its own names. Root's group would open far more than a
        // device.
        let groups: std::collections::BTreeSet<u32> =
            nodes.iter().filter_map(|node| group_of(node)).filter(|group| *group != 0).collect();
        let mut access = Self {
            nodes: nodes.into_iter().collect(),
            groups: groups.into_iter().collect(),
            ..Self::default()
        };
        for alike in devices.chunk_by(|a, b| a.need.kind == b.need.kind) {
            access.add(alike, runtime);
        }
        access
    }

    fn add(&mut self, alike: &[Device], runtime: RuntimeKind) {
        let profile = &alike[0].need.profile;
        let inherited = |name: &String| Some((name.clone(), std::env::var(name).ok()?));
        self.env.extend(profile.inherit.iter().filter_map(inherited));
        let as_process = profile.process.env.iter().filter(|_| runtime == RuntimeKind::Process);
        for (name, template) in profile.env.iter().chain(as_process) {
            let values: Option<IndexSet<_>> = alike.iter().map(|it| it.fill(template)).collect();
            self.env.extend(values.map(|all| (name.clone(), Vec::from_iter(all).join(","))));
        }
        let docker = &profile.docker;
        if let Some(runtime) = &docker.runtime {
            self.docker_runtime = Some(runtime.name.clone());
        }
        self.capabilities.extend(docker.capabilities.clone());
        self.host_ipc |= docker.host_ipc;
        let ways = docker.requests.iter().map(|request| Request {
            driver: request.driver.clone(),
            ids: alike.iter().filter_map(|it| it.fill(&request.id)).collect(),
            capabilities: request.capabilities.clone(),
            fits: host_has_any(&request.if_any),
        });
        let ways = Vec::from_iter(ways.filter(|request| !request.ids.is_empty()));
        self.requests.extend((!ways.is_empty()).then_some(ways));
    }

    /// Fails if a process of this user's can't open the nodes. An engine would fall back to the
    /// CPU.
    pub fn require_permission(&self) -> Result<(), LabError> {
        let closed = self.nodes.iter().find(|node| may_open(node).is_err());
        closed.map_or(Ok(()), |node| Err(lack_of_group(node)))
    }
}

/// The kernel asks the file's mode (EACCES), and then the device cgroup (EPERM).
pub fn may_open(node: &Path) -> nix::Result<()> {
    nix::unistd::access(node, AccessFlags::R_OK | AccessFlags::W_OK)
}

pub fn lack_of_group(node: &Path) -> LabError {
    let group = group_of(node).filter(|group| *group != 0).map(|id| {
        let named = Group::from_gid(Gid::from_raw(id)).ok().flatten();
        named.map_or(id.to_string(), |group| group.name)
    });
    let node = node.display();
    let remedy = match group {
        Some(group) => format!("run `sudo usermod -aG {group} $USER`, and log in again"),
        None => format!("run `sudo setfacl -m u:$USER:rw {node}`"),
    };
    LabError::new(format!("this user may not open {node}"), remedy)
}

fn group_of(node: &Path) -> Option<u32> {
    Some(node.metadata().ok()?.gid())
}
