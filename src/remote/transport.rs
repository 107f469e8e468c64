//! What SSH, Slurm and Kubernetes each provide: a command that runs a program on the target.

use std::convert::Infallible;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Plan;

use super::array::Member;
use crate::local::Options;

/// Keeps a pod or an array's task for as long as its agent lives.
pub const HOLD: &str = include_str!("hold.sh");

/// What one agent is started for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// To fetch and build, outside the limits that hold for the engine.
    Prepare,
    Run,
}

/// Why the target, and not the engine's own end, stopped the work.
pub enum Loss {
    /// The limit that struck may be the scenario's.
    OutOfMemory,
    Other(anyhow::Error),
}

/// One place on the target: a login, a batch job or a pod.
#[async_trait(?Send)]
pub trait Transport {
    /// The program that carries the link, and what to do if it is missing.
    fn program(&self) -> (&'static str, &'static str);

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Run]
    }

    /// Runs `argv` there. Ctrl-C must not reach the command, which has to last until the far side
    /// has cleaned up.
    async fn command(&self, stage: Stage, argv: &[String], progress: &Progress) -> Result<Command>;

    /// Shows why that command waits, until it is dropped.
    async fn show_queue(&self, _progress: &Progress) -> Infallible {
        std::future::pending().await
    }

    /// Fails if the target may have had a hand in what happened to the engine.
    async fn confirm(&self) -> Result<()> {
        Ok(())
    }

    /// For a line that the failed command wrote.
    fn remedy(&self, _line: &str) -> Option<&'static str> {
        None
    }

    /// After the link has broken. The target may take up to `patience` to say why.
    async fn explain(&self, _patience: Duration) -> Option<Loss> {
        None
    }

    /// Ends the work of a command that has failed, or must be stopped.
    async fn cancel(&self) {}

    /// Removes what outlives the commands.
    async fn remove(&self, _progress: &Progress) {}
}

/// What a place on the target is wanted for.
pub struct Wanted<'a> {
    pub title: &'a str,
    pub plans: &'a [&'a Plan],
    pub options: &'a Options,
    /// The host that an earlier variant ran on, if these are compared with it.
    pub beside: Option<&'a str>,
    pub member: Option<Member<'a>>,
}
