//! Short, readable pieces of a record's logs and replies.

use std::collections::{BTreeMap, BTreeSet};

use reprolab_core::dialect::Reply;
use reprolab_core::record::{Ending, Exchange, Exec, Micros, VariantRecord};
use reprolab_core::scenario::Values;
use reprolab_core::util::text::clip;
use serde_json::Value;

/// At most `limit` characters of what may not be UTF-8.
pub fn of_bytes(bytes: &[u8], limit: usize) -> String {
    clip(&String::from_utf8_lossy(&bytes[..bytes.len().min(4 * limit + 4)]), limit)
}

/// The log's lines with these numbers, each with its time.
pub fn log_lines(
    record: &VariantRecord,
    numbers: &BTreeSet<u64>,
    limit: usize,
) -> BTreeMap<u64, (Micros, String)> {
    let mut lines = BTreeMap::new();
    if !numbers.is_empty() {
        record.each_log_line(|line| {
            if numbers.contains(&line.number) {
                lines.insert(line.number, (line.at, of_bytes(line.text, limit)));
            }
        });
    }
    lines
}

/// What the templates stood for at that moment.
pub fn values_at(record: &VariantRecord, at: Micros) -> Option<&Values> {
    let repeat = record.round_at(at).map_or(0, |round| round.repeat);
    record.scopes.get(repeat as usize).map(|scope| &scope.values)
}

/// What came back from a request or a probe.
pub struct Answer {
    /// `HTTP 200`, `timed out`, `exited with status 1`.
    pub ending: String,
    pub text: String,
    /// Whether a model wrote the text. Any other may hold times and ids.
    pub is_generated: bool,
}

impl Answer {
    pub fn to_request(record: &VariantRecord, exchange: &Exchange) -> Self {
        let mut ending: Vec<String> =
            exchange.status.iter().map(|status| format!("HTTP {status}")).collect();
        let how = match &exchange.ending {
            Ending::Complete => None,
            Ending::Disconnected => Some("disconnected as planned"),
            Ending::TimedOut => Some("timed out"),
            Ending::Stalled => Some("stalled"),
            Ending::Overflowed => Some("too long"),
            Ending::Broken(_) => Some("connection broke"),
        };
        ending.extend(how.map(str::to_owned));
        let Some(bytes) = record.bytes(exchange.reply) else {
            ending.push("not in the record".into());
            return Self { ending: ending.join(", "), text: String::new(), is_generated: false };
        };
        let reply = Reply::parse(&exchange.path, exchange.content_type.as_deref(), bytes);
        let (text, is_generated) = match &reply.faults.error {
            _ if !exchange.succeeded() => (reply.body().into_owned(), false),
            Some(error) => {
                ending.push("error frame".into());
                (error.to_string(), false)
            }
            None => {
                if reply.faults.defect.is_some() && exchange.ending == Ending::Complete {
                    ending.push("malformed".into());
                }
                let text = match reply.generated() {
                    Value::String(text) => text,
                    other => other.to_string(),
                };
                (text, !reply.choices.is_empty())
            }
        };
        Self { ending: ending.join(", "), text, is_generated }
    }

    pub fn to_probe(record: &VariantRecord, exec: &Exec) -> Self {
        let stdout = record.bytes(exec.stdout).unwrap_or_default();
        Self {
            ending: exec.exit.map_or("timed out".into(), |exit| exit.to_string()),
            text: String::from_utf8_lossy(&stdout).trim_end().to_owned(),
            is_generated: false,
        }
    }
}
