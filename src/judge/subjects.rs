//! The values that a check's subject has in one reply, probe or repeat.

use regex::Regex;
use serde_json::Value;
use serde_json_path::JsonPath;

use crate::dialect::Reply;
use crate::record::{Exchange, Exec, Round, VariantRecord, seconds};
use crate::scenario::{Check, Part, Request, Resource};
use crate::util::text::clip;

#[derive(Clone, Debug, Default)]
pub struct Found {
    pub values: Vec<Value>,
    /// What was looked at and lacked the value. `exists` can be decided on that.
    pub lacking: Option<String>,
    /// The values are text from the engine, so `"40"` may stand for 40.
    pub is_text: bool,
    /// For a log: the first lines that matched, with their numbers.
    pub lines: Vec<(u64, String)>,
}

/// The error says why there was nothing to look at.
pub type Looked = Result<Found, String>;

impl Found {
    pub fn one(value: impl Into<Value>) -> Self {
        Self { values: vec![value.into()], ..Self::default() }
    }

    fn text(text: &str) -> Self {
        Self { is_text: true, ..Self::one(text) }
    }

    fn lacking(what: String) -> Self {
        Self { lacking: Some(what), ..Self::default() }
    }
}

/// A check's way to narrow its subject, compiled.
#[derive(Clone)]
pub struct Selector {
    pub check: Check,
    pub log: Option<Regex>,
    pub capture: Option<Regex>,
    path: Option<JsonPath>,
    /// With `same_as` alone, ids and times are left out, and reasoning and tool calls count.
    compares_whole_replies: bool,
}

impl Selector {
    pub fn new(check: &Check) -> Result<Self, String> {
        let regex = |pattern: &Option<String>| {
            pattern.as_deref().map(Regex::new).transpose().map_err(|error| error.to_string())
        };
        let path =
            check.json.as_deref().or(check.each_event.as_deref()).map(JsonPath::parse).transpose();
        let only_compares =
            check.same_as.is_some() && !Check { same_as: None, ..check.clone() }.has_predicate();
        Ok(Self {
            compares_whole_replies: only_compares && check.capture.is_none(),
            check: check.clone(),
            log: regex(&check.log)?,
            capture: regex(&check.capture)?,
            path: path.map_err(|error| error.to_string())?,
        })
    }

    pub fn in_reply(&self, request: &Request, exchange: &Exchange, reply: &Reply) -> Looked {
        let since_sent = |at: u64| seconds(at.saturating_sub(exchange.sent));
        let found = match (self.check.part, &self.path) {
            (_, Some(path)) if self.check.each_event.is_some() => {
                let events = Some(reply.events())
                    .filter(|events| !events.is_empty())
                    .ok_or("the reply has no stream events")?;
                let mut found = Found::default();
                for (index, event) in events.iter().enumerate() {
                    let matches = path.query(event).all();
                    if matches.is_empty() {
                        found.lacking.get_or_insert_with(|| {
                            format!(
                                "missing in event {} of {}: {}",
                                index + 1,
                                events.len(),
                                clip(&event.to_string(), 300)
                            )
                        });
                    }
                    found.values.extend(matches.into_iter().cloned());
                }
                found
            }
            (_, Some(path)) => query(path, reply.json(), || reply.excerpt()),
            (Some(Part::Status), _) => Found::one(exchange.status),
            (Some(Part::Duration), _) => Found::one(since_sent(exchange.ended)),
            (Some(Part::Ttft), _) => Found::one(since_sent(
                exchange.first_token.ok_or("only a stream has a first token")?,
            )),
            (Some(Part::TokensPerSecond), _) => {
                let tokens =
                    reply.tokens().ok_or("the reply doesn't say how many tokens it has")?;
                // A stream shows where the prefill ended, so that only generation is timed.
                let (tokens, from) = exchange
                    .first_token
                    .map_or((tokens, exchange.sent), |first| (tokens.saturating_sub(1), first));
                let time = Some(seconds(exchange.ended.saturating_sub(from)))
                    .filter(|time| *time > 0.0 && tokens > 0);
                Found::one(tokens as f64 / time.ok_or("the reply has too few tokens to time")?)
            }
            (Some(_), _) => Found::text(&reply.body()),
            (None, _) if self.compares_whole_replies && exchange.succeeded() => {
                Found { is_text: true, ..Found::one(reply.essence()) }
            }
            (None, _) if request.is_raw() => Found::text(&reply.body()),
            (None, _) => reply.text().map_or_else(
                || Found::lacking(format!("no text in {}", reply.excerpt())),
                Found::text,
            ),
        };
        Ok(self.captured(found))
    }

