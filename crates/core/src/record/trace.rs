//! The nodes of the graphs that a watched engine computed.

use serde::{Deserialize, Serialize};

/// Which nodes were watched. To follow is to go on from the reference's values after each.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// Only a graph's results, so it is computed as it always is.
    Outputs,
    /// The end of each half layer, followed.
    Layers,
    /// Those of the CPU, followed. A device's parts stay whole.
    Host,
    /// All, followed.
    Nodes,
    /// All, and not followed. Only the results are kept.
    Unfollowed,
}

impl Pass {
    pub fn activity(self) -> &'static str {
        match self {
            Self::Outputs => "watching the outputs",
            Self::Layers => "watching each layer",
            Self::Host => "watching the CPU's nodes",
            Self::Nodes => "watching every node",
            Self::Unfollowed => "seeing whether the symptom survives watching",
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Trace {
    pub pass: Pass,
    /// The variant whose values it was compared with. None if it gave them.
    pub reference: Option<String>,
    pub uses_fixed_text: bool,
    pub graphs: Vec<Graph>,
    /// The steps had more graphs than were watched.
    pub is_cut: bool,
    pub failure: Option<String>,
}

impl Trace {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.graphs.iter().flat_map(|graph| &graph.nodes)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Graph {
    /// A hash of the tokens that went in, unless embeddings did.
    pub tokens: Option<u64>,
    pub nodes: Vec<Node>,
    pub is_whole: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Node {
    /// Alike for the same node in another build.
    pub key: String,
    pub name: String,
    pub op: String,
    /// ggml's name for the memory that it lies in, which tells the backend.
    pub buffer: String,
    pub inputs: Vec<Input>,
    pub shape: [i64; 4],
    /// As ggml holds them, without the zeros at the end.
    pub parameters: Vec<i32>,
    pub is_output: bool,
    /// Relative to the reference's values. None if that has no such node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<f64>,
}

impl Node {
    /// A device's pinned memory holds what the CPU computes for it.
    pub fn is_on_cpu(&self) -> bool {
        self.buffer.starts_with("CPU") || self.buffer.to_lowercase().ends_with("_host")
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Input {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// Of its values, if they are integers such as positions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<u64>,
}
