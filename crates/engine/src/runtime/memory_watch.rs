//! Enforces `memory_max` where no cgroup does, by looking at a sandbox's processes very often.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use super::kill::marked;

/// A process can fill some 50 MB in this time.
const PERIOD: Duration = Duration::from_millis(20);
/// Finding the processes costs far more than weighing them.
const LOOKS_BETWEEN_SEARCHES: u32 = 50;

/// Stops when it is dropped.
pub struct MemoryWatch {
    kills: Arc<AtomicU64>,
    in_use: Arc<AtomicU64>,
    _stop: mpsc::Sender<()>,
}

impl MemoryWatch {
    /// `sessions` are the sandbox's children, and `mark` finds their descendants.
    pub fn start(limit: u64, mark: String, sessions: Arc<Mutex<Vec<i32>>>) -> Self {
        let (kills, (stop, stopped)) = (Arc::new(AtomicU64::new(0)), mpsc::channel());
        let in_use = Arc::new(AtomicU64::new(0));
        let (count, total) = (kills.clone(), in_use.clone());
        std::thread::spawn(move || {
            let (mut known, mut watched, mut looks) = (Vec::new(), Vec::new(), 0);
            while stopped.recv_timeout(PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
                let children = sessions.lock().map(|it| it.clone()).unwrap_or_default();
                looks = (looks + 1) % LOOKS_BETWEEN_SEARCHES;
                if !children.is_empty() && (looks == 0 || children != known) {
                    // An open process never stands for a later one with the same id.
                    watched = marked(&mark, &children).into_iter().flat_map(Process::new).collect();
                }
                known = children;
                let sizes = Vec::from_iter(watched.iter().map(own_memory));
                total.store(sizes.iter().sum(), Ordering::SeqCst);
                let largest = (0..sizes.len()).max_by_key(|at| sizes[*at]);
                if let Some(at) = largest.filter(|_| sizes.iter().sum::<u64>() > limit) {
                    count.fetch_add(1, Ordering::SeqCst);
                    kill(Pid::from_raw(watched.swap_remove(at).pid), Signal::SIGKILL).ok();
                }
            }
        });
        Self { kills, in_use, _stop: stop }
    }

    pub fn in_use(&self) -> u64 {
        self.in_use.load(Ordering::SeqCst)
    }

    pub fn kills(&self) -> u64 {
        self.kills.load(Ordering::SeqCst)
    }
}

/// Mapped files are left out, since the kernel would drop their pages before it killed.
fn own_memory(process: &Process) -> u64 {
    let pages = process.statm().map_or(0, |it| it.resident.saturating_sub(it.shared));
    pages * procfs::page_size()
}
