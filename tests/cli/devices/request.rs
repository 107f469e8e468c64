//! The container that Docker is asked for. `devices/access.rs` names the vendors' pages.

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

#[test]
fn of_two_intel_gpus_a_container_gets_the_chosen_one_and_a_process_is_warned() {
    let host = Host::new();
    host.gpu(0, INTEL, "i915");
    host.gpu(1, INTEL, "xe");
    let requests = host.start_docker(&[]);
    host.project.write("s.yaml", in_base_image("intel-gpu"));
    for (choice, node) in [
        ("", "dri/renderD128"),
        ("renderD129", "dri/renderD129"),
        ("0000:01:02.0", "dri/renderD129"),
    ] {
        host.reprolab(&["run", "s.yaml"], &[("REPROLAB_DEVICES", choice)]).exits(3);
        assert_eq!(requests.try_recv().unwrap()["HostConfig"]["Devices"], mapped(&host, &[node]));
    }
    host.reprolab(&["doctor", "llama-cpp-openvino-gpu", "--runtime", "process"], &[])
        .exits(4)
        .says("with several Intel GPUs");
}

#[test]
fn an_nvidia_gpu_is_asked_for_in_the_way_that_the_host_has() {
    let classic = |more| json!([{"Driver": "nvidia", "DeviceIDs": ["GPU-aaa0"], "Capabilities": [["gpu", more, "utility"]]}]);
    let hook = "usr/bin/nvidia-container-runtime-hook";
    for (need, file, wanted) in [
        ("nvidia-gpu", hook, classic("compute")),
        ("vulkan", hook, classic("graphics")),
        (
            "nvidia-gpu",
            "etc/cdi/nvidia.yaml",
            json!([{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=GPU-aaa0"]}]),
        ),
    ] {
        let host = Host::new();
        host.nvidia(0);
        host.nvidia(1);
        host.project.write(&format!("host/{file}"), "");
        assert_eq!(request(&host, &in_base_image(need))["HostConfig"]["DeviceRequests"], wanted);
    }
}

#[test]
fn an_amd_gpu_is_its_nodes() {
    for (need, nodes) in
        [("amd-gpu", &["dri/renderD128", "kfd"][..]), ("vulkan", &["dri/renderD128"])]
    {
        let host = Host::new();
        host.amd(0);
        host.amd(1);
        let request = request(&host, &in_base_image(need));
        assert_eq!(request["HostConfig"]["Devices"], mapped(&host, nodes));
        assert_eq!(
            (&request["HostConfig"]["DeviceRequests"], &request["Env"]),
            (&Value::Null, &json!([]))
        );
    }
}

#[test]
fn an_image_is_built_with_the_proxy() {
    let host = Host::new();
    let requests = host.start_docker(&[]);
    host.project.write("s.yaml", r#"lab: {api: openai, serve: ["false"], image: {run: ["true"]}}"#);
    let env = [("HTTPS_PROXY", "http://127.0.0.1:9"), ("no_proxy", "inside.example")];
    host.reprolab(&["run", "s.yaml"], &env).exits(3).says("building the image");
    let line = requests.try_recv().unwrap().to_string();
    assert!(
        ["buildargs", "HTTPS_PROXY", "inside.example"].iter().all(|it| line.contains(it)),
        "{line}"
    );
}

#[test]
fn dockers_context_is_followed() {
    use sha2::Digest;
    let host = Host::new();
    host.start_docker(&[]);
    let endpoint = format!("unix://{}", host.project.path("docker.sock").display());
    let folder = hex::encode(sha2::Sha256::digest("rootless"));
    let meta = json!({"Name": "rootless", "Endpoints": {"docker": {"Host": endpoint}}});
    host.project.write(&format!("config/contexts/meta/{folder}/meta.json"), meta.to_string());
    host.project.write("config/config.json", r#"{"currentContext": "rootless"}"#);
    host.project.write("s.yaml", in_base_image(""));
    let run = |context| {
        let env = [("DOCKER_HOST", ""), ("DOCKER_CONFIG", "config"), ("DOCKER_CONTEXT", context)];
        host.reprolab(&["run", "s.yaml"], &env)
    };
    run("").exits(3).says("this engine makes no containers");
    run("gone").exits(3).says("unknown context `gone`");
}

#[test]
fn every_part_of_a_model_is_mounted_and_a_missing_one_is_the_labs_error() {
    let host = Host::new();
    let scenario = "lab: llama-cpp-image\nmodel: {path: m-00001-of-00002.gguf}\n";
    host.project.write("m-00001-of-00002.gguf", "1");
    let second = host.project.write("m-00002-of-00002.gguf", "2");
    let mounts = request(&host, scenario)["HostConfig"]["Mounts"].to_string();
    assert!(mounts.contains("m-00001-of") && mounts.contains("m-00002-of"), "{mounts}");
    std::fs::remove_file(second).unwrap();
    host.reprolab(&["run", "s.yaml"], &[]).exits(3).says("m-00002-of-00002.gguf");
}

#[test]
fn podman_is_asked_by_cdi_or_not_at_all() {
    let by_cdi = json!([{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=GPU-aaa0"]}]);
    for (version, file, wanted) in [
        ("5.4.0", "etc/cdi/nvidia.yaml", Some(by_cdi)),
        ("5.4.0", "etc/other", None),
        ("4.9.3", "etc/cdi/nvidia.yaml", None),
    ] {
        let host = Host::new();
        host.nvidia(0);
        host.project.write("host/usr/bin/nvidia-container-runtime-hook", "");
        host.project.write(&format!("host/{file}"), "");
        let requests = host.start_engine("Podman Engine", version, &[]);
        host.project.write("s.yaml", in_base_image("nvidia-gpu"));
        let said =
            if wanted.is_some() { "makes no containers" } else { "can't hand over the device" };
        host.reprolab(&["run", "s.yaml"], &[]).exits(3).says(said);
        let request = requests.try_recv().ok();
        assert_eq!(request.map(|it| it["HostConfig"]["DeviceRequests"].clone()), wanted);
    }
}

#[test]
fn a_pod_gets_its_devices_settings_and_the_runtime_class_that_the_cluster_has() {
    let host = Host::new();
    let made = host.project.path("job.json").display().to_string();
    let script = format!(
        r#"case "$*" in *"runtimeclass habana"*) exit 1 ;; *create*) cat >{made}; exit 1 ;; esac"#
    );
    host.program("kubectl", &script);
    let pod = |needs: &str, flags: &[&str]| {
        host.project.write("s.yaml", in_base_image(needs));
        host.reprolab(&[&["run", "s.yaml", "--on", "k8s://c/n"], flags].concat(), &[]).exits(3);
        let mut job: Value = serde_json::from_str(&host.project.read("job.json")).unwrap();
        job["spec"]["template"]["spec"].take()
    };
    let (nvidia, gaudi) = (pod("nvidia-gpu", &[]), pod("gaudi", &[]));
    assert_eq!(
        (&nvidia["runtimeClassName"], &nvidia["hostIPC"]),
        (&json!("nvidia"), &json!(false))
    );
    assert_eq!((&gaudi["runtimeClassName"], &gaudi["hostIPC"]), (&Value::Null, &json!(true)));
    assert_eq!(
        gaudi["containers"][0]["securityContext"]["capabilities"]["add"],
        json!(["SYS_NICE"])
    );
    assert_eq!(pod("nvidia-gpu", &["--k8s-runtime-class", "own"])["runtimeClassName"], "own");
}
