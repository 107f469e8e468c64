//! Puts a stream's events together, and notes what is wrong with them.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use serde_json::value::RawValue;

use super::fault::{Fault, Faults};
use super::framing::Frame;
use super::{Dialect, WRONG_SHAPE};
use crate::util::json::map_strings;

const DONE: &[u8] = b"[DONE]";
/// Half a surrogate pair is no character, so one of these private ones holds its place.
const FIRST_STAND_IN: u32 = 0x10_F000;

pub struct Stream {
    dialect: &'static dyn Dialect,
    /// Null until an event has come.
    pub whole: Value,
    pub faults: Faults,
    /// The events that carried text, reasoning or a part of a tool call.
    pub pieces: u64,
    /// Whether any event has come that is no keep-alive.
    pub has_events: bool,
    /// Whether the event that opens a stream of its family has come, and the one that closes it.
    pub is_opened: bool,
    pub is_closed: bool,
    pub saw_done: bool,
    /// The indexes of the choices or blocks that have ended.
    pub ended: BTreeSet<u64>,
    id: Option<String>,
    run: Option<Run>,
    has_stand_ins: bool,
}

/// Events in a row that differ only in their text. They are joined and parsed as one, which makes
/// a long stream several times cheaper to judge.
struct Run {
    before: Vec<u8>,
    after: Vec<u8>,
    text: Vec<u8>,
    events: u64,
}

impl Run {
    /// None unless `text` stands in `data` exactly once, and with no escape.
    fn like(data: &[u8], text: &str) -> Option<Self> {
        let quoted = format!("\"{text}\"");
        let mut places = memchr::memmem::find_iter(data, &quoted);
        let start = places.next().filter(|_| places.next().is_none() && !data.contains(&b'\\'))?;
        let (before, after) = (data[..=start].to_vec(), data[start + quoted.len() - 1..].to_vec());
        Some(Self { before, after, text: Vec::new(), events: 0 })
    }

    /// Returns whether the event was like the others.
    fn take(&mut self, data: &[u8]) -> bool {
        let text = data.strip_prefix(&*self.before).and_then(|it| it.strip_suffix(&*self.after));
        let is_plain = |text: &&[u8]| {
            !text.is_empty()
                && text.iter().all(|byte| *byte >= b' ' && !matches!(byte, b'"' | b'\\'))
                && std::str::from_utf8(text).is_ok()
        };
        let Some(text) = text.filter(is_plain) else { return false };
        self.text.extend_from_slice(text);
        self.events += 1;
        true
    }
}

impl Stream {
    pub fn new(dialect: &'static dyn Dialect) -> Self {
        Self {
            dialect,
            whole: Value::Null,
            faults: Faults::default(),
            pieces: 0,
            has_events: false,
            is_opened: false,
            is_closed: false,
            saw_done: false,
            ended: BTreeSet::new(),
            id: None,
            run: None,
            has_stand_ins: false,
        }
    }

    pub fn add(&mut self, frame: Frame) {
        if let (Frame::Data(data), Some(run)) = (&frame, &mut self.run)
            && run.take(data)
        {
            return;
        }
        self.end_run();
        match frame {
            Frame::Data(data) if self.saw_done => self.note_defect("an event after [DONE]", data),
            Frame::Data(DONE) => self.saw_done = true,
            Frame::Data(data) => self.add_data(data),
            Frame::Error(data) => self.faults.note_error(Fault::new("", data)),
            Frame::Stray(line) => self.note_defect("a line that is no event", line),
        }
    }

    fn end_run(&mut self) {
        let Some(run) = self.run.take().filter(|run| run.events > 0) else { return };
        if let Ok(event) = serde_json::from_slice(&[run.before, run.text, run.after].concat()) {
            self.dialect.add_event(event, self);
            self.pieces += run.events - 1;
        }
    }

