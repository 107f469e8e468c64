//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{
    Asked, Choice, Dialect, Field, NO_COMPLETION, Reply, Stream, ToolCall, Usage, WRONG_SHAPE,
    items, merge, text,
};

pub struct Messages;

impl Dialect for Messages {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/v1/messages")
    }

    fn prompt_field(&self, text: &str) -> Field {
        super::user_message(text)
    }

    fn schema_field(&self, schema: &Value) -> Field {
        ("output_config", json!({"format": {"type": "json_schema", "schema": schema}}))
    }

    fn read_request(&self, body: &Value, asked: &mut Asked) {
        asked.limit_by(&[&body["max_tokens"]]);
        asked.has_reason_for_calls = true;
    }

    fn add_event(&self, mut event: Value, stream: &mut Stream) {
        if stream.is_closed {
            return stream.note_disorder("an event after message_stop", &event);
        }
        if stream.whole.is_null() {
            stream.whole = json!({"type": "message", "role": "assistant", "content": []});
        }
        match event["type"].as_str() {
            None => stream.note_defect(WRONG_SHAPE, event.to_string().as_bytes()),
            Some("message_start") => {
                if std::mem::replace(&mut stream.is_opened, true) || stream.pieces > 0 {
                    stream.note_disorder("a message_start that is not the first event", &event);
                }
                merge::into(&mut stream.whole, event["message"].take());
            }
            Some("content_block_start") => start_block(event, stream),
            Some("content_block_delta") => add_delta(event, stream),
            Some("content_block_stop") => {
                if block(&mut stream.whole, &event).is_none() || !stream.ended.insert(index(&event))
                {
                    stream.note_disorder("a content_block_stop for no open block", &event);
                }
            }
            Some("message_delta") => {
                merge::into(&mut stream.whole, event["delta"].take());
                merge::into(&mut stream.whole, json!({"usage": event["usage"]}));
            }
            Some("message_stop") => {
                stream.is_closed = true;
                if stream.is_opened && stream.ended.len() < items(&stream.whole["content"]).len() {
                    stream.note_disorder("a message_stop while a block is open", &event);
                }
            }
            // Clients must ignore the types that they don't know.
            Some(_) => {}
        }
    }

    fn end_stream(&self, stream: &mut Stream) -> Option<&'static str> {
        let blocks = stream.whole.get_mut("content").and_then(Value::as_array_mut);
        for block in blocks.into_iter().flatten().filter_map(Value::as_object_mut) {
            block.shift_remove("index");
            // Arguments that don't parse stay as they came, for checks to see.
            if let Some(Ok(input)) = block.get("partial_json").map(text).map(serde_json::from_str) {
                block.insert("input".into(), input);
                block.shift_remove("partial_json");
            }
        }
        (!stream.is_closed).then_some("before message_stop")
    }

    fn read_reply(&self, whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
        let mut choice = Choice {
            finish: whole["stop_reason"].as_str().map(str::to_owned),
            stop_string: whole["stop_sequence"].as_str().map(str::to_owned),
            ..Choice::default()
        };
        for block in whole["content"].as_array().ok_or(NO_COMPLETION)? {
            choice.text += text(&block["text"]);
            choice.reasoning += text(&block["thinking"]);
            if block["type"] == "tool_use" {
                let unparsed = block["partial_json"].as_str().filter(|text| !text.is_empty());
                choice.calls.push(ToolCall {
                    id: text(&block["id"]).to_owned(),
                    name: text(&block["name"]).to_owned(),
                    arguments: unparsed.map_or_else(|| block["input"].to_string(), str::to_owned),
                });
            }
        }
        let (usage, none) = (&whole["usage"], &Value::Null);
        reply.usage = Usage::of([&usage["input_tokens"], &usage["output_tokens"], none, none]);
        reply.choices = vec![choice];
        Ok(())
    }
}

fn index(event: &Value) -> u64 {
    event["index"].as_u64().unwrap_or(0)
}

/// The block that an event names.
fn block<'a>(whole: &'a mut Value, event: &Value) -> Option<&'a mut Value> {
    let blocks = whole.get_mut("content")?.as_array_mut()?;
    blocks.iter_mut().rfind(|block| block["index"] == index(event))
}

fn push_block(whole: &mut Value, mut block: Value, event: &Value) {
    merge::into(&mut block, json!({"index": index(event)}));
    merge::into(whole, json!({"content": [block]}));
}

fn start_block(mut event: Value, stream: &mut Stream) {
    if !std::mem::replace(&mut stream.is_opened, true) {
        stream.note_disorder("a block before message_start", &event);
    } else if block(&mut stream.whole, &event).is_some() {
        stream.note_disorder("a block that starts twice", &event);
    }
    push_block(&mut stream.whole, event["content_block"].take(), &event);
}

fn add_delta(event: Value, stream: &mut Stream) {
    let (kind, key) = match text(&event["delta"]["type"]) {
        "text_delta" => ("text", "text"),
        "thinking_delta" => ("thinking", "thinking"),
        "signature_delta" => ("thinking", "signature"),
        "input_json_delta" => ("tool_use", "partial_json"),
        _ => return,
    };
    let is_started = block(&mut stream.whole, &event).is_some();
    if stream.ended.contains(&index(&event)) || (stream.is_opened && !is_started) {
        stream.note_disorder("a delta for no open block", &event);
    }
    if !is_started {
        push_block(&mut stream.whole, json!({"type": kind}), &event);
    }
    let piece = &event["delta"][key];
    stream.pieces += u64::from(key != "signature" && !text(piece).is_empty());
    if let Some(block) = block(&mut stream.whole, &event) {
        merge::into(block, json!({key: piece}));
    }
}
