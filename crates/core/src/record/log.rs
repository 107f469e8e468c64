//! Log files. Each line is `SECONDS o|e TEXT`, where the text is the program's own bytes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::{Clock, Micros, Secrets};
use crate::util::lock;
use crate::util::text::clip;

/// A longer line is stored in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;
/// Past this, lines are dropped, and no log check can pass.
const MAX_LOG_BYTES: u64 = 4 << 30;
const TAIL_LINES: usize = 25;
const TAIL_LINE_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Takes a program's output as it comes. An empty slice ends the stream.
pub trait Output: Send + Sync {
    fn write(&self, stream: Stream, bytes: &[u8]);
}

pub struct LogLine<'a> {
    /// Counts from 1.
    pub number: u64,
    pub at: Micros,
    pub text: &'a [u8],
}

impl<'a> LogLine<'a> {
    pub fn parse(number: u64, line: &'a [u8]) -> Option<Self> {
        let space = line.iter().position(|byte| *byte == b' ')?;
        let at =
            line[..space].iter().filter(|byte| **byte != b'.').try_fold(0u64, |at, byte| {
                at.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
            })?;
        let text = line.get(space + 3..)?;
        Some(Self { number, at, text: text.strip_suffix(b"\n").unwrap_or(text) })
    }

    pub fn prefix(at: Micros, stream: Stream) -> String {
        format!(
            "{}.{:06} {} ",
            at / 1_000_000,
            at % 1_000_000,
            if stream == Stream::Stdout { 'o' } else { 'e' }
        )
    }
}

struct LogFile {
    file: File,
    bytes: u64,
    dropped: bool,
    failure: Option<io::Error>,
}

pub struct LogWriter {
    file: Mutex<LogFile>,
    clock: Clock,
    secrets: Secrets,
}

impl LogWriter {
    pub fn create(path: &Path, clock: Clock, secrets: Secrets) -> io::Result<Arc<Self>> {
        let file = LogFile {
            file: File::options().read(true).write(true).create(true).truncate(true).open(path)?,
            bytes: 0,
            dropped: false,
            failure: None,
        };
        Ok(Arc::new(Self { file: Mutex::new(file), clock, secrets }))
    }

    /// For work that has no record. Its errors still carry the log's tail.
    pub fn discarding() -> io::Result<Arc<Self>> {
        Self::create(Path::new("/dev/null"), Clock::start(), Secrets::default())
    }

    /// An output for one program.
    pub fn attach(self: &Arc<Self>) -> Arc<Tail> {
        let state =
            TailState { log: self.clone(), unfinished: Default::default(), last: VecDeque::new() };
        Arc::new(Tail(Mutex::new(state)))
    }

    pub fn bytes(&self) -> u64 {
        lock(&self.file).bytes
    }

    /// The text of the lines since `bytes` gave `offset`, or the last part of them.
    pub fn text_since(&self, offset: u64) -> String {
        self.lines_since(offset).into_iter().map(|(_, line)| line + "\n").collect()
    }

    /// The same, each line with its time.
    pub fn lines_since(&self, offset: u64) -> Vec<(Micros, String)> {
        // After a crash, each open request may log a traceback behind the one that matters.
        const MOST: u64 = 16 << 20;
        let log = lock(&self.file);
        let start = offset.max(log.bytes.saturating_sub(MOST));
        let mut bytes = vec![0; log.bytes.saturating_sub(start) as usize];
        log.file.read_exact_at(&mut bytes, start).ok();
        let lines = bytes.split(|byte| *byte == b'\n').filter_map(|line| LogLine::parse(0, line));
        lines.map(|line| (line.at, String::from_utf8_lossy(line.text).into_owned())).collect()
    }

    pub fn dropped_lines(&self) -> bool {
        lock(&self.file).dropped
    }

    /// Whether everything so far reached the disk.
    pub fn check(&self) -> io::Result<()> {
        lock(&self.file)
            .failure
            .as_ref()
            .map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
    }

    fn append(&self, batch: &[u8]) {
        let mut log = lock(&self.file);
        log.bytes += batch.len() as u64;
        if log.bytes > MAX_LOG_BYTES {
            log.dropped = true;
        } else if let Err(error) = log.file.write_all(batch) {
            log.failure = Some(error);
        }
    }
}

/// Splits one program's output into the log's lines, and remembers the last few.
pub struct Tail(Mutex<TailState>);

struct TailState {
    log: Arc<LogWriter>,
    unfinished: [Vec<u8>; 2],
    last: VecDeque<Vec<u8>>,
}

impl Tail {
    /// From now on, lines go to another log.
    pub fn redirect(&self, log: &Arc<LogWriter>) {
        lock(&self.0).log = log.clone();
    }

    pub fn text(&self) -> String {
        let line = |bytes: &Vec<u8>| clip(&String::from_utf8_lossy(bytes), 400);
        lock(&self.0).last.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

impl Output for Tail {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        let TailState { log, unfinished, last } = &mut *lock(&self.0);
        let pending = &mut unfinished[stream as usize];
        let searched = pending.len();
        pending.extend_from_slice(bytes);
        let flush_all = bytes.is_empty() || pending.len() >= MAX_LINE_BYTES;
        let whole = match memchr::memrchr(b'\n', bytes) {
            Some(newline) => searched + newline + 1,
            None if flush_all && !pending.is_empty() => pending.len(),
            None => return,
        };
        let text = log.secrets.scrub(&pending[..whole]);
        let text = text.strip_suffix(b"\n").unwrap_or(&text);
        let prefix = LogLine::prefix(log.clock.now(), stream);
        let mut batch = Vec::with_capacity(text.len() * 2);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text).chain([text.len()]) {
            let line = &text[start..end];
            batch.extend_from_slice(prefix.as_bytes());
            batch.extend_from_slice(line.strip_suffix(b"\r").unwrap_or(line));
            batch.push(b'\n');
            start = end + 1;
        }
        log.append(&batch);

        let newest: Vec<&[u8]> = text.rsplit(|byte| *byte == b'\n').take(TAIL_LINES).collect();
        last.extend(
            newest
                .iter()
                .rev()
                .map(|line| line[..line.len().min(TAIL_LINE_BYTES)].trim_ascii_end().to_vec()),
        );
        last.drain(..last.len().saturating_sub(TAIL_LINES));
        pending.drain(..whole);
    }
}
