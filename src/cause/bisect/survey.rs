//! A list of versions with no known ends: each is run, and then the edges are made sure of.

use super::evidence::{Edge, RunCounts, StoppingRule};

/// A stretch of bad versions. It has no edge where it reaches an end of the list.
#[derive(Debug, PartialEq)]
pub struct BadRange {
    pub came: Option<Edge>,
    pub went: Option<Edge>,
    /// Its first version that showed the failure, and its last.
    pub bad: (usize, usize),
}

/// The version to run next, if any.
pub fn next(all_counts: &[RunCounts], rule: StoppingRule) -> Option<usize> {
    let is_open = |counts: &RunCounts| {
        !counts.skipped && counts.hits == 0 && counts.rounds < rule.rounds_to_clear()
    };
    if let Some(version) = all_counts.iter().position(is_open) {
        return Some(version);
    }
    let (hits, misses) = at_bad_versions(all_counts);
    let bad_ranges = bad_ranges(all_counts, rule);
    let gaps =
        bad_ranges.iter().flat_map(|range| [before(all_counts, range), after(all_counts, range)]);
    // A range has two edges, which share the doubt that is allowed.
    let mut doubtful =
        gaps.filter(|gap| doubt(all_counts, gap, rule) > (1.0 - rule.confidence) / 2.0);
    let neighbour =
        doubtful.find_map(|gap| gap.into_iter().find(|version| !all_counts[*version].skipped))?;
    // Misses say little until the bad versions have shown how often the bug strikes.
    let bad =
        (0..all_counts.len()).filter(|at| all_counts[*at].hits > 0 && !all_counts[*at].skipped);
    let nearest = bad.min_by_key(|version| version.abs_diff(neighbour));
    nearest.filter(|_| all_counts[neighbour].misses >= hits + misses).or(Some(neighbour))
}

pub fn bad_ranges(all_counts: &[RunCounts], rule: StoppingRule) -> Vec<BadRange> {
    let tested: Vec<usize> =
        (0..all_counts.len()).filter(|at| all_counts[*at].runs() > 0).collect();
    let stretches = tested.chunk_by(|a, b| (all_counts[*a].hits > 0) == (all_counts[*b].hits > 0));
    let range = |stretch: &[usize]| {
        let (first, last) = (stretch[0], stretch[stretch.len() - 1]);
        let mut range = BadRange { came: None, went: None, bad: (first, last) };
        let (before, after) = (before(all_counts, &range), after(all_counts, &range));
        range.came = before.first().map(|good| Edge {
            suspects: (good + 1..=first).collect(),
            confidence: 1.0 - doubt(all_counts, &before, rule),
        });
        range.went = after.first().map(|good| Edge {
            suspects: (last + 1..=*good).collect(),
            confidence: 1.0 - doubt(all_counts, &after, rule),
        });
        range
    };
    stretches.filter(|stretch| all_counts[stretch[0]].hits > 0).map(range).collect()
}

fn before(all_counts: &[RunCounts], range: &BadRange) -> Vec<usize> {
    gap(all_counts, (0..range.bad.0).rev())
}

fn after(all_counts: &[RunCounts], range: &BadRange) -> Vec<usize> {
    gap(all_counts, range.bad.1 + 1..all_counts.len())
}

/// The versions that look good, from a range outwards.
fn gap(all_counts: &[RunCounts], outwards: impl Iterator<Item = usize>) -> Vec<usize> {
    outwards
        .take_while(|at| all_counts[*at].hits == 0)
        .filter(|at| all_counts[*at].misses > 0)
        .collect()
}

fn at_bad_versions(all_counts: &[RunCounts]) -> (u64, u64) {
    let bad = all_counts.iter().filter(|counts| counts.hits > 0);
    bad.fold((0, 0), |(hits, misses), counts| (hits + counts.hits, misses + counts.misses))
}

/// The chance that the range reaches into the gap, and the runs there missed it.
fn doubt(all_counts: &[RunCounts], gap: &[usize], rule: StoppingRule) -> f64 {
    let (hits, misses) = at_bad_versions(all_counts);
    let reaches = gap.iter().scan(misses, |missed, version| {
        *missed += all_counts[*version].misses;
        Some((rule.ln_likelihood(hits, *missed) - rule.ln_likelihood(hits, misses)).exp())
    });
    let odds: f64 = reaches.sum();
    odds / (1.0 + odds)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cause::RunOutcome;

    type Edges = Vec<(Vec<usize>, Vec<usize>)>;

    /// In `versions`, `B` is bad, `.` is good and `x` can't be tested.
    fn survey(versions: &str, flaky: Option<f64>, mut strikes: impl FnMut() -> bool) -> Edges {
        let rule = StoppingRule { confidence: 0.99, flaky };
        let mut all_counts = vec![RunCounts::default(); versions.len()];
        while let Some(at) = next(&all_counts, rule) {
            let outcome = match versions.as_bytes()[at] {
                b'x' => RunOutcome::Obstructed,
                b'B' if strikes() => RunOutcome::Seen,
                _ => RunOutcome::Absent,
            };
            all_counts[at].add(outcome, 1);
        }
        let suspects = |edge: Option<Edge>| edge.map(|edge| edge.suspects).unwrap_or_default();
        bad_ranges(&all_counts, rule)
            .into_iter()
            .map(|one| (suspects(one.came), suspects(one.went)))
            .collect()
    }

    #[test]
    fn every_spell_is_found_with_its_edges() {
        let steady = |versions| survey(versions, None, || true);
        assert_eq!(steady("..BB.."), [(vec![2], vec![4])]);
        assert_eq!(steady("B.B"), [(vec![], vec![1]), (vec![2], vec![])]);
        assert_eq!(steady(".xBxBx."), [(vec![1, 2], vec![5, 6])]);
        assert_eq!(steady("xB"), [(vec![], vec![])]);
        assert_eq!(steady("..x"), []);
    }

    #[test]
    fn a_flaky_spell_is_not_cut_short() {
        let mut random = fastrand::Rng::with_seed(2);
        let is_right = |_: &u32| {
            survey("...BBBB...", Some(0.3), || random.f64() < 0.3) == [(vec![3], vec![7])]
        };
        let right = (0..200).filter(is_right).count();
        assert!(right >= 190, "{right} of 200");
    }
}
