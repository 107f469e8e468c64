//! The requests of a round side by side, so that an overlap can be seen.

use indexmap::IndexMap;
use reprolab_core::judge::VariantResult;
use reprolab_core::record::{Entry, Exchange, Exec, Micros, VariantRecord};
use reprolab_core::scenario::Plan;
use reprolab_core::util::text::{clip, shell_line};
use serde::Serialize;

use super::scale::{Scale, Span, Tick, duration};
use crate::report::excerpt::{self, Answer};

const MAX_ROUNDS: usize = 4;
const MAX_BARS: usize = 32;
const MAX_BODY_CHARS: usize = 700;

#[derive(Serialize)]
pub struct Timelines {
    rounds: Vec<Timeline>,
    /// How many rounds the variant has.
    of: usize,
}

#[derive(Serialize)]
struct Timeline {
    title: String,
    ticks: Vec<Tick>,
    bars: Vec<Bar>,
    omitted: u64,
    /// Where the engine died.
    death: Option<f64>,
}

#[derive(Serialize)]
struct Bar {
    name: String,
    /// Until the first token; for a stream that never gave one, all of it.
    waiting: Option<Span>,
    /// The tokens of a stream, or all of any other request.
    rest: Option<Span>,
    is_stream: bool,
    ending: String,
    took: String,
    first_token: Option<String>,
    failed: Vec<String>,
    sent: String,
    got: String,
}

/// A round's requests that are nearest in time to its focus.
#[derive(Default)]
struct Chosen {
    focus: Micros,
    exchanges: Vec<Exchange>,
    seen: u64,
}

impl Chosen {
    fn offer(&mut self, exchange: Exchange) {
        self.seen += 1;
        self.exchanges.push(exchange);
        if self.exchanges.len() >= 4 * MAX_BARS {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let focus = self.focus;
        self.exchanges.sort_by_key(|exchange| {
            let distance =
                focus.saturating_sub(exchange.ended).max(exchange.sent.saturating_sub(focus));
            (exchange.ended != focus, distance, exchange.sent)
        });
        self.exchanges.truncate(MAX_BARS);
    }
}

/// By id: the rounds in which each check first failed, one that was cut short, and the first of
/// each other step.
fn choose(plan: &Plan, result: &VariantResult, record: &VariantRecord) -> IndexMap<u32, Chosen> {
    let step_of = |id: u32| record.rounds.get(id as usize)?.step.clone();
    let is_work =
        |id: u32| step_of(id).and_then(|name| plan.step(&name)).is_some_and(|step| step.is_work());
    let mut chosen = IndexMap::new();
    let firsts = result.failed.iter().filter_map(|check| check.examples.first());
    for (id, focus) in firsts.filter_map(|first| first.round.zip(first.at)) {
        if is_work(id) && chosen.len() < MAX_ROUNDS {
            chosen.entry(id).or_insert(Chosen { focus, ..Chosen::default() });
        }
    }
    for round in record.rounds.iter() {
        let is_new_step = || chosen.keys().all(|id| step_of(*id) != round.step.clone());
        if chosen.len() < MAX_ROUNDS && is_new_step() && is_work(round.id) {
            chosen.insert(round.id, Chosen::default());
        }
    }
    // What led up to the end of a killed run matters most.
    chosen.insert(record.rounds.len() as u32, Chosen { focus: Micros::MAX, ..Chosen::default() });
    chosen.sort_keys();
    chosen
}

pub fn draw(plan: &Plan, result: &VariantResult, record: &VariantRecord) -> Timelines {
    let mut chosen = choose(plan, result, record);
    record.each_entry(|entry| {
        if let Entry::Request(exchange) = entry
            && let Some(round) = exchange.round().and_then(|id| chosen.get_mut(&id))
        {
            round.offer(exchange);
        }
    });
    let timeline = |(id, chosen)| Drawing { plan, result, record, id }.timeline(chosen);
    Timelines { rounds: chosen.into_iter().filter_map(timeline).collect(), of: record.rounds.len() }
}

struct Drawing<'a> {
    plan: &'a Plan,
    result: &'a VariantResult,
    record: &'a VariantRecord,
    /// The round's.
    id: u32,
}

