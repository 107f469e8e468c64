//! Models that are made from a recipe as a search needs them, and how their logprobs are compared.

use std::ops::Range;

use indexmap::IndexMap;
use reprolab_core::scenario::model::Recipe;
use serde::{Deserialize, Serialize};

/// The name of the tiny model that has the structure of the user's.
pub const MINIATURE: &str = "miniature";
/// The name under which a plan has the model that takes any recipe.
pub const GENERATED: &str = "generated";

/// How the model of a setup differs from the plain one of its architecture.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Generated {
    pub aspect: Aspect,
    pub variations: Vec<String>,
    /// Its weights, its flags or its device make the engine round more than it must.
    pub rounds: bool,
    pub seed: u32,
    /// No other layer mixes tokens, so a cache that was shifted must equal a fresh one.
    pub only_layer: Option<u32>,
    /// So many of the setup's flags, the first ones, are what makes its logprobs comparable.
    pub needed_flags: usize,
    /// What its architecture has in common with others that may share a fault.
    pub traits: Vec<String>,
}

/// What an engine is started for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    #[default]
    Generation,
    Shift,
    Embeddings,
}

/// What a lab's learner knows of an engine.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Survey {
    pub architectures: Vec<String>,
    pub variations: IndexMap<String, Variation>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Variation {
    /// Which real models have it.
    pub about: String,
    pub rounds: bool,
    /// How often it is drawn, among those that round.
    pub share: usize,
}

/// A learner's answer for one model.
#[derive(Clone, Debug, Deserialize)]
pub struct Learnt {
    pub recipe: Recipe,
    pub memory: Memory,
    pub positions: String,
    pub has_experts: bool,
    pub attending_layers: Vec<u32>,
}

/// What a model keeps of earlier tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    None,
    Cache,
    Recurrent,
    Hybrid,
}

impl Learnt {
    pub fn traits(&self) -> Vec<String> {
        let memory = match self.memory {
            Memory::None => "an encoder",
            Memory::Cache => "a model with a KV cache",
            Memory::Recurrent => "a recurrent model",
            Memory::Hybrid => "a hybrid model",
        };
        vec![memory.into(), self.positions.clone()]
    }
}

/// A request's last logprobs, or its vector, must be those of the same tokens read afresh.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Likeness {
    pub way: Way,
    pub within: f64,
    /// Unless so many tokens came from the cache, a pass says nothing.
    pub least_cached: u64,
    /// The tokens that a shift takes out of the context.
    pub dropped: Range<usize>,
    /// It is compared with the same request on the case's second setup.
    pub is_across: bool,
}

/// How the tokens came into the engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    #[default]
    Plain,
    InPieces,
    Rewound,
    Repeated,
    Beside,
    Restored,
    Shifted,
    Restarted,
}

impl Way {
    /// A fixed identifier, in signatures and in the grid.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "token by token",
            Self::InPieces => "in pieces",
            Self::Rewound => "rewound",
            Self::Repeated => "repeated",
            Self::Beside => "beside another",
            Self::Restored => "restored",
            Self::Shifted => "shifted",
            Self::Restarted => "restarted",
        }
    }
}
