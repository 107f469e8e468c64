use super::*;

#[test]
fn ticks_fall_on_round_times() {
    let ticks = Scale::new(3_000_000, 19_000_000).ticks(0);
    let ticks: Vec<_> = ticks.iter().map(|tick| (tick.left, tick.label.as_str())).collect();
    assert_eq!(ticks, [(12.5, "5 s"), (43.75, "10 s"), (75.0, "15 s")]);
}

#[test]
fn absurd_times_stay_on_the_chart() {
    for (from, to) in [(0, 0), (9, 3), (0, u64::MAX), (u64::MAX, u64::MAX)] {
        let scale = Scale::new(from, to);
        let span = scale.span(to, from);
        assert!(span.left + span.width <= 100.0 && scale.ticks(0).len() <= 5);
    }
}
