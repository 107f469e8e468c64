//! What `locate` found. The field names are those of `--json`.

use std::fmt;

use serde::Serialize;

use crate::record::trace::Pass;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Located,
    NoDifference,
    #[default]
    Unobserved,
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Location {
    pub status: Status,
    /// The answer, in a sentence.
    pub reason: String,
    pub reference: String,
    pub suspect: String,
    /// Each once, the first cause first.
    pub nodes: Vec<NodeDifference>,
    /// The pass that they come from.
    pub pass: Option<Pass>,
    pub graphs: usize,
    pub watched: usize,
    pub matched: usize,
    pub symptom: Symptom,
    /// The largest error in each layer.
    pub by_layer: Vec<Option<f64>>,
    pub remarks: Vec<String>,
    /// The two were not given the same tokens from the start.
    #[serde(skip)]
    pub has_other_tokens: bool,
}

/// The error of the graphs' outputs.
#[derive(Debug, Default, Serialize)]
pub struct Symptom {
    pub unwatched: Option<f64>,
    /// With every node watched, and none followed.
    pub watched: Option<f64>,
    pub survives: Option<bool>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeDifference {
    pub name: String,
    pub op: String,
    pub layer: Option<u32>,
    /// Counts from 0.
    pub graph: usize,
    pub shape: [i64; 4],
    pub backend: String,
    pub inputs: Vec<FoundInput>,
    /// The mean over its rows, each relative to the reference's.
    pub error: f64,
    pub limit: f64,
    /// Those that differ.
    pub parameters: Vec<Difference>,
    /// The two build their graphs differently just here, which may be all that the error shows.
    pub graphs_differ: bool,
    #[serde(skip)]
    pub is_output: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct FoundInput {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub role: Option<&'static str>,
    /// Known only of integers.
    pub differs: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub name: String,
    pub reference: String,
    pub suspect: String,
    #[serde(skip)]
    pub is_type: bool,
}
