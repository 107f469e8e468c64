//! Reads one variant's files. What a long run has much of is streamed, so memory doesn't grow.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::source::{MAX_ITEM_BYTES, Source};
use super::*;
use crate::scenario::Values;
use crate::util::files;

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
    pub models: BTreeMap<String, ModelFacts>,
    pub left_out: Vec<LeftOut>,
    pub scopes: Vec<Scope>,
    pub starts: Paged<Start>,
    pub deaths: Vec<Death>,
    pub process_ends: Paged<ProcessEnd>,
    pub unhealthy: Vec<Unhealthy>,
    pub hangs: Paged<Hang>,
    pub stops: Paged<Stop>,
    pub oom_kills: Vec<OomKill>,
    /// Indexed by their ids.
    pub rounds: Paged<Round>,
    pub execs: Paged<Exec>,
    /// By the request's key.
    pub solos: HashMap<String, Exchange>,
    pub rescores: HashMap<String, Rescore>,
    pub distributions: Option<Distributions>,
    /// The same with the lab's `rounding_control`.
    pub control: Option<Distributions>,
    pub traces: Vec<trace::Trace>,
    pub timed: Vec<Timed>,
    pub timing_failure: Option<String>,
    pub reference_failure: Option<String>,
    pub version: Option<String>,
    pub kept: Vec<KeptFile>,
    pub skipped: Option<String>,
    pub error: Option<String>,
    /// Whether `error` is that another host gave no result. `--resume` runs such a variant again.
    pub was_lost: bool,
    replies: Option<File>,
    /// Files by name, in place of those in `dir`.
    in_memory: HashMap<&'static str, Rc<[u8]>>,
}

