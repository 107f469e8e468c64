//! The values that a check's subject has in one reply or probe, after its filters.

use regex::Regex;
use serde_json::Value;
use serde_json_path::JsonPath;

use crate::dialect::{Choice, End};
use crate::record::{Exec, Extent, Observation, seconds};
use crate::scenario::check::{ProbePart, ReplyPart};
use crate::scenario::{Check, Filter, Request, Subject};
use crate::util::text::clip;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub values: Vec<Value>,
    /// What was looked at and lacked the value. `exists` can be decided on that.
    pub lacking: Option<String>,
    /// The values are text from the engine, so `"40"` may stand for 40.
    pub is_text: bool,
    /// For a log: the first lines that matched, with their numbers.
    pub lines: Vec<(u64, String)>,
    /// The values are what a model wrote, one for each choice.
    pub is_generated: bool,
    /// Where the value is a reply's body: the text that it spells, which may be split or escaped.
    pub spelt: Vec<Value>,
    /// What `same_as` compares in place of the values, and why each choice ended.
    pub comparable: Option<(Value, Vec<Option<End>>)>,
    /// For a reply of one text that may drift: that text, and its name among the record's scores.
    pub scored: Option<(String, String)>,
}

/// The error says why there was nothing to look at.
pub type Selected = Result<Selection, String>;

impl Selection {
    pub fn one(value: impl Into<Value>) -> Self {
        Self { values: vec![value.into()], ..Self::default() }
    }

    fn text(text: impl Into<Value>) -> Self {
        Self { is_text: true, ..Self::one(text) }
    }

    /// The values that `same_as` compares.
    pub fn compared(&self) -> &[Value] {
        self.comparable.as_ref().map_or(&self.values, |(value, _)| std::slice::from_ref(value))
    }

    fn lacking(what: String) -> Self {
        Self { lacking: Some(what), ..Self::default() }
    }
}

/// A check with its filters compiled.
#[derive(Clone)]
pub struct Selector {
    pub check: Check,
    pub capture: Option<Regex>,
    json: Option<JsonPath>,
    each_event: Option<JsonPath>,
}

impl Selector {
    pub fn new(check: &Check) -> Result<Self, String> {
        let path = |text: &str| JsonPath::parse(text).map_err(|error| error.to_string());
        let mut selector =
            Self { check: check.clone(), capture: None, json: None, each_event: None };
        for filter in &check.filters {
            match filter {
                Filter::Json(text) => selector.json = Some(path(text)?),
                Filter::EachEvent(text) => selector.each_event = Some(path(text)?),
                Filter::Capture(pattern) => {
                    selector.capture = Some(
                        Regex::new(&crate::scenario::template::escape_secrets_in_regex(pattern))
                            .map_err(|error| error.to_string())?,
                    )
                }
                // It spans rounds, so the judge applies it.
                Filter::Stat(_) => {}
                // It needs no compiling.
                Filter::Header(_) => {}
            }
        }
        Ok(selector)
    }

    pub fn in_reply(&self, request: &Request, observation: &Observation) -> Selected {
        let exchange = &observation.exchange;
        if let Some(name) = self.check.header() {
            let recorded = exchange.reply_headers.get(&name.to_lowercase());
            return Ok(self.captured(
                match recorded.ok_or("the run did not record this header")? {
                    Some(value) => Selection::text(&**value),
                    None => Selection::lacking(format!("the response has no header {name}")),
                },
            ));
        }
        let reply = observation.reply();
        if let Some(path) = &self.each_event {
            return Ok(self.captured(in_events(path, &reply.events())?));
        }
        if let Some(path) = &self.json {
            return Ok(self.captured(query(path, reply.json(), || reply.excerpt())));
        }
        let Subject::Reply { part, .. } = self.check.subject else {
            return Err("the subject is no request".into());
        };
        let since_sent = |at: u64| Selection::one(seconds(at.saturating_sub(exchange.sent)));
        let texts = || reply.choices.iter().map(|choice| Value::from(&*choice.text)).collect();
        let mut selection = match part {
            ReplyPart::Status => Selection::one(exchange.status),
            ReplyPart::Duration => since_sent(exchange.ended),
            ReplyPart::Ttft => {
                since_sent(exchange.first_token.ok_or("only a stream has a first token")?)
            }
            ReplyPart::TokensPerSecond => Selection::one(tokens_per_second(observation)?),
            ReplyPart::Body => Selection::text(reply.body()),
            ReplyPart::Default if request.is_raw() => {
                Selection { spelt: texts(), ..Selection::text(reply.body()) }
            }
            ReplyPart::Default | ReplyPart::Text if reply.choices.is_empty() => {
                Selection::lacking(format!("no text in {}", reply.excerpt()))
            }
            ReplyPart::Default | ReplyPart::Text => Selection {
                values: texts(),
                is_text: true,
                is_generated: true,
                ..Selection::default()
            },
        };
        // Ids and times are left out of a comparison, and reasoning and tool calls count.
        if part == ReplyPart::Default && self.check.same_as().is_some() && exchange.succeeded() {
            selection.comparable =
                Some((reply.generated(), reply.choices.iter().map(Choice::end).collect()));
        }
        Ok(self.captured(selection))
    }

