//! What a failure needs of its request, its flags and its model.

use std::collections::BTreeSet;
use std::fmt;

use reprolab_core::dialect::CHAT_PATH;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::case::{CaseRequest, Relation, Setup};
use crate::generate::schemas;

/// The key whose values are the models that show a failure.
pub const MODEL: &str = "model";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Feature(Feature),
    Route(String),
    Flag(String),
    /// Of a schema.
    Keyword(String),
    /// A key that is written out with the value that it has anyway.
    Default(String, String),
    /// A key with one of these values, each as JSON. With none, any value will do.
    Key {
        name: String,
        values: BTreeSet<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Feature {
    #[serde(rename = "stream")]
    Stream,
    #[serde(rename = "a limit of 0")]
    ZeroLimit,
    #[serde(rename = "stop")]
    Stop,
    #[serde(rename = "stop as a string")]
    StopAsString,
    #[serde(rename = "logprobs")]
    Logprobs,
    #[serde(rename = "no alternatives")]
    NoAlternatives,
    #[serde(rename = "several results")]
    SeveralResults,
    #[serde(rename = "several inputs")]
    SeveralInputs,
    #[serde(rename = "a disconnect")]
    Disconnect,
    #[serde(rename = "a begun reply")]
    Prefill,
    #[serde(rename = "earlier tool calls")]
    ToolHistory,
    #[serde(rename = "a message in several parts")]
    SeveralParts,
    #[serde(rename = "tools")]
    Tools,
    #[serde(rename = "several tools")]
    SeveralTools,
    #[serde(rename = "a named tool")]
    NamedTool,
    #[serde(rename = "json_object")]
    JsonMode,
    #[serde(rename = "response_format.schema")]
    BareSchema,
    #[serde(rename = "an unusual token")]
    UnusualToken,
    #[serde(rename = "beside other requests")]
    Beside,
    #[serde(rename = "after other requests")]
    After,
    #[serde(rename = "a schema")]
    Schema,
    #[serde(rename = "an unusual property name")]
    UnusualName,
    #[serde(rename = "bounds")]
    Bounds,
    #[serde(rename = "a pattern that is not ASCII")]
    PatternNotAscii,
    #[serde(rename = "a pattern that allows what JSON escapes")]
    PatternWithBackslash,
    #[serde(rename = "a pattern with an escape")]
    PatternWithEscape,
}

pub fn model_name(setup: &Setup) -> Value {
    setup.model.as_deref().unwrap_or("own").into()
}

impl Condition {
    pub fn key(name: &str, values: impl IntoIterator<Item = Value>) -> Self {
        Self::Key {
            name: name.into(),
            values: values.into_iter().map(|it| it.to_string()).collect(),
        }
    }

    /// Whether it holds wherever `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Key { name, values }, Self::Key { name: theirs, values: some }) => {
                name == theirs
                    && (values.is_empty() || (!some.is_empty() && values.is_superset(some)))
            }
            _ => self == other,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Feature(feature) => feature.serialize(out),
            Self::Route(word) | Self::Flag(word) | Self::Keyword(word) => out.write_str(word),
            Self::Default(key, value) => write!(out, "{key}: {value}"),
            Self::Key { name, values } if values.is_empty() => write!(out, "any {name}"),
            Self::Key { name, values } => {
                // These two would end the condition, and JSON has another way to write them.
                let list = Vec::from_iter(values.iter().cloned()).join(",");
                write!(out, "{name} in [{}]", list.replace(';', r"\u003b").replace('|', r"\u007c"))
            }
        }
    }
}

impl From<&str> for Condition {
    fn from(text: &str) -> Self {
        let listed = text.split_once(" in ").and_then(|(name, list)| {
            Some(Self::key(name, serde_json::from_str::<Vec<Value>>(list).ok()?))
        });
        let typed = serde_json::from_value(text.into()).ok().map(Self::Feature).or(listed);
        let typed = typed.or_else(|| Some(Self::key(text.strip_prefix("any ")?, [])));
        typed.unwrap_or_else(|| match text.split_once(": ") {
            Some((key, value)) => Self::Default(key.into(), value.into()),
            None if text.starts_with('/') => Self::Route(text.into()),
            None if text.starts_with('-') => Self::Flag(text.into()),
            None => Self::Keyword(text.into()),
        })
    }
}

/// The JSON pointers of the schemas in a request's body.
pub fn schemas_of(request: &CaseRequest) -> Vec<String> {
    let mut places = Vec::new();
    for inside in ["/json_schema/schema", "/schema"] {
        places.extend(
            request
                .get("response_format")
                .pointer(inside)
                .map(|_| format!("/response_format{inside}")),
        );
    }
    for (index, tool) in request.get("tools").as_array().into_iter().flatten().enumerate() {
        places.extend(
            tool["function"]
                .get("parameters")
                .map(|_| format!("/tools/{index}/function/parameters")),
        );
    }
    places
}

/// Two routes may join a message's parts in different ways. Elsewhere, parts only steer the model.
pub fn compares_parts(request: &CaseRequest) -> bool {
    let mut messages = request.get("messages").as_array().into_iter().flatten();
    request.relation == Some(Relation::Chat) && messages.any(|it| it["content"].get(1).is_some())
}