    pub fn in_probe(&self, exec: &Exec, record: &VariantRecord) -> Looked {
        let extent = match self.check.part {
            Some(Part::ExitCode) => {
                return Ok(Found::one(exec.exit.ok_or("the probe timed out")?.code()));
            }
            Some(Part::Duration) => {
                return Ok(Found::one(seconds(exec.ended.saturating_sub(exec.began))));
            }
            Some(Part::Stderr) => exec.stderr,
            _ => exec.stdout,
        };
        let bytes = record
            .bytes(extent)
            .filter(|_| !exec.overflowed)
            .ok_or("the probe's output is not whole in the record")?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(self.captured(match &self.path {
            Some(path) => {
                query(path, serde_json::from_str(&text).ok().as_ref(), || clip(text.trim(), 300))
            }
            None => Found::text(text.trim_end_matches(['\n', '\r'])),
        }))
    }

    fn captured(&self, found: Found) -> Found {
        let Some(capture) = &self.capture else { return found };
        let mut captured = Found { lacking: found.lacking, is_text: true, ..Found::default() };
        for text in found.values.iter().map(as_text) {
            let before = captured.values.len();
            captured.values.extend(
                capture
                    .captures_iter(&text)
                    .filter_map(|groups| Some(groups.get(1)?.as_str().into())),
            );
            if captured.values.len() == before {
                captured
                    .lacking
                    .get_or_insert_with(|| format!("nothing to capture in {:?}", clip(&text, 300)));
            }
        }
        captured
    }

    /// `rounds` are those of one repeat, within the check's step.
    pub fn in_rounds(
        &self,
        resource: Resource,
        rounds: &[&Round],
        record: &VariantRecord,
    ) -> Looked {
        const NO_SCOPE: &str = "the engine had no cgroup to measure it in";
        let each = |value: &dyn Fn(&Round) -> Option<f64>| {
            rounds.iter().map(|round| value(round)).collect::<Option<Vec<f64>>>().ok_or(NO_SCOPE)
        };
        let mut values = match resource {
            Resource::StartTime => {
                let starts = record.starts.iter().filter(|start| {
                    rounds.binary_search_by_key(&start.round, |round| Some(round.id)).is_ok()
                });
                starts
                    .filter_map(|start| Some(seconds(start.ready?.saturating_sub(start.at))))
                    .collect()
            }
            Resource::CpuTime => {
                each(&|round| Some(seconds(round.after.cpu?.saturating_sub(round.before.cpu?))))?
            }
            Resource::MemoryPeak => each(&|round| {
                // The kernel's own mark is exact, but belongs to this round only if it rose here.
                let mark = round
                    .after
                    .memory_peak
                    .filter(|_| round.after.memory_peak > round.before.memory_peak);
                Some(mark.max(round.memory_sampled).max(round.after.memory)? as f64)
            })?,
            Resource::MemoryGrowth => {
                let [first, .., last] = rounds else {
                    return Err("memory growth needs two rounds or more".into());
                };
                if first.engine != last.engine
                    || first.engine.is_none()
                    || record.deaths.iter().any(|death| death.round == last.id)
                {
                    return Err("no one engine ran from the first round to the last".into());
                }
                vec![
                    last.after.anonymous.ok_or(NO_SCOPE)? as f64
                        - first.after.anonymous.ok_or(NO_SCOPE)? as f64,
                ]
            }
        };
        if values.is_empty() {
            return Err("the engine did not start there".into());
        }
        match resource {
            Resource::CpuTime if self.check.stat.is_none() => values = vec![values.iter().sum()],
            Resource::MemoryPeak if self.check.stat.is_none() => {
                values = vec![values.into_iter().fold(0.0, f64::max)]
            }
            _ => {}
        }
        Ok(Found { values: values.into_iter().map(Value::from).collect(), ..Found::default() })
    }
}

fn query(path: &JsonPath, json: Option<&Value>, excerpt: impl FnOnce() -> String) -> Found {
    let Some(json) = json else { return Found::lacking(format!("not JSON: {:?}", excerpt())) };
    let values: Vec<Value> = path.query(json).all().into_iter().cloned().collect();
    Found {
        lacking: values.is_empty().then(|| format!("missing in {}", clip(&json.to_string(), 400))),
        values,
        ..Found::default()
    }
}

pub fn as_text(value: &Value) -> std::borrow::Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Into::into)
}
