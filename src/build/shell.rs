//! Running build commands. The runtimes say where; this says what, and reports failures.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Result, bail};
use async_trait::async_trait;
use regex::bytes::Regex;

use super::Builder;
use crate::progress::Progress;
use crate::record::{Exit, Output, Stream, Tail};
use crate::scenario::{Argv, Env};
use crate::util::text::{clip, shell_line};

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// Run in order, until one fails.
    pub commands: Vec<Argv>,
    pub env: Env,
    /// Folders to put before `PATH`.
    pub path: Vec<String>,
    pub cwd: PathBuf,
    /// What a container must see.
    pub mounts: Vec<Mount>,
}

impl Job {
    pub fn of<S: AsRef<std::ffi::OsStr>>(argv: impl IntoIterator<Item = S>) -> Self {
        let argv =
            argv.into_iter().map(|word| word.as_ref().to_string_lossy().into_owned()).collect();
        Self { commands: vec![argv], cwd: "/".into(), ..Self::default() }
    }

    pub fn within(mut self, cwd: &Path) -> Self {
        self.cwd = cwd.to_owned();
        self
    }

    pub fn with(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.env.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
        self
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: PathBuf,
    pub writable: bool,
}

impl Mount {
    pub fn read_only(path: &Path) -> Self {
        Self { host: path.to_owned(), inside: path.to_owned(), writable: false }
    }

    pub fn writable(path: &Path) -> Self {
        Self { writable: true, ..Self::read_only(path) }
    }
}

#[async_trait(?Send)]
pub trait Shell {
    /// Returns the index and the end of the command that failed, if one did. When it returns, even
    /// on an interrupt, nothing that the job started is still running.
    async fn run(&self, job: &Job, output: Arc<dyn Output>) -> Result<Option<(usize, Exit)>>;

    /// Ends what runs that were killed left running.
    async fn reap(&self);
}

/// Where engines are compiled.
pub struct Toolchain<'a> {
    pub shell: &'a dyn Shell,
    /// Changes whenever the same commands might give another binary.
    pub identity: String,
    /// Where the engine lies when it runs, if not in the cache.
    pub prefix: Option<&'a Path>,
}

/// Keeps a program's output, up to a limit, and passes it on.
pub struct Capture {
    streams: Mutex<([Vec<u8>; 2], bool)>,
    next: Arc<dyn Output>,
}

impl Capture {
    const MAX_BYTES: usize = 64 << 20;

    pub fn before(next: Arc<dyn Output>) -> Arc<Self> {
        Arc::new(Self { streams: Mutex::default(), next })
    }

    /// Stdout and stderr, and whether anything was dropped.
    pub fn take(&self) -> ([Vec<u8>; 2], bool) {
        std::mem::take(&mut self.streams.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Output for Capture {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        let (streams, overflowed) =
            &mut *self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = &mut streams[stream as usize];
        let room = Self::MAX_BYTES - kept.len();
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
        *overflowed |= bytes.len() > room;
        self.next.write(stream, bytes);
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

impl Builder<'_> {
    /// Runs a job into the build log, and returns its stdout. A failure shows the log's tail.
    pub async fn run_in(&self, shell: &dyn Shell, job: &Job) -> Result<Vec<u8>> {
        let (failure, [stdout, _], tail) = self.attempt_in(shell, job).await?;
        if let Some((index, exit)) = failure {
            bail!("`{}` {exit}\n{tail}", clip(&shell_line(&job.commands[index]), 120));
        }
        Ok(stdout)
    }

    pub async fn run(&self, job: &Job) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run_in(self.host, job).await?).trim().to_owned())
    }

    /// For a job whose failure is an answer: returns that, stdout and stderr, and the log's tail.
    pub async fn attempt_in(
        &self,
        shell: &dyn Shell,
        job: &Job,
    ) -> Result<(Option<(usize, Exit)>, [Vec<u8>; 2], String)> {
        let tail = self.log.attach();
        for argv in &job.commands {
            self.log.attach().write(Stream::Stdout, format!("$ {}\n", shell_line(argv)).as_bytes());
        }
        let capture = Capture::before(Arc::new(Counted {
            tail: tail.clone(),
            progress: self.progress.clone(),
        }));
        let failure = shell.run(job, capture.clone()).await?;
        Ok((failure, capture.take().0, tail.text()))
    }
}
