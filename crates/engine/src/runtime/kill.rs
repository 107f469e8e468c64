//! Finds and ends the processes of a sandbox: by their cgroup, or where there is none by a mark.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};
use reprolab_core::error::LabError;

/// Finds a sandbox's processes where there is no cgroup.
pub const MARK: &str = "REPROLAB_SCOPE";

/// The live processes that carry `mark`, with their descendants and all that share a session with
/// one of them or with `sessions`: a worker may have cleared its environment, or left its group.
pub fn marked(mark: &str, sessions: &[i32]) -> Vec<i32> {
    let carries_mark = |process: &Process| {
        process
            .environ()
            .is_ok_and(|env| env.get(std::ffi::OsStr::new(MARK)).is_some_and(|it| it == mark))
    };
    let mut found: Vec<Stat> = Vec::new();
    let mut others = Vec::new();
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        match process.stat() {
            Ok(stat) if stat.state == 'Z' || stat.session == 0 => {}
            Ok(stat) if sessions.contains(&stat.session) || carries_mark(&process) => {
                found.push(stat)
            }
            Ok(stat) => others.push(stat),
            Err(_) => {}
        }
    }
    let is_related =
        |one: &Stat, other: &Stat| one.pid == other.ppid || one.session == other.session;
    while let Some(index) =
        others.iter().position(|other| found.iter().any(|one| is_related(one, other)))
    {
        found.push(others.swap_remove(index));
    }
    found.iter().map(|stat| stat.pid).collect()
}

/// Kills what `pids` lists until it lists nothing: a process may fork while it is being killed.
pub async fn kill_until_gone(pids: impl Fn() -> Vec<i32>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let alive = pids();
        if alive.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            bail!(LabError::new(
                format!("the processes {alive:?} survive SIGKILL"),
                "they may be stuck in a driver; `reprolab clean` tries again"
            ));
        }
        for pid in alive.into_iter().filter(|pid| *pid > 1) {
            kill(Pid::from_raw(pid), Signal::SIGKILL).ok();
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

fn folders_deepest_first(dir: &Path) -> Vec<PathBuf> {
    // Most cgroups have none below them, which shows in their links, and listing one is slow.
    if fs::metadata(dir).is_ok_and(|folder| folder.nlink() == 2) {
        return vec![dir.to_owned()];
    }
    let walk = walkdir::WalkDir::new(dir).contents_first(true).into_iter().flatten();
    walk.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path).collect()
}

pub fn pids_below(dir: &Path) -> Vec<i32> {
    let folders = folders_deepest_first(dir).into_iter();
    let lists = folders.filter_map(|dir| fs::read_to_string(dir.join("cgroup.procs")).ok());
    lists
        .flat_map(|list| list.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<_>>())
        .collect()
}

/// Kills what is in a cgroup that the tool made, and removes it.
pub async fn remove_cgroup(dir: &Path) -> Result<()> {
    // On v2 this ends them all at once, however fast they fork.
    if let Ok(mut switch) = File::options().write(true).open(dir.join("cgroup.kill")) {
        std::io::Write::write_all(&mut switch, b"1").ok();
    }
    // The kernel holds on to a cgroup for a moment after its last process has gone.
    for _ in 0..2500 {
        kill_until_gone(|| pids_below(dir)).await?;
        folders_deepest_first(dir).iter().for_each(|dir| drop(fs::remove_dir(dir)));
        if !dir.exists() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    fs::remove_dir(dir).with_context(|| format!("can't remove the cgroup {}", dir.display()))
}
