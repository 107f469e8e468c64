//! One round of a `send` step: all its requests, each at its time.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexMap;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::bench::Bench;
use super::compose::compose;
use super::http::{self, Identity, Incoming, Outgoing, Patience};
use super::prompts::{self, Prompts};
use super::server::Server;
use crate::record::{Ending, Purpose};
use crate::scenario::{After, Request, Step};

/// A `rate` that the engine can't keep up with must not pile up without end.
const MAX_IN_FLIGHT: usize = 10_000;

/// The worst sign, in a round's replies, that the engine may be going down.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Trouble {
    #[default]
    None,
    ServerError,
    /// A broken connection, a time-out or an error frame.
    Severe,
}

pub struct Volley<'a> {
    pub bench: &'a Bench<'a>,
    pub server: &'a Server,
    pub prompts: &'a Prompts,
    pub step: &'a Step,
    /// The step's requests, with their templates filled.
    pub requests: &'a IndexMap<String, Request>,
    pub round: u32,
    /// Which of the step's rounds this is, over all repeats. It seeds prompts and jitter.
    pub ordinal: u64,
    /// When sustained requests stop.
    pub deadline: Option<Instant>,
}

struct Shared<'a> {
    began: Instant,
    /// Each is cancelled at its request's first token, or when that request has ended without one.
    first_tokens: HashMap<&'a str, CancellationToken>,
    trouble: Cell<Trouble>,
    /// Connections are refused, so there is no point in sustaining the load.
    refused: Cell<bool>,
    finished: Cell<u64>,
}

impl Volley<'_> {
    pub async fn fire(&self) -> Result<Trouble> {
        // Composed first, so that requests that are meant to leave together do.
        let fixed = |request: &Request| {
            request
                .prompt_tokens()
                .is_none()
                .then(|| compose(request, self.server.model.as_deref(), None))
                .transpose()
        };
        let composed: Vec<Option<Outgoing>> =
            self.requests.values().map(fixed).collect::<Result<_>>()?;
        let shared = Shared {
            began: Instant::now(),
            first_tokens: self
                .requests
                .keys()
                .map(|name| (name.as_str(), CancellationToken::new()))
                .collect(),
            trouble: Cell::default(),
            refused: Cell::new(false),
            finished: Cell::new(0),
        };
        try_join_all(
            self.requests.iter().zip(&composed).map(|((name, request), fixed)| {
                self.copies(name, request, fixed.as_ref(), &shared)
            }),
        )
        .await?;
        Ok(shared.trouble.get())
    }

    async fn copies(
        &self,
        name: &str,
        request: &Request,
        fixed: Option<&Outgoing>,
        shared: &Shared<'_>,
    ) -> Result<()> {
        let _release_waiters = shared.first_tokens[name].clone().drop_guard();
        let start = match &request.after {
            Some(After::Delay(delay)) => shared.began + delay.0,
            Some(After::Event(event)) => {
                shared.first_tokens[event.first_token.as_str()].cancelled().await;
                Instant::now()
            }
            None => shared.began,
        };
        let deadline = self.deadline.filter(|_| request.is_sustained());
        let count = if deadline.is_some() {
            request.count.map_or(u32::MAX, |count| count.get())
        } else {
            request.copies()
        };
        let width = request.concurrency.map_or(MAX_IN_FLIGHT, |width| width.get() as usize);
        let mut in_flight = FuturesUnordered::new();
        for copy in 0..count {
            let due = start
                + request.rate.map_or(Duration::ZERO, |rate| {
                    Duration::from_secs_f64(f64::from(copy) / rate.0)
                });
            if copy > 0 && deadline.is_some_and(|deadline| due >= deadline) {
                break;
            }
            while in_flight.len() >= width || due > Instant::now() {
                tokio::select! {
                    Some(sent) = in_flight.next() => sent?,
                    () = sleep_until(due), if in_flight.len() < width => {}
                }
            }
            let is_over = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if copy > 0 && request.is_sustained() && (is_over || shared.refused.get()) {
                break;
            }
            in_flight.push(self.one(name, request, fixed, copy, shared));
        }
        while in_flight.next().await.transpose()?.is_some() {}
        Ok(())
    }

    async fn one(
        &self,
        name: &str,
        request: &Request,
        fixed: Option<&Outgoing>,
        copy: u32,
        shared: &Shared<'_>,
    ) -> Result<()> {
        let site = self.bench.site;
        let ordinal = self.ordinal.wrapping_mul(request.copies().into()).wrapping_add(copy.into());
        let outgoing = match fixed {
            Some(fixed) => fixed,
            None => {
                let text =
                    self.prompts.text(name, request.prompt_tokens().unwrap_or(1), ordinal)?;
                &compose(request, self.server.model.as_deref(), Some(&text))?
            }
        };
        let prepared = self.server.client.prepare(outgoing)?;
        if let Some(jitter) = request.jitter {
            tokio::time::sleep(
                jitter.0.mul_f64(prompts::rng(site.seed, "jitter", name, ordinal).f64()),
            )
            .await;
        }
        let patience = Patience {
            request: self.step.timeout.map_or(site.plan.timeouts.request(), |time| time.0),
            stall: site.plan.timeouts.stall(),
            disconnect: request.disconnect.map(|time| time.0),
        };
        let incoming = self
            .server
            .client
            .send(prepared, patience, || shared.first_tokens[name].cancel())
            .await?;
        let trouble = trouble_in(&incoming);
        if trouble > shared.trouble.get() {
            shared.trouble.set(trouble);
        }
        if incoming.status.is_none() && matches!(incoming.ending, Ending::Broken(_)) {
            shared.refused.set(true);
        }
        if request.is_sustained() {
            shared.finished.update(|finished| finished + 1);
            if shared.finished.get().is_multiple_of(16) {
                site.progress.advanced(shared.finished.get(), None);
            }
        }
        http::record(
            site.record,
            Identity { purpose: Purpose::Round(self.round), name, copy, key: None },
            outgoing,
            &incoming,
        )
    }
}

fn trouble_in(incoming: &Incoming) -> Trouble {
    let end = &incoming.bytes[incoming.bytes.len().saturating_sub(2048)..];
    let has = |text: &[u8]| memchr::memmem::find(end, text).is_some();
    let is_stream =
        incoming.content_type.as_ref().is_some_and(|kind| kind.contains("event-stream"));
    let ends_well = has(b"[DONE]") || has(br#""stop":true"#);
    match incoming.ending {
        Ending::Disconnected => Trouble::None,
        Ending::Complete if is_stream && (has(br#""error":"#) || has(b"error: ") || !ends_well) => {
            Trouble::Severe
        }
        Ending::Complete if incoming.status >= Some(500) => Trouble::ServerError,
        Ending::Complete => Trouble::None,
        _ => Trouble::Severe,
    }
}
