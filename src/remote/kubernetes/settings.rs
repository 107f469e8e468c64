//! What the command line says about a cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use reprolab_core::scenario::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Kubernetes {
    pub namespace: Namespace,
    /// In place of the lab's.
    pub image: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    /// By kind of device: the resource to ask for, in place of its profile's.
    pub resources: BTreeMap<String, String>,
    /// In place of the one that the device's profile names.
    pub runtime_class: Option<String>,
    /// A PersistentVolumeClaim.
    pub cache: Option<String>,
    /// A Secret whose keys are variables while fetching and building.
    pub secret: Option<String>,
    /// How long a pod may wait for a node.
    pub wait: Time,
    pub deadline: Time,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Namespace {
    pub context: String,
    pub name: String,
}

impl FromStr for Namespace {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        // The name of a context may hold slashes, as those of EKS do.
        match text.rsplit_once('/') {
            Some((context, name)) if !context.is_empty() && name.chars().all(fits) => {
                Ok(Self { context: context.into(), name: name.into() })
            }
            _ => Err(
                "write it like k8s://CONTEXT/NAMESPACE; `kubectl config get-contexts` lists them",
            ),
        }
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.context, self.name)
    }
}

/// As a pod's spec has it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    /// Empty for every effect.
    effect: String,
}

impl FromStr for Toleration {
    type Err = &'static str;

    /// As `kubectl taint` spells a taint.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (taint, effect) = text.split_once(':').unwrap_or((text, ""));
        let (key, operator, value) = match taint.split_once('=') {
            Some((key, value)) => (key, "Equal", value),
            None => (taint, "Exists", ""),
        };
        if key.is_empty() || !["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect)
        {
            return Err("write it like KEY, KEY=VALUE or KEY=VALUE:NoSchedule");
        }
        let [key, operator, value, effect] = [key, operator, value, effect].map(String::from);
        Ok(Self { key, operator, value, effect })
    }
}
