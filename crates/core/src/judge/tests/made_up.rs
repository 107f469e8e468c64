//! Scenarios and records that are made up in memory: no process runs, and no file is read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::dialect::CHAT_PATH;
use crate::judge::{VariantResult, judge_variants};
use crate::record::*;
use crate::scenario::{self, yaml};

const SECOND: Micros = 1_000_000;

/// One variant's record, written round by round. Each round lasts ten seconds.
#[derive(Clone, Default)]
pub struct Made {
    entries: Vec<Entry>,
    replies: Vec<u8>,
    log: String,
    rounds: Vec<Round>,
    engine: u32,
    pub integrity: Option<Integrity>,
}

pub fn chat(text: &str) -> Value {
    let message = json!({"role": "assistant", "content": text});
    json!({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
}

impl Made {
    pub fn round(mut self, step: &str) -> Self {
        let id = self.rounds.len() as u32;
        let began = Micros::from(id) * 10 * SECOND;
        let earlier = self.rounds.iter().filter(|round| round.step.as_deref() == Some(step));
        self.rounds.push(Round {
            id,
            repeat: 0,
            step: Some(step.into()),
            index: earlier.count() as u32,
            engine: Some(self.engine),
            began,
            ended: began + 9 * SECOND,
            before: Usage::default(),
            after: Usage::default(),
            memory_sampled: None,
            device_memory: None,
        });
        self
    }

    /// The round at hand, and the time `seconds` into it.
    fn at(&self, seconds: u64) -> (u32, Micros) {
        let round = self.rounds.last().unwrap();
        (round.id, round.began + seconds * SECOND)
    }

    pub fn entry(mut self, entry: Entry) -> Self {
        self.entries.push(entry);
        self
    }

    fn store(&mut self, bytes: &[u8]) -> Extent {
        let offset = self.replies.len() as u64;
        self.replies.extend(bytes);
        Extent { offset, length: bytes.len() as u64 }
    }

    pub fn reply(self, name: &str, status: u16, body: &Value) -> Self {
        self.exchange(name, CHAT_PATH, "{}", status, &body.to_string())
    }

    /// It ends a second into the round.
    pub fn exchange(mut self, name: &str, path: &str, sent: &str, status: u16, got: &str) -> Self {
        let (round, ended) = self.at(1);
        let (body, reply) = (self.store(sent.as_bytes()), self.store(got.as_bytes()));
        let content_type = if got.contains("data:") {
            Some("text/event-stream".into())
        } else {
            got.ends_with("}\n").then(|| "application/x-ndjson".into())
        };
        self.entry(Entry::Request(Exchange {
            purpose: Purpose::Round(round),
            name: name.into(),
            copy: 0,
            method: "POST".into(),
            path: path.into(),
            headers: Default::default(),
            body,
            key: name.into(),
            sent: ended - SECOND,
            first_token: None,
            ended,
            status: Some(status),
            content_type,
            reply_headers: Default::default(),
            reply,
            ending: Ending::Complete,
        }))
    }

    /// A round of the step `s` for each letter: `.` is a good reply to `a`, `x` an HTTP 500, and any
    /// other letter a reply that says it.
    pub fn rounds(letters: &str) -> Self {
        letters.chars().fold(Self::default(), |made, letter| match letter {
            '.' => made.round("s").reply("a", 200, &chat("fine")),
            'x' => made.round("s").reply("a", 500, &json!({"error": "boom"})),
            _ => made.round("s").reply("a", 200, &chat(&letter.to_string())),
        })
    }

    pub fn dies(mut self, seconds: u64, signal: i32) -> Self {
        let (round, at) = self.at(seconds);
        self.engine += 1;
        self.entry(Entry::Death(Death {
            round,
            at,
            exit: Exit::Signal(signal),
            tail: "".into(),
            stack: None,
        }))
    }

    pub fn out_of_memory(self) -> Self {
        let (round, at) = self.at(1);
        self.entry(Entry::OomKill(OomKill { round, at, count: 1, is_ours: false }))
    }

    pub fn logs(mut self, line: &str) -> Self {
        self.log += &format!("{}{line}\n", LogLine::prefix(self.at(1).1, Stream::Stderr));
        self
    }

    fn record(&self) -> VariantRecord {
        let rounds = self.rounds.iter().cloned().map(Entry::Round);
        let line = |entry| serde_json::to_string(&entry).unwrap() + "\n";
        let journal: String = self.entries.iter().cloned().chain(rounds).map(line).collect();
        let mut record = VariantRecord::in_memory(HashMap::from([
            (JOURNAL_FILE, journal.into_bytes()),
            (REPLIES_FILE, self.replies.clone()),
            (LOG_FILE, self.log.clone().into_bytes()),
        ]));
        record.integrity = self.integrity.clone().unwrap_or(record.integrity);
        record
    }
}

/// Unless `yaml` has steps, it gets the step `s`, which sends the request `a`.
pub fn judge(yaml: &str, variants: &[Made]) -> Vec<VariantResult> {
    let steps =
        if yaml.contains("steps:") { "" } else { "steps: [{name: s, send: {a: {prompt: hi}}}]" };
    let lab = if yaml.contains("lab:") { "" } else { "lab: {api: openai, serve: [unused]}" };
    let text = format!("{lab}\n{steps}\n{yaml}");
    let root = yaml::parse(Path::new("/s.yaml"), text).unwrap();
    let scenario = scenario::resolve(root, vec![PathBuf::from("/s.yaml")], &[]).unwrap();
    judge_variants(&scenario, &variants.iter().map(Made::record).collect::<Vec<_>>())
}
