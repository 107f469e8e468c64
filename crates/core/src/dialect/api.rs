//! What differs between engines outside their routes' shapes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Field;

pub const HEALTH_PATH: &str = "/health";
pub const MODELS_PATH: &str = "/v1/models";
/// Fields that differ between two replies that say the same.
pub const VARYING_FIELDS: [&str; 14] = [
    "id", "item_id", "call_id", "created", "created_at", "completed_at", "model", "timings",
    "system_fingerprint", "id_slot", "total_duration", "load_duration", "prompt_eval_duration",
    "eval_duration",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    LlamaCpp,
    Vllm,
    Ollama,
    Openai,
}

impl Api {
    /// How long a server that is going down may live on after a reply that shows it.
    /// vLLM's API process outlives its engine core by about a second.
    pub const LONGEST_DEATH: Duration = Duration::from_millis(2500);

    /// The same, when all that shows is a 5xx status. llama.cpp is one process, and ends at once.
    pub fn death_after_server_error(self) -> Duration {
        if self == Self::LlamaCpp { Duration::from_millis(50) } else { Self::LONGEST_DEATH }
    }

    /// The engine that the name of a source or a lab speaks of.
    pub fn named_in(name: &str) -> Option<Self> {
        let known = [("vllm", Self::Vllm), ("ollama", Self::Ollama), ("llama-cpp", Self::LlamaCpp)];
        known.into_iter().find(|(word, _)| name.contains(word)).map(|(_, api)| api)
    }

    /// Whether it is known to have a tokenizer's route, and to take a prompt of tokens.
    pub fn takes_tokens(self) -> bool {
        matches!(self, Self::LlamaCpp | Self::Vllm)
    }
}

/// The model's name in the reply to [`MODELS_PATH`].
pub fn served_model(body: &[u8]) -> Option<String> {
    let models: Value = serde_json::from_slice(body).ok()?;
    models["data"][0]["id"].as_str().map(str::to_owned)
}

pub fn model_field(name: &str) -> Field {
    ("model", name.into())
}
