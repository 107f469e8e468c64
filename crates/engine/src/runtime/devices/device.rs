//! One device, and what its profile makes of its facts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{fmt, fs};

use regex::{Captures, Regex};
use reprolab_core::scenario::device::Need;

#[derive(Clone, Debug)]
pub struct Device {
    pub need: Arc<Need>,
    /// What is locked: its PCI function's folder in sysfs.
    pub dir: PathBuf,
    /// The first is the one that computes.
    pub nodes: Vec<PathBuf>,
    pub facts: BTreeMap<String, String>,
}

impl Device {
    pub fn fact(&self, name: &str) -> Option<&str> {
        self.facts.get(name).map(String::as_str)
    }

    /// None if the device lacks a fact that `template` names.
    pub fn fill(&self, template: &str) -> Option<String> {
        static FACT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{(\w+)\}").expect("valid"));
        let has_all = FACT.captures_iter(template).all(|found| self.fact(&found[1]).is_some());
        let value = |found: &Captures| self.facts[&found[1]].clone();
        has_all.then(|| FACT.replace_all(template, value).into_owned())
    }

    pub fn read_facts(&mut self) {
        for (name, source) in &self.need.profile.facts {
            let Some(text) = self.read(&source.file) else { continue };
            let value = source.capture.as_ref().map_or(Some(&*text), |it| it.capture(&text));
            self.facts.extend(value.map(|value| (name.clone(), value.trim().to_owned())));
        }
    }

    fn read(&self, template: &str) -> Option<String> {
        read(&root().join(self.fill(template)?))
    }

    pub fn driver(&self) -> String {
        let name = self.fact("driver").unwrap_or("unknown");
        match self.fact("driver_version") {
            Some(version) => format!("{name} {version}"),
            // A driver that is part of the kernel has no version.
            None => {
                let kernel = read(Path::new("/proc/sys/kernel/osrelease")).unwrap_or_default();
                format!("{name} of Linux {kernel}")
            }
        }
    }

    /// In bytes, when its facts were last read.
    pub fn memory_used(&self) -> Option<u64> {
        let number = |name| self.fact(name)?.split(' ').next()?.parse::<u64>().ok();
        number("memory_bytes").or(number("memory_mib").map(|mib| mib.saturating_mul(1 << 20)))
    }

    /// Whether a program that takes no lock has it.
    pub fn is_in_use(&self) -> bool {
        let limit = self.need.profile.busy_above;
        self.memory_used().zip(limit).is_some_and(|(used, limit)| used > limit.0)
    }

    /// Its status just now unless that is ready, and whether it will pass by itself.
    fn trouble(&self) -> Option<(String, bool)> {
        let rule = self.need.profile.status.as_ref()?;
        let status = self.read(&rule.file)?.to_lowercase();
        let is_passing = rule.passing.0.is_match(&status);
        (!rule.ready.0.is_match(&status)).then_some((status, is_passing))
    }

    pub fn is_resetting(&self) -> bool {
        self.trouble().is_some_and(|(_, is_passing)| is_passing)
    }

    pub fn fault(&self) -> Option<String> {
        self.trouble().filter(|(_, is_passing)| !is_passing).map(|(status, _)| status)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [name, address] = ["name", "address"].map(|it| self.fact(it).unwrap_or_default());
        write!(out, "{name} at {address}, {}", file_name(&self.nodes[0]))?;
        self.fact("module").iter().try_for_each(|module| write!(out, ", module {module}"))
    }
}

/// The folder that holds `sys`, `proc` and `dev`.
pub fn root() -> PathBuf {
    let chosen = std::env::var_os("REPROLAB_DEVICE_ROOT").filter(|root| !root.is_empty());
    chosen.and_then(|root| std::path::absolute(root).ok()).unwrap_or_else(|| "/".into())
}

/// Whether one of these globs matches a file below the root.
pub fn host_has_any(globs: &[String]) -> bool {
    let root = glob::Pattern::escape(root().to_string_lossy().trim_end_matches('/'));
    let matches = |pattern| glob::glob(&format!("{root}/{pattern}")).into_iter().flatten();
    globs.iter().flat_map(matches).any(|found| found.is_ok())
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}
