//! Runs the binary as a user would, in a folder of its own.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_reprolab");

/// The scripted server crashes at once or not at all, unless a test says otherwise.
const SCRIPTED: &str = "api: llama-cpp\ntimeouts: {settle: 1ms}";

pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// The interpreter itself: a version manager's shim is slow, and forks.
pub fn python() -> &'static str {
    static PATH: OnceLock<String> = OnceLock::new();
    PATH.get_or_init(|| {
        let output = Command::new("python3")
            .args(["-c", "import sys; print(sys.executable)"])
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    })
}

/// Says aloud that a test can't run, and returns true. In CI it fails the test.
pub fn lacks(what: &str, is_present: bool) -> bool {
    if !is_present {
        assert!(std::env::var_os("CI").is_none(), "this test needs {what}");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // Past the test harness's capture.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("SKIPPED {test}: it needs {what}\n").as_bytes(),
        )
        .unwrap();
    }
    !is_present
}

pub fn succeeds(program: &str, args: &[&str]) -> bool {
    Command::new(program).args(args).output().is_ok_and(|output| output.status.success())
}

/// `just quick` leaves out what needs root or Docker, even where they are at hand.
fn is_quick() -> bool {
    std::env::var_os("REPROLAB_QUICK_TESTS").is_some()
}

pub fn lacks_root() -> bool {
    lacks("root", !is_quick() && nix::unistd::geteuid().is_root())
}

pub fn lacks_docker() -> bool {
    lacks(
        "Docker and the base image (`just setup`)",
        !is_quick() && succeeds("docker", &["image", "inspect", "reprolab-base:bookworm"]),
    )
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(child: &Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
}

pub struct Project {
    dir: tempfile::TempDir,
    own_cache: bool,
}

impl Project {
    /// With an empty cache, and tests/support/server.py as the labs `scripted` and, in Docker, `contained`.
    pub fn new() -> Self {
        let project = Self { dir: tempfile::tempdir().unwrap(), own_cache: true };
        project.write("labs/server.py", include_str!("server.py"));
        let serve = format!(
            r#"[{}, "{{{{ here }}}}/server.py", "{{{{ port }}}}", --host, "{{{{ host }}}}"]"#,
            python()
        );
        project.write("labs/scripted.yaml", format!("{SCRIPTED}\nserve: {serve}\n"));
        let in_image = r#"[python3, "{{ here }}/server.py", "{{ port }}", --host, "{{ host }}"]"#;
        project.write(
            "labs/contained.yaml",
            format!("{SCRIPTED}\nimage: reprolab-base:bookworm\nserve: {in_image}\n"),
        );
        project
    }

    /// With the user's cache, so that real engines are built once.
    pub fn with_shared_cache() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), own_cache: false }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join(name)).unwrap_or_default())
            .into_owned()
    }

    /// The entries of one kind in the journal that was written last.
    pub fn journal(&self, kind: &str) -> Vec<Value> {
        let walk =
            walkdir::WalkDir::new(self.path("artifacts")).sort_by_file_name().into_iter().flatten();
        let journals = walk.filter(|entry| entry.file_name() == "journal.jsonl");
        let newest = journals.max_by_key(|entry| {
            entry.metadata().ok().and_then(|metadata| metadata.modified().ok())
        });
        let text = newest.map(|entry| self.read(entry.path())).unwrap_or_default();
        text.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok()?.get(kind).cloned())
            .collect()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(args)
            .current_dir(self.dir.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for name in
            ["REPROLAB_RUNTIME", "REPROLAB_ARTIFACTS", "REPROLAB_BASE_IMAGE", "CLICOLOR_FORCE"]
        {
            command.env_remove(name);
        }
        if self.own_cache {
            command.env("REPROLAB_CACHE", self.path(".cache")).env("HF_HOME", self.path(".hub"));
        }
        command
    }

    pub fn reprolab(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// Writes `yaml` to s.yaml, and runs it with `--json` and `flags`.
    pub fn run_with(&self, yaml: &str, flags: &[&str]) -> Ran {
        self.write("s.yaml", yaml);
        self.reprolab(&[&["run", "s.yaml", "--json"], flags].concat())
    }

    /// Unpacks b.zip, and runs its repro.sh.
    pub fn repro_sh(&self, args: &[&str], env: &[(&str, &str)]) -> Ran {
        let unzip =
            Command::new("unzip").args(["-qo", "b.zip"]).current_dir(self.path("")).status();
        assert!(unzip.unwrap().success());
        let mut command = Command::new(self.path("b/repro.sh"));
        command.args(args).envs(env.iter().copied()).current_dir(self.path(""));
        command.output().unwrap().into()
    }

    /// Starts the scripted server on a free port, as a user of `--url` would have.
    pub fn serve(&self) -> Server {
        self.serve_with(&["0"])
    }

    pub fn serve_with(&self, args: &[&str]) -> Server {
        self.serve_script(include_str!("server.py"), args)
    }

    /// The script prints its port.
    pub fn serve_script(&self, script: &str, args: &[&str]) -> Server {
        let mut command = Command::new(python());
        command.arg("-c").arg(script).args(args);
        let child = command.stdout(fs::File::create(self.path("served")).unwrap()).spawn().unwrap();
        eventually("the server listens", || self.read("served").ends_with('\n'));
        let port = self.read("served").split_whitespace().last().unwrap().to_owned();
        Server { child, url: format!("http://127.0.0.1:{port}/v1") }
    }

    /// Runs `client` with the address of `reprolab record`, and then presses Ctrl-C.
    pub fn record(&self, flags: &[&str], client: impl FnOnce(&str)) -> Ran {
        let said = fs::File::create(self.path("proxy")).unwrap();
        let proxy = self.command(&[&["record"], flags].concat()).stderr(said).spawn().unwrap();
        eventually("the proxy listens", || self.read("proxy").contains("when it is done"));
        let said = self.read("proxy");
        let address = said.split([' ', ';']).find(|word| word.starts_with("http://")).unwrap();
        let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| client(address)));
        signal(&proxy, nix::sys::signal::SIGINT);
        let ended = proxy.wait_with_output().unwrap().into();
        let ran = Ran { stderr: self.read("proxy"), ..ended };
        assert!(done.is_ok(), "{ran}");
        ran
    }

    /// Runs a scenario for the scripted lab.
    pub fn run(&self, yaml: &str) -> Ran {
        self.run_with(&format!("lab: scripted\n{yaml}"), &[])
    }
}

pub struct Server {
    child: Child,
    pub url: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "exit {:?}\n--- stdout\n{}\n--- stderr\n{}",
            self.code, self.stdout, self.stderr
        )
    }
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }

    /// Relative to the project.
    pub fn run_dir(&self) -> String {
        self.json()["run_dir"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn result(&self, index: usize) -> Value {
        self.json()["results"][index].clone()
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in\n{self}");
        self
    }

    #[track_caller]
    pub fn verdicts(&self, expected: &[&str]) -> &Self {
        let json = self.json();
        let verdicts: Vec<_> = json["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|result| result["verdict"].as_str().unwrap())
            .collect();
        assert_eq!(verdicts, expected, "{self}");
        self
    }

    /// The checks that failed in the first variant are exactly these.
    #[track_caller]
    pub fn fails(&self, expected: &[&str]) -> &Self {
        let result = self.result(0);
        let failed: Vec<_> = result["failed"]
            .as_array()
            .unwrap()
            .iter()
            .map(|check| check["check"].as_str().unwrap())
            .collect();
        assert_eq!(failed, expected, "{self}");
        self
    }
}
