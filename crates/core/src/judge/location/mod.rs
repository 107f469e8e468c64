//! Where a computation first goes wrong, from the traces of two variants or of one.

mod nodes;
mod ops;
mod result;

use std::collections::HashSet;

pub use result::{Location, NodeDifference, Status};

use self::nodes::Reading;
use self::result::Symptom;
use super::VariantResult;
use crate::record::trace::{Pass, Trace};
use crate::record::{Integrity, Record, VariantRecord};
use crate::util::formats::Format;
use crate::util::text::plural;

/// Outputs this close say only that two builds round differently.
const ROUNDING: f64 = 1e-3;
/// Of a stored `Location`.
pub const FORMAT: Format = Format { name: "location", current: 1 };

/// A symptom that watching shrinks or swells by this factor is no longer the same.
const CHANGE: f64 = 3.0;
const MAX_LAYERS: u32 = 1000;

/// What the traces in a run of `locate` show. None if the suspect was not traced.
pub fn locate(record: &Record, results: &[VariantResult]) -> Option<Location> {
    let [scenario] = &record.scenarios[..] else { return None };
    let (plans, variants) = (&scenario.scenario.variants, scenario.variants());
    let reference_of = |it: &VariantRecord| it.traces.iter().find_map(|it| it.reference.clone());
    let (suspect, name) =
        variants.iter().enumerate().find_map(|(at, it)| Some((at, reference_of(it)?)))?;
    let reference = plans.iter().position(|plan| plan.name == name)?;
    let failed = |at: usize| results[at].failed.iter().map(|it| &*it.check);
    let own = failed(suspect)
        .filter(|it| reference == suspect || failed(reference).all(|other| other != *it));
    let mut location =
        match [reference, suspect].iter().all(|at| variants[*at].integrity == Integrity::Sealed) {
            true => read(
                &variants[reference].traces,
                &variants[suspect].traces,
                reference == suspect,
                &Vec::from_iter(own),
            ),
            false => Location {
                reason: "the record is unfinished or damaged".into(),
                ..Location::default()
            },
        };
    (location.reference, location.suspect) = (name, plans[suspect].name.clone());
    Some(location)
}

/// With `is_exact` the two are one variant.
pub fn needs_coarser_passes(reference: &[Trace], suspect: &[Trace], is_exact: bool) -> bool {
    Traces { reference, suspect, is_exact }.hindrance().is_some()
}

struct Traces<'a> {
    reference: &'a [Trace],
    suspect: &'a [Trace],
    is_exact: bool,
}

impl Traces<'_> {
    fn saved(&self, pass: Pass) -> Option<&Trace> {
        let saved = if pass == Pass::Outputs { pass } else { Pass::Nodes };
        self.reference.iter().find(|it| it.reference.is_none() && it.pass == saved)
    }

    fn compared(&self, pass: Pass) -> impl Iterator<Item = &Trace> {
        self.suspect.iter().filter(move |it| it.reference.is_some() && it.pass == pass)
    }

    /// Of a pass that was repeated, the one that went wrong first.
    fn reading(&self, pass: Pass) -> Reading {
        let all = self
            .compared(pass)
            .filter_map(|it| Some(Reading::new(self.saved(pass)?, it, self.is_exact)));
        let first = |it: &Reading| it.matched.iter().position(|node| node.error > node.limit);
        all.min_by_key(|it| first(it).unwrap_or(usize::MAX)).unwrap_or_default()
    }

    fn failure(&self, pass: Pass) -> Option<String> {
        let of_reference = self.saved(pass).and_then(|it| it.failure.as_ref());
        let of_suspect = self.compared(pass).find_map(|it| Some((it, it.failure.as_ref()?)));
        of_reference.map(|why| format!("on the reference, {why}")).or(of_suspect.map(
            |(trace, why)| {
                let last = trace.nodes().last().filter(|_| pass == Pass::Nodes);
                last.map_or(why.clone(), |node| format!("{why}, after {} {}", node.op, node.name))
            },
        ))
    }

    /// Why the pass over every node may have missed the fault.
    fn hindrance(&self) -> Option<String> {
        match (self.failure(Pass::Nodes), self.symptom()) {
            (_, Symptom { survives: Some(false), unwatched: Some(plain), watched: Some(cut) }) => {
                Some(format!(
                    "the symptom {} when every node is watched",
                    if cut < plain { "vanishes" } else { "changes" }
                ))
            }
            (Some(why), _) => Some(format!("with every node watched, {why}")),
            (_, Symptom { survives: None, .. }) => Some("no output could be compared".into()),
            _ => None,
        }
    }

    fn symptom(&self) -> Symptom {
        let [plain, cut] = [Pass::Outputs, Pass::Unfollowed].map(|pass| self.reading(pass));
        let graphs = if cut.graphs == 0 { plain.graphs } else { plain.graphs.min(cut.graphs) };
        let [unwatched, watched] = [plain, cut].map(|it| it.output_error(graphs));
        let survives = unwatched.zip(watched).map(|(unwatched, watched)| match self.is_exact {
            // A fault that comes and goes has no steady size.
            true => unwatched == 0.0 || watched > 0.0,
            false => {
                let has_shrunk = unwatched > ROUNDING.max(watched * CHANGE);
                !has_shrunk && watched <= ops::LOOSE.max(unwatched * CHANGE)
            }
        });
        Symptom { unwatched, watched, survives }
    }
}

