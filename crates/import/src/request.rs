//! An HTTP request that someone sent, as a scenario's raw request.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::secrets_in;
use reprolab_core::scenario::{Time, Values};
use reprolab_core::util::keys::{IN_JSON, names_a_key};
use serde_json::{Map, Value, json};

use super::Notes;
use super::keys::Keys;
use super::shell::UNREAD;

/// The client sets these itself, or they say nothing to an engine.
const INCIDENTAL_HEADERS: [&str; 14] = [
    "accept-encoding", "accept-language", "cache-control", "connection", "content-length", "dnt",
    "host", "origin", "pragma", "priority", "referer", "te", "transfer-encoding", "user-agent",
];
/// A scenario nests 64 levels at most, and a body starts some way down.
const DEEPEST_BODY: usize = 50;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// Of the paste.
    pub line: usize,
    pub name: Option<String>,
    pub method: Option<String>,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Body>,
    /// Its body went through a shell's quoting, which we may have misread.
    pub is_typed: bool,
    pub after: Option<Time>,
    pub disconnect: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Text(String),
    /// Not UTF-8.
    Bytes(Vec<u8>),
    Form(Vec<(String, Field)>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Text(String),
    File { name: String, media_type: Option<String> },
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Requests that are sent together.
    Send(Vec<Request>),
    Wait(Duration),
}

/// Steps for requests that began and ended at these seconds. Those that overlap share one.
pub fn in_steps(mut timed: Vec<(f64, f64, Request)>) -> Vec<Step> {
    const MIN_PAUSE: f64 = 1.0;
    let rounded = |seconds: f64| Duration::from_millis((seconds * 1000.0).round() as u64);
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut steps, mut began, mut busy_until) = (Vec::new(), 0.0, None);
    for (start, end, mut request) in timed {
        match (steps.last_mut(), busy_until) {
            (Some(Step::Send(running)), Some(until)) if start < until => {
                request.after = Some(Time(rounded(start - began))).filter(|it| !it.0.is_zero());
                running.push(request);
            }
            _ => {
                // An engine notices a hang-up, or goes idle, within seconds. A person's longer pause is cut.
                let pause = busy_until.map(|until| start - until).filter(|it| *it >= MIN_PAUSE);
                steps.extend(pause.map(|pause: f64| Step::Wait(rounded(pause.min(5.0)))));
                steps.push(Step::Send(vec![request]));
                began = start;
            }
        }
        busy_until = Some(busy_until.map_or(end, |until: f64| until.max(end)));
    }
    steps
}

impl Request {
    /// Fails if this may not be what the user sent. `paste` is the text that it was read from.
    pub fn require_faithful(&self, paste: &str) -> Result<(), InputError> {
        static PLACEHOLDER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\.\.\.|…|<[\w -]+>").expect("valid"));
        let (path, _) = self.target()?;
        let body = if let Some(Body::Text(text)) = &self.body { text.as_str() } else { "" };
        let fields = if let Some(Body::Form(fields)) = &self.body {
            format!("{fields:?}")
        } else {
            String::new()
        };
        // A server that has one model needs no name for it, so such a variable is dropped later.
        let json = serde_json::from_str::<Value>(body).map(|mut json| {
            json.as_object_mut().map(|fields| fields.shift_remove("model"));
            json.to_string()
        });
        let parts = [&path, json.as_deref().unwrap_or(body), &fields];
        let lost_path = self.url.contains(UNREAD) && path == "/";
        if lost_path
            || parts
                .into_iter()
                .chain(self.headers.iter().map(|(_, it)| &**it))
                .any(|it| it.contains(UNREAD))
        {
            return Err(InputError::new("this needs what a command or an expression would give, and nothing that is pasted is run")
                .hint("write the value in its place"));
        }
        let plain_headers =
            self.headers.iter().filter(|(name, _)| !names_a_key(name)).map(|(_, value)| value);
        if let Some(name) = secrets_in(&(parts, Vec::from_iter(plain_headers)))
            .iter()
            .find(|name| !names_a_key(name))
        {
            return Err(InputError::new(format!("the variable ${name} has no value"))
                .hint(format!("write the value, or put a line {name}=… above the command")));
        }
        let is_meant_as_json = body.trim_start_matches(['\'', '"']).trim_start().starts_with('{')
            && body.contains(':');
        if PLACEHOLDER.is_match(&path)
            || (json.is_err()
                && PLACEHOLDER
                    .find(body)
                    .is_some_and(|it| is_meant_as_json || it.len() == body.len()))
        {
            return Err(InputError::new("a part of the request is left out, or is a placeholder")
                .hint("write it out in full"));
        }
        let is_as_pasted =
            || !body.starts_with('\'') && paste.contains(Values::default().fill(body).trim_end());
        if self.is_typed && is_meant_as_json && json.is_err() && !is_as_pasted() {
            return Err(InputError::new(
                "once its quotes are read, the body is no JSON, so it may not be what was sent",
            )
            .hint("check its quotes, or put it in a file and use -d @FILE"));
        }
        Ok(())
    }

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
            if ["sec-", "x-stainless-"].iter().any(|it| lower.starts_with(it))
                || INCIDENTAL_HEADERS.contains(&&*lower)
            {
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
        if let Some(Body::Form(fields)) = &self.body {
            request["form"] = form(fields, keys);
        }
        if let Some(time) = self.disconnect {
            request["disconnect"] = time.to_string().into();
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

fn form(fields: &[(String, Field)], keys: &mut Keys) -> Value {
    let mut all = indexmap::IndexMap::<&str, Vec<Value>>::new();
    for (name, field) in fields {
        all.entry(name).or_default().push(match field {
            Field::Text(text) if names_a_key(name) => keys.hide(name, text).into(),
            Field::Text(text) => text.clone().into(),
            Field::File { name, media_type: None } => json!({"file": name}),
            Field::File { name, media_type } => json!({"file": name, "type": media_type}),
        });
    }
    all.into_iter()
        .map(|(name, mut all)| (name, if all.len() == 1 { all.remove(0) } else { all.into() }))
        .collect()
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
