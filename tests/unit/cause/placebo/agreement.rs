use super::super::{RUNS, SETTINGS, SIGNIFICANCE};
use super::*;

fn is_flagged(values: Vec<usize>) -> bool {
    p_values(&[values], SETTINGS.len())[0] < SIGNIFICANCE
}

#[test]
fn one_setting_that_always_differs_is_enough() {
    assert!(is_flagged((0..RUNS).map(|run| usize::from(run % SETTINGS.len() == 3)).collect()));
}

#[test]
fn noise_is_not_blamed_on_the_settings() {
    assert!(!is_flagged((0..RUNS).collect()), "every run differs");
    assert!(!is_flagged((0..RUNS).map(|run| run / 10).collect()), "a drift over time");
    let mut random = fastrand::Rng::with_seed(3);
    let mut coin_flips = || (0..RUNS).map(|_| usize::from(random.f64() < 0.3)).collect();
    let alarms = (0..100).filter(|_| is_flagged(coin_flips())).count();
    assert!(alarms <= 3, "{alarms} false alarms in 100");
}
