//! Accelerators.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use crate::progress::Progress;
use crate::scenario::{Env, Need};

/// What an engine needs in order to reach its devices.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub nodes: Vec<PathBuf>,
    pub groups: Vec<u32>,
    pub docker_runtime: Option<String>,
    pub capabilities: Vec<String>,
    pub host_ipc: bool,
    pub env: Env,
}

/// Devices that no other run may use until this is dropped.
#[derive(Default)]
pub struct Claim {
    pub access: Access,
    /// Devices and their drivers' versions, for the record.
    pub facts: BTreeMap<String, String>,
}

/// Names what this host lacks.
pub fn missing(needs: &[Need]) -> Option<String> {
    needs.first().map(|need| format!("this host has no {need}"))
}

pub async fn claim(_needs: &[Need], _progress: &Progress) -> Result<Claim> {
    Ok(Claim::default())
}
