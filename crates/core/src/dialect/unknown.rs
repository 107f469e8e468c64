//! Any other route. Nothing is demanded of it, and a stream that looks like OpenAI's is read as one.

use serde_json::Value;

use super::{Asked, Dialect, Reply, Stream, merge, openai};

pub struct Unknown;

impl Dialect for Unknown {
    fn serves(&self, _: &str) -> bool {
        true
    }

    fn is_known(&self) -> bool {
        false
    }

    fn read_request(&self, _: &Value, asked: &mut Asked) {
        asked.is_unusual = true;
    }

    fn add_event(&self, event: Value, stream: &mut Stream) {
        if event["choices"].is_array() && openai::has_shape(&event) {
            openai::add_event(event, stream);
        } else {
            merge::into(&mut stream.whole, event);
        }
    }

    fn end_stream(&self, stream: &mut Stream) -> Option<&'static str> {
        openai::end_stream(stream);
        None
    }

    fn is_closed(&self, _: &Stream) -> bool {
        true
    }

    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
        openai::read_reply(whole, reply).or(Ok(()))
    }
}
