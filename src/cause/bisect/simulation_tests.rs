//! Seeded searches of 64 commits, beside plain bisection.

use super::evidence::{RunCounts, StoppingRule};
use super::search::{Change, NextStep, Search, line};
use super::{DEFAULT_CONFIDENCE, DEFAULT_MAX_RUNS};
use crate::cause::RunOutcome;

const COMMITS: usize = 64;
/// How often it shows, and what the scenario's `flaky` says.
type Bug = (f64, Option<f64>);
const BUGS: [Bug; 3] = [(0.1, Some(0.1)), (0.3, Some(0.3)), (1.0, None)];
const MISJUDGED: [Bug; 2] = [(0.15, Some(0.3)), (0.6, Some(0.1))];

/// A good end and 64 commits, one of which brought a bug.
struct World {
    culprit: usize,
    rate: f64,
    random: fastrand::Rng,
    all_counts: Vec<RunCounts>,
}

impl World {
    fn run(&mut self, revision: usize) -> bool {
        let shows = revision >= self.culprit && self.random.f64() < self.rate;
        self.all_counts[revision].add(if shows { RunOutcome::Seen } else { RunOutcome::Absent }, 1);
        shows
    }

    fn runs(&self) -> u64 {
        self.all_counts.iter().map(RunCounts::runs).sum()
    }
}

/// Means over the searches.
#[derive(Debug, Default)]
struct Score {
    right: f64,
    runs: f64,
    builds: f64,
}

fn score(
    (rate, flaky): Bug,
    searches: u64,
    find: impl Fn(&Search, &mut World) -> Option<usize>,
) -> Score {
    let rule = StoppingRule { confidence: DEFAULT_CONFIDENCE, flaky };
    let search = Search::new(&line(COMMITS + 1), Change::Came, rule);
    let mut sum = Score::default();
    for seed in 0..searches {
        let mut world = World {
            culprit: 1 + seed as usize % COMMITS,
            rate,
            random: fastrand::Rng::with_seed(seed),
            all_counts: vec![RunCounts::default(); COMMITS + 1],
        };
        sum.right += f64::from(find(&search, &mut world) == Some(world.culprit));
        sum.runs += world.runs() as f64;
        sum.builds += world.all_counts.iter().filter(|counts| counts.runs() > 0).count() as f64;
    }
    let count = searches as f64;
    Score { right: sum.right / count, runs: sum.runs / count, builds: sum.builds / count }
}

fn bayesian(search: &Search, world: &mut World) -> Option<usize> {
    while world.runs() < DEFAULT_MAX_RUNS as u64 {
        match search.next(&world.all_counts) {
            NextStep::Try(revision) => world.run(revision),
            NextStep::Found(edge) => return Some(edge.suspects[0]),
            NextStep::Unconfirmed(_) => break,
        };
    }
    None
}

/// It confirms the ends in the same way, and leaves a commit at its first failure.
fn plain(search: &Search, world: &mut World, repeats: u32) -> Option<usize> {
    while let Some(step) = search.confirm_ends(&world.all_counts) {
        let NextStep::Try(end) = step else { return None };
        world.run(end);
    }
    let (mut good, mut bad) = search.ends();
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        if (0..repeats).any(|_| world.run(middle)) { bad = middle } else { good = middle }
    }
    Some(bad)
}

#[test]
fn it_is_right_in_95_percent_of_searches() {
    for bug in BUGS {
        let ours = score(bug, 128, bayesian);
        assert!(ours.right >= 0.95, "{bug:?}: {ours:?}");
    }
}

#[test]
#[ignore = "prints how often each method is right and what it costs, which takes minutes"]
fn figures() {
    const SEARCHES: u64 = 1024;
    for bug in BUGS.into_iter().chain(MISJUDGED) {
        let ours = score(bug, SEARCHES, bayesian);
        let with = |repeats| score(bug, SEARCHES, |search, world| plain(search, world, repeats));
        let mut tried = (1..200).map(|repeats| (repeats, with(repeats)));
        let theirs = tried.find(|(_, theirs)| theirs.right >= ours.right);
        println!("{bug:?}: {ours:.3?}; plain repeats: {theirs:.3?}");
    }
}
