//! An HTTP request that someone sent, as a scenario's raw request.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::Regex;
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::secrets_in;
use reprolab_core::scenario::{Time, Values};
use reprolab_core::util::digest;
use reprolab_core::util::keys::names_a_key;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::keys::Keys;
use super::paste::read_nearby;
use super::shell::UNREAD;
use super::{Notes, blanks};

pub const MAX_REQUESTS: usize = 5000;
/// The client sets these itself, or they say nothing to an engine.
const INCIDENTAL_HEADERS: [&str; 14] = [
    "accept-encoding", "accept-language", "cache-control", "connection", "content-length", "dnt",
    "host", "origin", "pragma", "priority", "referer", "te", "transfer-encoding", "user-agent",
];
/// A scenario nests 64 levels at most, and a body starts some way down.
const DEEPEST_BODY: usize = 50;

/// As `record` logs it, too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Of the paste.
    #[serde(skip)]
    pub line: usize,
    #[serde(skip)]
    pub name: Option<String>,
    pub method: Option<String>,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Body>,
    /// Its body went through a shell's quoting, which we may have misread.
    #[serde(skip)]
    pub is_typed: bool,
    #[serde(skip)]
    pub after: Option<Time>,
    pub disconnect: Option<Time>,
    /// The paste has a request on this line that could not be read.
    #[serde(skip)]
    pub is_missing: bool,
    /// It is sent in a loop, and the paste doesn't say how often.
    #[serde(skip)]
    pub in_loop: Option<Loop>,
    /// What later requests call its reply by.
    #[serde(skip)]
    pub id: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loop {
    pub line: usize,
    pub is_concurrent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    Text(String),
    /// Not UTF-8.
    Bytes(Content),
    Form(Vec<(String, Field)>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Field {
    Text(String),
    /// With no `content`, the file is looked for in the current folder.
    File {
        name: String,
        media_type: Option<String>,
        content: Option<Content>,
    },
}

/// Bytes, which a log holds as base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Content(pub Vec<u8>);

impl From<Content> for String {
    fn from(content: Content) -> Self {
        STANDARD.encode(content.0)
    }
}

impl TryFrom<String> for Content {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).map(Self)
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Requests that are sent together.
    Send(Vec<Request>),
    Wait(Duration),
}

impl Step {
    pub fn requests(&self) -> &[Request] {
        if let Self::Send(requests) = self { requests } else { &[] }
    }
}

pub fn too_many(origin: &str) -> InputError {
    InputError::new(format!("{origin} is past the limit of 5000 requests or 512 MiB"))
        .hint("keep only the requests around the failure")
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
    pub fn missing(line: usize) -> Self {
        Self { line, is_missing: true, ..Self::default() }
    }

    /// Fails if this may not be what the user sent. `paste` is the text that it was read from.
    /// Values that the paste doesn't give become blanks, and then the reason is returned.
    pub fn require_faithful(&mut self, paste: &str) -> Result<Option<InputError>, InputError> {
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
        let not_run = InputError::new(
            "this needs what a command or an expression would give, and nothing that is pasted is run",
        )
        .hint("write the value in its place");
        // A script's open file or client is an object that no blank can stand for.
        let holds_object =
            ["file", "client"].iter().any(|it| body.contains(&format!("{UNREAD} {it}\"")));
        let has_unread = |text: &str| text.contains(UNREAD);
        if (has_unread(&self.url) && path == "/")
            || holds_object
            || has_unread(&fields)
            || self
                .method
                .iter()
                .chain(self.headers.iter().map(|(name, _)| name))
                .any(|it| has_unread(it))
        {
            return Err(not_run);
        }
        let plain_headers =
            self.headers.iter().filter(|(name, _)| !names_a_key(name)).map(|(_, value)| &**value);
        let parts = Vec::from_iter(parts.into_iter().chain(plain_headers));
        let unset =
            Vec::from_iter(secrets_in(&parts).into_iter().filter(|name| !names_a_key(name)));
        let lack = match unset.first() {
            _ if parts.iter().any(|it| has_unread(it)) => Some(not_run),
            Some(name) => Some(
                InputError::new(format!("the variable ${name} has no value"))
                    .hint(format!("write the value, or put a line {name}=… above the command")),
            ),
            None => None,
        };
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
        if lack.is_none() && self.is_typed && is_meant_as_json && json.is_err() && !is_as_pasted() {
            return Err(InputError::new(
                "once its quotes are read, the body is no JSON, so it may not be what was sent",
            )
            .hint("check its quotes, or put it in a file and use -d @FILE"));
        }
        if lack.is_some() {
            self.url = path;
            self.write_blanks(&unset);
        }
        Ok(lack)
    }

    fn write_blanks(&mut self, unset: &[String]) {
        let mut texts = vec![&mut self.url];
        let headers = self.headers.iter_mut().filter(|(name, _)| !names_a_key(name));
        texts.extend(headers.map(|(_, value)| value));
        match &mut self.body {
            Some(Body::Text(text)) => texts.push(text),
            Some(Body::Form(fields)) => {
                texts.extend(fields.iter_mut().map(|(_, field)| match field {
                    Field::Text(text) | Field::File { name: text, .. } => text,
                }))
            }
            _ => {}
        }
        let mut numbers = 1..;
        for text in texts {
            let mut pieces = text.split(UNREAD);
            let first = pieces.next().unwrap_or_default().to_owned();
            let rest = pieces.zip(&mut numbers);
            *text = rest.fold(first, |done, (piece, number)| {
                done + &blanks::value(self.line, number) + piece
            });
            for name in unset {
                *text = text.replace(&format!("{{{{ secret.{name} }}}}"), &blanks::variable(name));
            }
        }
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

    /// Without its keys, and without the headers that only describe the client.
    pub fn shareable(&self, keys: &mut Keys) -> Self {
        let mut request = self.clone();
        request.url = hide_in_query(&self.url, keys);
        request.headers.retain(|(name, _)| {
            let name = name.to_lowercase();
            !["sec-", "x-stainless-"].iter().any(|it| name.starts_with(it))
                && !INCIDENTAL_HEADERS.contains(&&*name)
        });
        for (name, value) in &mut request.headers {
            *value = hide_in_header(name, value, keys);
        }
        match &mut request.body {
            Some(Body::Text(text)) => *text = keys.hide_in_body(text),
            Some(Body::Bytes(content)) => keys.overwrite_in(&mut content.0),
            Some(Body::Form(fields)) => {
                for (name, field) in fields {
                    match field {
                        Field::Text(text) if names_a_key(name) => *text = keys.hide(name, text),
                        Field::Text(text) => *text = keys.hide_in_body(text),
                        Field::File { content, .. } => {
                            content.iter_mut().for_each(|it| keys.overwrite_in(&mut it.0))
                        }
                    }
                }
            }
            None => {}
        }
        request
    }

    /// The keys of a scenario's request. Its files, and a body of bytes, go to `store`.
    pub fn to_value(
        &self,
        keys: &mut Keys,
        notes: &mut Notes,
        store: &mut Store,
    ) -> Result<Value, InputError> {
        let (url, user) = self.target()?;
        let headers =
            Vec::from_iter(user.map(basic_authorization).into_iter().chain(self.headers.clone()));
        let count = headers.len();
        let shared = Self { url, headers, ..self.clone() }.shareable(keys);
        if shared.headers.len() < count {
            notes.insert("headers that only describe the client were left out".into());
        }
        if shared.contents() != self.contents() {
            notes.insert("a key in a file or a binary body was overwritten with x".into());
        }
        let mut request = json!({"path": shared.url});
        let usual = if self.body.is_some() { "POST" } else { "GET" };
        let is_empty = self.body == Some(Body::Text(String::new()));
        match self.method.as_deref().unwrap_or(usual).to_uppercase() {
            method if method != usual || is_empty => request["method"] = method.into(),
            _ => {}
        }

        let mut headers = Map::new();
        for (name, value) in shared.headers {
            let is_default = matches!(
                (&*name.to_lowercase(), &*value),
                ("accept", "*/*") | ("content-type", "application/json")
            );
            match headers.get_mut(&name) {
                Some(Value::String(earlier)) if *earlier != value => {
                    *earlier += &format!(", {value}")
                }
                _ if is_default => {}
                _ => drop(headers.insert(name, value.into())),
            }
        }
        if !headers.is_empty() {
            request["headers"] = headers.into();
        }
        match shared.body.filter(|_| !is_empty) {
            Some(Body::Text(text)) => request["body"] = body(&text, notes),
            Some(Body::Form(fields)) => request["form"] = form(fields, notes, store)?,
            Some(Body::Bytes(content)) => {
                request["body_file"] = store_body(content.0, store).into()
            }
            None => {}
        }
        if let Some(time) = self.disconnect {
            request["disconnect"] = time.to_string().into();
        }
        if let Some(after) = self.after {
            request["after"] = after.to_string().into();
        }
        Ok(request)
    }

    fn contents(&self) -> Vec<&Content> {
        match &self.body {
            Some(Body::Bytes(content)) => vec![content],
            Some(Body::Form(fields)) => {
                Vec::from_iter(fields.iter().filter_map(|(_, field)| match field {
                    Field::File { content, .. } => content.as_ref(),
                    Field::Text(_) => None,
                }))
            }
            _ => Vec::new(),
        }
    }
}

pub fn basic_authorization(user_and_password: &str) -> (String, String) {
    let encoded = STANDARD.encode(user_and_password);
    ("Authorization".into(), format!("Basic {encoded}"))
}

/// Files by their names in the scenario's folder.
pub type Store = std::collections::BTreeMap<String, Vec<u8>>;

/// Named by its content, so that it replaces no other file.
pub fn store_body(bytes: Vec<u8>, store: &mut Store) -> String {
    let name = format!("bodies/{}", digest::short(&digest::of_bytes(&bytes)));
    store.insert(name.clone(), bytes);
    name
}

/// It keeps its name, which a server may read its kind from.
pub fn store_file(name: &str, bytes: Vec<u8>, store: &mut Store) -> String {
    let own = name.rsplit(['/', '\\']).next().filter(|own| {
        !own.trim_matches('.').is_empty() && own.len() < 200 && !own.contains(['{', '\0'])
    });
    let copy =
        format!("files/{}/{}", digest::short(&digest::of_bytes(&bytes)), own.unwrap_or("file"));
    store.insert(copy.clone(), bytes);
    copy
}

fn form(
    fields: Vec<(String, Field)>,
    notes: &mut Notes,
    store: &mut Store,
) -> Result<Value, InputError> {
    let mut all = indexmap::IndexMap::<String, Vec<Value>>::new();
    for (name, field) in fields {
        all.entry(name).or_default().push(match field {
            Field::Text(text) => text.into(),
            Field::File { name, media_type, content } => {
                let bytes = content.map_or_else(|| read_nearby(&name, notes), |it| Ok(it.0))?;
                let mut upload = json!({"file": store_file(&name, bytes, store)});
                media_type.into_iter().for_each(|it| upload["type"] = it.into());
                upload
            }
        });
    }
    let each = all.into_iter();
    Ok(each
        .map(|(name, mut all)| (name, if all.len() == 1 { all.remove(0) } else { all.into() }))
        .collect())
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
fn body(text: &str, notes: &mut Notes) -> Value {
    match serde_json::from_str::<Value>(text) {
        Ok(json) if json.is_object() && survives_rewriting(text, &json) => json,
        // With its blanks filled in, it may well be JSON.
        Err(_) if !blanks::found_in(&text.into()).is_empty() => text.into(),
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
