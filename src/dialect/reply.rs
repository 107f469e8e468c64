//! What a reply says, whether it was streamed or not.

use std::borrow::Cow;
use std::cell::OnceCell;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::sse::{Frame, Parser};
use super::{Route, assemble};
use crate::util::text::clip;

const DONE: &[u8] = b"[DONE]";
const MAX_CHOICES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub text: String,
    /// Whether it has reasoning or tool calls, which `Reply::json` gives.
    pub has_extras: bool,
    pub finish: Option<String>,
}

impl Choice {
    pub fn was_cut_off(&self) -> bool {
        matches!(self.finish.as_deref(), Some("length" | "limit"))
    }
}

#[derive(Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    pub is_stream: bool,
    /// Empty if the reply is no completion.
    pub choices: Vec<Choice>,
    /// The first error frame, or the `error` of a whole reply.
    pub error: Option<String>,
    /// Why the stream is malformed or unfinished, or why the whole reply can't be read.
    pub defect: Option<String>,
    counted_tokens: Option<u64>,
    token_events: u64,
    json: OnceCell<Option<Value>>,
}

/// Just the fields that every judgement needs. Building a whole tree for each event costs far more.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    choices: Option<Vec<EventChoice<'a>>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<Text<'a>>,
    stop: Option<bool>,
    stop_type: Option<String>,
    tokens_predicted: Option<u64>,
    usage: Option<Counts>,
    timings: Option<Counts>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Counts {
    #[serde(alias = "predicted_n")]
    completion_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct EventChoice<'a> {
    index: Option<usize>,
    #[serde(borrow, alias = "message")]
    delta: Option<Delta<'a>>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning_content: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning: Option<Text<'a>>,
    tool_calls: Option<Vec<serde::de::IgnoredAny>>,
}

impl EventChoice<'_> {
    fn text(&self) -> &str {
        let content = self.delta.as_ref().and_then(|delta| delta.content.as_ref());
        content.or(self.text.as_ref()).map_or("", |text| &text.0)
    }

    fn has_extras(&self) -> bool {
        self.delta.as_ref().is_some_and(|delta| {
            delta.reasoning_content.iter().chain(&delta.reasoning).any(|text| !text.0.is_empty())
                || delta.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty())
        })
    }
}

impl Event<'_> {
    fn has_token(&self) -> bool {
        self.content.as_ref().is_some_and(|text| !text.0.is_empty())
            || self
                .choices
                .iter()
                .flatten()
                .any(|choice| !choice.text().is_empty() || choice.has_extras())
    }
}

/// Whether a frame shows that the prefill is over: it has a token, an end or an error. A frame that
/// only announces the role doesn't.
pub fn marks_first_token(frame: &Frame) -> bool {
    match frame {
        Frame::Data(data) => serde_json::from_slice::<Event>(data).is_ok_and(|event| {
            let ends = event.stop == Some(true)
                || event.choices.iter().flatten().any(|choice| choice.finish_reason.is_some());
            event.has_token() || ends || event.error.is_some()
        }),
        Frame::Error(_) => true,
        Frame::Stray(_) => false,
    }
}

fn excerpt(bytes: &[u8]) -> String {
    clip(String::from_utf8_lossy(&bytes[..bytes.len().min(2000)]).trim(), 400)
}

impl Reply {
    pub fn parse(path: &str, content_type: Option<&str>, bytes: Vec<u8>) -> Self {
        let is_stream = content_type.is_some_and(|kind| kind.contains("event-stream"))
            || bytes.starts_with(b"data:");
        let (mut reply, route) = (Self { is_stream, ..Self::default() }, Route::of(path));
        if is_stream {
            reply.read_stream(&bytes, route);
        } else if route != Route::Other {
            reply.read_whole(&bytes, route);
        }
        reply.bytes = bytes;
        reply
    }

    fn read_whole(&mut self, bytes: &[u8], route: Route) {
        // Several prompts at once, and llama.cpp's own embeddings, give a list.
        let is_list = matches!(route, Route::Native | Route::Embeddings)
            && bytes.trim_ascii_start().starts_with(b"[");
        if !is_list {
            self.take_event(bytes, route);
            if self.choices.is_empty() && route != Route::Embeddings {
                self.note(|| format!("no completion: {}", excerpt(bytes)));
            }
        }
    }

