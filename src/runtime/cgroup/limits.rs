//! Writes limits, and reads back what the kernel made of them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use super::{Cgroup, Version};
use crate::scenario::{Limits, Percent, Size};

const PERIOD_MICROS: u64 = 100_000;
/// v1 spells "no limit" as a huge number.
const UNLIMITED: u64 = 1 << 60;

impl Cgroup {
    /// Returns the limits that are not in force afterwards, each with the reason.
    pub fn apply(&self, limits: &Limits) -> BTreeMap<String, String> {
        let mut refusals = BTreeMap::new();
        for (name, controller, file, value) in self.settings(limits) {
            let written =
                match self.dir(controller).map(|dir| dir.join(file)).filter(|path| path.exists()) {
                    Some(path) => fs::File::options()
                        .write(true)
                        .open(&path)
                        .and_then(|mut file| file.write_all(value.as_bytes()))
                        .map_err(|error| {
                            format!(
                                "writing {value} to {} failed: {error}; {}",
                                path.display(),
                                remedy(&error)
                            )
                        }),
                    None => Err(self.missing(name, controller)),
                };
            refusals.extend(written.err().map(|reason| (name.to_owned(), reason)));
        }
        let mut unenforced = self.unenforced(limits);
        for (name, reason) in &mut unenforced {
            refusals.remove(name).into_iter().for_each(|refusal| *reason = refusal);
        }
        unenforced
    }

    /// As (limit, controller, file, value), in the order that the kernel needs.
    fn settings(&self, limits: &Limits) -> Vec<(&'static str, &'static str, &'static str, String)> {
        let bytes = |size: Option<Size>| size.map(|size| size.0.to_string());
        let quota = limits.cpu_quota.map(|percent| u64::from(percent.0) * PERIOD_MICROS / 100);
        let mut settings = match self.version {
            Version::V1 => vec![
                ("memory_max", "memory", "memory.limit_in_bytes", bytes(limits.memory_max)),
                (
                    "swap_max",
                    "memory",
                    "memory.memsw.limit_in_bytes",
                    bytes(limits.memory_max.zip(limits.swap_max).map(|(a, b)| Size(a.0 + b.0))),
                ),
                ("cpu_quota", "cpu", "cpu.cfs_period_us", quota.map(|_| PERIOD_MICROS.to_string())),
                ("cpu_quota", "cpu", "cpu.cfs_quota_us", quota.map(|quota| quota.to_string())),
            ],
            Version::V2 => vec![
                ("memory_high", "memory", "memory.high", bytes(limits.memory_high)),
                ("memory_max", "memory", "memory.max", bytes(limits.memory_max)),
                ("swap_max", "memory", "memory.swap.max", bytes(limits.swap_max)),
                (
                    "cpu_quota",
                    "cpu",
                    "cpu.max",
                    quota.map(|quota| format!("{quota} {PERIOD_MICROS}")),
                ),
            ],
        };
        settings.push((
            "cpus",
            "cpuset",
            "cpuset.cpus",
            limits.cpus.as_ref().map(ToString::to_string),
        ));
        settings.push(("pids", "pids", "pids.max", limits.pids.map(|pids| pids.to_string())));
        settings
            .into_iter()
            .filter_map(|(name, controller, file, value)| Some((name, controller, file, value?)))
            .collect()
    }

    fn missing(&self, name: &str, controller: &str) -> String {
        match self.version {
            _ if name == "swap_max" && self.oom_kills().is_some() => {
                "the kernel doesn't account for swap; boot with swapaccount=1".into()
            }
            Version::V1 => {
                format!("the {controller} controller is not mounted, or not writable; run as root")
            }
            Version::V2 if !self.is_under_user_manager() => format!(
                "the {controller} controller is off here; run `echo +{controller} | sudo tee cgroup.subtree_control` \
                 in each cgroup above this one, and don't boot with cgroup_disable={controller}"
            ),
            Version::V2 => format!(
                "the {controller} controller is not delegated; run `sudo systemctl edit user@.service`, add \
                 `[Service]` and `Delegate=cpu cpuset memory pids`, and run `sudo systemctl restart user@$UID`, which ends a desktop session"
            ),
        }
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
            let reason = match (self.version, name.as_str()) {
                (Version::V1, "memory_high") => {
                    "cgroup v1 has no such limit; boot with systemd.unified_cgroup_hierarchy=1, or use memory_max".into()
                }
                (Version::V1, "swap_max") if wanted.memory_max.is_none() => "cgroup v1 limits swap only together with memory; set memory_max too".into(),
                _ => format!("the kernel reports {} in place of {value}; ask for what this host has", got.map_or("no limit", String::as_str)),
            };
            unenforced.insert(name, reason);
        }
        unenforced
    }
}

fn remedy(error: &std::io::Error) -> &'static str {
    if error.kind() == std::io::ErrorKind::PermissionDenied {
        "run as root, or with --runtime process"
    } else {
        "ask for no more than this host, or the cgroup around the tool, has"
    }
}
