//! What a reply says, in any dialect, whether it was streamed or not.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Dialect;
use super::sse::{Frame, Parser};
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

/// Why a stream is malformed or unfinished, or why a whole reply can't be read.
#[derive(Clone, Debug, PartialEq)]
pub struct Defect {
    /// The same for every reply with this defect.
    pub kind: Cow<'static, str>,
    excerpt: Option<String>,
}

impl fmt::Display for Defect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.excerpt {
            Some(excerpt) => write!(out, "{}: {excerpt}", self.kind),
            None => out.write_str(&self.kind),
        }
    }
}

pub struct Reply {
    pub bytes: Bytes,
    pub is_stream: bool,
    /// Empty if the reply is no completion.
    pub choices: Vec<Choice>,
    /// The first error frame, or the `error` of a whole reply.
    pub error: Option<String>,
    pub defect: Option<Defect>,
    pub(super) saw_done: bool,
    dialect: &'static dyn Dialect,
    counted_tokens: Option<u64>,
    token_events: u64,
    json: OnceCell<Option<Value>>,
}

fn excerpt(bytes: &[u8]) -> String {
    clip(String::from_utf8_lossy(&bytes[..bytes.len().min(2000)]).trim(), 400)
}

fn is_stream(content_type: Option<&str>, bytes: &[u8]) -> bool {
    content_type.is_some_and(|kind| kind.contains("event-stream")) || bytes.starts_with(b"data:")
}

/// Watches a stream for the end of its prefill: a token, a finish reason or an error. An event that
/// only announces the role is none of these.
pub struct FirstToken {
    parser: Parser,
    so_far: Reply,
}

impl FirstToken {
    pub fn new(path: &str) -> Self {
        Self { parser: Parser::default(), so_far: Reply::empty(path) }
    }

    pub fn is_in(&mut self, chunk: &[u8]) -> bool {
        let Self { parser, so_far } = self;
        parser.feed(chunk, &mut |frame| {
            if !so_far.has_begun() {
                so_far.read_frame(frame);
            }
        });
        so_far.has_begun()
    }
}

/// False for a stream that ends in an error, or without its closing event. It reads only the last
/// few events, so that it is cheap enough to ask while a step runs.
pub fn ends_well(path: &str, content_type: Option<&str>, bytes: &[u8]) -> bool {
    if !is_stream(content_type, bytes) {
        return true;
    }
    let start = memchr::memmem::rfind_iter(bytes, b"\n\n").nth(3).unwrap_or(0);
    let mut end = Reply::empty(path);
    Parser::each_frame(&bytes[start..], &mut |frame| end.read_frame(frame));
    end.error.is_none() && end.dialect.is_closed(&end)
}

impl Reply {
    fn empty(path: &str) -> Self {
        Self {
            bytes: Bytes::new(),
            is_stream: false,
            choices: Vec::new(),
            error: None,
            defect: None,
            saw_done: false,
            dialect: super::of_path(path),
            counted_tokens: None,
            token_events: 0,
            json: OnceCell::new(),
        }
    }

    pub fn parse(path: &str, content_type: Option<&str>, bytes: impl Into<Bytes>) -> Self {
        let bytes: Bytes = bytes.into();
        let mut reply = Self::empty(path);
        reply.is_stream = is_stream(content_type, &bytes);
        if reply.is_stream {
            let ends_between_events =
                Parser::each_frame(&bytes, &mut |frame| reply.read_frame(frame));
            let is_cut = !ends_between_events && !reply.saw_done;
            let lack = if is_cut {
                Some("in the middle of an event")
            } else {
                reply.dialect.early_end(&reply)
            };
            if let Some(lack) = lack {
                reply.note_defect(format!("an early end, {lack}"), None);
            }
        } else {
            reply.dialect.read_whole(&bytes, &mut reply);
        }
        reply.bytes = bytes;
        reply
    }

    fn read_frame(&mut self, frame: Frame) {
        match frame {
            Frame::Data(data) if self.saw_done => {
                self.note_defect("an event after [DONE]", Some(data))
            }
            Frame::Data(DONE) => self.saw_done = true,
            Frame::Data(data) => self.dialect.read_event(data, self),
            Frame::Error(data) => drop(self.error.get_or_insert_with(|| excerpt(data))),
            Frame::Stray(line) => self.note_defect("a line that is no event", Some(line)),
        }
    }

    fn has_begun(&self) -> bool {
        self.token_events > 0
            || self.error.is_some()
            || self.choices.iter().any(|choice| choice.finish.is_some())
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
        let mut events = Vec::new();
        Parser::each_frame(&self.bytes, &mut |frame| {
            if let Frame::Data(data) = frame {
                events.extend(serde_json::from_slice::<Value>(data));
            }
        });
        events
    }

    /// The reply as JSON. A stream is put together in the shape that it would have had whole.
    pub fn json(&self) -> Option<&Value> {
        let parse = || match self.is_stream {
            true => self.dialect.assemble(self.events()),
            false => serde_json::from_slice(&self.bytes).ok(),
        };
        self.json.get_or_init(parse).as_ref()
    }

    /// What was generated, without the ids and times in which any two replies differ.
    pub fn generated(&self) -> Value {
        if let [Choice { text, has_extras: false, .. }] = &self.choices[..] {
            return text.as_str().into();
        }
        match self.json() {
            Some(whole) => self.dialect.generated(whole).unwrap_or_else(|| whole.clone()),
            None => self.body().into(),
        }
    }
}

/// What dialects fill a reply with.
impl Reply {
    /// Keeps the first defect.
    pub(super) fn note_defect(&mut self, kind: impl Into<Cow<'static, str>>, data: Option<&[u8]>) {
        self.defect.get_or_insert_with(|| Defect { kind: kind.into(), excerpt: data.map(excerpt) });
    }

    /// None, with a defect noted, if `data` is not a JSON object of this shape.
    pub(super) fn parse_object<'a, T: Deserialize<'a>>(&mut self, data: &'a [u8]) -> Option<T> {
        let defect = match std::str::from_utf8(data).map(serde_json::from_str) {
            Ok(Ok(object)) if data.trim_ascii_start().starts_with(b"{") => return Some(object),
            Err(_) => "invalid UTF-8",
            Ok(Err(error)) if !error.is_data() => "invalid JSON",
            Ok(_) => "JSON of the wrong shape",
        };
        self.note_defect(defect, Some(data));
        None
    }

    pub(super) fn note_error(&mut self, error: Option<&RawValue>) {
        self.error = self.error.take().or_else(|| Some(excerpt(error?.get().as_bytes())));
    }

    pub(super) fn note_count(&mut self, tokens: Option<u64>) {
        self.counted_tokens = tokens.or(self.counted_tokens);
    }

    pub(super) fn note_tokens(&mut self, event_has_any: bool) {
        self.token_events += u64::from(event_has_any);
    }

    pub(super) fn choice(&mut self, index: usize) -> Option<&mut Choice> {
        if index >= MAX_CHOICES {
            self.note_defect(format!("a choice with index {index}"), None);
            return None;
        }
        if self.choices.len() <= index {
            self.choices.resize(index + 1, Choice::default());
        }
        self.choices.get_mut(index)
    }

    pub(super) fn require_completion(&mut self, body: &[u8]) {
        if self.choices.is_empty() {
            self.note_defect("no completion", Some(body));
        }
    }

    pub(super) fn lacks_finish(&self) -> Option<&'static str> {
        let is_open = |choice: &Choice| choice.finish.is_none();
        (self.choices.is_empty() || self.choices.iter().any(is_open))
            .then_some("before a finish reason")
    }
}
