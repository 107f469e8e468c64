//! Sends one request, once, and notes when things happened.

use std::error::Error;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::header::{CONTENT_TYPE, HeaderMap};

use super::{HttpRequest, Timeouts};
use crate::dialect::FirstToken;
use crate::error::LabError;
use crate::record::Ending;

const MAX_REPLY_BYTES: usize = 64 << 20;
/// These say that this machine is out of sockets or memory, and nothing about the engine.
const LOCAL_ERRORS: [i32; 5] =
    [libc::EMFILE, libc::ENFILE, libc::EADDRNOTAVAIL, libc::ENOBUFS, libc::ENOMEM];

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
            // llama-server closes a connection after a stream without saying so. Reusing it would
            // fail.
            .pool_max_idle_per_host(0)
            .tls_built_in_root_certs(base.starts_with("https"))
            .build()?;
        Ok(Self { http, base })
    }

    /// The status and the body. For the tool's own questions, outside any step.
    pub async fn ask(&self, request: &HttpRequest) -> Result<(u16, Vec<u8>)> {
        let limit = Duration::from_secs(10);
        let timeouts = Timeouts { request: limit, stall: limit, disconnect: None };
        let incoming = self.send(request, timeouts, || ()).await?;
        Ok((incoming.status.with_context(|| format!("{:?}", incoming.ending))?, incoming.bytes))
    }

    fn prepare(&self, request: &HttpRequest) -> Result<reqwest::Request> {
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
        request: &HttpRequest,
        timeouts: Timeouts,
        on_first_token: impl Fn(),
    ) -> Result<Incoming> {
        let prepared = self.prepare(request)?;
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
        let (limit, at_limit) = match timeouts.disconnect {
            Some(after) => (after, Ending::Disconnected),
            None => (timeouts.request, Ending::TimedOut),
        };
        let watch = FirstToken::new(&request.path);
        let receiving =
            self.receive(prepared, timeouts.stall, &mut incoming, watch, on_first_token);
        let received = tokio::time::timeout(limit, receiving).await;
        incoming.ended = Instant::now();
        incoming.ending = match received {
            Err(_) => at_limit,
            Ok(Ok(ending)) => ending,
            Ok(Err(error)) => Ending::Broken(cause_of(&error)?),
        };
        Ok(incoming)
    }

    async fn receive(
        &self,
        request: reqwest::Request,
        stall: Duration,
        incoming: &mut Incoming,
        watch: FirstToken,
        on_first_token: impl Fn(),
    ) -> reqwest::Result<Ending> {
        let mut response = self.http.execute(request).await?;
        incoming.status = Some(response.status().as_u16());
        incoming.content_type = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .map(str::to_owned);
        let mut watching = Some(watch);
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
            if watching.take_if(|watch| watch.is_in(&chunk)).is_some() {
                incoming.first_token = Some(heard.into_std());
                on_first_token();
            }
        }
    }
}

/// Why a connection broke. Fails if this machine is to blame.
fn cause_of(error: &reqwest::Error) -> Result<String> {
    let mut cause: &(dyn Error + 'static) = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    let code = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error);
    if code.is_some_and(|code| LOCAL_ERRORS.contains(&code)) {
        let problem = format!("this machine can't open another connection: {cause}");
        return Err(
            LabError::new(problem, "lower `count` or `concurrency`, or raise `ulimit -n`").into()
        );
    }
    Ok(cause.to_string())
}
