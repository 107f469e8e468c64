//! Ollama's own `/api/chat` and `/api/generate`, which stream lines of JSON unless told not to.

use serde_json::Value;

use super::asked::strings;
use super::{
    Asked, Choice, Dialect, Field, NO_COMPLETION, Reply, Stream, Usage, items, logprobs, merge,
    openai, text,
};

pub enum Ollama {
    Chat,
    Generate,
}

impl Dialect for Ollama {
    fn serves(&self, path: &str) -> bool {
        path.ends_with(if let Self::Chat = self { "/api/chat" } else { "/api/generate" })
    }

    fn prompt_field(&self, text: &str) -> Field {
        if let Self::Chat = self { super::user_message(text) } else { ("prompt", text.into()) }
    }

    fn schema_field(&self, schema: &Value) -> Field {
        ("format", schema.clone())
    }

    fn streams_by_default(&self) -> bool {
        true
    }

    fn read_request(&self, body: &Value, asked: &mut Asked) {
        let options = &body["options"];
        asked.max_tokens = options["num_predict"].as_u64().filter(|limit| *limit > 0);
        asked.stops = strings(&options["stop"]).collect();
        asked.logprobs =
            (body["logprobs"] == true).then(|| body["top_logprobs"].as_u64().unwrap_or(0));
        // With nothing to answer, a request only loads or unloads the model.
        asked.is_unusual = text(&body["prompt"]).is_empty() && items(&body["messages"]).is_empty();
    }

    fn add_event(&self, mut event: Value, stream: &mut Stream) {
        if stream.is_closed {
            return stream.note_disorder("a line after the last one", &event);
        }
        stream.is_opened = true;
        stream.is_closed = event["done"] == true;
        stream.pieces += u64::from(!choice(&event).is_empty());
        // Each call comes whole, so calls are listed and never merged.
        let calls = event.pointer_mut("/message/tool_calls").map(Value::take).unwrap_or_default();
        merge::into(&mut stream.whole, event);
        if let (Value::Array(new), Some(message @ Value::Object(_))) =
            (calls, stream.whole.get_mut("message"))
        {
            message["tool_calls"] = [items(&message["tool_calls"]), &new].concat().into();
        }
    }

    fn end_stream(&self, stream: &mut Stream) -> Option<&'static str> {
        (!stream.is_closed).then_some("before a line with `done: true`")
    }

    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
        if !whole["message"].is_object() && !whole["response"].is_string() {
            return Err(NO_COMPLETION);
        }
        let none = &Value::Null;
        reply.usage = Usage::of([&whole["prompt_eval_count"], &whole["eval_count"], none, none]);
        reply.choices = vec![choice(whole)];
        Ok(())
    }
}

fn choice(reply: &Value) -> Choice {
    let message = &reply["message"];
    let finish = reply["done_reason"].as_str().unwrap_or("stop");
    Choice {
        text: [text(&message["content"]), text(&reply["response"])].concat(),
        reasoning: [text(&message["thinking"]), text(&reply["thinking"])].concat(),
        calls: items(&message["tool_calls"]).iter().map(openai::tool_call).collect(),
        finish: (reply["done"] == true).then(|| finish.to_owned()),
        logprobs: logprobs::read(&reply["logprobs"]),
        ..Choice::default()
    }
}
