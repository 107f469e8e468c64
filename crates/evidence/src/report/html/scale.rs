//! Places moments along a chart, as percentages of its width.

use reprolab_core::record::{Micros, seconds};
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Scale {
    pub from: Micros,
    pub length: Micros,
}

#[derive(Serialize)]
pub struct Span {
    left: f64,
    width: f64,
}

#[derive(Serialize)]
pub struct Tick {
    left: f64,
    label: String,
}

impl Scale {
    pub fn new(from: Micros, to: Micros) -> Self {
        Self { from, length: to.saturating_sub(from).max(1) }
    }

    pub fn place(self, at: Micros) -> f64 {
        percent(at.saturating_sub(self.from) as f64, self.length as f64)
    }

    pub fn span(self, from: Micros, to: Micros) -> Span {
        let left = self.place(from);
        Span { left, width: percent(self.place(to) - left, 100.0) }
    }

    /// At most five, at round times after `origin`.
    pub fn ticks(self, origin: Micros) -> Vec<Tick> {
        let steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = steps.into_iter().find(|step| self.length / step < 5).unwrap_or(u64::MAX);
        let first = self.from.saturating_sub(origin).div_ceil(step);
        let times = (0..5).filter_map(|index| first.checked_add(index)?.checked_mul(step));
        let tick = |time: Micros| Tick {
            left: self.place(origin.saturating_add(time)),
            label: match time {
                0 => "0".into(),
                _ if time < 1_000_000 && step < 100_000 => format!("{} ms", time as f64 / 1e3),
                _ => format!("{} s", seconds(time)),
            },
        };
        // A label at the very end would be cut off.
        times.map(tick).filter(|tick| tick.left < 92.0).collect()
    }
}

/// To two decimals, and within the chart.
pub fn percent(part: f64, whole: f64) -> f64 {
    ((part / whole).clamp(0.0, 1.0) * 1e4).round() / 100.0
}

pub fn duration(micros: Micros) -> String {
    match micros {
        0..10_000 => format!("{:.1} ms", micros as f64 / 1e3),
        10_000..1_000_000 => format!("{} ms", micros / 1000),
        _ => format!("{:.2} s", seconds(micros)),
    }
}

#[cfg(test)]
mod tests {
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
}
