//! Runs a build's jobs into the build log, and turns a failure into an error with the log's tail.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use regex::bytes::Regex;
use reprolab_core::progress::Progress;
use reprolab_core::record::{LogWriter, Output, Stream, Tail};
use reprolab_core::util::text::{clip, shell_line};

use crate::runtime::{Capture, FailedCommand, Job, ProcessRuntime, Runtime, Sandbox, Spec};

pub struct JobRunner {
    pub progress: Progress,
    log: Arc<LogWriter>,
}

/// Where a job runs.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In a sandbox of its own.
    New(&'a dyn Runtime),
    /// In one that outlives it.
    Within(&'a dyn Sandbox),
}

/// With the user's proxies and credentials: for downloads, package managers and converters.
pub const HOST: Place = Place::New(&ProcessRuntime::Trusted);

pub struct Attempt {
    pub failure: Option<FailedCommand>,
    pub stdout: Vec<u8>,
    /// The last lines of both streams.
    pub tail: String,
}

impl JobRunner {
    pub fn new(log: &Arc<LogWriter>, progress: &Progress) -> Self {
        Self { log: log.clone(), progress: progress.clone() }
    }

    pub fn without_log(progress: &Progress) -> Result<Self> {
        Ok(Self::new(&LogWriter::discarding()?, progress))
    }

    /// Runs it on the host, and returns its stdout, trimmed.
    pub async fn run(&self, job: &Job) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run_in(HOST, job).await?).trim().to_owned())
    }

    pub async fn run_in(&self, place: Place<'_>, job: &Job) -> Result<Vec<u8>> {
        let Attempt { failure, stdout, tail } = self.attempt_in(place, job).await?;
        if let Some(FailedCommand { index, exit }) = failure {
            bail!("`{}` {exit}\n{tail}", clip(&shell_line(&job.commands[index]), 120));
        }
        Ok(stdout)
    }

    /// For a job whose failure is an answer. In a sandbox of its own, nothing that it started is
    /// still running afterwards, even on an interrupt.
    pub async fn attempt_in(&self, place: Place<'_>, job: &Job) -> Result<Attempt> {
        for argv in &job.commands {
            self.log.attach().write(Stream::Stdout, format!("$ {}\n", shell_line(argv)).as_bytes());
        }
        let tail = self.log.attach();
        let counted = Counted { tail: tail.clone(), progress: self.progress.clone() };
        let capture = Capture::before(Arc::new(counted));
        let failure = match place {
            Place::Within(sandbox) => {
                self.progress.unless_stopped(job.run(sandbox, capture.clone())).await?
            }
            Place::New(runtime) => {
                let sandbox = runtime
                    .sandbox(&Spec { mounts: job.mounts.clone(), ..Spec::default() })
                    .await?;
                let result =
                    self.progress.unless_stopped(job.run(&*sandbox, capture.clone())).await;
                let destroyed = sandbox.destroy().await;
                result.and_then(|failure| destroyed.map(|()| failure))?
            }
        };
        Ok(Attempt { failure, stdout: capture.take().stdout, tail: tail.text() })
    }
}

/// Turns ninja's `[12/340]` and make's `[ 45%]` into progress.
struct Counted {
    tail: Arc<Tail>,
    progress: Progress,
}

impl Output for Counted {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        static COUNT: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?m)^\[ *([0-9]+)(?:/([0-9]+)|%)\]").expect("valid"));
        if let Some(found) = COUNT.captures_iter(bytes).last() {
            let number =
                |group| std::str::from_utf8(found.get(group)?.as_bytes()).ok()?.parse().ok();
            self.progress.advanced(number(1).unwrap_or(0), number(2).or(Some(100)));
        }
        self.tail.write(stream, bytes);
    }
}
