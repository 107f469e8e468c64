//! Accelerators: which this host has, which of them a run may use, and how an engine reaches them.

mod access;
mod allotment;
mod device;
mod discovery;
mod lock;
mod memory;
mod query;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::RuntimeKind;
use reprolab_core::scenario::device::Need;
use reprolab_core::util::text::clip;

pub use access::{Access, Request};
pub use device::{Device, host_has_any};
pub use memory::MemoryWatch;

use super::lease;

/// While devices are busy, their vendor's program is asked this often.
const SURVEY_PERIOD: Duration = Duration::from_secs(3);
const LONGEST_RESET: Duration = Duration::from_secs(300);

/// Devices that no other run may use until this is dropped.
#[derive(Default)]
pub struct Claim {
    pub access: Access,
    /// Devices and their drivers' versions, for the record.
    pub facts: BTreeMap<String, String>,
    devices: Vec<Device>,
    _locks: Vec<File>,
}

impl Claim {
    /// A device may reset itself after each engine, and refuses the next one meanwhile.
    pub async fn await_ready(&self, progress: &Progress) -> Result<()> {
        let began = Instant::now();
        for device in &self.devices {
            if device.is_resetting() {
                progress.activity(format!("waiting for {device} to reset"));
            }
            while device.is_resetting() && began.elapsed() < LONGEST_RESET {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            let status = device.fault().or(device.is_resetting().then(|| "in reset".into()));
            if let Some((status, rule)) = status.zip(device.need.profile.status.as_ref()) {
                bail!(LabError::new(format!("the status of {device} is `{status}`"), &rule.remedy));
            }
        }
        Ok(())
    }

    /// A start that failed for want of its device says nothing about the engine.
    pub fn require_acquired(&self, log: &str) -> Result<(), LabError> {
        for device in &self.devices {
            let Some(pattern) = &device.need.profile.busy_log else { continue };
            if let Some(line) = log.lines().find(|line| pattern.0.is_match(line)) {
                return Err(LabError::new(
                    format!("the engine could not get {device}: {}", clip(line.trim(), 200)),
                    "see whether another program has the device, and run again",
                ));
            }
        }
        Ok(())
    }

    pub fn watch_memory(&self) -> MemoryWatch {
        MemoryWatch::start(&self.devices)
    }
}

/// The devices of one kind that a run may choose from, the best first.
pub struct Pool {
    pub need: Arc<Need>,
    pub devices: Vec<Device>,
}

impl Pool {
    /// Fails unless there are enough.
    pub fn of(need: &Need) -> Result<Self, LabError> {
        let need = Arc::new(need.clone());
        let mut devices = discovery::discover(&need)?;
        query::complete(&mut devices);
        let mut devices = allotment::narrow(&need, devices)?;
        // Programs other than this one take no lock, so the least used come first.
        devices.sort_by_key(|device| device.memory_used().unwrap_or(u64::MAX));
        let Need { kind, count, .. } = &*need;
        if devices.len() < *count {
            return Err(LabError::new(
                format!("the lab needs {count} of {kind}, and {} can be used", devices.len()),
                "allot more to this shell or job, or use --on to run on a larger host",
            ));
        }
        Ok(Self { need, devices })
    }

    /// An engine that picks for itself may pick any, so then a run holds them all.
    pub fn count_to_hold(&self, runtime: RuntimeKind) -> usize {
        let profile = &self.need.profile;
        let engine_picks = profile.inherit.iter().any(|name| std::env::var_os(name).is_some())
            || (runtime == RuntimeKind::Process && profile.process.sees_all);
        if engine_picks { self.devices.len() } else { self.need.count }
    }
}

/// Names what this host lacks.
pub fn missing(needs: &[Need]) -> Option<String> {
    let lacks: Vec<_> =
        needs.iter().filter_map(|it| Some(Pool::of(it).err()?.to_string())).collect();
    (!lacks.is_empty()).then(|| lacks.join("\n"))
}

/// Waits until the devices are free. Nothing is held meanwhile, so two runs can't block each other.
pub async fn claim(needs: &[Need], runtime: RuntimeKind, progress: &Progress) -> Result<Claim> {
    if needs.is_empty() {
        return Ok(Claim::default());
    }
    let survey = || needs.iter().map(Pool::of).collect::<Result<Vec<_>, _>>();
    let (mut pools, mut surveyed, mut told) = (survey()?, Instant::now(), None);
    let held = loop {
        match lock::try_all(&pools, runtime).context("can't lock a device")? {
            Ok(held) => break held,
            Err(busy) if told.replace(busy.clone()).as_ref() == Some(&busy) => {}
            Err(busy) => progress.activity(format!("waiting for a free {busy}")),
        }
        let pause = async {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(100..400))).await;
            Ok(())
        };
        progress.unless_stopped(pause).await?;
        if surveyed.elapsed() > SURVEY_PERIOD {
            // What fills a device's memory may be the engine of a killed run.
            lease::reap().await;
            (pools, surveyed) = (survey()?, Instant::now());
        }
    };
    // A run that was killed has let go of its locks, but its engine may still have the device.
    if let Some(failure) = lease::reap().await.failures.into_iter().next() {
        progress.note(format!("an earlier run left something behind: {failure:#}"));
    }
    let (devices, locks): (Vec<Device>, _) = held.into_iter().unzip();
    for device in &devices {
        progress.note(format!("{}: {device}", device.need.kind));
    }
    Ok(Claim {
        access: Access::to(&devices, runtime),
        facts: facts(&devices),
        devices,
        _locks: locks,
    })
}

fn facts(devices: &[Device]) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::new();
    for alike in devices.chunk_by(|a, b| a.need.kind == b.need.kind) {
        let kind = &alike[0].need.kind;
        let mut note = |suffix: &str, mut values: Vec<String>| {
            values.dedup();
            if !values.is_empty() {
                facts.insert(format!("{kind}{suffix}"), values.join("; "));
            }
        };
        note("", alike.iter().map(ToString::to_string).collect());
        note(" driver", alike.iter().map(Device::driver).collect());
        note(
            " firmware",
            alike.iter().filter_map(|device| device.facts.get("firmware").cloned()).collect(),
        );
    }
    facts
}
