//! The little that is read of a stream while a step runs.

use super::framing::{self, Framing, Parser};
use super::stream::Stream;
use super::{Dialect, of_path};

/// Follows a reply's chunks as they come.
pub struct StreamWatch {
    dialect: &'static dyn Dialect,
    content_type: Option<String>,
    framing: Option<Framing>,
    /// Dropped at the first token.
    start: Option<(Parser, Stream)>,
    has_events: bool,
}

pub struct ChunkNews {
    /// The prefill is over: the chunk has the first token, a finish reason or an error.
    pub has_first_token: bool,
    /// False for keep-alives in a stream that has begun. Before that, they show a long prefill.
    pub is_progress: bool,
}

impl StreamWatch {
    pub fn new(path: &str, content_type: Option<&str>) -> Self {
        let content_type = content_type.map(str::to_owned);
        Self { dialect: of_path(path), content_type, framing: None, start: None, has_events: false }
    }

    pub fn read(&mut self, chunk: &[u8]) -> ChunkNews {
        if self.framing.is_none() {
            self.framing = Framing::of(self.content_type.as_deref(), chunk);
            self.start = self.framing.map(|it| (Parser::new(it), Stream::new(self.dialect)));
        }
        let is_keep_alive = self.has_events
            && self.framing.is_some_and(|it| framing::is_only_keep_alive(it, chunk));
        if let Some((parser, stream)) = &mut self.start {
            parser.feed(chunk, &mut |frame| {
                if !stream.has_begun() {
                    stream.add(frame);
                }
            });
            self.has_events = stream.has_events;
        }
        let has_first_token = self.start.take_if(|(_, stream)| stream.has_begun()).is_some();
        ChunkNews { has_first_token, is_progress: !is_keep_alive }
    }
}

/// False for a stream that ends in an error, or without its closing event. It reads only the last
/// few events.
pub fn ends_well(path: &str, content_type: Option<&str>, bytes: &[u8]) -> bool {
    let Some(framing) = Framing::of(content_type, bytes) else { return true };
    let start = memchr::memmem::rfind_iter(bytes, framing.separator()).nth(3).unwrap_or(0);
    let mut end = Stream::new(of_path(path));
    Parser::each_frame(framing, &bytes[start..], &mut |frame| end.add(frame));
    end.faults.error.is_none() && of_path(path).is_closed(&end)
}
