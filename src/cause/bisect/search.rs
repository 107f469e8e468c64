//! Bayesian bisection of a history with merges, for a bug that shows in an unknown share of runs.
//!
//! Each revision is a suspect. A run that shows the bug rules out every suspect under which that
//! revision would be good; one that doesn't only makes the others less likely. The next run goes
//! where its outcome says most about the suspects.

use std::collections::BTreeMap;

use super::evidence::{Edge, RunCounts, StoppingRule};

/// A revision that needs a build must tell this much more than one that has been built.
const BUILD_COST: f64 = 1.3;
/// The bad end gets this many times the rounds that would clear it, before it is disbelieved.
const BAD_END_FACTOR: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// The oldest revision is good, and the newest is bad.
    Came,
    Went,
}

#[derive(Debug, PartialEq)]
pub enum NextStep {
    Try(usize),
    Found(Edge),
    /// This end is not what it was said to be, or can't be tested.
    Unconfirmed(usize),
}

/// Suspect 0 stands for "the good end is bad too", so that the search keeps doubting that end.
pub struct Search {
    change: Change,
    /// For each revision, a bit for itself and for each of its ancestors.
    ancestors: Vec<Vec<u64>>,
    rule: StoppingRule,
}

struct Suspect {
    index: usize,
    chance: f64,
    /// The bug's rate, if this suspect is the one.
    rate: f64,
}

impl Search {
    /// Parents come before their children. The first and the last revision are the ends.
    pub fn new(parents: &[Vec<usize>], change: Change, rule: StoppingRule) -> Self {
        let mut ancestors: Vec<Vec<u64>> = Vec::with_capacity(parents.len());
        for (index, parents) in parents.iter().enumerate() {
            let mut bits = vec![0; index / 64 + 1];
            bits[index / 64] = 1 << (index % 64);
            for parent in parents {
                bits.iter_mut().zip(&ancestors[*parent]).for_each(|(own, theirs)| *own |= theirs);
            }
            ancestors.push(bits);
        }
        Self { change, ancestors, rule }
    }

    /// The good end, and the bad one.
    pub fn ends(&self) -> (usize, usize) {
        let newest = self.ancestors.len() - 1;
        if self.change == Change::Came { (0, newest) } else { (newest, 0) }
    }

    fn is_bad(&self, revision: usize, suspect: usize) -> bool {
        let contains = suspect <= revision
            && self.ancestors[revision][suspect / 64] >> (suspect % 64) & 1 == 1;
        suspect == 0 || contains == (self.change == Change::Came)
    }

    pub fn next(&self, all_counts: &[RunCounts]) -> NextStep {
        if let Some(step) = self.confirm_ends(all_counts) {
            return step;
        }
        let suspects = self.suspects(all_counts);
        let edge = self.leading(&suspects, all_counts);
        if edge.confidence >= self.rule.confidence {
            return NextStep::Found(edge);
        }
        self.most_telling(&suspects, all_counts).map_or(NextStep::Found(edge), NextStep::Try)
    }

    pub fn confirm_ends(&self, all_counts: &[RunCounts]) -> Option<NextStep> {
        let (good, bad) = self.ends();
        let needed = self.rule.rounds_to_clear();
        if all_counts[bad].hits == 0 {
            let is_hopeless = all_counts[bad].skipped
                || (all_counts[bad].misses >= BAD_END_FACTOR
                    && all_counts[bad].rounds >= BAD_END_FACTOR * needed);
            return Some(if is_hopeless { NextStep::Unconfirmed(bad) } else { NextStep::Try(bad) });
        }
        if all_counts[good].hits > 0 || all_counts[good].skipped {
            return Some(NextStep::Unconfirmed(good));
        }
        (all_counts[good].rounds < needed).then_some(NextStep::Try(good))
    }

    /// The likeliest answer so far.
    pub fn best_guess(&self, all_counts: &[RunCounts]) -> Edge {
        self.leading(&self.suspects(all_counts), all_counts)
    }

    /// Those that are not ruled out.
    fn suspects(&self, all_counts: &[RunCounts]) -> Vec<Suspect> {
        let tried: Vec<_> = all_counts.iter().enumerate().filter(|(_, t)| t.runs() > 0).collect();
        let hits = all_counts.iter().map(|counts| counts.hits).sum();
        let mut known = BTreeMap::new();
        let weigh = |index: usize| {
            let mut misses = 0;
            for (revision, counts) in &tried {
                if self.is_bad(*revision, index) {
                    misses += counts.misses;
                } else if counts.hits > 0 {
                    return None;
                }
            }
            let (ln, rate) = *known.entry(misses).or_insert_with(|| {
                let ln = self.rule.ln_likelihood(hits, misses);
                (ln, (self.rule.ln_likelihood(hits + 1, misses) - ln).exp())
            });
            Some((index, ln, rate))
        };
        let weighed: Vec<_> = (0..all_counts.len()).filter_map(weigh).collect();
        let most = weighed.iter().map(|(_, ln, _)| *ln).fold(f64::MIN, f64::max);
        let total: f64 = weighed.iter().map(|(_, ln, _)| (ln - most).exp()).sum();
        let suspect = |(index, ln, rate): (usize, f64, f64)| Suspect {
            index,
            chance: (ln - most).exp() / total,
            rate,
        };
        weighed.into_iter().map(suspect).collect()
    }

