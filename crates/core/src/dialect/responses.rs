//! OpenAI's Responses API. A stream's closing event holds the whole reply once more.

use serde_json::{Value, json};

use super::{
    Asked, Choice, Dialect, Fault, Field, NO_COMPLETION, Reply, Stream, Usage, WRONG_SHAPE,
    content_text, items, logprobs, merge, openai, text,
};

pub struct Responses;

/// While a stream is read, its `whole` keeps under this key what the deltas said.
const STREAMED: &str = "streamed";

impl Dialect for Responses {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/v1/responses") || path == "/responses"
    }

    fn prompt_field(&self, text: &str) -> Field {
        ("input", text.into())
    }

    fn schema_field(&self, schema: &Value) -> Field {
        ("text", json!({"format": {"type": "json_schema", "name": "reply", "schema": schema}}))
    }

    fn read_request(&self, body: &Value, asked: &mut Asked) {
        asked.limit_by(&[&body["max_output_tokens"]]);
        asked.may_hide_cut_off = true;
        let includes = items(&body["include"]).contains(&json!("message.output_text.logprobs"));
        asked.logprobs = includes.then(|| body["top_logprobs"].as_u64().unwrap_or(0));
        asked.is_unusual = body["background"] == true;
    }

    fn add_event(&self, event: Value, stream: &mut Stream) {
        let Some(kind) = event["type"].as_str() else {
            return stream.note_defect(WRONG_SHAPE, event.to_string().as_bytes());
        };
        if stream.is_closed {
            return stream.note_disorder("an event after the closing one", &event);
        }
        stream.note_id(&event["response"]["id"], &event);
        let (number, last) = (&event["sequence_number"], &stream.whole[STREAMED]["number"]);
        if number.as_i64().zip(last.as_i64()).is_some_and(|(this, last)| last >= 0 && this <= last)
        {
            stream.note_disorder("a sequence number that doesn't rise", &event);
        }
        let mut said = json!({"number": number});
        let piece = match kind {
            "response.output_text.delta" => "text",
            "response.reasoning_text.delta" => "reasoning",
            "response.function_call_arguments.delta" => "arguments",
            _ if kind.ends_with(".delta") => "other",
            _ => "",
        };
        if !piece.is_empty() {
            stream.pieces += u64::from(!text(&event["delta"]).is_empty());
            said[piece] = event["delta"].clone();
        }
        merge::into(&mut stream.whole, json!({STREAMED: said}));
        match kind {
            "response.created" if std::mem::replace(&mut stream.is_opened, true) => {
                stream.note_disorder("a second opening event", &event)
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                close(event, stream)
            }
            _ => {}
        }
    }

    fn end_stream(&self, stream: &mut Stream) -> Option<&'static str> {
        let streamed = stream.whole.as_object_mut().and_then(|whole| whole.shift_remove(STREAMED));
        if let Some(streamed) = streamed.filter(|_| stream.whole["output"].is_null()) {
            let part = json!({"type": "output_text", "text": text(&streamed["text"])});
            stream.whole["output"] = json!([{"type": "message", "content": [part]}]);
        }
        (!stream.is_closed).then_some("before response.completed")
    }

    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
        if whole["status"] == "failed" {
            let error = Fault::new("", br#"the status is "failed""#);
            reply.faults.note_error(error);
        }
        let usage = &whole["usage"];
        reply.usage = Usage::of([
            &usage["input_tokens"],
            &usage["output_tokens"],
            &usage["total_tokens"],
            &usage["input_tokens_details"]["cached_tokens"],
        ]);
        reply.choices = vec![choice(whole).ok_or(NO_COMPLETION)?];
        Ok(())
    }
}

fn close(mut event: Value, stream: &mut Stream) {
    stream.is_closed = true;
    let status = text(&event["type"]).trim_start_matches("response.").to_owned();
    let response = &event["response"];
    if status == "failed" {
        let error = response.get("error").filter(|error| !error.is_null()).unwrap_or(&event);
        stream.faults.note_error(Fault::new("", error.to_string().as_bytes()));
    } else if response["status"].as_str().is_some_and(|own| own != status) {
        let shown = json!({"type": event["type"], "status": response["status"]});
        stream.note_disorder("a closing event that its own status contradicts", &shown);
    } else if let Some(whole) = choice(response) {
        let streamed = &stream.whole[STREAMED];
        let arguments: String = whole.calls.iter().map(|call| &*call.arguments).collect();
        // Only one call's pieces are sure to come in the order of the whole.
        let differs = text(&streamed["text"]).trim() != whole.text.trim()
            || (whole.calls.len() == 1 && !is_same_json(text(&streamed["arguments"]), &arguments));
        if differs {
            let shown = json!({"deltas": streamed, "whole": whole.text + &arguments});
            stream.note_disorder("deltas that don't add up to the whole reply", &shown);
        }
    }
    merge::into(&mut stream.whole, json!({"status": status}));
    merge::into(&mut stream.whole, event["response"].take());
}

/// Arguments may come with no deltas, and may be spaced anew in the whole reply.
fn is_same_json(streamed: &str, whole: &str) -> bool {
    let parsed = |text| serde_json::from_str::<Value>(text).ok();
    streamed.is_empty() || streamed == whole || parsed(streamed) == parsed(whole)
}

fn choice(response: &Value) -> Option<Choice> {
    let finish = match response["status"].as_str() {
        Some("incomplete") => {
            response["incomplete_details"]["reason"].as_str().or(Some("max_output_tokens"))
        }
        status => status,
    };
    let mut choice = Choice { finish: finish.map(str::to_owned), ..Choice::default() };
    for item in response["output"].as_array()? {
        match text(&item["type"]) {
            "message" => {
                choice.text += &content_text(&item["content"]);
                let parts = items(&item["content"]).iter();
                for scored in parts.filter_map(|part| logprobs::read(&part["logprobs"])) {
                    choice.logprobs.get_or_insert_default().extend(scored);
                }
            }
            "reasoning" => {
                choice.reasoning += &content_text(&item["content"]);
                choice.reasoning += &content_text(&item["summary"]);
            }
            "function_call" | "custom_tool_call" => choice.calls.push(openai::tool_call(item)),
            _ => {}
        }
    }
    Some(choice)
}
