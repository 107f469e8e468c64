//! The request that creates a sandbox's container.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, HealthConfig, HostConfig, Mount, MountType,
    PortBinding,
};

use super::LABEL;
use crate::runtime::Spec;
use crate::runtime::devices::Request;

/// The port that the engine binds inside a container. Services take the next ones.
pub const PORT: u16 = 8080;

/// As a user, it leaves the image's environment as it is.
pub const ROOT: &str = "0";

/// As process 1 it can't be killed from inside, and its `wait` reaps orphans.
const IDLE: &str = "while :; do sleep 86400 & wait; done";

pub fn container(
    image: &str,
    user: Option<&str>,
    spec: &Spec,
    requests: &[&Request],
) -> ContainerCreateBody {
    let (limits, devices) = (&spec.limits, &spec.devices);
    let ports = || (PORT..=PORT + spec.services).map(|port| format!("{port}/tcp"));
    let loopback =
        PortBinding { host_ip: Some("127.0.0.1".into()), host_port: Some(String::new()) };
    let mut mounts: Vec<Mount> = Vec::new();
    for mount in &spec.mounts {
        let target = Some(mount.inside.to_string_lossy().into_owned());
        if mounts.iter().all(|earlier| earlier.target != target) {
            let source = Some(mount.host.to_string_lossy().into_owned());
            mounts.push(Mount {
                typ: Some(MountType::BIND),
                source,
                target,
                read_only: Some(!mount.writable),
                ..Mount::default()
            });
        }
    }
    let node = |path: &std::path::PathBuf| DeviceMapping {
        path_on_host: Some(path.to_string_lossy().into_owned()),
        path_in_container: Some(path.to_string_lossy().into_owned()),
        cgroup_permissions: Some("rw".into()),
    };
    let requests: Vec<_> = requests
        .iter()
        .map(|request| DeviceRequest {
            driver: Some(request.driver.clone()),
            device_ids: Some(request.ids.clone()),
            capabilities: (!request.capabilities.is_empty())
                .then(|| vec![request.capabilities.clone()]),
            ..DeviceRequest::default()
        })
        .collect();
    let host_config = HostConfig {
        memory: limits.memory_max.map(|size| size.0 as i64),
        // Docker counts memory and swap together, and would allow as much swap again if not told.
        memory_swap: limits
            .memory_max
            .map(|memory| limits.swap_max.map_or(-1, |swap| (memory.0 + swap.0) as i64)),
        cpu_period: limits.cpu_quota.map(|_| 100_000),
        cpu_quota: limits.cpu_quota.map(|percent| i64::from(percent.0) * 1000),
        cpuset_cpus: limits.cpus.as_ref().map(ToString::to_string),
        pids_limit: limits.pids.map(|pids| pids.get().into()),
        mounts: Some(mounts),
        port_bindings: spec
            .serves
            .then(|| ports().map(|port| (port, Some(vec![loopback.clone()]))).collect()),
        devices: Some(devices.nodes.iter().map(node).collect()),
        device_requests: (!requests.is_empty()).then_some(requests),
        group_add: Some(devices.groups.iter().map(u32::to_string).collect()),
        cap_add: Some(devices.capabilities.clone()),
        runtime: devices.docker_runtime.clone(),
        ipc_mode: devices.host_ipc.then(|| "host".into()),
        // PyTorch's workers talk through shared memory, of which Docker gives 64 MiB.
        shm_size: (!devices.host_ipc).then_some(4 << 30),
        ..HostConfig::default()
    };
    // The caller's user id has no home in the image, and no name.
    let identity = user
        .filter(|user| *user != ROOT)
        .into_iter()
        .flat_map(|_| ["HOME=/tmp".to_owned(), "USER=reprolab".to_owned()]);
    ContainerCreateBody {
        image: Some(image.into()),
        user: user.map(str::to_owned),
        entrypoint: Some(vec!["sh".into(), "-c".into(), IDLE.into()]),
        env: Some(
            identity
                .chain(devices.env.iter().map(|(name, value)| format!("{name}={value}")))
                .collect(),
        ),
        labels: Some(HashMap::from([(LABEL.to_owned(), "sandbox".to_owned())])),
        exposed_ports: spec.serves.then(|| ports().collect()),
        // An image's own health check would poll the engine while a step runs.
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".into()]),
            ..HealthConfig::default()
        }),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}
