//! A made-up host: a tree laid out like the kernel's sysfs, and a stand-in for Docker's socket.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::support::{Project, Ran};

pub const INTEL: &str = "0x8086";

pub struct Host {
    pub project: Project,
}

impl Host {
    pub fn new() -> Self {
        let host = Self { project: Project::new() };
        host.hl_smi("exit 1");
        host.program("nvidia-smi", "exit 1");
        host
    }

    /// A PCI function that no driver has taken. Returns its folder.
    pub fn pci(&self, address: &str, vendor: &str, class: &str) -> String {
        let dir = format!("host/sys/devices/pci0000:00/{address}");
        for (name, value) in [("vendor", vendor), ("class", class), ("device", "0x7d55")] {
            self.project.write(&format!("{dir}/{name}"), format!("{value}\n"));
        }
        self.link(&dir, &format!("host/sys/bus/pci/devices/{address}"));
        dir
    }

    fn drive(&self, dir: &str, driver: &str, class: &str, dev: &str, names: &[String]) {
        self.link(&format!("host/sys/bus/pci/drivers/{driver}"), &format!("{dir}/driver"));
        for name in names {
            self.link(dir, &format!("{dir}/{class}/{name}/device"));
            self.link(&format!("{dir}/{class}/{name}"), &format!("host/sys/class/{class}/{name}"));
            self.project.write(&format!("host/dev/{dev}/{name}"), "");
        }
    }

    pub fn gpu(&self, index: u32, vendor: &str, driver: &str) {
        let dir = self.pci(&format!("0000:0{index}:02.0"), vendor, "0x030000");
        let names = [format!("card{index}"), format!("renderD{}", 128 + index)];
        self.drive(&dir, driver, "drm", "dri", &names);
    }

    pub fn npu(&self, index: u32) {
        let dir = self.pci("0000:00:0b.0", INTEL, "0x120000");
        self.drive(&dir, "intel_vpu", "accel", "accel", &[format!("accel{index}")]);
        self.project.write("host/sys/module/intel_vpu/version", "1.0.0\n");
    }

    /// Returns its folder.
    pub fn gaudi(&self, index: u32, module: u32) -> String {
        let dir = self.pci(&format!("0000:b{index}:00.0"), "0x1da3", "0x120000");
        let names = [format!("accel{index}"), format!("accel_controlD{index}")];
        self.drive(&dir, "habanalabs", "accel", "accel", &names);
        self.project.write(&format!("{dir}/module_id"), format!("{module}\n"));
        self.project.write(&format!("{dir}/device_type"), "GAUDI2\n");
        self.project.write(&format!("{dir}/status"), "Operational\n");
        self.project.write("host/sys/module/habanalabs/version", "1.24.1-1a2b3c4\n");
        dir
    }

    /// Its UUID is `GPU-aaaN`, and its node is not in the order of its address.
    pub fn nvidia(&self, index: u32) {
        self.gpu(index, "0x10de", "nvidia");
        let minor = 7 - index;
        let information = format!(
            "Model: \t\t NVIDIA L4\nIRQ: 9\nGPU UUID: \t GPU-aaa{index}\nVideo BIOS: \t 95.04.29\nDevice Minor: \t {minor}\n"
        );
        self.project.write(
            &format!("host/proc/driver/nvidia/gpus/0000:0{index}:02.0/information"),
            information,
        );
        for node in [&format!("nvidia{minor}"), "nvidiactl", "nvidia-uvm"] {
            self.project.write(&format!("host/dev/{node}"), "");
        }
    }

    /// Returns the file that says how much of its memory is in use.
    pub fn amd(&self, index: u32) -> String {
        self.gpu(index, "0x1002", "amdgpu");
        self.project.write("host/dev/kfd", "");
        let file = format!("host/sys/devices/pci0000:00/0000:0{index}:02.0/mem_info_vram_used");
        self.project.write(&file, "1024\n");
        file
    }

    pub fn hl_smi(&self, script: &str) {
        self.program("hl-smi", script);
    }

