//! Compares each reply, and each probe's output, with the one in the same place of the other run.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::{IndexMap, IndexSet};
use reprolab_core::judge::mask::mask_with;
use reprolab_core::record::{Round, VariantRecord};
use reprolab_core::util::text::clip;
use serde::Serialize;

use super::Change;
use crate::report::excerpt::{self, Answer};

/// Of each side. Only a hash of each is held.
const MAX_REPLIES: usize = 500_000;
const MAX_EXAMPLES: usize = 2;
/// How far into an example its first difference is looked for.
const MAX_HELD_CHARS: usize = 1 << 18;

#[derive(Serialize)]
pub struct RepliesDiff {
    /// How many places have a reply on both sides.
    pub compared: u64,
    pub differing: Vec<RequestDiff>,
    /// Requests that differ, and are not listed.
    pub omitted: usize,
    /// False if there were too many replies to hold.
    pub complete: bool,
}

#[derive(Default, Serialize)]
pub struct RequestDiff {
    /// `request NAME`, or `probe STEP`.
    pub name: String,
    pub compared: u64,
    pub differ: u64,
    pub only_before: u64,
    pub only_after: u64,
    /// Each is named by its place.
    pub examples: Vec<Change>,
}

impl RepliesDiff {
    pub fn caveat(&self) -> Option<String> {
        (!self.complete).then(|| format!("only the first {MAX_REPLIES} replies are compared"))
    }
}

impl RequestDiff {
    pub fn summary(&self) -> String {
        let parts = [
            (self.differ, format!("of {} differ", self.compared)),
            (self.only_before, "only before".into()),
            (self.only_after, "only after".into()),
        ];
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        parts.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Place {
    /// An index into the names.
    name: usize,
    repeat: u32,
    round: u32,
    copy: u32,
}

impl Place {
    fn describe(self) -> String {
        let repeat = (self.repeat > 0).then(|| format!("repeat {}", u64::from(self.repeat) + 1));
        let copy = (self.copy > 0).then(|| format!("copy {}", u64::from(self.copy) + 1));
        let parts = [repeat, Some(format!("round {}", u64::from(self.round) + 1)), copy];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

type Names = IndexSet<String>;

/// Gives each place, with a way to read what came back there.
fn each_answer(
    record: &VariantRecord,
    names: &mut Names,
    mut visit: impl FnMut(Place, &dyn Fn() -> String),
) {
    let mut offer = |name: String, round: &Round, copy, answer: &dyn Fn() -> Answer| {
        let (name, _) = names.insert_full(name);
        let place = Place { name, repeat: round.repeat, round: round.index, copy };
        visit(place, &|| {
            let Answer { ending, mut text, is_generated } = answer();
            if !is_generated {
                text = mask_with(&text, excerpt::values_at(record, round.began));
            }
            if text.is_empty() { ending } else { format!("{ending}: {text}") }
        });
    };
    record.each_exchange(|round, exchange| {
        let answer = || Answer::to_request(record, exchange);
        offer(format!("request {}", exchange.name), round, exchange.copy, &answer);
    });
    for exec in record.execs.iter() {
        if let Some(round) = record.rounds.get(exec.round as usize) {
            let name = format!("probe {}", round.step.as_deref().unwrap_or_default());
            offer(name, &round, 0, &|| Answer::to_probe(record, &exec));
        }
    }
}

fn hashes(record: &VariantRecord, names: &mut Names) -> HashMap<Place, u64> {
    let mut hashes = HashMap::new();
    each_answer(record, names, |place, text| {
        if hashes.len() < MAX_REPLIES {
            let mut hasher = DefaultHasher::new();
            text().hash(&mut hasher);
            hashes.insert(place, hasher.finish());
        }
    });
    hashes
}

pub fn compare(before: &VariantRecord, after: &VariantRecord, limit: usize) -> RepliesDiff {
    let mut names = Names::new();
    let (old, new) = (hashes(before, &mut names), hashes(after, &mut names));
    let mut places: Vec<Place> =
        old.keys().chain(new.keys().filter(|place| !old.contains_key(place))).copied().collect();
    places.sort();

    let (mut compared, mut differing, mut omitted) = (0, Vec::new(), 0);
    for places in places.chunk_by(|a, b| a.name == b.name) {
        let name = names[places[0].name].clone();
        let mut diff = RequestDiff { name, ..RequestDiff::default() };
        let mut examples: IndexMap<_, Place> = IndexMap::new();
        for place in places {
            match (old.get(place), new.get(place)) {
                (Some(a), Some(b)) => {
                    diff.compared += 1;
                    diff.differ += u64::from(a != b);
                    if a != b && examples.len() < MAX_EXAMPLES {
                        examples.entry((a, b)).or_insert(*place);
                    }
                }
                (Some(_), None) => diff.only_before += 1,
                (None, _) => diff.only_after += 1,
            }
        }
        compared += diff.compared;
        let mut examples: Vec<Place> = examples.into_values().collect();
        if diff.compared == 0 {
            examples.push(places[0]);
        }
        match diff.differ + diff.only_before + diff.only_after {
            0 => {}
            _ if differing.len() >= limit => omitted += 1,
            _ => differing.push((diff, examples)),
        }
    }

    let wanted: Vec<Place> = differing.iter().flat_map(|(_, places)| places).copied().collect();
    let mut changes = examples(before, after, &mut names, &wanted);
    let differing = differing.into_iter().map(|(diff, places)| RequestDiff {
        examples: places.iter().filter_map(|place| changes.remove(place)).collect(),
        ..diff
    });
    RepliesDiff {
        compared,
        differing: differing.collect(),
        omitted,
        complete: old.len().max(new.len()) < MAX_REPLIES,
    }
}

/// `wanted` is sorted.
fn examples(
    before: &VariantRecord,
    after: &VariantRecord,
    names: &mut Names,
    wanted: &[Place],
) -> HashMap<Place, Change> {
    if wanted.is_empty() {
        return HashMap::new();
    }
    let [old, new] = [before, after].map(|record| {
        let mut texts = HashMap::new();
        each_answer(record, names, |place, text| {
            if wanted.binary_search(&place).is_ok() {
                texts.insert(place, clip(&text(), MAX_HELD_CHARS));
            }
        });
        texts
    });
    let change = |place: &Place| {
        let [old, new] = [&old, &new].map(|texts| texts.get(place).map(String::as_str));
        (*place, Change::new(&place.describe(), old, new))
    };
    wanted.iter().map(change).collect()
}
