//! llama.cpp's own `/completion` and `/infill`.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::openai::{Counts, Text};
use super::{Dialect, Field, Reply};

pub struct Native;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    stop: Option<bool>,
    stop_type: Option<String>,
    tokens_predicted: Option<u64>,
    timings: Option<Counts>,
}

impl Dialect for Native {
    fn serves(&self, path: &str) -> bool {
        ["/completion", "/completions", "/infill"].iter().any(|end| path.ends_with(end))
    }

    fn schema_field(&self, schema: &Value) -> Field {
        ("json_schema", schema.clone())
    }

    fn read_event(&self, data: &[u8], reply: &mut Reply) {
        let Some(event) = reply.parse_object::<Event>(data) else { return };
        reply.note_error(event.error);
        reply.note_count(
            event.timings.and_then(|it| it.completion_tokens).or(event.tokens_predicted),
        );
        let text = event.content.as_ref().map_or("", |text| &text.0);
        reply.note_tokens(!text.is_empty());
        if (event.content.is_some() || event.stop.is_some())
            && let Some(choice) = reply.choice(0)
        {
            choice.text += text;
            if event.stop == Some(true) {
                choice.finish = Some(event.stop_type.unwrap_or_else(|| "stop".into()));
            }
        }
    }

    fn read_whole(&self, body: &[u8], reply: &mut Reply) {
        // Several prompts at once give a list.
        if !body.trim_ascii_start().starts_with(b"[") {
            self.read_event(body, reply);
            reply.require_completion(body);
        }
    }

    fn is_closed(&self, reply: &Reply) -> bool {
        reply.lacks_finish().is_none()
    }

    fn early_end(&self, reply: &Reply) -> Option<&'static str> {
        reply.lacks_finish()
    }

    fn generated(&self, whole: &Value) -> Option<Value> {
        whole.as_array()?.iter().map(|item| item.get("content").cloned()).collect()
    }
}
