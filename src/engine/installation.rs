//! All that a variant's engine needs, obtained and held, from which live engines are opened.

use std::any::Any;
use std::cell::Cell;
use std::path::PathBuf;

use anyhow::Result;
use reqwest::Url;

use crate::record::Entry;
use crate::runtime::lease::Lease;
use crate::runtime::{Runtime, Spec};
use crate::scenario::{Plan, Values};
use crate::stacks::Stacks;

pub enum Kind {
    /// The tool starts it, and sees its log, its resources and its end.
    Managed,
    /// It is running already. The sandbox is for probes alone.
    External(Url),
}

/// What an engine is opened for. Each role has a state folder of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The steps of this repeat.
    Subject { repeat: u32 },
    /// Tokenizing, solo replies and re-scoring. Its log is not judged.
    Reference,
}

pub struct Installation {
    /// Only its command, environment, `setup`, limits and time-outs are used, and not its steps.
    pub plan: Plan,
    pub kind: Kind,
    pub runtime: Box<dyn Runtime>,
    pub spec: Spec,
    /// The templates that are known before a sandbox is made.
    pub values: Values,
    pub allow_unenforced_limits: bool,
    /// What a record says about the host, the build and the model.
    pub facts: Vec<Entry>,
    /// Cache entries and devices, which stay locked for as long as this lives.
    pub _held: Vec<Box<dyn Any>>,
    pub state: StateFolders,
    /// Or why there are none.
    pub stacks: Result<Stacks, String>,
}

pub struct StateFolders {
    subject: PathBuf,
    reference: PathBuf,
    pub for_stacks: PathBuf,
    lease: Cell<Option<Lease>>,
}

impl StateFolders {
    pub fn new() -> Result<Self> {
        let mut lease = Lease::new()?;
        Ok(Self {
            subject: lease.folder()?,
            reference: lease.folder()?,
            for_stacks: lease.folder()?,
            lease: Cell::new(Some(lease)),
        })
    }

    pub fn of(&self, role: Role) -> &PathBuf {
        if role == Role::Reference { &self.reference } else { &self.subject }
    }

    pub async fn release(&self) -> Result<()> {
        match self.lease.take() {
            Some(lease) => lease.release().await,
            None => Ok(()),
        }
    }
}
