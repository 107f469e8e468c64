//! Says a chat request in another route's dialect, and asks a server what it has room for.
//!
//! Here a chat request may have a bare `prompt` in place of `messages`.

use serde_json::{Map, Value, json};

use super::{Api, CHAT_PATH, MODELS_PATH, content_text, items};

pub const COMPLETIONS_PATH: &str = "/v1/completions";
pub const NATIVE_PATH: &str = "/completion";
pub const MESSAGES_PATH: &str = "/v1/messages";
pub const RESPONSES_PATH: &str = "/v1/responses";
pub const OLLAMA_PATH: &str = "/api/chat";
pub const EMBEDDINGS_PATH: &str = "/v1/embeddings";
pub const RERANK_PATH: &str = "/v1/rerank";
/// llama.cpp's, for saving and restoring a slot's cache.
pub const SLOTS_PATH: &str = "/slots";

/// The routes that generate text, the most common first.
pub const GENERATING: [&str; 6] =
    [CHAT_PATH, COMPLETIONS_PATH, NATIVE_PATH, MESSAGES_PATH, RESPONSES_PATH, OLLAMA_PATH];
pub const STANDARD: [&str; 5] =
    [CHAT_PATH, COMPLETIONS_PATH, MESSAGES_PATH, RESPONSES_PATH, EMBEDDINGS_PATH];

type Body = Map<String, Value>;

/// None if the route can't say all that the request does. Other routes get the body as it is.
pub fn from_chat(path: &str, chat: &Body) -> Option<Body> {
    let mut body = chat.clone();
    match path {
        CHAT_PATH => as_messages(&mut body).map(|()| body),
        COMPLETIONS_PATH => completions(body),
        NATIVE_PATH => native(body),
        MESSAGES_PATH => as_messages(&mut body).and_then(|()| messages(body)),
        RESPONSES_PATH => as_messages(&mut body).and_then(|()| responses(body)),
        OLLAMA_PATH => as_messages(&mut body).and_then(|()| ollama(body)),
        _ => Some(body),
    }
}

fn as_messages(body: &mut Body) -> Option<()> {
    if let Some(prompt) = body.shift_remove("prompt") {
        let (key, messages) = super::user_message(prompt.as_str()?);
        body.shift_insert(0, key.into(), messages);
    }
    (!body.contains_key("echo")).then_some(())
}

fn rename(body: &mut Body, old: &str, new: &str) {
    if let Some(value) = body.shift_remove(old) {
        body.insert(new.into(), value);
    }
}

fn has_only(body: &Body, keys: &[&str]) -> Option<()> {
    let shared = ["messages", "max_tokens", "temperature", "top_p", "stream"];
    body.keys().all(|key| shared.contains(&&**key) || keys.contains(&&**key)).then_some(())
}

/// The schema of OpenAI's own form of `response_format`.
fn schema_in(format: &Value) -> Option<Value> {
    format["json_schema"].get("schema").cloned()
}

fn completions(mut body: Body) -> Option<Body> {
    let of_chat =
        ["tools", "tool_choice", "max_completion_tokens", "parallel_tool_calls", "response_format"];
    if of_chat.iter().any(|key| body.contains_key(*key)) {
        return None;
    }
    if let Some(messages) = body.shift_remove("messages") {
        let text: String = items(&messages).iter().map(|it| content_text(&it["content"])).collect();
        body.shift_insert(0, "prompt".into(), Some(text).filter(|text| !text.is_empty())?.into());
    }
    let count = body.shift_remove("top_logprobs").unwrap_or(json!(0));
    if body.shift_remove("logprobs") == Some(json!(true)) {
        body.insert("logprobs".into(), count.as_u64()?.min(5).into());
    }
    Some(body)
}

fn native(mut body: Body) -> Option<Body> {
    if let Some(format) = body.shift_remove("response_format") {
        body.insert("json_schema".into(), schema_in(&format)?);
    }
    let mut body = completions(body)?;
    rename(&mut body, "max_tokens", "n_predict");
    rename(&mut body, "logprobs", "n_probs");
    let is_plain = !["stream_options", "echo"].iter().any(|key| body.contains_key(*key));
    (is_plain && body.get("stop").is_none_or(Value::is_array)).then_some(body)
}

/// The system prompt, and the other messages, if all are plain text.
fn split_system(messages: Value) -> Option<(Option<String>, Vec<Value>)> {
    let (system, turns) = match items(&messages) {
        // Servers join parts each in their own way.
        [first, rest @ ..] if first["role"] == "system" && items(&first["content"]).len() < 2 => {
            (Some(content_text(&first["content"])), rest)
        }
        all => (None, all),
    };
    let is_plain = |turn: &Value| {
        (turn["role"] == "user" || turn["role"] == "assistant")
            && turn.as_object().is_some_and(|turn| turn.len() == 2)
            && !content_text(&turn["content"]).is_empty()
    };
    (!turns.is_empty() && turns.iter().all(is_plain)).then(|| (system, turns.to_vec()))
}

