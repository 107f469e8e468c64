//! llama.cpp's own `/completion` and `/infill`. Several prompts at once give a list of replies.

use serde_json::Value;

use super::asked::count_prompts;
use super::{
    Asked, Choice, Dialect, Field, NO_COMPLETION, Reply, Stream, Usage, WRONG_SHAPE, items,
    logprobs, merge, openai, text,
};

pub struct Native;

/// Other servers have OpenAI's completions at `/completions`.
fn is_openai(reply: &Value) -> bool {
    reply["choices"].is_array()
}

impl Dialect for Native {
    fn serves(&self, path: &str) -> bool {
        ["/completion", "/completions", "/infill"].iter().any(|end| path.ends_with(end))
    }

    fn schema_field(&self, schema: &Value) -> Field {
        ("json_schema", schema.clone())
    }

    fn read_request(&self, body: &Value, asked: &mut Asked) {
        asked.limit_by(&[&body["n_predict"], &body["max_tokens"]]);
        // Only some builds have several choices on this route.
        let has_choices = !body["n"].is_null() || !body["n_cmpl"].is_null();
        asked.results = count_prompts(&body["prompt"]).filter(|_| !has_choices);
        asked.logprobs = body["n_probs"].as_u64().filter(|count| *count > 0);
        asked.is_unusual = !body["response_fields"].is_null();
    }

    fn add_event(&self, event: Value, stream: &mut Stream) {
        if is_openai(&event) {
            return openai::add_event(event, stream);
        }
        let (content, stop) = (&event["content"], &event["stop"]);
        if !(content.is_null() || content.is_string()) || !(stop.is_null() || stop.is_boolean()) {
            return stream.note_defect(WRONG_SHAPE, event.to_string().as_bytes());
        }
        let index = event["index"].as_u64().unwrap_or(0);
        if stream.ended.contains(&index) {
            stream.note_disorder("an event after its last one", &event);
        }
        stream.is_opened = true;
        stream.pieces += u64::from(!text(content).is_empty());
        if *stop == true {
            stream.ended.insert(index);
        }
        match &mut stream.whole {
            Value::Array(replies) => merge::item_into(replies, event),
            whole => *whole = vec![event].into(),
        }
    }

    fn end_stream(&self, stream: &mut Stream) -> Option<&'static str> {
        if is_openai(&stream.whole) {
            return openai::end_stream(stream);
        }
        let Value::Array(replies) = &mut stream.whole else {
            return Some("before a finish reason");
        };
        replies.sort_by_key(|reply| reply["index"].as_u64());
        let is_open = replies.len() > stream.ended.len();
        if let [only] = &mut replies[..] {
            stream.whole = only.take();
        }
        is_open.then_some("before a finish reason")
    }

    fn is_closed(&self, stream: &Stream) -> bool {
        !stream.ended.is_empty() || stream.saw_done
    }

    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
        if is_openai(whole) {
            return openai::read_reply(whole, reply);
        }
        let all = if whole.is_array() { items(whole) } else { std::slice::from_ref(whole) };
        if all.is_empty() || all.iter().any(|one| !one["content"].is_string()) {
            return Err(NO_COMPLETION);
        }
        reply.choices = (0..).zip(all).map(choice).collect();
        let sum = |key: &str| {
            let counts = all.iter().map(|one| one[key].as_f64());
            counts.sum::<Option<f64>>().map_or(Value::Null, Value::from)
        };
        let [prompt, completion] = ["tokens_evaluated", "tokens_predicted"].map(sum);
        reply.usage = Usage::of([&prompt, &completion, &Value::Null, &Value::Null]);
        Ok(())
    }
}

fn choice((position, reply): (u64, &Value)) -> Choice {
    // Builds from before `stop_type` have a flag for each reason.
    let flagged = if reply["stopped_limit"] == true { "limit" } else { "stop" };
    let finish = reply["stop_type"].as_str().unwrap_or(flagged);
    let probabilities = &reply["completion_probabilities"];
    let is_old_list = !probabilities[0]["probs"].is_null();
    Choice {
        index: reply["index"].as_u64().unwrap_or(position),
        text: text(&reply["content"]).to_owned(),
        finish: (reply["stop"] != false).then(|| finish.to_owned()),
        logprobs: if is_old_list {
            old_logprobs(probabilities)
        } else {
            logprobs::read(probabilities)
        },
        ..Choice::default()
    }
}

/// Builds from before 2025 list only the alternatives, each with its probability.
fn old_logprobs(entries: &Value) -> Option<Vec<logprobs::Scored>> {
    let entry = |entry: &Value| {
        let best = &entry["probs"][0]["prob"];
        serde_json::json!({"token": entry["content"], "prob": best, "top_probs": entry["probs"]})
    };
    logprobs::read(&items(entries).iter().map(entry).collect())
}
