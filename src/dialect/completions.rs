//! OpenAI's text completions.

use serde_json::Value;

use super::{Dialect, Reply, openai};

pub struct Completions;

impl Dialect for Completions {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/v1/completions")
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
}
