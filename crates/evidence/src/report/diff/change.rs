//! One value that differs, and the words in which it does.

use reprolab_core::util::text::clip;
use serde::Serialize;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::report::facts::Facts;

const MAX_CHARS: usize = 600;
/// How much of a long common beginning is kept.
const LEAD_CHARS: usize = 80;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub name: String,
    /// None where only the other side has it.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A piece of text, and whether the other side lacks it.
#[derive(Debug, PartialEq, Serialize)]
pub struct Marked {
    pub text: String,
    pub differs: bool,
}

impl Change {
    /// Long values are cut to the part where they begin to differ.
    pub fn new(name: &str, before: Option<&str>, after: Option<&str>) -> Self {
        let (old, new) = (before.unwrap_or_default(), after.unwrap_or_default());
        let common = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
        let skipped = if common > MAX_CHARS / 2 { common - LEAD_CHARS } else { 0 };
        let window = |text: &str| match text.char_indices().nth(skipped) {
            Some((start, _)) if start > 0 => format!("…{}", clip(&text[start..], MAX_CHARS)),
            _ => clip(text, MAX_CHARS),
        };
        Self { name: clip(name, 200), before: before.map(window), after: after.map(window) }
    }

    /// Both values in pieces. Where they have little in common, nothing is marked.
    pub fn marked(&self) -> [Option<Vec<Marked>>; 2] {
        let values = [self.before.as_deref(), self.after.as_deref()];
        let [old, new] = values.map(|value| words(value.unwrap_or_default()));
        let mut sides = [Vec::new(), Vec::new()];
        for op in capture_diff_slices(Algorithm::Myers, &old, &new) {
            let pieces = [old[op.old_range()].concat(), new[op.new_range()].concat()];
            for (side, text) in sides.iter_mut().zip(pieces).filter(|(_, text)| !text.is_empty()) {
                side.push(Marked { text, differs: op.tag() != DiffTag::Equal });
            }
        }
        let shared: usize =
            sides[0].iter().filter(|piece| !piece.differs).map(|piece| piece.text.len()).sum();
        let longer = values.iter().flatten().map(|value| value.len()).max().unwrap_or(0);
        if shared * 3 < longer {
            return values.map(|value| Some(vec![Marked { text: value?.into(), differs: false }]));
        }
        let [old, new] = sides;
        [values[0].and(Some(old)), values[1].and(Some(new))]
    }
}

/// Runs of letters and digits, and every other character alone.
fn words(text: &str) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let end = rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len());
        let (word, tail) = rest.split_at(end.max(first.len_utf8()));
        words.push(word);
        rest = tail;
    }
    words
}

pub fn between(before: &Facts, after: &Facts) -> Vec<Change> {
    let added = after.0.keys().filter(|name| !before.0.contains_key(*name));
    let change = |name: &String| {
        let [old, new] = [before, after].map(|facts| facts.0.get(name).map(String::as_str));
        (old != new).then(|| Change::new(name, old, new))
    };
    before.0.keys().chain(added).filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn marks_the_words_that_differ() {
        let change = Change::new("args", Some("-t 1 -c 512"), Some("-t 1 -c 1024"));
        let marked: [String; 2] = change.marked().map(|side| {
            side.unwrap()
                .into_iter()
                .filter(|piece| piece.differs)
                .map(|piece| piece.text)
                .collect()
        });
        assert_eq!(marked, ["512", "1024"].map(String::from));
    }

    proptest! {
        #![proptest_config(reprolab_core::util::seeded(64))]

        #[test]
        fn a_difference_survives_cutting(lead in 0..2000usize, a in ".{0,40}", b in ".{0,40}") {
            let [old, new] = [&a, &b].map(|end| "é".repeat(lead) + end);
            let change = Change::new("x", Some(&old), Some(&new));
            prop_assert_eq!(change.before == change.after, a == b);
            let joined: [Option<String>; 2] = change
                .marked()
                .map(|side| side.map(|side| side.into_iter().map(|piece| piece.text).collect()));
            prop_assert_eq!(joined, [change.before, change.after]);
        }
    }
}
