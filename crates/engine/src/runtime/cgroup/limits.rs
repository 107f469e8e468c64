//! Writes limits through cgroups-rs, and reads back what the kernel made of them.
//!
//! The reading is done by hand: cgroups-rs gives 0 for a file that it can't read, and on v2 it
//! opens v1's file for the effective CPUs.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;

use cgroups_rs::fs::MaxValue;
use cgroups_rs::fs::cpu::CpuController;
use cgroups_rs::fs::cpuset::CpuSetController;
use cgroups_rs::fs::memory::{MemController, SetMemory};
use cgroups_rs::fs::pid::PidController;
use reprolab_core::scenario::{Limits, Percent, Size};

use super::{Cgroup, Version};

const PERIOD_MICROS: u64 = 100_000;
/// v1 spells "no limit" as a huge number.
const UNLIMITED: u64 = 1 << 60;

const NOT_DELEGATED: &str = "is not delegated; run `sudo systemctl edit user@.service`, add \
    `[Service]` and `Delegate=cpu cpuset memory pids`, and run `sudo systemctl restart user@$UID`, \
    which ends a desktop session";
const V1_HAS_NO_HIGH: &str = "cgroup v1 has no such limit; boot with \
    systemd.unified_cgroup_hierarchy=1, or use memory_max";
const V1_SWAP_ALONE: &str = "cgroup v1 limits swap only together with memory; set memory_max too";

/// One limit, in the kernel's units.
enum Setting {
    MemoryHigh(i64),
    MemoryMax(i64),
    /// On v1, of memory and swap together.
    SwapMax(i64),
    CpuQuota(i64),
    Cpus(String),
    Pids(i64),
}

impl Setting {
    /// The limit's name, its controller, and the file that must be there for it.
    fn place(&self, version: Version) -> [&'static str; 3] {
        let file = |v1, v2| if version == Version::V1 { v1 } else { v2 };
        match self {
            Self::MemoryHigh(_) => ["memory_high", "memory", "memory.high"],
            Self::MemoryMax(_) => {
                ["memory_max", "memory", file("memory.limit_in_bytes", "memory.max")]
            }
            Self::SwapMax(_) => {
                ["swap_max", "memory", file("memory.memsw.limit_in_bytes", "memory.swap.max")]
            }
            Self::CpuQuota(_) => ["cpu_quota", "cpu", file("cpu.cfs_quota_us", "cpu.max")],
            Self::Cpus(_) => ["cpus", "cpuset", "cpuset.cpus"],
            Self::Pids(_) => ["pids", "pids", "pids.max"],
        }
    }

    fn write(&self, dir: PathBuf, version: Version) -> cgroups_rs::fs::error::Result<()> {
        let (root, v2) = (dir.clone(), version == Version::V2);
        match self {
            Self::MemoryHigh(bytes) => {
                let high = Some(MaxValue::Value(*bytes));
                MemController::new(dir, root, v2)
                    .set_mem(SetMemory { high, ..SetMemory::default() })
            }
            Self::MemoryMax(bytes) => MemController::new(dir, root, v2).set_limit(*bytes),
            Self::SwapMax(bytes) => MemController::new(dir, root, v2).set_memswap_limit(*bytes),
            Self::CpuQuota(micros) => CpuController::new(dir, root, v2)
                .set_cfs_quota_and_period(Some(*micros), Some(PERIOD_MICROS)),
            Self::Cpus(list) => CpuSetController::new(dir, root, v2).set_cpus(list),
            Self::Pids(count) => {
                PidController::new(dir, root, v2).set_pid_max(MaxValue::Value(*count))
            }
        }
    }
}

impl Cgroup {
    /// Returns the limits that are not in force afterwards, each with the reason.
    pub fn apply(&self, limits: &Limits) -> BTreeMap<String, String> {
        let mut refusals = BTreeMap::new();
        for setting in self.settings(limits) {
            let [name, controller, file] = setting.place(self.version);
            let Some(dir) = self.dir(controller).filter(|dir| dir.join(file).exists()) else {
                refusals.insert(name, self.missing(name, controller));
                continue;
            };
            if let Err(error) = setting.write(dir.to_owned(), self.version) {
                let cause = error.source().unwrap_or(&error);
                let path = dir.join(file);
                refusals.insert(
                    name,
                    format!("writing to {} failed: {cause}; {}", path.display(), remedy(cause)),
                );
            }
        }
        let mut unenforced = self.unenforced(limits);
        for (name, reason) in &mut unenforced {
            if let Some(refusal) = refusals.remove(name.as_str()) {
                *reason = refusal;
            }
        }
        unenforced
    }

