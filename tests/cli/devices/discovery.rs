//! Which device a run gets, in the process runtime.

use std::fs;
use std::process::Child;

use nix::sys::signal::Signal;

use super::host::{Host, INTEL, entries};
use crate::support::{Ran, eventually, is_alive, signal};

/// A scenario whose probe runs `script` in the project's folder.
fn scenario(host: &Host, name: &str, needs: &str, script: &str) {
    let lab = format!(r#"{{api: openai, serve: ["false"], needs: [{needs}]}}"#);
    let step = format!(r#"{{exec: [sh, -c, 'cd "{{{{ here }}}}"; {script}'], timeout: 600s}}"#);
    host.project.write(name, format!("lab: {lab}\nsteps: [{step}]\n"));
}

/// Runs a probe that writes its environment to the file `env`.
fn run(host: &Host, needs: &str, env: &[(&str, &str)]) -> Ran {
    scenario(host, "s.yaml", needs, "env >env");
    host.reprolab(&["run", "s.yaml", "--json"], env)
}

#[track_caller]
fn variable(host: &Host, name: &str) -> String {
    let env = host.project.read("env");
    let value = env.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in\n{env}")).to_owned()
}

/// With indexes 0, 1 and 2, in the modules 6, 4 and 7.
fn three_gaudis() -> (Host, [String; 3]) {
    let host = Host::new();
    let dirs = [host.gaudi(0, 6), host.gaudi(1, 4), host.gaudi(2, 7)];
    (host, dirs)
}

#[test]
fn the_hardware_scenarios_are_skipped_before_anything_is_fetched() {
    let host = Host::new();
    let asked_of_docker = host.start_docker(&[]);
    let args = ["run", "openvino-split-boundary-igpu", "so-row-owners-gaudi", "--json"];
    let ran = host.reprolab(&args, &[]);
    for result in ran.exits(4).json()["results"].as_array().unwrap() {
        let device =
            if result["scenario"] == "so-row-owners-gaudi" { "gaudi" } else { "intel-gpu" };
        assert_eq!(result["verdict"], "skipped", "{ran}");
        assert!(result["reason"].as_str().unwrap().contains(&format!("has no {device}")), "{ran}");
    }
    ran.says("has no gaudi").says("has no intel-gpu");
    let cached = fs::read_dir(host.project.path(".cache")).unwrap();
    assert_eq!(cached.map(|shelf| shelf.unwrap().file_name()).collect::<Vec<_>>(), ["embedded"]);
    assert!(asked_of_docker.try_recv().is_err());
    host.reprolab(&[&args[..], &["--allow-skips"]].concat(), &[]).exits(0);
}

#[test]
fn kinds_are_told_apart_by_vendor() {
    let host = Host::new();
    host.gpu(0, "0x1002", "amdgpu");
    host.npu(0);
    run(&host, "intel-gpu", &[]).exits(4).says("this host has no intel-gpu");
    run(&host, "gaudi", &[]).exits(4).says("this host has no gaudi");

    host.gpu(1, INTEL, "i915");
    let ran = run(&host, "intel-npu, intel-gpu", &[]);
    let devices = &entries(&host.project, ran.exits(0), "placed")[0]["devices"];
    assert_eq!(devices["intel-gpu"], "Intel GPU 7d55 at 0000:01:02.0, renderD129");
    assert!(devices["intel-gpu driver"].as_str().unwrap().starts_with("i915 of Linux "));
    assert_eq!(devices["intel-npu driver"], "intel_vpu 1.0.0");
}

#[test]
fn a_device_that_cannot_be_used_is_skipped_with_its_remedy() {
    let host = Host::new();
    host.pci("0000:19:00.0", "0x1da3", "0x120000");
    run(&host, "gaudi", &[]).exits(4).says("0000:19:00.0").says("modprobe habanalabs");

    let dir = host.gaudi(0, 0);
    host.project.write(&format!("{dir}/status"), "Needs reset\n");
    run(&host, "gaudi", &[]).exits(4).says("`needs reset`");

    host.gpu(0, INTEL, "xe");
    fs::remove_file(host.node("dri/renderD128")).unwrap();
    run(&host, "intel-gpu", &[]).exits(4).says("no such node").says("--device");
}

#[test]
fn a_run_keeps_to_the_cards_that_were_allotted() {
    let (host, _) = three_gaudis();
    for (env, index, module) in [
        (&[][..], "0", "6"),
        (&[("HABANA_VISIBLE_DEVICES", "all")], "0", "6"),
        (&[("HABANA_VISIBLE_DEVICES", "2")], "2", "7"),
        (&[("HABANA_VISIBLE_MODULES", "\"4,7\"")], "1", "4"),
        (&[("HABANA_VISIBLE_MODULES", "4,7"), ("HABANA_VISIBLE_DEVICES", "0,2")], "2", "7"),
        (&[("SLURM_JOB_ID", "9"), ("SLURM_JOB_GPUS", "1,2")], "1", "4"),
        (&[("SLURM_JOB_ID", "9"), ("SLURM_JOB_GPUS", "1,2"), ("SLURM_STEP_GPUS", "2")], "2", "7"),
    ] {
        run(&host, "gaudi", env).exits(0);
        assert_eq!(variable(&host, "HABANA_VISIBLE_DEVICES"), index, "{env:?}");
        assert_eq!(variable(&host, "HABANA_VISIBLE_MODULES"), module, "{env:?}");
    }
    let none = [("HABANA_VISIBLE_MODULES", "0")];
    run(&host, "gaudi", &none).exits(4).says("HABANA_VISIBLE_MODULES=0 names no card");
}

#[test]
fn a_need_that_is_listed_twice_gets_two_cards() {
    let (host, _) = three_gaudis();
    run(&host, "gaudi, gaudi", &[]).exits(0);
    assert_eq!(variable(&host, "HABANA_VISIBLE_MODULES"), "6,4");
    let one = [("HABANA_VISIBLE_DEVICES", "1")];
    run(&host, "gaudi, gaudi", &one).exits(4).says("needs 2 of gaudi, and 1 can be used");
}

#[test]
fn hl_smi_adds_what_sysfs_lacks_and_steers_clear_of_busy_cards() {
    let (host, dirs) = three_gaudis();
    fs::remove_file(host.project.path(&format!("{}/module_id", dirs[1]))).unwrap();
    host.project.write(&format!("{}/cpucp_ver", dirs[1]), "hl-gaudi2-1.24.0-fw-62\n");
    host.hl_smi(
        r#"[ "$*" = "-Q bus_id,module_id,name,driver_version,memory.used -f csv,noheader" ] || exit 1
echo "a warning"
echo "0000:b2:00.0, N/A, N/A, N/A, N/A"
echo "0000:B1:00.0, 4, HL-225, 1.24.1-ffff, 768 MiB"
echo "0000:b0:00.0, 6, HL-225, 1.24.1-ffff, 98304 MiB""#,
    );
    let ran = run(&host, "gaudi", &[]);
    let devices = &entries(&host.project, ran.exits(0), "placed")[0]["devices"];
    assert_eq!(devices["gaudi"], "HL-225 at 0000:b1:00.0, accel1, module 4");
    assert_eq!(devices["gaudi driver"], "habanalabs 1.24.1-ffff");
    assert_eq!(devices["gaudi firmware"], "hl-gaudi2-1.24.0-fw-62");
}

#[test]
fn the_choice_of_gpu_reaches_the_engine() {
    let host = Host::new();
    host.gpu(0, INTEL, "i915");
    host.gpu(1, INTEL, "xe");
    run(&host, "intel-gpu", &[("ZE_AFFINITY_MASK", "1")]).exits(0);
    assert_eq!(variable(&host, "ZE_AFFINITY_MASK"), "1");
}

/// Starts a run that writes its card and process id to NAME.holds, and ends when NAME.go appears.
fn start(host: &Host, name: &str, cache: &str) -> Child {
    let script = format!(
        "echo $HABANA_VISIBLE_DEVICES $$ >{name}.new; mv {name}.new {name}.holds; \
         while [ -e {name}.holds ] && [ ! -e {name}.go ]; do sleep 0.1; done"
    );
    let file = format!("{name}.yaml");
    scenario(host, &file, "gaudi", &script);
    let log = fs::File::create(host.project.path(&format!("{name}.log"))).unwrap();
    let mut command = host.command(&["run", &file], &[]);
    command.env("REPROLAB_CACHE", host.project.path(cache)).stderr(log).spawn().unwrap()
}

fn held_by(host: &Host, name: &str) -> (String, String) {
    let read = || host.project.read(format!("{name}.holds"));
    eventually("the run has a card", || !read().is_empty());
    read().trim().split_once(' ').map(|(card, pid)| (card.into(), pid.into())).unwrap()
}

fn waits(host: &Host, name: &str) {
    let log = || host.project.read(format!("{name}.log"));
    eventually("the run waits", || log().contains("waiting for a free gaudi"));
    assert_eq!(host.project.read(format!("{name}.holds")), "");
}

fn finish(host: &Host, name: &str, run: Child) {
    host.project.write(&format!("{name}.go"), "");
    Ran::from(run.wait_with_output().unwrap()).exits(0);
}

#[test]
fn two_runs_never_share_a_card_whatever_their_caches() {
    let host = Host::new();
    host.gaudi(0, 0);
    host.gaudi(1, 1);
    let first = start(&host, "first", "a");
    assert_eq!(held_by(&host, "first").0, "0");
    let second = start(&host, "second", "b");
    assert_eq!(held_by(&host, "second").0, "1");

    let (third, impatient) = (start(&host, "third", "c"), start(&host, "impatient", "d"));
    waits(&host, "third");
    waits(&host, "impatient");
    signal(&impatient, Signal::SIGTERM);
    Ran::from(impatient.wait_with_output().unwrap()).exits(143);

    finish(&host, "second", second);
    assert_eq!(held_by(&host, "third").0, "1");
    finish(&host, "third", third);
    finish(&host, "first", first);
}

#[test]
fn the_engine_of_a_killed_run_is_gone_before_its_card_is_used_again() {
    let host = Host::new();
    host.gaudi(0, 0);
    let mut killed = start(&host, "killed", "a");
    let (_, orphan) = held_by(&host, "killed");
    let heir = start(&host, "heir", "a");
    waits(&host, "heir");
    killed.kill().unwrap();
    killed.wait().unwrap();
    held_by(&host, "heir");
    assert!(!is_alive(&orphan));
    finish(&host, "heir", heir);
}

#[test]
fn a_card_that_is_resetting_is_waited_for() {
    let host = Host::new();
    let status = format!("{}/status", host.gaudi(0, 0));
    host.project.write(&status, "In reset after device release\n");
    let run = start(&host, "run", "a");
    waits(&host, "run");
    host.project.write(&status, "Operational\n");
    finish(&host, "run", run);
}

#[test]
fn a_card_that_another_program_fills_is_waited_for() {
    let host = Host::new();
    host.gaudi(0, 0);
    let fill = |used| host.hl_smi(&format!("echo 0000:b0:00.0, 0, HL-225, 1.24.1, {used} MiB"));
    fill(98304);
    let run = start(&host, "run", "a");
    waits(&host, "run");
    fill(768);
    finish(&host, "run", run);
}

#[test]
fn each_start_waits_for_the_reset_and_a_failed_acquire_is_no_finding() {
    let host = Host::new();
    let status = host.project.path(&format!("{}/status", host.gaudi(0, 0))).display().to_string();
    let lab = |refusal: &str| {
        let script =
            format!("{refusal} || {{ echo Device acquire failed; exit 1; }}; exec python3 $0 $1");
        let serve =
            serde_json::json!(["sh", "-c", script, "{{ here }}/labs/server.py", "{{ port }}"]);
        format!("lab: {{api: openai, needs: [gaudi], serve: {serve}}}\n")
    };
    let reset = format!("echo In reset >{status}");
    let steps = format!("setup: [[sh, -c, '{reset}']]\nsteps: [{{send: {{a: {{prompt: Hi}}}}}}]");
    host.project.write("s.yaml", lab(&format!("grep -q Operational {status}")) + &steps);
    let log = fs::File::create(host.project.path("log")).unwrap();
    let run = host.command(&["run", "s.yaml"], &[]).stderr(log).spawn().unwrap();
    eventually("it waits", || host.project.read("log").contains("to reset"));
    fs::write(&status, "Operational\n").unwrap();
    Ran::from(run.wait_with_output().unwrap()).exits(0);

    host.project.write("s.yaml", lab("false"));
    host.reprolab(&["run", "s.yaml", "--json"], &[])
        .verdicts(&["error"])
        .says("could not get GAUDI2");
}

#[test]
fn nvidia_and_amd_cards_are_chosen_by_their_own_variables() {
    let host = Host::new();
    (0..2).for_each(|index| host.nvidia(index));
    (2..5).for_each(|index| drop(host.amd(index)));
    for (needs, env, name, wanted) in [
        ("nvidia-gpu", &[][..], "CUDA_VISIBLE_DEVICES", "0"),
        ("nvidia-gpu, nvidia-gpu", &[], "CUDA_DEVICE_ORDER", "PCI_BUS_ID"),
        ("nvidia-gpu, nvidia-gpu", &[], "CUDA_VISIBLE_DEVICES", "0,1"),
        ("nvidia-gpu", &[("CUDA_VISIBLE_DEVICES", "1")], "CUDA_VISIBLE_DEVICES", "1"),
        ("nvidia-gpu", &[("CUDA_VISIBLE_DEVICES", "GPU-aaa1")], "CUDA_VISIBLE_DEVICES", "1"),
        ("amd-gpu", &[("HIP_VISIBLE_DEVICES", "1")], "ROCR_VISIBLE_DEVICES", "1"),
        (
            "amd-gpu",
            &[("ROCR_VISIBLE_DEVICES", "1,2"), ("HIP_VISIBLE_DEVICES", "1")],
            "ROCR_VISIBLE_DEVICES",
            "2",
        ),
        ("amd-gpu, vulkan", &[("GGML_VK_VISIBLE_DEVICES", "3")], "GGML_VK_VISIBLE_DEVICES", "3"),
    ] {
        run(&host, needs, env).exits(0);
        assert_eq!(variable(&host, name), wanted, "{env:?}");
    }
    run(&host, "nvidia-gpu", &[("CUDA_VISIBLE_DEVICES", "")]).exits(4).says("names no card");
    let ran = run(&host, "nvidia-gpu", &[]);
    let devices = &entries(&host.project, &ran, "placed")[0]["devices"];
    assert_eq!(devices["nvidia-gpu"], "NVIDIA L4 at 0000:00:02.0, nvidia7");
}

#[test]
fn device_memory_is_read_from_a_file_or_a_program_and_never_guessed() {
    let host = Host::new();
    host.nvidia(0);
    host.npu(0);
    let used = host.amd(1);
    host.program("nvidia-smi", "echo 00000000:00:02.0, GPU-aaa0, NVIDIA L4, 570.1, 300 MiB");
    let check = "checks: {fits: {resource: device_memory, at_most: 1G}}";
    for (needs, verdict) in [
        ("nvidia-gpu", "clean"),
        ("amd-gpu", "regressed"),
        ("intel-npu", "inconclusive"),
        ("", "inconclusive"),
    ] {
        scenario(&host, "s.yaml", needs, &format!("echo 2000000000 >{used}"));
        host.project.write("s.yaml", host.project.read("s.yaml") + check);
        host.reprolab(&["run", "s.yaml", "--json"], &[]).verdicts(&[verdict]);
    }
}

#[test]
fn a_new_kind_of_device_is_a_file() {
    let host = Host::new();
    host.gpu(0, "0x1e52", "tenstorrent");
    run(&host, "gaudy", &[]).exits(2).says("did you mean `gaudi`?").says("s.yaml:1");
    let profile = "title: Wormhole\nentries: sys/class/drm/renderD{index}\nvendor: '0x1e52'
nodes: ['dri/renderD{index}']\nenv: {CARD: '{address}'}";
    host.project.write("labs/devices/wormhole.yaml", profile);
    run(&host, "wormhole", &[]).exits(0);
    assert_eq!(variable(&host, "CARD"), "0000:00:02.0");
    host.reprolab(&["doctor"], &[]).says("Wormhole 7d55 at 0000:00:02.0");
    host.project.write("labs/devices/wormhole.yaml", profile.replace("renderD{index}\n", "*\n"));
    run(&host, "wormhole", &[]).exits(2).says("wormhole.yaml:2");
}

#[test]
fn a_gpu_that_is_partly_in_use_is_no_finding() {
    let host = Host::new();
    host.nvidia(0);
    host.amd(1);
    let said =
        "ValueError: Free memory on device cuda:0 (2.6/80 GiB) on startup is less than desired";
    for needs in ["nvidia-gpu", "amd-gpu"] {
        let lab = format!("lab: {{extends: scripted, needs: [{needs}]}}");
        host.project.write("s.yaml", format!("{lab}\nargs: [--fail-start, '{said}']"));
        host.reprolab(&["run", "s.yaml", "--json"], &[]).verdicts(&["error"]).says("could not get");
    }
}
