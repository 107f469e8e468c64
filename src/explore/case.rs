//! A generated case: a few requests, the engine that they go to, and what must agree.
//!
//! A request that must agree with another has only the kind of that twin. The twin is derived from
//! it, so that both stay alike while the case is shrunk.

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::{self, EMBEDDINGS_PATH};
use reprolab_core::scenario::hunt::Hunting;
use reprolab_core::scenario::{Argv, Env, template};
use reprolab_core::util::json::map_strings;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub type Body = Map<String, Value>;

/// How an engine is started.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Setup {
    /// One of the lab's. None for the plan's own.
    pub model: Option<String>,
    /// From the lab's sets.
    pub flags: Vec<Argv>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Case {
    /// The requests of one step are in flight together.
    pub steps: Vec<Vec<Ask>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Ask {
    pub path: String,
    /// In chat's words, whatever the route.
    pub body: Body,
    #[serde(default)]
    pub after_ms: u64,
    pub hang_up_ms: Option<u64>,
    pub twin: Option<Twin>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Twin {
    /// Without the stream.
    Whole,
    /// The same once more.
    Again,
    /// Without these keys, whose values mean nothing.
    Unset(Vec<String>),
    /// On the chat route.
    Chat,
    /// Only the last of its inputs.
    Single,
    /// With no cache.
    Fresh,
    /// With no other request in flight.
    Alone,
}

impl Twin {
    pub const CHECKS: [&str; 7] = [
        "stream-like-whole", "seed-repeats", "defaults-like-unset", "api-like-chat",
        "batch-like-single", "cached-like-fresh", "together-like-alone",
    ];

    /// The name of the check that compares them.
    pub fn check(&self) -> &'static str {
        Self::CHECKS[match self {
            Self::Whole => 0,
            Self::Again => 1,
            Self::Unset(_) => 2,
            Self::Chat => 3,
            Self::Single => 4,
            Self::Fresh => 5,
            Self::Alone => 6,
        }]
    }

    /// Batching and caching move likelihoods a little, so such replies are re-scored.
    pub fn is_solo(&self) -> bool {
        matches!(self, Self::Fresh | Self::Alone)
    }
}

/// What every request to one engine gets.
#[derive(Clone, Copy)]
pub struct Wrapping<'a> {
    pub lab: &'a Hunting,
    pub headers: &'a Env,
    pub model: Option<&'a str>,
}

impl Ask {
    pub fn new(path: &str, body: Value) -> Self {
        let body = if let Value::Object(body) = body { body } else { Body::new() };
        Self { path: path.into(), body, after_ms: 0, hang_up_ms: None, twin: None }
    }

    pub fn get(&self, key: &str) -> &Value {
        self.body.get(key).unwrap_or(&Value::Null)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.body.insert(key.into(), value.into());
    }

    pub fn with_twin(self, twin: Twin) -> Self {
        Self { twin: Some(twin), ..self }
    }

    pub fn without(&self, keys: &[&str]) -> Self {
        let mut ask = self.clone();
        ask.body.retain(|key, _| !keys.contains(&&**key));
        ask
    }

    /// Whether its route can say it.
    pub fn can_be_sent(&self) -> bool {
        let fits = |ask: &Self| translate::from_chat(&ask.path, &ask.body).is_some();
        fits(self) && self.other().as_ref().is_none_or(fits)
    }

    /// The request that it is compared with.
    pub fn other(&self) -> Option<Self> {
        let plain = Self { after_ms: 0, hang_up_ms: None, twin: None, ..self.clone() };
        Some(match self.twin.as_ref()? {
            Twin::Whole => plain.without(&["stream", "stream_options"]),
            Twin::Again | Twin::Fresh | Twin::Alone => plain,
            Twin::Unset(keys) => {
                plain.without(&keys.iter().map(String::as_str).collect::<Vec<_>>())
            }
            Twin::Chat => Self { path: CHAT_PATH.into(), ..plain },
            Twin::Single => {
                let mut single = plain;
                for key in ["input", "prompt"] {
                    if let Some(last) = self.get(key).as_array().and_then(|all| all.last()) {
                        single.set(key, last.clone());
                    }
                }
                single
            }
        })
    }

    /// Whether it must leave the prompt cache aside, to be compared exactly.
    pub fn is_uncached(&self) -> bool {
        self.twin.as_ref().is_some_and(|twin| !twin.is_solo())
    }

