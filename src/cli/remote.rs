//! `--on` and its companions.

use std::path::PathBuf;
use std::time::Duration;

use reprolab_core::error::InputError;
use reprolab_core::scenario::Time;

use super::{output, session};
use crate::remote::{self, Address, Gres, Kubernetes, Namespace, Slurm, Ssh, Target, Toleration};

#[derive(clap::Args, Clone)]
#[group(id = "remote")]
#[command(next_help_heading = "Other hosts")]
pub struct Flags {
    /// Run there: ssh://[USER@]HOST[:PORT], slurm://[LOGIN-HOST/]PARTITION, k8s://CONTEXT/NAMESPACE or local
    #[arg(long, value_name = "TARGET")]
    on: Option<Address>,
    /// With --on: the OpenSSH configuration to use in place of ~/.ssh/config
    #[arg(long, value_name = "FILE", requires = "on")]
    ssh_config: Option<PathBuf>,
    /// With --on slurm: one more option for srun, such as --slurm-arg=--time=2:00:00 (repeatable)
    #[arg(long, value_name = "OPTION", requires = "on", allow_hyphen_values = true)]
    slurm_arg: Vec<String>,
    /// With --on slurm: what the cluster calls a device, such as gaudi=gpu:hl225:1 (repeatable)
    #[arg(long, value_name = "DEVICE=GRES", requires = "on")]
    slurm_gres: Vec<Gres>,
    /// With --on: a build of this version for the target, if it can't run this one
    #[arg(long, value_name = "FILE", requires = "on")]
    remote_binary: Option<PathBuf>,
    /// With --on: how long a silence means that the other side is gone
    #[arg(long, value_name = "TIME", requires = "on", default_value = "120s")]
    lost_after: Time,
    #[command(flatten)]
    pods: PodFlags,
}

#[derive(clap::Args, Clone)]
#[group(id = "pods", requires = "on")]
struct PodFlags {
    /// With --on k8s: the pods' image [default: the lab's, or else python:3.12-bookworm]
    #[arg(long, value_name = "IMAGE")]
    k8s_image: Option<String>,
    /// With --on k8s: a label that the node must have (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    k8s_node_selector: Vec<(String, String)>,
    /// With --on k8s: a taint to tolerate (repeatable)
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]")]
    k8s_toleration: Vec<Toleration>,
    /// With --on k8s: what the cluster calls a device, such as intel-gpu=gpu.intel.com/xe (repeatable)
    #[arg(long, value_name = "DEVICE=RESOURCE", value_parser = pair)]
    k8s_resource: Vec<(String, String)>,
    /// With --on k8s: the pods' RuntimeClass [default: the device's usual one, if the cluster has it]
    #[arg(long, value_name = "NAME")]
    k8s_runtime_class: Option<String>,
    /// With --on k8s: a PersistentVolumeClaim that keeps engines and models between pods
    #[arg(long, value_name = "CLAIM")]
    k8s_cache: Option<String>,
    /// With --on k8s: a Secret with variables for fetching, such as HF_TOKEN and proxies
    #[arg(long, value_name = "NAME")]
    k8s_secret: Option<String>,
    /// With --on k8s: how long a pod may wait for a node [default: 2m]
    #[arg(long, value_name = "TIME")]
    k8s_wait: Option<Time>,
    /// With --on k8s: when the cluster ends a Job, waiting and building included [default: 6h]
    #[arg(long, value_name = "TIME")]
    k8s_deadline: Option<Time>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("join a name and a value with =")?;
    Ok((name.into(), value.into()))
}

impl PodFlags {
    fn is_given(&self) -> bool {
        let names = [&self.k8s_image, &self.k8s_runtime_class, &self.k8s_cache, &self.k8s_secret];
        names.iter().any(|name| name.is_some())
            || self.k8s_wait.or(self.k8s_deadline).is_some()
            || self.k8s_node_selector.len() + self.k8s_toleration.len() + self.k8s_resource.len()
                > 0
    }

    fn cluster(self, namespace: Namespace) -> Kubernetes {
        Kubernetes {
            namespace,
            image: self.k8s_image,
            node_selector: self.k8s_node_selector.into_iter().collect(),
            tolerations: self.k8s_toleration,
            resources: self.k8s_resource.into_iter().collect(),
            runtime_class: self.k8s_runtime_class,
            cache: self.k8s_cache,
            secret: self.k8s_secret,
            wait: self.k8s_wait.unwrap_or(Time(Duration::from_secs(120))),
            deadline: self.k8s_deadline.unwrap_or(Time(Duration::from_secs(6 * 3600))),
        }
    }
}

impl Flags {
    pub fn is_given(&self) -> bool {
        self.on.is_some()
    }

    pub fn target(&self) -> Result<Option<Target>, InputError> {
        let Some(Address { host, partition, namespace }) = self.on.clone() else { return Ok(None) };
        if host.is_none() && self.ssh_config.is_some() {
            return Err(InputError::new("--ssh-config is given, and --on names no host")
                .hint("use --on ssh://HOST, or --on slurm://LOGIN-HOST/PARTITION"));
        }
        if partition.is_none() && !(self.slurm_arg.is_empty() && self.slurm_gres.is_empty()) {
            return Err(InputError::new("Slurm options are given, and --on names no partition")
                .hint("use --on slurm://PARTITION"));
        }
        if namespace.is_none() && self.pods.is_given() {
            return Err(InputError::new(
                "Kubernetes options are given, and --on names no namespace",
            )
            .hint("use --on k8s://CONTEXT/NAMESPACE"));
        }
        if let Some(word) = self.slurm_arg.iter().find(|word| !word.starts_with('-')) {
            return Err(InputError::new(format!("`{word}` is not an option of srun"))
                .hint("join an option to its value, as in --slurm-arg=--time=2:00:00"));
        }
        if self.lost_after.0 < Duration::from_secs(1) {
            return Err(InputError::new("--lost-after is too short").hint("give at least 1s"));
        }
        if host.is_none() && partition.is_none() && namespace.is_none() {
            return Ok(None);
        }
        let config = existing("--ssh-config", &self.ssh_config)?;
        Ok(Some(Target {
            ssh: host.map(|host| Ssh { host, config }),
            slurm: partition.map(|partition| Slurm {
                partition,
                args: self.slurm_arg.clone(),
                gres: self.slurm_gres.clone(),
            }),
            kubernetes: namespace.map(|namespace| self.pods.clone().cluster(namespace)),
            binary: existing("--remote-binary", &self.remote_binary)?,
            lost_after: self.lost_after,
        }))
    }
}

/// Absolute, since `--resume` may be run from another folder.
fn existing(flag: &str, file: &Option<PathBuf>) -> Result<Option<PathBuf>, InputError> {
    let absolute = |file: &PathBuf| {
        std::fs::File::open(file).and_then(|_| std::path::absolute(file)).map_err(|error| {
            InputError::new(format!("can't read {}: {error}", file.display()))
                .hint(format!("{flag} takes a file on this machine"))
        })
    };
    file.as_ref().map(absolute).transpose()
}

/// Runs `reprolab ARGS` on the target, passes its output on, and returns its exit code.
pub fn run_there(target: &Target, args: &[&str]) -> super::Outcome {
    let (stdout, code) =
        session::with_progress(async |progress| remote::output_of(target, args, progress).await)?;
    output::print(&reprolab_core::util::text::printable(&stdout));
    Ok(code)
}
