//! One interface over cgroup v1 and v2.

mod home;
mod layout;
mod limits;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use reprolab_core::record::Usage;
use reprolab_core::scenario::{Cpus, Limits};

use super::kill::pids_below;
use super::lease::{Lease, Resource};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V1 = 1,
    V2 = 2,
}

#[derive(Clone, Debug)]
pub struct Cgroup {
    pub version: Version,
    /// By controller. On v2 they are all one folder.
    dirs: BTreeMap<&'static str, PathBuf>,
}

impl Cgroup {
    /// A new cgroup below this process's own, so that it stays inside any allocation.
    pub fn create(lease: &mut Lease, limits: &Limits) -> Result<Self> {
        let mut parent = Self::of_process("self").context("this kernel has no cgroups mounted")?;
        if parent.version == Version::V2 {
            let home = home::get(parent.dir("memory").unwrap_or(Path::new("")))?;
            parent.dirs.values_mut().for_each(|dir| dir.clone_from(&home));
        } else {
            // Joining these changes how the engine is scheduled, so it is done only when asked for.
            parent.dirs.retain(|controller, _| match *controller {
                "cpu" => limits.cpu_quota.is_some(),
                "cpuset" => limits.cpus.is_some(),
                _ => true,
            });
        }
        let mut cgroup = Self { version: parent.version, dirs: BTreeMap::new() };
        let mut refusal = None;
        for (controller, parent) in &parent.dirs {
            let dir = parent.join(&lease.id);
            if !dir.exists() {
                lease.add(Resource::Cgroup(dir.clone()))?;
                if let Err(error) = fs::create_dir(&dir) {
                    refusal = Some(anyhow!(
                        "can't make a cgroup in {}: {error}; run as root, or use --runtime docker",
                        parent.display()
                    ));
                    continue;
                }
            }
            if cgroup.version == Version::V1 && dir.join("cpuset.cpus").exists() {
                // A v1 cpuset starts empty, and takes no process until it is filled.
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    fs::write(dir.join(file), fs::read(parent.join(file))?)?;
                }
            }
            cgroup.dirs.insert(controller, dir);
        }
        match refusal {
            Some(refusal) if cgroup.dirs.is_empty() => Err(refusal),
            _ => Ok(cgroup),
        }
    }

    /// The cgroup that a process is in. `pid` is a number, or `self`.
    pub fn of_process(pid: &str) -> Option<Self> {
        layout::locate(
            &fs::read_to_string("/proc/self/mountinfo").ok()?,
            &fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?,
        )
    }

    pub fn dir(&self, controller: &str) -> Option<&Path> {
        self.dirs.get(controller).map(PathBuf::as_path)
    }

    /// The files that a process with one thread writes `0` to, to move itself in.
    pub fn open_join_files(&self) -> Result<Vec<File>> {
        // Moving a thread spares the wait for a kernel-wide lock that moving a process takes.
        let file = if self.version == Version::V1 { "tasks" } else { "cgroup.procs" };
        let dirs: std::collections::BTreeSet<_> = self.dirs.values().collect();
        let open = |dir: &PathBuf| {
            File::options()
                .write(true)
                .open(dir.join(file))
                .with_context(|| format!("can't join {}", dir.display()))
        };
        dirs.into_iter().map(open).collect()
    }

    pub fn pids(&self) -> Vec<i32> {
        self.dirs.values().next().map(|dir| pids_below(dir)).unwrap_or_default()
    }

    pub fn usage(&self) -> Usage {
        let ([current, peak], [anonymous, files, shared]) = match self.version {
            Version::V1 => (
                ["memory.usage_in_bytes", "memory.max_usage_in_bytes"],
                ["total_rss", "total_cache", "total_shmem"],
            ),
            Version::V2 => (["memory.current", "memory.peak"], ["anon", "file", "shmem"]),
        };
        // These come first, so that a cache that grows meanwhile never counts as the engine's own.
        let [memory, memory_peak] = [current, peak].map(|file| self.number("memory", file));
        let stat = self.read("memory", "memory.stat").unwrap_or_default();
        let [anonymous, files, shared] = [anonymous, files, shared].map(|name| field(&stat, name));
        let cpu = match self.version {
            Version::V1 => self.number("cpuacct", "cpuacct.usage").map(|nanos| nanos / 1000),
            Version::V2 => self.field("cpu", "cpu.stat", "usage_usec"),
        };
        let cache = files.map(|files| files.saturating_sub(shared.unwrap_or(0)));
        Usage { memory, anonymous, cache, memory_peak, cpu }
    }

    /// None if they can't be seen. On v2, cgroups-rs would always say 0.
    pub fn oom_kills(&self) -> Option<u64> {
        let file = if self.version == Version::V1 { "memory.oom_control" } else { "memory.events" };
        self.field("memory", file, "oom_kill")
    }

    fn read(&self, controller: &str, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.dir(controller)?.join(file)).ok()?.trim().to_owned())
    }

    fn number(&self, controller: &str, file: &str) -> Option<u64> {
        self.read(controller, file)?.parse().ok()
    }

    fn field(&self, controller: &str, file: &str, name: &str) -> Option<u64> {
        field(&self.read(controller, file)?, name)
    }
}

fn field(lines: &str, name: &str) -> Option<u64> {
    lines.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The CPUs that this process may run on.
pub fn allowed_cpus() -> Option<Cpus> {
    let ranges = procfs::process::Process::myself().ok()?.status().ok()?.cpus_allowed_list?;
    Some(Cpus(ranges.into_iter().flat_map(|(first, last)| first as u16..=last as u16).collect()))
}
