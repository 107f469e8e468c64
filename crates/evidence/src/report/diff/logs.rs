//! Compares logs by the kinds of line in them. Threads interleave and counters count, so a diff by
//! position would bury the one line that matters.
//!
//! A line's kind is its masked text without its numbers. Only hashes and line numbers are held; the
//! few lines that are shown are fetched afterwards.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::judge::mask::mask_log_line;
use reprolab_core::record::VariantRecord;
use reprolab_core::util::text::clip;
use serde::Serialize;

use super::Change;
use crate::report::excerpt;

const MAX_KINDS: usize = 200_000;
/// Numbers are followed in this many kinds, and in this many places of each.
const MAX_KINDS_WITH_NUMBERS: usize = 10_000;
const MAX_PLACES: usize = 24;
/// A place that takes more values than this holds a counter or a measurement.
const MAX_STEADY_VALUES: usize = 4;
/// A kind is reported for its count if one log has this many times more, and as many more.
const COUNT_FACTOR: u64 = 20;
const MAX_READ_CHARS: usize = 16_000;
const MAX_SHOWN_CHARS: usize = 400;

static ALARMING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)error|fail|fatal|assert|exception|traceback|panic|abort|invalid|out of mem")
        .expect("valid")
});

#[derive(Serialize)]
pub struct LogDiff {
    /// The length of each log.
    pub lines: [u64; 2],
    /// Kinds of line that only the second log has; those that sound like errors come first.
    pub new: Listed<Line>,
    pub gone: Listed<Line>,
    /// Lines with a number that the other log never has in that place.
    pub changed: Listed<Change>,
    /// Kinds that one log has far more often.
    pub repeated: Listed<Repeated>,
    /// False if a log has too many kinds of line to hold.
    pub complete: bool,
}

#[derive(Serialize)]
pub struct Listed<T> {
    pub shown: Vec<T>,
    pub omitted: usize,
}

#[derive(Serialize)]
pub struct Line {
    /// Where the first of its kind is.
    pub line: u64,
    pub count: u64,
    pub text: String,
    pub alarming: bool,
}

#[derive(Serialize)]
pub struct Repeated {
    pub counts: [u64; 2],
    pub text: String,
}

impl<T> Listed<T> {
    fn first(limit: usize, mut all: Vec<T>) -> Self {
        let omitted = all.len().saturating_sub(limit);
        all.truncate(limit);
        Self { shown: all, omitted }
    }

    fn map<U>(self, convert: impl FnMut(T) -> U) -> Listed<U> {
        Listed { shown: self.shown.into_iter().map(convert).collect(), omitted: self.omitted }
    }

    pub fn total(&self) -> usize {
        self.shown.len() + self.omitted
    }
}

impl LogDiff {
    pub fn is_empty(&self) -> bool {
        self.new.total() + self.gone.total() + self.changed.total() + self.repeated.total() == 0
    }

    pub fn caveat(&self) -> Option<String> {
        (!self.complete)
            .then(|| format!("only a log's first {MAX_KINDS} kinds of line are compared"))
    }
}

#[derive(Default)]
pub struct Profile {
    lines: u64,
    kinds: HashMap<u64, LinePattern>,
    overflowed: bool,
}

struct LinePattern {
    first_line: u64,
    count: u64,
    alarming: bool,
    /// For each number in the line: the first few values that it took.
    places: Vec<Vec<Seen>>,
}

struct Seen {
    value: u64,
    line: u64,
}

impl Profile {
    pub fn of(record: &VariantRecord) -> Self {
        let mut profile = Self::default();
        record.each_log_line(|line| {
            let values = excerpt::values_at(record, line.at);
            let text = excerpt::of_bytes(line.text, MAX_READ_CHARS);
            profile.add(line.number, &mask_log_line(&text, values));
        });
        profile
    }

