//! The container that Docker is asked for. docs/hosts.md names the vendors' pages that it follows.

use std::os::unix::fs::chown;

use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::{Value, json};

use super::host::{Host, INTEL};
use crate::support::{lacks_docker, lacks_root};

fn request(host: &Host, scenario: &str) -> Value {
    let requests = host.start_docker(&["habana"]);
    host.project.write("s.yaml", scenario);
    host.reprolab(&["run", "s.yaml"], &[]).exits(3).says("this engine makes no containers");
    requests.try_recv().unwrap()
}

fn in_base_image(needs: &str) -> String {
    format!(
        "lab: {{api: openai, serve: [\"false\"], image: \"reprolab-base:bookworm\", needs: [{needs}]}}\n"
    )
}

fn mapped(host: &Host, nodes: &[&str]) -> Value {
    let mapping = |node: String| json!({"PathOnHost": node, "PathInContainer": node, "CgroupPermissions": "rw"});
    nodes.iter().map(|name| mapping(host.node(name))).collect()
}

#[test]
fn the_gaudi_lab_asks_for_one_card_as_intel_says() {
    let host = Host::new();
    host.gaudi(3, 6);
    host.gaudi(4, 2);
    host.project.write("model/config.json", "{}");
    let request = request(&host, "lab: vllm-gaudi\nmodel: {path: model}\n");
    let config = &request["HostConfig"];
    assert_eq!(config["Runtime"], "habana");
    assert_eq!(config["CapAdd"], json!(["SYS_NICE"]));
    assert_eq!((&config["IpcMode"], &config["ShmSize"]), (&json!("host"), &Value::Null));
    assert_eq!(config["Devices"], mapped(&host, &["accel/accel3", "accel/accel_controlD3"]));
    let env = [
        "HABANA_VISIBLE_DEVICES=3",
        "HABANA_VISIBLE_MODULES=6",
        "OMPI_MCA_btl_vader_single_copy_mechanism=none",
    ];
    assert_eq!(request["Env"], json!(env));
    assert_eq!((&config["Privileged"], &config["NetworkMode"]), (&Value::Null, &Value::Null));
    assert_eq!(config["PortBindings"]["8080/tcp"][0]["HostIp"], "127.0.0.1");
}

#[test]
fn an_intel_device_gets_its_node_and_nothing_more() {
    for (need, node) in [("intel-gpu", "dri/renderD129"), ("intel-npu", "accel/accel0")] {
        let host = Host::new();
        host.gpu(0, "0x10de", "nvidia");
        host.gpu(1, INTEL, "i915");
        host.npu(0);
        host.gaudi(1, 0);
        let config = &request(&host, &in_base_image(need))["HostConfig"];
        assert_eq!(config["Devices"], mapped(&host, &[node]));
        assert_eq!(config["CapAdd"], json!([]));
        assert_eq!((&config["Runtime"], &config["IpcMode"]), (&Value::Null, &Value::Null));
    }
}

#[test]
fn limits_are_in_dockers_units() {
    let limits = "limits: {memory_max: 55G, swap_max: 16G, cpu_quota: 400%, cpus: 0-3, pids: 512}";
    let config = &request(&Host::new(), &(in_base_image("") + limits))["HostConfig"];
    assert_eq!(config["Memory"], 55u64 << 30);
    assert_eq!(config["MemorySwap"], 71u64 << 30);
    assert_eq!((&config["CpuQuota"], &config["CpuPeriod"]), (&json!(400_000), &json!(100_000)));
    assert_eq!((&config["CpusetCpus"], &config["PidsLimit"]), (&json!("0-3"), &json!(512)));
    assert_eq!(config["Devices"], json!([]));
}

#[test]
fn a_real_container_has_the_node_and_its_group() {
    if lacks_docker() || lacks_root() {
        return;
    }
    let host = Host::new();
    host.gpu(0, INTEL, "i915");
    // The null device stands in for the GPU.
    let node = host.node("dri/renderD128");
    std::fs::remove_file(&node).unwrap();
    mknod(&*node, SFlag::S_IFCHR, Mode::S_IRWXU | Mode::S_IRWXG, makedev(1, 3)).unwrap();
    chown(&node, None, Some(4711)).unwrap();
    let steps = format!(
        "steps: [{{name: probe, exec: [sh, -ec, 'test -c {node}; echo >{node}; id -G']}}]\n\
         checks: {{in-group: {{exec: probe, matches: '\\b4711\\b'}}}}\n"
    );
    host.project.write("s.yaml", in_base_image("intel-gpu") + &steps);
    let real = std::env::var("DOCKER_HOST").unwrap_or_default();
    host.reprolab(&["run", "s.yaml", "--json"], &[("DOCKER_HOST", &real)]).verdicts(&["clean"]);
}
