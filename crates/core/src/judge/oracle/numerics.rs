//! How far two engines' likelihoods lie apart, against how far rounding alone moves them.

use serde::Serialize;

use super::{CheckOutcome, Kind};
use crate::dialect::forcing::Distribution;
use crate::record::{Distributions, VariantRecord};

const DEFAULT_TIMES: f64 = 3.0;
/// Another backend's kernels differ by up to a third of this, even with F16 weights.
const MIN_LIMIT: f64 = 3e-5;
/// No model's rounding has been seen to come near this.
const MOST_ROUNDING: f64 = 0.05;
/// Stands for a likelihood of none.
const MIN_PROBABILITY: f64 = 1e-12;

/// Divergences are Kullback-Leibler's, in nats. The field names are those of `--json`.
#[derive(Clone, Serialize)]
pub struct Figures {
    pub mean_kl: f64,
    pub prefill_kl: Option<f64>,
    pub decode_kl: Option<f64>,
    /// The control's mean. None if there was no control, or it changed nothing.
    pub noise_floor: Option<f64>,
    pub limit: f64,
    /// The usual change in a logprob that would reach the limit.
    pub smallest_visible_shift: f64,
    /// The share of places with the same likeliest token.
    pub top_token_agreement: f64,
    pub by_position: Vec<f64>,
    pub control_by_position: Vec<f64>,
}

/// The error says why the two can't be compared.
pub fn measure(
    reference: &VariantRecord,
    suspect: &VariantRecord,
    times: Option<f64>,
) -> Result<Figures, String> {
    let (theirs, ours) = (distributions(reference)?, distributions(suspect)?);
    let by_position =
        divergences(theirs, ours).ok_or("the two split the text into other tokens")?;
    if theirs.places.iter().any(|place| place.top.is_empty()) {
        return Err("the reference gave likelihoods that are no numbers".into());
    }
    let control_by_position =
        reference.control.as_ref().and_then(|it| divergences(theirs, it)).unwrap_or_default();
    let noise_floor = mean(control_by_position.iter().copied()).filter(|floor| *floor > 0.0);
    let limit = MIN_LIMIT.max(noise_floor.unwrap_or(0.0) * times.unwrap_or(DEFAULT_TIMES));
    let of_phase = |is_decode: bool| {
        let places = ours.places.iter().zip(&by_position);
        mean(places.filter(|(place, _)| place.is_decode == is_decode).map(|(_, kl)| *kl))
    };
    let best = |place: &Distribution| place.top.first().map(|(id, _)| *id);
    let agrees = theirs.places.iter().zip(&ours.places).map(|(a, b)| f64::from(best(a) == best(b)));
    Ok(Figures {
        mean_kl: mean(by_position.iter().copied()).ok_or("no token was forced")?,
        prefill_kl: of_phase(false),
        decode_kl: of_phase(true),
        noise_floor,
        limit,
        // For small changes, the divergence is half their variance.
        smallest_visible_shift: (2.0 * limit).sqrt(),
        top_token_agreement: mean(agrees).unwrap_or(0.0),
        by_position,
        control_by_position,
    })
}

fn distributions(record: &VariantRecord) -> Result<&Distributions, String> {
    record.distributions.as_ref().ok_or_else(|| {
        let why = record.reference_failure.as_ref().or(record.error.as_ref());
        let why = why.and_then(|it| it.lines().next()).unwrap_or("the record has none");
        format!("no tokens were forced: {why}")
    })
}

fn divergences(reference: &Distributions, other: &Distributions) -> Option<Vec<f64>> {
    let is_alike = reference.digest == other.digest && reference.places.len() == other.places.len();
    let pairs = reference.places.iter().zip(&other.places);
    is_alike.then(|| pairs.map(|(a, b)| divergence(a, b)).collect())
}

/// Over the listed tokens, with one bucket for the rest, so the true one is no smaller.
fn divergence(reference: &Distribution, other: &Distribution) -> f64 {
    // Each such term is at least 0, so a sum that rounding leaves a little off 1 does no harm.
    let term = |p: f64, q: f64| {
        let (p, q) = (p.max(MIN_PROBABILITY), q.max(MIN_PROBABILITY));
        (p * (p / q).ln() - p + q).max(0.0)
    };
    let smallest_listed = other.top.last().map_or(0.0, |(_, logprob)| logprob.exp());
    let (mut sum, mut rest) = (0.0, (1.0, 1.0));
    for (id, logprob) in &reference.top {
        let listed = other.top.iter().find(|(theirs, _)| theirs == id).map(|(_, it)| it.exp());
        let p = logprob.exp();
        // One that the other doesn't list is at most as likely there as its last.
        if let Some(q) = listed.or((p > smallest_listed).then_some(smallest_listed)) {
            sum += term(p, q);
            rest = (rest.0 - p, rest.1 - q);
        }
    }
    sum + term(rest.0, rest.1)
}

