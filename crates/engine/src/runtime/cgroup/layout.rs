//! Where a process's cgroups are mounted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;
use procfs::{FromBufRead, ProcessCGroups};

use super::{Cgroup, Version};

const CONTROLLERS: [&str; 5] = ["memory", "cpu", "cpuacct", "cpuset", "pids"];

/// From the texts of /proc/self/mountinfo and /proc/PID/cgroup.
pub fn locate(mounts: &str, membership: &str) -> Option<Cgroup> {
    let mounts: Vec<MountInfo> = mounts.lines().flat_map(MountInfo::from_line).collect();
    let groups = ProcessCGroups::from_buf_read(membership.as_bytes()).ok()?;
    // The v2 tree has no controller to its name.
    let find = |controller: Option<&str>| -> Option<PathBuf> {
        let group = groups.0.iter().find(|group| match controller {
            Some(name) => group.controllers.iter().any(|own| own == name),
            None => group.hierarchy == 0,
        })?;
        let holds_it = |mount: &&MountInfo| match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2",
        };
        // In a container, only a part of the tree may be mounted.
        mounts.iter().filter(holds_it).find_map(|mount| {
            Some(mount.mount_point.join(Path::new(&group.pathname).strip_prefix(&mount.root).ok()?))
        })
    };
    let v1: BTreeMap<_, _> =
        CONTROLLERS.iter().filter_map(|name| Some((*name, find(Some(name))?))).collect();
    // A hybrid host has a v2 tree too, but without controllers.
    if v1.contains_key("memory") {
        return Some(Cgroup { version: Version::V1, dirs: v1 });
    }
    let dir = find(None)?;
    Some(Cgroup {
        version: Version::V2,
        dirs: CONTROLLERS.iter().map(|name| (*name, dir.clone())).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_host_uses_v1_with_shared_and_partial_mounts() {
        let mounts = "1 0 0:1 / /cg/unified rw - cgroup2 cgroup2 rw\n\
                  2 0 0:2 / /cg/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n\
                  3 0 0:3 /box /cg/memory rw - cgroup cgroup rw,memory\n";
        let found = locate(mounts, "4:memory:/box/job\n2:cpu,cpuacct:/a\n0::/b\n").unwrap();
        assert_eq!(found.version, Version::V1);
        assert_eq!(found.dir("memory"), Some(Path::new("/cg/memory/job")));
        assert_eq!(found.dir("cpuacct"), Some(Path::new("/cg/cpu,cpuacct/a")));
        assert_eq!(found.dir("pids"), None);
    }

    #[test]
    fn a_unified_host_has_one_folder() {
        let found =
            locate("1 0 0:1 / /cg rw - cgroup2 none rw,nsdelegate\n", "0::/user.slice/a:b.scope\n")
                .unwrap();
        assert_eq!(found.version, Version::V2);
        assert_eq!(found.dir("pids"), Some(Path::new("/cg/user.slice/a:b.scope")));
    }
}
