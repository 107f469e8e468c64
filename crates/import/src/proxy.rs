//! A proxy that passes a real client's requests on as they come, and remembers each.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream::{self, FuturesUnordered, LocalBoxStream, StreamExt};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::HeaderMap;
use hyper::{Response, StatusCode};
use reprolab_core::dialect::ends_well;
use reprolab_core::error::InputError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Time;
use reprolab_core::scenario::template::escape;
use reqwest::Url;
use tokio::net::TcpListener;

use super::jsonl::MAX_REQUESTS;
use super::paste::MAX_BYTES;
use super::request::{Body, Request, in_steps};
use super::{Draft, ImportOptions};

/// They describe one connection, and not the message.
const OF_THE_CONNECTION: [&str; 7] =
    ["connection", "keep-alive", "transfer-encoding", "upgrade", "host", "expect", "te"];
const MAX_RECORDED_BYTES: usize = 256 << 20;
/// Enough of a stream's end to see its last event.
const TAIL_BYTES: usize = 64 << 10;

type Reply = Response<StreamBody<LocalBoxStream<'static, std::io::Result<Frame<Bytes>>>>>;

/// Each request with the seconds at which it began and ended.
#[derive(Clone, Default)]
pub struct Recording {
    requests: Vec<(f64, f64, Request)>,
    bytes: usize,
    pub left_out: usize,
}

impl Recording {
    pub fn count(&self) -> usize {
        self.requests.len()
    }

    pub fn into_draft(self, options: &ImportOptions, folder: PathBuf) -> Result<Draft, InputError> {
        Draft::of_steps(options, in_steps(self.requests), folder)
    }
}

struct Proxy {
    base: String,
    client: reqwest::Client,
    began: Instant,
    recording: RefCell<Recording>,
    progress: Progress,
}

/// Serves until it is told to stop.
pub async fn record(listener: TcpListener, to: &Url, progress: &Progress) -> Result<Recording> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    let proxy = Rc::new(Proxy {
        base: to.as_str().trim_end_matches('/').trim_end_matches("/v1").into(),
        client: client.no_gzip().no_deflate().pool_max_idle_per_host(0).build()?,
        began: Instant::now(),
        recording: RefCell::default(),
        progress: progress.clone(),
    });
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            () = progress.cancel.cancelled() => break,
            Some(_) = connections.next() => {}
            Ok((socket, _)) = listener.accept() => {
                socket.set_nodelay(true).ok();
                let proxy = proxy.clone();
                let service = hyper::service::service_fn(move |request| proxy.clone().answer(request));
                let socket = hyper_util::rt::TokioIo::new(socket);
                connections.push(hyper::server::conn::http1::Builder::new().serve_connection(socket, service));
            }
        }
    }
    drop(connections);
    Ok(proxy.recording.take())
}

/// Adds its request to the recording when it is dropped, which is how a client's hang-up shows.
struct InFlight {
    proxy: Rc<Proxy>,
    request: Request,
    began: Instant,
    content_type: Option<String>,
    tail: Vec<u8>,
    /// How the server ended its reply.
    outcome: Option<String>,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let (proxy, began) = (&self.proxy, &self.began);
        let (mut request, lasted) = (std::mem::take(&mut self.request), began.elapsed());
        // A client may close as soon as it has seen a stream's last event.
        let is_stream = self
            .content_type
            .as_ref()
            .is_some_and(|it| it.contains("stream") || it.contains("ndjson"));
        let has_all = is_stream
            && !self.tail.is_empty()
            && ends_well(&request.url, self.content_type.as_deref(), &self.tail);
        let has_left = self.outcome.is_none() && !has_all && !proxy.progress.cancel.is_cancelled();
        request.disconnect =
            has_left.then(|| Time(Duration::from_millis(lasted.as_millis().max(1) as u64)));
        let outcome = self.outcome.as_deref().unwrap_or(if has_left {
            "the client left"
        } else if has_all {
            "200 OK"
        } else {
            "still open"
        });
        let path = request.url.split('?').next().unwrap_or_default();
        proxy.progress.note(format!(
            "{} {path}: {outcome}, {:.1}s",
            request.method.as_deref().unwrap_or_default(),
            lasted.as_secs_f64()
        ));
        let (mut recording, start) =
            (proxy.recording.borrow_mut(), (*began - proxy.began).as_secs_f64());
        if recording.requests.len() < MAX_REQUESTS && recording.bytes <= MAX_RECORDED_BYTES {
            recording.requests.push((start, start + lasted.as_secs_f64(), request));
        } else {
            recording.left_out += 1;
        }
    }
}

