//! Which of a host's devices are this run's to use.
//!
//! Docker's daemon is outside a job's cgroup and would hand over any device, so the tool has to
//! keep to the allotment by itself.

use nix::errno::Errno;

use super::Device;
use super::access::{self, GAUDI_INDEXES, GAUDI_MODULES};
use crate::error::LabError;
use crate::scenario::Need;

/// Leaves at least one.
pub fn narrow(kind: Need, mut devices: Vec<Device>) -> Result<Vec<Device>, LabError> {
    let in_job = std::env::var_os("SLURM_JOB_ID").is_some();
    let keep = |devices: &mut Vec<Device>, objection: &dyn Fn(&Device) -> Option<LabError>| {
        let first = devices.iter().find_map(objection);
        devices.retain(|device| objection(device).is_none());
        match first.filter(|_| devices.is_empty()) {
            Some(LabError { problem, remedy }) => {
                Err(LabError::new(format!("this host has no {kind} to use: {problem}"), remedy))
            }
            None => Ok(()),
        }
    };

    let present = devices.len();
    keep(&mut devices, &|device| out_of_reach(device, in_job))?;
    if kind != Need::Gaudi {
        return Ok(devices);
    }
    // Slurm's numbers are only a guess at the cards, so a device cgroup has the last word.
    let from_slurm = ["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"]
        .into_iter()
        .find(|name| std::env::var_os(name).is_some())
        .filter(|_| devices.len() == present);
    let mut lists: Vec<_> = [GAUDI_MODULES, GAUDI_INDEXES].into_iter().filter_map(list).collect();
    if lists.is_empty() {
        lists.extend(from_slurm.and_then(list));
    }
    for (name, value) in lists {
        keep(&mut devices, &|device| {
            let number = if name == GAUDI_MODULES { device.module } else { Some(device.index) };
            let mut listed = value.split(',').filter_map(|item| item.trim().parse().ok());
            (!listed.any(|item: u32| Some(item) == number)).then(|| {
                LabError::new(
                    format!("{name}={value} names no card that can be had"),
                    "`hl-smi -Q index,module_id -f csv` lists the cards",
                )
            })
        })?;
    }
    keep(&mut devices, &|device| {
        Some(LabError::new(
            format!("the status of {device} is `{}`", device.fault()?),
            "look in `sudo dmesg`, and reload the habanalabs driver",
        ))
    })?;
    Ok(devices)
}

/// A variable that picks cards, with its value.
fn list(name: &'static str) -> Option<(&'static str, String)> {
    // Intel's container runtime puts quotes around what it sets.
    let value = std::env::var(name).ok()?.trim_matches('"').to_owned();
    (value != "all").then_some((name, value))
}

fn out_of_reach(device: &Device, in_job: bool) -> Option<LabError> {
    let node = &device.nodes[0];
    match access::may_open(node) {
        Ok(()) => None,
        // A container is given the node's group. But in a job, this could hide the cgroup's
        // refusal.
        Err(Errno::EACCES) => in_job.then(|| access::lack_of_group(node)),
        Err(Errno::EPERM) => Some(LabError::new(
            format!("{} is not allotted to this job or container", node.display()),
            "ask for it, as with Slurm's --gres or Docker's --device",
        )),
        Err(_) => Some(LabError::new(
            format!("sysfs lists {}, but there is no such node", node.display()),
            format!("in a container, start that with `--device {}`", node.display()),
        )),
    }
}
