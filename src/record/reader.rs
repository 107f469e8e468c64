//! Reads one variant's files. Requests and log lines are streamed, so memory doesn't grow with them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::*;

/// No stored line or body is longer; this bounds what a damaged record can make us allocate.
const MAX_ITEM_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Integrity {
    Sealed,
    #[default]
    Unfinished,
    /// Says which file.
    Damaged(String),
}

/// Everything of a variant but its requests, replies, log and samples.
#[derive(Default)]
pub struct VariantRecord {
    pub dir: PathBuf,
    pub integrity: Integrity,
    pub seal: Seal,
    pub placement: Option<Placement>,
    pub engine: Option<BuiltEngine>,
    pub model: Option<ModelFacts>,
    pub scopes: Vec<Scope>,
    pub starts: Vec<Start>,
    pub deaths: Vec<Death>,
    pub oom_kills: Vec<OomKill>,
    /// Indexed by their ids.
    pub rounds: Vec<Round>,
    pub execs: Vec<Exec>,
    /// By the request's key.
    pub solos: HashMap<String, Exchange>,
    pub rescores: HashMap<String, Rescore>,
    pub reference_failure: Option<String>,
    pub skipped: Option<String>,
    pub error: Option<String>,
    replies: Option<File>,
}

impl VariantRecord {
    /// Reads what is there. `integrity` says whether that is all.
    pub fn open(dir: &Path) -> Self {
        let mut record = Self::open_unchecked(dir);
        if let Ok(bytes) = std::fs::read(dir.join(SEAL_FILE)) {
            record.seal = Seal::parse(&bytes).unwrap_or_default();
            let changed = match Seal::digests(dir) {
                _ if record.seal.sha256.is_empty() => Some(SEAL_FILE.to_owned()),
                Ok(actual) => actual
                    .into_iter()
                    .find(|(name, sum)| record.seal.sha256.get(name) != Some(sum))
                    .map(|(name, _)| name),
                Err(_) => Some("a file".to_owned()),
            };
            match changed {
                Some(name) => record.integrity = Integrity::Damaged(name),
                None if record.integrity == Integrity::Unfinished => {
                    record.integrity = Integrity::Sealed
                }
                None => {}
            }
        } else {
            record.integrity = Integrity::Unfinished;
        }
        record
    }

    /// For a variant that is still being written.
    pub fn open_unchecked(dir: &Path) -> Self {
        let mut record = Self {
            dir: dir.to_owned(),
            replies: File::open(dir.join(REPLIES_FILE)).ok(),
            ..Self::default()
        };
        each_line(&dir.join(JOURNAL_FILE), |line| {
            // The bulk of a journal, and of no use here.
            if line.starts_with(br#"{"request":{"purpose":{"round""#) {
                return;
            }
            match serde_json::from_slice(line) {
                Ok(entry) => record.add(entry),
                Err(_) => record.integrity = Integrity::Damaged(JOURNAL_FILE.into()),
            }
        });
        record
    }

    fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Placed(placement) => self.placement = Some(*placement),
            Entry::Built(engine) => self.engine = Some(*engine),
            Entry::Model(model) => self.model = Some(model),
            Entry::Scope(scope) => self.scopes.push(scope),
            Entry::Start(start) => self.starts.push(start),
            Entry::Death(death) => self.deaths.push(death),
            Entry::OomKill(kill) => self.oom_kills.push(kill),
            Entry::Exec(exec) => self.execs.push(exec),
            Entry::Round(round) if round.id as usize == self.rounds.len() => {
                self.rounds.push(round)
            }
            Entry::Round(_) => self.integrity = Integrity::Damaged(JOURNAL_FILE.into()),
            Entry::Request(exchange) if exchange.purpose == Purpose::Solo => {
                self.solos.insert(exchange.key.clone(), exchange);
            }
            Entry::Request(_) => {}
            Entry::Rescore(rescore) => {
                self.rescores.insert(rescore.key.clone(), rescore);
            }
            Entry::ReferenceFailed(reason) => self.reference_failure = Some(reason),
            Entry::Skipped(reason) => self.skipped = Some(reason),
            Entry::Error(message) => self.error = Some(message),
        }
    }

    /// Whether it ran against a server that the tool didn't start.
    pub fn is_external(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.url.is_some())
    }

    /// The name that the server gave its model.
    pub fn served_model(&self) -> Option<&str> {
        self.starts.iter().find_map(|start| start.served_model.as_deref())
    }

    /// Visits every entry in order. Returns false if a line could not be read.
    pub fn each_entry(&self, mut visit: impl FnMut(Entry)) -> bool {
        let mut whole = true;
        each_line(&self.dir.join(JOURNAL_FILE), |line| match serde_json::from_slice(line) {
            Ok(entry) => visit(entry),
            Err(_) => whole = false,
        });
        whole
    }

    /// Visits the requests of every finished round, in the order that they ended.
    pub fn each_exchange(&self, mut visit: impl FnMut(&Round, &Exchange)) -> bool {
        self.each_entry(|entry| {
            if let Entry::Request(exchange) = entry
                && let Some(round) = exchange.round().and_then(|id| self.rounds.get(id as usize))
            {
                visit(round, &exchange);
            }
        })
    }

    pub fn bytes(&self, extent: Extent) -> Option<Vec<u8>> {
        let mut bytes =
            vec![0; (extent.length <= MAX_ITEM_BYTES).then_some(extent.length)? as usize];
        self.replies.as_ref()?.read_exact_at(&mut bytes, extent.offset).ok()?;
        Some(bytes)
    }

    pub fn each_log_line(&self, mut visit: impl FnMut(LogLine)) {
        let mut number = 0;
        each_line(&self.dir.join(LOG_FILE), |line| {
            number += 1;
            LogLine::parse(number, line).into_iter().for_each(&mut visit);
        });
    }

    pub fn each_sample(&self, mut visit: impl FnMut(Sample)) {
        each_line(&self.dir.join(SAMPLES_FILE), |line| {
            serde_json::from_slice(line).into_iter().for_each(&mut visit)
        });
    }

    /// The round that a moment belongs to: the last that had begun.
    pub fn round_at(&self, at: Micros) -> Option<&Round> {
        self.rounds.get(self.rounds.partition_point(|round| round.began <= at).saturating_sub(1))
    }
}

fn each_line(path: &Path, mut visit: impl FnMut(&[u8])) {
    let Ok(file) = File::open(path) else { return };
    let (mut reader, mut line) = (BufReader::with_capacity(1 << 18, file), Vec::new());
    while (&mut reader)
        .take(MAX_ITEM_BYTES)
        .read_until(b'\n', &mut line)
        .is_ok_and(|length| length > 0)
    {
        visit(&line);
        line.clear();
    }
}
