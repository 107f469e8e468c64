//! The Job for one variant, or for all parts of a hunt.
//!
//! Its first container fetches and builds, with no limits. The second has the scenario's limits and
//! devices, and finds the engine in the cache. So a compiler's appetite is never the engine's.

use anyhow::{Result, bail};
use reprolab_core::error::LabError;
use reprolab_core::scenario::{Image, Plan, Time};
use reprolab_engine::runtime::Pod;
use serde_json::{Map, Value, json};

use super::settings::Kubernetes;
use crate::remote::transport::{HOLD, Stage, Wanted};

/// Debian 12 with a compiler, git, curl and pip.
const DEFAULT_IMAGE: &str = "python:3.12-bookworm";
const CACHE: &str = "/reprolab/cache";
const PID_FOLDER: &str = "/reprolab/run";
/// A Job that its client could not remove goes this long after its end.
const SECONDS_KEPT: u32 = 10;

pub fn container_name(stage: Stage) -> &'static str {
    match stage {
        Stage::Prepare => "prepare",
        Stage::Run => "engine",
    }
}

pub fn pid_file(stage: Stage) -> String {
    format!("{PID_FOLDER}/{}", container_name(stage))
}

/// Unique, and fit for a label.
pub fn job_name(title: &str, suffix: u64) -> String {
    let fit = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let title: String = title.chars().map(fit).take(30).collect();
    format!("reprolab-{title}-{suffix:012x}")
}

/// Under --url no engine runs in the pod.
fn plan_of<'a>(wanted: &Wanted<'a>) -> Option<&'a Plan> {
    wanted.plans.first().copied().filter(|_| wanted.options.url.is_none())
}

pub fn usual_runtime_class(wanted: &Wanted) -> Option<String> {
    plan_of(wanted)?.needs().into_iter().find_map(|need| need.profile.runtime_class)
}

pub fn job(name: &str, cluster: &Kubernetes, wanted: &Wanted, lost_after: Time) -> Result<Value> {
    let plan = plan_of(wanted);
    let image = image(cluster, plan, wanted.options.preferences.base_image.as_deref())?;
    let [mut prepare, mut engine] =
        [Stage::Prepare, Stage::Run].map(|stage| container(stage, &image, lost_after));
    if let Some(secret) = &cluster.secret {
        prepare["envFrom"] = json!([{"secretRef": {"name": secret}}]);
    }
    if let Some(plan) = plan {
        engine["resources"] = resources(cluster, plan, wanted.options.allow_unenforced_limits)?;
    }
    let needs = plan.map(Plan::needs).unwrap_or_default();
    let added = Vec::from_iter(needs.iter().flat_map(|need| &need.profile.docker.capabilities));
    if !added.is_empty() {
        engine["securityContext"] = json!({"capabilities": {"add": added}});
    }
    let cache = match &cluster.cache {
        Some(claim) => json!({"name": "cache", "persistentVolumeClaim": {"claimName": claim}}),
        None => json!({"name": "cache", "emptyDir": {}}),
    };
    let mut pod = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "automountServiceAccountToken": false,
        // A Service named vllm would set VLLM_PORT.
        "enableServiceLinks": false,
        "hostIPC": needs.iter().any(|need| need.profile.docker.host_ipc),
        "nodeSelector": cluster.node_selector,
        "tolerations": cluster.tolerations,
        "initContainers": [prepare],
        "containers": [engine],
        "volumes": [
            cache,
            {"name": "own", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    });
    if let Some(node) = wanted.beside {
        let term =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [term]});
    }
    let labels = json!({"app.kubernetes.io/managed-by": "reprolab"});
    let mut job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            // The cluster counts from a whole second, and must not strike before the client's clock.
            "activeDeadlineSeconds": cluster.deadline.0.as_secs().saturating_add(2),
            "ttlSecondsAfterFinished": SECONDS_KEPT,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    });
    if let Some(size) = wanted.member.map(|it| it.array.size) {
        let spec = &mut job["spec"];
        (spec["completions"], spec["parallelism"]) = (size.into(), size.into());
        spec["completionMode"] = "Indexed".into();
        // A pod that is lost is not made again, and doesn't end the others.
        (spec["backoffLimitPerIndex"], spec["backoffLimit"]) = (0.into(), size.into());
    }
    Ok(job)
}

fn image(cluster: &Kubernetes, plan: Option<&Plan>, base: Option<&str>) -> Result<String> {
    let of_lab = plan.and_then(|plan| plan.lab.image.as_ref());
    let name = match (cluster.image.as_deref(), plan.and_then(Plan::engine_image), of_lab) {
        (Some(given), ..) => given,
        (None, _, Some(Image::Derived(_))) => bail!(LabError::new(
            "the lab makes its own image, which a pod can't",
            "build and push an image with the lab's `image.run` lines, and pass --k8s-image"
        )),
        (None, Some(engine), _) => engine,
        (None, None, Some(Image::Named(name))) => name,
        (None, None, None) => base.unwrap_or(DEFAULT_IMAGE),
    };
    Ok(name.to_owned())
}

fn container(stage: Stage, image: &str, lost_after: Time) -> Value {
    let (hold, patience) = (HOLD, lost_after.0.as_secs().to_string());
    let own = |name: &str, path: String| json!({"name": "own", "subPath": name, "mountPath": path});
    json!({
        "name": container_name(stage),
        "image": image,
        "command": ["sh", "-c", hold, "sh", pid_file(stage), patience],
        "env": [
            {"name": "REPROLAB_CACHE", "value": CACHE},
            {"name": "HF_HOME", "value": format!("{CACHE}/huggingface")},
            {"name": Pod::IMAGE_VARIABLE, "value": image},
            {"name": reprolab_core::record::Host::NODE_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        ],
        "volumeMounts": [
            {"name": "cache", "mountPath": CACHE},
            // These go with the pod, so that a killed one leaves nothing in a shared cache.
            own("state", format!("{CACHE}/state")),
            own("leases", format!("{CACHE}/leases")),
            own("run", PID_FOLDER.into()),
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    })
}

fn resources(cluster: &Kubernetes, plan: &Plan, allows_unenforced: bool) -> Result<Value> {
    let beyond = plan.limits.entries().into_iter().find(|(name, _)| Pod::never_enforces(name));
    if let Some((name, _)) = beyond.filter(|_| !allows_unenforced) {
        bail!(LabError::new(
            format!("the limit {name} can't be enforced: {}", Pod::HAS_NO_SUCH_LIMIT),
            "--allow-unenforced-limits goes on without it"
        ));
    }
    let mut limits = Map::new();
    limits.extend(plan.limits.memory_max.map(|it| ("memory".into(), it.0.to_string().into())));
    let in_millicores = plan.limits.cpu_quota.map(|it| format!("{}m", u64::from(it.0) * 10));
    limits.extend(in_millicores.map(|it| ("cpu".into(), it.into())));
    for need in plan.needs() {
        let Some(name) = cluster.resources.get(&need.kind).or(need.profile.resource.as_ref())
        else {
            bail!(LabError::new(
                format!("no Kubernetes resource is known for the device {}", need.kind),
                format!("pass --k8s-resource {}=NAME", need.kind)
            ));
        };
        limits.insert(name.clone(), need.count.to_string().into());
    }
    // What has a limit and no request is requested in full.
    let cpus = plan.limits.cpus.as_ref().map(|it| it.0.len() as u32).or(plan.lab.wants_cpus);
    let requests =
        cpus.filter(|_| plan.limits.cpu_quota.is_none()).map(|it| json!({"cpu": it.to_string()}));
    Ok(json!({"limits": limits, "requests": requests}))
}
