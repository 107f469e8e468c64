//! Compares each node of one pass with the reference's.

use std::collections::{HashMap, HashSet};

use super::ops;
use super::result::{Difference, FoundInput, NodeDifference};
use crate::record::trace::{Graph, Node, Pass, Trace};

/// Fewer nodes of one kind say nothing of what is usual for it.
const MIN_PEERS: usize = 4;

#[derive(Default)]
pub struct Reading {
    /// The first graphs, which were given the same tokens on both sides.
    pub graphs: usize,
    /// It stopped at a graph that was given other tokens.
    pub has_parted: bool,
    pub watched: usize,
    /// Every node that the reference has too, in the order of computing.
    pub matched: Vec<NodeDifference>,
}

impl Reading {
    /// With `is_exact` the two are one engine, so any difference counts.
    pub fn new(reference: &Trace, suspect: &Trace, is_exact: bool) -> Self {
        let mut reading = Self::default();
        for (theirs, ours) in reference.graphs.iter().zip(&suspect.graphs) {
            if theirs.tokens != ours.tokens {
                reading.has_parted = true;
                break;
            }
            reading.watched += ours.nodes.len();
            reading.matched.extend(of_graph(reading.graphs, theirs, ours, suspect.pass, is_exact));
            reading.graphs += 1;
        }
        reading
    }

    pub fn over_limit(&self) -> impl Iterator<Item = &NodeDifference> {
        self.matched.iter().filter(|node| node.error > node.limit)
    }

    /// Of the outputs of the first `graphs`.
    pub fn output_error(&self, graphs: usize) -> Option<f64> {
        let outputs = self.matched.iter().filter(|node| node.is_output && node.graph < graphs);
        outputs.map(|node| node.error).reduce(f64::max)
    }
}

fn of_graph(
    index: usize,
    theirs: &Graph,
    ours: &Graph,
    pass: Pass,
    is_exact: bool,
) -> Vec<NodeDifference> {
    let twins: HashMap<&str, &Node> = theirs.nodes.iter().map(|it| (&*it.key, it)).collect();
    let is_whole = pass == Pass::Nodes;
    let [only_theirs, only_ours] =
        [(theirs, ours), (ours, theirs)].map(|(one, other)| after_unmatched(one, other));
    let (mut found, mut layer) = (Vec::new(), None);
    for node in &ours.nodes {
        layer = layer_of(&node.name, layer);
        let Some((twin, error)) = twins.get(&*node.key).zip(node.error) else { continue };
        let mut finding = describe(node, twin, index, layer, error);
        finding.graphs_differ |=
            is_whole && (only_ours.contains(&*node.key) || only_theirs.contains(&*node.key));
        found.push((node, finding));
    }
    let kind = |node: &Node, finding: &NodeDifference| {
        let types: Vec<_> = node.inputs.iter().map(|input| input.kind.clone()).collect();
        (node.op.clone(), node.shape, node.buffer.clone(), types, finding.graphs_differ)
    };
    let mut errors: HashMap<_, Vec<f64>> = HashMap::new();
    for (node, finding) in &found {
        errors.entry(kind(node, finding)).or_default().push(finding.error);
    }
    errors.values_mut().for_each(|errors| errors.sort_by(f64::total_cmp));
    let with_limit = |(node, mut finding): (&Node, NodeDifference)| {
        let peers = &errors[&kind(node, &finding)];
        let usual = (peers.len() >= MIN_PEERS).then(|| peers[peers.len() / 2]);
        let has_cause = finding.parameters.iter().any(|it| !it.is_type)
            || finding.inputs.iter().any(|it| it.differs);
        finding.limit = match () {
            () if is_exact => 0.0,
            // Its error is that of all the unwatched work before it.
            () if !is_whole || finding.graphs_differ => ops::LOOSE,
            () if has_cause => ops::MIN_TOLERANCE,
            // Most of its kind agree to the bit, so both sides have the same kernel.
            () if usual == Some(0.0) => ops::TIGHT,
            () => ops::limit(&node.op),
        };
        // The graphs differ alike in every layer, which doesn't explain an error in few.
        finding.graphs_differ &= usual.is_none_or(|usual| usual > finding.limit);
        finding
    };
    found.into_iter().map(with_limit).collect()
}

/// The keys of the nodes of `one` that read a node which `other` lacks.
fn after_unmatched<'a>(one: &'a Graph, other: &Graph) -> HashSet<&'a str> {
    let known: HashSet<&str> = other.nodes.iter().map(|node| &*node.key).collect();
    let (mut unmatched, mut keys) = (HashSet::new(), HashSet::new());
    for node in &one.nodes {
        if node.inputs.iter().any(|input| unmatched.contains(&input.name)) {
            keys.insert(&*node.key);
        }
        // Several nodes may have one name, and an input means the latest.
        match known.contains(&*node.key) {
            true => unmatched.remove(&node.name),
            false => unmatched.insert(&node.name),
        };
    }
    keys
}

fn layer_of(name: &str, of_last_node: Option<u32>) -> Option<u32> {
    let is_unnamed = name.is_empty() || name.starts_with("node_");
    if is_unnamed { of_last_node } else { name.rsplit_once('-')?.1.parse().ok() }
}

fn describe(
    node: &Node,
    twin: &Node,
    graph: usize,
    layer: Option<u32>,
    error: f64,
) -> NodeDifference {
    let [theirs, ours] = [twin, node].map(|it| ops::parameters(&it.op, &it.parameters));
    let mut parameters: Vec<Difference> = (theirs.into_iter().zip(ours))
        .filter(|(theirs, ours)| theirs != ours)
        .map(|((name, reference), (_, suspect))| Difference {
            name: name.into(),
            reference,
            suspect,
            is_type: false,
        })
        .collect();
    let (mut inputs, mut graphs_differ) = (Vec::new(), false);
    for (index, input) in node.inputs.iter().enumerate() {
        let theirs = twin.inputs.get(index);
        if let Some(theirs) = theirs.filter(|theirs| theirs.kind != input.kind) {
            graphs_differ |= !input.name.ends_with(".weight");
            parameters.push(Difference {
                name: format!("type of {}", input.name),
                reference: theirs.kind.clone(),
                suspect: input.kind.clone(),
                is_type: true,
            });
        }
        let hashes = theirs.and_then(|theirs| theirs.hash).zip(input.hash);
        inputs.push(FoundInput {
            name: input.name.clone(),
            kind: input.kind.clone(),
            role: (node.op == "ROPE" && index == 1).then_some("positions"),
            differs: hashes.is_some_and(|(theirs, ours)| theirs != ours),
        });
    }
    NodeDifference {
        name: node.name.clone(),
        op: node.op.clone(),
        layer,
        graph,
        shape: node.shape,
        backend: if node.is_on_cpu() { "CPU".into() } else { node.buffer.clone() },
        inputs,
        error,
        limit: 0.0,
        parameters,
        graphs_differ,
        is_output: node.is_output,
    }
}
