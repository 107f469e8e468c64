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
    let is_right =
        |_: &u32| survey("...BBBB...", Some(0.3), || random.f64() < 0.3) == [(vec![3], vec![7])];
    let right = (0..200).filter(is_right).count();
    assert!(right >= 190, "{right} of 200");
}
