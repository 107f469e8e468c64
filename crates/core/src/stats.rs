//! The statistics behind verdicts.

use statrs::distribution::{ContinuousCDF, DiscreteCDF, Hypergeometric, StudentsT};
use statrs::function::beta::beta_reg;

pub const SIGNIFICANCE: f64 = 0.05;

/// The Clopper–Pearson 95% interval.
pub fn interval(hits: u64, trials: u64) -> [f64; 2] {
    let (hits, misses) = (hits as f64, trials.saturating_sub(hits) as f64);
    // By bisection, which unlike the crate's own inverse holds for very uneven counts.
    let quantile = |a: f64, b: f64, share: f64| {
        let halve = |(low, high): (f64, f64), _| {
            let middle = low.midpoint(high);
            if beta_reg(a, b, middle) < share { (middle, high) } else { (low, middle) }
        };
        (0..50).fold((0.0, 1.0), halve).0
    };
    [
        if hits == 0.0 { 0.0 } else { quantile(hits, misses + 1.0, SIGNIFICANCE / 2.0) },
        if misses == 0.0 { 1.0 } else { quantile(hits + 1.0, misses, 1.0 - SIGNIFICANCE / 2.0) },
    ]
}

/// One-sided Fisher p of `hits` in `trials` against none in `clean_trials`: the chance that all the
/// hits fall on the first side, if both sides are alike.
pub fn fisher_against_none(hits: u64, trials: u64, clean_trials: u64) -> f64 {
    (0..hits.min(trials))
        .map(|drawn| (trials - drawn) as f64 / (trials + clean_trials - drawn) as f64)
        .product()
}

/// One-sided Fisher p of `hits` against `other_hits`, each in as many `trials`.
pub fn fisher_between(hits: u32, other_hits: u32, trials: u32) -> f64 {
    let drawn =
        Hypergeometric::new(u64::from(trials) * 2, (hits + other_hits).into(), trials.into());
    drawn.ok().zip(hits.checked_sub(1)).map_or(1.0, |(drawn, fewer)| drawn.sf(fewer.into()))
}

/// Whether a p-value is below the threshold by more than rounding: 1/20 is not.
pub fn is_significant(p: f64) -> bool {
    p < SIGNIFICANCE - 1e-12
}

/// The fewest clean trials that differ significantly from `hits` (at least 1) in `trials`.
pub fn clean_trials_needed(hits: u64, trials: u64) -> u64 {
    (1..=trials * 20)
        .find(|clean| is_significant(fisher_against_none(hits, trials, *clean)))
        .unwrap_or(trials * 20)
}

/// The passing trials that rule out a bug that shows in this share of trials.
pub fn trials_to_rule_out(rate: f64) -> u32 {
    (SIGNIFICANCE.ln() / (1.0 - rate).ln()).ceil().max(1.0) as u32
}

/// The passing rounds that it takes to call a failure absent. `flaky` is its rate, if one is
/// stated.
pub fn rounds_to_clear(flaky: Option<f64>) -> u64 {
    flaky.map_or(1, trials_to_rule_out).into()
}

/// The geometric mean of ratios, with its 99% interval by Student's t. It takes three.
pub fn mean_ratio(ratios: &[f64]) -> Option<(f64, [f64; 2])> {
    let count = (ratios.len() >= 3).then_some(ratios.len() as f64)?;
    let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / count;
    let variance = ratios.iter().map(|it| (it.ln() - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let t = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.995);
    let reach = t * (variance / count).sqrt();
    Some((mean.exp(), [(mean - reach).exp(), (mean + reach).exp()]))
}
