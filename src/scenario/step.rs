//! Steps and requests.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::yaml::by_shape;
use super::{Argv, Env, FilePath, Rate, Time, is_default};

pub const CHAT_PATH: &str = "/v1/chat/completions";

/// One of `send`, `exec`, `restart`, `wait` and `signal`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Default: `step-N`.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Limits the step to these variants.
    #[serde(skip_serializing_if = "is_default")]
    pub variants: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rounds: Option<Rounds>,
    /// Sends for this long, in place of `rounds`.
    #[serde(skip_serializing_if = "is_default")]
    pub duration: Option<Time>,
    /// Restarts the engine for each round.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh: bool,
    /// Requests by name, fired concurrently.
    #[serde(skip_serializing_if = "is_default")]
    pub send: IndexMap<String, Request>,
    /// A probe, run in the engine's image and scope.
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<Argv>,
    /// For `exec`.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Env,
    /// For `exec`, or for each request of `send`.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Time>,
    /// Stops and starts the engine, keeping `{{ state }}`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "super::present")]
    pub restart: Option<Restart>,
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<Time>,
    /// A signal for the engine, such as SIGSTOP.
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<String>,
}

impl Step {
    /// Whether its rounds are trials.
    pub fn is_work(&self) -> bool {
        !self.send.is_empty() || self.exec.is_some()
    }

    /// Whether it talks to the server, or acts on it.
    pub fn uses_engine(&self) -> bool {
        let probes_server = self.exec.is_some()
            && super::template::names_in(&(&self.exec, &self.env)).contains("port");
        !self.send.is_empty() || self.restart.is_some() || self.signal.is_some() || probes_server
    }

    pub fn parsed_signal(&self) -> Option<nix::sys::signal::Signal> {
        let name = self.signal.as_ref()?.to_uppercase();
        format!("SIG{}", name.trim_start_matches("SIG")).parse().ok()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restart {}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Rounds {
    Count(NonZeroU32),
    /// As many as `flaky` calls for.
    Auto(Auto),
}
by_shape!(Rounds, "a number of rounds, or `auto`", number: Rounds::Count, text: Rounds::Auto);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Auto {
    Auto,
}

/// A chat request, or with `path` a raw one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Env,
    #[serde(skip_serializing_if = "is_default")]
    pub prompt: Option<Prompt>,
    #[serde(skip_serializing_if = "is_default")]
    pub messages: Option<Vec<Value>>,
    /// A JSON Schema, sent as `response_format`.
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub stream: Option<bool>,
    /// Merged over the rest. A raw request's body may be text, which is sent as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub body: Option<Value>,
    /// A raw request's body, sent byte for byte.
    #[serde(skip_serializing_if = "is_default")]
    pub body_file: Option<FilePath>,
    /// Copies in each round.
    #[serde(skip_serializing_if = "is_default")]
    pub count: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<After>,
    /// A seeded delay of up to this much, for each copy.
    #[serde(skip_serializing_if = "is_default")]
    pub jitter: Option<Time>,
    /// Closes the connection this long after sending.
    #[serde(skip_serializing_if = "is_default")]
    pub disconnect: Option<Time>,
    /// Keeps this many copies in flight.
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<NonZeroU32>,
    /// Starts copies at this pace.
    #[serde(skip_serializing_if = "is_default")]
    pub rate: Option<Rate>,
    /// The statuses that are fine. Default: 2xx.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<Statuses>,
}

impl Request {
    pub fn is_raw(&self) -> bool {
        self.path.is_some()
    }

    /// Whether it surely asks for a stream.
    pub fn streams(&self) -> bool {
        self.body
            .as_ref()
            .and_then(|body| body["stream"].as_bool())
            .or(self.stream)
            .unwrap_or(false)
    }

    /// A body that is sent as it is may ask for anything.
    pub fn may_stream(&self) -> bool {
        self.streams()
            || self.body_file.is_some()
            || self.body.as_ref().is_some_and(Value::is_string)
    }

    pub fn is_sustained(&self) -> bool {
        self.concurrency.is_some() || self.rate.is_some()
    }

    pub fn copies(&self) -> u32 {
        self.count.or(self.concurrency).map_or(1, NonZeroU32::get)
    }

    pub fn prompt_tokens(&self) -> Option<u32> {
        match self.prompt {
            Some(Prompt::Seeded(Seeded { tokens })) => Some(tokens.get()),
            _ => None,
        }
    }

    pub fn accepts(&self, status: u16) -> bool {
        match &self.status {
            None => (200..300).contains(&status),
            Some(Statuses::One(only)) => status == *only,
            Some(Statuses::Any(statuses)) => statuses.contains(&status),
        }
    }
}

/// The schema that a request's body asks for, in any engine's spelling.
pub fn schema_in(body: &Value) -> Option<Value> {
    let places = [
        "/response_format/json_schema/schema",
        "/response_format/schema",
        "/json_schema",
        "/guided_json",
        "/structured_outputs/json",
    ];
    match places.iter().find_map(|place| body.pointer(place).filter(|found| !found.is_null())) {
        Some(Value::String(text)) => serde_json::from_str(text).ok(),
        Some(schema) => Some(schema.clone()),
        None => (body["response_format"]["type"] == "json_object").then(|| serde_json::json!({})),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Prompt {
    Text(String),
    Seeded(Seeded),
}
by_shape!(Prompt, "text in quotes, or {tokens: N}", text: Prompt::Text, map: Prompt::Seeded);

/// Seeded text of exactly this many tokens, different for each round and copy.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Seeded {
    pub tokens: NonZeroU32,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum After {
    Delay(Time),
    Event(AfterEvent),
}
by_shape!(After, "a duration like 50ms, or {first_token: REQUEST}", text: After::Delay, map: After::Event);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AfterEvent {
    pub first_token: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Statuses {
    One(u16),
    Any(Vec<u16>),
}
by_shape!(Statuses, "a status, or a list like [200, 400]", number: Statuses::One, list: Statuses::Any);
