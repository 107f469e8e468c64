//! Writes one variant's files.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, btree_map};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::*;
use crate::util::{digest, files, lock};

#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Micros {
        self.at(Instant::now())
    }

    pub fn at(self, instant: Instant) -> Micros {
        instant.saturating_duration_since(self.0).as_micros() as Micros
    }
}

/// Written last. A variant without one, or whose files don't match it, has no verdict to give.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Seal {
    /// By file; `scenario.json` is the one in the folder above.
    pub sha256: BTreeMap<String, String>,
    /// The log lacks lines. It still has every line that matches one of these regexes.
    pub log_complete_for: Option<Vec<String>>,
    /// Such a log also still has every line that `no-fatal-log` looks for.
    #[serde(default)]
    pub keeps_fatal_lines: bool,
}

impl Seal {
    pub fn digests(dir: &Path) -> io::Result<BTreeMap<String, String>> {
        let own =
            [JOURNAL_FILE, REPLIES_FILE, LOG_FILE, SAMPLES_FILE].map(|name| (name, dir.join(name)));
        let sealed = own.into_iter().chain([(SCENARIO_FILE, dir.with_file_name(SCENARIO_FILE))]);
        sealed.map(|(name, path)| Ok((name.to_owned(), digest_once(&path)?))).collect()
    }

    /// Seals the files as they are now.
    pub fn write(self, dir: &Path) -> io::Result<()> {
        let mut seal = serde_json::to_value(Self { sha256: Self::digests(dir)?, ..self })?;
        // Covers the seal's own fields: dropping one must not pass a cut log off as whole.
        seal["self"] = digest::of_json(&seal).into();
        files::write_json(&dir.join(SEAL_FILE), &seal)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut seal: serde_json::Value = serde_json::from_slice(bytes).ok()?;
        let own = seal.as_object_mut()?.shift_remove("self")?;
        (own == digest::of_json(&seal)).then(|| serde_json::from_value(seal).ok())?
    }
}

/// A run is judged just after it is sealed, and hashing its replies is a large part of its cost. So
/// a large file is hashed again only if it has changed. Every variant's seal covers the scenario.
fn digest_once(path: &Path) -> io::Result<String> {
    const LARGE: u64 = 1 << 20;
    type Version = (u64, u64, u64, i64, i64);
    static KNOWN: Mutex<BTreeMap<Version, String>> = Mutex::new(BTreeMap::new());
    let file = path.metadata()?;
    if file.len() < LARGE && !(path.ends_with(SCENARIO_FILE) && file.len() >= LARGE / 32) {
        return digest::of_file(path);
    }
    let version = (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    let mut known = lock(&KNOWN);
    Ok(match known.entry(version) {
        btree_map::Entry::Occupied(entry) => entry.get().clone(),
        btree_map::Entry::Vacant(entry) => entry.insert(digest::of_file(path)?).clone(),
    })
}

struct Files {
    journal: BufWriter<File>,
    replies: BufWriter<File>,
    offset: u64,
    flushed: Micros,
}

pub struct Writer {
    pub dir: PathBuf,
    pub clock: Clock,
    pub secrets: Secrets,
    pub log: Arc<LogWriter>,
    pub build_log: Arc<LogWriter>,
    pub reference_log: Arc<LogWriter>,
    files: RefCell<Files>,
    rounds: Cell<u32>,
    starts: Cell<u32>,
}

impl Writer {
    /// Replaces whatever an earlier attempt left in `dir`.
    pub fn create(dir: &Path, secrets: Secrets) -> Result<Self> {
        let create = || {
            files::recreate_dir(dir)?;
            File::create(dir.join(SAMPLES_FILE))?;
            let clock = Clock::start();
            let log = |name| LogWriter::create(&dir.join(name), clock, secrets.clone());
            let open = |name| {
                File::create(dir.join(name)).map(|file| BufWriter::with_capacity(1 << 18, file))
            };
            io::Result::Ok(Self {
                dir: dir.to_owned(),
                clock,
                log: log(LOG_FILE)?,
                build_log: log(BUILD_LOG_FILE)?,
                reference_log: log(REFERENCE_LOG_FILE)?,
                files: RefCell::new(Files {
                    journal: open(JOURNAL_FILE)?,
                    replies: open(REPLIES_FILE)?,
                    offset: 0,
                    flushed: 0,
                }),
                secrets,
                rounds: Cell::new(0),
                starts: Cell::new(0),
            })
        };
        create().with_context(|| unwritable(dir))
    }

    pub fn store(&self, bytes: &[u8]) -> Result<Extent> {
        let bytes = self.secrets.scrub(bytes);
        let files = &mut *self.files.borrow_mut();
        files.replies.write_all(&bytes).with_context(|| unwritable(&self.dir))?;
        let extent = Extent { offset: files.offset, length: bytes.len() as u64 };
        files.offset += extent.length;
        Ok(extent)
    }

    /// The id for a round that begins now.
    pub fn next_round(&self) -> u32 {
        self.rounds.replace(self.rounds.get() + 1)
    }

    /// The number for a start of the engine in a round.
    pub fn next_start(&self) -> u32 {
        self.starts.replace(self.starts.get() + 1)
    }

    pub fn write(&self, entry: Entry) -> Result<()> {
        const BATCH: Micros = 50_000;
        let write = || {
            let mut line = self.secrets.to_json(&entry)?;
            line.push(b'\n');
            let (files, now) = (&mut *self.files.borrow_mut(), self.clock.now());
            files.journal.write_all(&line)?;
            // Under heavy load, requests go to the disk in batches.
            if !matches!(entry, Entry::Request(_)) || now > files.flushed + BATCH {
                files.flushed = now;
                files.flush()?;
            }
            self.log.check()
        };
        write().with_context(|| unwritable(&self.dir))
    }

    pub fn flush(&self) -> Result<()> {
        self.files.borrow_mut().flush().with_context(|| unwritable(&self.dir))
    }

    pub fn samples(&self) -> Result<File> {
        File::options()
            .append(true)
            .open(self.dir.join(SAMPLES_FILE))
            .with_context(|| unwritable(&self.dir))
    }

    pub fn seal(&self) -> Result<()> {
        self.flush()?;
        self.log
            .check()
            .and_then(|()| {
                Seal {
                    log_complete_for: self.log.dropped_lines().then(Vec::new),
                    ..Seal::default()
                }
                .write(&self.dir)
            })
            .with_context(|| unwritable(&self.dir))
    }
}

impl Files {
    fn flush(&mut self) -> io::Result<()> {
        self.replies.flush()?;
        self.journal.flush()
    }
}

fn unwritable(dir: &Path) -> String {
    let setting =
        if dir.starts_with(files::cache_dir()) { "REPROLAB_CACHE" } else { "--artifacts" };
    format!("can't write the record in {} ({setting} chooses another place)", dir.display())
}
