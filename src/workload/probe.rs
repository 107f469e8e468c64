//! One round of an `exec` step.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::bench::Bench;
use crate::build::Capture;
use crate::record::{Entry, Exec};
use crate::scenario::{Argv, Step};

pub async fn run(bench: &Bench<'_>, step: &Step, argv: &Argv, round: u32) -> Result<()> {
    let record = bench.site.record;
    let (command, output) = (bench.command(argv, &step.env), Capture::before(record.log.attach()));
    let began = record.clock.now();
    let mut child = bench.sandbox.spawn(&command, output.clone()).await?;
    let ended = child
        .wait_up_to(step.timeout.map_or(bench.site.plan.timeouts.request(), |time| time.0))
        .await?;
    let ended_at = ended.map_or(record.clock.now(), |(_, at)| record.clock.at(at));
    if ended.is_none() {
        bench.sandbox.signal(&child, Signal::SIGKILL).await?;
        child.wait_up_to(Duration::from_secs(5)).await?;
    }
    child.drain().await;
    let ([stdout, stderr], overflowed) = output.take();
    record.write(Entry::Exec(Exec {
        round,
        command: command.argv,
        env: command.env,
        began,
        ended: ended_at,
        exit: ended.map(|(exit, _)| exit),
        stdout: record.store(&stdout)?,
        stderr: record.store(&stderr)?,
        overflowed,
    }))
}
