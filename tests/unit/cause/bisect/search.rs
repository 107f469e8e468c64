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
