//! An sshd on loopback, with its own keys, and a client configuration that calls it `lab`.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Daemon, stdout_of};
use crate::support::{eventually, lacks};

const SSHD: &str = "/usr/sbin/sshd";

pub struct Sshd {
    _daemon: Daemon,
    dir: tempfile::TempDir,
    /// For `--ssh-config`. The host `behind` is the same server, reached by a jump through `lab`.
    pub config: String,
}

impl Sshd {
    /// Its sessions have an empty cache of their own.
    pub fn start() -> Option<Self> {
        Self::with_environment(|dir| vec![format!("REPROLAB_CACHE={}/cache", dir.display())])
    }

    /// Its sessions have the user's cache, so that real engines are installed once.
    pub fn with_shared_cache() -> Option<Self> {
        let kept = |name| Some(format!("{name}={}", std::env::var(name).ok()?));
        Self::with_environment(|_| {
            ["REPROLAB_CACHE", "XDG_CACHE_HOME", "HOME"].into_iter().filter_map(kept).collect()
        })
    }

    pub fn with_environment(variables: impl FnOnce(&Path) -> Vec<String>) -> Option<Self> {
        if lacks("sshd (Debian's openssh-server)", Path::new(SSHD).exists()) {
            return None;
        }
        // As root, sshd wants this empty folder, which its service would have made.
        fs::create_dir_all("/run/sshd").ok();
        let dir = tempfile::tempdir().unwrap();
        let (path, home) = (|name: &str| dir.path().join(name), dir.path().display());
        for key in ["host", "user"] {
            let keygen = ["-q", "-t", "ed25519", "-N", "", "-f"];
            stdout_of(Command::new("ssh-keygen").args(keygen).arg(path(key)));
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut variables = variables(dir.path());
        variables.push(format!("PATH={}", std::env::var("PATH").unwrap()));
        let server = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nPidFile none\n\
             AuthorizedKeysFile {home}/user.pub\nAuthenticationMethods publickey\nStrictModes no\n\
             UsePAM no\nPermitUserRC no\nPermitOpen 127.0.0.1:{port}\nSetEnv \"{}\"\n",
            variables.join("\" \"")
        );
        let client = format!(
            "Host behind\n  ProxyJump lab\nHost *\n  HostName 127.0.0.1\n  Port {port}\n  \
             IdentityFile {home}/user\n  IdentitiesOnly yes\n  IdentityAgent none\n  BatchMode yes\n  \
             UserKnownHostsFile {home}/known_hosts\n  GlobalKnownHostsFile /dev/null\n"
        );
        let host_key = fs::read_to_string(path("host.pub")).unwrap();
        fs::write(path("known_hosts"), format!("[127.0.0.1]:{port} {host_key}")).unwrap();
        fs::write(path("sshd_config"), server).unwrap();
        fs::write(path("config"), client).unwrap();

        let mut command = Command::new(SSHD);
        command.arg("-D").arg("-f").arg(path("sshd_config")).arg("-E").arg(path("log"));
        let mut daemon = Daemon(command.spawn().unwrap());
        eventually("sshd listens", || {
            let log = fs::read_to_string(path("log")).unwrap_or_default();
            assert!(daemon.0.try_wait().unwrap().is_none(), "sshd ended: {log}");
            log.contains("Server listening")
        });
        let config = path("config").display().to_string();
        Some(Self { _daemon: daemon, dir, config })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// `words`, and then the flags that lead here.
    pub fn on<'a>(&'a self, words: &[&'a str]) -> Vec<&'a str> {
        [words, &["--on", "ssh://lab", "--ssh-config", &self.config]].concat()
    }
}
