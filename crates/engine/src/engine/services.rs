//! The programs that run beside a live engine. They start before it, and are killed with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use procfs::net::TcpState;
use reprolab_core::error::LabError;
use reprolab_core::record::{Entry, KeptFile, LogWriter, Output, ProcessEnd, Stream, Tail};
use reprolab_core::scenario::service;

use super::LiveEngine;
use crate::runtime::{Capture, Child};

const MAX_KEPT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Services {
    running: Vec<Running>,
    /// By service: all that it wrote in this sandbox, over every start.
    outputs: IndexMap<String, Arc<Capture>>,
}

struct Running {
    name: String,
    child: Child,
    tail: Arc<Tail>,
}

/// Keeps a program's two streams as one.
struct Merged(Arc<Capture>, Arc<Tail>);

impl Output for Merged {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        self.0.write(Stream::Stdout, bytes);
        self.1.write(stream, bytes);
    }
}

impl LiveEngine {
    /// A service that doesn't start is a part of the set-up, so that is the lab's error.
    pub(super) async fn start_services(&mut self) -> Result<()> {
        let installation = self.installation.clone();
        let plan = &installation.plan;
        for ((name, wanted), (port, _)) in plan.services.iter().zip(self.sandbox.service_ports()) {
            self.progress.running(format!("starting the service {name}"));
            let nowhere = LogWriter::discarding()?;
            let kept = self.services.outputs.entry(name.clone());
            let (kept, tail) = (
                kept.or_insert_with(|| Capture::before(nowhere.attach())).clone(),
                nowhere.attach(),
            );
            let command = self.command(&wanted.run, &wanted.env);
            let spawned = self.spawn(&command, None, Arc::new(Merged(kept, tail.clone()))).await;
            let mut child = spawned.with_context(|| format!("can't start the service {name}"))?;
            let deadline = Instant::now() + plan.timeouts.start();
            while plan.service_listens(name) && !self.listens(&child, port).await {
                let problem = match child.wait_up_to(Duration::from_millis(20)).await? {
                    Some((exit, _)) => exit.to_string(),
                    None if Instant::now() > deadline => "did not open its port in time".into(),
                    None => continue,
                };
                child.drain().await;
                bail!(LabError::new(
                    format!("the service {name} {problem}\n{}", tail.text().trim_end()),
                    format!(
                        "it must listen at {{{{ host }}}}:{{{{ {} }}}}",
                        service::port_name(name)
                    )
                ));
            }
            self.services.running.push(Running { name: name.clone(), child, tail });
        }
        Ok(())
    }

    /// Asks the kernel, since a connection would be a client to the service.
    async fn listens(&self, child: &Child, port: u16) -> bool {
        let Some(pid) = self.sandbox.pid_on_host(child) else {
            // Its sockets can't be seen from here.
            return child.wait_up_to(Duration::from_secs(2)).await.is_ok_and(|it| it.is_none());
        };
        let tables = procfs::process::Process::new(pid).map(|it| [it.tcp(), it.tcp6()]);
        let mut sockets = tables.into_iter().flatten().flatten().flatten();
        sockets.any(|it| it.state == TcpState::Listen && it.local_address.port() == port)
    }

    /// Records each that has ended by itself, and returns whether one had.
    pub(super) async fn note_ended_services(&mut self, round: u32) -> Result<bool> {
        let count = self.services.running.len();
        for mut service in std::mem::take(&mut self.services.running) {
            let Some((exit, at)) = service.child.ended()? else {
                self.services.running.push(service);
                continue;
            };
            service.child.drain().await;
            self.note_end(Entry::ProcessEnd(ProcessEnd {
                round,
                at: self.record.clock.at(at),
                name: service.name,
                exit: Some(exit),
                was_there_when_ready: true,
                is_service: true,
                has_broken_a_request: self.crash_hint.get().is_from_a_request(),
                tail: service.tail.text(),
                stack: None,
            }))?;
        }
        Ok(self.services.running.len() < count)
    }

    /// After they were killed.
    pub(super) async fn forget_services(&mut self) {
        for mut service in std::mem::take(&mut self.services.running) {
            service.child.drain().await;
        }
    }

    pub(super) fn keep_service_logs(&self, repeat: u32) -> Result<()> {
        for (name, output) in &self.services.outputs {
            let output = output.take();
            let start = output.stdout.len().saturating_sub(MAX_KEPT_BYTES);
            let content = self.record.store(&output.stdout[start..])?;
            let is_cut = start > 0 || output.overflowed;
            self.record.write(Entry::Kept(KeptFile {
                repeat,
                name: service::log_name(name),
                content,
                is_cut,
            }))?;
        }
        Ok(())
    }
}