    fn add_data(&mut self, data: &[u8]) {
        let event = match self.parse(data) {
            Ok(event) if event["type"] == "ping" => return,
            Ok(event) => event,
            // The events of an unknown route may be any text.
            Err(_) if !self.dialect.is_known() => return,
            Err(kind) => return self.note_defect(kind, data),
        };
        self.has_events = true;
        if let Some(error) = error_in(&event, data) {
            return self.faults.note_error(error);
        }
        let run = self.dialect.only_text(&event).and_then(|text| Run::like(data, text));
        self.dialect.add_event(event, self);
        self.run = run;
    }

    fn parse(&mut self, data: &[u8]) -> Result<Value, &'static str> {
        let text = std::str::from_utf8(data).map_err(|_| "invalid UTF-8")?;
        let event = serde_json::from_str::<Value>(text).or_else(|_| {
            self.has_stand_ins = true;
            serde_json::from_str(&with_stand_ins(text)).map_err(|_| "invalid JSON")
        })?;
        if event.is_object() { Ok(event) } else { Err(WRONG_SHAPE) }
    }

    pub fn note_defect(&mut self, kind: impl Into<Cow<'static, str>>, data: &[u8]) {
        self.faults.note_defect(Fault::new(kind, data));
    }

    /// For an event that is well formed, and comes where it must not.
    pub fn note_disorder(&mut self, kind: &'static str, event: &Value) {
        self.faults.disorder.get_or_insert_with(|| Fault::new(kind, event.to_string().as_bytes()));
    }

    /// Every event of a stream has the same id. An empty one says nothing.
    pub fn note_id(&mut self, id: &Value, event: &Value) {
        if let Some(id) = id.as_str().filter(|id| !id.is_empty())
            && self.id.get_or_insert_with(|| id.to_owned()) != id
        {
            self.note_disorder("an event with the id of another reply", event);
        }
    }

    /// Whether its prefill is over. An event that only announces the role doesn't show that.
    pub fn has_begun(&self) -> bool {
        self.pieces > 0 || self.faults.error.is_some() || self.is_closed || !self.ended.is_empty()
    }

    /// `is_between_events` is false if the bytes stopped in the middle of one.
    pub fn end(&mut self, is_between_events: bool) {
        self.end_run();
        let lack = self.dialect.end_stream(self);
        if !is_between_events && !self.saw_done && !self.is_closed {
            self.note_defect("an early end, in the middle of an event", b"");
        } else if let Some(lack) = lack {
            self.note_defect(format!("an early end, {lack}"), b"");
        }
        let mut has_lone_half = false;
        if self.has_stand_ins {
            map_strings(&mut self.whole, &mut |text| {
                String::from_utf16(&without_stand_ins(text)).unwrap_or_else(|_| {
                    has_lone_half = true;
                    text.to_owned()
                })
            });
        }
        if has_lone_half {
            self.note_defect("invalid JSON", b"half a surrogate pair");
        }
    }
}

/// The error that an event or a whole reply reports, as the server spelt it.
pub fn error_in(json: &Value, data: &[u8]) -> Option<Fault> {
    if !json["error"].is_null() {
        let fields: HashMap<String, &RawValue> = serde_json::from_slice(data).unwrap_or_default();
        return Some(Fault::new("", fields.get("error").map_or(data, |raw| raw.get().as_bytes())));
    }
    (json["object"] == "error" || json["type"] == "error").then(|| Fault::new("", data))
}

/// A server may split an escaped surrogate pair over two events.
fn with_stand_ins(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\\\|\\u([dD][89a-fA-F][0-9a-fA-F]{2})").expect("valid"));
    ESCAPE.replace_all(json, |found: &Captures| {
        let unit = found.get(1).and_then(|digits| u32::from_str_radix(digits.as_str(), 16).ok());
        let stand_in = unit.and_then(|unit| char::from_u32(FIRST_STAND_IN + unit - 0xD800));
        stand_in.map_or(found[0].to_owned(), String::from)
    })
}

fn without_stand_ins(text: &str) -> Vec<u16> {
    let units = |character: char| match u32::from(character).checked_sub(FIRST_STAND_IN) {
        Some(offset @ ..0x800) => vec![0xD800 + offset as u16],
        _ => character.encode_utf16(&mut [0; 2]).to_vec(),
    };
    text.chars().flat_map(units).collect()
}
