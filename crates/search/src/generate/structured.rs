//! Requests for JSON that follows a schema, and for tool calls.

use reprolab_core::dialect::translate::{MESSAGES_PATH, RESPONSES_PATH};
use reprolab_core::dialect::{self, CHAT_PATH};
use serde_json::{Map, Value, json};

use super::material::TOOL_NAMES;
use super::plain::streamed;
use super::{Generator, schemas};
use crate::case::Case;

const TOOL_OPENERS: [&str; 2] = ["<tool_call>\n{\"name\": \"", "<tool_call>"];

fn new_schema(generator: &mut Generator, referred: f64) -> Value {
    let unsupported = &generator.lab.unsupported_keywords;
    let is_supported = |leaf: &Value| {
        let kind = leaf["type"].as_str().unwrap_or_default();
        let mut keywords = leaf.as_object().into_iter().flat_map(Map::keys);
        !keywords
            .any(|it| unsupported.contains(it) || unsupported.contains(&format!("{kind}.{it}")))
    };
    schemas::schema(&mut generator.rng, referred, &is_supported)
}

/// Samples, so that it explores the grammar, and favours closing tokens, so that it ends soon.
fn steer(generator: &mut Generator, body: &mut Value, more: &[(&str, f64)]) {
    // A trained model closes by itself, and needs little help.
    let gain = if generator.capabilities.is_tiny { 1.0 } else { 0.25 };
    let closers = [("\"", 8.0), ("}", 6.0), ("]", 6.0), (",", 4.0)];
    let weights =
        closers.iter().map(|(text, weight)| (*text, weight * gain)).chain(more.iter().copied());
    let bias =
        |(text, weight): (&str, f64)| Some((generator.token(text)?.to_string(), weight.into()));
    let bias: Map<String, Value> = weights.filter_map(bias).collect();
    (body["temperature"], body["seed"]) = (1.into(), generator.rng.u32(..1000).into());
    if !bias.is_empty() {
        body["logit_bias"] = bias.into();
    }
}

pub fn response_format(schema: &Value) -> Value {
    dialect::of_path(CHAT_PATH).schema_field(schema).1
}

pub fn schema(generator: &mut Generator) -> Option<Case> {
    let schema = new_schema(generator, 0.15);
    let mut body = json!({"prompt": "Answer in JSON.", "temperature": 0});
    body["max_tokens"] = generator.pick(&[64, 64, 64, 64, 64, 3, 8]).into();
    body["response_format"] = match generator.rng.u32(0..16) {
        0 => json!({"type": "json_object"}),
        1 if !generator.lab.schema_forms.is_empty() => {
            let mut form = Value::from(generator.rng.choice(&generator.lab.schema_forms)?.clone());
            form["schema"] = schema;
            form
        }
        _ => response_format(&schema),
    };
    if generator.chance(0.9) {
        steer(generator, &mut body, &[]);
    }
    let request = generator.route(body)?;
    Some(Case::of(if generator.chance(0.15) { streamed(generator, request) } else { request }))
}

pub fn tools(generator: &mut Generator) -> Option<Case> {
    if generator.context() < 512 {
        return None;
    }
    let count = generator.pick(&[1, 2, 2]);
    let names = generator.rng.choose_multiple(TOOL_NAMES, count);
    // An application writes all its tools in one style.
    let (referred, is_strict) =
        generator.pick(&[(0.0, false), (0.0, true), (1.0, false), (1.0, true)]);
    let tool = |generator: &mut Generator, name: &str| {
        let mut function = json!({"name": name});
        if generator.chance(0.9) {
            function["description"] = "Does that.".into();
        }
        if generator.chance(0.95) {
            function["parameters"] = new_schema(generator, referred);
            // Some engines hold a call to its schema only then.
            if is_strict {
                function["strict"] = true.into();
            }
        }
        json!({"type": "function", "function": function})
    };
    let mut body = generator.chat();
    body["max_tokens"] = generator.pick(&[80, 80, 80, 80, 80, 2, 12]).into();
    body["tools"] = names.iter().map(|name| tool(generator, name)).collect();
    let named = json!({"type": "function", "function": {"name": names[0]}});
    body["tool_choice"] =
        generator.any(json!(["required", "required", "required", "auto", "auto", "none", named]));
    if generator.chance(0.1) {
        return generator.route_among(&[MESSAGES_PATH, RESPONSES_PATH], body).map(Case::of);
    }
    if generator.chance(0.8) {
        body["parallel_tool_calls"] = generator.chance(0.15).into();
    }
    if generator.chance(0.25) {
        let history = history(generator, names[0]);
        body["messages"].as_array_mut()?.extend(history);
    }
    // Random weights never think of calling a tool.
    let opener = TOOL_OPENERS.into_iter().find(|text| generator.token(text).is_some());
    let opens = generator.capabilities.is_tiny
        && (body["tool_choice"] == "required" || generator.chance(0.6));
    if generator.capabilities.is_tiny && !opens {
        body["max_tokens"] = 24.into();
    }
    let more = [opener.filter(|_| opens).map(|text| (text, 18.0)), Some(("<|im_end|>", 4.0))];
    steer(generator, &mut body, &more.into_iter().flatten().collect::<Vec<_>>());
    let request = generator.route_among(&[CHAT_PATH], body)?;
    Some(Case::of(if generator.chance(0.25) { streamed(generator, request) } else { request }))
}

/// Earlier calls, and their results.
fn history(generator: &mut Generator, name: &str) -> Vec<Value> {
    let ids = &["call00001", "call00002"][..generator.pick(&[1, 1, 2])];
    let arguments = generator.pick(&["{}", r#"{"text": "naïve"}"#]);
    let call = |id| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    let content = generator.any(json!([null, "", "One moment."]));
    let calls = json!({"role": "assistant", "content": content, "tool_calls": Vec::from_iter(ids.iter().map(call))});
    let result = |id| {
        let content =
            generator.any(json!(["7", "", "{\"ok\": true}", [{"type": "text", "text": "done"}]]));
        json!({"role": "tool", "tool_call_id": id, "content": content})
    };
    [calls].into_iter().chain(ids.iter().map(result)).collect()
}