    fn add(&mut self, line: u64, masked: &str) {
        self.lines = line;
        if masked.trim().is_empty() {
            return;
        }
        let (key, numbers) = split(masked);
        let known = self.kinds.len();
        if known >= MAX_KINDS && !self.kinds.contains_key(&key) {
            self.overflowed = true;
            return;
        }
        let kind = self.kinds.entry(key).or_insert_with(|| LinePattern {
            first_line: line,
            count: 0,
            alarming: ALARMING.is_match(masked),
            places: match known < MAX_KINDS_WITH_NUMBERS {
                true => numbers.iter().map(|_| Vec::new()).collect(),
                false => Vec::new(),
            },
        });
        kind.count += 1;
        for (place, value) in kind.places.iter_mut().zip(numbers) {
            if place.len() <= MAX_STEADY_VALUES && place.iter().all(|seen| seen.value != value) {
                place.push(Seen { value, line });
            }
        }
    }

    fn lacking_in(&self, other: &Self) -> Vec<&LinePattern> {
        let own = self.kinds.iter().filter(|(key, _)| !other.kinds.contains_key(key));
        let mut kinds: Vec<&LinePattern> = own.map(|(_, kind)| kind).collect();
        kinds.sort_by_key(|kind| (!kind.alarming, kind.first_line));
        kinds
    }
}

impl LinePattern {
    /// A line with a value that `other` never has, in a place where `other` is steady.
    fn stray_line(&self, other: &Self) -> Option<u64> {
        let places = self.places.iter().zip(&other.places);
        let strays = places.filter(|(_, theirs)| theirs.len() <= MAX_STEADY_VALUES).filter_map(
            |(own, theirs)| {
                own.iter().find(|seen| theirs.iter().all(|known| known.value != seen.value))
            },
        );
        strays.map(|seen| seen.line).min()
    }
}

/// The hash of a line's kind, and of each number. A word with a digit in it counts as a number.
fn split(masked: &str) -> (u64, Vec<u64>) {
    let (mut kind, mut numbers) = (DefaultHasher::new(), Vec::new());
    let (mut rest, mut last) = (masked.as_bytes(), None::<u8>);
    while let Some(&first) = rest.first() {
        let in_word = |at: &usize| {
            let leads_digit = || rest.get(at + 1).is_some_and(u8::is_ascii_digit);
            match rest[..=*at] {
                // A sign, a decimal point or an exponent's sign; any other hyphen parts words.
                [b'-'] => leads_digit() && !last.is_some_and(|byte| byte.is_ascii_alphanumeric()),
                [.., b'0'..=b'9', b'.'] | [.., b'0'..=b'9', b'e', b'-' | b'+'] => leads_digit(),
                _ => rest[*at].is_ascii_alphanumeric(),
            }
        };
        let word = &rest[..(0..rest.len()).take_while(in_word).count()];
        if word.iter().any(u8::is_ascii_digit) {
            kind.write_u8(b'0');
            if numbers.len() < MAX_PLACES {
                let mut number = DefaultHasher::new();
                word.hash(&mut number);
                numbers.push(number.finish());
            }
        } else if !word.is_empty() {
            kind.write(word);
        } else if !first.is_ascii_whitespace() && last != Some(first) {
            // Padding and rows of progress dots vary in length.
            kind.write_u8(first);
        }
        last = Some(first);
        rest = &rest[word.len().max(1)..];
    }
    (kind.finish(), numbers)
}

/// Pairs of line numbers, in the order of the second log.
fn changed(before: &Profile, after: &Profile) -> Vec<[u64; 2]> {
    let lines = shared(before, after).filter_map(|[old, new]| {
        let strays = [old.stray_line(new), new.stray_line(old)];
        (strays != [None, None])
            .then(|| [strays[0].unwrap_or(old.first_line), strays[1].unwrap_or(new.first_line)])
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|[_, new]| *new);
    lines
}

fn repeated<'a>(before: &'a Profile, after: &'a Profile) -> Vec<[&'a LinePattern; 2]> {
    let is_lopsided = |[old, new]: &[&LinePattern; 2]| {
        old.count.abs_diff(new.count) >= COUNT_FACTOR * old.count.min(new.count)
    };
    let mut kinds: Vec<_> = shared(before, after).filter(is_lopsided).collect();
    kinds.sort_by_key(|[_, new]| new.first_line);
    kinds
}

