//! Where `--on` points.

use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::ssh::{Host, Prompts};
use super::{Slurm, Ssh};
use crate::scenario::Time;

/// A host, a partition, or a partition behind a login host.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Target {
    pub ssh: Option<Ssh>,
    pub slurm: Option<Slurm>,
    /// What to upload in place of the running binary.
    pub binary: Option<PathBuf>,
    pub lost_after: Time,
}

impl Target {
    /// Runs `argv` on the target's host, which for a plain `slurm://` is this one.
    ///
    /// Ctrl-C doesn't reach the command: it must last until the far side has cleaned up.
    pub(super) fn command(&self, argv: &[String], prompts: Prompts) -> Command {
        if let Some(ssh) = &self.ssh {
            return ssh.command(argv, prompts, self.lost_after.0);
        }
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).process_group(0);
        for name in super::slurm::misleading_variables() {
            command.env_remove(name);
        }
        command
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.ssh, &self.slurm) {
            (Some(ssh), Some(slurm)) => write!(out, "slurm://{}/{}", ssh.host, slurm.partition),
            (Some(ssh), None) => write!(out, "ssh://{}", ssh.host),
            (None, Some(slurm)) => write!(out, "slurm://{}", slurm.partition),
            (None, None) => out.write_str("local"),
        }
    }
}

/// The value of `--on`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    pub host: Option<Host>,
    pub partition: Option<String>,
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
            _ => return Err("write it like ssh://HOST or slurm://PARTITION"),
        };
        let fits = |c: char| c.is_ascii_alphanumeric() || "-_.,".contains(c);
        if partition.is_some_and(|name| !name.chars().all(fits)) {
            return Err("write it like slurm://PARTITION or slurm://LOGIN-HOST/PARTITION");
        }
        Ok(Self {
            host: host.map(str::parse).transpose()?,
            partition: partition.map(str::to_owned),
        })
    }
}

#[cfg(test)]
#[path = "../../tests/unit/remote/target.rs"]
mod tests;
