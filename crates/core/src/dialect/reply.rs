//! What a reply says, in any dialect, whether it was streamed or not.

use std::borrow::Cow;

use bytes::Bytes;
use serde_json::{Value, json};

use super::fault::{Fault, Faults, excerpt};
use super::framing::{Frame, Framing, Parser};
use super::stream::{self, Stream};
use super::{Dialect, Scored, WRONG_SHAPE};

#[derive(Default)]
pub struct Reply {
    pub bytes: Bytes,
    /// A stream is put together in the shape that it would have had whole.
    json: Option<Value>,
    framing: Option<Framing>,
    pub id: Option<String>,
    /// Empty if the reply is no completion.
    pub choices: Vec<Choice>,
    /// Embeddings, or a ranking's scores as vectors of one number.
    pub vectors: Vec<Vector>,
    pub usage: Option<Usage>,
    /// The events that carried a token.
    pub pieces: u64,
    pub faults: Faults,
    /// False for a stream of an unknown route that doesn't say that it is complete.
    pub shows_its_end: bool,
    /// A stream that has only deltas and its closing event has no place for a finish reason.
    pub is_bare_stream: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub index: u64,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    /// In the dialect's own word.
    pub finish: Option<String>,
    /// The stop string that the reply says ended it, where the dialect also has a reason for that.
    pub stop_string: Option<String>,
    pub logprobs: Option<Vec<Scored>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON text, or its beginning.
    pub arguments: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vector {
    pub index: u64,
    /// What is no number is NaN here.
    pub numbers: Vec<f64>,
    /// Of one token's vector, where `numbers` has one for each token.
    pub width: usize,
    pub is_base64: bool,
}

/// Counts of tokens. What is no number is NaN here.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub prompt: Option<f64>,
    pub completion: Option<f64>,
    pub total: Option<f64>,
    /// The part of `prompt` that came from a cache.
    pub cached: Option<f64>,
}

/// Why generation ended, whatever a dialect calls it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// An end token or a stop string.
    Stop,
    Limit,
    ToolCalls,
    /// The server gave up.
    Aborted,
    /// A filter, a refusal or a pause.
    Other,
}

impl Choice {
    /// None if there is no finish reason, or one that no API has.
    pub fn end(&self) -> Option<End> {
        Some(match self.finish.as_deref()? {
            "stop" | "eos" | "eos_token" | "word" | "end_turn" | "stop_sequence" | "completed" => {
                End::Stop
            }
            "length"
            | "limit"
            | "max_tokens"
            | "max_output_tokens"
            | "model_length"
            | "model_context_window_exceeded" => End::Limit,
            "tool_calls" | "function_call" | "tool_use" => End::ToolCalls,
            "abort" | "aborted" | "error" | "cancelled" => End::Aborted,
            "content_filter" | "refusal" | "pause_turn" | "repetition" | "load" | "unload" => {
                End::Other
            }
            _ => return None,
        })
    }

    pub fn was_cut_off(&self) -> bool {
        self.end() == Some(End::Limit)
    }

    pub fn has_only_text(&self) -> bool {
        self.reasoning.is_empty() && self.calls.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.has_only_text()
    }
}

impl Usage {
    /// None if none of the counts is given.
    pub(super) fn of([prompt, completion, total, cached]: [&Value; 4]) -> Option<Self> {
        let count = |value: &Value| (!value.is_null()).then(|| value.as_f64().unwrap_or(f64::NAN));
        let [prompt, completion, total, cached] = [prompt, completion, total, cached].map(count);
        Some(Self { prompt, completion, total, cached }).filter(|usage| *usage != Self::default())
    }
}

impl Reply {
    pub fn parse(path: &str, content_type: Option<&str>, bytes: impl Into<Bytes>) -> Self {
        let bytes: Bytes = bytes.into();
        let framing = Framing::of(content_type, &bytes);
        let mut reply = Self { bytes, framing, shows_its_end: true, ..Self::default() };
        match framing {
            Some(framing) => reply.read_stream(super::of_path(path), framing),
            None => reply.read_whole(super::of_path(path)),
        }
        reply.id = reply.json.as_ref().and_then(|json| json["id"].as_str()).map(str::to_owned);
        reply
    }

