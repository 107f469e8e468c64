//! The calls of openai, anthropic, ollama, requests, httpx and urllib, as the HTTP requests that they make.

use reprolab_core::error::InputError;
use serde_json::{Map, Value, json};
use tree_sitter::Node;

use super::flow::is_left_running;
use super::values::{FILE, unknown};
use super::{Arguments, Script, line_of};
use crate::replies;
use crate::request::{Body, Field, Loop, Request};
use crate::shell::UNREAD;

/// The key of a value that stands for a client. Beside it are the arguments that it was made with.
const CLIENT: &str = "{{ unread }} client";
/// The ends of the SDKs' calls, each with its route.
const ROUTES: [(&str, &str); 11] = [
    ("chat.completions", "/chat/completions"),
    ("ChatCompletion", "/chat/completions"),
    ("completions", "/completions"),
    ("Completion", "/completions"),
    ("embeddings", "/embeddings"),
    ("Embedding", "/embeddings"),
    ("responses", "/responses"),
    ("audio.transcriptions", "/audio/transcriptions"),
    ("audio.translations", "/audio/translations"),
    ("messages", "/v1/messages"),
    ("models", "/models"),
];
/// Each is named like its route, and takes the model and then this.
const OLLAMA_CALLS: [(&str, &str); 4] =
    [("chat", "messages"), ("generate", "prompt"), ("embed", "input"), ("embeddings", "prompt")];

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn pairs(value: Option<&Value>) -> Vec<(String, String)> {
    match value {
        Some(Value::Object(fields)) => {
            fields.iter().map(|(name, it)| (name.clone(), text(it))).collect()
        }
        None | Some(Value::Null) => Vec::new(),
        Some(_) => vec![("Unknown".into(), UNREAD.into())],
    }
}

fn with_query(url: String, query: Option<&Value>) -> String {
    let all: Vec<_> = pairs(query).iter().map(|(name, value)| format!("{name}={value}")).collect();
    if all.is_empty() { url } else { format!("{url}?{}", all.join("&")) }
}

fn form(fields: Map<String, Value>) -> Body {
    let field = |value: Value| {
        // As in `("a.wav", open("a.wav", "rb"), "audio/wav")`.
        let media_type = value[2].as_str().map(str::to_owned);
        let file = value[FILE].as_str().or(value[1][FILE].as_str());
        file.map_or_else(
            || Field::Text(text(&value)),
            |name| Field::File { name: name.into(), media_type, content: None },
        )
    };
    Body::Form(fields.into_iter().map(|(name, value)| (name, field(value))).collect())
}

impl<'a> Script<'a> {
    /// The client that a dotted name starts with.
    pub(super) fn client_of(&self, name: &str) -> Option<&Value> {
        let mut owners = name.match_indices('.').filter_map(|(at, _)| self.names.get(&name[..at]));
        owners.find(|value| value.get(CLIENT).is_some())
    }

    /// None if the call is none of a client's.
    pub(super) fn call_client(
        &mut self,
        call: Node,
        name: &str,
        given: &Arguments,
    ) -> Option<Value> {
        let (owner, method) = name.rsplit_once('.').unwrap_or(("", name));
        let is_http = ["requests", "httpx", "aiohttp"].contains(&owner);
        let is_ollama =
            owner == "ollama" || (owner.is_empty() && self.source.contains("from ollama import"));
        let kind = match method.trim_start_matches("Async") {
            "Client" if is_ollama => Some("ollama"),
            "OpenAI" | "Anthropic" => Some("sdk"),
            "Request" if self.source.contains("urllib") => {
                let positional = ["url", "data", "headers"]
                    .map(String::from)
                    .into_iter()
                    .zip(given.positional.clone());
                return Some(positional.chain(given.named.clone()).collect());
            }
            "Client" if owner == "openai" || owner == "anthropic" => Some("sdk"),
            "Client" | "Session" | "ClientSession" if is_http || owner.is_empty() => Some("http"),
            _ => None,
        };
        if let Some(kind) = kind {
            return Some(
                given.named.clone().into_iter().chain([(CLIENT.into(), kind.into())]).collect(),
            );
        }
        let client = self.client_of(name).cloned().unwrap_or_default();
        let route = ROUTES.iter().find(|(end, _)| owner.ends_with(&format!(".{end}")));
        let sends = method == "post"
            || ((is_http || client[CLIENT] == "http")
                && ["get", "put", "delete", "patch", "request", "stream"].contains(&method));
        let of_ollama = OLLAMA_CALLS.iter().find(|(call, _)| *call == method);
        let of_ollama = of_ollama.filter(|_| is_ollama || client[CLIENT] == "ollama");
        let request = match (route, of_ollama) {
            (_, Some((call, input))) => ollama_request(call, input, given),
            (Some((_, route)), _)
                if ["create", "acreate", "stream", "list", "parse"].contains(&method) =>
            {
                self.of_sdk(&client, route, method, given)
            }
            _ if method == "urlopen" => of_urllib(given),
            _ if sends => of_http(&client, method, given),
            _ if given
                .named
                .keys()
                .any(|it| it.ends_with("base_url") || it.ends_with("api_base")) =>
            {
                let error = InputError::new("the requests of this library are not read");
                let hint = "`reprolab record` writes down what any client sends";
                self.problems.push((line_of(call), error.hint(hint)));
                return Some(unknown());
            }
            _ => return None,
        };
        let line = line_of(call);
        if given.has_unknown || call.has_error() {
            self.problems.push((
                line,
                InputError::new("the arguments of this call can't be read").hint("write them out"),
            ));
            return Some(unknown());
        }
        self.sent += 1;
        let in_loop = self.loop_line.map(|line| Loop { line, is_concurrent: false });
        let request = Request { line, in_loop, id: Some(self.sent), ..request };
        let once = "this request is in a branch or a callback, and was written once";
        self.notes.extend(
            (self.is_uncertain && in_loop.is_none()).then(|| format!("line {line}: {once}")),
        );
        let is_argument = call.parent().is_some_and(|it| {
            ["argument_list", "list", "list_comprehension", "generator_expression"]
                .contains(&it.kind())
        });
        let send = |script: &mut Self| {
            script.schedule.send(request);
            if method == "list" { unknown() } else { replies::whole(script.sent) }
        };
        let is_task =
            is_argument && self.source.contains("asyncio") && is_left_running(call, self.source);
        Some(if is_task { self.as_task(send) } else { send(self) })
    }

