//! Requests that were written down, and not typed: a browser's HAR, a server's log, a bare body.

use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::error::InputError;
use reprolab_core::scenario::Time;
use reprolab_core::scenario::template::escape;
use serde_json::Value;
use serde_json::value::RawValue;

use super::jsonl::{seconds, usual_path};
use super::request::{Body, Request, Step, in_steps};
use super::{Notes, Problem};

/// Only a reply has one of these.
const OF_REPLIES: [&str; 6] =
    ["choices", "generation_settings", "error", "usage", "object", "tokens_predicted"];

pub fn is_request(body: &str) -> bool {
    let fields: Value = serde_json::from_str(body).unwrap_or_default();
    usual_path(body).is_some() && OF_REPLIES.iter().all(|key| fields.get(key).is_none())
}

/// None if the text is no HAR.
pub fn har(text: &str, notes: &mut Notes) -> Option<Vec<Step>> {
    let archive: Value = serde_json::from_str(text).ok()?;
    let mut timed = Vec::new();
    for (index, entry) in archive["log"]["entries"].as_array()?.iter().enumerate() {
        let (request, text) =
            (&entry["request"], |value: &Value| escape(value.as_str().unwrap_or_default()));
        let reply_type = entry["response"]["content"]["mimeType"].as_str().unwrap_or_default();
        let is_of_page =
            ["html", "css", "javascript", "image", "font"].iter().any(|it| reply_type.contains(it));
        if request["method"] == "OPTIONS"
            || (request["method"] == "GET" && is_of_page)
            || !text(&request["url"]).starts_with("http")
        {
            notes.insert("the page's own files and preflights were left out".into());
            continue;
        }
        let start = seconds(&text(&entry["startedDateTime"])).unwrap_or(index as f64);
        let body = request["postData"]["text"]
            .as_str()
            .filter(|_| !text(&request["postData"]["mimeType"]).starts_with("multipart"));
        if body.is_none()
            && (request["postData"].is_object() || request["bodySize"].as_i64() > Some(0))
        {
            notes.insert(format!("entry {} of the archive lacks its whole body", index + 1));
            timed.push((start, start, Request::missing(1)));
            continue;
        }
        let headers = request["headers"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| (text(&it["name"]), text(&it["value"])));
        let lasted = entry["time"].as_f64().unwrap_or(0.0).clamp(0.0, 1e9) / 1000.0;
        let request = Request {
            line: 1,
            method: request["method"].as_str().map(escape),
            url: text(&request["url"]),
            headers: headers.filter(|(name, _)| !name.starts_with(':')).collect(),
            body: body.map(|body| Body::Text(escape(body))),
            disconnect: (entry["response"]["_error"] == "net::ERR_ABORTED")
                .then(|| Time(std::time::Duration::from_millis((lasted * 1000.0) as u64))),
            ..Request::default()
        };
        timed.push((start, start + lasted, request));
    }
    Some(in_steps(timed))
}

/// The bodies in a server's log, and those that stand by themselves.
pub fn bodies(text: &str, notes: &mut Notes, problems: &mut Vec<Problem>) -> Vec<Request> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)(?:^[ \t`]*|(?<logged>\brequest: +))\{").expect("valid"));
    static ROUTE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:POST\W{1,3}(?:https?://[^/\s]+)?)(/[\w/-]+)|(/v1/[a-z][\w/]+|/(?:completion|infill|embedding|tokenize|rerank)s?\b)").expect("valid")
    });
    static FIRST_KEYS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(messages|prompt|input)"\s*:"#).expect("valid"));
    let (mut requests, mut done, mut line) = (Vec::new(), 0, 1);
    while let Some(found) = START.captures_at(text, done).filter(|_| problems.len() < 100) {
        let (start, is_logged) = (found.get_match().end() - 1, found.name("logged").is_some());
        let before = &text[done..start];
        line += before.matches('\n').count();
        let parsed =
            serde_json::Deserializer::from_str(&text[start..]).into_iter::<&RawValue>().next();
        let Some(Ok(body)) = parsed.map(|it| it.map(RawValue::get)) else {
            // What lies within it must not be taken for a body of its own.
            let end = text[start..]
                .find(if is_logged { "\n" } else { "\n}" })
                .or(text[start..].find('\n'));
            let end = end.map_or(text.len(), |end| start + end);
            if is_logged || FIRST_KEYS.is_match(&text[start..end]) {
                problems.push((
                    line,
                    InputError::new("this body is cut short, or is no JSON").hint("paste it whole"),
                ));
            }
            line += text[start..end].matches('\n').count();
            done = end;
            continue;
        };
        let usual = usual_path(body).filter(|_| is_request(body));
        let named = ROUTE
            .captures_iter(before)
            .last()
            .and_then(|it| Some(it.get(1).or(it.get(2))?.as_str().to_owned()));
        let named = named
            .filter(|path| is_logged || usual.as_deref().is_some_and(|usual| fits(path, usual)));
        if let Some(path) = named.clone().or(usual) {
            if named.is_none() {
                notes.insert(format!("line {line}: no path is given, so the body goes to {path}"));
            }
            requests.push(Request {
                line,
                url: path,
                body: Some(Body::Text(escape(body))),
                ..Request::default()
            });
        }
        line += body.matches('\n').count();
        done = start + body.len();
    }
    requests
}

/// Whether a route that the prose names takes a body like those of `usual`.
fn fits(path: &str, usual: &str) -> bool {
    let kinds: [&[&str]; 4] = [
        &["chat", "messages", "template"],
        &["embedding", "responses"],
        &["rerank"],
        &["completion", "infill"],
    ];
    let kind = |path: &str| kinds.iter().position(|words| words.iter().any(|it| path.contains(it)));
    kind(path) == kind(usual)
}
