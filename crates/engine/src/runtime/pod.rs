//! The pod that this process runs in, if `--on k8s://` made one for it.
//!
//! There the cluster has set the limits and the image, and cgroups can only be read. So an engine
//! is a process in the container's own cgroup.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use reprolab_core::scenario::Limits;

use super::cgroup::Cgroup;

pub struct Pod {
    pub image: String,
    /// As the node knows it: a digest.
    pub image_id: String,
}

impl Pod {
    pub const IMAGE_VARIABLE: &str = "REPROLAB_POD_IMAGE";
    pub const IMAGE_ID_VARIABLE: &str = "REPROLAB_POD_IMAGE_ID";
    pub const HAS_NO_SUCH_LIMIT: &str = "a pod's spec has only memory_max and cpu_quota";

    pub fn this() -> Option<&'static Self> {
        static THIS: LazyLock<Option<Pod>> = LazyLock::new(|| {
            let [image, id] = [Pod::IMAGE_VARIABLE, Pod::IMAGE_ID_VARIABLE].map(std::env::var);
            Some(Pod { image: image.ok()?, image_id: id.ok()? })
        });
        THIS.as_ref()
    }

    /// `swap_max` is not among them: most nodes give a pod no swap, which shows only there.
    pub fn never_enforces(limit: &str) -> bool {
        ["memory_high", "cpus", "pids"].contains(&limit)
    }

    /// The limits that the kernel doesn't report for this container, each with the reason.
    pub fn unenforced(cgroup: Option<&Cgroup>, wanted: &Limits) -> BTreeMap<String, String> {
        let not_reported = cgroup.map(|cgroup| cgroup.unenforced(wanted));
        let reason = |name: &str| match &not_reported {
            _ if Self::never_enforces(name) => Some(Self::HAS_NO_SUCH_LIMIT),
            Some(all) if !all.contains_key(name) => None,
            _ if name == "swap_max" => Some(Self::HAS_NO_SUCH_LIMIT),
            _ => Some("the pod's cgroup doesn't show it"),
        };
        let names = wanted.entries().into_iter().map(|(name, _)| name);
        names.filter_map(|name| Some((name.clone(), reason(&name)?.to_owned()))).collect()
    }
}
