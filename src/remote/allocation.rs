//! Keeps a variant inside its batch job or pod, and the job's limits out of its verdict.

use std::path::Path;

use anyhow::{Result, ensure};
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::record::VariantRecord;
use reprolab_core::scenario::{Cpus, Plan, RuntimeKind};
use reprolab_engine::runtime::Pod;
use reprolab_engine::runtime::cgroup::{self, Cgroup};

use crate::local::Options;

pub struct Allocation {
    cgroup: Option<Cgroup>,
    cpus: Option<Cpus>,
    /// The job's count when the current variant began.
    oom_kills: Option<u64>,
}

impl Allocation {
    pub fn this() -> Self {
        Self { cgroup: Cgroup::of_process("self"), cpus: cgroup::allowed_cpus(), oom_kills: None }
    }

    pub fn admit(&mut self, plan: &mut Plan, options: &mut Options, progress: &Progress) {
        self.oom_kills = self.cgroup.as_ref().and_then(Cgroup::oom_kills);
        if Pod::this().is_some() {
            return;
        }
        if let Some((wanted, given)) = plan.limits.cpus.as_mut().zip(self.cpus.as_ref()) {
            *wanted = among(wanted, given);
        }
        let needs_docker = match &plan.source {
            Some(_) => plan.engine_image().is_some() || plan.lab.runtimes == [RuntimeKind::Docker],
            None => plan.lab.image.is_some(),
        };
        // A container is the child of Docker's daemon, and not of the job.
        let usual = if needs_docker { RuntimeKind::Docker } else { RuntimeKind::Process };
        if *options.preferences.runtime.get_or_insert(usual) == RuntimeKind::Docker {
            plan.limits.cpus = plan.limits.cpus.take().or(self.cpus.clone());
            progress
                .note("Docker starts the container outside the job; it keeps to the job's CPUs");
        }
    }

    /// Fails if the kernel killed for want of memory, and no limit of the scenario's was the cause.
    pub fn check_memory(&self, plan: &Plan, dir: &Path) -> Result<()> {
        let record = VariantRecord::open_unchecked(dir);
        let (has_own_limit, remedy) = match Pod::this() {
            Some(_) => (
                plan.limits.memory_max.is_some(),
                "set limits.memory_max, or raise the namespace's default limit",
            ),
            None => (
                record.scopes.iter().any(|scope| scope.limits.contains_key("memory_max")),
                "set limits.memory_max, or pass --slurm-arg=--mem=SIZE",
            ),
        };
        let struck = !record.oom_kills.is_empty()
            || self.cgroup.as_ref().and_then(Cgroup::oom_kills) > self.oom_kills;
        ensure!(has_own_limit || !struck, LabError::new("the job ran out of memory", remedy));
        Ok(())
    }
}

/// Slurm chooses which CPUs a job gets, so a set that it didn't give stands for as many that it
/// did.
fn among(wanted: &Cpus, given: &Cpus) -> Cpus {
    match given.0.get(..wanted.0.len()) {
        Some(first) if !wanted.0.iter().all(|cpu| given.0.contains(cpu)) => Cpus(first.to_vec()),
        _ => wanted.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_move_into_the_allocation_and_never_shrink() {
        for (wanted, given, expected) in
            [("0-1", "8-11", "8-9"), ("9", "8-11", "9"), ("0-3", "8-9", "0-3")]
        {
            let moved = among(&wanted.parse().unwrap(), &given.parse().unwrap());
            assert_eq!(moved.to_string(), expected);
        }
    }
}
