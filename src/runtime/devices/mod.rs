//! Accelerators: which this host has, which of them a run may use, and how an engine reaches them.

mod access;
mod allotment;
mod hl_smi;
mod lock;
mod sysfs;

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};

pub use access::{Access, GAUDI_RUNTIME};
pub use sysfs::Device;

use super::lease;
use crate::error::LabError;
use crate::progress::Progress;
use crate::scenario::Need;

pub const KINDS: [Need; 3] = [Need::IntelGpu, Need::IntelNpu, Need::Gaudi];

/// Devices that no other run may use until this is dropped.
#[derive(Default)]
pub struct Claim {
    pub access: Access,
    /// Devices and their drivers' versions, for the record.
    pub facts: BTreeMap<String, String>,
    _locks: Vec<File>,
}

/// The devices of one kind that a run may choose from, the best first.
pub struct Pool {
    pub kind: Need,
    pub devices: Vec<Device>,
    /// How many of them the run holds.
    take: usize,
}

impl Pool {
    /// Fails unless there are at least `count`.
    pub fn of(kind: Need, count: usize) -> Result<Self, LabError> {
        let mut devices = sysfs::discover(kind)?;
        if kind == Need::Gaudi {
            hl_smi::complete(&mut devices);
        }
        let devices = allotment::narrow(kind, devices)?;
        if devices.len() < count {
            return Err(LabError::new(
                format!("the lab needs {count} of {kind}, and {} can be used", devices.len()),
                "allot more to this shell or job, or use --on to run on a larger host",
            ));
        }
        // OpenVINO picks among Intel's devices by an order of its own, so a run holds them all.
        let take = if kind == Need::Gaudi { count } else { devices.len() };
        Ok(Self { kind, devices, take })
    }
}

/// A pool for each kind in `needs`. A kind that is listed twice asks for two devices.
pub fn pools(needs: &[Need]) -> impl Iterator<Item = Result<Pool, LabError>> {
    KINDS.into_iter().filter_map(|kind| {
        let count = needs.iter().filter(|need| **need == kind).count();
        (count > 0).then(|| Pool::of(kind, count))
    })
}

/// Names what this host lacks.
pub fn missing(needs: &[Need]) -> Option<String> {
    let lacks: Vec<_> = pools(needs).filter_map(|pool| Some(pool.err()?.to_string())).collect();
    (!lacks.is_empty()).then(|| lacks.join("\n"))
}

/// Waits until the devices are free. Nothing is held meanwhile, so two runs can't block each other.
pub async fn claim(needs: &[Need], progress: &Progress) -> Result<Claim> {
    let pools = pools(needs).collect::<Result<Vec<_>, _>>()?;
    if pools.is_empty() {
        return Ok(Claim::default());
    }
    let mut told = None;
    let held = loop {
        match lock::try_all(&pools).context("can't lock a device")? {
            Ok(held) => break held,
            Err(busy) if told.replace(busy) == Some(busy) => {}
            Err(busy) => progress.activity(format!("waiting for a free {busy}")),
        }
        let pause = async {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(100..400))).await;
            Ok(())
        };
        progress.unless_stopped(pause).await?;
    };
    // A run that was killed has let go of its locks, but its engine may still have the device.
    if let Some(failure) = lease::reap().await.failures.into_iter().next() {
        progress.note(format!("an earlier run left something behind: {failure:#}"));
    }
    let (devices, locks): (Vec<&Device>, _) = held.into_iter().unzip();
    for device in &devices {
        progress.note(format!("{}: {device}", device.kind));
    }
    Ok(Claim { access: Access::to(&devices), facts: facts(&devices), _locks: locks })
}

fn facts(devices: &[&Device]) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::new();
    for alike in devices.chunk_by(|a, b| a.kind == b.kind) {
        let kind = alike[0].kind;
        let mut note = |suffix: &str, mut values: Vec<String>| {
            values.dedup();
            if !values.is_empty() {
                facts.insert(format!("{kind}{suffix}"), values.join("; "));
            }
        };
        note("", alike.iter().map(ToString::to_string).collect());
        note(" driver", alike.iter().map(|device| device.driver()).collect());
        note(" firmware", alike.iter().filter_map(|device| device.firmware()).collect());
    }
    facts
}
