//! A comparison's time, and how its parts share it. Fetching, building and queueing are not counted.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reprolab_core::progress::{Event, Phase, Progress};
use reprolab_core::util::lock;

use super::Part;

/// In the order in which they run, with their weights. Those that can use any time that is left come last.
const ORDER: [(Part, f64); 4] =
    [(Part::Numerics, 7.0), (Part::Memory, 6.0), (Part::Speed, 7.0), (Part::Behaviour, 6.0)];
/// The rest is for finding builds in the cache, stopping engines and writing the report.
const FOR_PARTS: f64 = 0.95;

#[derive(Clone)]
pub struct Budget {
    total: Duration,
    clock: Arc<Mutex<Stopwatch>>,
}

#[derive(Default)]
struct Stopwatch {
    earlier: Duration,
    running_since: Option<Instant>,
}

/// A part's share ended before it was done.
#[derive(Debug, thiserror::Error)]
#[error("its share of the budget ended first; give a longer --budget")]
pub struct OutOfTime;

impl Budget {
    pub fn new(total: Duration) -> Self {
        Self { total: total.mul_f64(FOR_PARTS), clock: Arc::default() }
    }

    /// The clock runs while work that reports to the returned progress is running engines.
    pub fn watch(&self, progress: &Progress) -> Progress {
        let (budget, shown) = (self.clone(), progress.clone());
        let observer = move |event: Event| {
            if let Event::Activity(phase, _) = &event {
                let earlier = budget.spent();
                let running_since = (*phase == Phase::Running).then(Instant::now);
                *lock(&budget.clock) = Stopwatch { earlier, running_since };
            }
            let is_running = matches!(
                event,
                Event::Activity(Phase::Running, _) | Event::Advanced { bytes: false, .. }
            );
            let is_running = is_running && lock(&budget.clock).running_since.is_some();
            shown.emit(event);
            if is_running {
                shown.emit(Event::Status(budget.left_in_words()));
            }
        };
        Progress::new(observer, progress.cancel.clone())
    }

    pub fn spent(&self) -> Duration {
        let clock = lock(&self.clock);
        clock.earlier + clock.running_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    pub fn left(&self) -> Duration {
        self.total.saturating_sub(self.spent())
    }

    pub fn left_in_words(&self) -> String {
        format!("{} s left", self.left().as_secs())
    }

    /// Each wanted part, with its share of the time that is left when it begins.
    pub fn shares(parts: &[Part]) -> Vec<(Part, f64)> {
        let wanted = Vec::from_iter(ORDER.into_iter().filter(|it| parts.contains(&it.0)));
        let later = |from: usize| wanted[from..].iter().map(|it| it.1).sum::<f64>();
        wanted.iter().enumerate().map(|(at, (part, weight))| (*part, weight / later(at))).collect()
    }

    /// Returns once so much has been spent.
    pub async fn reach(&self, spent: Duration) {
        while let Some(left) = spent.checked_sub(self.spent()) {
            tokio::time::sleep(left.max(Duration::from_millis(50))).await;
        }
    }
}