fn of_message(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    OF_THE_CONNECTION.iter().for_each(|name| drop(headers.remove(*name)));
    headers
}

fn refusal(status: StatusCode, text: String) -> Reply {
    let mut reply =
        Response::new(StreamBody::new(stream::iter([Ok(Frame::data(text.into()))]).boxed_local()));
    *reply.status_mut() = status;
    reply
}

impl Proxy {
    async fn answer(
        self: Rc<Self>,
        incoming: hyper::Request<Incoming>,
    ) -> Result<Reply, Infallible> {
        let (head, body) = incoming.into_parts();
        let Ok(body) =
            Limited::new(body, MAX_BYTES as usize).collect().await.map(|all| all.to_bytes())
        else {
            return Ok(refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                "reprolab record: the body is cut short, or past 64 MiB\n".into(),
            ));
        };
        let (path, headers) =
            (head.uri.path_and_query().map_or("/", |it| it.as_str()), of_message(&head.headers));
        if !path.starts_with('/') {
            return Ok(refusal(
                StatusCode::BAD_REQUEST,
                "reprolab record: a path must start with /\n".into(),
            ));
        }
        self.recording.borrow_mut().bytes += body.len();
        let as_text = |(name, value): (&hyper::header::HeaderName, &hyper::header::HeaderValue)| {
            (name.to_string(), escape(&String::from_utf8_lossy(value.as_bytes())))
        };
        let is_form =
            headers.get("content-type").is_some_and(|it| it.as_bytes().starts_with(b"multipart"));
        let text = std::str::from_utf8(&body).ok().filter(|_| !is_form);
        let request = Request {
            method: Some(head.method.to_string()),
            url: escape(path),
            headers: headers.iter().map(as_text).collect(),
            body: (!body.is_empty()).then(|| {
                text.map_or_else(|| Body::Bytes(body.to_vec()), |text| Body::Text(escape(text)))
            }),
            ..Request::default()
        };
        let mut flight = InFlight {
            proxy: self.clone(),
            request,
            began: Instant::now(),
            content_type: None,
            tail: Vec::new(),
            outcome: None,
        };
        let sent = self
            .client
            .request(head.method, format!("{}{path}", self.base))
            .headers(headers)
            .body(body)
            .send();
        let response = match sent.await {
            Ok(response) => response,
            Err(error) => {
                let why = format!(
                    "the server gave no reply: {}",
                    anyhow::Error::from(error.without_url()).root_cause()
                );
                flight.outcome = Some(why.clone());
                return Ok(refusal(StatusCode::BAD_GATEWAY, format!("reprolab record: {why}\n")));
            }
        };
        let (status, headers) = (response.status(), of_message(response.headers()));
        flight.content_type =
            headers.get("content-type").and_then(|it| Some(it.to_str().ok()?.to_owned()));
        // With a known length, the body is not asked for more once it is all there.
        flight.outcome = (response.content_length() == Some(0)).then(|| status.to_string());
        let chunks =
            stream::unfold((response, flight), move |(mut response, mut flight)| async move {
                let chunk = response.chunk().await;
                flight.outcome = match &chunk {
                    Ok(Some(_)) if response.content_length() != Some(0) => None,
                    Ok(_) => Some(status.to_string()),
                    Err(_) => Some("the reply broke off".into()),
                };
                let chunk = chunk.transpose()?;
                flight.tail.extend(chunk.iter().flatten());
                flight.tail.drain(..flight.tail.len().saturating_sub(TAIL_BYTES));
                Some((chunk.map(Frame::data).map_err(std::io::Error::other), (response, flight)))
            });
        let mut reply = Response::new(StreamBody::new(chunks.boxed_local()));
        (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
        Ok(reply)
    }
}
