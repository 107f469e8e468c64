//! Simpler cases to try in place of one that fails, the boldest first.

use reprolab_core::dialect::translate::{COMPLETIONS_PATH, GENERATING};
use reprolab_core::dialect::{self, CHAT_PATH};
use serde_json::{Value, json};

use super::case::{Ask, Case, Twin};
use super::generate::schemas;
use super::signature::schemas_of;

/// Without these a request would be unbounded, unrepeatable or ill-formed.
const NEEDED: [&str; 10] = [
    "messages", "prompt", "input", "query", "documents", "filename", "max_tokens",
    "max_completion_tokens", "temperature", "seed",
];
/// Each goes with those that mean nothing without it.
const GROUPS: [&[&str]; 3] = [
    &["stream", "stream_options"],
    &["logprobs", "top_logprobs"],
    &["tools", "tool_choice", "parallel_tool_calls"],
];

/// `failing` is the request that the failure is about, if it is about one.
pub fn of_case(case: &Case, failing: Option<usize>, routes: &[String]) -> Vec<Case> {
    let (mut all, count) = (Vec::new(), case.asks().count());
    if count > 1 {
        let alone = case.asks().nth(failing.unwrap_or(count - 1)).cloned();
        all.extend(alone.map(|ask| Case::of(Ask { after_ms: 0, ..ask })));
        let mut span = case.steps.len() / 2;
        while span > 1 {
            for start in (0..case.steps.len()).step_by(span) {
                let rest = case.steps.get(start + span..).unwrap_or_default();
                all.push(Case { steps: [&case.steps[..start], rest].concat() });
            }
            span /= 2;
        }
        if case.is_concurrent() {
            all.push(Case::in_turn(case.asks().map(|ask| Ask { after_ms: 0, ..ask.clone() })));
        }
        let each = |change: &dyn Fn(&Ask) -> Ask| Case {
            steps: case.steps.iter().map(|step| step.iter().map(change).collect()).collect(),
        };
        // Requests that met only by the luck of their delays meet every time without them.
        all.push(each(&|ask| Ask { after_ms: 0, ..ask.clone() }));
        all.push(each(&|ask| Ask { twin: None, ..ask.clone() }));
        all.extend((0..count).map(|index| case.replacing(index, None)));
        all.push(each(&|ask| Ask { twin: None, ..without(ask, &optional_keys(ask)) }));
    }
    for (index, ask) in case.asks().enumerate() {
        let simpler = of_request(ask, routes).into_iter().filter(is_well_formed);
        all.extend(simpler.map(|simpler| case.replacing(index, Some(simpler))));
    }
    all.retain(|simpler| simpler != case);
    all
}

fn is_well_formed(ask: &Ask) -> bool {
    let mut tools = ask.get("tools").as_array().into_iter().flatten();
    let named = &ask.get("tool_choice")["function"]["name"];
    let twin_differs = match &ask.twin {
        Some(Twin::Whole | Twin::Unset(_) | Twin::Single) => {
            ask.other().is_some_and(|it| it.body != ask.body)
        }
        // A bare prompt gets no chat template, so it is another question.
        Some(Twin::Chat) => ![CHAT_PATH, COMPLETIONS_PATH].contains(&&*ask.path),
        _ => true,
    };
    twin_differs
        && ask.can_be_sent()
        && (named.is_null() || tools.any(|it| it["function"]["name"] == *named))
}

fn with(ask: &Ask, key: &str, value: impl Into<Value>) -> Ask {
    let mut ask = ask.clone();
    ask.set(key, value);
    ask
}

fn of_request(ask: &Ask, routes: &[String]) -> Vec<Ask> {
    let mut all = vec![Ask { twin: None, ..ask.clone() }];
    all.extend(ask.other().map(|other| Ask { after_ms: ask.after_ms, ..other }));
    all.push(Ask { hang_up_ms: None, ..ask.clone() });
    // The most common route that shows it names the finding.
    let rank = GENERATING.iter().position(|path| *path == ask.path).unwrap_or(0);
    let commoner =
        GENERATING[..rank].iter().filter(|path| [CHAT_PATH, COMPLETIONS_PATH].contains(path));
    let answered = commoner.filter(|path| routes.iter().any(|it| it == *path));
    all.extend(answered.map(|path| Ask { path: (*path).into(), ..ask.clone() }));
    all.extend(of_tools(ask));

    let optional = optional_keys(ask);
    if optional.len() > 3 {
        all.extend(optional.chunks(optional.len().div_ceil(2)).map(|half| without(ask, half)));
    }
    all.extend(optional.iter().map(|key| without(ask, &[key])));
    if ask.body.contains_key("temperature") {
        all.push(with(&ask.without(&["seed"]), "temperature", 0));
    }
    all.extend(of_texts(ask));
    all.extend(of_numbers(ask));
    for place in schemas_of(ask) {
        let body = Value::from(ask.body.clone());
        for schema in body.pointer(&place).map(of_schema).unwrap_or_default() {
            let mut body = body.clone();
            body.pointer_mut(&place).into_iter().for_each(|old| *old = schema.clone());
            all.push(Ask { body: Ask::new("", body).body, ..ask.clone() });
        }
    }
    all
}

fn optional_keys(ask: &Ask) -> Vec<&str> {
    ask.body.keys().map(String::as_str).filter(|it| !NEEDED.contains(it)).collect()
}

