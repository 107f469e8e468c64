//! Facts about the machine.

use procfs::{CpuInfo, Current, Meminfo};
use serde::{Deserialize, Serialize};

const VECTOR_FLAGS: [&str; 7] = ["avx", "amx", "fma", "f16c", "asimd", "sve", "i8mm"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub os: String,
    pub kernel: String,
    pub arch: String,
    pub cpu: String,
    /// The vector extensions that engines choose kernels by.
    pub cpu_features: Vec<String>,
    pub cores: usize,
    pub memory: u64,
    pub swap: u64,
}

impl Host {
    /// In a pod, the host is the node.
    pub const NODE_VARIABLE: &str = "REPROLAB_POD_NODE";

    pub fn load() -> Option<f64> {
        let minute = f64::from(procfs::LoadAverage::current().ok()?.one);
        Some((minute * 100.0).round() / 100.0)
    }

    pub fn this() -> Self {
        let cpus = CpuInfo::current().ok();
        let of_cpu =
            |name| cpus.as_ref().and_then(|cpus| cpus.get_field(0, name)).unwrap_or_default();
        let flags =
            ["flags", "Features"].into_iter().flat_map(|name| of_cpu(name).split_whitespace());
        let is_vector = |flag: &&str| VECTOR_FLAGS.iter().any(|kind| flag.starts_with(kind));
        let memory = Meminfo::current().ok();
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let release = read("/etc/os-release");
        let os = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        Self {
            name: std::env::var(Self::NODE_VARIABLE)
                .unwrap_or_else(|_| read("/proc/sys/kernel/hostname").trim().into()),
            os: os.unwrap_or_default().trim_matches('"').into(),
            kernel: read("/proc/sys/kernel/osrelease").trim().into(),
            arch: std::env::consts::ARCH.into(),
            cpu: of_cpu("model name").into(),
            cpu_features: flags.filter(is_vector).map(str::to_owned).collect(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory: memory.as_ref().map_or(0, |memory| memory.mem_total),
            swap: memory.map_or(0, |memory| memory.swap_total),
        }
    }
}
