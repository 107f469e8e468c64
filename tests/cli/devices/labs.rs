//! What the hardware labs say and run, as far as that shows without the hardware.

use std::process::Command;

use regex::Regex;
use serde_json::Value;

use super::host::{Host, entries};
use crate::support::{Project, Ran, python, repository, succeeds};

fn plans(project: &Project, args: &[&str]) -> Vec<Value> {
    let checked = project.reprolab(&[&["check", "--json"], args].concat()).exits(0).json();
    checked["scenarios"][0]["variants"].as_array().unwrap().clone()
}

fn plan_of_lab(lab: &str, flags: &[&str]) -> Value {
    let project = Project::new();
    project.write("s.yaml", format!("lab: {lab}\nmodel: tiny-llama\n"));
    plans(&project, &[&["s.yaml"], flags].concat()).remove(0)
}

#[test]
fn log_checks_know_the_lines_of_each_engine() {
    let buffer =
        |name: &str, size| format!("load_tensors: {name:>12} model buffer size = {size:>8} MiB");
    let on_cpu = buffer("CPU_Mapped", "136.40");
    for (lab, check, matching, other) in [
        (
            "llama-cpp-openvino-gpu",
            "device-used",
            buffer("OPENVINO1", "9.00"),
            buffer("OPENVINO0", "0.00"),
        ),
        (
            "llama-cpp-openvino",
            "no-opencl-error",
            "Failed to create OpenCL context: -5".into(),
            "Failed to get OpenCL max allocation size: -30".into(),
        ),
        ("llama-cpp-cuda", "device-used", buffer("CUDA0", "136.40"), buffer("CUDA_Host", "28.69")),
        ("llama-cpp-cuda-image", "device-used", buffer("CUDA1", "0.50"), on_cpu.clone()),
        ("llama-cpp-rocm", "device-used", buffer("ROCm0", "136.40"), buffer("CUDA0", "136.40")),
        ("llama-cpp-rocm-image", "device-used", buffer("ROCm0", "136.40"), on_cpu.clone()),
        (
            "llama-cpp-vulkan-image",
            "device-used",
            buffer("Vulkan0", "136.40"),
            "load_tensors: offloaded 31/31 layers to GPU".into(),
        ),
        (
            "llama-cpp-vulkan",
            "no-device-error",
            "  what():  vk::Queue::submit: ErrorDeviceLost".into(),
            "ggml_vulkan: Failed to allocate pinned memory (vk::Device::allocateMemory: ErrorOutOfDeviceMemory)".into(),
        ),
        (
            "llama-cpp-lavapipe",
            "no-device-error",
            "0.12.345.678 E ggml_vulkan: device lost on Vulkan0".into(),
            "ggml_vulkan: Warning: Device type is CPU.".into(),
        ),
        (
            "llama-cpp-vulkan-image",
            "no-device-error",
            "ggml_vulkan: waitForFences error ErrorDeviceLost at ggml-vulkan.cpp:9".into(),
            "ggml_vulkan: Found 1 Vulkan devices:".into(),
        ),
        ("vllm-cuda", "device-used", "device_config=cuda, ".into(), "device_config=cpu, ".into()),
    ] {
        let plan = plan_of_lab(lab, &[]);
        let pattern = Regex::new(plan["lab"]["checks"][check]["log"].as_str().unwrap()).unwrap();
        assert!(pattern.is_match(&matching) && !pattern.is_match(&other), "{lab}: {pattern}");
    }
}

#[test]
fn the_openvino_labs_name_no_device_and_take_other_releases() {
    let plan = plan_of_lab(
        "llama-cpp-openvino-gpu",
        &["--set", "openvino=2026.4.1", "--set", "compute_runtime=26.40.40196.8"],
    );
    let lab = plan["lab"].to_string();
    assert!(!plan["lab"]["serve"].to_string().contains("-dev"));
    assert!(
        lab.contains("openvino==2026.4.1") && lab.contains("intel-ocloc_26.40.40196.8-0"),
        "{lab}"
    );
    assert!(
        plan_of_lab("llama-cpp-openvino-npu", &[])["lab"]["about"]
            .to_string()
            .contains("driver's compiler")
    );
}

