//! Copies logs and samples, leaving out what no verdict rests on when they are long.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use regex::RegexSet;
use reprolab_core::judge::patterns;
use reprolab_core::record::{LogLine, Micros};

use super::redact::Redactor;

const MAX_LINE_BYTES: u64 = 256 << 20;
/// Lines on each side of a moment of interest.
const CONTEXT: usize = 20;
/// Only the first few matches get their context.
const MAX_CONTEXTS: usize = 10;
const MAX_CONTEXT_LINE_BYTES: usize = 4096;

/// The lines that were left out, and all lines.
pub type Omitted = (u64, u64);

/// What a long log keeps.
pub struct Keep<'a> {
    /// Bytes at its head, and at its tail.
    pub ends: u64,
    pub matching: &'a RegexSet,
    /// When an engine died, in order.
    pub moments: &'a [Micros],
}

/// Visits each line, with its line end.
pub fn each_line(path: &Path, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(1 << 18, File::open(path)?), Vec::new());
    while (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        visit(&line)?;
        line.clear();
    }
    Ok(())
}

pub fn copy_log(
    from: &Path,
    to: &Path,
    keep: &Keep,
    redactor: &mut Redactor,
) -> io::Result<Omitted> {
    let tail = from.metadata()?.len().saturating_sub(keep.ends);
    let mut out = Gapped { file: BufWriter::new(File::create(to)?), gap: 0, omitted: 0 };
    let (mut offset, mut lines, mut contexts, mut after) = (0, 0, 0, 0);
    let (mut before, mut moments) = (VecDeque::<Vec<u8>>::new(), keep.moments);
    each_line(from, |raw| {
        let is_at_an_end =
            offset + raw.len() as u64 <= keep.ends || offset >= tail || tail <= keep.ends;
        (offset, lines) = (offset + raw.len() as u64, lines + 1);
        let parsed = LogLine::parse(lines, raw);
        let body = raw.strip_suffix(b"\n").unwrap_or(raw);
        let (stamp, text) =
            body.split_at(body.len() - parsed.as_ref().map_or(body.len(), |line| line.text.len()));
        let text = redactor.line(text);
        let line = [stamp, &text, b"\n"].concat();

        let passed = parsed.map_or(0, |line| moments.partition_point(|moment| *moment <= line.at));
        moments = &moments[passed..];
        let matches =
            !is_at_an_end && patterns::any_matches(keep.matching, &String::from_utf8_lossy(&text));
        if (matches || passed > 0) && contexts < MAX_CONTEXTS {
            (contexts, after) = (contexts + 1, CONTEXT + 1);
            before.drain(..).try_for_each(|line| out.write(&line))?;
        }
        let is_short = line.len() <= MAX_CONTEXT_LINE_BYTES;
        let is_kept = is_at_an_end || matches || (after > 0 && is_short);
        after = after.saturating_sub(1);
        if is_kept || !is_short {
            out.gap += before.drain(..).count() as u64;
        }
        if is_kept {
            return out.write(&line);
        }
        if is_short {
            before.push_back(line);
        }
        if !is_short || (before.len() > CONTEXT && before.pop_front().is_some()) {
            out.gap += 1;
        }
        Ok(())
    })?;
    out.gap += before.len() as u64;
    out.write(b"")?;
    out.file.flush()?;
    Ok((out.omitted, lines))
}

struct Gapped {
    file: BufWriter<File>,
    /// Lines left out since the last one that was written.
    gap: u64,
    omitted: u64,
}

impl Gapped {
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        if self.gap > 0 {
            // It has no time stamp, so no check takes it for a line of the engine's.
            writeln!(self.file, "[{} lines left out by reprolab bundle]", self.gap)?;
            self.omitted += std::mem::take(&mut self.gap);
        }
        self.file.write_all(line)
    }
}

/// Keeps every Nth sample. Only charts read them: peaks are in the journal.
pub fn copy_samples(from: &Path, to: &Path, max_bytes: u64) -> io::Result<Omitted> {
    let every = from.metadata()?.len().div_ceil(max_bytes).max(1);
    let (mut out, mut lines) = (BufWriter::new(File::create(to)?), 0u64);
    each_line(from, |line| {
        lines += 1;
        if (lines - 1) % every == 0 { out.write_all(line) } else { Ok(()) }
    })?;
    out.flush()?;
    Ok((lines - lines.div_ceil(every), lines))
}
