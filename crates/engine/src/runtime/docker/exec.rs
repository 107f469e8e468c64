//! Commands in a running container.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::exec::{CreateExecOptions, StartExecResults};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reprolab_core::error::LabError;
use reprolab_core::record::{Exit, Output, Stream};
use tokio::sync::{mpsc, watch};

use crate::runtime::{Child, Command};

/// Takes pairs of a list's name and an entry to put before it, up to `--`.
/// Prints the command's process id as the first line, or `missing`, and then becomes the command.
/// Docker itself gives 126 or 127 for a missing program, which a program could give too.
const LAUNCH: &str = r#"while [ "$1" != -- ]; do eval "export $1=\"\$2\${$1:+:\$$1}\""; shift 2; done; shift
program=$(command -v "$1") && case $program in */*) [ -f "$program" ] && [ -x "$program" ];; esac || { echo missing; exit 127; }
echo $$; exec "$@""#;

const LOST: &str = "lost the container or the Docker engine";

type Frames = BoxStream<'static, Result<LogOutput, bollard::errors::Error>>;

async fn start(
    api: &Docker,
    container: &str,
    options: CreateExecOptions<String>,
) -> Result<(String, Frames)> {
    let options =
        CreateExecOptions { attach_stdout: Some(true), attach_stderr: Some(true), ..options };
    let id = api.create_exec(container, options).await.context(LOST)?.id;
    match api.start_exec(&id, None).await.context(LOST)? {
        StartExecResults::Attached { output, .. } => Ok((id, output)),
        StartExecResults::Detached => bail!("Docker did not attach to the command"),
    }
}

fn shell(script: &str, args: impl IntoIterator<Item = String>) -> Option<Vec<String>> {
    Some(["sh", "-c", script, "sh"].map(str::to_owned).into_iter().chain(args).collect())
}

/// Runs a script of the tool's own to its end.
pub async fn script(api: &Docker, container: &str, script: &str, args: &[String]) -> Result<()> {
    let options = CreateExecOptions {
        cmd: shell(script, args.iter().cloned()),
        ..CreateExecOptions::default()
    };
    start(api, container, options).await?.1.count().await;
    Ok(())
}

pub async fn spawn(
    api: &Docker,
    container: &str,
    command: &Command,
    output: Arc<dyn Output>,
) -> Result<Child> {
    let pairs = command.prepended.iter().flat_map(|(name, entry)| [(*name).into(), entry.clone()]);
    let options = CreateExecOptions {
        cmd: shell(LAUNCH, pairs.chain(["--".into()]).chain(command.argv.iter().cloned())),
        env: Some(command.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        working_dir: Some(command.cwd.to_string_lossy().into_owned()),
        ..CreateExecOptions::default()
    };
    let (id, mut frames) = start(api, container, options).await?;

    let mut first = Vec::new();
    while !first.contains(&b'\n') {
        match frames.next().await.transpose().context(LOST)? {
            Some(LogOutput::StdErr { message }) => output.write(Stream::Stderr, &message),
            Some(frame) => first.extend_from_slice(frame.as_ref()),
            None => first.push(b'\n'),
        }
    }
    let rest = first.split_off(memchr::memchr(b'\n', &first).map_or(0, |at| at + 1));
    let line = String::from_utf8_lossy(&first);
    let Ok(pid) = line.trim().parse() else {
        bail!(LabError::new(
            format!("can't execute `{}` in the container: {}", command.argv[0], line.trim()),
            "check that the image has it, and that it is executable"
        ))
    };
    if !rest.is_empty() {
        output.write(Stream::Stdout, &rest);
    }

    let (reading, readers) = mpsc::channel(1);
    let (output_ended, output_end) = watch::channel(());
    tokio::spawn(async move {
        while let Some(Ok(frame)) = frames.next().await {
            let stream = if matches!(frame, LogOutput::StdErr { .. }) {
                Stream::Stderr
            } else {
                Stream::Stdout
            };
            if !frame.as_ref().is_empty() {
                output.write(stream, frame.as_ref());
            }
        }
        output.write(Stream::Stdout, &[]);
        output.write(Stream::Stderr, &[]);
        drop((reading, output_ended));
    });
    let (report, ended) = watch::channel(None);
    let (api, container) = (api.clone(), container.to_owned());
    tokio::spawn(async move {
        let exit = wait(&api, &container, &id, output_end).await;
        report.send_replace(Some(exit.map_err(|error| format!("{error:#}"))));
    });
    Ok(Child { pid, ended, readers, pipes: None })
}

/// Docker has no call that waits for an exec. Its output usually ends with it, but not if it left
/// a process behind.
async fn wait(
    api: &Docker,
    container: &str,
    id: &str,
    mut output_end: watch::Receiver<()>,
) -> Result<(Exit, Instant)> {
    loop {
        if tokio::time::timeout(Duration::from_millis(250), output_end.changed()).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let state = api.inspect_exec(id).await.context(LOST)?;
        let (Some(false), Some(code)) = (state.running, state.exit_code) else { continue };
        let (code, at) = (code as i32, Instant::now());
        if code == 128 + libc::SIGKILL {
            // A container that is stopped from outside takes its commands with it, and that is no
            // crash.
            tokio::time::sleep(Duration::from_millis(100)).await;
            confirm_running(api, container).await?;
        }
        // Docker reports signals as a shell does.
        return Ok((
            if (129..=192).contains(&code) { Exit::Signal(code - 128) } else { Exit::Code(code) },
            at,
        ));
    }
}

/// Runs something in the container, since Docker's own record of its state lags behind.
pub async fn confirm_running(api: &Docker, container: &str) -> Result<()> {
    let options =
        CreateExecOptions { cmd: shell("echo alive", []), ..CreateExecOptions::default() };
    let answer = start(api, container, options).await?.1.next().await;
    let alive =
        answer.is_some_and(|frame| frame.is_ok_and(|frame| frame.as_ref().starts_with(b"alive")));
    ensure!(alive, "the container {container} was stopped from outside, or can run nothing more");
    Ok(())
}
