//! One round of a `send` step: all its requests, each at its time.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexMap;
use reprolab_core::dialect::script::NotScripted;
use reprolab_core::error::LabError;
use reprolab_core::record::{Ending, Purpose};
use reprolab_core::scenario::{After, Request, Shutdown};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Prompts;
use super::reference::{Unanswered, scorer};
use super::saved::Saved;
use crate::engine::{HttpRequest, LiveEngine, Outgoing, Timeouts};

/// A `rate` that the engine can't keep up with must not pile up without end.
const MAX_IN_FLIGHT: usize = 10_000;

pub struct SendRound<'a> {
    pub engine: &'a LiveEngine,
    pub prompts: &'a Prompts,
    pub saved: &'a Saved,
    pub timeouts: Timeouts,
    /// The step's requests, with their templates filled.
    pub requests: &'a IndexMap<String, Request>,
    pub round: u32,
    /// Which of the step's rounds this is, over all repeats. It seeds prompts and jitter.
    pub ordinal: u64,
    /// When sustained requests stop.
    pub deadline: Option<Instant>,
    pub stop: Option<&'a Shutdown>,
}

struct InProgress<'a> {
    began: Instant,
    /// Each is cancelled at its request's first token, or when that request has ended without one.
    first_tokens: HashMap<&'a str, CancellationToken>,
    /// Connections are refused, so there is no point in sustaining the load.
    refused: Cell<bool>,
    finished: Cell<u64>,
}

impl InProgress<'_> {
    /// When something that comes `after` is due. It waits if that isn't known yet.
    async fn moment(&self, after: Option<&After>) -> Instant {
        match after {
            Some(After::Delay(delay)) => self.began + delay.0,
            Some(After::Event(event)) => {
                // That request may have been left out.
                if let Some(token) = self.first_tokens.get(event.first_token.as_str()) {
                    token.cancelled().await;
                }
                Instant::now()
            }
            None => self.began,
        }
    }
}

impl SendRound<'_> {
    /// Returns whether the engine was signalled to stop.
    pub async fn run(&self) -> Result<bool> {
        // Composed first, so that requests that are meant to leave together do.
        let fixed = async |request: &Request| match request.prompt_tokens() {
            None => self.compose(request, None).await.map(Some),
            Some(_) => Ok(None),
        };
        let composed = try_join_all(self.requests.values().map(fixed)).await?;
        let state = InProgress {
            began: Instant::now(),
            first_tokens: self
                .requests
                .keys()
                .map(|name| (name.as_str(), CancellationToken::new()))
                .collect(),
            refused: Cell::new(false),
            finished: Cell::new(0),
        };
        let requests =
            try_join_all(self.requests.iter().zip(&composed).map(|((name, request), fixed)| {
                self.copies(name, request, fixed.as_ref(), &state)
            }));
        let stop = async {
            let Some(shutdown) = self.stop else { return Ok(false) };
            // During start-up, the delay has been waited for already.
            if !shutdown.during_start {
                sleep_until(state.moment(shutdown.after.as_ref()).await).await;
            }
            self.engine.shut_down(shutdown).await
        };
        Ok(tokio::try_join!(requests, stop)?.1)
    }

    async fn compose(&self, request: &Request, seeded: Option<&str>) -> Result<HttpRequest> {
        let mut composed = HttpRequest::compose(request, self.engine.model.as_deref(), seeded)?;
        let Some(say) = &request.say else { return Ok(composed) };
        let body = serde_json::from_slice(&composed.body).unwrap_or_default();
        match Box::pin(scorer(self.engine).scripted(&composed.path, &body, say)).await {
            Ok(body) => composed.body = body.to_string().into(),
            // The request itself then shows what is wrong with the engine, or is not judged.
            Err(error) if error.is::<Unanswered>() => {}
            Err(error) if error.is::<NotScripted>() => {
                bail!(LabError::new(
                    error.to_string(),
                    "set `model: scripted`, or `scripted-hf` for vLLM"
                ))
            }
            Err(error) => return Err(error),
        }
        Ok(composed)
    }

    async fn copies(
        &self,
        name: &str,
        request: &Request,
        fixed: Option<&HttpRequest>,
        state: &InProgress<'_>,
    ) -> Result<()> {
        let _release_waiters = state.first_tokens[name].clone().drop_guard();
        let start = state.moment(request.after.as_ref()).await;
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
            if copy > 0 && request.is_sustained() && (is_over || state.refused.get()) {
                break;
            }
            in_flight.push(self.one(name, request, fixed, copy, state));
        }
        while in_flight.next().await.transpose()?.is_some() {}
        Ok(())
    }

    async fn one(
        &self,
        name: &str,
        request: &Request,
        fixed: Option<&HttpRequest>,
        copy: u32,
        state: &InProgress<'_>,
    ) -> Result<()> {
        let ordinal = self.ordinal.wrapping_mul(request.copies().into()).wrapping_add(copy.into());
        let outgoing = match fixed {
            Some(fixed) => fixed,
            None => {
                let text =
                    request.seeded().map(|it| self.prompts.text(name, it, ordinal)).transpose()?;
                &self.compose(request, text.as_deref()).await?
            }
        };
        if let Some(jitter) = request.jitter {
            tokio::time::sleep(jitter.0.mul_f64(self.prompts.jitter(name, ordinal))).await;
        }
        let sending = Outgoing {
            purpose: Purpose::Round(self.round),
            name,
            copy,
            request: outgoing,
            key: None,
            timeouts: Timeouts {
                disconnect: request.disconnect.map(|time| time.0),
                ..self.timeouts
            },
        };
        let observation = self.engine.send(sending, || state.first_tokens[name].cancel()).await?;
        if copy == 0 {
            self.saved.take_from(request, Some(&observation));
        }
        let exchange = observation.exchange;
        if exchange.status.is_none() && matches!(exchange.ending, Ending::Broken(_)) {
            state.refused.set(true);
        }
        if request.is_sustained() {
            state.finished.update(|finished| finished + 1);
            if state.finished.get().is_multiple_of(16) {
                self.engine.progress.advanced(state.finished.get(), None);
            }
        }
        Ok(())
    }
}
