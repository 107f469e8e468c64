//! A scenario that stops in mid-round until the test lets it go on.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use crate::support::{Project, Ran, eventually, is_alive, python};

/// Runs the scripted server, and makes a delay of 600 s last until the gate is open.
const WRAPPER: &str = r#"
import os, runpy, sys, time
marks, sleep = sys.argv.pop(1), time.sleep
def gated(seconds):
    if seconds < 600:
        return sleep(seconds)
    open(f"{marks}/reached", "w").close()
    while not os.path.exists(f"{marks}/open"):
        sleep(0.05)
time.sleep = gated
runpy.run_path(sys.argv.pop(1))
"#;

/// The variants `before`, `held` and `after`, all `clean` once the gate is open.
pub const THREE: &str = "
variants:
  before: {}
  held: {vars: {delay: 600}}
  after: {}
";

pub struct Gate<'a>(pub &'a Project);

impl Gate<'_> {
    /// Writes `NAME/scenario.yaml`. A variant with `vars: {delay: 600}` stops at the gate.
    pub fn scenario(&self, name: &str, rest: &str) {
        self.0.write(&format!("{name}/gated.py"), WRAPPER);
        self.0.write(&format!("{name}/server.py"), include_str!("server.py"));
        let marks = self.0.write("marks/made", "").with_file_name("");
        let yaml = format!(
            r#"
lab:
  api: llama-cpp
  serve: [{python}, "{{{{ here }}}}/gated.py", "{marks}", "{{{{ here }}}}/server.py", "{{{{ port }}}}"]
args: [--pid-file, "{marks}pids", --fork-away, "{marks}workers", --trace, "{marks}trace"]
timeouts: {{request: 600s, stall: 600s}}
vars: {{delay: 0}}
steps:
  - send:
      hi: {{prompt: {{tokens: 6}}, body: {{delay: "{{{{ delay }}}}"}}}}
{rest}"#,
            python = python(),
            marks = marks.display(),
        );
        self.0.write(&format!("{name}/scenario.yaml"), yaml);
    }

    /// Starts `reprolab ARGS`, and returns when a request is in flight.
    pub fn run_until_held(&self, args: &[&str]) -> Child {
        self.start_until_held(self.0.command(args))
    }

    pub fn start_until_held(&self, mut command: Command) -> Child {
        let mut child = command.process_group(0).spawn().unwrap();
        let reached = self.0.path("marks/reached");
        eventually("a request is held", || reached.exists() || child.try_wait().unwrap().is_some());
        assert!(reached.exists(), "{}", finish(child));
        child
    }

    pub fn open(&self) {
        self.0.write("marks/open", "");
    }

    /// Each variant starts two: one for its tokenizer, and one for its round.
    pub fn engines_started(&self) -> usize {
        self.0.read("marks/pids").lines().count()
    }

    /// Whether every engine is gone, with the worker that it forked away.
    pub fn nothing_runs(&self) -> bool {
        let pids = self.0.read("marks/pids") + &self.0.read("marks/workers");
        assert!(!pids.is_empty(), "no engine was started");
        !pids.lines().any(is_alive)
    }
}

pub fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

/// As a terminal does: to the whole process group.
pub fn press_ctrl_c(child: &Child) {
    let group = nix::unistd::Pid::from_raw(child.id() as i32);
    nix::sys::signal::killpg(group, nix::sys::signal::SIGINT).unwrap();
}
