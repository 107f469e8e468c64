//! Seeded searches of 64 commits, beside plain bisection. docs/causes.md has the figures.

use super::evidence::{Standard, Tally};
use super::search::{Change, Search, Step, line};
use super::{DEFAULT_CONFIDENCE, DEFAULT_MAX_RUNS};
use crate::cause::Sighting;
use crate::scenario::trials_to_rule_out;

const COMMITS: usize = 64;
const RATES: [f64; 3] = [0.1, 0.3, 1.0];

/// A good end and 64 commits, one of which brought a bug.
struct World {
    culprit: usize,
    rate: f64,
    random: fastrand::Rng,
    tallies: Vec<Tally>,
}

impl World {
    fn run(&mut self, revision: usize) -> bool {
        let shows = revision >= self.culprit && self.random.f64() < self.rate;
        self.tallies[revision].add(if shows { Sighting::Seen } else { Sighting::Absent }, 1);
        shows
    }

    fn runs(&self) -> u64 {
        self.tallies.iter().map(Tally::runs).sum()
    }
}

/// Means over the searches.
#[derive(Debug, Default)]
struct Score {
    right: f64,
    runs: f64,
    builds: f64,
}

fn score(rate: f64, searches: u64, find: impl Fn(&Search, &mut World) -> Option<usize>) -> Score {
    let standard = Standard {
        confidence: DEFAULT_CONFIDENCE,
        rounds_to_clear: trials_to_rule_out(rate).into(),
    };
    let search = Search::new(&line(COMMITS + 1), Change::Came, standard);
    let mut sum = Score::default();
    for seed in 0..searches {
        let mut world = World {
            culprit: 1 + seed as usize % COMMITS,
            rate,
            random: fastrand::Rng::with_seed(seed),
            tallies: vec![Tally::default(); COMMITS + 1],
        };
        sum.right += f64::from(find(&search, &mut world) == Some(world.culprit));
        sum.runs += world.runs() as f64;
        sum.builds += world.tallies.iter().filter(|tally| tally.runs() > 0).count() as f64;
    }
    let count = searches as f64;
    Score { right: sum.right / count, runs: sum.runs / count, builds: sum.builds / count }
}

fn bayesian(search: &Search, world: &mut World) -> Option<usize> {
    while world.runs() < DEFAULT_MAX_RUNS as u64 {
        match search.next(&world.tallies) {
            Step::Try(revision) => world.run(revision),
            Step::Found(edge) => return Some(edge.suspects[0]),
            Step::Unconfirmed(_) => break,
        };
    }
    None
}

/// It confirms the ends in the same way, and leaves a commit at its first failure.
fn plain(search: &Search, world: &mut World, repeats: u32) -> Option<usize> {
    while let Some(step) = search.confirm_ends(&world.tallies) {
        let Step::Try(end) = step else { return None };
        world.run(end);
    }
    let (mut good, mut bad) = search.ends();
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        if (0..repeats).any(|_| world.run(middle)) { bad = middle } else { good = middle }
    }
    Some(bad)
}

fn compare(searches: u64) {
    for rate in RATES {
        let ours = score(rate, searches, bayesian);
        let with = |repeats| score(rate, searches, |search, world| plain(search, world, repeats));
        let (repeats, theirs) = (1..)
            .map(|repeats| (repeats, with(repeats)))
            .find(|(_, theirs)| theirs.right >= ours.right)
            .unwrap();
        println!("rate {rate}: {ours:.3?}; plain with {repeats} repeats: {theirs:.3?}");
        assert!(ours.right >= 0.95, "rate {rate}: {ours:?}");
    }
}

#[test]
fn it_is_right_in_95_percent_of_searches() {
    compare(128);
}

#[test]
#[ignore = "prints the figures for docs/causes.md, in about a minute"]
fn figures() {
    compare(2048);
}
