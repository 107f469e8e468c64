//! Line charts, as percentages of a box.

use serde::Serialize;

#[derive(Serialize)]
pub struct Plot {
    title: String,
    lines: Vec<Line>,
    /// Labels of the top and the bottom, and of the left and the right end.
    top: String,
    bottom: String,
    ends: [String; 2],
    /// From the top.
    limit: Option<f64>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    /// From the left, and from the top.
    points: Vec<[f64; 2]>,
}

pub struct Axis {
    pub is_logarithmic: bool,
    pub limit: Option<f64>,
    pub label: fn(f64) -> String,
}

impl Plot {
    /// A value of None leaves its place out. None if there is no value.
    pub fn new(
        title: &str,
        series: Vec<(String, Vec<Option<f64>>)>,
        axis: &Axis,
        ends: [String; 2],
    ) -> Option<Self> {
        let values = || series.iter().flat_map(|(_, values)| values).flatten().copied();
        values().next()?;
        let least = values().chain(axis.limit).fold(f64::MAX, f64::min);
        let most = values().chain(axis.limit).fold(f64::MIN, f64::max);
        let scaled = |value: f64| if axis.is_logarithmic { value.ln() } else { value };
        let from_top = |value: f64| match most > least {
            true => 14.0 + 72.0 * (scaled(most) - scaled(value)) / (scaled(most) - scaled(least)),
            false => 50.0,
        };
        let line = |(name, values): &(String, Vec<Option<f64>>)| {
            let left = |index: usize| 2.0 + 96.0 * index as f64 / (values.len() - 1).max(1) as f64;
            let point =
                |(index, value): (usize, &Option<f64>)| Some([left(index), from_top((*value)?)]);
            let points = values.iter().enumerate().filter_map(point);
            Line {
                name: name.clone(),
                points: points.map(|it| it.map(|n| (n * 100.0).round() / 100.0)).collect(),
            }
        };
        Some(Self {
            title: title.into(),
            lines: series.iter().map(line).filter(|it| !it.points.is_empty()).collect(),
            top: (axis.label)(most),
            bottom: (axis.label)(least),
            ends,
            limit: axis.limit.map(from_top),
        })
    }
}
