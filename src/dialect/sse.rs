//! Server-sent events, from bytes that may be split anywhere.

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Data(&'a [u8]),
    /// `event: error`, or the `error:` field of older llama.cpp.
    Error(&'a [u8]),
    /// A line that is no field of an event.
    Stray(&'a [u8]),
}

#[derive(Default)]
pub struct Parser {
    line: Vec<u8>,
    data: Vec<u8>,
    has_data: bool,
    is_error: bool,
    after_return: bool,
}

impl Parser {
    /// Reads a stream that has ended. Returns false if it stopped in the middle of an event.
    pub fn each_frame(bytes: &[u8], emit: &mut impl FnMut(Frame)) -> bool {
        let mut parser = Self::default();
        parser.feed(bytes, emit);
        parser.finish(emit)
    }

    pub fn feed(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(Frame)) {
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
    pub fn finish(mut self, emit: &mut impl FnMut(Frame)) -> bool {
        let whole = self.line.is_empty() && !self.has_data;
        self.feed(b"\r\n\r\n", emit);
        whole
    }

    fn take_line(&mut self, line: &[u8], emit: &mut impl FnMut(Frame)) {
        if line.is_empty() {
            match (self.has_data, self.is_error) {
                (true, true) => emit(Frame::Error(&self.data)),
                (true, false) => emit(Frame::Data(&self.data)),
                (false, _) => {}
            }
            self.data.clear();
            (self.has_data, self.is_error) = (false, false);
            return;
        }
        let colon = line.iter().position(|byte| *byte == b':').unwrap_or(line.len());
        let value = line.get(colon + 1..).unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match &line[..colon] {
            field @ (b"data" | b"error") => {
                if std::mem::replace(&mut self.has_data, true) {
                    self.data.push(b'\n');
                }
                self.data.extend_from_slice(value);
                self.is_error |= field == b"error";
            }
            b"event" => self.is_error |= value == b"error",
            b"" | b"id" | b"retry" => {}
            _ => emit(Frame::Stray(line)),
        }
    }
}