fn without(ask: &Ask, keys: &[&str]) -> Ask {
    let groups = GROUPS.iter().filter(|group| keys.contains(&group[0]));
    ask.without(&[keys, &groups.copied().collect::<Vec<_>>().concat()].concat())
}

/// A fault of a schema is one finding, whether a tool or a reply has that schema.
fn of_tools(ask: &Ask) -> Vec<Ask> {
    let as_reply = |schema: &Value| {
        with(
            &without(ask, &["tools"]),
            "response_format",
            dialect::of_path(CHAT_PATH).schema_field(schema).1,
        )
    };
    let tools = ask.get("tools").as_array().into_iter().flatten();
    let schemas = tools.filter_map(|tool| tool["function"].get("parameters"));
    schemas.chain(ask.get("response_format").get("schema")).map(as_reply).collect()
}

fn of_texts(ask: &Ask) -> Vec<Ask> {
    let mut all = Vec::new();
    if let Some(messages) = ask.get("messages").as_array() {
        let hi = json!({"role": "user", "content": "Hi"});
        all.push(with(ask, "messages", json!([hi])));
        // What follows the last user's turn stays: a begun reply, or calls with their results.
        if let Some(last) = messages.iter().rposition(|it| it["role"] == "user") {
            all.push(with(ask, "messages", [&[hi], &messages[last + 1..]].concat()));
        }
    }
    if let Some(prompt) = ask.get("prompt").as_str() {
        let words: Vec<&str> = prompt.split(' ').skip(1).collect();
        all.push(with(ask, "prompt", "Hi"));
        if prompt.starts_with(' ') && words.len() > 4 {
            all.push(with(ask, "prompt", format!(" {}", words[..words.len() / 2].join(" "))));
        }
    }
    for key in ["prompt", "input", "documents", "stop", "tools"] {
        let items = ask.get(key).as_array().filter(|items| items.len() > 1);
        for (index, items) in
            items.iter().flat_map(|items| (0..items.len()).map(move |at| (at, items)))
        {
            all.push(with(ask, key, [&items[..index], &items[index + 1..]].concat()));
        }
    }
    if ask.get("stop").is_string() {
        all.push(with(ask, "stop", json!([ask.get("stop")])));
    }
    all
}

/// An edge value gives way to an ordinary one, so that it stays only if it matters.
fn of_numbers(ask: &Ask) -> Vec<Ask> {
    let mut all = Vec::new();
    if let Some(limit) = ask.body.get("max_completion_tokens").filter(|it| it.is_u64()) {
        all.push(with(&ask.without(&["max_completion_tokens"]), "max_tokens", limit.clone()));
    }
    if ask.get("max_tokens").as_u64().is_some_and(|limit| limit == 0 || limit > 8) {
        all.push(with(ask, "max_tokens", 4));
    }
    if *ask.get("logprobs") == true {
        all.push(with(ask, "top_logprobs", 2));
    }
    if ask.get("n").as_u64() > Some(2) {
        all.push(with(ask, "n", 2));
    }
    all
}

fn of_schema(root: &Value) -> Vec<Value> {
    let mut all = vec![json!({"type": "object"})];
    let mut replace = |pointer: &str, new: Value| {
        let mut schema = root.clone();
        schema.pointer_mut(pointer).into_iter().for_each(|old| *old = new.clone());
        all.push(without_unused_definitions(schema));
    };
    schemas::walk(root, "", &mut |pointer, keywords| {
        let node = root.pointer(pointer).unwrap_or_default();
        let named = node["properties"].as_object().into_iter().flatten();
        named.for_each(|(_, value)| {
            let mut one = schemas::with_one("a", value.clone());
            one.as_object_mut().into_iter().for_each(|it| {
                it.extend(node.get("$defs").map(|defs| ("$defs".into(), defs.clone())))
            });
            replace(pointer, one);
        });
        if pointer.is_empty() || *node == json!({"type": "boolean"}) {
            return;
        }
        let referred =
            node["$ref"].as_str().and_then(|it| root.pointer(it.trim_start_matches('#')));
        let inner = [&node["items"], &node["allOf"][0], &node["anyOf"][0], &node["oneOf"][0]];
        let is_flat = |target: &&Value| !target.to_string().contains("$ref");
        for child in referred.filter(is_flat).into_iter().chain(inner).filter(|it| it.is_object()) {
            replace(pointer, child.clone());
        }
        replace(pointer, json!({"type": "boolean"}));
        if *node != json!({"type": "null"}) {
            replace(pointer, json!({"type": "null"}));
        }
        let bounds = keywords.keys().filter(|it| {
            it.starts_with("min") || it.starts_with("max") || it.starts_with("exclusive")
        });
        for keyword in bounds {
            let mut fewer = keywords.clone();
            fewer.shift_remove(keyword);
            replace(pointer, fewer.into());
        }
    });
    all
}

fn without_unused_definitions(mut schema: Value) -> Value {
    let used = schema["properties"].to_string();
    if let Some(Value::Object(definitions)) = schema.get_mut("$defs") {
        definitions.retain(|name, _| used.contains(&format!("#/$defs/{name}\"")));
        if definitions.is_empty() {
            schema.as_object_mut().map(|schema| schema.shift_remove("$defs"));
        }
    }
    schema
}