fn messages(mut body: Body) -> Option<Body> {
    has_only(&body, &["stop", "top_k", "tools", "tool_choice"])?;
    let (system, turns) = split_system(body.get_mut("messages")?.take())?;
    body["messages"] = turns.into();
    body.extend(system.map(|text| ("system".into(), text.into())));
    if let Some(stop) = body.shift_remove("stop") {
        body.insert("stop_sequences".into(), if stop.is_array() { stop } else { json!([stop]) });
    }
    for tool in body.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten() {
        *tool = tool["function"].take();
        let schema = tool.as_object_mut()?.shift_remove("parameters")?;
        tool["input_schema"] = schema;
    }
    if let Some(choice) = body.get_mut("tool_choice") {
        *choice = match choice.as_str() {
            Some("required") => json!({"type": "any"}),
            Some(word) => json!({"type": word}),
            None => json!({"type": "tool", "name": choice["function"]["name"]}),
        };
    }
    (body.get("max_tokens")?.as_u64() > Some(0)).then_some(body)
}

fn responses(mut body: Body) -> Option<Body> {
    has_only(&body, &["response_format", "tools", "tool_choice", "parallel_tool_calls"])?;
    let (system, mut turns) = split_system(body.shift_remove("messages")?)?;
    for turn in &mut turns {
        if turn["role"] == "assistant" {
            (items(&turn["content"]).len() < 2).then_some(())?;
            turn["content"] = content_text(&turn["content"]).into();
            turn["type"] = "message".into();
        }
        for part in turn["content"].as_array_mut().into_iter().flatten() {
            part["type"] = "input_text".into();
        }
    }
    body.shift_insert(0, "input".into(), turns.into());
    body.extend(system.map(|text| ("instructions".into(), text.into())));
    rename(&mut body, "max_tokens", "max_output_tokens");
    if let Some(format) = body.shift_remove("response_format") {
        let format = json!({"type": "json_schema", "name": "reply", "schema": schema_in(&format)?});
        body.insert("text".into(), json!({"format": format}));
    }
    for tool in body.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten() {
        *tool = tool["function"].take();
        tool["type"] = "function".into();
    }
    if let Some(choice) = body.get_mut("tool_choice").filter(|choice| choice.is_object()) {
        *choice = json!({"type": "function", "name": choice["function"]["name"]});
    }
    (body.get("max_output_tokens")?.as_u64() > Some(0)).then_some(body)
}

fn ollama(mut body: Body) -> Option<Body> {
    has_only(&body, &["stop", "seed", "top_k", "response_format", "tools"])?;
    let is_text = items(body.get("messages")?).iter().all(|turn| turn["content"].is_string());
    rename(&mut body, "max_tokens", "num_predict");
    let keys = ["num_predict", "temperature", "top_p", "top_k", "seed", "stop"];
    let options: Body = keys.iter().filter_map(|key| body.shift_remove_entry(*key)).collect();
    let is_list = options.get("stop").is_none_or(Value::is_array);
    body.insert("options".into(), options.into());
    if let Some(format) = body.shift_remove("response_format") {
        body.insert("format".into(), schema_in(&format)?);
    }
    body.entry("stream").or_insert(false.into());
    (is_text && is_list).then_some(body)
}

pub fn slot_action(action: &str) -> String {
    format!("{SLOTS_PATH}/0?action={action}")
}

/// The path and the body, in chat's words, of the smallest request to a route.
pub fn smallest_request(route: &str) -> (String, Value) {
    match route {
        SLOTS_PATH => (slot_action("erase"), json!({})),
        EMBEDDINGS_PATH => (route.into(), json!({"input": "Hi"})),
        RERANK_PATH => (route.into(), json!({"query": "Hi", "documents": ["Hello"]})),
        _ => (route.into(), json!({"prompt": route, "max_tokens": 1, "temperature": 0})),
    }
}

impl Api {
    /// Where a server says how many tokens a request has room for.
    pub fn context_path(self) -> &'static str {
        match self {
            Self::LlamaCpp => "/props",
            Self::Ollama => "/api/ps",
            Self::Vllm | Self::Openai => MODELS_PATH,
        }
    }
}

/// From the reply to `context_path`.
pub fn context_size(body: &[u8]) -> Option<u64> {
    let reply: Value = serde_json::from_slice(body).ok()?;
    let places = [
        &reply["default_generation_settings"]["n_ctx"],
        &reply["data"][0]["max_model_len"],
        &reply["models"][0]["context_length"],
    ];
    places.into_iter().find_map(Value::as_u64).filter(|size| *size > 0)
}

/// The words of an error reply or frame, wherever they stand in `text`.
pub fn error_message(text: &str) -> &str {
    let message = text.split_once("\"message\":").map_or(text, |(_, rest)| rest);
    message.trim_start().trim_start_matches('"')
}
