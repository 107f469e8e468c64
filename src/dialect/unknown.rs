//! Any other route. A stream that happens to look like OpenAI's is read as one.

use serde_json::Value;

use super::{Dialect, Reply, openai};

pub struct Unknown;

impl Dialect for Unknown {
    fn serves(&self, _: &str) -> bool {
        true
    }

    fn read_event(&self, data: &[u8], reply: &mut Reply) {
        let earlier = reply.defect.take();
        openai::read_event(data, reply);
        reply.defect = earlier;
    }

    fn read_whole(&self, _: &[u8], _: &mut Reply) {}

    fn generated(&self, whole: &Value) -> Option<Value> {
        openai::generated(whole)
    }
}
