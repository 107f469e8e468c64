//! Where `--on` points.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use reprolab_core::scenario::Time;
use serde::{Deserialize, Serialize};

use super::kubernetes::{self, Namespace};
use super::ssh::{Host, Login};
use super::transport::{Transport, Wanted};
use super::{Kubernetes, Slurm, Ssh};

/// A host, a partition, a partition behind a login host, or a namespace.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Target {
    pub ssh: Option<Ssh>,
    pub slurm: Option<Slurm>,
    pub kubernetes: Option<Kubernetes>,
    /// What to upload in place of the running binary.
    pub binary: Option<PathBuf>,
    pub lost_after: Time,
}

impl Target {
    /// Whether a scheduler finds the host, and waits for its devices.
    pub fn is_scheduled(&self) -> bool {
        self.slurm.is_some() || self.kubernetes.is_some()
    }

    /// Whether each variant has a place of its own. Otherwise a scenario's variants share one.
    pub fn spreads_variants(&self) -> bool {
        self.kubernetes.is_some()
    }

    pub(super) fn transport<'a>(&'a self, wanted: &Wanted<'a>) -> Result<Box<dyn Transport + 'a>> {
        let login = self.ssh.as_ref().map(|ssh| Login { ssh, patience: self.lost_after.0 });
        Ok(match (&self.kubernetes, &self.slurm, login) {
            (Some(cluster), ..) => {
                Box::new(kubernetes::Job::new(cluster, wanted, self.lost_after)?)
            }
            (None, Some(slurm), login) => Box::new(slurm.job(wanted, login, self.lost_after)),
            (None, None, Some(login)) => Box::new(login),
            (None, None, None) => anyhow::bail!("the run names no target"),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.kubernetes, &self.ssh, &self.slurm) {
            (Some(cluster), ..) => write!(out, "k8s://{}", cluster.namespace),
            (_, Some(ssh), Some(slurm)) => write!(out, "slurm://{}/{}", ssh.host, slurm.partition),
            (_, Some(ssh), None) => write!(out, "ssh://{}", ssh.host),
            (_, None, Some(slurm)) => write!(out, "slurm://{}", slurm.partition),
            (_, None, None) => out.write_str("local"),
        }
    }
}

/// The value of `--on`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    pub host: Option<Host>,
    pub partition: Option<String>,
    pub namespace: Option<Namespace>,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, partition) = match text.trim_end_matches('/').split_once("://") {
            None if text == "local" => (None, None),
            Some(("ssh", host)) => (Some(host), None),
            Some(("slurm", rest)) => match rest.split_once('/') {
                Some((host, partition)) => (Some(host), Some(partition)),
                None => (None, Some(rest)),
            },
            Some(("k8s", rest)) => {
                return Ok(Self { namespace: Some(rest.parse()?), ..Self::default() });
            }
            _ => {
                return Err(
                    "write it like ssh://HOST, slurm://PARTITION or k8s://CONTEXT/NAMESPACE",
                );
            }
        };
        let fits = |c: char| c.is_ascii_alphanumeric() || "-_.,".contains(c);
        if partition.is_some_and(|name| !name.chars().all(fits)) {
            return Err("write it like slurm://PARTITION or slurm://LOGIN-HOST/PARTITION");
        }
        Ok(Self {
            host: host.map(str::parse).transpose()?,
            partition: partition.map(str::to_owned),
            namespace: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_keep_their_parts() {
        for (text, host, partition) in [
            ("local", None, None),
            ("ssh://lab_1/", Some("lab_1"), None),
            ("ssh://me@corp@lab:2222", Some("me@corp@lab:2222"), None),
            ("ssh://[::1]:22", Some("[::1]:22"), None),
            ("slurm://a,b", None, Some("a,b")),
            ("slurm://me@login/gaudi", Some("me@login"), Some("gaudi")),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!(address.host.map(|host| host.to_string()).as_deref(), host);
            assert_eq!(address.partition.as_deref(), partition);
        }
    }

    #[test]
    fn what_is_no_address_is_refused() {
        let hosts = ["", "-v", "a b", "a;b", "a/b", "a:0", "a:x", "me:word@a", "@a", "[::1"];
        let others = ["lab", "http://lab", "slurm://", "slurm:///a", "slurm://a/b/c"];
        let hosts = hosts.map(|host| format!("ssh://{host}"));
        for text in hosts.iter().map(String::as_str).chain(others) {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_context_may_hold_slashes_and_a_namespace_is_needed() {
        let address: Address = "k8s://arn:aws:eks:eu:1:cluster/prod/tests".parse().unwrap();
        let Namespace { context, name } = address.namespace.unwrap();
        assert_eq!((&*context, &*name), ("arn:aws:eks:eu:1:cluster/prod", "tests"));
        for text in ["k8s://", "k8s://prod", "k8s://prod/", "k8s:///tests", "k8s://prod/Tests"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
