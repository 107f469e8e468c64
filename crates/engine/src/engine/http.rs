//! Sends one request, once, and notes when things happened.

use std::cell::{Cell, OnceCell};
use std::error::Error;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reprolab_core::dialect::StreamWatch;
use reprolab_core::error::LabError;
use reprolab_core::record::{Ending, Secrets};
use reprolab_core::scenario::Time;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};

use super::cpu_waits::CpuWaits;
use super::time_limit::TimeLimit;
use super::{HttpRequest, Timeouts};
use std::borrow::Cow;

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
    /// A compression that could not be undone.
    encoding: Option<String>,
    headers: HeaderMap,
    pub bytes: Vec<u8>,
    pub ending: Ending,
}

impl Incoming {
    /// Several of one name are joined, as HTTP allows.
    pub fn header(&self, name: &str) -> Option<String> {
        let all =
            self.headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        all.map(Cow::into_owned).reduce(|first, next| format!("{first}, {next}"))
    }
}

#[derive(Clone)]
pub struct Client {
    plain: reqwest::Client,
    /// For requests that ask for compression. It would make every other request ask too.
    decompressing: OnceCell<reqwest::Client>,
    base: String,
    waits: Rc<CpuWaits>,
    secrets: Secrets,
}

impl Client {
    pub fn new(base: String, waits: Rc<CpuWaits>, secrets: Secrets) -> Result<Self> {
        Ok(Self {
            plain: connector(&base, false)?,
            decompressing: OnceCell::new(),
            base,
            waits,
            secrets,
        })
    }

    /// For another server on loopback.
    pub fn at(&self, base: String) -> Self {
        Self { base, ..self.clone() }
    }

    fn connector_for(&self, request: &reqwest::Request) -> Result<&reqwest::Client> {
        if !request.headers().contains_key(ACCEPT_ENCODING) {
            return Ok(&self.plain);
        }
        if let Some(made) = self.decompressing.get() {
            return Ok(made);
        }
        let new = connector(&self.base, true)?;
        Ok(self.decompressing.get_or_init(|| new))
    }

    /// The status and the body. For the tool's own questions, outside any step.
    pub async fn ask(&self, request: &HttpRequest) -> Result<(u16, Vec<u8>)> {
        let limit = TimeLimit::new(None, Duration::from_secs(10));
        let timeouts = Timeouts { request: limit, stall: limit, disconnect: None };
        let incoming = self.send(request, timeouts, || ()).await?;
        match (incoming.status, incoming.ending) {
            (Some(status), _) => Ok((status, incoming.bytes)),
            (None, Ending::Broken(reason)) => bail!(reason),
            (None, _) => bail!("no answer within {}s", limit.length.as_secs()),
        }
    }

    /// Only here does a request get its secrets.
    fn prepare(&self, request: &HttpRequest) -> Result<reqwest::Request> {
        let mut headers = HeaderMap::new();
        if !request.body.is_empty() {
            headers.insert(
                CONTENT_TYPE,
                reqwest::header::HeaderValue::from_static("application/json"),
            );
        }
        for (name, value) in &request.headers {
            let value = self
                .secrets
                .restore(value)
                .parse()
                .ok()
                .with_context(|| format!("the header {name} has a control character"))?;
            headers.insert(name.parse::<reqwest::header::HeaderName>()?, value);
        }
        let builder = self
            .plain
            .request(
                request.method.parse()?,
                self.base.clone() + &self.secrets.restore(&request.path),
            )
            .headers(headers);
        let has_body = !request.body.is_empty() || request.method != "GET";
        let body = match self.secrets.restore_in_body(&request.body) {
            Cow::Borrowed(_) => request.body.clone(),
            Cow::Owned(restored) => restored.into(),
        };
        Ok(if has_body { builder.body(body) } else { builder }.build()?)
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
            encoding: None,
            headers: HeaderMap::new(),
            bytes: Vec::new(),
            ending: Ending::Complete,
        };
        let (limit, at_limit) = match timeouts.disconnect {
            Some(after) => (TimeLimit::new(Some(Time(after)), after), Ending::Disconnected),
            None => (timeouts.request, Ending::TimedOut),
        };
        let response = self.connector_for(&prepared)?.execute(prepared);
        let receiving = receive(
            response, &request.path, &self.waits, timeouts.stall, &mut incoming, on_first_token,
        );
        let received = self.waits.within(limit, receiving).await;
        incoming.ended = Instant::now();
        incoming.ending = match received {
            None => at_limit,
            Some(Ok(ending)) => ending,
            Some(Err(error)) => Ending::Broken(cause_of(&error)?),
        };
        if let Some(encoding) = &incoming.encoding
            && request.headers.keys().any(|name| ACCEPT_ENCODING == **name)
        {
            bail!(LabError::new(
                format!("the reply is compressed with {encoding}, which reprolab can't read"),
                "ask only for gzip or deflate in Accept-Encoding"
            ));
        }
        Ok(incoming)
    }
}

async fn receive(
    response: impl Future<Output = reqwest::Result<reqwest::Response>>,
    path: &str,
    waits: &CpuWaits,
    stall: TimeLimit,
    incoming: &mut Incoming,

    on_first_token: impl Fn(),
) -> reqwest::Result<Ending> {
    let mut response = response.await?;
    incoming.status = Some(response.status().as_u16());
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    incoming.content_type = header(CONTENT_TYPE);
    incoming.encoding = header(CONTENT_ENCODING).filter(|encoding| encoding != "identity");
    incoming.headers = std::mem::take(response.headers_mut());
    let mut watch = StreamWatch::new(path, incoming.content_type.as_deref());
    let heard = Cell::new(Instant::now());
    // Moved only when it fires: a new timer for every chunk would cost more than reading it.
    let mut silence = std::pin::pin!(waits.run_out(stall, || heard.get()));
    loop {
        let chunk = tokio::select! {
            biased;
            chunk = response.chunk() => chunk?,
            () = &mut silence => return Ok(Ending::Stalled),
        };
        let Some(chunk) = chunk else { return Ok(Ending::Complete) };
        let news = watch.read(&chunk);
        if news.is_progress {
            heard.set(Instant::now());
        }
        if incoming.bytes.len() + chunk.len() > MAX_REPLY_BYTES {
            return Ok(Ending::Overflowed);
        }
        incoming.bytes.extend_from_slice(&chunk);
        if news.has_first_token {
            incoming.first_token = Some(heard.get());
            on_first_token();
        }
    }
}

fn connector(base: &str, decompresses: bool) -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        // llama-server closes a connection after a stream without saying so, so none is reused.
        .pool_max_idle_per_host(0)
        .gzip(decompresses)
        .deflate(decompresses)
        .tls_built_in_root_certs(base.starts_with("https"))
        .build()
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
