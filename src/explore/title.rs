//! A finding in plain words: what was asked, and what came.

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::judge::oracle::{Failure, Kind};
use reprolab_core::scenario::built_in::{STARTS, SURVIVES};
use reprolab_core::util::text::{clip, plural};
use serde_json::Value;

use super::case::{Ask, Case, Setup, Twin};
use super::signature::{SEVERAL_PARTS, Seen, compares_parts, error_class, family, schemas_of};

/// They only steer the model to where the fault shows.
const UNREMARKABLE: [&str; 13] = [
    "messages", "prompt", "input", "temperature", "seed", "stream", "response_format", "tools",
    "id_slot", "parallel_tool_calls", "ignore_eos", "grammar", "structured_outputs",
];

/// `model` is given if the plainest one doesn't show it.
pub fn title(setup: &Setup, model: Option<&str>, case: &Case, seen: &Seen) -> String {
    let count = case.asks().count();
    let ask = case.asks().nth(seen.ask.unwrap_or(count.saturating_sub(1)));
    let is_of_structure = family(seen, ask).is_some();
    let mut text = ask.map_or("Starting the server".into(), |ask| asked(ask, is_of_structure));
    if count > 1 {
        let place = if case.is_concurrent() { "beside" } else { "after" };
        let is_repeat =
            case.asks().all(|it| Some(it.get("prompt")) == ask.map(|ask| ask.get("prompt")));
        text += &match count - 1 {
            1 if is_repeat => format!(", {place} one with the same prompt,"),
            others => format!(", {place} {},", plural(others, "other request")),
        };
    }
    let flags = setup
        .flags
        .concat()
        .join(" ")
        .replace("{{ model }}", "MODEL")
        .replace("{{ state }}", "DIR");
    let under: Vec<&str> = [&*flags].into_iter().chain(model).filter(|it| !it.is_empty()).collect();
    let under =
        if under.is_empty() { String::new() } else { format!(" (with {})", under.join(", ")) };
    format!("{text} {}{under}", came(seen, ask))
}

fn asked(ask: &Ask, is_of_structure: bool) -> String {
    let mut parts = Vec::new();
    let body = Value::from(ask.body.clone());
    let tools = ask.get("tools").as_array().map_or(0, Vec::len);
    parts.extend((tools > 0).then(|| plural(tools, "tool")));
    let format = ask.get("response_format");
    parts.extend((format["type"] == "json_object").then(|| "JSON mode".into()));
    parts.extend(format.get("schema").map(|_| "`response_format.schema`".into()));
    for schema in
        schemas_of(ask).iter().filter(|_| is_of_structure).filter_map(|place| body.pointer(place))
    {
        let properties = schema["properties"].as_object().filter(|it| it.len() == 1);
        // A list only repeats its item.
        let only = properties.and_then(|it| it.values().next());
        let only = only.map(|it| it.get("items").unwrap_or(it));
        if tools == 0 || only.is_some() {
            parts.push(match only {
                Some(property) => {
                    format!("a property of schema {}", clip(&property.to_string(), 60))
                }
                None => format!("the schema {}", clip(&schema.to_string(), 60)),
            });
        }
    }
    parts.dedup();
    let is_constrained = !is_of_structure && format["type"] == "json_schema";
    parts.extend(is_constrained.then(|| "a schema".into()));
    parts.extend(ask.get("tool_choice").is_object().then(|| "a named `tool_choice`".into()));
    let is_seeded = ask.get("seed").is_u64() && ask.body.len() <= 4;
    parts.extend(is_seeded.then(|| "a seed".into()));
    let has_no_alternatives = *ask.get("logprobs") == true && ask.get("top_logprobs").is_null();
    parts.extend(has_no_alternatives.then(|| "logprobs and no alternatives".into()));
    for key in ["prompt", "input"] {
        match ask.get(key) {
            Value::Array(all) => parts.push(plural(all.len(), key)),
            Value::String(text) if text.len() > 200 => parts
                .push(format!("a prompt of {}", plural(text.split_whitespace().count(), "word"))),
            _ => {}
        }
    }
    if let Some(last) = ask.get("messages").as_array().and_then(|all| all.last()) {
        parts.extend((last["role"] == "assistant").then(|| "a begun reply".into()));
        parts.extend((last["content"] == "").then(|| "an empty message".into()));
    }
    parts.extend(compares_parts(ask).then(|| SEVERAL_PARTS.into()));
    let is_remarkable = |(key, value): &(&String, &Value)| match key.as_str() {
        "max_tokens" => **value == 0,
        "logprobs" => !has_no_alternatives,
        "tool_choice" => value.is_string(),
        "top_logprobs" => **value == 0,
        "logit_bias" => value.to_string().contains(":100"),
        key => !UNREMARKABLE.contains(&key),
    };
    let said = ask.body.iter().filter(is_remarkable);
    parts.extend(said.map(|(key, value)| format!("{key} {}", clip(&value.to_string(), 40))));
    let streamed = if *ask.get("stream") == true { "streamed " } else { "" };
    let route = if ask.path == CHAT_PATH { "chat" } else { &ask.path };
    let with = if parts.is_empty() { "" } else { " with " };
    format!("A {streamed}{route} request{with}{}", parts.join(", "))
}