    /// The likeliest suspect, with those that no testable revision tells apart from it.
    fn leading(&self, suspects: &[Suspect], all_counts: &[RunCounts]) -> Edge {
        let real = || suspects.iter().filter(|suspect| suspect.index > 0);
        let best = real().max_by(|a, b| a.chance.total_cmp(&b.chance)).map_or(0, |best| best.index);
        let is_alike = |other: &&Suspect| {
            // Two suspects nearly always differ at one of themselves, so those go first.
            let mut revisions = [other.index, best].into_iter().chain(0..all_counts.len());
            revisions.all(|at| {
                all_counts[at].skipped || self.is_bad(at, best) == self.is_bad(at, other.index)
            })
        };
        let alike: Vec<&Suspect> = real().filter(is_alike).collect();
        Edge {
            suspects: alike.iter().map(|suspect| suspect.index).collect(),
            confidence: alike.iter().map(|suspect| suspect.chance).sum(),
        }
    }

    /// The revision whose outcome shares most information with the answer, for its cost.
    fn most_telling(&self, suspects: &[Suspect], all_counts: &[RunCounts]) -> Option<usize> {
        let skipped: Vec<usize> =
            (0..all_counts.len()).filter(|at| all_counts[*at].skipped).collect();
        let noise: Vec<f64> = suspects.iter().map(|one| one.chance * entropy(one.rate)).collect();
        let worth = |revision: usize| {
            let (mut shows, mut by_chance, mut matters) = (0.0, 0.0, revision == self.ends().0);
            for (suspect, noise) in suspects.iter().zip(&noise) {
                if self.is_bad(revision, suspect.index) {
                    shows += suspect.chance * suspect.rate;
                    by_chance += noise;
                    matters |= suspect.index > 0;
                }
            }
            let information = if matters { entropy(shows) - by_chance } else { 0.0 };
            if all_counts[revision].runs() > 0 {
                return information;
            }
            // Revisions that don't build come in stretches.
            let distance = skipped.iter().map(|other| other.abs_diff(revision)).min();
            information / BUILD_COST * distance.map_or(1.0, |far| far as f64 / (far + 1) as f64)
        };
        let testable = (0..all_counts.len()).filter(|revision| !all_counts[*revision].skipped);
        let (revision, worth) =
            testable.map(|at| (at, worth(at))).max_by(|a, b| a.1.total_cmp(&b.1))?;
        (worth > 1e-12).then_some(revision)
    }
}

fn entropy(chance: f64) -> f64 {
    [chance, 1.0 - chance].iter().filter(|part| **part > 0.0).map(|part| -part * part.ln()).sum()
}

/// The parents in a history without merges.
pub fn line(length: usize) -> Vec<Vec<usize>> {
    (0..length).map(|index| index.checked_sub(1).into_iter().collect()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::cause::RunOutcome;

    const RULE: StoppingRule = StoppingRule { confidence: 0.99, flaky: None };

    fn finish(search: &Search, mut run: impl FnMut(usize) -> RunOutcome) -> NextStep {
        let mut all_counts = vec![RunCounts::default(); search.ancestors.len()];
        for _ in 0..500 {
            match search.next(&all_counts) {
                NextStep::Try(revision) => all_counts[revision].add(run(revision), 1),
                end => return end,
            }
        }
        panic!("the search doesn't end");
    }

    fn suspects(step: NextStep) -> Vec<usize> {
        let NextStep::Found(edge) = step else { panic!("{step:?}") };
        edge.suspects
    }

    fn seen_if(is_bad: bool) -> RunOutcome {
        if is_bad { RunOutcome::Seen } else { RunOutcome::Absent }
    }

    #[test]
    fn the_culprit_is_among_the_suspects_in_any_history_with_merges_and_skips() {
        let mut random = fastrand::Rng::with_seed(1);
        for case in 0..200 {
            let length = random.usize(3..80);
            let mut parents = vec![Vec::new()];
            for index in 1..length - 1 {
                parents.push((0..random.usize(1..3)).map(|_| random.usize(..index)).collect());
            }
            parents.push((0..length - 1).collect());
            let culprit = random.usize(1..length);
            let mut descendants = BTreeSet::from([culprit]);
            for (index, parents) in parents.iter().enumerate() {
                if parents.iter().any(|parent| descendants.contains(parent)) {
                    descendants.insert(index);
                }
            }
            let broken: Vec<_> = (1..length - 1).filter(|_| random.f64() < 0.1).collect();
            let change = if case % 2 == 0 { Change::Came } else { Change::Went };
            let found = suspects(finish(&Search::new(&parents, change, RULE), |at| {
                if broken.contains(&at) {
                    return RunOutcome::Obstructed;
                }
                seen_if(descendants.contains(&at) == (change == Change::Came))
            }));
            assert!(found.contains(&culprit), "case {case}: {culprit} is not in {found:?}");
            assert!(found.iter().filter(|at| !broken.contains(at)).count() <= 1, "case {case}");
        }
    }

    #[test]
    fn skips_before_the_first_bad_revision_leave_a_range() {
        let step = finish(&Search::new(&line(20), Change::Came, RULE), |at| match at {
            7..=9 => RunOutcome::Obstructed,
            _ => seen_if(at >= 8),
        });
        assert_eq!(suspects(step), [7, 8, 9, 10]);
    }

    #[test]
    fn ends_that_are_not_as_claimed_stop_the_search() {
        let search = Search::new(&line(9), Change::Came, RULE);
        assert_eq!(finish(&search, |_| RunOutcome::Absent), NextStep::Unconfirmed(8));
        assert_eq!(finish(&search, |_| RunOutcome::Unclear), NextStep::Unconfirmed(8));
        assert_eq!(finish(&search, |_| RunOutcome::Seen), NextStep::Unconfirmed(0));
    }
}
