//! An HTTP request that someone sent, as a scenario's raw request.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::Notes;
use super::keys::Keys;
use crate::error::InputError;
use crate::scenario::Time;
use crate::util::keys::{IN_JSON, names_a_key};

/// The client sets these itself, or they say nothing to an engine.
const INCIDENTAL_HEADERS: [&str; 14] = [
    "accept-encoding", "accept-language", "cache-control", "connection", "content-length", "dnt",
    "host", "origin", "pragma", "priority", "referer", "te", "transfer-encoding", "user-agent",
];
/// A scenario nests 64 levels at most, and a body starts some way down.
const DEEPEST_BODY: usize = 50;

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub name: Option<String>,
    pub method: Option<String>,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Body>,
    pub after: Option<Time>,
}

#[derive(Debug, PartialEq)]
pub enum Body {
    Text(String),
    /// Not UTF-8.
    Bytes(Vec<u8>),
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Requests that are sent together.
    Send(Vec<Request>),
    Wait(Duration),
}

impl Request {
    /// The path with its query, and the `user:password` before the host.
    fn target(&self) -> Result<(String, Option<&str>), InputError> {
        let url = self.url.split('#').next().unwrap_or_default();
        let has_scheme = |(scheme, _): &(&str, &str)| !scheme.contains(['/', '?']);
        let (scheme, rest) = url.split_once("://").filter(has_scheme).unwrap_or(("http", url));
        if !["http", "https"].contains(&scheme.to_lowercase().as_str()) {
            return Err(InputError::new("a URL is not http or https")
                .hint("write it like http://localhost:8080/v1/chat/completions"));
        }
        let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let path = if path.starts_with('/') { path.into() } else { format!("/{path}") };
        if host.starts_with("{{") && !host.contains(':') && !url.contains("://") && path == "/" {
            return Err(InputError::new("a URL is a shell variable that has no value")
                .hint("write the URL, or put its assignment above the command"));
        }
        Ok((path, host.rsplit_once('@').map(|(user, _)| user)))
    }

    /// The keys of a scenario's request. A body of bytes is left to the caller.
    pub fn to_value(&self, keys: &mut Keys, notes: &mut Notes) -> Result<Value, InputError> {
        let (path, user) = self.target()?;
        let mut request = json!({"path": hide_in_query(&path, keys)});
        let usual = if self.body.is_some() { "POST" } else { "GET" };
        let is_empty = self.body == Some(Body::Text(String::new()));
        match self.method.as_deref().unwrap_or(usual).to_uppercase() {
            method if method != usual || is_empty => request["method"] = method.into(),
            _ => {}
        }

        let mut headers = Map::new();
        let basic = user.map(basic_authorization);
        for (name, value) in basic.iter().chain(&self.headers) {
            let lower = name.to_lowercase();
            let is_default = matches!(
                (&*lower, &**value),
                ("accept", "*/*") | ("content-type", "application/json")
            );
            if lower.starts_with("sec-") || INCIDENTAL_HEADERS.contains(&&*lower) {
                notes.insert("headers that only describe the client were left out".into());
            } else if !is_default {
                headers.insert(name.clone(), hide_in_header(name, value, keys).into());
            }
        }
        if !headers.is_empty() {
            request["headers"] = headers.into();
        }
        if let Some(Body::Text(text)) = self.body.as_ref().filter(|_| !is_empty) {
            request["body"] = body(text, keys, notes);
        }
        if let Some(after) = self.after {
            request["after"] = after.to_string().into();
        }
        Ok(request)
    }
}

pub fn basic_authorization(user_and_password: &str) -> (String, String) {
    use base64::Engine;
    let encoded = base64::engine::general_purpose::STANDARD.encode(user_and_password);
    ("Authorization".into(), format!("Basic {encoded}"))
}

fn hide_in_query(path: &str, keys: &mut Keys) -> String {
    let Some((path, query)) = path.split_once('?') else { return path.into() };
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, key)) if names_a_key(name) => format!("{name}={}", keys.hide(name, key)),
        _ => pair.into(),
    };
    format!("{path}?{}", query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}

fn hide_in_header(name: &str, value: &str, keys: &mut Keys) -> String {
    match value.split_once(' ') {
        _ if !names_a_key(name) => value.into(),
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => {
            format!("{scheme} {}", keys.hide("API_KEY", key.trim()))
        }
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("basic") => {
            format!("{scheme} {}", keys.hide("BASIC_AUTH", key.trim()))
        }
        _ => keys.hide(name, value),
    }
}

/// A map where that sends the same JSON, so that it can be read and edited; else the text itself.
fn body(text: &str, keys: &mut Keys, notes: &mut Notes) -> Value {
    let text = IN_JSON.replace_all(text, |found: &regex::Captures| {
        format!("{}{}", &found[1], keys.hide(&found[2], &found[3]))
    });
    match serde_json::from_str::<Value>(&text) {
        Ok(json) if json.is_object() && survives_rewriting(&text, &json) => json,
        Ok(_) => text.into(),
        Err(error) => {
            notes.insert(format!("a body is not JSON ({error}), and is sent as it is"));
            text.into()
        }
    }
}

/// False for a repeated key or a number too long to hold, either of which may be the bug.
fn survives_rewriting(text: &str, json: &Value) -> bool {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|[-+.0-9a-zA-Z]+|[\[\]{}]"#).expect("valid")
    });
    let rewritten = json.to_string();
    let tokens = |text| TOKEN.find_iter(text).map(|token| token.as_str());
    let mut depth = 0;
    let alike = |(old, new): (&str, &str)| {
        depth += usize::from(old == "[" || old == "{");
        depth -= usize::from(old == "]" || old == "}");
        let is_respelt = if old.starts_with('"') {
            // Unescaped, `\u007b{` would open a template.
            old.matches("{{").count() == new.matches("{{").count()
        } else {
            old.contains(['.', 'e', 'E'])
        };
        depth <= DEEPEST_BODY && (old == new || is_respelt)
    };
    tokens(text).count() == tokens(&rewritten).count()
        && tokens(text).zip(tokens(&rewritten)).all(alike)
}