#[test]
fn the_igpu_scenario_lets_the_accepted_fix_compile_again() {
    let full = plans(&Project::new(), &["openvino-split-boundary-igpu", "--variant", "full"])
        .pop()
        .unwrap();
    let checks = full["checks"].to_string();
    assert!(checks.contains("model cache HIT") && checks.contains("numerics"), "{checks}");
    assert!(!checks.contains("import failed"), "{checks}");
}

#[test]
fn a_gaudi_fix_finds_both_packages_when_they_lie_apart() {
    let project = Project::new();
    for package in ["site/vllm", "checkout/vllm_gaudi", "both/vllm", "both/vllm_gaudi"] {
        project.write(&format!("{package}/__init__.py"), package);
    }
    let root = |path: &str| {
        let mut command = Command::new(python());
        command.arg(repository("labs/vllm/both_packages.py")).current_dir(project.path(""));
        let ran = Ran::from(
            command.env("PYTHONPATH", path).env("TMPDIR", project.path("")).output().unwrap(),
        );
        ran.exits(0).stdout.trim().to_owned()
    };
    assert!(root("both").ends_with("/both"));
    let linked = root("site:checkout");
    assert_eq!(project.read(format!("{linked}/vllm/__init__.py")), "site/vllm");
    assert_eq!(project.read(format!("{linked}/vllm_gaudi/__init__.py")), "checkout/vllm_gaudi");
}

#[test]
fn libraries_are_installed_from_wherever_a_source_leaves_them() {
    let host = Host::new();
    let libraries = ["src/libllama.so", "ggml/src/libggml.so", "bin/libmtmd.so.0"];
    host.program("ninja", &libraries.map(|it| format!("echo {it}: LINKER")).join("\n"));
    for file in libraries
        .iter()
        .chain(&["bin/llama-server", "bin/libstale.so", "include/llama.h", "ggml/include/ggml.h"])
    {
        host.project.write(&format!("tree/{file}"), "");
    }
    let mut command = Command::new("sh");
    command.args([&repository("labs/llama-cpp-cpu/install.sh"), "tree", "tree", "prefix"]);
    let path = format!("bin:{}", std::env::var("PATH").unwrap());
    Ran::from(command.current_dir(host.project.path("")).env("PATH", path).output().unwrap())
        .exits(0);
    assert_eq!(std::fs::read_dir(host.project.path("prefix/lib")).unwrap().count(), 3);
    assert!(
        !plan_of_lab("llama-cpp-cpu", &[])["lab"]["build"].to_string().contains("EXAMPLES=OFF")
    );
}

#[test]
fn an_image_of_llama_cpp_gets_the_lab_that_knows_its_layout() {
    let project = Project::new();
    let args = ["new", "report", "--server", "llama-server -c 512", "--model", "tiny-llama"];
    project.reprolab(&[&args[..], &["--source", "image:llama.cpp:server"]].concat()).exits(0);
    let plan = plans(&project, &["report"]).remove(0);
    assert_eq!(
        (&plan["lab"]["serve"][0], &plan["env"]["LD_LIBRARY_PATH"]),
        (&"/app/llama-server".into(), &"/app".into())
    );
}

#[test]
fn every_part_of_a_model_is_fetched_and_digested() {
    let digest = |second: &str| {
        let project = Project::new();
        let first = project.write("m-00001-of-00002.gguf", "one");
        project.write("m-00002-of-00002.gguf", second);
        let step = r#"{exec: [sh, -c, 'cat "$(dirname "$0")"/*2-of-*', "{{ model }}"]}"#;
        let ran =
            project.run(&format!("model: {{url: 'file://{}'}}\nsteps: [{step}]", first.display()));
        let model = entries(&project, ran.verdicts(&["clean"]), "model").remove(0);
        assert_eq!(model["bytes"], 6);
        model["sha256"].clone()
    };
    assert_ne!(digest("two"), digest("TWO"));
}