    /// As a scenario's `send` has it. With a `salt`, it leaves the prompt cache aside.
    pub fn as_request(&self, wrapping: Wrapping, salt: Option<&str>) -> Value {
        let mut body = translate::from_chat(&self.path, &self.body).unwrap_or_default();
        body.extend(wrapping.model.map(|name| ("model".into(), name.into())));
        if let Some(salt) = salt.filter(|_| translate::GENERATING.contains(&&*self.path)) {
            body.extend(wrapping.lab.uncached.clone());
            body.extend(wrapping.lab.salt.clone().map(|key| (key, salt.into())));
        }
        let mut request = json!({"path": self.path, "body": body});
        if !wrapping.headers.is_empty() {
            request["headers"] = json!(wrapping.headers);
        }
        for (key, time) in
            [("after", Some(self.after_ms).filter(|ms| *ms > 0)), ("disconnect", self.hang_up_ms)]
        {
            if let Some(ms) = time {
                request[key] = format!("{ms}ms").into();
            }
        }
        request
    }

    /// As a scenario's `checks` has it.
    pub fn as_check(&self, name: &str) -> Option<Value> {
        let twin = self.twin.as_ref()?;
        let mut check = json!({"request": name});
        if *twin == Twin::Single {
            // Two tokens may be nearly as likely, so likelihoods are compared and not the text.
            (check["json"], check["within"]) = match &*self.path {
                EMBEDDINGS_PATH => ("$.data[-1].embedding".into(), 0.02.into()),
                _ => ("$.choices[-1].logprobs..['logprob','token_logprobs']".into(), 0.5.into()),
            };
        }
        check["same_as"] =
            if twin.is_solo() { "solo".into() } else { json!({"request": twin_name(name)}) };
        Some(check)
    }
}

fn twin_name(name: &str) -> String {
    format!("{name}-twin")
}

impl Case {
    pub fn of(ask: Ask) -> Self {
        Self { steps: vec![vec![ask]] }
    }

    pub fn in_turn(asks: impl IntoIterator<Item = Ask>) -> Self {
        Self { steps: asks.into_iter().map(|ask| vec![ask]).collect() }
    }

    /// An index into these names a request of the case.
    pub fn asks(&self) -> impl Iterator<Item = &Ask> {
        self.steps.iter().flatten()
    }

    /// Whether it is one request, whose seed decides its reply.
    pub fn is_sampled(&self) -> bool {
        self.asks().count() == 1 && self.asks().all(|ask| ask.get("seed").is_number())
    }

    pub fn with_seed(&self, seed: u32) -> Self {
        let mut case = self.clone();
        for ask in case.steps.iter_mut().flatten() {
            ask.body.insert("seed".into(), seed.into());
        }
        case
    }

    /// The same with one request changed, or with None dropped.
    pub fn replacing(&self, index: usize, new: Option<Ask>) -> Self {
        let mut places = 0..;
        let mut keep =
            |ask: &Ask| if places.next() == Some(index) { new.clone() } else { Some(ask.clone()) };
        let steps = self.steps.iter().map(|step| step.iter().filter_map(&mut keep).collect());
        Self { steps: steps.filter(|step: &Vec<Ask>| !step.is_empty()).collect() }
    }

    pub fn is_concurrent(&self) -> bool {
        self.steps.iter().any(|step| step.len() > 1)
    }

    /// Whether its result may depend on timing.
    pub fn is_timed(&self) -> bool {
        self.is_concurrent() || self.asks().any(|ask| ask.hang_up_ms.is_some())
    }

    /// The `steps` and `checks` of a scenario. Only the request at `compared` keeps its check.
    pub fn as_scenario(&self, wrapping: Wrapping, compared: Option<usize>) -> Value {
        let (mut steps, mut twins, mut checks, mut index) =
            (Vec::new(), Vec::new(), Body::new(), 0);
        let written = |ask: &Ask, salt: Option<&str>| {
            let mut request = ask.as_request(wrapping, salt);
            map_strings(&mut request["body"], &mut template::escape);
            request
        };
        for step in &self.steps {
            let mut send = Body::new();
            for ask in step {
                let name = if self.asks().count() == 1 {
                    "ask".into()
                } else {
                    format!("ask-{}", index + 1)
                };
                send.insert(name.clone(), written(ask, ask.is_uncached().then_some(&name)));
                let is_compared = compared == Some(index);
                if let Some(twin) = ask.twin.as_ref().filter(|_| is_compared) {
                    checks.extend(ask.as_check(&name).map(|check| (twin.check().into(), check)));
                }
                let is_solo = ask.twin.as_ref().is_some_and(Twin::is_solo);
                if let Some(other) = ask.other().filter(|_| !(is_solo && is_compared)) {
                    let name = twin_name(&name);
                    twins.push(json!({"send": {&name: written(&other, Some(&name))}}));
                }
                index += 1;
            }
            steps.push(json!({"send": send}));
        }
        steps.extend(twins);
        json!({"steps": steps, "checks": checks})
    }
}
