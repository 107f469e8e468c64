//! Time limits that tell an engine that hangs from one that a busy machine slows down.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use procfs::process::Process;
use reprolab_core::scenario::Time;

use crate::runtime::cgroup::Cgroup;

const PERIOD: Duration = Duration::from_secs(1);
/// However little CPU an engine gets, a limit ends after this many times its length.
const MOST_STRETCH: u32 = 20;

#[derive(Clone, Copy)]
pub struct TimeLimit {
    pub length: Duration,
    /// A limit that somebody wrote is on the wall clock. The tool's own leave out the time in which
    /// the engine waited for a CPU.
    is_written: bool,
}

impl TimeLimit {
    pub fn new(written: Option<Time>, default: Duration) -> Self {
        Self { length: written.map_or(default, |time| time.0), is_written: written.is_some() }
    }
}

/// By thread: for how long it has run, and for how long it was ready to run and had no CPU.
type Threads = HashMap<i32, (Duration, Duration)>;

/// Measures how long the processes of one sandbox have waited for a CPU.
#[derive(Default)]
pub struct CpuWaits {
    cgroup: Option<Cgroup>,
    /// Without a cgroup, these and their descendants are measured.
    roots: RefCell<Vec<i32>>,
    last: RefCell<Option<(Instant, Threads)>>,
    total: Cell<Duration>,
}

impl CpuWaits {
    pub fn new(cgroup: Option<Cgroup>) -> Self {
        Self { cgroup, ..Self::default() }
    }

    pub fn include(&self, pid: impl FnOnce() -> Option<i32>) {
        self.roots.borrow_mut().extend(self.cgroup.is_none().then(pid).flatten());
    }

    /// None if the limit ends first.
    pub async fn within<T>(&self, limit: TimeLimit, work: impl Future<Output = T>) -> Option<T> {
        let began = Instant::now();
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.run_out(limit, || began) => None,
        }
    }

    /// Returns once the limit has passed since `start`, which may move on meanwhile.
    pub async fn run_out(&self, limit: TimeLimit, start: impl Fn() -> Instant) {
        // Most work ends long before its limit, and measuring would only disturb its timing.
        let unmeasured = if limit.is_written { limit.length } else { limit.length / 10 };
        let mut first_look = None;
        loop {
            let (began, elapsed) = (start(), start().elapsed());
            if elapsed < unmeasured {
                tokio::time::sleep(unmeasured - elapsed).await;
                continue;
            }
            let total = if limit.is_written { Duration::ZERO } else { self.total() };
            first_look = first_look.filter(|(of, _)| *of == began);
            let waited = total - first_look.get_or_insert((began, total)).1;
            let allowed = (limit.length + waited).min(limit.length.saturating_mul(MOST_STRETCH));
            if elapsed >= allowed {
                return;
            }
            tokio::time::sleep(PERIOD.min(allowed - elapsed)).await;
        }
    }

    /// Requests that are in flight together share one look at the threads in each period.
    fn total(&self) -> Duration {
        let mut last = self.last.borrow_mut();
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= PERIOD) {
            let now = self.threads();
            if let Some((at, before)) = &*last {
                let cpus = std::thread::available_parallelism().map_or(1, usize::from) as u32;
                self.total.update(|total| total + waited(before, &now, at.elapsed(), cpus));
            }
            *last = Some((Instant::now(), now));
        }
        self.total.get()
    }

    fn threads(&self) -> Threads {
        self.roots.borrow_mut().retain(|pid| Process::new(*pid).is_ok());
        let mut pids = self.cgroup.as_ref().map_or(self.roots.borrow().clone(), Cgroup::pids);
        let mut threads = Threads::new();
        while let Some(pid) = pids.pop() {
            for task in Process::new(pid).and_then(|it| it.tasks()).into_iter().flatten().flatten()
            {
                let Ok(stat) = task.schedstat() else { continue };
                let times = [stat.sum_exec_runtime, stat.run_delay].map(Duration::from_nanos);
                threads.insert(task.tid, times.into());
                if self.cgroup.is_none() {
                    pids.extend(task.children().into_iter().flatten().map(|pid| pid as i32));
                }
            }
        }
        threads
    }
}

/// The part of `elapsed` that an engine lost to other programs, or to its CPU quota.
fn waited(before: &Threads, after: &Threads, elapsed: Duration, cpus: u32) -> Duration {
    let (mut ran, mut longest_wait) = (Duration::ZERO, Duration::ZERO);
    for (thread, (running, waiting)) in after {
        let earlier = before.get(thread).copied().unwrap_or_default();
        ran += running.saturating_sub(earlier.0);
        longest_wait = longest_wait.max(waiting.saturating_sub(earlier.1));
    }
    // Threads that only wait for each other have lost nothing.
    longest_wait.min(elapsed.saturating_sub(ran / cpus))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waiting_for_other_programs_is_left_out() {
        let ms = Duration::from_millis;
        let lost_of_a_second = |threads: &[(u64, u64)]| {
            let since = |(ran, waited): &(u64, u64)| (ms(5000 + ran), ms(7000 + waited));
            let before = (0..).zip(threads.iter().map(|_| since(&(0, 0)))).collect();
            waited(&before, &(0..).zip(threads.iter().map(since)).collect(), ms(1000), 2)
        };
        assert_eq!(lost_of_a_second(&[(0, 0)]), ms(0), "asleep");
        assert_eq!(lost_of_a_second(&[(1000, 0), (0, 0)]), ms(0), "spinning");
        assert_eq!(lost_of_a_second(&[(250, 750); 8]), ms(0), "spinning on every CPU");
        assert_eq!(lost_of_a_second(&[(100, 900), (1, 20)]), ms(900), "on a busy machine");
    }

    #[test]
    fn threads_are_found_without_a_cgroup() {
        let waits = CpuWaits::default();
        waits.include(|| Some(std::process::id() as i32));
        assert!(waits.threads().contains_key(&nix::unistd::gettid().as_raw()));
    }
}
