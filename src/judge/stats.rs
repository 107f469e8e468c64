//! The statistics behind verdicts.

use statrs::function::beta::beta_reg;

use crate::scenario::Stat;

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

/// `p95` is the nearest rank, so it is always a value that was measured.
pub fn fold(stat: Stat, values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(match stat {
        Stat::Min => values[0],
        Stat::Max => values[last],
        Stat::Median => values[last / 2].midpoint(values[last.div_ceil(2)]),
        Stat::P95 => values[(values.len() * 95).div_ceil(100) - 1],
        Stat::Mean => values.iter().sum::<f64>() / values.len() as f64,
    })
}