    /// `read` gives the probe's stdout or stderr.
    pub fn in_probe(&self, exec: &Exec, read: impl FnOnce(Extent) -> Option<Vec<u8>>) -> Selected {
        let Subject::Probe { part, .. } = self.check.subject else {
            return Err("the subject is no probe".into());
        };
        let extent = match part {
            ProbePart::ExitCode => {
                return Ok(Selection::one(exec.exit.ok_or("the probe timed out")?.code()));
            }
            ProbePart::Duration => {
                return Ok(Selection::one(seconds(exec.ended.saturating_sub(exec.began))));
            }
            ProbePart::Stderr => exec.stderr,
            ProbePart::Stdout => exec.stdout,
        };
        let bytes = read(extent).filter(|_| !exec.overflowed);
        let bytes = bytes.ok_or("the probe's output is not whole in the record")?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(self.captured(match &self.json {
            Some(path) => {
                query(path, serde_json::from_str(&text).ok().as_ref(), || clip(text.trim(), 300))
            }
            None => Selection::text(text.trim_end_matches(['\n', '\r'])),
        }))
    }

    pub fn in_text(&self, text: &str) -> Selection {
        self.captured(Selection::text(text))
    }

    fn captured(&self, whole: Selection) -> Selection {
        let Some(capture) = &self.capture else { return whole };
        let Selection { lacking, is_generated, .. } = whole;
        let mut captured =
            Selection { lacking, is_generated, is_text: true, ..Selection::default() };
        for text in whole.values.iter().map(as_text) {
            let before = captured.values.len();
            captured.values.extend(first_groups(capture, &text));
            if captured.values.len() == before && captured.lacking.is_none() {
                captured.lacking = Some(format!("nothing to capture in {:?}", clip(&text, 300)));
            }
        }
        captured
    }
}

pub fn first_groups(capture: &Regex, text: &str) -> impl Iterator<Item = Value> {
    capture.captures_iter(text).filter_map(|groups| Some(groups.get(1)?.as_str().into()))
}

fn tokens_per_second(observation: &Observation) -> Result<f64, &'static str> {
    let exchange = &observation.exchange;
    let tokens =
        observation.reply().tokens().ok_or("the reply doesn't say how many tokens it has")?;
    // A stream shows where the prefill ended, so that only generation is timed.
    let (tokens, from) = match exchange.first_token {
        Some(first) => (tokens.saturating_sub(1), first),
        None => (tokens, exchange.sent),
    };
    let time = seconds(exchange.ended.saturating_sub(from));
    (time > 0.0 && tokens > 0)
        .then(|| tokens as f64 / time)
        .ok_or("the reply has too few tokens to time")
}

fn in_events(path: &JsonPath, events: &[Value]) -> Selected {
    if events.is_empty() {
        return Err("the reply has no stream events".into());
    }
    let mut selection = Selection::default();
    for (number, event) in (1..).zip(events) {
        let matches = path.query(event).all();
        if matches.is_empty() && selection.lacking.is_none() {
            let shown = clip(&event.to_string(), 300);
            selection.lacking =
                Some(format!("missing in event {number} of {}: {shown}", events.len()));
        }
        selection.values.extend(matches.into_iter().cloned());
    }
    Ok(selection)
}

fn query(path: &JsonPath, json: Option<&Value>, excerpt: impl FnOnce() -> String) -> Selection {
    let Some(json) = json else { return Selection::lacking(format!("not JSON: {:?}", excerpt())) };
    let values: Vec<Value> = path.query(json).all().into_iter().cloned().collect();
    Selection {
        lacking: values.is_empty().then(|| format!("missing in {}", clip(&json.to_string(), 400))),
        values,
        ..Selection::default()
    }
}

pub fn as_text(value: &Value) -> std::borrow::Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Into::into)
}

pub fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok().filter(|number: &f64| number.is_finite()))
}
