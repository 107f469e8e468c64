//! One request, ready to send.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use reprolab_core::dialect;
use reprolab_core::record::{Exchange, Purpose, Secrets, VariantRecord};
use reprolab_core::scenario::request::{Composed, FormField};
use reprolab_core::scenario::{Body, Env, Plan, Prompt, Request, Time};
use reprolab_core::util::digest;
use serde_json::{Map, Value};

use super::time_limit::TimeLimit;

/// It is fixed, so that requests that are alike have the same bytes.
const BOUNDARY: &str = "reprolab-form-5c1f0e7a9b3d4862";

pub struct Outgoing<'a> {
    pub purpose: Purpose,
    pub name: &'a str,
    pub copy: u32,
    pub request: &'a HttpRequest,
    /// The key of the request that it stands for, if that is another.
    pub key: Option<&'a str>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub request: TimeLimit,
    /// For silence in a stream that has begun.
    pub stall: TimeLimit,
    /// When to hang up on purpose.
    pub disconnect: Option<Duration>,
}

impl Timeouts {
    /// `of_step` takes the place of the plan's limit for a request.
    pub fn new(plan: &Plan, of_step: Option<Time>) -> Self {
        let limits = &plan.timeouts;
        Self {
            request: TimeLimit::new(of_step.or(limits.request), limits.request()),
            stall: TimeLimit::new(limits.stall, limits.stall()),
            disconnect: None,
        }
    }
}

#[derive(Clone)]
pub struct HttpRequest {
    pub method: String,
    pub path: String,
    pub headers: Env,
    pub body: Bytes,
    /// The service that it goes to, in place of the engine.
    pub via: Option<String>,
}

impl HttpRequest {
    /// As it was sent.
    pub fn recorded(record: &VariantRecord, exchange: &Exchange) -> anyhow::Result<Self> {
        let body = record.bytes(exchange.body);
        Ok(Self {
            method: exchange.method.clone(),
            path: exchange.path.clone(),
            headers: exchange.headers.clone(),
            body: body.ok_or_else(|| anyhow::anyhow!("can't read the record back"))?.into(),
            via: None,
        })
    }

    pub fn get(path: &str, headers: Env) -> Self {
        Self { method: "GET".into(), path: path.into(), headers, body: Bytes::new(), via: None }
    }

    pub fn post(path: &str, headers: Env, body: &Value) -> Self {
        Self {
            method: "POST".into(),
            path: path.into(),
            headers,
            body: body.to_string().into(),
            via: None,
        }
    }

    /// `request` has its templates filled. `seeded` is its prompt, if it has `{tokens: N}`.
    pub fn compose(request: &Request, model: Option<&str>, seeded: Option<&str>) -> Result<Self> {
        let mut headers = request.headers.clone();
        let body = match &request.body {
            Body::Form(fields) => {
                headers.retain(|name, _| !name.eq_ignore_ascii_case("content-type"));
                headers.insert(
                    "Content-Type".into(),
                    format!("multipart/form-data; boundary={BOUNDARY}"),
                );
                multipart(fields)?
            }
            Body::File(file) => {
                std::fs::read(&**file).with_context(|| format!("can't read {}", file.display()))?
            }
            Body::Text(text) => text.clone().into_bytes(),
            Body::Json(json) => serde_json::to_vec(json)?,
            Body::Composed(composed) => {
                let fields = fields(request, composed, model, seeded);
                let is_bodiless = fields.is_empty() && composed.fields.is_none();
                if is_bodiless { Vec::new() } else { serde_json::to_vec(&fields)? }
            }
        };
        let usual = if body.is_empty() && request.body_file().is_none() { "GET" } else { "POST" };
        Ok(Self {
            method: request.method.as_deref().unwrap_or(usual).to_uppercase(),
            path: request.path().into(),
            headers,
            body: body.into(),
            via: request.via.clone(),
        })
    }

    /// Alike for requests that are alike. Secrets are left out, or a short one could be guessed at.
    pub fn key(&self, secrets: &Secrets) -> String {
        let scrub = |(name, value): (&String, &String)| (name.clone(), secrets.scrub_text(value));
        let headers: Env = self.headers.iter().map(scrub).collect();
        let head = format!("{} {} {headers:?}\n", self.method, secrets.scrub_text(&self.path));
        digest::short(&digest::of_bytes([head.as_bytes(), &secrets.scrub(&self.body)].concat()))
            .to_owned()
    }
}

fn fields(
    request: &Request,
    composed: &Composed,
    model: Option<&str>,
    seeded: Option<&str>,
) -> Map<String, Value> {
    let dialect = request.dialect();
    let prompt =
        if let Some(Prompt::Text(text)) = &composed.prompt { Some(&**text) } else { seeded };
    let usual = [
        model.filter(|_| !request.is_raw()).map(dialect::model_field),
        (!request.is_raw()).then(|| ("temperature", 0.into())),
        prompt.map(|text| dialect.prompt_field(text)),
        composed.messages.clone().map(|messages| ("messages", messages.into())),
        composed.schema.as_ref().map(|schema| dialect.schema_field(schema)),
        composed.stream.map(|stream| ("stream", stream.into())),
    ];
    let usual = usual.into_iter().flatten().map(|(key, value)| (key.to_owned(), value));
    usual.chain(composed.fields.clone().unwrap_or_default()).collect()
}

fn multipart(fields: &indexmap::IndexMap<String, FormField>) -> Result<Vec<u8>> {
    let quoted = |text: &str| text.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
    let mut body = Vec::new();
    for (name, field) in
        fields.iter().flat_map(|(name, all)| all.each().into_iter().map(move |it| (name, it)))
    {
        body.extend(
            format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"{}\"", quoted(name))
                .bytes(),
        );
        match field {
            FormField::Upload(upload) => {
                let guessed = mime_guess::from_path(&*upload.file).first_or_octet_stream();
                let kind = upload.media_type.as_deref().unwrap_or(guessed.as_ref());
                body.extend(
                    format!(
                        "; filename=\"{}\"\r\nContent-Type: {kind}\r\n\r\n",
                        quoted(&upload.file.name())
                    )
                    .bytes(),
                );
                body.extend(
                    std::fs::read(&*upload.file)
                        .with_context(|| format!("can't read {}", upload.file.display()))?,
                );
            }
            FormField::Text(text) => body.extend(format!("\r\n\r\n{text}").bytes()),
            FormField::Number(number) => body.extend(format!("\r\n\r\n{number}").bytes()),
            FormField::Several(_) => {}
        }
        body.extend(b"\r\n");
    }
    body.extend(format!("--{BOUNDARY}--\r\n").bytes());
    Ok(body)
}
