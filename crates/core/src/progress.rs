//! What a run tells its observer, and how the observer stops it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::util::lock;
use crate::util::text::plural;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    VariantStarted {
        scenario: String,
        variant: String,
        number: usize,
        of: usize,
    },
    /// What is being done now. It replaces the previous activity.
    Activity(Phase, String),
    /// How far the activity has come.
    Advanced {
        done: u64,
        total: Option<u64>,
        bytes: bool,
    },
    /// The same in words, which are shown after the activity.
    Status(String),
    /// A line worth keeping on the screen.
    Note(String),
    /// What can be said of a variant while others are still to run.
    EarlyVerdict(String),
    VariantFinished {
        seconds: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Phase {
    /// Fetching, building or waiting: work that most runs are spared.
    Preparing,
    /// Starting the engine and sending to it: work that every run has.
    Running,
}

/// The run was asked to stop.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

#[derive(Clone)]
pub struct Progress {
    observer: Arc<dyn Fn(Event) + Send + Sync>,
    pub cancel: CancellationToken,
}

impl Progress {
    pub fn new(
        observer: impl Fn(Event) + Send + Sync + 'static,
        cancel: CancellationToken,
    ) -> Self {
        Self { observer: Arc::new(observer), cancel }
    }

    /// For the many runs of one command. What each of them does shows as `running`, and each note
    /// only once.
    pub fn nested(&self, running: &'static str) -> Self {
        let (outer, said) = (self.clone(), Mutex::new(HashSet::new()));
        let observer = move |event: Event| {
            let is_news = match &event {
                Event::Activity(Phase::Running, _) => return outer.activity(running),
                Event::Note(text) => lock(&said).insert(text.clone()),
                Event::Activity(..) | Event::Advanced { .. } | Event::Status(_) => true,
                _ => false,
            };
            if is_news {
                outer.emit(event);
            }
        };
        Self::new(observer, self.cancel.clone())
    }

    /// One that can be stopped while this one goes on.
    pub fn child(&self) -> Self {
        Self { observer: self.observer.clone(), cancel: self.cancel.child_token() }
    }

    /// If `end` comes first, this asks `work` to stop, lets it clean up, and returns None.
    pub async fn cut_off_at<T>(
        &self,
        end: impl Future<Output = ()>,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<Option<T>> {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            biased;
            result = &mut work => return result.map(Some),
            () = end => self.cancel.cancel(),
        }
        match work.await {
            Err(error) if !error.is::<Interrupted>() => Err(error),
            _ => Ok(None),
        }
    }

    pub fn emit(&self, event: Event) {
        if !matches!(event, Event::Advanced { .. } | Event::Status(_)) {
            tracing::trace!(?event);
        }
        (self.observer)(event);
    }

    pub fn activity(&self, text: impl Into<String>) {
        self.emit(Event::Activity(Phase::Preparing, text.into()));
    }

    pub fn running(&self, text: impl Into<String>) {
        self.emit(Event::Activity(Phase::Running, text.into()));
    }

    pub fn advanced(&self, done: u64, total: Option<u64>) {
        self.emit(Event::Advanced { done, total, bytes: false });
    }

    /// How far a search has come.
    pub fn searched(&self, cases: u64, findings: usize, left: Option<Duration>) {
        let left = left.map(|time| format!(", {} s left", time.as_secs())).unwrap_or_default();
        self.emit(Event::Status(format!(
            "{}, {}{left}",
            plural(cases, "case"),
            plural(findings, "finding")
        )));
    }

    pub fn note(&self, text: impl Into<String>) {
        self.emit(Event::Note(text.into()));
    }

    /// Drops `work` when the run is asked to stop. Whatever it made must be owned outside it.
    pub async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Interrupted.into()),
            result = work => result,
        }
    }
}