fn mean(numbers: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = numbers.fold((0.0, 0.0), |(sum, count), next| (sum + next, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

impl Figures {
    pub fn judge(&self) -> CheckOutcome {
        match self.noise_floor {
            Some(floor) if floor > MOST_ROUNDING => CheckOutcome::Unobserved(format!(
                "the control moved the likelihoods by {floor:.1e}, which is no rounding"
            )),
            _ if self.mean_kl <= self.limit => CheckOutcome::Passed,
            None if self.mean_kl < MOST_ROUNDING => CheckOutcome::Unobserved(format!(
                "mean KL is {:.1e}, and no control measured what rounding alone gives",
                self.mean_kl
            )),
            _ => CheckOutcome::failed(Kind::Differs.of("likelihoods"), self.to_string())
                .wanted(format!("at most {:.1e}", self.limit)),
        }
    }
}

impl std::fmt::Display for Figures {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let shown = |kl: Option<f64>| match kl {
            None => "not measured".into(),
            Some(0.0) => "0".into(),
            Some(kl) => format!("{kl:.1e}"),
        };
        let [all, prefill, decode, floor] =
            [Some(self.mean_kl), self.prefill_kl, self.decode_kl, self.noise_floor].map(shown);
        write!(
            out,
            "mean KL {all} (prefill {prefill}, decode {decode}); noise floor {floor}; logprobs that \
             are off by about {:.3} would show",
            self.smallest_visible_shift
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three tokens, whose first two move apart by `shift`.
    fn engine(shift: f64, first_id: u64) -> Distributions {
        let weights = [0.6 * shift.exp(), 0.3, 0.1];
        let sum: f64 = weights.iter().sum();
        let top: Vec<_> = (first_id..).zip(weights.map(|weight| (weight / sum).ln())).collect();
        let place = |at| Distribution { is_decode: at > 0, top: top.clone() };
        Distributions {
            is_control: false,
            digest: "same".into(),
            places: (0..4).map(place).collect(),
        }
    }

    fn outcome(suspect: Distributions, control: Option<f64>) -> &'static str {
        let (mut reference, mut ours) = (VariantRecord::default(), VariantRecord::default());
        reference.distributions = Some(engine(0.0, 0));
        reference.control = control.map(|shift| engine(shift, 0));
        ours.distributions = Some(suspect);
        match measure(&reference, &ours, None).map(|figures| figures.judge()) {
            Ok(CheckOutcome::Passed) => "passed",
            Ok(CheckOutcome::Failed(_)) => "failed",
            Ok(CheckOutcome::Unobserved(_)) | Err(_) => "unobserved",
        }
    }

    #[test]
    fn the_limit_follows_the_noise_floor() {
        assert_eq!(outcome(engine(0.0, 0), Some(0.001)), "passed");
        assert_eq!(outcome(engine(0.1, 0), Some(0.001)), "failed");
        assert_eq!(outcome(engine(0.1, 0), Some(0.1)), "passed");
        assert_eq!(outcome(engine(0.3, 0), Some(0.1)), "failed");
    }

    #[test]
    fn without_a_sound_control_only_the_plain_cases_are_decided() {
        for control in [None, Some(0.0)] {
            assert_eq!(outcome(engine(0.0, 0), control), "passed");
            assert_eq!(outcome(engine(0.1, 0), control), "unobserved");
            assert_eq!(outcome(engine(2.0, 0), control), "failed");
        }
        assert_eq!(outcome(engine(0.1, 0), Some(2.0)), "unobserved");
    }

    #[test]
    fn lists_that_share_no_token_or_have_no_number_fail() {
        assert_eq!(outcome(engine(0.0, 100), Some(0.1)), "failed");
        let mut broken = engine(0.0, 0);
        broken.places[2].top.clear();
        assert_eq!(outcome(broken, Some(0.1)), "failed");
    }

    #[test]
    fn other_tokens_are_not_compared() {
        assert_eq!(
            outcome(Distributions { digest: "other".into(), ..engine(0.0, 0) }, None),
            "unobserved"
        );
    }
}
