//! The list of `choices` that OpenAI's chat and completions routes share.

use serde_json::Value;

use super::fault::WITHOUT_DONE;
use super::stream::Stream;
use super::{
    Asked, Choice, NO_COMPLETION, Reply, ToolCall, Usage, WRONG_SHAPE, content_text, items,
    logprobs, merge, text,
};

const MAX_CHOICES: u64 = 1024;

pub fn read_request(body: &Value, asked: &mut Asked) {
    asked.limit_by(&[&body["max_completion_tokens"], &body["max_tokens"], &body["n_predict"]]);
    asked.results = Some(body["n"].as_u64().or(body["n_cmpl"].as_u64()).unwrap_or(1));
    asked.wants_usage = asked.streams && body["stream_options"]["include_usage"] == true;
}

/// A choice's `delta` or `message`.
fn message(choice: &Value) -> &Value {
    choice.get("delta").unwrap_or(&choice["message"])
}

fn reasoning(message: &Value) -> &str {
    message["reasoning_content"].as_str().unwrap_or(text(&message["reasoning"]))
}

pub fn has_shape(reply: &Value) -> bool {
    let is_text = |value: &Value| value.is_null() || value.is_string();
    let is_list = |value: &Value| value.is_null() || value.is_array();
    let is_choice = |choice: &Value| {
        let (message, index) = (message(choice), &choice["index"]);
        choice.is_object()
            && (index.is_null() || index.as_u64().is_some_and(|index| index < MAX_CHOICES))
            && (message.is_null() || message.is_object())
            && (is_text(&message["content"]) || message["content"].is_array())
            && is_list(&message["tool_calls"])
            && items(&message["tool_calls"]).iter().all(Value::is_object)
            && is_text(&choice["text"])
            && is_text(&choice["finish_reason"])
    };
    is_list(&reply["choices"]) && items(&reply["choices"]).iter().all(is_choice)
}

fn has_token(choice: &Value) -> bool {
    let message = message(choice);
    let texts = [text(&message["content"]), text(&choice["text"]), reasoning(message)];
    texts.iter().any(|text| !text.is_empty()) || !items(&message["tool_calls"]).is_empty()
}

pub fn add_event(mut event: Value, stream: &mut Stream) {
    if !has_shape(&event) {
        return stream.note_defect(WRONG_SHAPE, event.to_string().as_bytes());
    }
    let choices = event.get_mut("choices").and_then(Value::as_array_mut);
    for choice in choices.into_iter().flatten() {
        if let Some(parts) = choice.pointer_mut("/delta/content").filter(|it| it.is_array()) {
            *parts = content_text(parts).into();
        }
    }
    stream.is_opened = true;
    stream.note_id(&event["id"], &event);
    for (position, choice) in (0..).zip(items(&event["choices"])) {
        let index = choice["index"].as_u64().unwrap_or(position);
        let finishes = !text(&choice["finish_reason"]).is_empty();
        if stream.ended.contains(&index) && has_token(choice) {
            stream.note_disorder("a token after its choice's finish reason", &event);
        }
        // Some servers say the reason again beside the usage.
        if finishes && !stream.ended.insert(index) && event["usage"].is_null() {
            stream.note_disorder("a second finish reason", &event);
        }
    }
    stream.pieces += u64::from(items(&event["choices"]).iter().any(has_token));
    merge::into(&mut stream.whole, event);
}

pub fn only_text(event: &Value) -> Option<&str> {
    let [Value::Object(choice)] = items(&event["choices"]) else { return None };
    let delta = choice.get("delta").and_then(Value::as_object);
    let fields = choice.iter().chain(delta.into_iter().flatten());
    let mut said = fields.filter(|(key, value)| {
        !value.is_null() && !["index", "delta", "role"].contains(&key.as_str())
    });
    let (key, text) = said.next().filter(|_| said.next().is_none())?;
    let is_text = ["content", "text", "reasoning_content", "reasoning"].contains(&key.as_str());
    text.as_str().filter(|text| is_text && !text.is_empty() && has_token(&event["choices"][0]))
}

pub fn end_stream(stream: &mut Stream) -> Option<&'static str> {
    let whole = &mut stream.whole;
    if whole["object"] == "chat.completion.chunk" {
        whole["object"] = "chat.completion".into();
    }
    if let Some(choices) = whole.get_mut("choices").and_then(Value::as_array_mut) {
        choices.sort_by_key(|choice| choice["index"].as_u64());
        choices.iter_mut().for_each(rename_delta);
    }
    let choices = items(&whole["choices"]);
    if choices.is_empty() || choices.iter().any(|choice| choice["finish_reason"].is_null()) {
        return Some("before a finish reason");
    }
    (!stream.saw_done).then_some(WITHOUT_DONE)
}

fn rename_delta(choice: &mut Value) {
    let Some(choice) = choice.as_object_mut() else { return };
    let Some(mut message) = choice.shift_remove("delta") else { return };
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
    for call in calls.into_iter().flatten().filter_map(Value::as_object_mut) {
        call.shift_remove("index");
    }
    choice.insert("message".into(), message);
}

pub fn usage(usage: &Value) -> Option<Usage> {
    Usage::of([
        &usage["prompt_tokens"],
        &usage["completion_tokens"],
        &usage["total_tokens"],
        &usage["prompt_tokens_details"]["cached_tokens"],
    ])
}

pub fn read_reply(whole: &Value, reply: &mut Reply) -> Result<(), &'static str> {
    if whole.is_array() || !has_shape(whole) {
        return Err(WRONG_SHAPE);
    }
    reply.usage = usage(&whole["usage"]);
    reply.choices = (0..).zip(items(&whole["choices"])).map(choice).collect();
    reply.choices.sort_by_key(|choice| choice.index);
    if reply.choices.is_empty() { Err(NO_COMPLETION) } else { Ok(()) }
}

fn choice((position, choice): (u64, &Value)) -> Choice {
    let message = message(choice);
    let legacy_call = message.get("function_call").filter(|call| call.is_object());
    let calls = items(&message["tool_calls"]).iter().chain(legacy_call);
    Choice {
        index: choice["index"].as_u64().unwrap_or(position),
        text: content_text(&message["content"]) + text(&choice["text"]),
        reasoning: reasoning(message).to_owned(),
        calls: calls.map(tool_call).collect(),
        finish: choice["finish_reason"].as_str().map(str::to_owned),
        stop_string: None,
        logprobs: logprobs::read(&choice["logprobs"]),
    }
}

/// Also reads the calls of other families, which differ only in where the function stands.
pub fn tool_call(call: &Value) -> ToolCall {
    let function = call.get("function").or(call.get("custom")).unwrap_or(call);
    let arguments = match &function["arguments"] {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        object => object.to_string(),
    };
    let id = call.get("call_id").unwrap_or(&call["id"]);
    ToolCall { id: text(id).to_owned(), name: text(&function["name"]).to_owned(), arguments }
}
