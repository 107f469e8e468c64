//! Finds a v2 cgroup whose children this process may make and limit.
//!
//! A v2 cgroup that holds processes can't give controllers to children. So the tool gets a cgroup
//! to itself, moves into a leaf of it, and puts engines beside that leaf.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use zbus::blocking::connection::Builder;
use zbus::zvariant::Value;

use super::Cgroup;

const LEAF: &str = "reprolab-supervisor";
const CONTROLLERS: [&str; 4] = ["memory", "cpu", "cpuset", "pids"];
const SYSTEMD_TIMEOUT: Duration = Duration::from_secs(30);

/// A cgroup of someone else's that this process has subdivided. systemd removes a scope by itself.
static BORROWED: OnceLock<PathBuf> = OnceLock::new();

pub fn get(own: &Path) -> Result<PathBuf> {
    static HOME: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    HOME.get_or_init(|| find(own).map_err(|error| format!("{error:#}")))
        .clone()
        .map_err(|reason| anyhow!(reason))
}

fn find(own: &Path) -> Result<PathBuf> {
    // Started by another reprolab, which has done the work.
    if let Some(home) = own.parent().filter(|_| own.ends_with(LEAF)) {
        return Ok(home.to_owned());
    }
    // A systemd scope would leave the job's allocation.
    if in_batch_job() {
        return borrow(own).map_err(|error| {
            anyhow!(
                "{error:#}; a Slurm job can't be subdivided, so limit the job itself, with \
                --mem and --cpus-per-task"
            )
        });
    }
    if !Path::new("/run/systemd/system").exists() {
        return borrow(own).map_err(|error| {
            anyhow!("{error:#}; run as root, alone in a cgroup, or use --runtime docker")
        });
    }
    match enter_systemd_scope() {
        Ok(scope) => subdivide(&scope),
        // Perhaps it was started in a scope that is delegated already.
        Err(_) if !is_root() && is_delegated(own) && borrow(own).is_ok() => Ok(own.to_owned()),
        Err(error) if is_root() => {
            bail!(
                "systemd gave no scope ({error:#}); run `systemctl start dbus`, or use --runtime \
                 docker"
            )
        }
        Err(error) => bail!(
            "systemd gave no scope ({error:#}); install dbus-user-session and run `sudo loginctl \
             enable-linger $USER`, or use --runtime docker"
        ),
    }
}

fn in_batch_job() -> bool {
    std::env::var_os("SLURM_JOB_ID").is_some()
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

fn is_delegated(dir: &Path) -> bool {
    nix::unistd::access(dir, nix::unistd::AccessFlags::W_OK).is_ok()
}

/// What `systemd-run --scope` does, for a process that is already running.
fn enter_systemd_scope() -> Result<PathBuf> {
    let unit = format!("reprolab-{}-{:08x}.scope", std::process::id(), fastrand::u32(..));
    request_scope(&unit)?;
    let began = Instant::now();
    while began.elapsed() < SYSTEMD_TIMEOUT {
        let now =
            Cgroup::of_process("self").and_then(|cgroup| Some(cgroup.dir("memory")?.to_owned()));
        if let Some(scope) = now.filter(|dir| dir.ends_with(&unit)) {
            return Ok(scope);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    bail!("{unit} did not start")
}

fn request_scope(unit: &str) -> zbus::Result<()> {
    let bus = if is_root() { Builder::system() } else { Builder::session() };
    let bus = bus?.method_timeout(SYSTEMD_TIMEOUT).build()?;
    let properties = vec![
        ("PIDs", Value::from(vec![std::process::id()])),
        // This also keeps systemd from stopping the whole scope at an engine's OOM kill.
        ("Delegate", true.into()),
        ("CollectMode", "inactive-or-failed".into()),
    ];
    let other_units: Vec<(&str, Vec<(&str, Value)>)> = Vec::new();
    bus.call_method(
        Some("org.freedesktop.systemd1"),
        "/org/freedesktop/systemd1",
        Some("org.freedesktop.systemd1.Manager"),
        "StartTransientUnit",
        &(unit, "fail", properties, other_units),
    )
    .map(drop)
}

/// Uses the cgroup that this process was started in, and puts it back as it was at exit.
fn borrow(own: &Path) -> Result<PathBuf> {
    ensure!(is_delegated(own), "this user can't make a cgroup in {}", own.display());
    // The root cgroup is exempt from the rule.
    if !own.join("cgroup.type").exists() {
        switch_controllers(own, '+');
        return Ok(own.to_owned());
    }
    let home = subdivide(own)?;
    if BORROWED.set(home.clone()).is_ok() {
        // SAFETY: `give_back` lives for ever, and doesn't unwind.
        unsafe { libc::atexit(give_back) };
    }
    Ok(home)
}

/// While its controllers are on, no process could join the cgroup again.
extern "C" fn give_back() {
    let Some(home) = BORROWED.get() else { return };
    let children = fs::read_dir(home).into_iter().flatten().flatten();
    // An engine that could not be removed keeps its limits.
    if children.filter(|child| child.path().is_dir()).count() == 1 {
        switch_controllers(home, '-');
        fs::write(home.join("cgroup.procs"), "0").ok();
        fs::remove_dir(home.join(LEAF)).ok();
    }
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
    switch_controllers(dir, '+');
    Ok(dir.to_owned())
}

fn switch_controllers(dir: &Path, sign: char) {
    // One that is not delegated is reported by the limit that needs it.
    for controller in CONTROLLERS {
        fs::write(dir.join("cgroup.subtree_control"), format!("{sign}{controller}")).ok();
    }
}
