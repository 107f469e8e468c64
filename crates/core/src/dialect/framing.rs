//! Splits a stream into events, from bytes that may be split anywhere.

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    ServerSentEvents,
    /// One JSON object on each line.
    Lines,
}

impl Framing {
    /// None for a reply that is no stream. `start` is as much of its body as has come.
    pub fn of(content_type: Option<&str>, start: &[u8]) -> Option<Self> {
        let kind = content_type.unwrap_or_default().to_ascii_lowercase();
        if kind.contains("event-stream") || start.starts_with(b"data:") {
            return Some(Self::ServerSentEvents);
        }
        (kind.contains("ndjson") || kind.contains("jsonl")).then_some(Self::Lines)
    }

    /// What stands between two events.
    pub fn separator(self) -> &'static [u8] {
        if self == Self::Lines { b"\n" } else { b"\n\n" }
    }
}

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Data(&'a [u8]),
    /// `event: error`, or the `error:` field of older llama.cpp.
    Error(&'a [u8]),
    /// A line that is no field of an event.
    Stray(&'a [u8]),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Name {
    #[default]
    Other,
    Error,
    KeepAlive,
}

pub struct Parser {
    framing: Framing,
    line: Vec<u8>,
    data: Vec<u8>,
    has_data: bool,
    name: Name,
    after_return: bool,
    is_first_line: bool,
}

impl Parser {
    pub fn new(framing: Framing) -> Self {
        Self {
            framing,
            line: Vec::new(),
            data: Vec::new(),
            has_data: false,
            name: Name::Other,
            after_return: false,
            is_first_line: true,
        }
    }

    /// Reads a stream that has ended. Returns false if it stopped in the middle of an event.
    pub fn each_frame(framing: Framing, bytes: &[u8], emit: &mut dyn FnMut(Frame)) -> bool {
        let mut parser = Self::new(framing);
        parser.feed(bytes, emit);
        parser.finish(emit)
    }

    pub fn feed(&mut self, mut bytes: &[u8], emit: &mut dyn FnMut(Frame)) {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_return) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else { break };
            if self.line.is_empty() {
                self.take_line(&bytes[..end], emit);
            } else {
                let mut line = std::mem::take(&mut self.line);
                line.extend_from_slice(&bytes[..end]);
                self.take_line(&line, emit);
            }
            self.after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        self.line.extend_from_slice(bytes);
    }

    /// Ends the stream, and gives out an event that lacked only its closing blank line.
    /// Returns false if the stream stopped in the middle of an event.
    pub fn finish(mut self, emit: &mut dyn FnMut(Frame)) -> bool {
        let whole = self.framing == Framing::Lines || (self.line.is_empty() && !self.has_data);
        self.feed(b"\r\n\r\n", emit);
        whole
    }

    fn take_line(&mut self, mut line: &[u8], emit: &mut dyn FnMut(Frame)) {
        if std::mem::take(&mut self.is_first_line) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        match (self.framing, line) {
            (Framing::Lines, _) if line.trim_ascii().is_empty() => {}
            (Framing::Lines, _) => emit(Frame::Data(line)),
            (_, []) => self.end_event(emit),
            _ => self.take_field(line, emit),
        }
    }

    fn end_event(&mut self, emit: &mut dyn FnMut(Frame)) {
        match self.name {
            Name::Error if self.has_data => emit(Frame::Error(&self.data)),
            Name::Other if !self.data.trim_ascii().is_empty() => emit(Frame::Data(&self.data)),
            _ => {}
        }
        self.data.clear();
        (self.has_data, self.name) = (false, Name::Other);
    }

    fn take_field(&mut self, line: &[u8], emit: &mut dyn FnMut(Frame)) {
        let colon = line.iter().position(|byte| *byte == b':').unwrap_or(line.len());
        let value = line.get(colon + 1..).unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match &line[..colon] {
            field @ (b"data" | b"error") => {
                if std::mem::replace(&mut self.has_data, true) {
                    self.data.push(b'\n');
                }
                self.data.extend_from_slice(value);
                if field == b"error" {
                    self.name = Name::Error;
                }
            }
            b"event" if value == b"error" => self.name = Name::Error,
            b"event" if is_keep_alive_name(value) => self.name = Name::KeepAlive,
            b"event" | b"id" | b"retry" => {}
            // Clients must ignore comments and unknown fields. A line that is not even shaped like
            // a field is output that they would lose.
            field if colon < line.len() && field.iter().all(is_name_byte) => {}
            _ => emit(Frame::Stray(line)),
        }
    }
}

fn is_name_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(byte)
}

fn is_keep_alive_name(name: &[u8]) -> bool {
    matches!(name, b"ping" | b"keepalive" | b"keep-alive" | b"keep_alive" | b"heartbeat")
}

/// Whether a chunk is whole events that say nothing: comments, pings or empty data.
pub fn is_only_keep_alive(framing: Framing, chunk: &[u8]) -> bool {
    // Nearly every chunk is told apart here, without being parsed.
    let is_long_data = chunk.starts_with(b"data: {") && chunk.len() > 32;
    if is_long_data || !matches!(chunk.last(), Some(b'\n' | b'\r')) {
        return false;
    }
    let mut says_something = false;
    Parser::each_frame(framing, chunk, &mut |frame| {
        says_something |= !matches!(frame, Frame::Data(data) if is_ping(data));
    });
    !says_something
}

fn is_ping(data: &[u8]) -> bool {
    matches!(data, br#"{"type":"ping"}"# | br#"{"type": "ping"}"#)
}
