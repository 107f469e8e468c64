//! OpenAI's chat completions.

use serde_json::Value;

use super::{Asked, Dialect, Field, Reply, Stream, openai};

pub struct Chat;

impl Dialect for Chat {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/chat/completions")
    }

    fn prompt_field(&self, text: &str) -> Field {
        super::user_message(text)
    }

    fn read_request(&self, body: &Value, asked: &mut Asked) {
        openai::read_request(body, asked);
        asked.has_reason_for_calls = true;
        asked.logprobs =
            (body["logprobs"] == true).then(|| body["top_logprobs"].as_u64().unwrap_or(0));
    }

    fn add_event(&self, event: Value, stream: &mut Stream) {
        openai::add_event(event, stream);
    }

    fn only_text<'a>(&self, event: &'a Value) -> Option<&'a str> {
        openai::only_text(event)
    }

    fn end_stream(&self, stream: &mut Stream) -> Option<&'static str> {
        openai::end_stream(stream)
    }

    fn is_closed(&self, stream: &Stream) -> bool {
        stream.saw_done
    }

    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
        openai::read_reply(whole, reply)
    }
}
