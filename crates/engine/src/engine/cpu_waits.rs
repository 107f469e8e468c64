//! For how long an engine's threads run, and for how long they wait for a CPU.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::Process;

use crate::runtime::cgroup::Cgroup;

pub(super) const PERIOD: Duration = Duration::from_secs(1);
/// A thread that ends takes its counters with it, so a measurement looks this often.
const CLOSE_PERIOD: Duration = Duration::from_millis(20);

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

    /// Does `work`, and says what the threads did meanwhile. None if they can't be seen.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> (T, Option<CpuUse>) {
        let (before, mut work) = (self.look(), std::pin::pin!(work));
        let (mut seen, mut period) = (Threads::new(), CLOSE_PERIOD);
        let done = loop {
            if let Ok(done) = tokio::time::timeout(period, &mut work).await {
                break done;
            }
            let began = Instant::now();
            seen.extend(self.look().threads);
            // With many threads a look is costly, and must not disturb them.
            period = CLOSE_PERIOD.max(began.elapsed() * 20);
        };
        let after = self.look();
        seen.extend(after.threads);
        let mut used = CpuUse::between(&before.threads, &seen);
        // Threads that have ended ran on after the last look, and waited in the same proportion.
        let ran = after.ran.saturating_sub(before.ran).max(used.ran);
        let share = ran.div_duration_f64(used.ran.max(Duration::from_micros(1))).min(2.0);
        (used.ran, used.longest_wait) = (ran, used.longest_wait.mul_f64(share));
        (done, (!seen.is_empty()).then_some(used))
    }

    /// The CPUs that the engine may run on.
    pub fn cpus(&self) -> Vec<usize> {
        let threads = self.look().threads;
        let set = threads.keys().find_map(|id| sched_getaffinity(Pid::from_raw(*id)).ok());
        let has = |cpu: &usize| set.is_some_and(|set| set.is_set(*cpu) == Ok(true));
        (0..CpuSet::count()).filter(has).collect()
    }

    /// Keeps every thread to one CPU. Returns false if that is not allowed.
    pub fn pin(&self, cpu: usize) -> bool {
        let mut set = CpuSet::new();
        set.set(cpu).is_ok()
            && self.look().threads.keys().all(|id| {
                matches!(sched_setaffinity(Pid::from_raw(*id), &set), Ok(()) | Err(Errno::ESRCH))
            })
    }

    /// Requests that are in flight together share one look at the threads in each period.
    pub(super) fn total(&self) -> Duration {
        let mut last = self.last.borrow_mut();
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= PERIOD) {
            let now = self.look().threads;
            if let Some((at, before)) = &*last {
                let cpus = std::thread::available_parallelism().map_or(1, usize::from);
                let lost = CpuUse::between(before, &now).lost_of(at.elapsed(), cpus);
                self.total.update(|total| total + lost);
            }
            *last = Some((Instant::now(), now));
        }
        self.total.get()
    }

    fn look(&self) -> Look {
        self.roots.borrow_mut().retain(|pid| Process::new(*pid).is_ok());
        let mut pids = self.cgroup.as_ref().map_or(self.roots.borrow().clone(), Cgroup::pids);
        let mut look = Look::default();
        while let Some(pid) = pids.pop() {
            let ran = clock_getcpuclockid(Pid::from_raw(pid)).and_then(|clock| clock.now());
            look.ran += ran.map(Duration::from).unwrap_or_default();
            for task in Process::new(pid).and_then(|it| it.tasks()).into_iter().flatten().flatten()
            {
                let Ok(stat) = task.schedstat() else { continue };
                let times = [stat.sum_exec_runtime, stat.run_delay].map(Duration::from_nanos);
                look.threads.insert(task.tid, times.into());
                if self.cgroup.is_none() {
                    pids.extend(task.children().into_iter().flatten().map(|pid| pid as i32));
                }
            }
        }
        look
    }
}

#[derive(Default)]
struct Look {
    threads: Threads,
    /// Of whole processes, with their threads that have ended.
    ran: Duration,
}

/// What an engine's threads did in some span of time.
#[derive(Clone, Copy, Default)]
pub struct CpuUse {
    pub ran: Duration,
    longest_wait: Duration,
    all_waits: Duration,
}

impl CpuUse {
    fn between(before: &Threads, after: &Threads) -> Self {
        let mut used = Self::default();
        for (thread, (running, waiting)) in after {
            let earlier = before.get(thread).copied().unwrap_or_default();
            let wait = waiting.saturating_sub(earlier.1);
            used.ran += running.saturating_sub(earlier.0);
            used.all_waits += wait;
            used.longest_wait = used.longest_wait.max(wait);
        }
        used
    }

    /// The part of `elapsed` that the engine lost to other programs, or to its CPU quota.
    pub fn lost_of(&self, elapsed: Duration, cpus: usize) -> Duration {
        // Threads that only wait for each other have lost nothing.
        self.longest_wait.min(elapsed.saturating_sub(self.ran / cpus.max(1) as u32))
    }

    /// How many threads wanted a CPU at once, on average.
    pub fn parallelism(&self, elapsed: Duration) -> f64 {
        (self.ran + self.all_waits).div_duration_f64(elapsed)
    }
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
            CpuUse::between(&before, &(0..).zip(threads.iter().map(since)).collect())
                .lost_of(ms(1000), 2)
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
        assert!(waits.look().threads.contains_key(&nix::unistd::gettid().as_raw()));
    }
}
