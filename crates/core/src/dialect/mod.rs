//! The shapes of engines' APIs. Nothing outside this module knows one.
//!
//! A [`Dialect`] is one family of routes, chosen by a request's path. It reads a request as an
//! [`Asked`], and a reply as a [`Reply`]. An [`Api`] is one engine's way to tokenize and to score.

mod api;
mod asked;
mod chat;
mod completions;
mod embeddings;
mod fault;
pub mod forcing;
mod framing;
mod logprobs;
mod merge;
mod messages;
mod native;
mod ollama;
mod openai;
mod reply;
mod rerank;
mod responses;
pub mod scoring;
pub mod script;
mod stream;
#[cfg(test)]
mod tests;
pub mod translate;
mod unknown;
mod watch;

use serde_json::{Value, json};

pub use api::{Api, HEALTH_PATH, MODELS_PATH, VARYING_FIELDS, model_field, served_model};
pub use asked::{Asked, Format, SCHEMA_PLACES, ToolChoice};
pub use fault::Fault;
pub use logprobs::Scored;
pub use reply::{Choice, End, Reply, ToolCall, Usage, Vector};
pub use watch::{StreamWatch, ends_well};

use self::stream::Stream;

pub const CHAT_PATH: &str = "/v1/chat/completions";

/// A key of a request's body, with its value.
pub type Field = (&'static str, Value);

/// What the requests and replies of one family of routes look like.
pub trait Dialect: Sync {
    /// `path` has no query, and no `/` at its end.
    fn serves(&self, path: &str) -> bool;

    fn prompt_field(&self, text: &str) -> Field {
        ("prompt", text.into())
    }

    fn schema_field(&self, schema: &Value) -> Field {
        let format =
            json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}});
        ("response_format", format)
    }

    /// Whether a request that doesn't say gets a stream.
    fn streams_by_default(&self) -> bool {
        false
    }

    /// Reads what only this family's requests say. `asked` has the keys that all share.
    fn read_request(&self, body: &Value, asked: &mut Asked);

    /// Adds one event to a stream's `whole`, and notes what is wrong with it.
    fn add_event(&self, event: Value, stream: &mut Stream) {
        merge::into(&mut stream.whole, event);
    }

    /// The text of an event that has nothing else, so that like events can be joined unparsed.
    fn only_text<'a>(&self, _event: &'a Value) -> Option<&'a str> {
        None
    }

    /// Gives `whole` the shape that it would have had without a stream. Returns what the stream
    /// lacks, if it ended early.
    fn end_stream(&self, _: &mut Stream) -> Option<&'static str> {
        None
    }

    /// Whether these events, which are a stream's last, close it.
    fn is_closed(&self, stream: &Stream) -> bool {
        stream.is_closed
    }

    /// Fills `reply` from a whole reply. The error says why that is no reply of this family.
    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str>;

    /// False for the stand-in that takes every other route.
    fn is_known(&self) -> bool {
        true
    }
}

/// The first that serves a path is its dialect.
const DIALECTS: [&dyn Dialect; 9] = [
    &chat::Chat,
    &completions::Completions,
    &native::Native,
    &embeddings::Embeddings,
    &rerank::Rerank,
    &responses::Responses,
    &messages::Messages,
    &ollama::Ollama::Chat,
    &ollama::Ollama::Generate,
];

pub fn of_path(path: &str) -> &'static dyn Dialect {
    let path = route(path);
    DIALECTS.into_iter().find(|dialect| dialect.serves(path)).unwrap_or(&unknown::Unknown)
}

pub fn route(path: &str) -> &str {
    path.split('?').next().unwrap_or(path).trim_end_matches('/')
}

const WRONG_SHAPE: &str = "JSON of the wrong shape";
const NO_COMPLETION: &str = "no completion";

/// A list's items. Anything else has none.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text. Anything else has none.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The text of `content`, which is a string or a list of parts.
fn content_text(content: &Value) -> String {
    let parts = items(content).iter().map(|part| text(&part["text"]));
    parts.chain([text(content)]).collect()
}

fn user_message(text: &str) -> Field {
    ("messages", json!([{"role": "user", "content": text}]))
}
