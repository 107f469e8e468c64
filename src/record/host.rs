//! Facts about the machine.

use std::fs;

use serde::{Deserialize, Serialize};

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
    pub fn this() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (cpu, memory) = (read("/proc/cpuinfo"), read("/proc/meminfo"));
        let kibibytes =
            |name| field(&memory, name, ':').trim_end_matches(" kB").parse().unwrap_or(0u64) * 1024;
        let vector = |flag: &&str| {
            ["avx", "amx", "fma", "f16c", "asimd", "sve", "i8mm"]
                .iter()
                .any(|kind| flag.starts_with(kind))
        };
        let flags = [field(&cpu, "flags", ':'), field(&cpu, "Features", ':')].join(" ");
        Self {
            name: read("/proc/sys/kernel/hostname").trim().into(),
            os: field(&read("/etc/os-release"), "PRETTY_NAME", '=').trim_matches('"').into(),
            kernel: read("/proc/sys/kernel/osrelease").trim().into(),
            arch: std::env::consts::ARCH.into(),
            cpu: field(&cpu, "model name", ':').into(),
            cpu_features: flags.split_whitespace().filter(vector).map(str::to_owned).collect(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory: kibibytes("MemTotal"),
            swap: kibibytes("SwapTotal"),
        }
    }
}

fn field<'a>(text: &'a str, name: &str, separator: char) -> &'a str {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    pairs.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
}
