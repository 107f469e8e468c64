//! What an engine is given so that it reaches its devices. docs/hosts.md names the sources.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, Gid, Group};

use super::Device;
use crate::error::LabError;
use crate::scenario::{Env, Need};

pub const GAUDI_RUNTIME: &str = "habana";
/// The container runtime reads this one, and Intel's images set it to `all`.
pub const GAUDI_INDEXES: &str = "HABANA_VISIBLE_DEVICES";
/// PyTorch reads this one.
pub const GAUDI_MODULES: &str = "HABANA_VISIBLE_MODULES";
/// How Slurm and users pick among Intel GPUs. The engine sees the same GPUs, so they keep their
/// meaning.
const GPU_SELECTORS: [&str; 3] =
    ["ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"];

/// What an engine needs in order to reach its devices.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub nodes: Vec<PathBuf>,
    pub groups: Vec<u32>,
    pub docker_runtime: Option<String>,
    pub capabilities: Vec<String>,
    pub host_ipc: bool,
    pub env: Env,
}

impl Access {
    pub fn to(devices: &[&Device]) -> Self {
        let nodes: Vec<_> = devices.iter().flat_map(|device| device.nodes.clone()).collect();
        // By number, since an image has its own names. Root's group would open far more than a
        // device.
        let groups: std::collections::BTreeSet<u32> =
            nodes.iter().filter_map(|node| group_of(node)).filter(|group| *group != 0).collect();
        let mut access = Self { nodes, groups: groups.into_iter().collect(), ..Self::default() };
        if devices.iter().any(|device| device.kind == Need::IntelGpu) {
            let inherited = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
            access.env.extend(GPU_SELECTORS.into_iter().filter_map(inherited));
        }
        let cards: Vec<_> = devices.iter().filter(|device| device.kind == Need::Gaudi).collect();
        if !cards.is_empty() {
            let list = |number: fn(&Device) -> Option<u32>| {
                let numbers = cards.iter().map(|card| Some(number(card)?.to_string()));
                Some(numbers.collect::<Option<Vec<_>>>()?.join(","))
            };
            let env = [
                (GAUDI_INDEXES, list(|card| Some(card.index))),
                (GAUDI_MODULES, list(|card| card.module)),
                ("OMPI_MCA_btl_vader_single_copy_mechanism", Some("none".into())),
            ];
            access
                .env
                .extend(env.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
            access.docker_runtime = Some(GAUDI_RUNTIME.into());
            access.capabilities.push("SYS_NICE".into());
            access.host_ipc = true;
        }
        access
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
