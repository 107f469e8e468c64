//! What `locate` found, in words and as bars.

use reprolab_core::judge::location::{Location, NodeDifference, Status};
use reprolab_core::util::text::plural;
use serde::Serialize;

const MAX_OTHERS: usize = 5;
/// The errors at the bottom and the top of the chart, as powers of ten.
const SCALE: (f64, f64) = (-8.0, 1.0);

pub fn headline(location: &Location) -> String {
    format!("{}: {}", location.status, location.reason)
}

pub fn sides(location: &Location) -> String {
    match location.reference == location.suspect {
        true => format!("{}, against itself", location.suspect),
        false => format!("{}, against {}", location.suspect, location.reference),
    }
}

/// Labelled lines, to go below the headline.
pub fn rows(location: &Location) -> Vec<(&'static str, String)> {
    let mut rows = location.nodes.first().map(of_node).unwrap_or_default();
    let others = location.nodes.iter().skip(1);
    let mut names: Vec<_> =
        others.clone().take(MAX_OTHERS).map(|it| format!("{} {}", it.op, it.name)).collect();
    names.extend(
        (others.len() > MAX_OTHERS).then(|| format!("and {} more", others.len() - MAX_OTHERS)),
    );
    rows.extend((!names.is_empty()).then(|| ("then", names.join(", "))));
    if let Some(unwatched) = location.symptom.unwatched {
        let watched = location
            .symptom
            .watched
            .map(|it| format!(", and by {} with every node watched", size(it)));
        rows.push((
            "outputs",
            format!("differ by {}{}", size(unwatched), watched.unwrap_or_default()),
        ));
    }
    let (nodes, graphs) = (plural(location.matched, "node"), plural(location.graphs, "graph"));
    rows.push(("compared", format!("{}: {nodes} in {graphs}", sides(location))));
    rows.extend(location.remarks.iter().map(|remark| ("remark", remark.clone())));
    rows
}

pub fn text(location: &Location) -> String {
    let rows = rows(location).into_iter().map(|(label, text)| format!("  {label:<10} {text}\n"));
    format!("{}\n{}", headline(location), rows.collect::<String>())
}

fn of_node(node: &NodeDifference) -> Vec<(&'static str, String)> {
    let layer = node.layer.map(|layer| format!("layer {layer}, ")).unwrap_or_default();
    let used = node.shape.iter().rposition(|length| *length != 1).map_or(1, |last| last + 1);
    let place = format!(
        "{layer}shape {:?}, on {}, in graph {}",
        &node.shape[..used],
        node.backend,
        node.graph + 1
    );
    let inputs = node.inputs.iter().map(|input| {
        let notes = [Some(&*input.kind), input.role, input.differs.then_some("DIFFERS")];
        format!("{} ({})", input.name, Vec::from_iter(notes.into_iter().flatten()).join(", "))
    });
    let mut rows = vec![
        ("node", format!("{} {}: {place}", node.op, node.name)),
        ("inputs", Vec::from_iter(inputs).join(", ")),
        (
            "error",
            format!(
                "{} of the reference's values; the limit is {}",
                size(node.error),
                size(node.limit)
            ),
        ),
    ];
    let changed =
        node.parameters.iter().map(|it| format!("{}: {} → {}", it.name, it.reference, it.suspect));
    rows.extend(changed.map(|text| ("parameter", text)));
    rows
}

fn size(error: f64) -> String {
    match error {
        0.0 => "0".into(),
        1e9.. => "no finite share".into(),
        _ => format!("{error:.1e}"),
    }
}

#[derive(Serialize)]
pub struct View {
    headline: String,
    tone: &'static str,
    rows: Vec<(&'static str, String)>,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    title: String,
    /// In per cent.
    height: u32,
    is_over: bool,
}

impl View {
    pub fn new(location: &Location) -> Self {
        let bar = |(layer, error): (usize, &Option<f64>)| {
            let share = (error.unwrap_or(0.0).log10() - SCALE.0) / (SCALE.1 - SCALE.0);
            Bar {
                title: format!("layer {layer}: {}", error.map_or("not compared".into(), size)),
                height: (100.0 * share.clamp(0.0, 1.0)) as u32,
                is_over: location.nodes.iter().any(|node| node.layer == Some(layer as u32)),
            }
        };
        Self {
            headline: headline(location),
            tone: match location.status {
                Status::Located => "bad",
                Status::NoDifference => "good",
                Status::Unobserved => "unsure",
            },
            rows: rows(location),
            bars: location.by_layer.iter().enumerate().map(bar).collect(),
        }
    }
}