/// `failed` are the checks that the suspect alone failed when it was not watched.
fn read(reference: &[Trace], suspect: &[Trace], is_exact: bool, failed: &[&str]) -> Location {
    let traces = Traces { reference, suspect, is_exact };
    let (nodes, symptom) = (traces.reading(Pass::Nodes), traces.symptom());
    let mut location = Location {
        graphs: nodes.graphs,
        watched: nodes.watched,
        matched: nodes.matched.len(),
        remarks: remarks(&traces, &nodes),
        has_other_tokens: nodes.has_parted && nodes.graphs == 0,
        ..Location::default()
    };
    let is_sure = |reading: &Reading| reading.over_limit().any(|node| !node.graphs_differ);
    let hindrance = traces.hindrance();
    // Errors that only watching brings about are not the fault.
    let is_artefact =
        !is_exact && symptom.survives == Some(false) && symptom.watched > symptom.unwatched;
    location.symptom = symptom;
    let is_distorted = !is_exact && location.symptom.survives == Some(false);

    if is_sure(&nodes) && !is_distorted {
        location.remarks.extend(hindrance);
        return location.located(Pass::Nodes, &nodes);
    }
    location.by_layer = by_layer(&nodes);
    if let Some(why) = unmatched(&traces, &nodes) {
        return Location { reason: why, ..location };
    }
    if let Some(why) = hindrance {
        for pass in
            [Pass::Host, Pass::Layers].into_iter().filter(|it| *it == Pass::Host || !is_artefact)
        {
            let mut reading = traces.reading(pass);
            if !is_exact && location.symptom.watched == Some(0.0) {
                reading.matched.iter_mut().for_each(|node| node.limit = ops::OF_FUSION);
            }
            // An error that shows only at the end could come from anywhere.
            if reading.over_limit().any(|node| !node.is_output) {
                location.remarks.insert(0, why);
                return location.located(pass, &reading);
            }
        }
        return Location {
            reason: format!("{why}; coarser watching shows no place either"),
            ..location
        };
    }
    location.nodes = distinct(nodes.over_limit());
    match (location.nodes.first(), failed) {
        (Some(node), _) => {
            location.reason = format!(
                "the graphs differ at {} {}, so its error may mean nothing",
                node.op, node.name
            )
        }
        (None, [_, ..]) => {
            location.reason = format!("it fails {}, yet no watched node differs", failed.join(", "))
        }
        (None, []) => {
            let how = if is_exact { "between identical runs" } else { "by more than rounding" };
            location.status = Status::NoDifference;
            location.reason = format!("none of {} differs {how}", plural(location.matched, "node"));
        }
    }
    location
}

impl Location {
    fn located(self, pass: Pass, reading: &Reading) -> Self {
        let sure = reading.over_limit().filter(|node| !node.graphs_differ);
        let nodes = distinct(sure.chain(reading.over_limit()));
        let place = format!("{} {}", nodes[0].op, nodes[0].name);
        let reason = match pass {
            Pass::Layers => format!("it first goes wrong in the half layer that ends at {place}"),
            Pass::Host => {
                format!("it first goes wrong at {place}, or in the device's work just before it")
            }
            _ => format!("it first goes wrong at {place}"),
        };
        Self {
            status: Status::Located,
            reason,
            nodes,
            pass: Some(pass),
            by_layer: by_layer(reading),
            ..self
        }
    }
}

/// Why too little was compared for an answer, if it was.
fn unmatched(traces: &Traces, nodes: &Reading) -> Option<String> {
    let is_empty = |trace: Option<&Trace>| trace.is_none_or(|it| it.graphs.is_empty());
    if is_empty(traces.saved(Pass::Outputs)) || is_empty(traces.compared(Pass::Outputs).next()) {
        let usual = "the steps may compute none, or the engine may not link ggml dynamically";
        return Some(format!(
            "no graph was seen: {}",
            traces.failure(Pass::Outputs).unwrap_or(usual.into())
        ));
    }
    if nodes.has_parted && nodes.graphs == 0 {
        return Some(
            "the graphs can't be matched: the two were given other tokens, or other batches".into(),
        );
    }
    let (matched, watched) = (nodes.matched.len(), nodes.watched);
    (matched * 2 <= watched && traces.failure(Pass::Nodes).is_none()).then(|| {
        format!("the graphs can't be matched: only {matched} of {watched} nodes are in both")
    })
}

fn remarks(traces: &Traces, nodes: &Reading) -> Vec<String> {
    let mut remarks = Vec::new();
    let graphs = plural(nodes.graphs, "graph");
    if traces.suspect.iter().any(|it| it.uses_fixed_text) {
        remarks.push("a fixed text was traced, and no step of the scenario".into());
    }
    if nodes.has_parted && nodes.graphs > 0 {
        remarks.push(format!(
            "after {graphs} the two were given other tokens, so the rest is not compared"
        ));
    } else if traces
        .saved(Pass::Nodes)
        .into_iter()
        .chain(traces.compared(Pass::Nodes))
        .any(|it| it.is_cut)
    {
        remarks.push(format!("only the first {graphs} could be compared; --graphs watches more"));
    }
    let alone = nodes.watched - nodes.matched.len();
    if alone > 0 {
        remarks.push(format!(
            "the reference lacks {alone} of the {} nodes; an error in one shows at the next",
            nodes.watched
        ));
    }
    remarks
}

fn distinct<'a>(nodes: impl Iterator<Item = &'a NodeDifference>) -> Vec<NodeDifference> {
    let mut seen = HashSet::new();
    nodes.filter(|node| seen.insert((&node.op, &node.name))).cloned().collect()
}

fn by_layer(reading: &Reading) -> Vec<Option<f64>> {
    let mut largest: Vec<Option<f64>> = Vec::new();
    for node in &reading.matched {
        let Some(layer) = node.layer.filter(|it| *it < MAX_LAYERS) else { continue };
        largest.resize(largest.len().max(layer as usize + 1), None);
        let slot = &mut largest[layer as usize];
        *slot = Some(slot.unwrap_or(0.0).max(node.error));
    }
    largest
}

#[cfg(test)]
mod tests;
