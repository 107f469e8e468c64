//! Steps and requests as they are written.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::scenario::request::{After, Body, Composed, FormField, Prompt, Statuses};
use crate::scenario::scripting::{Say, WantedReply};
use crate::scenario::step::{Action, Load, Probe, Rounds};
use crate::scenario::{self as typed, Argv, Env, FilePath, Rate, Shutdown, Time, is_default};

/// One of `send`, `exec`, `restart`, `wait`, `signal` and `stop`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Default: `step-N`.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Limits the step to these variants.
    #[serde(skip_serializing_if = "is_default")]
    pub variants: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rounds: Option<Rounds>,
    /// Sends for this long, in place of `rounds`.
    #[serde(skip_serializing_if = "is_default")]
    pub duration: Option<Time>,
    /// Restarts the engine for each round.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh: bool,
    /// Requests by name, fired concurrently.
    #[serde(skip_serializing_if = "is_default")]
    pub send: IndexMap<String, Request>,
    /// A probe, run in the engine's image and scope.
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<Argv>,
    /// For `exec`.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Env,
    /// For `exec`, or for each request of `send`.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Time>,
    /// Stops and starts the engine, keeping `{{ state }}`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "super::present")]
    pub restart: Option<Restart>,
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<Time>,
    /// A signal for the engine, such as SIGSTOP.
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<String>,
    /// Stops the engine and judges its end. Beside `send`, it does so under that load.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Option<Shutdown>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restart {}

impl Step {
    pub fn parsed_signal(&self) -> Option<Signal> {
        typed::shutdown::parse_signal(self.signal.as_ref()?)
    }
}

impl TryFrom<Step> for typed::Step {
    type Error = &'static str;

    fn try_from(step: Step) -> Result<Self, Self::Error> {
        let signal = step.parsed_signal();
        let Step { name, variants, rounds, duration, fresh, send, env, timeout, .. } = step;
        let action = if !send.is_empty() || step.stop.is_some() {
            let requests = send.into_iter().map(|(name, request)| (name, request.into())).collect();
            Action::Send(Load { requests, rounds, duration, fresh, timeout, stop: step.stop })
        } else if let Some(argv) = step.exec {
            Action::Exec(Probe { argv, env, rounds, timeout })
        } else if let Some(time) = step.wait {
            Action::Wait(time)
        } else if let Some(signal) = signal {
            Action::Signal(signal)
        } else if step.restart.is_some() {
            Action::Restart
        } else {
            return Err(
                "the step does nothing; give it `send`, `exec`, `restart`, `wait`, `signal` or `stop`",
            );
        };
        Ok(Self { name, variants, action })
    }
}

impl From<typed::Step> for Step {
    fn from(step: typed::Step) -> Self {
        let blank = Self { name: step.name, variants: step.variants, ..Self::default() };
        match step.action {
            Action::Send(Load { requests, rounds, duration, fresh, timeout, stop }) => {
                let send =
                    requests.into_iter().map(|(name, request)| (name, request.into())).collect();
                Self { send, rounds, duration, fresh, timeout, stop, ..blank }
            }
            Action::Exec(Probe { argv, env, rounds, timeout }) => {
                Self { exec: Some(argv), env, rounds, timeout, ..blank }
            }
            Action::Restart => Self { restart: Some(Restart {}), ..blank },
            Action::Wait(time) => Self { wait: Some(time), ..blank },
            Action::Signal(signal) => Self { signal: Some(signal.to_string()), ..blank },
        }
    }
}

/// A chat request, or with `path` a raw one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Env,
    #[serde(skip_serializing_if = "is_default")]
    pub prompt: Option<Prompt>,
    #[serde(skip_serializing_if = "is_default")]
    pub messages: Option<Vec<Value>>,
    /// A JSON Schema, sent as `response_format`.
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub stream: Option<bool>,
    /// Merged over the rest. A raw request's body may be text, which is sent as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub body: Option<Value>,
    /// A raw request's body, sent byte for byte.
    #[serde(skip_serializing_if = "is_default")]
    pub body_file: Option<FilePath>,
    /// A raw request's body, as multipart form data.
    #[serde(skip_serializing_if = "is_default")]
    pub form: IndexMap<String, FormField>,
    /// What a scripted model writes in answer.
    #[serde(skip_serializing_if = "is_default")]
    pub say: Option<Say>,
    /// The text or the message that must come.
    #[serde(skip_serializing_if = "is_default")]
    pub reply: Option<WantedReply>,
    /// Copies in each round.
    #[serde(skip_serializing_if = "is_default")]
    pub count: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<After>,
    /// A seeded delay of up to this much, for each copy.
    #[serde(skip_serializing_if = "is_default")]
    pub jitter: Option<Time>,
    /// Closes the connection this long after sending.
    #[serde(skip_serializing_if = "is_default")]
    pub disconnect: Option<Time>,
    /// Keeps this many copies in flight.
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<NonZeroU32>,
    /// Starts copies at this pace.
    #[serde(skip_serializing_if = "is_default")]
    pub rate: Option<Rate>,
    /// The statuses that are fine. Default: 2xx.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<Statuses>,
    /// By name: a JSONPath into the reply. Later steps get its value as `{{ NAME }}`.
    #[serde(skip_serializing_if = "is_default")]
    pub save: IndexMap<String, String>,
    /// One of `services`, which gets the request in place of the engine.
    #[serde(skip_serializing_if = "is_default")]
    pub via: Option<String>,
}

impl From<Request> for typed::Request {
    fn from(request: Request) -> Self {
        let Request { prompt, messages, schema, stream, .. } = request;
        let composed =
            |fields| Body::Composed(Composed { prompt, messages, schema, stream, fields });
        Self {
            body: match (request.body_file, request.body) {
                _ if !request.form.is_empty() => Body::Form(request.form),
                (Some(file), _) => Body::File(file),
                (None, None) => composed(None),
                (None, Some(Value::Object(fields))) => composed(Some(fields)),
                (None, Some(Value::String(text))) => Body::Text(text),
                (None, Some(other)) => Body::Json(other),
            },
            path: request.path,
            method: request.method,
            headers: request.headers,
            say: request.say,
            reply: request.reply,
            count: request.count,
            after: request.after,
            jitter: request.jitter,
            disconnect: request.disconnect,
            concurrency: request.concurrency,
            rate: request.rate,
            status: request.status,
            save: request.save,
            via: request.via,
        }
    }
}

impl From<typed::Request> for Request {
    fn from(request: typed::Request) -> Self {
        let bodiless = Self {
            path: request.path,
            method: request.method,
            headers: request.headers,
            say: request.say,
            reply: request.reply,
            count: request.count,
            after: request.after,
            jitter: request.jitter,
            disconnect: request.disconnect,
            concurrency: request.concurrency,
            rate: request.rate,
            status: request.status,
            save: request.save,
            via: request.via,
            ..Self::default()
        };
        match request.body {
            Body::Composed(Composed { prompt, messages, schema, stream, fields }) => Self {
                prompt,
                messages,
                schema,
                stream,
                body: fields.map(Value::Object),
                ..bodiless
            },
            Body::Text(text) => Self { body: Some(text.into()), ..bodiless },
            Body::Form(form) => Self { form, ..bodiless },
            Body::Json(json) => Self { body: Some(json), ..bodiless },
            Body::File(file) => Self { body_file: Some(file), ..bodiless },
        }
    }
}
