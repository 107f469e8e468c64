//! Time limits that tell an engine that hangs from one that a busy machine slows down.

use std::time::{Duration, Instant};

use reprolab_core::scenario::Time;

use super::cpu_waits::{CpuWaits, PERIOD};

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

impl CpuWaits {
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
}
