//! The `ssh`, `srun` or `kubectl` process that starts reprolab on the target, and uploads it if need be.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reprolab_core::error::LabError;
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::record::Secrets;
use reprolab_core::util::{digest, lock, text};
use tokio_util::sync::CancellationToken;

use super::Target;
use super::transport::{Loss, Stage, Transport, Wanted};
use crate::local::Options;

const KEPT_LINES: usize = 8;
/// For a command that has nothing more to do.
pub const EXIT_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Binary {
    path: PathBuf,
    sha256: String,
    bytes: u64,
}

impl Binary {
    pub fn for_target(target: &Target) -> Result<Self> {
        // This name holds even if the file is replaced during the run.
        let path = target.binary.clone().unwrap_or("/proc/self/exe".into());
        let read = || io::Result::Ok((digest::of_file(&path)?, path.metadata()?.len()));
        let (sha256, bytes) = read().with_context(|| format!("can't read {}", path.display()))?;
        Ok(Self { path, sha256, bytes })
    }

    fn bootstrap(&self) -> [String; 7] {
        let lines = include_str!("bootstrap.sh").lines().map(str::trim);
        let script = Vec::from_iter(lines.filter(|line| !line.starts_with('#'))).join(" ");
        let (bytes, unique) = (self.bytes.to_string(), fastrand::u64(..).to_string());
        ["sh", "-c", &script, "sh", &self.sha256, &bytes, &unique].map(str::to_owned)
    }
}

pub struct Connection<'a> {
    transport: &'a dyn Transport,
    child: Child,
    /// The last lines of its stderr.
    said: Arc<Mutex<VecDeque<String>>>,
    said_all: CancellationToken,
}

impl<'a> Connection<'a> {
    /// Starts `reprolab ARGS`. `secrets` are kept out of its environment, which Slurm would pass
    /// on.
    pub async fn start(
        transport: &'a dyn Transport,
        stage: Stage,
        binary: &Binary,
        args: &[&str],
        secrets: &Secrets,
        progress: &Progress,
    ) -> Result<Self> {
        let args = args.iter().map(|arg| arg.to_string());
        let argv = Vec::from_iter(binary.bootstrap().into_iter().chain(args));
        let (program, advice) = transport.program();
        let mut command = transport.command(stage, &argv, progress).await?;
        for name in secrets.values().keys() {
            command.env_remove(name);
        }
        let spawned =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| {
            anyhow!(LabError::new(format!("can't run `{program}`: {error}"), advice))
        })?;

        let (said, said_all) = (Arc::<Mutex<VecDeque<_>>>::default(), CancellationToken::new());
        let stderr = child.stderr.take().context("it has no stderr")?;
        let (kept, done) = (said.clone(), said_all.clone());
        let (secrets, progress) = (secrets.clone(), progress.clone());
        std::thread::spawn(move || {
            for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
                let line =
                    text::clip(secrets.scrub_text(&String::from_utf8_lossy(&line)).trim(), 300);
                if !line.is_empty() {
                    progress.note(&line);
                    let mut kept = lock(&kept);
                    if kept.len() == KEPT_LINES {
                        kept.pop_front();
                    }
                    kept.push_back(line);
                }
            }
            done.cancel();
        });
        Ok(Self { transport, child, said, said_all })
    }

    /// Waits through login, queue and upload. Returns the stdout and stdin of reprolab.
    pub async fn ready(&mut self, binary: &Binary, progress: &Progress) -> Result<(File, File)> {
        let pipes = self.child.stdout.take().zip(self.child.stdin.take());
        let (from, to) = pipes.context("it has no pipes")?;
        let (from, to) = (File::from(OwnedFd::from(from)), File::from(OwnedFd::from(to)));
        let (binary, observer) = (binary.clone(), progress.clone());
        let booted = on_thread(move || boot(from, to, &binary, &observer));
        tokio::select! {
            booted = progress.unless_stopped(booted) => booted,
            never = self.transport.show_queue(progress) => match never {},
        }
    }

    /// Gives the command time to end by itself, and then ends it. None if it had to be ended.
    pub async fn close(&mut self, time: Duration) -> Option<ExitStatus> {
        let status = self.exit_within(time).await;
        if !status.is_some_and(|it| it.success()) {
            self.transport.cancel().await;
        }
        if status.is_none() {
            kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM).ok();
            if self.exit_within(EXIT_GRACE).await.is_none() {
                self.child.kill().and_then(|()| self.child.wait()).ok();
            }
        }
        // A shared ssh connection may hold stderr open for much longer.
        tokio::time::timeout(Duration::from_millis(500), self.said_all.cancelled()).await.ok();
        status
    }

    /// Closes it after `error`, and adds what the command and the target say.
    pub async fn fail(
        &mut self,
        error: anyhow::Error,
        patience: Duration,
        progress: &Progress,
    ) -> anyhow::Error {
        if error.is::<Interrupted>() {
            self.close(Duration::ZERO).await;
            return error;
        }
        self.close(EXIT_GRACE).await;
        let patience = match () {
            () if error.is::<LabError>() => Duration::ZERO,
            () if error.is::<NeverStarted>() => EXIT_GRACE,
            () => patience,
        };
        let explained = async { Ok(self.transport.explain(patience).await) };
        match progress.unless_stopped(explained).await {
            Ok(Some(Loss::OutOfMemory)) => return OutOfMemory.into(),
            Ok(Some(Loss::Other(cause))) | Err(cause) => return cause,
            Ok(None) => {}
        }
        let mut said = lock(&self.said).clone();
        let (problem, remedy) = match error.downcast_ref::<LabError>() {
            Some(known) => (known.problem.clone(), Some(known.remedy.as_str())),
            None if error.is::<NeverStarted>() => {
                let (program, _) = self.transport.program();
                (format!("`{program}` ended before reprolab started there"), None)
            }
            None => (format!("{error:#}"), None),
        };
        let remedy = said.iter().find_map(|line| self.transport.remedy(line)).or(remedy);
        said.push_front(problem);
        let problem = Vec::from(said).join("\n");
        match remedy {
            Some(remedy) => LabError::new(problem, remedy).into(),
            None => anyhow!(problem),
        }
    }

    async fn exit_within(&mut self, time: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + time;
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                status => return status.ok().flatten(),
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the command ended")]
struct NeverStarted;

/// The target's OOM killer took the agent too.
#[derive(Debug, thiserror::Error)]
#[error("the pod was killed for want of memory")]
pub struct OutOfMemory;

/// Unlike a blocking task, it doesn't hold up the end of the program.
async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (give, take) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || drop(give.send(work())));
    take.await?
}

