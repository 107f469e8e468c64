//! The part of the engine's log that a draft quotes.

use std::collections::VecDeque;

use regex::Regex;
use reprolab_core::dialect::MODELS_PATH;
use reprolab_core::util::text::clip;

use crate::bundle::variant::BundledVariant;

const LINES: usize = 60;
const SHUTDOWN_LINES: usize = 15;
const SHUTDOWN: &str = "[reprolab stops the engine here; the lines below are its shutdown]";

/// The lines up to the first failure, and enough after it for a traceback.
pub fn excerpt(subject: &BundledVariant, width: usize) -> String {
    let record = &subject.record;
    let line_number = subject.failures().find_map(|failure| failure.log_line);
    let round = subject.failures().find_map(|failure| failure.round);
    let next_round = round.and_then(|round| record.rounds.get(round as usize + 1));
    let room = if line_number.is_some() { 2 * LINES } else { LINES };
    let stops = record.stops.iter().map(|it| (it.round, it.at, it.is_step));
    let stops = stops.chain(record.hangs.iter().map(|it| (it.round, it.at, false)));
    let stop = stops.filter(|(after, ..)| Some(*after) >= round).min();
    let is_evidence = |is_step| is_step || subject.failures().any(|it| it.at > stop.map(|it| it.1));
    let shutdown_room =
        if stop.is_some_and(|it| is_evidence(it.2)) { room } else { SHUTDOWN_LINES };

    let mut polls = OwnPolls::of(subject);
    let (mut lines, mut shutdown) = (VecDeque::new(), Vec::new());
    record.each_log_line(|line| {
        let is_early_enough = match line_number {
            Some(number) => line.number <= number + (room as u64) * 3 / 4,
            None => next_round.as_ref().is_none_or(|next| line.at < next.began),
        };
        let text = String::from_utf8_lossy(line.text);
        if !is_early_enough || (polls.include(&text) && Some(line.number) != line_number) {
            return;
        }
        if stop.is_none_or(|(_, at, _)| line.at < at) {
            lines.push_back(clip(&text, width));
            lines.drain(..lines.len().saturating_sub(room));
        } else if shutdown.len() < shutdown_room {
            shutdown.push(clip(&text, width));
        }
    });
    if !shutdown.is_empty() {
        lines.push_back(SHUTDOWN.into());
    }
    lines.into_iter().chain(shutdown).collect::<Vec<_>>().join("\n")
}

/// Knows the lines that the tool's own questions cause.
struct OwnPolls {
    requests: Option<Regex>,
    /// A verbose server follows such a line with the request's body and the reply's.
    bodies: Regex,
    is_after_one: bool,
}

impl OwnPolls {
    fn of(subject: &BundledVariant) -> Self {
        let is_own = |path: &&str| subject.plan.requests().all(|(_, it)| it.path() != *path);
        let paths = [subject.plan.lab.ready_path(), MODELS_PATH].into_iter().filter(is_own);
        let paths = paths.map(regex::escape).collect::<Vec<_>>().join("|");
        let requests = Regex::new(&format!(r#"\bGET "?({paths})(["\s]|$)"#)).ok();
        Self {
            requests: requests.filter(|_| !paths.is_empty()),
            bodies: Regex::new(r"request: *$|response: ").expect("valid"),
            is_after_one: false,
        }
    }

    fn include(&mut self, line: &str) -> bool {
        self.is_after_one = self.requests.as_ref().is_some_and(|regex| regex.is_match(line))
            || (self.is_after_one && self.bodies.is_match(line));
        self.is_after_one
    }
}
