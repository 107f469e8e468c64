//! OpenAI's chat completions.

use serde_json::{Value, json};

use super::{Dialect, Field, Reply, merge, openai};

pub struct Chat;

impl Dialect for Chat {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/chat/completions")
    }

    fn prompt_field(&self, text: &str) -> Field {
        ("messages", json!([{"role": "user", "content": text}]))
    }

    fn read_event(&self, data: &[u8], reply: &mut Reply) {
        openai::read_event(data, reply);
    }

    fn is_closed(&self, reply: &Reply) -> bool {
        reply.saw_done
    }

    fn early_end(&self, reply: &Reply) -> Option<&'static str> {
        openai::early_end(reply)
    }

    fn generated(&self, whole: &Value) -> Option<Value> {
        openai::generated(whole)
    }

    fn assemble(&self, events: Vec<Value>) -> Option<Value> {
        let mut whole = merge::events(events)?;
        if whole["object"] == "chat.completion.chunk" {
            whole["object"] = "chat.completion".into();
        }
        let choices = whole.get_mut("choices").and_then(Value::as_array_mut);
        for choice in choices.into_iter().flatten().filter_map(Value::as_object_mut) {
            let Some(mut message) = choice.shift_remove("delta") else { continue };
            let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
            for call in calls.into_iter().flatten().filter_map(Value::as_object_mut) {
                call.shift_remove("index");
            }
            choice.insert("message".into(), message);
        }
        Some(whole)
    }
}
