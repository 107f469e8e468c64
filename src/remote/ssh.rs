//! The user's own OpenSSH. Keys, jump hosts and host-key checks are left to its configuration.

use std::fmt;
use std::num::NonZeroU16;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use nix::sys::signal::{SigHandler, Signal, signal};
use regex::Regex;
use reprolab_core::progress::Progress;
use reprolab_core::util::text::shell_line;
use serde::{Deserialize, Serialize};

use super::transport::{Stage, Transport};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Ssh {
    pub host: Host,
    pub config: Option<PathBuf>,
}

/// Whether ssh may ask for a password, or about a host key.
#[derive(Clone, Copy, PartialEq)]
pub enum Prompts {
    Allowed,
    Never,
}

pub struct Login<'a> {
    pub ssh: &'a Ssh,
    pub patience: Duration,
}

#[async_trait(?Send)]
impl Transport for Login<'_> {
    fn program(&self) -> (&'static str, &'static str) {
        ("ssh", "install OpenSSH's client")
    }

    async fn command(&self, _: Stage, argv: &[String], _: &Progress) -> Result<Command> {
        Ok(self.run(argv, Prompts::Allowed))
    }
}

impl Login<'_> {
    pub fn run(&self, argv: &[String], prompts: Prompts) -> Command {
        let Self { ssh: Ssh { host, config }, patience } = self;
        let mut command = Command::new("ssh");
        if let Some(config) = config {
            command.arg("-F").arg(config);
        }
        if let Some(user) = &host.user {
            command.args(["-l", user]);
        }
        if let Some(port) = host.port {
            command.args(["-p", &port.to_string()]);
        }
        if prompts == Prompts::Never {
            command.arg("-oBatchMode=yes");
        }
        // The keep-alive covers the upload of the binary, before the link has beats of its own.
        command
            .args(["-T", "-oRemoteCommand=none", "-oServerAliveCountMax=3"])
            .arg(format!("-oServerAliveInterval={}", patience.as_secs().max(1)))
            .args(["--", &host.name, &format!("exec {}", shell_line(argv))]);
        // It stays in the terminal's process group, where it can prompt, so it must ignore Ctrl-C.
        // SAFETY: between fork and exec, this makes one system call, and installs no handler.
        unsafe {
            command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigIgn).map(drop)?));
        }
        command
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Host {
    user: Option<String>,
    name: String,
    port: Option<NonZeroU16>,
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:(\w[\w.@-]*)@)?(?:(\w[\w.+-]*)|\[([\w:.%]+)\])(?::([0-9]+))?$")
                .expect("valid")
        });
        let advice = "write the host like HOST, USER@HOST or USER@HOST:PORT, with no password";
        let parts = FORM.captures(text).ok_or(advice)?;
        let part = |group| parts.get(group).map(|found| found.as_str().to_owned());
        Ok(Self {
            user: part(1),
            name: part(2).or(part(3)).ok_or(advice)?,
            port: part(4).map(|port| port.parse()).transpose().map_err(|_| advice)?,
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(out, "{user}@"))?;
        if self.name.contains(':') {
            write!(out, "[{}]", self.name)?;
        } else {
            out.write_str(&self.name)?;
        }
        self.port.iter().try_for_each(|port| write!(out, ":{port}"))
    }
}
