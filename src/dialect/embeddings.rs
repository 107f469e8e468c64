//! Embeddings, in OpenAI's shape and in llama.cpp's own.

use serde_json::Value;

use super::{Dialect, Field, Reply, openai};

pub struct Embeddings;

impl Dialect for Embeddings {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/embedding") || path.ends_with("/embeddings")
    }

    fn prompt_field(&self, text: &str) -> Field {
        ("input", text.into())
    }

    fn read_event(&self, data: &[u8], reply: &mut Reply) {
        openai::read_event(data, reply);
    }

    fn read_whole(&self, body: &[u8], reply: &mut Reply) {
        // llama.cpp's own route gives a list.
        if !body.trim_ascii_start().starts_with(b"[") {
            self.read_event(body, reply);
        }
    }

    fn generated(&self, whole: &Value) -> Option<Value> {
        let items = whole["data"].as_array().or(whole.as_array())?;
        items.iter().map(|item| item.get("embedding").cloned()).collect()
    }
}
