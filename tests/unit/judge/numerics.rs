use super::*;

/// Three tokens, whose first two move apart by `shift`.
fn engine(shift: f64, first_id: u64) -> Distributions {
    let weights = [0.6 * shift.exp(), 0.3, 0.1];
    let sum: f64 = weights.iter().sum();
    let top: Vec<_> = (first_id..).zip(weights.map(|weight| (weight / sum).ln())).collect();
    let place = |at| Distribution { is_decode: at > 0, top: top.clone() };
    Distributions { is_control: false, digest: "same".into(), places: (0..4).map(place).collect() }
}

fn outcome(suspect: Distributions, control: Option<f64>) -> &'static str {
    let (mut reference, mut ours) = (VariantRecord::default(), VariantRecord::default());
    reference.distributions = Some(engine(0.0, 0));
    reference.control = control.map(|shift| engine(shift, 0));
    ours.distributions = Some(suspect);
    match measure(&reference, &ours, None).map(|figures| figures.judge()) {
        Ok(Finding::Passed) => "passed",
        Ok(Finding::Failed(_)) => "failed",
        Ok(Finding::Unobserved(_)) | Err(_) => "unobserved",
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
