//! A Kubernetes cluster of one node, in namespaces of its own.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::stdout_of;
use crate::parts::{conda_programs, export_base_image};
use crate::support::{Project, eventually, lacks, lacks_docker, lacks_root, repository};

pub const IMAGE: &str = "localhost/base:1";
const PACKAGES: [&str; 3] = ["kubernetes-server=1.31.4", "kubernetes-client=1.31.4", "etcd"];

pub struct Node {
    script: Child,
    path: String,
    dir: tempfile::TempDir,
}

impl Node {
    /// Runs `test` on a thread whose children are all in the cluster's network.
    pub fn with(test: impl FnOnce(&Self) + Send) {
        let has = |path: &str| Path::new(path).exists();
        let has_runtime = has("/usr/lib/cni/ptp") && has("/usr/bin/containerd");
        if lacks_root()
            || lacks_docker()
            || lacks("containerd and containernetworking-plugins", has_runtime)
            || lacks("cgroup v1", has("/sys/fs/cgroup/memory"))
        {
            return;
        }
        let programs = conda_programs("kubernetes", &PACKAGES);
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                crate::parts::unshare(libc::CLONE_NEWNET).unwrap();
                test(&Self::start(path));
            });
        });
    }

    fn start(path: String) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let file = |name: &str| dir.path().join(name);
        let mut tokens = String::new();
        for (user, group) in [("admin", "system:masters"), ("tester", "testers")] {
            let token = format!("{:x}", fastrand::u128(..));
            tokens += &format!("{token},{user},{user},{group}\n");
            let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority": file("tls.crt")});
            let config = json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "lab",
                "clusters": [{"name": "lab", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
            });
            fs::write(file(&format!("{user}.json")), config.to_string()).unwrap();
        }
        fs::write(file("tokens.csv"), tokens).unwrap();
        export_base_image(&file("layer.tar"));

        let mut script = Command::new("bash");
        script.arg(repository("tests/engines/remote/node.sh")).arg(dir.path());
        let script = script.env("PATH", &path).stdin(Stdio::piped()).spawn().unwrap();
        let mut node = Self { script, path, dir };
        eventually("the cluster starts", || {
            assert!(node.script.try_wait().unwrap().is_none(), "the node has ended");
            node.dir.path().join("started").exists()
        });
        node.ask("create namespace reprolab");
        // The manual's own Role, so that it is known to be enough.
        let (_, role) =
            include_str!("../../../docs/tasks/use-other-hosts.md").split_once("```yaml\n").unwrap();
        node.create(role.split_once("```").unwrap().0);
        node.ask("create rolebinding tester --role=reprolab --user=tester");
        node.await_ready();
        node
    }

    pub fn await_ready(&self) {
        eventually("the node takes pods", || {
            let node = &self.list("nodes").into_iter().next().unwrap_or_default();
            let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
                && node["spec"]["taints"].is_null()
        });
    }

    fn as_user(&self, user: &str, mut command: Command) -> Command {
        command.env("PATH", &self.path).env("KUBECACHEDIR", self.dir.path().join("discovery"));
        command.env("KUBECONFIG", self.dir.path().join(format!("{user}.json")));
        command
    }

    /// Makes `command` a client with only the rights that a run needs.
    pub fn client(&self, command: Command) -> Command {
        self.as_user("tester", command)
    }

    /// Runs kubectl as the administrator.
    pub fn ask(&self, words: &str) -> String {
        let mut kubectl = self.as_user("admin", Command::new("kubectl"));
        stdout_of(kubectl.args(words.split(' ')).arg("--namespace=reprolab"))
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        std::thread::sleep(std::time::Duration::from_millis(300));
        let list: Value = serde_json::from_str(&self.ask(&format!("get {kind} -o json"))).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    fn write(&self, text: &str) -> String {
        let file = self.dir.path().join("input");
        fs::write(&file, text).unwrap();
        file.display().to_string()
    }

    pub fn create(&self, manifest: &str) {
        self.ask(&format!("create --validate=false -f {}", self.write(manifest)));
    }

    /// Makes a PersistentVolumeClaim of a folder.
    pub fn share(&self, claim: &str, folder: &Path) {
        let (modes, size) = (["ReadWriteMany"], json!({"storage": "1Gi"}));
        let volume = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": folder}});
        let wish =
            json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": claim});
        for (kind, spec) in [("PersistentVolume", volume), ("PersistentVolumeClaim", wish)] {
            let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": claim}, "spec": spec});
            self.create(&object.to_string());
        }
    }

    /// The resource is a count, with no device behind it.
    pub fn offer(&self, resource: &str) {
        let status =
            json!({"status": {"capacity": {resource: "1"}, "allocatable": {resource: "1"}}});
        self.ask(&format!("patch node localhost --subresource=status -p {status}"));
    }

    /// As `kubectl drain` does.
    pub fn evict(&self, pod: &str) {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let file = self.write(&eviction.to_string());
        self.ask(&format!(
            "create --raw /api/v1/namespaces/reprolab/pods/{pod}/eviction -f {file}"
        ));
    }

    pub fn signal_kubelet(&self, signal: &str) {
        writeln!(self.script.stdin.as_ref().unwrap(), "{signal}").unwrap();
    }

    /// `reprolab WORDS` on this cluster, with `--json`.
    pub fn command(&self, project: &Project, words: &str) -> Command {
        let mut command = project.command(&Vec::from_iter(words.split(' ')));
        command.args(["--json", "--on", "k8s://lab/reprolab"]);
        if !words.contains("--k8s-image") {
            command.args(["--k8s-image", IMAGE]);
        }
        self.client(command)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in ["ctr", "containerd", "kube-apiserver", "kubelet"] {
                let file = self.dir.path().join(format!("{log}.log"));
                let text = fs::read_to_string(file).unwrap_or_default();
                let lines: Vec<_> = text.lines().collect();
                eprintln!("--- {log}\n{}", lines[lines.len().saturating_sub(8)..].join("\n"));
            }
        }
        // Waiting closes its stdin.
        self.script.wait().ok();
    }
}