    pub fn program(&self, name: &str, script: &str) {
        let file = self.project.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn link(&self, target: &str, name: &str) {
        let name = self.project.path(name);
        fs::create_dir_all(name.parent().unwrap()).unwrap();
        symlink(self.project.path(target), name).unwrap();
    }

    pub fn node(&self, name: &str) -> String {
        self.project.path(&format!("host/dev/{name}")).to_string_lossy().into_owned()
    }

    /// It has no Docker, until [`Self::start_docker`].
    pub fn command(&self, args: &[&str], env: &[(&str, &str)]) -> Command {
        let mut command = self.project.command(args);
        for (name, _) in std::env::vars() {
            if ["SLURM_", "HABANA_", "ZE_", "CUDA_", "HIP_", "ROCR_", "GGML_"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
            {
                command.env_remove(name);
            }
        }
        let path =
            format!("{}:{}", self.project.path("bin").display(), std::env::var("PATH").unwrap());
        command
            .env("REPROLAB_DEVICE_ROOT", self.project.path("host"))
            .env("DOCKER_HOST", format!("unix://{}", self.project.path("docker.sock").display()))
            .env("PATH", path)
            .envs(env.iter().copied());
        command
    }

    pub fn reprolab(&self, args: &[&str], env: &[(&str, &str)]) -> Ran {
        self.command(args, env).output().unwrap().into()
    }

    /// An engine that has every image, and refuses every container. Gives the requests for those,
    /// and the first lines of those for builds.
    pub fn start_docker(&self, runtimes: &[&str]) -> mpsc::Receiver<Value> {
        self.start_engine("Docker", "20.10.0", runtimes)
    }

    pub fn start_engine(
        &self,
        name: &str,
        version: &str,
        runtimes: &[&str],
    ) -> mpsc::Receiver<Value> {
        let listener = UnixListener::bind(self.project.path("docker.sock")).unwrap();
        let runtimes: Value = runtimes.iter().map(|name| (*name, json!({}))).collect();
        let about = json!({
            "ApiVersion": "1.41", "Components": [{"Name": name, "Version": version}],
            "ServerVersion": version, "Runtimes": runtimes,
        });
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| answer(stream, &about, &sender))
        });
        requests
    }
}

fn answer(mut stream: UnixStream, about: &Value, created: &mpsc::Sender<Value>) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    if head.iter().any(|line| line == "transfer-encoding: chunked") {
        let ends = (&mut reader).split(b'\n').map_while(Result::ok).any(|line| line == b"0\r");
        assert!(ends && reader.read_exact(&mut [0; 2]).is_ok());
    }
    let asks = |path| head.first().is_some_and(|line| line.contains(path));
    let (status, reply) = if asks("/version") || asks("/info") {
        (200, about.clone())
    } else if asks("/build") {
        created.send(head[0].clone().into()).ok();
        (400, json!({"message": "this engine builds no images"}))
    } else if asks("/images/reprolab-lab") {
        (404, json!({"message": "no such image"}))
    } else if asks("/images/") {
        (200, json!({"Id": "sha256:1234"}))
    } else if asks("/containers/create") {
        created.send(serde_json::from_slice(&body).unwrap()).ok();
        (400, json!({"message": "this engine makes no containers"}))
    } else {
        (404, json!({"message": "not found"}))
    };
    let reply = reply.to_string();
    let length = reply.len();
    write!(
        stream,
        "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{reply}"
    )
    .ok();
}

/// The entries of that kind in the journals of a run.
pub fn entries(project: &Project, ran: &Ran, kind: &str) -> Vec<Value> {
    let walk = walkdir::WalkDir::new(project.path(&ran.run_dir())).sort_by_file_name();
    let journals = walk.into_iter().flatten().filter(|file| file.file_name() == "journal.jsonl");
    let text: String = journals.map(|file| project.read(file.path())).collect();
    text.lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).unwrap().get(kind).cloned())
        .collect()
}