    fn read_stream(&mut self, dialect: &'static dyn Dialect, framing: Framing) {
        let mut stream = Stream::new(dialect);
        let is_between_events =
            Parser::each_frame(framing, &self.bytes, &mut |frame| stream.add(frame));
        stream.end(is_between_events);
        self.faults = stream.faults;
        self.pieces = stream.pieces;
        self.shows_its_end = dialect.is_known() || stream.saw_done;
        self.is_bare_stream = !stream.is_opened;
        if let Err(kind) = dialect.read_reply(&stream.whole, self) {
            self.faults.note_defect(Fault::new(kind, b""));
        }
        self.json = Some(stream.whole).filter(|whole| !whole.is_null());
    }

    fn read_whole(&mut self, dialect: &'static dyn Dialect) {
        let bytes = self.bytes.clone();
        let json = std::str::from_utf8(&bytes)
            .map_err(|_| "invalid UTF-8")
            .and_then(|text| serde_json::from_str::<Value>(text).map_err(|_| "invalid JSON"));
        if dialect.is_known() {
            let read = json.as_ref().map_err(|kind| *kind).and_then(|json| {
                if let Some(error) = stream::error_in(json, &bytes) {
                    self.faults.note_error(error);
                }
                let is_container = json.is_object() || json.is_array();
                if is_container { dialect.read_reply(json, self) } else { Err(WRONG_SHAPE) }
            });
            if let Err(kind) = read {
                self.faults.note_defect(Fault::new(kind, &bytes));
            }
        }
        self.json = json.ok();
    }

    pub fn is_stream(&self) -> bool {
        self.framing.is_some()
    }

    pub fn json(&self) -> Option<&Value> {
        self.json.as_ref()
    }

    pub fn body(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    /// The start of the body, for evidence.
    pub fn excerpt(&self) -> String {
        excerpt(&self.bytes)
    }

    /// The generated tokens, as the engine counted them.
    pub fn counted_tokens(&self) -> Option<u64> {
        self.usage?.completion.filter(|count| *count >= 0.0).map(|count| count as u64)
    }

    /// Of the prompt: those that came from a cache.
    pub fn cached_tokens(&self) -> Option<u64> {
        let timed = || self.json()?["timings"]["cache_n"].as_u64();
        self.usage.and_then(|it| it.cached).map(|count| count as u64).or_else(timed)
    }

    /// As the engine counted them; else the events that carried one.
    pub fn tokens(&self) -> Option<u64> {
        let timed = || self.json()?["timings"]["predicted_n"].as_u64();
        self.counted_tokens().or_else(timed).or(self.is_stream().then_some(self.pieces))
    }

    pub fn events(&self) -> Vec<Value> {
        let mut events = Vec::new();
        let framing = self.framing.unwrap_or(Framing::ServerSentEvents);
        Parser::each_frame(framing, &self.bytes, &mut |frame| {
            if let Frame::Data(data) = frame {
                events.extend(serde_json::from_slice::<Value>(data));
            }
        });
        events
    }

    /// What was generated, without the ids and times in which any two replies differ. It has one
    /// shape in every dialect.
    pub fn generated(&self) -> Value {
        let call = |call: &ToolCall| {
            let parsed = serde_json::from_str::<Value>(&call.arguments);
            json!({"name": call.name, "arguments": parsed.unwrap_or(json!(call.arguments))})
        };
        let choice = |choice: &Choice| {
            let calls: Value = choice.calls.iter().map(call).collect();
            json!({"reasoning": choice.reasoning, "content": choice.text, "tool_calls": calls})
        };
        match (&self.choices[..], self.json()) {
            ([only], _) if only.has_only_text() => only.text.as_str().into(),
            ([_, ..], _) => self.choices.iter().map(choice).collect(),
            _ if !self.vectors.is_empty() => {
                self.vectors.iter().map(|vector| json!(vector.numbers)).collect()
            }
            (_, Some(Value::Object(whole))) => {
                let is_kept = |key: &str| !["id", "created", "created_at"].contains(&key);
                whole.clone().into_iter().filter(|(key, _)| is_kept(key)).collect()
            }
            (_, Some(whole)) => whole.clone(),
            (_, None) => self.body().into(),
        }
    }
}