#[test]
fn a_build_is_told_its_commit() {
    let project = Project::new();
    project.write("engine/file", "");
    let git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.org commit -qm one && git rev-parse HEAD";
    let made = Ran::from(
        Command::new("sh").args(["-c", git]).current_dir(project.path("engine")).output().unwrap(),
    );
    let yaml = format!(
        r#"lab:
  api: openai
  serve: ["false"]
  build: {{run: [[sh, -c, 'echo $REPROLAB_COMMIT >$0/commit', "{{{{ prefix }}}}"]]}}
source: {{git: engine, rev: HEAD}}
steps: [{{exec: [grep, {}, "{{{{ prefix }}}}/commit"]}}]"#,
        made.exits(0).stdout.trim()
    );
    project.run_with(&yaml, &["--runtime", "process"]).verdicts(&["clean"]);
}

#[test]
fn slurm_is_asked_for_each_card_and_for_the_labs_cpus() {
    let host = Host::new();
    host.program("srun", &format!("echo \"$@\" >{}; exit 1", host.project.path("asked").display()));
    ["squeue", "scancel"].iter().for_each(|name| host.program(name, "exit 1"));
    host.project
        .write("s.yaml", "lab: {extends: vllm-gaudi, needs: [gaudi, gaudi]}\nmodel: {hf: a/b}");
    for (flags, wanted) in
        [(&[][..], "gaudi:2"), (&["--slurm-gres", "gaudi=gpu:hl225:1"], "gpu:hl225:2")]
    {
        host.reprolab(&[&["run", "s.yaml", "--on", "slurm://p"], flags].concat(), &[]).exits(3);
        let asked = host.project.read("asked");
        assert!(asked.contains(&format!("--cpus-per-task=8 --gres={wanted} ")), "{asked}");
    }
}

#[test]
fn auto_leaves_docker_where_only_root_could_set_a_limit() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;
    let host = Host::new();
    host.start_docker(&[]);
    host.project.write("engine/file", "");
    host.project.write(
        "s.yaml",
        "lab: {api: openai, serve: ['false']}\nsource: {path: engine}\nlimits: {memory_high: 1G}",
    );
    // An ordinary user may not be able to reach the build folder.
    assert!(succeeds(
        "cp",
        &[env!("CARGO_BIN_EXE_reprolab"), &host.project.path("tool").to_string_lossy()]
    ));
    for name in ["", "docker.sock"] {
        std::fs::set_permissions(host.project.path(name), PermissionsExt::from_mode(0o777))
            .unwrap();
    }
    let as_a_user = |args: &[&str]| {
        let usual = host.command(&[], &[]);
        let mut command = Command::new(host.project.path("tool"));
        command.args(args).envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        if nix::unistd::getuid().is_root() {
            command.uid(65534).gid(65534);
        }
        Ran::from(command.current_dir(host.project.path("")).output().unwrap())
    };
    as_a_user(&["run", "s.yaml", "--runtime", "auto"])
        .says("runtime: process (auto: in Docker, only root");
    std::fs::set_permissions(host.project.path("docker.sock"), PermissionsExt::from_mode(0o000))
        .unwrap();
    as_a_user(&["doctor"]).says("usermod -aG docker");
}

#[test]
fn labs_know_their_engines_quirks() {
    let hides_gpus = |lab| plan_of_lab(lab, &[])["env"]["GGML_DISABLE_VULKAN"] == "1";
    assert!(hides_gpus("llama-cpp-cpu") && !hides_gpus("llama-cpp-vulkan"));
    assert!(plan_of_lab("llama-cpp-cuda", &[])["lab"]["release_vars"]["native"].is_null());
    assert_eq!(plan_of_lab("ollama-image", &[])["switched_off"][0], "unique-ids");
}