    fn read_stream(&mut self, bytes: &[u8], route: Route) {
        let (mut parser, mut done) = (Parser::default(), false);
        let mut take = |frame: Frame| match frame {
            Frame::Data(data) if done => {
                self.note(|| format!("an event after [DONE]: {}", excerpt(data)))
            }
            Frame::Data(DONE) => done = true,
            Frame::Data(data) => self.take_event(data, route),
            Frame::Error(data) => drop(self.error.get_or_insert_with(|| excerpt(data))),
            Frame::Stray(line) => {
                self.note(|| format!("a line that is no event: {}", excerpt(line)))
            }
        };
        parser.feed(bytes, &mut take);
        let whole = parser.finish(&mut take);
        let finished =
            !self.choices.is_empty() && self.choices.iter().all(|choice| choice.finish.is_some());
        let lack = match route {
            _ if !whole && !done => "in the middle of an event",
            Route::Chat | Route::Completions | Route::Native if !finished => {
                "before a finish reason"
            }
            Route::Chat | Route::Completions if !done => "without [DONE]",
            _ => return,
        };
        self.note(|| format!("an early end, {lack}"));
    }

    fn note(&mut self, defect: impl FnOnce() -> String) {
        self.defect.get_or_insert_with(defect);
    }

    fn take_event(&mut self, data: &[u8], route: Route) {
        let Ok(text) = std::str::from_utf8(data) else {
            return self.note(|| format!("invalid UTF-8: {}", excerpt(data)));
        };
        let event = match serde_json::from_str::<Event>(text) {
            Ok(event) if text.trim_start().starts_with('{') => event,
            _ if route == Route::Other => return,
            Err(error) if !error.is_data() => {
                return self.note(|| format!("invalid JSON: {}", excerpt(data)));
            }
            _ => return self.note(|| format!("JSON of the wrong shape: {}", excerpt(data))),
        };
        if let Some(error) = event.error {
            self.error.get_or_insert_with(|| excerpt(error.get().as_bytes()));
        }
        self.token_events += u64::from(event.has_token());
        let counts =
            event.usage.iter().chain(&event.timings).find_map(|counts| counts.completion_tokens);
        self.counted_tokens = counts.or(event.tokens_predicted).or(self.counted_tokens);
        if route == Route::Native && (event.content.is_some() || event.stop.is_some()) {
            let choice = self.choice(0);
            choice.text += event.content.as_ref().map_or("", |text| &text.0);
            if event.stop == Some(true) {
                choice.finish = Some(event.stop_type.unwrap_or_else(|| "stop".into()));
            }
        }
        for (position, part) in event.choices.into_iter().flatten().enumerate() {
            let index = part.index.unwrap_or(position);
            if index >= MAX_CHOICES {
                return self.note(|| format!("a choice with index {index}"));
            }
            let choice = self.choice(index);
            choice.text += part.text();
            choice.has_extras |= part.has_extras();
            choice.finish = part.finish_reason.or(choice.finish.take());
        }
    }

    fn choice(&mut self, index: usize) -> &mut Choice {
        if self.choices.len() <= index {
            self.choices.resize(index + 1, Choice::default());
        }
        &mut self.choices[index]
    }

    pub fn body(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    /// The start of the body, for evidence.
    pub fn excerpt(&self) -> String {
        excerpt(&self.bytes)
    }

    pub fn text(&self) -> Option<&str> {
        self.choices.first().map(|choice| choice.text.as_str())
    }

    /// As the engine counted them; else the events that carried one.
    pub fn tokens(&self) -> Option<u64> {
        self.counted_tokens.or(self.is_stream.then_some(self.token_events))
    }

    pub fn events(&self) -> Vec<Value> {
        let (mut parser, mut events) = (Parser::default(), Vec::new());
        let mut take = |frame: Frame| {
            if let Frame::Data(data) = frame {
                events.extend(serde_json::from_slice::<Value>(data));
            }
        };
        parser.feed(&self.bytes, &mut take);
        parser.finish(&mut take);
        events
    }

    /// The reply as JSON. A stream is put together in the shape that it would have had whole.
    pub fn json(&self) -> Option<&Value> {
        let parse = || {
            if self.is_stream {
                assemble::whole(self.events())
            } else {
                serde_json::from_slice(&self.bytes).ok()
            }
        };
        self.json.get_or_init(parse).as_ref()
    }

    /// What was generated, without the ids and times in which any two replies differ.
    pub fn essence(&self) -> Value {
        match &self.choices[..] {
            [only] if !only.has_extras => only.text.as_str().into(),
            _ => self.json().map_or_else(|| self.body().into(), assemble::essence),
        }
    }
}
