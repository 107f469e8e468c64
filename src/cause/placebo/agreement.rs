//! Whether outcomes go with the setting: a permutation test over all outcomes at once.
//!
//! If a setting changes nothing, runs of one setting agree no more often than any two runs do.

const SHUFFLES: usize = 4000;

/// For each outcome, the chance of so much agreement in any outcome if settings changed nothing.
///
/// An outcome is a value for each run, and run `i` had the setting `i % settings`.
pub fn p_values(outcomes: &[Vec<usize>], settings: usize) -> Vec<f64> {
    let runs = outcomes.first().map_or(0, Vec::len);
    let mut order: Vec<usize> = (0..runs).collect();
    let mut random = fastrand::Rng::with_seed(0);
    let mut scores = vec![Vec::with_capacity(SHUFFLES); outcomes.len()];
    // The first order is the true one.
    for _ in 0..SHUFFLES {
        for (values, scores) in outcomes.iter().zip(&mut scores) {
            let mut agreeing = 0;
            for run in 0..runs {
                let later = (run + settings..runs).step_by(settings);
                agreeing +=
                    later.filter(|other| values[order[run]] == values[order[*other]]).count();
            }
            scores.push(agreeing as f64);
        }
        random.shuffle(&mut order);
    }
    scores.iter_mut().for_each(|scores| standardise(scores));
    let largest: Vec<f64> = (0..SHUFFLES)
        .map(|shuffle| scores.iter().map(|scores| scores[shuffle]).fold(f64::MIN, f64::max))
        .collect();
    let as_large = |own: f64| largest.iter().filter(|score| **score >= own - 1e-9).count();
    scores.iter().map(|scores| as_large(scores[0]) as f64 / SHUFFLES as f64).collect()
}

fn standardise(scores: &mut [f64]) {
    let mean = scores.iter().sum::<f64>() / scores.len() as f64;
    let variance =
        scores.iter().map(|score| (score - mean).powi(2)).sum::<f64>() / scores.len() as f64;
    scores.iter_mut().for_each(|score| *score = (*score - mean) / variance.sqrt().max(1e-9));
}

#[cfg(test)]
mod tests {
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
}
