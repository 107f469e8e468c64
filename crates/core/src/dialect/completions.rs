//! OpenAI's text completions.

use serde_json::Value;

use super::asked::count_prompts;
use super::{Asked, Dialect, Reply, Stream, openai};

pub struct Completions;

impl Dialect for Completions {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/v1/completions")
    }

    fn read_request(&self, body: &Value, asked: &mut Asked) {
        openai::read_request(body, asked);
        let each = asked.results.zip(count_prompts(&body["prompt"]));
        asked.results = each.map(|(each, prompts)| each.saturating_mul(prompts));
        asked.logprobs = body["logprobs"].as_u64();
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