fn shared<'a>(
    before: &'a Profile,
    after: &'a Profile,
) -> impl Iterator<Item = [&'a LinePattern; 2]> {
    before.kinds.iter().filter_map(|(key, old)| Some([old, after.kinds.get(key)?]))
}

/// The masked text of these lines.
fn fetch(record: &VariantRecord, numbers: BTreeSet<u64>) -> impl Fn(u64) -> String {
    let lines = excerpt::log_lines(record, &numbers, MAX_READ_CHARS);
    move |number| match lines.get(&number) {
        Some((at, text)) => mask_log_line(text, excerpt::values_at(record, *at)),
        None => String::new(),
    }
}

pub fn compare(
    (before, before_record): (&Profile, &VariantRecord),
    (after, after_record): (&Profile, &VariantRecord),
    limit: usize,
) -> LogDiff {
    let new = Listed::first(limit, after.lacking_in(before));
    let gone = Listed::first(limit, before.lacking_in(after));
    let changed = Listed::first(limit, changed(before, after));
    let repeated = Listed::first(limit, repeated(before, after));

    let wanted = |own: &Listed<&LinePattern>, side: usize| {
        let kinds = own.shown.iter().chain(repeated.shown.iter().map(|kinds| &kinds[side]));
        let firsts = kinds.map(|kind| kind.first_line);
        firsts.chain(changed.shown.iter().map(|lines| lines[side])).collect()
    };
    let old_text = fetch(before_record, wanted(&gone, 0));
    let new_text = fetch(after_record, wanted(&new, 1));
    let line = |kind: &LinePattern, text: String| Line {
        line: kind.first_line,
        count: kind.count,
        text: clip(&text, MAX_SHOWN_CHARS),
        alarming: kind.alarming,
    };
    LogDiff {
        lines: [before.lines, after.lines],
        new: new.map(|kind| line(kind, new_text(kind.first_line))),
        gone: gone.map(|kind| line(kind, old_text(kind.first_line))),
        changed: changed.map(|[old, new]| {
            Change::new(&format!("line {old} → {new}"), Some(&old_text(old)), Some(&new_text(new)))
        }),
        repeated: repeated.map(|[old, new]| Repeated {
            counts: [old.count, new.count],
            text: clip(&new_text(new.first_line), MAX_SHOWN_CHARS),
        }),
        complete: !before.overflowed && !after.overflowed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(lines: impl IntoIterator<Item = String>) -> Profile {
        let mut profile = Profile::default();
        (1..).zip(lines).for_each(|(number, line)| profile.add(number, &line));
        profile
    }

    #[test]
    fn numbers_and_padding_do_not_make_a_kind() {
        let kind = |line| split(line).0;
        assert_eq!(
            kind("took   7.5 for -1 of req-a1b2 ..."),
            kind("took 120 for 3 of req-77 .....")
        );
        assert_eq!(kind("gap -1.5e-05"), kind("gap 2"));
        assert_ne!(kind("cache hit 1"), kind("cache miss 1"));
        assert_ne!(kind("loss 0.5"), kind("loss nan"));
    }

    #[test]
    fn one_odd_number_stands_out_beside_a_counter() {
        let log = |first: u32, odd: u32| {
            let status = move |n| if n == odd { 500 } else { 200 };
            profile((first..first + 1000).map(|n| format!("request {n}: status {}", status(n))))
        };
        assert_eq!(changed(&log(1, 0), &log(5001, 0)), Vec::<[u64; 2]>::new());
        assert_eq!(changed(&log(1, 0), &log(5001, 5700)), [[1, 700]]);
    }

    #[test]
    fn a_log_of_endless_kinds_is_held_in_part() {
        let letters =
            |n: usize| n.to_string().bytes().map(|digit| char::from(digit + 49)).collect();
        let profile = profile((0..MAX_KINDS + 10).map(letters));
        assert!(profile.overflowed);
        assert_eq!(profile.kinds.len(), MAX_KINDS);
    }
}