    /// In the order that the kernel needs.
    fn settings(&self, limits: &Limits) -> impl Iterator<Item = Setting> {
        let bytes = |size: Option<Size>| size.map(|size| size.0 as i64);
        let (memory, swap) = (bytes(limits.memory_max), bytes(limits.swap_max));
        let is_v2 = self.version == Version::V2;
        let settings = [
            bytes(limits.memory_high).filter(|_| is_v2).map(Setting::MemoryHigh),
            memory.map(Setting::MemoryMax),
            if is_v2 { swap } else { memory.zip(swap).map(|(a, b)| a + b) }.map(Setting::SwapMax),
            limits
                .cpu_quota
                .map(|it| Setting::CpuQuota(i64::from(it.0) * PERIOD_MICROS as i64 / 100)),
            limits.cpus.as_ref().map(|cpus| Setting::Cpus(cpus.to_string())),
            limits.pids.map(|pids| Setting::Pids(pids.get().into())),
        ];
        settings.into_iter().flatten()
    }

    fn missing(&self, name: &str, controller: &str) -> String {
        if name == "swap_max" && self.oom_kills().is_some() {
            return "the kernel doesn't account for swap; boot with swapaccount=1".into();
        }
        let problem = match self.version {
            Version::V1 => "is not mounted, or not writable; run as root".into(),
            Version::V2 if self.is_under_user_manager() => NOT_DELEGATED.into(),
            Version::V2 => format!(
                "is off here; run `echo +{controller} | sudo tee cgroup.subtree_control` in each \
                 cgroup above this one, and don't boot with cgroup_disable={controller}"
            ),
        };
        format!("the {controller} controller {problem}")
    }

    fn is_under_user_manager(&self) -> bool {
        self.dir("memory").is_some_and(|dir| dir.to_string_lossy().contains("/user@"))
    }

    /// The limits that the kernel reports.
    pub fn limits(&self) -> Limits {
        let size = |file| self.number("memory", file).filter(|bytes| *bytes < UNLIMITED).map(Size);
        let percent = |quota: Option<u64>, period: Option<u64>| {
            Some(Percent((quota? * 100).checked_div(period?)? as u32))
        };
        let cpus = |file| self.read("cpuset", file)?.parse().ok();
        let pids = self.read("pids", "pids.max").and_then(|pids| pids.parse().ok());
        match self.version {
            Version::V1 => Limits {
                memory_high: None,
                memory_max: size("memory.limit_in_bytes"),
                swap_max: size("memory.memsw.limit_in_bytes")
                    .zip(size("memory.limit_in_bytes"))
                    .map(|(both, memory)| Size(both.0.saturating_sub(memory.0))),
                cpu_quota: percent(
                    self.number("cpu", "cpu.cfs_quota_us"),
                    self.number("cpu", "cpu.cfs_period_us"),
                ),
                cpus: cpus("cpuset.effective_cpus"),
                pids,
            },
            Version::V2 => {
                let max = self.read("cpu", "cpu.max").unwrap_or_default();
                let mut numbers = max.split(' ').map(|number| number.parse().ok());
                Limits {
                    memory_high: size("memory.high"),
                    memory_max: size("memory.max"),
                    swap_max: size("memory.swap.max"),
                    cpu_quota: percent(numbers.next().flatten(), numbers.next().flatten()),
                    cpus: cpus("cpuset.cpus.effective"),
                    pids,
                }
            }
        }
    }

    /// The limits of `wanted` that the kernel doesn't report, each with the reason.
    pub fn unenforced(&self, wanted: &Limits) -> BTreeMap<String, String> {
        let actual: BTreeMap<_, _> = self.limits().entries().into_iter().collect();
        let mut unenforced = BTreeMap::new();
        for (name, value) in wanted.entries() {
            let got = actual.get(&name);
            // The kernel rounds sizes down to whole pages.
            let sizes = got
                .and_then(|got| got.parse::<Size>().ok())
                .zip(value.parse::<Size>().ok())
                .filter(|_| name.contains("_max") || name == "memory_high");
            if got == Some(&value)
                || sizes.is_some_and(|(got, wanted)| got.0.abs_diff(wanted.0) < 1 << 16)
            {
                continue;
            }
            let got = got.map_or("no limit", String::as_str);
            let reason = match (self.version, name.as_str()) {
                (Version::V1, "memory_high") => V1_HAS_NO_HIGH.into(),
                (Version::V1, "swap_max") if wanted.memory_max.is_none() => V1_SWAP_ALONE.into(),
                _ => format!(
                    "the kernel reports {got} in place of {value}; ask for what this \
                    host has"
                ),
            };
            unenforced.insert(name, reason);
        }
        unenforced
    }
}

fn remedy(cause: &(dyn Error + 'static)) -> &'static str {
    let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    if kind == Some(std::io::ErrorKind::PermissionDenied) {
        "run as root, or with --runtime process"
    } else {
        "ask for no more than this host, or the cgroup around the tool, has"
    }
}