    fn of_sdk(&self, client: &Value, route: &str, method: &str, given: &Arguments) -> Request {
        let is_anthropic = route.starts_with("/v1/");
        let setting = |names: &[&str]| {
            names.iter().find_map(|name| {
                client.get(name).or(self.names.get(&*format!("openai.{name}")))?.as_str()
            })
        };
        // An address that is not known has the path that these servers use.
        let base = setting(&["base_url", "api_base"])
            .filter(|it| it.rsplit("}}").next().is_some_and(|end| end.contains('/')));
        let base = base.unwrap_or(if is_anthropic { "" } else { "/v1" }).trim_end_matches('/');
        let mut body = given.named.clone();
        let mut headers = [
            pairs(client.get("default_headers")),
            pairs(body.shift_remove("extra_headers").as_ref()),
        ]
        .concat();
        let key = setting(&["api_key"]).filter(|key| !key.contains(UNREAD));
        headers.extend(key.map(|key| {
            if is_anthropic {
                ("x-api-key".into(), key.into())
            } else {
                ("Authorization".into(), format!("Bearer {key}"))
            }
        }));
        headers.extend(is_anthropic.then(|| ("anthropic-version".into(), "2023-06-01".into())));
        let url = with_query(format!("{base}{route}"), body.shift_remove("extra_query").as_ref());
        body.shift_remove("timeout");
        match body.shift_remove("extra_body") {
            Some(Value::Object(extra)) => body.extend(extra),
            None | Some(Value::Null) => {}
            Some(other) => drop(body.insert("extra_body".into(), other)),
        }
        if method == "stream" {
            body.insert("stream".into(), true.into());
        }
        // The library asks for this by itself.
        if route == "/embeddings" {
            body.entry("encoding_format").or_insert("base64".into());
        }
        let body = match method {
            "list" => None,
            _ if route.starts_with("/audio") => Some(form(body)),
            _ => Some(Body::Text(json!(body).to_string())),
        };
        Request { url, headers, body, ..Request::default() }
    }
}

fn ollama_request(call: &str, input: &str, given: &Arguments) -> Request {
    let positional = ["model", input].map(String::from).into_iter().zip(given.positional.clone());
    let mut body: Map<_, _> = positional.chain(given.named.clone()).collect();
    // The library asks for a whole reply, where the server would stream.
    if !call.starts_with("embed") {
        body.entry("stream").or_insert(false.into());
    }
    let body = Some(Body::Text(json!(body).to_string()));
    Request { url: format!("/api/{call}"), body, ..Request::default() }
}

fn of_urllib(given: &Arguments) -> Request {
    let mut named = match given.positional.first() {
        Some(Value::Object(request)) => request.clone(),
        url => Map::from_iter(url.map(|url| ("url".into(), url.clone()))),
    };
    named.extend(given.positional.get(1).map(|data| ("data".into(), data.clone())));
    named.extend(given.named.clone());
    let usual = if named.get("data").is_some_and(|it| !it.is_null()) { "POST" } else { "GET" };
    let method = named.get("method").filter(|it| !it.is_null()).map_or(usual.into(), text);
    of_http(&Value::Null, &method, &Arguments { named, ..Arguments::default() })
}

fn of_http(client: &Value, method: &str, given: &Arguments) -> Request {
    let (mut positional, named) = (given.positional.iter(), &given.named);
    let mut next = |name: &str| named.get(name).or_else(|| positional.next());
    let method = if ["request", "stream"].contains(&method) {
        next("method").map_or(UNREAD.into(), text)
    } else {
        method.into()
    };
    let url = next("url").map_or(UNREAD.into(), text);
    let base = client["base_url"]
        .as_str()
        .filter(|_| !url.contains("://"))
        .map(|it| it.trim_end_matches('/'));
    let url = base.map_or(url.clone(), |base| format!("{base}/{}", url.trim_start_matches('/')));
    let data = named.get("content").or(next("data")).filter(|it| !it.is_null());
    let body = match (named.get("files"), data, named.get("json")) {
        (Some(Value::Object(files)), data, _) => Some(form(
            data.and_then(Value::as_object)
                .into_iter()
                .flatten()
                .chain(files)
                .map(|(name, it)| (name.clone(), it.clone()))
                .collect(),
        )),
        (None, Some(Value::String(text)), _) => Some(Body::Text(text.clone())),
        (None, None, json) => json.map(|json| Body::Text(json.to_string())),
        // A map in `data` is sent form-encoded, which is seldom what was meant.
        _ => Some(Body::Text(UNREAD.into())),
    };
    let headers = [pairs(client.get("headers")), pairs(named.get("headers"))].concat();
    Request {
        method: Some(method),
        url: with_query(url, named.get("params")),
        headers,
        body,
        ..Request::default()
    }
}
