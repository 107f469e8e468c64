//! A request of a `send` step: its body, and when its copies leave.

use indexmap::IndexMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::scripting::{Say, WantedReply};
use super::yaml::by_shape;
use super::{Env, FilePath, Rate, Time, syntax};
use crate::dialect::{self, Asked, CHAT_PATH, Dialect};
use crate::util::text;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(from = "syntax::Request", into = "syntax::Request")]
pub struct Request {
    /// With a path the request is raw: no model or temperature is added to its body.
    pub path: Option<String>,
    pub method: Option<String>,
    pub headers: Env,
    pub body: Body,
    pub say: Option<Say>,
    pub reply: Option<WantedReply>,
    pub count: Option<NonZeroU32>,
    pub after: Option<After>,
    pub jitter: Option<Time>,
    pub disconnect: Option<Time>,
    pub concurrency: Option<NonZeroU32>,
    pub rate: Option<Rate>,
    pub status: Option<Statuses>,
    /// By name: a JSONPath into the reply, whose value later steps get.
    pub save: IndexMap<String, String>,
    /// The service that it goes to, in place of the engine.
    pub via: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Composed(Composed),
    Text(String),
    /// JSON that is no object, so that nothing can be merged into it.
    Json(Value),
    File(FilePath),
    Form(IndexMap<String, FormField>),
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum FormField {
    Text(String),
    Number(serde_json::Number),
    Upload(Upload),
    /// A field that is sent several times.
    Several(Vec<FormField>),
}
by_shape!(FormField, "text, {file: PATH}, or a list of those",
    number: FormField::Number, text: FormField::Text, list: FormField::Several, map: FormField::Upload);

impl FormField {
    pub fn each(&self) -> Vec<&Self> {
        match self {
            Self::Several(all) => all.iter().flat_map(Self::each).collect(),
            one => vec![one],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub file: FilePath,
    /// Default: by the file's extension.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
}

impl Default for Body {
    fn default() -> Self {
        Self::Composed(Composed::default())
    }
}

/// A JSON object. The route's dialect says under which keys the first four go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Composed {
    pub prompt: Option<Prompt>,
    pub messages: Option<Vec<Value>>,
    pub schema: Option<Value>,
    pub stream: Option<bool>,
    /// Laid over the rest.
    pub fields: Option<Map<String, Value>>,
}

impl Request {
    pub fn is_raw(&self) -> bool {
        self.path.is_some()
    }

    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(CHAT_PATH)
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        dialect::of_path(self.path())
    }

    pub fn composed(&self) -> Option<&Composed> {
        if let Body::Composed(composed) = &self.body { Some(composed) } else { None }
    }

    pub fn body_file(&self) -> Option<&FilePath> {
        if let Body::File(file) = &self.body { Some(file) } else { None }
    }

    /// The files that its keys name.
    pub fn files(&self) -> Vec<&FilePath> {
        let Body::Form(fields) = &self.body else { return self.body_file().into_iter().collect() };
        let all = fields.values().flat_map(FormField::each);
        all.filter_map(|it| if let FormField::Upload(it) = it { Some(&it.file) } else { None })
            .collect()
    }

    /// Whether it surely asks for a stream.
    pub fn streams(&self) -> bool {
        let Some(body) = self.composed() else { return false };
        let in_fields = body.fields.as_ref().and_then(|fields| fields.get("stream")?.as_bool());
        in_fields.or(body.stream).unwrap_or(self.dialect().streams_by_default())
    }

    /// A body that is sent as it is may ask for anything.
    pub fn may_stream(&self) -> bool {
        self.streams() || matches!(self.body, Body::Text(_) | Body::File(_) | Body::Form(_))
    }

    /// Whether copies keep leaving, and not all at once.
    pub fn is_sustained(&self) -> bool {
        self.concurrency.is_some() || self.rate.is_some()
    }

    pub fn copies(&self) -> u32 {
        self.count.or(self.concurrency).map_or(1, NonZeroU32::get)
    }

    /// The length of its prompt, if that is generated.
    pub fn prompt_tokens(&self) -> Option<u32> {
        Some(self.seeded()?.tokens.get())
    }

    pub fn seeded(&self) -> Option<&Seeded> {
        if let Some(Prompt::Seeded(seeded)) = &self.composed()?.prompt {
            Some(seeded)
        } else {
            None
        }
    }

    pub fn accepts(&self, status: u16) -> bool {
        match &self.status {
            None => (200..300).contains(&status),
            Some(Statuses::One(only)) => status == *only,
            Some(Statuses::Any(statuses)) => statuses.contains(&status),
        }
    }

    /// The text of a body that is sent as it is. This reads a `body_file`.
    pub fn verbatim_body(&self) -> Option<String> {
        match &self.body {
            Body::Text(text) => Some(text.clone()),
            Body::File(file) => text::decode(&std::fs::read(&**file).ok()?).ok(),
            Body::Composed(_) | Body::Json(_) | Body::Form(_) => None,
        }
    }

    /// The schema that its reply must follow.
    pub fn read_schema(&self) -> Option<Value> {
        let body = match self.composed() {
            Some(composed) => composed.fields.clone().map(Value::Object),
            None => serde_json::from_str(&self.verbatim_body()?).ok(),
        };
        let in_body = body.and_then(|body| Asked::read(self.path(), &body).schema);
        in_body.or_else(|| self.composed()?.schema.clone())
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
    /// Another request, whose text of the same round and copy this one starts with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Only this many tokens are shared: with `from`, or else among all rounds and copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum After {
    Delay(Time),
    Event(AfterEvent),
}
by_shape!(After, "a duration like 50ms, or {first_token: REQUEST}",
    text: After::Delay, map: After::Event);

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
by_shape!(Statuses, "a status, or a list like [200, 400]",
    number: Statuses::One, list: Statuses::Any);
