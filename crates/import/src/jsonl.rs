//! Request logs: one JSON object for each request.

use std::time::Duration;

use indexmap::IndexMap;
use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::error::InputError;
use reprolab_core::scenario::Time;
use reprolab_core::scenario::template::escape;
use serde_json::Value;
use serde_json::value::RawValue;

use super::request::{Body, MAX_REQUESTS, Request, Step, too_many};
use super::{Notes, Paste};

const BODY_KEYS: [&str; 4] = ["body", "request", "request_body", "payload"];
const TIME_KEYS: [&str; 4] = ["timestamp", "time", "ts", "@timestamp"];

/// Values keep their spelling, so that a body is sent as it was logged.
type Fields<'a> = IndexMap<String, &'a RawValue>;

/// One step that keeps the log's pace, or without times a step for each request.
pub fn steps(paste: &Paste, notes: &mut Notes) -> Result<Vec<Step>, InputError> {
    if let Some(steps) = super::recording::steps(paste, notes) {
        return steps;
    }
    let (mut requests, mut times) = (Vec::new(), Vec::new());
    for (line, text) in (1..).zip(paste.text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        let at_line =
            |problem: &str, hint: &str| paste.locate(line, InputError::new(problem).hint(hint));
        let (request, time) = read(text).map_err(|error| paste.locate(line, error))?;
        if requests.len() == MAX_REQUESTS {
            return Err(too_many(&paste.origin));
        }
        if !requests.is_empty() && time.is_some() == times.is_empty() {
            return Err(at_line("only some requests have a time", "give one to all, or to none"));
        }
        requests.push(Request { line, ..request });
        times.extend(time);
    }
    if requests.is_empty() {
        return Err(InputError::new(format!("{} has no requests", paste.origin))
            .hint("write one JSON object on each line"));
    }
    let Some(first) = times.iter().copied().reduce(f64::min) else {
        return Ok(requests.into_iter().map(|request| Step::Send(vec![request])).collect());
    };
    let mut longest = Duration::ZERO;
    for (request, time) in requests.iter_mut().zip(times) {
        let delay = Duration::from_millis(((time - first) * 1000.0).round() as u64);
        request.after = (!delay.is_zero()).then_some(Time(delay));
        longest = longest.max(delay);
    }
    notes.insert(format!("the requests keep the log's pace, and span {}", Time(longest)));
    Ok(vec![Step::Send(requests)])
}

fn read(line: &str) -> Result<(Request, Option<f64>), InputError> {
    let mut fields: Fields = serde_json::from_str(line).map_err(|error| {
        InputError::new(format!("this is not a JSON object (at column {})", error.column()))
            .hint("write one on each line; `jq -c '.[]'` turns an array into that")
    })?;
    let time = TIME_KEYS.iter().find_map(|key| fields.shift_remove(*key));
    let whole = match time {
        Some(_) => serde_json::to_string(&fields).unwrap_or_default(),
        None => line.trim().to_owned(),
    };
    let time = time.map(|raw| seconds(raw.get().trim_matches('"'))).transpose()?;
    // Proxies log the request as an object of its own, beside the response.
    let nested =
        fields.get("request").and_then(|raw| serde_json::from_str::<Fields>(raw.get()).ok());
    if let Some(nested) =
        nested.filter(|nested| ["body", "url", "path"].iter().any(|key| nested.contains_key(*key)))
    {
        fields.shift_remove("request");
        fields.extend(nested);
    }

    let first = |keys: &[&str]| keys.iter().find_map(|key| fields.get(*key).copied());
    let text = |keys: &[&str]| serde_json::from_str::<String>(first(keys)?.get()).ok();
    let body = match first(&BODY_KEYS).map(RawValue::get) {
        Some("null") => None,
        Some(logged) => Some(text(&BODY_KEYS).unwrap_or_else(|| logged.to_owned())),
        None if first(&["url", "path"]).is_some() && usual_path(&whole).is_none() => None,
        None => Some(whole),
    };
    let url = text(&["url", "path", "endpoint"])
        .or_else(|| usual_path(body.as_ref()?))
        .ok_or_else(|| {
            InputError::new("no request was found in this object")
                .hint("it needs `messages`, `prompt` or `input`, or else `url` and `body`")
        })?;
    let headers = first(&["headers"]).map(|raw| serde_json::from_str(raw.get())).transpose();
    let headers: Option<IndexMap<String, Value>> = headers.map_err(|_| {
        InputError::new("`headers` is not an object").hint(r#"write it as {"Name": "value"}"#)
    })?;
    let header = |(name, value): (String, Value)| {
        let value = value.get(0).unwrap_or(&value);
        (escape(&name), escape(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
    };
    let request = Request {
        name: text(&["custom_id", "request_id"]),
        method: text(&["method"]).as_deref().map(escape),
        url: escape(&url),
        headers: headers.into_iter().flatten().map(header).collect(),
        body: body.map(|text| Body::Text(escape(&text))),
        ..Request::default()
    };
    Ok((request, time))
}

pub fn usual_path(body: &str) -> Option<String> {
    let fields: Fields = serde_json::from_str(body).ok()?;
    let paths = [
        ("messages", CHAT_PATH),
        ("documents", "/v1/rerank"),
        ("input_prefix", "/infill"),
        ("n_predict", "/completion"),
        ("prompt", "/v1/completions"),
        ("max_output_tokens", "/v1/responses"),
        ("instructions", "/v1/responses"),
        ("previous_response_id", "/v1/responses"),
        ("input", "/v1/embeddings"),
    ];
    if fields.contains_key("input")
        && ["tools", "stream", "temperature"].iter().any(|it| fields.contains_key(*it))
    {
        return Some("/v1/responses".into());
    }
    paths.iter().find(|(key, _)| fields.contains_key(*key)).map(|(_, path)| (*path).to_owned())
}

/// A date, or a number: seconds, unless it is so large that it must be a finer Unix time.
pub fn seconds(text: &str) -> Result<f64, InputError> {
    let of_number = |number: f64| {
        let scales = [(1e17, 1e9), (1e14, 1e6), (1e11, 1e3)];
        number / scales.iter().find(|(min, _)| number >= *min).map_or(1.0, |(_, scale)| *scale)
    };
    let date = chrono::DateTime::parse_from_rfc3339(text)
        .or_else(|_| chrono::DateTime::parse_from_rfc3339(&format!("{}Z", text.replace(',', "."))));
    let of_date = date.ok().map(|date| date.timestamp_micros() as f64 / 1e6);
    of_date.or(text.parse().ok().filter(|n: &f64| n.is_finite()).map(of_number)).ok_or_else(|| {
        InputError::new("the time can't be read")
            .hint("write it like 2026-01-31T12:00:00.250Z, or as a number of seconds")
    })
}