/// The client's half of bootstrap.sh.
fn boot(from: File, mut to: File, binary: &Binary, progress: &Progress) -> Result<(File, File)> {
    // Byte by byte, so that what follows the last line stays in the pipe.
    let mut lines = BufReader::with_capacity(1, &from).split(b'\n');
    loop {
        let line = lines.next().ok_or(NeverStarted)??;
        // Any other line is the output of a login script.
        let Some(words) = line.strip_prefix(b"@reprolab ") else { continue };
        let words = String::from_utf8_lossy(words);
        match words.split_once(' ').unwrap_or((&words, "")) {
            ("ready", _) => break,
            ("send", _) => {
                progress.activity(format!("uploading reprolab ({})", text::bytes(binary.bytes)));
                // If the far side stops reading, its next line says why.
                io::copy(&mut File::open(&binary.path)?, &mut to).ok();
            }
            ("unwritable", dir) => bail!(LabError::new(
                format!("can't store reprolab in {dir}"),
                "set REPROLAB_CACHE there to a folder with room, where programs may run"
            )),
            (_, system) => bail!(LabError::new(
                format!("the target ({system}) can't run this build of reprolab"),
                "it must be Linux; for another CPU or an older C library, pass a build for it \
                 with --remote-binary"
            )),
        }
    }
    drop(lines);
    Ok((from, to))
}

/// Runs `reprolab ARGS` on the target, and returns its stdout and its exit code.
pub async fn output_of(
    target: &Target,
    args: &[&str],
    progress: &Progress,
) -> Result<(String, u8)> {
    let (title, options) = (args.first().unwrap_or(&""), &Options::default());
    let transport =
        target.transport(&Wanted { title, plans: &[], options, beside: None, member: None })?;
    let answer = output_through(&*transport, target, args, progress).await;
    transport.remove(progress).await;
    answer.with_context(|| format!("no answer from {target}"))
}

async fn output_through(
    transport: &dyn Transport,
    target: &Target,
    args: &[&str],
    progress: &Progress,
) -> Result<(String, u8)> {
    let (binary, stage) = (Binary::for_target(target)?, transport.stages()[0]);
    let mut connection =
        Connection::start(transport, stage, &binary, args, &Secrets::default(), progress).await?;
    let read = async {
        let (mut stdout, _) = connection.ready(&binary, progress).await?;
        let mut bytes = Vec::new();
        let read = on_thread(move || Ok(stdout.read_to_end(&mut bytes).map(|_| bytes)?));
        let bytes = progress.unless_stopped(read).await?;
        let status = connection.close(target.lost_after.0).await;
        // Higher codes are those of ssh, srun or a signal.
        let code = status.and_then(|status| status.code()).filter(|code| *code <= 4);
        Ok((String::from_utf8_lossy(&bytes).into_owned(), code.context("it was cut off")? as u8))
    };
    match read.await {
        Err(error) => Err(connection.fail(error, EXIT_GRACE, progress).await),
        answer => answer,
    }
}
