//! The part of an engine's log that tells why one of its workers ended.

use reprolab_core::record::Micros;
use reprolab_core::scenario::device::Pattern;

/// As many as an engine's own end shows.
const SHOWN: usize = 25;
/// The parent's reaction follows the end, and a replacement's start follows that.
const SHOWN_AFTER: usize = 3;
/// A line may be read this long after it was written.
const READING_DELAY: Micros = 100_000;

pub struct WorkerLog {
    lines: Vec<String>,
    /// How many of them came before the end, or are the worker's own.
    before_end: usize,
}

impl WorkerLog {
    /// `tag` captures which worker wrote a line, as one of its arguments. Other workers' lines are
    /// left out.
    pub fn new(
        all: Vec<(Micros, String)>,
        ended: Micros,
        tag: Option<&Pattern>,
        args: &[String],
    ) -> Self {
        let ended = if tag.is_some() { ended } else { ended + READING_DELAY };
        let mut log = Self { lines: Vec::new(), before_end: 0 };
        for (at, line) in all {
            let writer = tag.and_then(|tag| tag.capture(&line));
            let is_own = writer.map(|writer| args.iter().any(|word| word == writer));
            if is_own != Some(false) {
                log.lines.push(line);
            }
            if is_own.unwrap_or(at <= ended) {
                log.before_end = log.lines.len();
            }
        }
        log
    }

    pub fn text(&self) -> String {
        self.lines.join("\n")
    }

    pub fn around_end(&self) -> String {
        let end = self.lines.len().min(self.before_end + SHOWN_AFTER);
        let shown = self.lines[end.saturating_sub(SHOWN)..end].iter();
        Vec::from_iter(shown.map(|line| reprolab_core::util::text::clip(line, 400))).join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_lines_around_the_end_and_none_of_another_worker() {
        let tag = Pattern::try_from(r"^\[(\d+)\]".to_owned()).unwrap();
        let mut all = vec![(1, "[1] busy".to_owned()), (2, "killing".into())];
        all.extend((0..50).map(|_| (3, "[2] healthy".into())));
        all.push((9, "[1] last words".into()));
        all.extend((0..50).map(|n| (10, n.to_string())));
        let log = WorkerLog::new(all, 5, Some(&tag), &["--port".into(), "1".into()]);
        assert_eq!(log.around_end(), "[1] busy\nkilling\n[1] last words\n0\n1\n2");
    }
}
