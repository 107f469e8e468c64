//! From a request as it is written to the bytes that are sent.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::bench::Bench;
use super::http::Outgoing;
use crate::dialect::Route;
use crate::scenario::step::CHAT_PATH;
use crate::scenario::{Env, Prompt, Request};

/// `request` has its templates filled. `seeded` is its text, if it has `{tokens: N}`.
pub fn compose(request: &Request, model: Option<&str>, seeded: Option<&str>) -> Result<Outgoing> {
    let path = request.path.as_deref().unwrap_or(CHAT_PATH);
    let body = match (&request.body_file, &request.body) {
        (Some(file), _) => {
            std::fs::read(&**file).with_context(|| format!("can't read {}", file.display()))?
        }
        (_, Some(Value::String(text))) => text.clone().into_bytes(),
        (_, Some(body)) if !body.is_object() => serde_json::to_vec(body)?,
        (_, own) => {
            let mut body = fields(request, Route::of(path), model, seeded);
            body.extend(
                own.iter()
                    .filter_map(Value::as_object)
                    .flatten()
                    .map(|(key, value)| (key.clone(), value.clone())),
            );
            if body.is_empty() && own.is_none() { Vec::new() } else { serde_json::to_vec(&body)? }
        }
    };
    let usual = if body.is_empty() && request.body_file.is_none() { "GET" } else { "POST" };
    let method = request.method.as_deref().unwrap_or(usual).to_uppercase();
    Ok(Outgoing { method, path: path.into(), headers: request.headers.clone(), body: body.into() })
}

fn fields(
    request: &Request,
    route: Route,
    model: Option<&str>,
    seeded: Option<&str>,
) -> Map<String, Value> {
    let mut body = Map::new();
    let mut set = |key: &str, value: Value| drop(body.insert(key.into(), value));
    if !request.is_raw() {
        model.into_iter().for_each(|model| set("model", model.into()));
        set("temperature", 0.into());
    }
    match (
        if let Some(Prompt::Text(text)) = &request.prompt { Some(text.as_str()) } else { seeded },
        route,
    ) {
        (Some(text), Route::Chat) => set("messages", json!([{"role": "user", "content": text}])),
        (Some(text), Route::Embeddings) => set("input", text.into()),
        (Some(text), _) => set("prompt", text.into()),
        (None, _) => request.messages.iter().for_each(|messages| set("messages", json!(messages))),
    }
    match (&request.schema, route) {
        (Some(schema), Route::Native) => set("json_schema", schema.clone()),
        (Some(schema), _) => set(
            "response_format",
            json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}),
        ),
        (None, _) => {}
    }
    request.stream.into_iter().for_each(|stream| set("stream", stream.into()));
    body
}

/// The key that the scenario's requests carry, for the tool's own calls to the same server.
pub fn credentials(bench: &Bench) -> Env {
    let headers = bench.site.plan.requests().flat_map(|(_, request)| &request.headers);
    let mut keys = headers
        .filter(|(name, _)| ["authorization", "x-api-key"].contains(&name.to_lowercase().as_str()));
    keys.next()
        .map(|(name, value)| (name.clone(), bench.secret_values.fill(value)))
        .into_iter()
        .collect()
}
