//! Samples a cgroup's memory and CPU over time.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use reprolab_core::record::{Clock, Sample};

use super::cgroup::Cgroup;

const PERIOD: Duration = Duration::from_millis(100);

/// Stops when it is dropped.
pub struct Sampler {
    most_memory: Arc<AtomicU64>,
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Sampler {
    pub fn start(cgroup: Cgroup, mut file: File, clock: Clock) -> Self {
        let (most_memory, (stop, stopped)) = (Arc::new(AtomicU64::new(0)), mpsc::channel());
        let most = most_memory.clone();
        let thread = std::thread::spawn(move || {
            let mut last = false;
            loop {
                let usage = cgroup.usage();
                most.fetch_max(usage.without_cache(usage.memory).unwrap_or(0), Ordering::Relaxed);
                let line = serde_json::to_string(&Sample { at: clock.now(), usage })
                    .unwrap_or_default()
                    + "\n";
                // Samples are for charts; no verdict rests on this file.
                if file.write_all(line.as_bytes()).is_err() || last {
                    break;
                }
                last = stopped.recv_timeout(PERIOD).is_ok();
            }
        });
        Self { most_memory, stop, thread: Some(thread) }
    }

    /// The most memory, without page cache, that was seen since the last call.
    pub fn take_most_memory(&self) -> Option<u64> {
        Some(self.most_memory.swap(0, Ordering::Relaxed)).filter(|most| *most > 0)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        self.thread.take().map(JoinHandle::join);
    }
}
