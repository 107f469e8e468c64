//! Watches the processes that an engine starts, and notes those that end.
//!
//! They are not our children, so a pidfd is held for each. From Linux 6.15 that gives the exit
//! status. Before, it is seen only while the parent has not yet collected it.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use procfs::process::{Process, Stat};
use reprolab_core::record::Exit;
use reprolab_core::util::lock;

use super::cgroup::Cgroup;

const PERIOD_MILLIS: u8 = 100;

pub struct EndedProcess {
    pub name: String,
    pub args: Vec<String>,
    /// Whether it was there when the watch began.
    pub is_from_the_start: bool,
    /// None if the kernel doesn't say.
    pub exit: Option<Exit>,
    pub at: Instant,
}

struct Tracked {
    pidfd: Arc<OwnedFd>,
    name: String,
    args: Vec<String>,
    is_from_the_start: bool,
}

struct Family {
    /// Where to look for new processes. Without one, all of this machine's are looked at.
    cgroup: Option<Cgroup>,
    root: i32,
    tracked: HashMap<i32, Tracked>,
    sessions: HashSet<i32>,
    /// The processes at the last look, which need not be read again.
    seen: HashSet<i32>,
    ended: Vec<EndedProcess>,
}

/// Stops when it is dropped.
pub struct Descendants(Arc<Mutex<Family>>);

impl Descendants {
    /// `root` leads a session, and is not watched itself.
    pub fn watch(root: i32, cgroup: Option<Cgroup>) -> Self {
        let mut family = Family {
            cgroup,
            root,
            tracked: HashMap::new(),
            sessions: HashSet::from([root]),
            seen: HashSet::from([root]),
            ended: Vec::new(),
        };
        family.find_new(true);
        let family = Arc::new(Mutex::new(family));
        let weak = Arc::downgrade(&family);
        std::thread::spawn(move || keep_looking(&weak));
        Self(family)
    }

    /// Those that have ended since the last call.
    pub fn take_ended(&self) -> Vec<EndedProcess> {
        let mut family = lock(&self.0);
        family.note_ends();
        std::mem::take(&mut family.ended)
    }
}

fn keep_looking(family: &Weak<Mutex<Family>>) {
    let mut pidfds: Vec<Arc<OwnedFd>> = Vec::new();
    loop {
        // An end cuts the pause short, since its time decides which lines of the log explain it.
        let mut ends =
            Vec::from_iter(pidfds.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
        poll(&mut ends, PERIOD_MILLIS).ok();
        let Some(family) = family.upgrade() else { return };
        let mut family = lock(&family);
        family.note_ends();
        family.find_new(false);
        pidfds = family.tracked.values().map(|it| it.pidfd.clone()).collect();
    }
}

impl Family {
    fn find_new(&mut self, is_from_the_start: bool) {
        let pids: HashSet<i32> = match &self.cgroup {
            Some(cgroup) => cgroup.pids().into_iter().collect(),
            None => (std::fs::read_dir("/proc").into_iter().flatten().flatten())
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .collect(),
        };
        let mut new: Vec<Stat> = pids.difference(&self.seen).filter_map(|pid| stat(*pid)).collect();
        self.seen = pids;
        // Probes share the cgroup, and are in sessions of their own.
        while let Some(index) = new.iter().position(|process| self.is_related(process)) {
            let process = new.swap_remove(index);
            self.sessions.insert(process.session);
            if let Some(pidfd) = open_pidfd(process.pid) {
                let args =
                    Process::new(process.pid).and_then(|it| it.cmdline()).unwrap_or_default();
                let tracked =
                    Tracked { pidfd: pidfd.into(), name: process.comm, args, is_from_the_start };
                self.tracked.insert(process.pid, tracked);
            }
        }
    }

    fn is_related(&self, process: &Stat) -> bool {
        process.ppid == self.root
            || self.tracked.contains_key(&process.ppid)
            || self.sessions.contains(&process.session)
    }

    fn note_ends(&mut self) {
        for (pid, process) in self.tracked.extract_if(|_, process| has_ended(&process.pidfd)) {
            let uncollected =
                stat(pid).filter(|stat| stat.state == 'Z').and_then(|it| it.exit_code);
            let status = collected_status(&process.pidfd).or(uncollected);
            let exit = status.map(|status| Exit::from(ExitStatus::from_raw(status)));
            if exit != Some(Exit::Code(0)) {
                let Tracked { name, args, is_from_the_start, .. } = process;
                self.ended.push(EndedProcess {
                    name,
                    args,
                    is_from_the_start,
                    exit,
                    at: Instant::now(),
                });
            }
        }
    }
}

fn stat(pid: i32) -> Option<Stat> {
    Process::new(pid).and_then(|process| process.stat()).ok()
}

fn open_pidfd(pid: i32) -> Option<OwnedFd> {
    // SAFETY: the call takes two numbers, and returns a new descriptor or -1.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    // SAFETY: nothing else owns the new descriptor.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

fn has_ended(pidfd: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

fn collected_status(pidfd: &OwnedFd) -> Option<i32> {
    // SAFETY: the structure is plain numbers, and the kernel writes no more than its size.
    let (result, info) = unsafe {
        let mut info: libc::pidfd_info = std::mem::zeroed();
        info.mask = libc::PIDFD_INFO_EXIT.into();
        (libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info), info)
    };
    (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0).then_some(info.exit_code)
}
