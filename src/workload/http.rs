//! Sends one request, once, and notes when things happened.

use std::error::Error;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap};

use crate::dialect::{marks_first_token, sse};
use crate::record::{Ending, Entry, Exchange, Purpose, Writer};
use crate::scenario::Env;
use crate::util::digest;

const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Outgoing {
    pub method: String,
    pub path: String,
    pub headers: Env,
    pub body: Bytes,
}

impl Outgoing {
    fn key(&self) -> String {
        let head = format!("{} {} {:?}\n", self.method, self.path, self.headers);
        digest::short(&digest::of_bytes([head.as_bytes(), &self.body].concat())).to_owned()
    }
}

#[derive(Clone, Copy)]
pub struct Patience {
    pub request: Duration,
    pub stall: Duration,
    pub disconnect: Option<Duration>,
}

pub struct Incoming {
    pub sent: Instant,
    pub first_token: Option<Instant>,
    pub ended: Instant,
    pub status: Option<u16>,
    pub content_type: Option<String>,
    pub bytes: Vec<u8>,
    pub ending: Ending,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
}

impl Client {
    pub fn new(base: String) -> Result<Self> {
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            // llama-server closes a connection after a stream without saying so. Reusing it would fail.
            .pool_max_idle_per_host(0)
            .tls_built_in_root_certs(base.starts_with("https"))
            .build()?;
        Ok(Self { http, base })
    }

    /// For readiness, outside any step.
    pub async fn get(&self, path: &str, headers: &Env) -> Result<(u16, Vec<u8>)> {
        let request = Outgoing {
            method: "GET".into(),
            path: path.into(),
            headers: headers.clone(),
            body: Bytes::new(),
        };
        let patience = Patience {
            request: Duration::from_secs(10),
            stall: Duration::from_secs(10),
            disconnect: None,
        };
        let incoming = self.send(self.prepare(&request)?, patience, || ()).await?;
        Ok((incoming.status.with_context(|| format!("{:?}", incoming.ending))?, incoming.bytes))
    }

    pub fn prepare(&self, request: &Outgoing) -> Result<reqwest::Request> {
        let mut headers = HeaderMap::new();
        if !request.body.is_empty() {
            headers.insert(
                CONTENT_TYPE,
                reqwest::header::HeaderValue::from_static("application/json"),
            );
        }
        for (name, value) in &request.headers {
            let value = value
                .parse()
                .ok()
                .with_context(|| format!("the header {name} has a control character"))?;
            headers.insert(name.parse::<reqwest::header::HeaderName>()?, value);
        }
        let builder = self
            .http
            .request(request.method.parse()?, [&*self.base, &request.path].concat())
            .headers(headers);
        let has_body = !request.body.is_empty() || request.method != "GET";
        Ok(if has_body { builder.body(request.body.clone()) } else { builder }.build()?)
    }

    /// Fails only if this machine can't make the request, which says nothing about the engine.
    pub async fn send(
        &self,
        request: reqwest::Request,
        patience: Patience,
        on_first_token: impl Fn(),
    ) -> Result<Incoming> {
        let sent = Instant::now();
        let mut incoming = Incoming {
            sent,
            first_token: None,
            ended: sent,
            status: None,
            content_type: None,
            bytes: Vec::new(),
            ending: Ending::Complete,
        };
        let (limit, at_limit) = match patience.disconnect {
            Some(after) => (after, Ending::Disconnected),
            None => (patience.request, Ending::TimedOut),
        };
        let received = tokio::time::timeout(
            limit,
            self.receive(request, patience.stall, &mut incoming, on_first_token),
        )
        .await;
        incoming.ended = Instant::now();
        incoming.ending = match received {
            Err(_) => at_limit,
            Ok(Ok(ending)) => ending,
            Ok(Err(error)) => {
                let cause =
                    std::iter::successors(Some(&error as &(dyn Error + 'static)), |error| {
                        (*error).source()
                    })
                    .last()
                    .unwrap_or(&error);
                let code =
                    cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error);
                if matches!(
                    code,
                    Some(
                        libc::EMFILE
                            | libc::ENFILE
                            | libc::EADDRNOTAVAIL
                            | libc::ENOBUFS
                            | libc::ENOMEM
                    )
                ) {
                    anyhow::bail!(
                        "this machine can't open another connection: {cause}\nhint: lower `count` or `concurrency`, or raise `ulimit -n`"
                    );
                }
                Ending::Broken(cause.to_string())
            }
        };
        Ok(incoming)
    }

    async fn receive(
        &self,
        request: reqwest::Request,
        stall: Duration,
        incoming: &mut Incoming,
        on_first_token: impl Fn(),
    ) -> reqwest::Result<Ending> {
        let mut response = self.http.execute(request).await?;
        incoming.status = Some(response.status().as_u16());
        incoming.content_type = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .map(str::to_owned);
        let mut watching = Some(sse::Parser::default());
        let mut heard = tokio::time::Instant::now();
        // Moved only when it fires: a new timer for every chunk would cost more than reading it.
        let mut silence = std::pin::pin!(tokio::time::sleep(stall));
        loop {
            let chunk = tokio::select! {
                biased;
                chunk = response.chunk() => chunk?,
                () = &mut silence => {
                    if heard.elapsed() >= stall {
                        return Ok(Ending::Stalled);
                    }
                    silence.as_mut().reset(heard + stall);
                    continue;
                }
            };
            let Some(chunk) = chunk else { return Ok(Ending::Complete) };
            heard = tokio::time::Instant::now();
            if incoming.bytes.len() + chunk.len() > MAX_REPLY_BYTES {
                return Ok(Ending::Overflowed);
            }
            incoming.bytes.extend_from_slice(&chunk);
            if let Some(parser) = &mut watching {
                let mut found = false;
                parser.feed(&chunk, &mut |frame| found = found || marks_first_token(&frame));
                if found {
                    (incoming.first_token, watching) = (Some(heard.into_std()), None);
                    on_first_token();
                }
            }
        }
    }
}

/// Who a request is in the record.
pub struct Identity<'a> {
    pub purpose: Purpose,
    pub name: &'a str,
    pub copy: u32,
    /// Default: a digest of the request.
    pub key: Option<&'a str>,
}

pub fn record(
    writer: &Writer,
    identity: Identity,
    request: &Outgoing,
    incoming: &Incoming,
) -> Result<()> {
    // A digest of a short secret could be guessed at.
    let key = || {
        let scrub =
            |(name, value): (&String, &String)| (name.clone(), writer.secrets.scrub_text(value));
        let body = Bytes::from(writer.secrets.scrub(&request.body).into_owned());
        Outgoing {
            method: request.method.clone(),
            path: writer.secrets.scrub_text(&request.path),
            headers: request.headers.iter().map(scrub).collect(),
            body,
        }
        .key()
    };
    writer.write(Entry::Request(Exchange {
        purpose: identity.purpose,
        name: identity.name.to_owned(),
        copy: identity.copy,
        method: request.method.clone(),
        path: request.path.clone(),
        headers: request.headers.clone(),
        body: writer.store(&request.body)?,
        key: identity.key.map_or_else(key, str::to_owned),
        sent: writer.clock.at(incoming.sent),
        first_token: incoming.first_token.map(|at| writer.clock.at(at)),
        ended: writer.clock.at(incoming.ended),
        status: incoming.status,
        content_type: incoming.content_type.clone(),
        reply: writer.store(&incoming.bytes)?,
        ending: incoming.ending.clone(),
    }))
}
