//! A request's `say` and `reply`: what the model is to write, and what the server must make of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_default;
use super::yaml::by_shape;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Say {
    Text(String),
    /// No token spans two of these.
    Pieces(Vec<String>),
    Narrow(Narrow),
}
by_shape!(Say, "text in quotes, a list of its pieces, or {narrowly: TEXT}",
    text: Say::Text, list: Say::Pieces, map: Say::Narrow);

/// ASCII text whose tokens are only just the likeliest, so that any other sampling shows.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Narrow {
    pub narrowly: String,
}

impl Say {
    pub fn pieces(&self) -> &[String] {
        match self {
            Self::Text(text) | Self::Narrow(Narrow { narrowly: text }) => {
                std::slice::from_ref(text)
            }
            Self::Pieces(pieces) => pieces,
        }
    }

    pub fn text(&self) -> String {
        self.pieces().concat()
    }

    pub fn is_narrow(&self) -> bool {
        matches!(self, Self::Narrow(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum WantedReply {
    Text(String),
    Message(Message),
}
by_shape!(WantedReply, "text in quotes, or a map of content, reasoning and tool_calls",
    text: WantedReply::Text, map: WantedReply::Message);

impl WantedReply {
    pub fn message(&self) -> Message {
        match self {
            Self::Text(text) => Message { content: text.clone(), ..Message::default() },
            Self::Message(message) => message.clone(),
        }
    }
}

/// An assistant's message.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Message {
    #[serde(skip_serializing_if = "is_default")]
    pub content: String,
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: String,
    #[serde(skip_serializing_if = "is_default")]
    pub tool_calls: Vec<Call>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub name: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
}
