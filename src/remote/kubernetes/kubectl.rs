//! The user's own kubectl. Credentials and their plugins are left to its configuration.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::Signal;
use reprolab_core::error::LabError;
use reprolab_core::util::text::clip;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::settings::Namespace;

pub const PROGRAM: (&str, &str) = ("kubectl", "install kubectl, and put it on PATH");
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub fn command(namespace: &Namespace, args: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM.0);
    command.arg(format!("--context={}", namespace.context));
    command.arg(format!("--namespace={}", namespace.name)).args(args).process_group(0);
    command
}

/// For a line of its stderr.
pub fn remedy(line: &str) -> Option<&'static str> {
    let remedies = [
        ("is forbidden: User", "docs/tasks/use-other-hosts.md has the least Role that a run needs"),
        ("context", "`kubectl config get-contexts` lists the contexts"),
    ];
    let is_time_out = line.contains("context deadline") || line.contains("context canceled");
    Some(remedies.iter().find(|(sign, _)| line.contains(sign) && !is_time_out)?.1)
}

/// Returns its stdout.
pub async fn run(namespace: &Namespace, args: &[&str], input: &str) -> Result<String> {
    let mut command = tokio::process::Command::from(command(namespace, args));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().map_err(|error| {
        anyhow!(LabError::new(format!("can't run `{}`: {error}", PROGRAM.0), PROGRAM.1))
    })?;
    let mut stdin = child.stdin.take().context("it has no stdin")?;
    // If it stops reading, its stderr says why.
    stdin.write_all(input.as_bytes()).await.ok();
    drop(stdin);
    let output = tokio::time::timeout(TIME_LIMIT, child.wait_with_output()).await;
    let output =
        output.map_err(|_| anyhow!("the cluster did not answer `kubectl {}`", args[0]))??;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let problem = format!("`kubectl {}` failed: {}", args[0], clip(said.trim(), 600));
    match remedy(&said) {
        Some(remedy) => bail!(LabError::new(problem, remedy)),
        None => bail!(problem),
    }
}

/// Passes on each line of a `kubectl get --watch`, until it is dropped.
pub async fn watch(namespace: Namespace, args: Vec<String>, each: impl Fn(&str)) {
    loop {
        let mut watching = command(&namespace, &Vec::from_iter(args.iter().map(String::as_str)));
        watching.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        // It reads no stdin, so nothing else would end it if this process were killed.
        // SAFETY: between fork and exec, this makes one system call.
        unsafe {
            watching.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?));
        }
        let mut child = tokio::process::Command::from(watching).kill_on_drop(true).spawn().ok();
        if let Some(stdout) = child.as_mut().and_then(|child| child.stdout.take()) {
            let mut lines = BufReader::new(stdout).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                each(&line);
            }
        }
        // The API server ends a watch after a while.
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
