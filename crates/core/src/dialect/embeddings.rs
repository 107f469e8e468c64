//! Embeddings, in OpenAI's shape, in llama.cpp's own and in Ollama's.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::asked::count_prompts;
use super::{Asked, Dialect, Field, Reply, Vector, items, openai};

pub struct Embeddings;

impl Dialect for Embeddings {
    fn serves(&self, path: &str) -> bool {
        ["/embedding", "/embeddings", "/api/embed"].iter().any(|end| path.ends_with(end))
    }

    fn prompt_field(&self, text: &str) -> Field {
        ("input", text.into())
    }

    fn read_request(&self, body: &Value, asked: &mut Asked) {
        let results =
            ["input", "content", "prompt"].iter().find_map(|key| count_prompts(&body[key]));
        let format = body["encoding_format"].as_str().unwrap_or("float");
        *asked = Asked {
            results,
            dimensions: body["dimensions"].as_u64(),
            wants_base64: format == "base64",
            names_its_id: asked.names_its_id,
            is_unusual: !["float", "base64"].contains(&format)
                || !body["embed_dtype"].is_null()
                || (results.is_none() && body["messages"].is_null()),
            ..Asked::default()
        };
    }

    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
        let listed =
            [&whole["data"], &whole["embeddings"], whole].into_iter().find(|it| it.is_array());
        let alone = whole.get("embedding").map(|_| std::slice::from_ref(whole));
        let all = listed.map(items).or(alone).ok_or("no embeddings")?;
        let vector = |(position, item): (u64, &Value)| {
            let embedding = item.get("embedding").unwrap_or(item);
            let numbers = numbers(embedding);
            Vector {
                index: item["index"].as_u64().unwrap_or(position),
                width: embedding[0].as_array().map_or(numbers.len(), Vec::len),
                numbers,
                is_base64: embedding.is_string(),
            }
        };
        reply.vectors = (0..).zip(all).map(vector).collect();
        reply.vectors.sort_by_key(|vector| vector.index);
        reply.usage = openai::usage(&whole["usage"]);
        Ok(())
    }
}

/// A vector for each token is read as one long vector.
fn numbers(embedding: &Value) -> Vec<f64> {
    match embedding {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        Value::String(text) => match BASE64_STANDARD.decode(text) {
            Ok(bytes) if bytes.len() % 4 == 0 => {
                bytes.as_chunks().0.iter().map(|four| f32::from_le_bytes(*four).into()).collect()
            }
            _ => vec![f64::NAN],
        },
        other => vec![other.as_f64().unwrap_or(f64::NAN)],
    }
}