pub fn of_request(request: &CaseRequest) -> BTreeSet<Condition> {
    let mut all = BTreeSet::new();
    let mut add = |holds: bool, feature| all.extend(holds.then_some(Condition::Feature(feature)));
    let count = |key: &str| request.get(key).as_array().map_or(0, Vec::len);
    let messages = request.get("messages").as_array().map_or(&[][..], Vec::as_slice);
    let (format, choice) = (request.get("response_format"), request.get("tool_choice"));
    let is_compared_whole = request.relation == Some(Relation::Whole);
    add(*request.get("stream") == true && !is_compared_whole, Feature::Stream);
    add(
        *request.get("max_tokens") == 0 || *request.get("max_completion_tokens") == 0,
        Feature::ZeroLimit,
    );
    add(!request.get("stop").is_null(), Feature::Stop);
    add(request.get("stop").is_string(), Feature::StopAsString);
    add(*request.get("logprobs") == true, Feature::Logprobs);
    add(
        *request.get("logprobs") == true && request.get("top_logprobs").as_u64() < Some(1),
        Feature::NoAlternatives,
    );
    add(request.get("n").as_u64() > Some(1) || count("prompt") > 1, Feature::SeveralResults);
    add(count("input") > 1, Feature::SeveralInputs);
    add(request.hang_up_ms.is_some(), Feature::Disconnect);
    add(messages.last().is_some_and(|last| last["role"] == "assistant"), Feature::Prefill);
    add(messages.iter().any(|it| it["role"] == "tool"), Feature::ToolHistory);
    add(compares_parts(request), Feature::SeveralParts);
    add(count("tools") > 0, Feature::Tools);
    add(count("tools") > 1, Feature::SeveralTools);
    add(choice.is_object(), Feature::NamedTool);
    add(format["type"] == "json_object", Feature::JsonMode);
    add(!format["schema"].is_null(), Feature::BareSchema);
    let mut biases = request.get("logit_bias").as_object().into_iter().flat_map(Map::values);
    add(biases.any(|bias| *bias == 100), Feature::UnusualToken);
    if request.path != CHAT_PATH && count("prompt") == 0 {
        all.insert(Condition::Route(request.path.clone()));
    }
    if let Some(Relation::Unset(keys)) = &request.relation {
        let written = request.body.iter().filter(|(key, _)| keys.contains(key));
        all.extend(written.map(|(key, value)| Condition::Default(key.clone(), value.to_string())));
    }
    all
}

/// The keys that no feature stands for, and that do more than steer the model.
pub fn of_keys(request: &CaseRequest) -> impl Iterator<Item = Condition> {
    const PLAIN: [&str; 24] = [
        "messages", "prompt", "input", "query", "documents", "filename", "max_tokens",
        "temperature", "logit_bias", "ignore_eos", "id_slot", "grammar", "structured_outputs",
        "stream", "stop", "n", "logprobs", "top_logprobs", "tools", "tool_choice",
        "parallel_tool_calls", "response_format", "max_completion_tokens", "stream_options",
    ];
    let is_unset = matches!(request.relation, Some(Relation::Unset(_)));
    let matters = move |(key, _): &(&String, &Value)| {
        let only_steers = *key == "seed" && request.is_sampled();
        !is_unset && !PLAIN.contains(&key.as_str()) && !only_steers
    };
    request.body.iter().filter(matters).map(|(key, value)| Condition::key(key, [value.clone()]))
}

pub fn of_schemas(request: &CaseRequest) -> BTreeSet<Condition> {
    let (mut all, body) = (BTreeSet::new(), Value::from(request.body.clone()));
    let schemas = schemas_of(request).into_iter().filter_map(|place| body.pointer(&place));
    // No schema is plainer, so it says nothing.
    for schema in schemas.filter(|schema| **schema != json!({"type": "object"})) {
        schemas::walk(schema, "", &mut |_, keywords| all.extend(of_keywords(keywords)));
    }
    all
}

fn of_keywords(keywords: &Map<String, Value>) -> impl Iterator<Item = Condition> {
    keywords.iter().filter_map(|(keyword, value)| {
        let text = value.as_str().unwrap_or_default();
        Some(match &**keyword {
            "properties"
                if value
                    .as_object()?
                    .keys()
                    .any(|it| !it.chars().all(|c| c.is_ascii_alphabetic())) =>
            {
                Condition::Feature(Feature::UnusualName)
            }
            "type" if keywords.len() == 1 && !["boolean", "null"].contains(&text) => {
                Condition::Keyword(format!("a plain {}", value.as_str().unwrap_or("list of types")))
            }
            // Lists only repeat what is in them.
            "type"
            | "properties"
            | "required"
            | "additionalProperties"
            | "$defs"
            | "items"
            | "minItems"
            | "maxItems"
            | "description"
            | "const" => return None,
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                Condition::Feature(Feature::Bounds)
            }
            "format" => Condition::Keyword(format!("format {text}")),
            "pattern" if !text.is_ascii() => Condition::Feature(Feature::PatternNotAscii),
            "pattern" if can_match_a_backslash(text) => {
                Condition::Feature(Feature::PatternWithBackslash)
            }
            "pattern" if text.contains('\\') => Condition::Feature(Feature::PatternWithEscape),
            other => Condition::Keyword(other.into()),
        })
    })
}

fn can_match_a_backslash(pattern: &str) -> bool {
    [r"\\", ".", "[^"].iter().any(|part| pattern.replace(r"\.", "").contains(part))
}
