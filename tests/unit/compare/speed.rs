use super::*;

/// The share of seeded comparisons that end so, with a look after each pair as `compare` takes it.
fn share(wanted: Status, slowdown: f64, noise: f64) -> f64 {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut time = |usual: f64| {
        [Some(usual * (noise * (rng.f64() + rng.f64() + rng.f64() - 1.5) * 2.0).exp()); 6]
    };
    let mut ends_so = || {
        let pairs: Vec<_> = (0..12).map(|_| [time(1.0), time(slowdown)]).collect();
        let mut looks =
            (PAIRS_TO_STOP_EARLY..=12).map(|count| timing(0, &pairs[..count], 1.1).unwrap().status);
        looks.find(|status| *status != Status::Unobserved).unwrap_or(Status::Unobserved) == wanted
    };
    (0..200).filter(|_| ends_so()).count() as f64 / 200.0
}

#[test]
fn noise_gives_no_answer_and_never_a_wrong_one() {
    assert_eq!(share(Status::Failed, 1.0, 0.1), 0.0);
    assert_eq!(share(Status::Passed, 1.25, 0.1), 0.0);
    assert!(share(Status::Unobserved, 1.0, 0.3) > 0.9);
}

#[test]
fn a_quiet_machine_decides() {
    assert_eq!(share(Status::Passed, 1.0, 0.02), 1.0);
    assert_eq!(share(Status::Failed, 1.25, 0.03), 1.0);
}

#[test]
fn three_pairs_that_agree_by_chance_fail_nothing() {
    let pair = |ratio: f64| [[Some(1.0); 6], [Some(ratio); 6]];
    let status = |ratios: &[f64]| {
        timing(0, &Vec::from_iter(ratios.iter().copied().map(pair)), 1.1).unwrap().status
    };
    assert_eq!(status(&[1.5, 1.51, 1.52]), Status::Unobserved);
    assert_eq!(status(&[1.5, 1.51, 1.52, 0.9, 1.1, 1.0]), Status::Unobserved);
    assert_eq!(status(&[1.5, 1.51, 1.52, 1.48, 1.5, 1.53]), Status::Failed);
}
