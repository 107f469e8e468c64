//! The shapes of engines' APIs. Nothing outside this module knows one.
//!
//! A [`Dialect`] is one family of routes, chosen by a request's path. An [`Api`] is one engine's
//! way to say that it is ready, to tokenize and to score.

mod api;
mod chat;
mod completions;
mod embeddings;
mod merge;
mod native;
mod openai;
mod reply;
pub mod scoring;
pub mod sse;
#[cfg(test)]
#[path = "../../tests/unit/dialect.rs"]
mod tests;
mod unknown;

use serde_json::{Value, json};

pub use api::{Api, HEALTH_PATH, MODELS_PATH, model_field, served_model};
pub use reply::{Choice, FirstToken, Reply, ends_well};

pub const CHAT_PATH: &str = "/v1/chat/completions";

/// Where a body may hold the schema of its reply, as JSON pointers.
pub const SCHEMA_PLACES: [&str; 5] = [
    "/response_format/json_schema/schema",
    "/response_format/schema",
    "/json_schema",
    "/guided_json",
    "/structured_outputs/json",
];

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

    /// The schema that a body asks for, in any engine's spelling.
    fn schema_in(&self, body: &Value) -> Option<Value> {
        let mut found = SCHEMA_PLACES.iter().filter_map(|place| body.pointer(place));
        match found.find(|schema| !schema.is_null()) {
            Some(Value::String(text)) => serde_json::from_str(text).ok(),
            Some(schema) => Some(schema.clone()),
            None => (body["response_format"]["type"] == "json_object").then(|| json!({})),
        }
    }

    /// Adds one event of a stream to `reply`: its tokens, its finish reason or its error.
    fn read_event(&self, data: &[u8], reply: &mut Reply);

    /// Fills `reply` from a body that is no stream.
    fn read_whole(&self, body: &[u8], reply: &mut Reply) {
        self.read_event(body, reply);
        reply.require_completion(body);
    }

    /// Whether the last event that a stream of this family needs has been read.
    fn is_closed(&self, _: &Reply) -> bool {
        true
    }

    /// What a stream that has ended still lacks.
    fn early_end(&self, _: &Reply) -> Option<&'static str> {
        None
    }

    /// Puts a stream's events together as the reply that would have come whole.
    fn assemble(&self, events: Vec<Value>) -> Option<Value> {
        merge::events(events)
    }

    /// The generated parts of a whole reply, without its ids and times.
    fn generated(&self, whole: &Value) -> Option<Value>;
}

/// The first that serves a path is its dialect.
const DIALECTS: [&dyn Dialect; 4] =
    [&chat::Chat, &completions::Completions, &native::Native, &embeddings::Embeddings];

pub fn of_path(path: &str) -> &'static dyn Dialect {
    let path = route(path);
    DIALECTS.into_iter().find(|dialect| dialect.serves(path)).unwrap_or(&unknown::Unknown)
}

fn route(path: &str) -> &str {
    path.split('?').next().unwrap_or(path).trim_end_matches('/')
}
