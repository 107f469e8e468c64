//! Podman, through the socket that the tool finds by itself.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::parts::export_base_image;
use crate::support::{BINARY, Project, Ran, eventually, lacks, lacks_docker, lacks_root, succeeds};

/// A user with no account. In its mount namespace it has subordinate ids.
const USER: u32 = 54321;
const CRASH: &str = "lab: contained
variants: {well: {}, crashes: {expect: {fails: {survives: SIGSEGV}}}}
steps:
  - send: {hi: {prompt: Hi}}
  - {send: {bad: {prompt: Hi, body: {fault: crash}}}, variants: [crashes]}";

struct Podman {
    project: Project,
    user: u32,
    service: Option<Child>,
}

impl Podman {
    /// Podman writes firewall rules and has fixed paths, so it gets a network and mounts of its own.
    fn with(user: u32, test: impl FnOnce(&Self) + Send) {
        let programs = "command -v podman && command -v slirp4netns && command -v newuidmap";
        let is_installed = succeeds("sh", &["-c", programs]);
        if lacks_root() || lacks_docker() || lacks("podman, slirp4netns and uidmap", is_installed) {
            return;
        }
        std::thread::scope(|scope| {
            scope.spawn(|| test(&Self::start(user)));
        });
    }

    fn start(user: u32) -> Self {
        let mut podman = Self { project: Project::new(), user, service: None };
        let project = &podman.project;
        export_base_image(&project.path("base.tar"));
        std::fs::copy(BINARY, project.path("reprolab")).unwrap();
        // Podman's own ulimits are above what some machines allow even to root.
        let settings =
            "[engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nruntime = 'runc'
            [containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']";
        project.write("containers.conf", settings);
        crate::parts::unshare(libc::CLONE_NEWNET | libc::CLONE_NEWNS).unwrap();
        // Hiding /run also hides Docker's socket.
        let isolate = format!(
            "mount --make-rprivate /; ip link set lo up
             for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done
             mkdir -p /run/podman run/podman net; chmod 700 run
             (cat /etc/passwd; echo tester:x:{USER}:{USER}::$PWD:/bin/sh) >passwd
             echo tester:700000:65536 | tee subuid >subgid
             for file in passwd subuid subgid; do mount --bind $file /etc/$file; done
             mount -t tmpfs none net; mknod -m 666 net/tun c 10 200; mount --move net /dev/net
             chown -R {user}:{user} ."
        );
        let mut shell = Command::new("sh");
        Ran::from(shell.args(["-ec", &isolate]).current_dir(project.path("")).output().unwrap())
            .exits(0);
        podman
            .run("podman", "import --change ENV=PATH=/usr/bin base.tar reprolab-base:bookworm")
            .exits(0);
        let mut service = podman.command("podman", "system service --time=0");
        let service = service.stdout(Stdio::null()).spawn().unwrap();
        let socket = if user == 0 { "/run/podman/podman.sock" } else { "run/podman/podman.sock" };
        let socket = project.path(socket);
        podman.service = Some(service);
        eventually("Podman listens", || socket.exists());
        podman
    }

    fn command(&self, program: &str, words: &str) -> Command {
        let (mut command, home) = (Command::new(program), self.project.path(""));
        command.args(words.split(' ')).current_dir(&home).uid(self.user).gid(self.user).env_clear();
        command.env("PATH", "/usr/sbin:/usr/bin").env("HOME", &home);
        command.env("CONTAINERS_CONF", home.join("containers.conf"));
        command.envs((self.user != 0).then(|| ("XDG_RUNTIME_DIR", home.join("run"))));
        command
    }

    fn run(&self, program: &str, words: &str) -> Ran {
        self.command(program, words).output().unwrap().into()
    }

    fn reprolab(&self, yaml: &str, words: &str) -> Ran {
        self.project.write("s.yaml", yaml);
        self.run(self.project.path("reprolab").to_str().unwrap(), words)
    }

    fn shows_a_crash_and_leaves_nothing(&self) {
        let ran = self.reprolab(CRASH, "run s.yaml --json");
        ran.verdicts(&["clean", "reproduced"]).says("Podman ");
        assert_eq!(self.run("podman", "ps --all --quiet").exits(0).stdout, "");
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        self.run("podman", "rm --all --force --time=0");
        if let Some(service) = &mut self.service {
            crate::support::signal(service, nix::sys::signal::SIGTERM);
            service.wait().ok();
        }
        // This ends the process that holds a user's namespace.
        self.run("podman", "system migrate");
    }
}

#[test]
fn as_root_it_enforces_limits() {
    Podman::with(0, |podman| {
        podman.shows_a_crash_and_leaves_nothing();
        podman.reprolab("", "doctor").says("Podman ");
        let yaml = "lab: contained
limits: {memory_max: 100M, swap_max: 0, cpu_quota: 50%}
steps: [send: {big: {prompt: Hi, body: {grow: 400}}}]";
        podman.reprolab(yaml, "run s.yaml --json").fails(&["within-memory"]);
    });
}

#[test]
fn rootless() {
    Podman::with(USER, Podman::shows_a_crash_and_leaves_nothing);
}
