//! Stacks of crashes and hangs, with no debugger, core file or privilege.
//!
//! `handler.c` is preloaded, and writes addresses to files. They get their names here, outside the
//! sandbox. What a program logs itself, such as a sanitizer's report, is read by `logged`.

mod dump;
mod frames;
pub mod logged;
mod symbols;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use reprolab_core::record::Stack;
use reprolab_core::util::files;

pub use dump::Dump;

use self::symbols::Symbols;
use crate::runtime::{Child, Command, Mount, Sandbox};

const LIBRARY: &str = "reprolab-stacks.so";
const LIBRARY_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/reprolab-stacks.so"));
/// For the first process to begin its answer, and for all to end theirs.
const FIRST_ANSWER: Duration = Duration::from_secs(2);
const LAST_ANSWER: Duration = Duration::from_secs(10);
const MAX_DUMP_BYTES: u64 = 16 << 20;

/// Whose dumps a folder takes.
#[derive(Clone, Copy)]
pub enum Owner {
    Engine,
    Probe,
}

/// The handler, and the folders that it writes to.
pub struct Stacks {
    folder: PathBuf,
    symbols: Symbols,
}

impl Stacks {
    /// Fills an empty folder. The inner error says why there can be no stacks.
    pub fn prepare(folder: PathBuf) -> Result<Result<Self, String>> {
        if folder.to_string_lossy().contains([' ', ':']) {
            return Ok(Err("LD_PRELOAD can't name a cache folder with a space or a colon; \
                set REPROLAB_CACHE to another"
                .into()));
        }
        let stacks = Self { folder, symbols: Symbols::default() };
        let fill = || {
            let folder = &stacks.folder;
            let set_mode =
                |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode));
            let python = include_bytes!("sitecustomize.py");
            for (name, bytes) in [(LIBRARY, LIBRARY_BYTES), ("sitecustomize.py", python)] {
                fs::write(folder.join(name), bytes)?;
                set_mode(&folder.join(name), 0o644)?;
            }
            // An image may run as any user.
            for inbox in [Owner::Engine, Owner::Probe].map(|owner| stacks.inbox(owner)) {
                fs::create_dir(&inbox)?;
                set_mode(&inbox, 0o777)?;
            }
            set_mode(folder, 0o755)
        };
        fill().with_context(|| format!("can't write in {}", stacks.folder.display()))?;
        Ok(Ok(stacks))
    }

    fn inbox(&self, owner: Owner) -> PathBuf {
        self.folder.join(match owner {
            Owner::Engine => "engine",
            Owner::Probe => "probe",
        })
    }

    pub fn mounts(&self) -> [Mount; 3] {
        let inbox = |owner| Mount::writable(&self.inbox(owner));
        [Mount::read_only(&self.folder), inbox(Owner::Engine), inbox(Owner::Probe)]
    }

    /// Makes a command load the handler. What its forerunners left is dropped.
    pub fn attach(&self, command: &mut Command, owner: Owner) {
        for path in self.files(owner) {
            files::remove(&path).ok();
        }
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        command.env.insert("REPROLAB_STACKS".into(), text(self.inbox(owner)));
        command.prepended.push(("LD_PRELOAD", text(self.folder.join(LIBRARY))));
        command.prepended.push(("PYTHONPATH", text(self.folder.clone())));
    }

    fn files(&self, owner: Owner) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.inbox(owner)).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).collect()
    }

    /// Removes the finished dumps of one kind, and returns them with the oldest first.
    fn take(&self, owner: Owner, ending: &str) -> Vec<Dump> {
        let take = |path: PathBuf| {
            // The sandbox can put anything here, such as a link to a file of ours.
            let facts = path.symlink_metadata().ok().filter(|it| it.is_file())?;
            let bytes = (facts.len() <= MAX_DUMP_BYTES).then(|| fs::read(&path).ok());
            fs::remove_file(&path).ok();
            Some((facts.modified().ok()?, Dump::parse(&String::from_utf8_lossy(&bytes??))))
        };
        let finished = self.files(owner).into_iter().filter(|path| has_ending(path, ending));
        let mut dumps: Vec<_> = finished.filter_map(take).collect();
        dumps.sort_by_key(|(written, _)| *written);
        dumps.into_iter().map(|(_, dump)| dump).collect()
    }

    pub fn take_crashes(&self, owner: Owner) -> Vec<Dump> {
        self.take(owner, "crash")
    }

    pub async fn of_crash(&self, dump: &Dump, sandbox: &dyn Sandbox) -> Stack {
        self.symbols.learn(dump.addresses(), sandbox).await;
        frames::of_crash(dump, &self.symbols)
    }

    /// Every thread of the child's process group. The signal may cut a system call short, so
    /// nothing that the child does afterwards may be judged.
    pub async fn of_threads(&self, child: &Child, owner: Owner, sandbox: &dyn Sandbox) -> Stack {
        if let Err(error) = sandbox.signal(child, Signal::SIGURG).await {
            return Stack::missing(format!("it can't be signalled: {error}"));
        }
        let (began, mut dumps, mut quiet_since) = (Instant::now(), Vec::new(), Instant::now());
        let is_unfinished = || self.files(owner).iter().any(|path| has_ending(path, "part"));
        while began.elapsed() < LAST_ANSWER {
            tokio::time::sleep(Duration::from_millis(10)).await;
            let is_writing = is_unfinished();
            let new = self.take(owner, "threads");
            if is_writing || !new.is_empty() {
                quiet_since = Instant::now();
            }
            dumps.extend(new);
            let patience = if dumps.is_empty() { FIRST_ANSWER } else { Duration::from_millis(150) };
            if quiet_since.elapsed() > patience {
                break;
            }
        }
        if dumps.is_empty() {
            return Stack::missing(
                "it did not answer in time; it may be stopped, stuck in a driver, linked \
                 statically, or have its own use for SIGURG",
            );
        }
        self.symbols.learn(dumps.iter().flat_map(Dump::addresses), sandbox).await;
        frames::of_threads(&dumps, &self.symbols)
    }
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|extension| extension == ending)
}