impl VariantRecord {
    /// Whether its engine ran in no container, and in no pod.
    pub fn ran_on_the_host(&self) -> bool {
        let runtime = self.placement.as_ref().and_then(|placed| placed.runtime);
        runtime == Some(crate::scenario::RuntimeKind::Process)
            && self.engine.as_ref().is_none_or(|it| it.image.is_none())
    }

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
        let replies = File::open(dir.join(REPLIES_FILE)).ok();
        Self { dir: dir.to_owned(), replies, ..Self::default() }.with_journal()
    }

    pub fn in_memory(files: HashMap<&'static str, Vec<u8>>) -> Self {
        let in_memory = files.into_iter().map(|(name, bytes)| (name, bytes.into())).collect();
        Self { in_memory, integrity: Integrity::Sealed, ..Self::default() }.with_journal()
    }

    fn file(&self, name: &str) -> Source {
        self.in_memory
            .get(name)
            .cloned()
            .map_or_else(|| Source::File(self.dir.join(name)), Source::Memory)
    }

    fn with_journal(mut self) -> Self {
        let journal = self.file(JOURNAL_FILE);
        macro_rules! paged {
            ($kind:ident, $prefix:literal) => {
                Paged::new(journal.clone(), $prefix, |entry| match entry {
                    Entry::$kind(item) => Some(item),
                    _ => None,
                })
            };
        }
        self.starts = paged!(Start, br#"{"start""#);
        self.process_ends = paged!(ProcessEnd, br#"{"process_end""#);
        self.hangs = paged!(Hang, br#"{"hang""#);
        self.stops = paged!(Stop, br#"{"stop""#);
        self.rounds = paged!(Round, br#"{"round""#);
        self.execs = paged!(Exec, br#"{"exec""#);
        journal.each_line(|line, offset| {
            // The requests of rounds are the bulk of a journal, and are read when they are needed.
            if line.starts_with(br#"{"request":{"purpose":{"round""#) {
                return;
            }
            match serde_json::from_slice(line) {
                Ok(entry) => self.add(entry, offset),
                Err(_) => self.integrity = Integrity::Damaged(JOURNAL_FILE.into()),
            }
        });
        self
    }

    fn add(&mut self, entry: Entry, offset: u64) {
        match entry {
            Entry::Placed(placement) => self.placement = Some(*placement),
            Entry::Built(engine) => self.engine = Some(*engine),
            Entry::Model(model) => self.model = Some(model),
            Entry::OtherModel(name, facts) => drop(self.models.insert(name, facts)),
            Entry::LeftOut(left) => self.left_out.push(left),
            Entry::Scope(scope) => self.scopes.push(scope),
            Entry::Start(start) => self.starts.push(start, offset),
            Entry::ProcessEnd(end) => self.process_ends.push(end, offset),
            Entry::Unhealthy(unhealthy) => self.unhealthy.push(unhealthy),
            Entry::Hang(hang) => self.hangs.push(hang, offset),
            Entry::Stop(stop) => self.stops.push(stop, offset),
            Entry::Death(death) => self.deaths.push(death),
            Entry::OomKill(kill) => self.oom_kills.push(kill),
            Entry::Exec(exec) => self.execs.push(exec, offset),
            Entry::Round(round) if round.id as usize == self.rounds.len() => {
                self.rounds.push(round, offset)
            }
            Entry::Round(_) => self.integrity = Integrity::Damaged(JOURNAL_FILE.into()),
            Entry::Request(exchange) if exchange.purpose == Purpose::Solo => {
                self.solos.insert(exchange.key.clone(), exchange);
            }
            Entry::Request(_) => {}
            Entry::Rescore(rescore) => {
                self.rescores.insert(rescore.key.clone(), rescore);
            }
            Entry::Distributions(all) if all.is_control => self.control = Some(all),
            Entry::Distributions(all) => self.distributions = Some(all),
            Entry::Trace(trace) => self.traces.push(*trace),
            Entry::Timed(timed) => self.timed.push(timed),
            Entry::NotTimed(reason) => self.timing_failure = Some(reason),
            Entry::ReferenceFailed(reason) => self.reference_failure = Some(reason),
            Entry::Version(text) => self.version = Some(text),
            Entry::Kept(file) => self.kept.push(file),
            Entry::Skipped(reason) => self.skipped = Some(reason),
            Entry::Error(message) => self.error = Some(message),
            Entry::Lost(message) => (self.error, self.was_lost) = (Some(message), true),
        }
    }

    /// Whether it ran against a server that the tool didn't start.
    pub fn is_external(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.url.is_some())
    }

    /// The name that the server gave its model.
    pub fn served_model(&self) -> Option<String> {
        self.starts.iter().find_map(|start| start.served_model.clone())
    }

    /// Visits every entry in order. Returns false if a line could not be read.
    pub fn each_entry(&self, mut visit: impl FnMut(Entry)) -> bool {
        let mut whole = true;
        self.file(JOURNAL_FILE).each_line(|line, _| match serde_json::from_slice(line) {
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
                visit(&round, &exchange);
            }
        })
    }

    pub fn bytes(&self, extent: Extent) -> Option<Vec<u8>> {
        if let Some(all) = self.in_memory.get(REPLIES_FILE) {
            return all.get(extent.offset as usize..)?.get(..extent.length as usize).map(Vec::from);
        }
        let mut bytes =
            vec![0; (extent.length <= MAX_ITEM_BYTES).then_some(extent.length)? as usize];
        self.replies.as_ref()?.read_exact_at(&mut bytes, extent.offset).ok()?;
        Some(bytes)
    }

    /// None if the reply is not in the record.
    pub fn observation(&self, exchange: &Exchange) -> Option<Observation> {
        Some(Observation::new(exchange.clone(), self.bytes(exchange.reply)?))
    }

    /// Writes the files that the lab keeps to a folder, for people to read.
    pub fn lay_out_kept_files(&self) -> std::io::Result<()> {
        for file in self.kept.iter().filter(|file| files::stays_inside(Path::new(&file.name))) {
            let folder = self.dir.join(KEPT_DIR).join(format!("repeat-{}", file.repeat + 1));
            let path = folder.join(&file.name);
            std::fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            std::fs::write(path, self.bytes(file.content).unwrap_or_default())?;
        }
        Ok(())
    }

    /// What the run's templates stood for.
    pub fn values(&self) -> Option<&Values> {
        self.scopes.first().map(|scope| &scope.values)
    }

    pub fn each_log_line(&self, mut visit: impl FnMut(LogLine)) {
        let mut number = 0;
        self.file(LOG_FILE).each_line(|line, _| {
            number += 1;
            if let Some(line) = LogLine::parse(number, line) {
                visit(line);
            }
        });
    }

    pub fn each_sample(&self, mut visit: impl FnMut(Sample)) {
        self.file(SAMPLES_FILE).each_line(|line, _| {
            if let Ok(sample) = serde_json::from_slice(line) {
                visit(sample);
            }
        });
    }

    /// The round that a moment belongs to: the last that had begun.
    pub fn round_at(&self, at: Micros) -> Option<Rc<Round>> {
        self.rounds.last_where(|round| round.began <= at)
    }
}
