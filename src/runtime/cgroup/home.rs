//! Finds a v2 cgroup whose children this process may make and limit.
//!
//! A v2 cgroup that holds processes can't give controllers to children. So the tool gets a cgroup
//! to itself, moves into a leaf of it, and puts engines beside that leaf.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Cgroup;

const LEAF: &str = "reprolab-supervisor";

pub fn get(own: &Path) -> Result<PathBuf> {
    static HOME: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    HOME.get_or_init(|| find(own).map_err(|error| format!("{error:#}")))
        .clone()
        .map_err(|reason| anyhow!(reason))
}

fn find(own: &Path) -> Result<PathBuf> {
    let is_root_cgroup = !own.join("cgroup.type").exists();
    if is_root_cgroup {
        return enable_controllers(own).context("run as root, or use --runtime docker");
    }
    // Started by another reprolab, which has done the work.
    if let Some(home) = own.parent().filter(|_| own.ends_with(LEAF)) {
        return Ok(home.to_owned());
    }
    // A systemd scope would leave the job's allocation.
    let in_batch_job = std::env::var_os("SLURM_JOB_ID").is_some();
    if !in_batch_job && Path::new("/run/systemd/system").exists() {
        let scope = enter_systemd_scope().context(
            "systemd gave no scope; log in through a real session, or run `loginctl enable-linger`, or use --runtime docker",
        )?;
        return subdivide(&scope);
    }
    subdivide(own).context("run as root in a cgroup of its own, as with `systemd-run --scope -p Delegate=yes`, or use --runtime docker")
}

/// What `systemd-run --scope` does, for a process that is already running.
fn enter_systemd_scope() -> Result<PathBuf> {
    let pid = std::process::id().to_string();
    let unit = format!("reprolab-{pid}-{:08x}.scope", fastrand::u32(..));
    let bus = if nix::unistd::geteuid().is_root() { "--system" } else { "--user" };
    let output = std::process::Command::new("busctl")
        .args([
            bus,
            "call",
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
        ])
        .args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &unit, "fail", "3"])
        .args([
            "PIDs",
            "au",
            "1",
            &pid,
            "Delegate",
            "b",
            "true",
            "CollectMode",
            "s",
            "inactive-or-failed",
            "0",
        ])
        .output()
        .context("can't run busctl")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    for _ in 0..2000 {
        let now =
            Cgroup::of_process("self").and_then(|cgroup| Some(cgroup.dir("memory")?.to_owned()));
        if let Some(scope) = now.filter(|dir| dir.ends_with(&unit)) {
            return Ok(scope);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    bail!("{unit} did not start")
}

fn subdivide(dir: &Path) -> Result<PathBuf> {
    let pid = std::process::id().to_string();
    let members = fs::read_to_string(dir.join("cgroup.procs"))?;
    ensure!(
        members.lines().all(|member| member == pid),
        "other processes share the cgroup {}",
        dir.display()
    );
    fs::create_dir_all(dir.join(LEAF))
        .and_then(|()| fs::write(dir.join(LEAF).join("cgroup.procs"), pid))
        .with_context(|| format!("can't make a cgroup in {}", dir.display()))?;
    enable_controllers(dir)
}

fn enable_controllers(dir: &Path) -> Result<PathBuf> {
    nix::unistd::access(dir, nix::unistd::AccessFlags::W_OK)
        .with_context(|| format!("can't make a cgroup in {}", dir.display()))?;
    // One that is not delegated is reported by the limit that needs it.
    for controller in ["+memory", "+cpu", "+cpuset", "+pids"] {
        fs::write(dir.join("cgroup.subtree_control"), controller).ok();
    }
    Ok(dir.to_owned())
}