fn came(seen: &Seen, ask: Option<&Ask>) -> String {
    let evidence = seen.failure.evidence.lines().next().unwrap_or_default();
    let Some(signature) = &seen.failure.signature else { return format!("fails: {evidence}") };
    let twin = ask.and_then(|ask| ask.twin.as_ref()).filter(|twin| twin.check() == seen.check);
    match (twin, signature.kind) {
        _ if [SURVIVES, STARTS].contains(&&*seen.check) => {
            let stack = seen.failure.stack.as_ref();
            let top = stack.and_then(|it| Some(format!(" in {}", it.top(1).first()?)));
            let what = match ask {
                None => "crashes it",
                Some(_) if evidence.starts_with("its process") => "kills a process of the server",
                Some(_) => "kills the server",
            };
            format!(
                "{what}: {}{}",
                exception(&seen.failure).unwrap_or(evidence.trim_start_matches("killed by ")),
                top.unwrap_or_default()
            )
        }
        (Some(twin), _) => {
            let other = match twin {
                Twin::Whole => "without the stream",
                Twin::Again => "when it is sent again with its seed",
                Twin::Unset(_) => "with those defaults left out",
                Twin::Chat => "on the chat route",
                Twin::Single => "for its last input alone",
                Twin::Fresh => "with no cache",
                Twin::Alone => "on an idle server",
            };
            let what = if signature.detail == "finish reason" { "finish reason" } else { "reply" };
            format!("gets another {what} than {other}")
        }
        (None, Kind::HttpStatus | Kind::ErrorInReply) => {
            format!("gets the server error \"{}\"", error_class(evidence))
        }
        (None, Kind::Schema) if signature.detail == "json" => "gets text that is not JSON".into(),
        (None, Kind::Schema) if signature.detail == "beginning" => {
            "gets JSON that breaks it".into()
        }
        (None, Kind::Schema) => format!("gets JSON that breaks `{}`", signature.detail),
        (None, Kind::Timeout | Kind::Stall) => "gets no reply in time".into(),
        (None, Kind::FatalLine) => format!("makes the server log: {}", clip(evidence, 100)),
        (None, _) => format!("gets a wrong reply: {}", clip(evidence, 100)),
    }
}

/// The kind of exception or sanitizer report that ended an engine. Its exit status then says little.
pub fn exception(failure: &Failure) -> Option<&str> {
    let stack = failure.stack.as_ref().filter(|stack| stack.report.is_some())?;
    stack.cause.as_ref()?.split(": ").next()
}
