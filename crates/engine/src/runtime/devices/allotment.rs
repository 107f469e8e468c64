//! Which of a host's devices are this run's to use.
//!
//! Docker's daemon is outside a job's cgroup and would hand over any device, so the tool has to
//! keep to the allotment by itself.

use nix::errno::Errno;
use reprolab_core::error::LabError;
use reprolab_core::scenario::device::Need;
use std::path::Path;

use super::{Device, access};

/// Lists PCI addresses or nodes, for any kind of device.
const CHOICE: &str = "REPROLAB_DEVICES";

/// Leaves at least one.
pub fn narrow(need: &Need, mut devices: Vec<Device>) -> Result<Vec<Device>, LabError> {
    let Need { kind, profile, .. } = need;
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
    keep(&mut devices, &|device| {
        device.nodes.iter().take(profile.nodes.len()).find_map(|node| out_of_reach(node, in_job))
    })?;
    number(&mut devices, "position");
    let mut lists: Vec<_> =
        profile.chosen_by.iter().filter_map(|(name, facts)| list(name, facts.clone())).collect();
    // Slurm's numbers are only a guess at the cards, so a device cgroup has the last word.
    if let Some(fact) = profile.slurm_numbers.as_ref()
        && lists.is_empty()
        && devices.len() == present
    {
        let names = ["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];
        lists.extend(names.into_iter().find_map(|name| list(name, vec![fact.clone()])));
    }
    let by_user = std::env::var_os(CHOICE).is_some_and(|value| !value.is_empty());
    lists.extend(list(CHOICE, vec!["address".into(), "node".into()]).filter(|_| by_user));
    for List { name, value, facts } in lists {
        number(&mut devices, "position_left");
        let known: Vec<String> = devices.iter().map(ToString::to_string).collect();
        keep(&mut devices, &|device| {
            let is_its = |item: &str| facts.iter().any(|fact| names(device, fact, item.trim()));
            (!value.split(',').any(is_its)).then(|| {
                LabError::new(
                    format!("{name}={value} names no card that can be had"),
                    format!("it can name one of: {}", known.join("; ")),
                )
            })
        })?;
    }
    keep(&mut devices, &|device| {
        let problem = format!("the status of {device} is `{}`", device.fault()?);
        Some(LabError::new(problem, &profile.status.as_ref()?.remedy))
    })?;
    Ok(devices)
}

fn number(devices: &mut [Device], fact: &str) {
    for (position, device) in devices.iter_mut().enumerate() {
        device.facts.insert(fact.into(), position.to_string());
    }
}

/// A variable that picks devices.
struct List<'a> {
    name: &'a str,
    value: String,
    facts: Vec<String>,
}

fn list(name: &str, facts: Vec<String>) -> Option<List<'_>> {
    // A container runtime may put quotes around what it sets.
    let value = std::env::var(name).ok()?.trim_matches('"').to_owned();
    (value != "all").then_some(List { name, value, facts })
}

fn names(device: &Device, fact: &str, item: &str) -> bool {
    match (fact, device.fact(fact)) {
        ("node", _) => !item.is_empty() && device.nodes[0].ends_with(item.trim_start_matches('/')),
        ("uuid", Some(uuid)) => item.len() > 4 && uuid.starts_with(item),
        (_, value) => value.is_some_and(|value| value.eq_ignore_ascii_case(item)),
    }
}

fn out_of_reach(node: &Path, in_job: bool) -> Option<LabError> {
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
