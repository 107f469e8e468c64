//! Ranking documents against a query, in Jina's and Cohere's shape and as a plain list.

use serde_json::Value;

use super::{Asked, Dialect, Field, Reply, Vector, WRONG_SHAPE, openai};

pub struct Rerank;

impl Dialect for Rerank {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/rerank") || path.ends_with("/reranking")
    }

    fn read_request(&self, body: &Value, asked: &mut Asked) {
        let documents = body["documents"].as_array().or(body["texts"].as_array());
        let candidates = documents.map(|documents| documents.len() as u64);
        let top = body["top_n"].as_u64();
        *asked = Asked {
            // Engines differ in what a `top_n` of 0 means.
            results: candidates.filter(|_| top != Some(0)).map(|all| all.min(top.unwrap_or(all))),
            candidates,
            names_its_id: asked.names_its_id,
            ..Asked::default()
        };
    }

    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
        let lists = [&whole["results"], &whole["data"], whole];
        for result in lists.into_iter().find_map(Value::as_array).ok_or("no ranking")? {
            let score = result.get("relevance_score").unwrap_or(&result["score"]);
            reply.vectors.push(Vector {
                index: result["index"].as_u64().ok_or(WRONG_SHAPE)?,
                numbers: vec![score.as_f64().unwrap_or(f64::NAN)],
                width: 1,
                is_base64: false,
            });
        }
        reply.vectors.sort_by_key(|vector| vector.index);
        reply.usage = openai::usage(&whole["usage"]);
        Ok(())
    }

    fn prompt_field(&self, text: &str) -> Field {
        ("query", text.into())
    }
}