impl Drawing<'_> {
    fn timeline(&self, mut chosen: Chosen) -> Option<Timeline> {
        chosen.trim();
        chosen.exchanges.sort_by_key(|exchange| exchange.sent);
        let probe = self.record.execs.iter().find(|exec| exec.round == self.id);
        let probe = probe.as_deref();
        let death = self.record.deaths.iter().find(|death| death.round == self.id);
        let spans = || {
            let requests = chosen.exchanges.iter().map(|exchange| (exchange.sent, exchange.ended));
            requests.chain(probe.map(|exec| (exec.began, exec.ended)))
        };
        let end = spans().map(|span| span.1).chain(death.map(|death| death.at)).max()?;
        let scale = Scale::new(spans().map(|span| span.0).min()?, end);
        let requests = chosen.exchanges.iter().map(|exchange| self.request(exchange, scale));
        Some(Timeline {
            title: self.title(),
            ticks: scale.ticks(scale.from),
            bars: requests.chain(probe.map(|exec| self.probe(exec, scale))).collect(),
            omitted: chosen.seen - chosen.exchanges.len() as u64,
            death: death.map(|death| scale.place(death.at)),
        })
    }

    fn title(&self) -> String {
        let Some(round) = self.record.rounds.get(self.id as usize) else {
            return "the round that was cut short".into();
        };
        let repeat = match self.plan.repeat {
            1 => String::new(),
            _ => format!("repeat {}, ", u64::from(round.repeat) + 1),
        };
        let step = clip(round.step.as_deref().unwrap_or_default(), 100);
        format!("{repeat}step {step}, round {}", u64::from(round.index) + 1)
    }

    /// The checks that have an example in this round which `is_own` accepts.
    fn failed(&self, is_own: impl Fn(&reprolab_core::judge::Failure) -> bool) -> Vec<String> {
        let checks = self.result.failed.iter().filter(|check| {
            check.examples.iter().any(|failure| failure.round == Some(self.id) && is_own(failure))
        });
        checks.take(3).map(|check| clip(&check.check, 60)).collect()
    }

    fn request(&self, exchange: &Exchange, scale: Scale) -> Bar {
        let request = self.plan.request(&exchange.name);
        let name = match request.is_some_and(|request| request.copies() > 1) || exchange.copy > 0 {
            true => format!("{} #{}", clip(&exchange.name, 60), u64::from(exchange.copy) + 1),
            false => clip(&exchange.name, 60),
        };
        let is_stream =
            exchange.content_type.as_ref().is_some_and(|kind| kind.contains("event-stream"));
        let first_token = exchange.first_token.filter(|_| is_stream);
        let rest_from = if is_stream { first_token } else { Some(exchange.sent) };
        let body = self.record.bytes(exchange.body).unwrap_or_default();
        let answer = Answer::to_request(self.record, exchange);
        Bar {
            name,
            waiting: is_stream
                .then(|| scale.span(exchange.sent, first_token.unwrap_or(exchange.ended))),
            rest: rest_from.map(|from| scale.span(from, exchange.ended)),
            is_stream,
            ending: answer.ending,
            took: duration(exchange.ended.saturating_sub(exchange.sent)),
            first_token: first_token.map(|at| duration(at.saturating_sub(exchange.sent))),
            failed: self.failed(|failure| {
                failure.at == Some(exchange.ended) && failure.place.contains(&exchange.name)
            }),
            sent: format!(
                "{} {}",
                clip(&format!("{} {}", exchange.method, exchange.path), 200),
                excerpt::of_bytes(&body, MAX_BODY_CHARS)
            ),
            got: clip(&answer.text, MAX_BODY_CHARS),
        }
    }

    fn probe(&self, exec: &Exec, scale: Scale) -> Bar {
        let answer = Answer::to_probe(self.record, exec);
        Bar {
            name: "probe".into(),
            waiting: None,
            rest: Some(scale.span(exec.began, exec.ended)),
            is_stream: false,
            ending: answer.ending,
            took: duration(exec.ended.saturating_sub(exec.began)),
            first_token: None,
            failed: self.failed(|_| true),
            sent: clip(&shell_line(&exec.command), MAX_BODY_CHARS),
            got: clip(&answer.text, MAX_BODY_CHARS),
        }
    }
}
