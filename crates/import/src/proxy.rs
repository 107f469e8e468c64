//! A proxy that passes a real client's requests on as they come, and remembers each.

use std::cell::RefCell;
use std::convert::Infallible;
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
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Time;
use reprolab_core::scenario::template::escape;
use reqwest::Url;
use serde_json::json;
use tokio::net::TcpListener;

use super::keys::Keys;
use super::multipart;
use super::paste::MAX_BYTES;
use super::recording::Recording;
use super::request::{Body, Content, Request};

/// They describe one connection, and not the message.
const OF_THE_CONNECTION: [&str; 7] =
    ["connection", "keep-alive", "transfer-encoding", "upgrade", "host", "expect", "te"];
/// Enough of a stream's end to see its last event.
const TAIL_BYTES: usize = 64 << 10;

type Reply = Response<StreamBody<LocalBoxStream<'static, std::io::Result<Frame<Bytes>>>>>;

struct Proxy {
    base: String,
    client: reqwest::Client,
    began: Instant,
    recording: RefCell<Recording>,
    progress: Progress,
}

/// Serves until it is told to stop.
pub async fn record(
    listener: TcpListener,
    to: &Url,
    recording: Recording,
    progress: &Progress,
) -> Result<Recording> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    let proxy = Rc::new(Proxy {
        base: to.as_str().trim_end_matches('/').trim_end_matches("/v1").into(),
        client: client.no_gzip().no_deflate().pool_max_idle_per_host(0).build()?,
        began: Instant::now(),
        recording: RefCell::new(recording),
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
        let method = request.method.as_deref().unwrap_or_default();
        let mut said = json!(format!("{method} {path}: {outcome}, {:.1}s", lasted.as_secs_f64()));
        Keys::default().sweep(&mut said).ok();
        let (mut recording, start) =
            (proxy.recording.borrow_mut(), (*began - proxy.began).as_secs_f64());
        let was_whole = recording.unlogged.is_empty();
        let added = recording.add(start, start + lasted.as_secs_f64(), request);
        if let Some(error) = added.err().filter(|_| was_whole) {
            proxy
                .progress
                .note(format!("warning: can't write the log, so end with Ctrl-C: {error}"));
        }
        proxy.progress.note(said.as_str().unwrap_or_default().to_owned());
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
        let as_text = |(name, value): (&hyper::header::HeaderName, &hyper::header::HeaderValue)| {
            (name.to_string(), escape(&String::from_utf8_lossy(value.as_bytes())))
        };
        let content_type = headers.get("content-type").and_then(|it| it.to_str().ok());
        let form = multipart::fields(content_type.unwrap_or_default(), &body);
        // A form is sent with a new boundary.
        let is_kept = |(name, _): &(String, String)| form.is_none() || name != "content-type";
        let request = Request {
            method: Some(head.method.to_string()),
            url: escape(path),
            headers: headers.iter().map(as_text).filter(is_kept).collect(),
            body: (!body.is_empty()).then(|| match (form, std::str::from_utf8(&body)) {
                (Some(fields), _) => Body::Form(fields),
                (None, Ok(text)) => Body::Text(escape(text)),
                (None, Err(_)) => Body::Bytes(Content(body.to_vec())),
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
