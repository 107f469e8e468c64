//! Device profiles: how a kind of accelerator is found, and how an engine reaches it.
//!
//! `{fact}` in a text stands for a fact of one device. docs/reference/labs.md lists the facts.

use std::path::Path;

use indexmap::IndexMap;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::extends::{self, Family};
use super::library::{self, LibraryKind};
use super::yaml::Node;
use super::{Argv, Env, Size};
use crate::error::InputError;

/// Paths are relative to the root, and nodes to /dev.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub title: String,
    /// The folder that the kernel has for each device. It ends in `{index}` or `{address}`.
    pub entries: String,
    pub vendor: Option<String>,
    /// The start of its PCI class, by which one that lacks its driver is known.
    pub pci_class: Option<String>,
    pub get_driver: Option<String>,
    /// The first is the one that computes.
    pub nodes: Vec<String>,
    #[serde(default)]
    pub optional_nodes: Vec<String>,
    #[serde(default)]
    pub facts: IndexMap<String, FactFile>,
    pub query: Option<Query>,
    /// With more memory in use, another program has the device.
    pub busy_above: Option<Size>,
    pub status: Option<Status>,
    /// What an engine logs when it could not get the device.
    pub busy_log: Option<Pattern>,
    /// Variables that list the devices that a run may use, each with the facts that it may give.
    #[serde(default)]
    pub chosen_by: IndexMap<String, Vec<String>>,
    /// Variables by which the engine chooses. While one is set, it is given every device.
    #[serde(default)]
    pub inherit: Vec<String>,
    #[serde(default)]
    pub env: Env,
    /// Slurm's usual name for it.
    pub gres: Option<String>,
    /// What its device plugin calls it in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// The RuntimeClass that a pod needs for it, in a cluster that has one of that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_class: Option<String>,
    /// The fact that Slurm's lists of GPUs give.
    pub slurm_numbers: Option<String>,
    #[serde(default)]
    pub process: AsProcess,
    #[serde(default)]
    pub docker: InDocker,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct FactFile {
    pub file: String,
    pub capture: Option<Pattern>,
}

/// A vendor's program that prints a line of comma-separated facts for each device.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub run: Argv,
    pub columns: Vec<String>,
}

/// The patterns are matched against the file's text in lower case.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Status {
    pub file: String,
    pub ready: Pattern,
    /// Such a status is waited out. Any other is a fault.
    pub passing: Pattern,
    pub remedy: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct AsProcess {
    /// Nothing hides the other devices from a process, so a run holds them all.
    pub sees_all: bool,
    /// What goes wrong when it sees more than one.
    pub if_several: Option<String>,
    pub env: Env,
    pub requires: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct InDocker {
    pub runtime: Option<OciRuntime>,
    /// The first that fits the host is made.
    pub requests: Vec<DeviceRequest>,
    pub capabilities: Vec<String>,
    pub host_ipc: bool,
    pub requires: Vec<Requirement>,
    /// Captures, in an image's name, the release of the driver that it is made for.
    pub image_release: Option<Pattern>,
    /// Shell code for the `docker run` of a bundle's repro.sh.
    pub shell_flags: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct OciRuntime {
    pub name: String,
    pub remedy: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceRequest {
    /// Globs, of which one must match a file.
    pub if_any: Vec<String>,
    pub driver: String,
    pub id: String,
    #[serde(default)]
    pub capabilities: Vec<String>,
}

/// What `doctor` looks for.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub any_of: Vec<String>,
    pub problem: String,
    pub remedy: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(pub Regex);

impl Pattern {
    pub fn finds(pattern: &Option<Self>, text: &str) -> bool {
        pattern.as_ref().is_some_and(|it| it.0.is_match(text))
    }

    /// Its first group.
    pub fn capture<'a>(&self, text: &'a str) -> Option<&'a str> {
        Some(self.0.captures(text)?.get(1)?.as_str())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, regex::Error> {
        Regex::new(&text).map(Self)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().into()
    }
}

impl Profile {
    pub fn named(name: &str, from: &Path) -> Result<Self, InputError> {
        let kind = LibraryKind::Devices;
        Self::of(&extends::read(&kind.find(name, from)?, Family::Library(kind), &mut Vec::new())?)
    }

    pub fn shipped(name: &str) -> Option<Self> {
        Self::named(name, &library::embedded().ok()?).ok()
    }

    pub fn of(node: &Node) -> Result<Self, InputError> {
        let profile: Self = node.typed()?;
        if !["{index}", "{address}"].iter().any(|end| profile.entries.ends_with(end)) {
            return Err((node.near("entries"))
                .error("`entries` must end in {index} or {address}")
                .hint("write it like sys/class/drm/renderD{index}"));
        }
        if profile.nodes.is_empty() {
            return Err((node.near("nodes"))
                .error("a device needs a node")
                .hint("write it like [\"dri/renderD{index}\"]"));
        }
        Ok(profile)
    }
}

/// All that a lab needs of one kind.
#[derive(Clone, Debug)]
pub struct Need {
    pub kind: String,
    pub count: usize,
    pub profile: Profile,
}
