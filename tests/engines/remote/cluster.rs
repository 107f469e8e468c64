//! A Slurm cluster of two nodes, with its own munge key.
//!
//! Slurm listens on every address that it sees, so the cluster gets a network that has only loopback.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Daemon, stdout_of};
use crate::parts::unshare;
use crate::support::{eventually, lacks, lacks_root, succeeds};

pub const NODES: [&str; 2] = ["node1", "node2"];

pub struct Cluster {
    nodes: Vec<Daemon>,
    _services: Vec<Daemon>,
    dir: tempfile::TempDir,
}

impl Cluster {
    /// Runs `test` on a thread whose children are all in the cluster's network.
    pub fn with(test: impl FnOnce(&Self) + Send) {
        let programs = ["slurmctld", "slurmd", "munged"];
        let installed = programs.iter().all(|name| Path::new("/usr/sbin").join(name).exists());
        if lacks_root()
            || lacks("Debian's slurmctld, slurmd, slurm-client and munge", installed)
            || lacks("network namespaces, and `ip`", succeeds("unshare", &["--net", "ip", "link"]))
        {
            return;
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                unshare(libc::CLONE_NEWNET).unwrap();
                take_name("localhost").unwrap();
                stdout_of(Command::new("ip").args(["link", "set", "lo", "up"]));
                // With 127.0.0.1 alone, the resolver tells Slurm that there is no IPv4.
                stdout_of(Command::new("ip").args(["address", "add", "127.0.0.2/8", "dev", "lo"]));
                test(&Self::start());
            });
        });
    }

    fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let (home, conf) = (dir.path().display(), dir.path().join("slurm.conf"));
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmUser=root\n\
             AuthType=auth/munge\nAuthInfo=socket={home}/munge.socket\nMailProg=/bin/true\n\
             StateSaveLocation={home}/state\nSlurmdSpoolDir={home}/spool-%n\n\
             SlurmctldPidFile={home}/slurmctld.pid\nSlurmdPidFile={home}/%n.pid\n\
             SlurmctldLogFile={home}/slurmctld.log\nSlurmdLogFile={home}/%n.log\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=1024\n\
             SlurmdParameters=config_overrides\nGresTypes=gaudi\nMessageTimeout=60\n\
             NodeName=node1 NodeAddr=127.0.0.1 Port=7001 CPUs=2 RealMemory=8192\n\
             NodeName=node2 NodeAddr=127.0.0.1 Port=7002 CPUs=2 RealMemory=8192 Gres=gaudi:1\n\
             PartitionName=lab Nodes=node1,node2 State=UP\n"
        );
        fs::write(&conf, settings).unwrap();
        fs::write(dir.path().join("gres.conf"), "NodeName=node2 Name=gaudi Count=1\n").unwrap();
        // No plugin above makes a cgroup, but the one for v2 would ask systemd for a scope.
        fs::write(dir.path().join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();

        let daemon = |name: &str, args: &[&str], host: &'static str| {
            let mut command = Command::new(Path::new("/usr/sbin").join(name));
            command.args(args).env("SLURM_CONF", &conf).current_dir(dir.path());
            // SAFETY: between fork and exec, this only makes system calls.
            unsafe { command.pre_exec(move || take_name(host)) };
            Daemon(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        };
        stdout_of(Command::new("/usr/sbin/mungekey").arg(format!("--keyfile={home}/munge.key")));
        let munge = ["socket", "key-file", "pid-file", "seed-file", "log-file"]
            .map(|what| format!("--{what}={home}/munge.{}", what.trim_end_matches("-file")));
        let munge = [&munge.each_ref().map(String::as_str)[..], &["--foreground"]].concat();
        let mut services = vec![daemon("munged", &munge, "localhost")];
        eventually("munged listens", || dir.path().join("munge.socket").exists());
        services.push(daemon("slurmctld", &["-D"], "localhost"));
        let nodes = NODES.map(|node| daemon("slurmd", &["-D", "-N", node], node)).into();

        let cluster = Self { nodes, _services: services, dir };
        eventually("both nodes are idle", || {
            cluster.ask("sinfo", &["--noheader", "--Node", "--format=%t"]) == "idle\nidle\n"
        });
        cluster
    }

    pub fn conf(&self) -> PathBuf {
        self.dir.path().join("slurm.conf")
    }

    /// Makes `command` a client of this cluster.
    pub fn client(&self, mut command: Command) -> Command {
        command.env("SLURM_CONF", self.conf());
        command
    }

    pub fn ask(&self, program: &str, args: &[&str]) -> String {
        let output = self.client(Command::new(program)).args(args).output().unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// A line for each job that is in one of `states`, in squeue's `format`.
    pub fn jobs(&self, states: &str, format: &str) -> Vec<String> {
        let listed = self.ask("squeue", &["--noheader", "--states", states, "--format", format]);
        listed.lines().map(str::to_owned).collect()
    }

    /// Jobs get only this CPU from now on, as if Slurm had bound them to it.
    pub fn bind_to(&self, cpu: &str) {
        for node in &self.nodes {
            let pid = node.0.id().to_string();
            stdout_of(
                Command::new("taskset").args(["--all-tasks", "--cpu-list", "--pid", cpu, &pid]),
            );
        }
    }

    pub fn wait_until_empty(&self) {
        eventually("no job is left", || self.jobs("PENDING,RUNNING,COMPLETING", "%i").is_empty());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in ["slurmctld.log", "node1.log", "node2.log"] {
                let text = fs::read_to_string(self.dir.path().join(log)).unwrap_or_default();
                let lines: Vec<_> = text.lines().collect();
                eprintln!("--- {log}\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
            }
        }
        // A job's processes don't descend from slurmd, so Slurm must end them.
        self.ask("timeout", &["20", "scancel", "--partition=lab"]);
        for _ in 0..100 {
            if self.ask("timeout", &["5", "squeue", "--noheader"]).is_empty() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    }
}

/// Gives the calling thread a host name of its own.
fn take_name(name: &str) -> std::io::Result<()> {
    unshare(libc::CLONE_NEWUTS)?;
    Ok(nix::unistd::sethostname(name)?)
}
