//! cgroup v2 on a real kernel, with and without systemd. One guest runs every case of
//! cgroup_v2/cases.sh, under software emulation and with no network device.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{BINARY, Project, Ran, lacks, repository, succeeds};

const FILES: &str = "tests/engines/cgroup_v2";

#[test]
fn limits_hold_on_a_real_kernel() {
    let can_boot = cfg!(target_arch = "x86_64")
        && succeeds("qemu-system-x86_64", &["--version"])
        && succeeds("apt-cache", &["show", "linux-image-cloud-amd64"]);
    if lacks("qemu-system-x86, on Debian for x86-64 after `apt-get update`", can_boot) {
        return;
    }
    let guest = Guest::boot();
    without_systemd(&guest);
    as_root(&guest);
    as_an_ordinary_user(&guest);
}

fn without_systemd(guest: &Guest) {
    guest.ran("root-cgroup").exits(0).verdicts(&["reproduced"]).fails(&["within-memory"]);

    guest.ran("alone").exits(0).verdicts(&["clean"]);
    assert!(guest.cgroup("alone").starts_with("/sys/fs/cgroup/box/reprolab-"));
    // The cgroup that it borrowed has no controller on, and takes a process again.
    assert_eq!(guest.ran("after-alone").exits(0).stdout.trim(), "0::/box");

    guest.ran("shared").exits(3).verdicts(&["error"]).says("other processes share the cgroup");
    guest.ran("slurm").exits(3).verdicts(&["error"]).says("--cpus-per-task");
    guest.ran("no-access").exits(3).verdicts(&["error"]).says("run as root");
    guest.ran("no-access-no-limits").exits(0).verdicts(&["clean"]);
}

fn as_root(guest: &Guest) {
    let ran = guest.ran("root");
    ran.exits(0).verdicts(&["clean", "clean", "clean", "reproduced"]);
    assert!(guest.cgroup("root").starts_with("/sys/fs/cgroup/system.slice/reprolab-"));
    assert!(guest.limits("root").contains(&throttled()), "{:?}", guest.limits("root"));
    assert!(guest.limits("root").contains(&json!({"cpus": "1"})));
}

fn as_an_ordinary_user(guest: &Guest) {
    guest.ran("no-manager").exits(3).verdicts(&["error"]).says("loginctl enable-linger");

    // Debian gives users every controller but cpuset.
    let ran = guest.ran("user");
    ran.exits(3).verdicts(&["clean", "error", "clean", "reproduced"]);
    ran.says("the cpuset controller is not delegated").says("Delegate=cpu cpuset memory pids");
    assert!(guest.cgroup("user").contains("/user@1000.service/"));
    assert!(guest.limits("user").contains(&throttled()), "{:?}", guest.limits("user"));

    let lacks = &guest.ran("doctor").exits(4).json()["labs"][0]["lacks"];
    assert_eq!(lacks.as_array().unwrap().len(), 1, "{lacks}");
    assert!(lacks[0]["remedy"].as_str().unwrap().contains("Delegate=cpu cpuset"), "{lacks}");

    guest.ran("terminated").exits(143);
    guest.ran("killed").exits(0).says("survivors: 2");

    guest.ran("fixed").exits(0).verdicts(&["clean"]);
    assert_eq!(guest.limits("fixed"), [json!({"cpus": "1"})]);
}

fn throttled() -> Value {
    json!({"memory_high": "16M", "memory_max": "64M", "swap_max": "48M", "cpu_quota": "50%", "pids": "12"})
}

struct Guest {
    /// By `CASE PART`.
    sections: BTreeMap<String, String>,
    console: String,
}

impl Guest {
    fn boot() -> Self {
        let (base, project) = (base(), Project::new());
        // The kernel unpacks one archive after another.
        let pack = r#"mkdir -p root/test && cp "$1"/* "$2" root/test && mv root/test/init root
            cd root && { cat "$3/base.cpio"; find . | "$3/busybox" cpio -o -H newc -R 0:0; } >../initrd"#;
        let mut packer = Command::new("sh");
        packer.args(["-ec", pack, "sh", &repository(FILES), BINARY]).arg(&base);
        run(packer.current_dir(project.path("")));

        let mut qemu = Command::new("timeout");
        qemu.args(["1800", "qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "1G"])
            .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"])
            .args(["-serial", "file:console", "-serial", "file:results", "-initrd", "initrd"])
            .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check"])
            .arg("-kernel")
            .arg(base.join("vmlinuz"));
        let ended = qemu.current_dir(project.path("")).stdin(Stdio::null()).status().unwrap();
        let console = project.read("console");
        assert!(ended.success(), "qemu: {ended}\n{console}");
        let results = project.read("results").replace('\r', "");
        let sections = results.split("@@ ").filter_map(|section| section.split_once('\n'));
        Self {
            sections: sections.map(|(name, text)| (name.into(), text.into())).collect(),
            console,
        }
    }

    #[track_caller]
    fn part(&self, case: &str, part: &str) -> &str {
        let text = self.sections.get(&format!("{case} {part}"));
        text.unwrap_or_else(|| panic!("the guest never ran `{case}`\n{}", self.console))
    }

    /// Also holds that the case left no cgroup, process or lease behind.
    #[track_caller]
    fn ran(&self, case: &str) -> Ran {
        let ran = Ran {
            code: self.part(case, "code").trim().parse().ok(),
            stdout: self.part(case, "stdout").into(),
            stderr: self.part(case, "stderr").into(),
        };
        assert_eq!(self.part(case, "leftovers"), "", "`{case}` left these behind\n{ran}");
        ran
    }

    fn scopes(&self, case: &str) -> impl Iterator<Item = Value> {
        self.part(case, "journal").lines().map(|line| {
            let scope = serde_json::from_str::<Value>(line).unwrap()["scope"].take();
            assert_eq!(scope["cgroup_version"], 2, "{scope}");
            assert_eq!(scope["watches_memory"], true, "{scope}");
            scope
        })
    }

    fn cgroup(&self, case: &str) -> String {
        self.scopes(case).next().unwrap()["cgroup"].as_str().unwrap().to_owned()
    }

    /// As each variant's record has them.
    fn limits(&self, case: &str) -> Vec<Value> {
        self.scopes(case).map(|mut scope| scope["limits"].take()).collect()
    }
}

/// The folder with the kernel and the root file system. It is made once for each version of the script.
fn base() -> PathBuf {
    let script = repository(&format!("{FILES}/make-guest.sh"));
    let key = hex::encode(&Sha256::digest(fs::read(&script).unwrap())[..6]);
    let dir = std::env::home_dir().unwrap().join(format!(".cache/reprolab-tests/guest-{key}"));
    fs::create_dir_all(&dir).unwrap();
    let lock = File::open(&dir).unwrap();
    lock.lock().unwrap();
    // The script writes the kernel last.
    if !dir.join("vmlinuz").exists() {
        run(Command::new("bash").arg(&script).arg(&dir));
    }
    dir
}

fn run(command: &mut Command) {
    Ran::from(command.output().unwrap()).exits(0);
}
