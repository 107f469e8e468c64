//! A list of versions with no known ends: each is run, and then the edges are made sure of.

use super::evidence::{Edge, Standard, Tally};

/// A stretch of bad versions. It has no edge where it reaches an end of the list.
#[derive(Debug, PartialEq)]
pub struct Spell {
    pub came: Option<Edge>,
    pub went: Option<Edge>,
    /// Its first version that showed the failure, and its last.
    pub bad: (usize, usize),
}

/// The version to run next, if any.
pub fn next(tallies: &[Tally], standard: Standard) -> Option<usize> {
    let is_open = |tally: &Tally| {
        !tally.skipped && tally.hits == 0 && tally.rounds < standard.rounds_to_clear()
    };
    if let Some(version) = tallies.iter().position(is_open) {
        return Some(version);
    }
    let (hits, misses) = at_bad_versions(tallies);
    let spells = spells(tallies, standard);
    let gaps = spells.iter().flat_map(|spell| [before(tallies, spell), after(tallies, spell)]);
    // A spell has two edges, which share the doubt that is allowed.
    let mut doubtful =
        gaps.filter(|gap| doubt(tallies, gap, standard) > (1.0 - standard.confidence) / 2.0);
    let neighbour =
        doubtful.find_map(|gap| gap.into_iter().find(|version| !tallies[*version].skipped))?;
    // Misses say little until the bad versions have shown how often the bug strikes.
    let bad = (0..tallies.len()).filter(|at| tallies[*at].hits > 0 && !tallies[*at].skipped);
    let nearest = bad.min_by_key(|version| version.abs_diff(neighbour));
    nearest.filter(|_| tallies[neighbour].misses >= hits + misses).or(Some(neighbour))
}

pub fn spells(tallies: &[Tally], standard: Standard) -> Vec<Spell> {
    let tested: Vec<usize> = (0..tallies.len()).filter(|at| tallies[*at].runs() > 0).collect();
    let stretches = tested.chunk_by(|a, b| (tallies[*a].hits > 0) == (tallies[*b].hits > 0));
    let spell = |stretch: &[usize]| {
        let (first, last) = (stretch[0], stretch[stretch.len() - 1]);
        let mut spell = Spell { came: None, went: None, bad: (first, last) };
        let (before, after) = (before(tallies, &spell), after(tallies, &spell));
        spell.came = before.first().map(|good| Edge {
            suspects: (good + 1..=first).collect(),
            confidence: 1.0 - doubt(tallies, &before, standard),
        });
        spell.went = after.first().map(|good| Edge {
            suspects: (last + 1..=*good).collect(),
            confidence: 1.0 - doubt(tallies, &after, standard),
        });
        spell
    };
    stretches.filter(|stretch| tallies[stretch[0]].hits > 0).map(spell).collect()
}

fn before(tallies: &[Tally], spell: &Spell) -> Vec<usize> {
    gap(tallies, (0..spell.bad.0).rev())
}

fn after(tallies: &[Tally], spell: &Spell) -> Vec<usize> {
    gap(tallies, spell.bad.1 + 1..tallies.len())
}

/// The versions that look good, from a spell outwards.
fn gap(tallies: &[Tally], outwards: impl Iterator<Item = usize>) -> Vec<usize> {
    outwards.take_while(|at| tallies[*at].hits == 0).filter(|at| tallies[*at].misses > 0).collect()
}

fn at_bad_versions(tallies: &[Tally]) -> (u64, u64) {
    let bad = tallies.iter().filter(|tally| tally.hits > 0);
    bad.fold((0, 0), |(hits, misses), tally| (hits + tally.hits, misses + tally.misses))
}

/// The chance that the spell reaches into the gap, and the runs there missed it.
fn doubt(tallies: &[Tally], gap: &[usize], standard: Standard) -> f64 {
    let (hits, misses) = at_bad_versions(tallies);
    let reaches = gap.iter().scan(misses, |missed, version| {
        *missed += tallies[*version].misses;
        Some((standard.ln_likelihood(hits, *missed) - standard.ln_likelihood(hits, misses)).exp())
    });
    let odds: f64 = reaches.sum();
    odds / (1.0 + odds)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cause::Sighting;

    type Edges = Vec<(Vec<usize>, Vec<usize>)>;

    /// In `versions`, `B` is bad, `.` is good and `x` can't be tested.
    fn survey(versions: &str, flaky: Option<f64>, mut strikes: impl FnMut() -> bool) -> Edges {
        let standard = Standard { confidence: 0.99, flaky };
        let mut tallies = vec![Tally::default(); versions.len()];
        while let Some(at) = next(&tallies, standard) {
            let sighting = match versions.as_bytes()[at] {
                b'x' => Sighting::Obstructed,
                b'B' if strikes() => Sighting::Seen,
                _ => Sighting::Absent,
            };
            tallies[at].add(sighting, 1);
        }
        let suspects = |edge: Option<Edge>| edge.map(|edge| edge.suspects).unwrap_or_default();
        spells(&tallies, standard)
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
