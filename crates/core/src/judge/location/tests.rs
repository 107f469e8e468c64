use super::*;
use crate::record::trace::{Graph, Input, Node};

fn node(op: &str, name: &str, input: &str, error: f64) -> Node {
    Node {
        key: format!("{op} {name}"),
        name: name.into(),
        op: op.into(),
        buffer: "CPU".into(),
        inputs: vec![Input { name: input.into(), kind: "f32".into(), hash: None }],
        shape: [8, 1, 1, 1],
        parameters: Vec::new(),
        is_output: name == "result_output",
        error: Some(error),
    }
}

/// Six layers of a product and a sum, and then the output.
fn layers(product: impl Fn(usize) -> f64) -> Vec<Node> {
    let layer = |n| {
        let (out, sum) = (format!("ffn_out-{n}"), format!("l_out-{n}"));
        [node("MUL_MAT", &out, &format!("attn-{n}"), product(n)), node("ADD", &sum, &out, 0.0)]
    };
    (0..6).flat_map(layer).chain(output(0.0)).collect()
}

fn output(error: f64) -> Vec<Node> {
    vec![node("CONT", "result_output", "l_out-5", error)]
}

fn trace(pass: Pass, is_reference: bool, nodes: Vec<Node>) -> Trace {
    Trace {
        pass,
        reference: (!is_reference).then(|| "reference".into()),
        uses_fixed_text: false,
        graphs: vec![Graph { tokens: Some(1), nodes, is_whole: true }],
        is_cut: false,
        failure: None,
    }
}

/// `symptom` is the outputs' error, unwatched and watched.
fn suspect(nodes: Vec<Node>, symptom: [f64; 2]) -> Vec<Trace> {
    let passes = [
        (Pass::Nodes, nodes),
        (Pass::Outputs, output(symptom[0])),
        (Pass::Unfollowed, output(symptom[1])),
    ];
    passes.map(|(pass, nodes)| trace(pass, false, nodes)).into()
}

fn answer(suspect: &[Trace], failed: &[&str]) -> String {
    let reference =
        [trace(Pass::Outputs, true, output(0.0)), trace(Pass::Nodes, true, layers(|_| 0.0))];
    let location = read(&reference, suspect, false, failed);
    format!("{}: {}", location.status, location.reason)
}

#[track_caller]
fn gives(suspect: &[Trace], status: &str, part: &str) {
    let answer = answer(suspect, &[]);
    assert!(answer.starts_with(status) && answer.contains(part), "{answer}");
}

#[test]
fn a_product_may_round_as_much_as_its_kind_does() {
    let in_layer_3 =
        |error, usual| suspect(layers(|n| if n == 3 { error } else { usual }), [0.1; 2]);
    gives(&in_layer_3(0.03, 0.01), "no-difference", "13 nodes");
    gives(&in_layer_3(0.2, 0.01), "located", "MUL_MAT ffn_out-3");
    gives(&in_layer_3(0.003, 0.0), "located", "MUL_MAT ffn_out-3");
}

#[test]
fn a_symptom_that_watching_hides_is_placed_by_layer_or_not_at_all() {
    let mut traces = suspect(layers(|_| 0.0), [0.1, 0.0]);
    gives(&traces, "unobserved", "vanishes");
    traces.push(trace(Pass::Layers, false, vec![node("ADD", "l_out-2", "", 0.3)]));
    gives(&traces, "located", "half layer that ends at ADD l_out-2");
}

#[test]
fn errors_that_only_watching_brings_about_are_not_named() {
    gives(&suspect(layers(|_| 0.9), [0.001, 0.8]), "unobserved", "changes");
}

#[test]
fn an_error_after_other_nodes_counts_only_if_few_layers_have_it() {
    let with_other_attention = |product: fn(usize) -> f64| {
        let other =
            (0..6).map(|n| Node { error: None, ..node("SOFT_MAX", &format!("attn-{n}"), "", 0.0) });
        suspect(other.chain(layers(product)).collect(), [0.1; 2])
    };
    gives(&with_other_attention(|_| 1.5), "unobserved", "the graphs differ at MUL_MAT ffn_out-0");
    gives(&with_other_attention(|n| if n == 4 { 1.5 } else { 0.01 }), "located", "ffn_out-4");
}

#[test]
fn no_difference_needs_a_whole_comparison_and_no_failed_check() {
    let healthy = || suspect(layers(|_| 0.0), [0.0; 2]);
    gives(&healthy(), "no-difference", "");
    assert!(answer(&healthy(), &["same-text"]).starts_with("unobserved: it fails same-text"));
    let changed = |change: fn(&mut Trace)| {
        let mut traces = healthy();
        traces.iter_mut().for_each(change);
        traces
    };
    gives(&changed(|it| it.graphs.clear()), "unobserved", "no graph was seen");
    gives(&changed(|it| it.graphs[0].tokens = Some(2)), "unobserved", "other tokens");
    gives(&changed(|it| it.failure = Some("it died".into())), "unobserved", "it died");
    gives(
        &changed(|it| it.graphs[0].nodes.iter_mut().for_each(|it| it.error = None)),
        "unobserved",
        "only 0 of 13",
    );
}

#[test]
fn a_location_has_every_field_that_format_1_stored() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/causes-1/location.json");
    let (format, stored) = FORMAT.read(std::path::Path::new(file)).unwrap();
    assert_eq!(format, 1);
    let reference =
        [trace(Pass::Outputs, true, output(0.0)), trace(Pass::Nodes, true, layers(|_| 0.0))];
    let suspect = suspect(layers(|n| if n == 3 { 0.2 } else { 0.0 }), [0.1; 2]);
    let now = serde_json::json!(read(&reference, &suspect, false, &[]));
    for place in ["", "/symptom", "/nodes/0", "/nodes/0/inputs/0"] {
        for key in stored.pointer(place).unwrap().as_object().unwrap().keys() {
            assert!(now.pointer(&format!("{place}/{key}")).is_some(), "{place}/{key}");
        }
    }
}
