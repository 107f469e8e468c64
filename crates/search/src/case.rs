//! A case: the engines that it runs on, its requests, and what must agree.
//!
//! A request that must agree with another names only the relation. The other is derived from it, so
//! that both stay alike while the case is minimised.

use reprolab_core::dialect::{CHAT_PATH, translate};
use reprolab_core::scenario::hunt::{Feature, Focus};
use reprolab_core::scenario::scripting::{Message, Say};
use reprolab_core::scenario::{Argv, Env, Lab, Size};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::generate::extremes::Extreme;
use crate::generate::tokens;
use crate::generated::{GENERATED, Generated, Likeness, MINIATURE};
use crate::surface::ANY;

pub type Body = Map<String, Value>;

/// A case with more requests is an engine's history, and no one request of it is to blame.
const MOST_SHORT: usize = 8;

/// Which engine is started, and how.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Setup {
    /// 0 is the engine under test, and 1 a comparison's baseline.
    pub engine: usize,
    #[serde(default)]
    pub focus: Focus,
    /// One of the lab's, or the name of a template or an architecture. None for the plan's own.
    pub model: Option<String>,
    /// From the lab's sets.
    pub flags: Vec<Argv>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    /// The lab's feature that its first flag switches on. Its cases are those of `api` or `limits`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feature: Option<String>,
    /// The lab has a device, and this engine leaves it aside.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_cpu: bool,
    /// For `limits`, where neither the user nor the lab has given a cap that fits the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_max: Option<Size>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Case {
    /// Each gets all the steps. The first is the subject, and the second its reference.
    pub setups: Vec<Setup>,
    /// The requests of one step are in flight together.
    pub steps: Vec<Vec<CaseRequest>>,
    /// The engine is then asked to end.
    pub stops: bool,
    /// The engine is started again before the last step, and keeps its files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarts: bool,
    /// For the lab's probe, which makes them into the engine's library.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct CaseRequest {
    pub path: String,
    /// In chat's words, whatever the route.
    pub body: Body,
    pub after_ms: u64,
    pub hang_up_ms: Option<u64>,
    /// It leaves the prompt cache aside.
    pub is_uncached: bool,
    pub relation: Option<Relation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<Script>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extreme: Option<Extreme>,
}

/// What a scripted model is made to say.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Script {
    /// With the text that must come, unless only a schema says that.
    Text {
        say: Say,
        reply: Option<String>,
    },
    Turn(Turn),
}

/// A message, in the words of the setup's chat template. It must be read back.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Turn {
    pub message: Message,
    /// Whether the template is rendered with thinking on.
    pub thinks: bool,
    /// Decides the ends of its tokens. With 0 the tokenizer does, and with 1 each character is one.
    pub split: u32,
    /// Its tools have no descriptions, and say nothing of what is inside a list or an object.
    pub is_terse: bool,
}

impl Setup {
    pub fn template(&self) -> Option<&str> {
        self.model.as_deref().filter(|_| self.focus == Focus::Templates)
    }

    /// Whether it has one of the lab's random models, or the user's.
    pub fn is_ordinary(&self) -> bool {
        matches!(self.focus, Focus::Api | Focus::Limits)
    }

    /// The kind of hunt that has such setups.
    pub fn reported_focus(&self) -> Focus {
        if self.feature.is_some() && self.focus == Focus::Api {
            Focus::Features
        } else {
            self.focus
        }
    }

    pub fn architecture(&self) -> Option<&str> {
        self.model.as_deref().filter(|_| self.focus == Focus::Architectures)
    }

    /// What a hunt puts before the user's arguments.
    pub fn args(&self, lab: &Lab) -> Argv {
        let of_focus = match self.template() {
            Some(name) => lab.hunt.templates.args_for(name),
            None if self.architecture().is_some() => lab.hunt.architectures.args.clone(),
            None => Vec::new(),
        };
        let flags = self.flags.iter().filter(|it| variable_in(it).is_none()).flatten();
        let filled = |word: &String| match companion_in(word) {
            Some(name) => word
                .replace(&format!("${name}"), &format!("{{{{ models.{} }}}}", name.to_lowercase())),
            None => word.clone(),
        };
        [lab.hunt.args.clone(), of_focus, flags.map(filled).collect()].concat()
    }

    /// What goes after the user's arguments, which may choose the device.
    pub fn last_args(&self, lab: &Lab) -> Argv {
        if self.on_cpu { lab.backend.on_cpu.clone() } else { Vec::new() }
    }

    pub fn env(&self, lab: &Lab) -> Env {
        let of_feature = self.feature_in(lab).into_iter().flat_map(|it| it.env.clone());
        of_feature.chain(self.flags.iter().filter_map(|it| variable_in(it))).collect()
    }

    pub fn files(&self, lab: &Lab) -> Env {
        self.feature_in(lab).map(|it| it.files.clone()).unwrap_or_default()
    }

    /// None once its flag was cut.
    pub fn feature_in<'a>(&self, lab: &'a Lab) -> Option<&'a Feature> {
        let feature = lab.hunt.features.get(self.feature.as_ref()?)?;
        let is_on = |own: &Argv| self.flags.first().is_some_and(|it| it.first() == own.first());
        Some(feature).filter(|it| it.one_of.iter().any(is_on))
    }

    /// The models that its flags name beside its own: each as a scenario calls it, and as the lab does.
    pub fn companions(&self) -> Vec<(String, String)> {
        let names = self.flags.iter().flatten().filter_map(|it| companion_in(it));
        let model = self.model.as_deref().unwrap_or_default();
        names.map(str::to_lowercase).map(|it| (it.clone(), format!("{model}-{it}"))).collect()
    }

    /// The name under which an engine's plan has its model among its `models`.
    pub fn model_key(&self) -> Option<String> {
        let name = self.model.as_deref()?;
        Some(match self.focus {
            Focus::Templates => template_key(name),
            Focus::Architectures if name != MINIATURE => model_key(GENERATED),
            _ => model_key(name),
        })
    }
}

/// A flag like `NAME=value` is a variable of the environment.
fn variable_in(flag: &[String]) -> Option<(String, String)> {
    let (name, value) = flag.first().filter(|it| !it.starts_with('-'))?.split_once('=')?;
    Some((name.into(), value.into()))
}

/// With the model `scripted`, `$ADAPTER` stands for the model `scripted-adapter`.
fn companion_in(word: &str) -> Option<&str> {
    let name = word.rsplit_once('$')?.1.split(|it: char| !it.is_ascii_uppercase()).next()?;
    Some(name).filter(|it| !it.is_empty() && word != ANY)
}

pub fn model_key(name: &str) -> String {
    format!("hunt.{name}")
}

pub fn template_key(name: &str) -> String {
    model_key(&format!("template.{name}"))
}

/// What a request's reply must agree with.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// The same without the stream.
    Whole,
    /// The same once more.
    Again,
    /// The same without these keys, whose values mean nothing.
    Unset(Vec<String>),
    /// The same on the chat route.
    Chat,
    /// Only the last of its inputs.
    Single,
    /// The same with no cache.
    Fresh,
    /// The same with no other request in flight.
    Alone,
    /// The same on the case's second setup.
    Reference,
    Logprobs(Likeness),
    /// The count at this JSONPath is at least half of what the case's first reply had.
    StillWorks(String),
}

pub const SAME_LOGPROBS: &str = "same-logprobs";

impl Relation {
    /// Those within one engine.
    pub const ON_ONE_ENGINE: [Self; 7] = [
        Self::Whole,
        Self::Again,
        Self::Unset(Vec::new()),
        Self::Chat,
        Self::Single,
        Self::Fresh,
        Self::Alone,
    ];

    /// The name of the check that compares them.
    pub fn check(&self) -> &'static str {
        match self {
            Self::Whole => "stream-like-whole",
            Self::Again => "seed-repeats",
            Self::Unset(_) => "defaults-like-unset",
            Self::Chat => "api-like-chat",
            Self::Single => "batch-like-single",
            Self::Fresh => "cached-like-fresh",
            Self::Alone => "together-like-alone",
            Self::Reference => "vectors-like-baseline",
            Self::Logprobs(_) => SAME_LOGPROBS,
            Self::StillWorks(_) => "still-works",
        }
    }

    /// Whether the other request must give the very same.
    pub fn is_exact(&self) -> bool {
        !matches!(
            self,
            Self::Fresh | Self::Alone | Self::Reference | Self::Logprobs(_) | Self::StillWorks(_)
        )
    }

    /// Whether the other request is a step of the same scenario.
    pub fn has_twin(&self) -> bool {
        self.is_exact() || matches!(self, Self::Logprobs(it) if !it.is_across)
    }

    /// Whether it compares the case's two setups.
    pub fn is_across(&self) -> bool {
        matches!(self, Self::Reference | Self::Logprobs(Likeness { is_across: true, .. }))
    }
}

impl CaseRequest {
    pub fn new(path: &str, body: Value) -> Self {
        let body = if let Value::Object(body) = body { body } else { Body::new() };
        Self { path: path.into(), body, ..Self::default() }
    }

    pub fn get(&self, key: &str) -> &Value {
        self.body.get(key).unwrap_or(&Value::Null)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.body.insert(key.into(), value.into());
    }

    pub fn with_relation(self, relation: Relation) -> Self {
        Self { relation: Some(relation), ..self }
    }

    pub fn without(&self, keys: &[&str]) -> Self {
        let mut request = self.clone();
        request.body.retain(|key, _| !keys.contains(&&**key));
        request
    }

    /// Whether its route can say it.
    pub fn can_be_sent(&self) -> bool {
        let fits = |request: &Self| translate::from_chat(&request.path, &request.body).is_some();
        fits(self) && self.other().as_ref().is_none_or(fits)
    }

    /// The request to the same engine that it is compared with.
    pub fn other(&self) -> Option<Self> {
        let mut plain =
            Self { is_uncached: true, ..Self::new(&self.path, self.body.clone().into()) };
        match self.relation.as_ref()? {
            Relation::Reference | Relation::Logprobs(Likeness { is_across: true, .. }) => {
                return None;
            }
            Relation::StillWorks(_) => return None,
            Relation::Logprobs(likeness) => return Some(tokens::read_afresh(self, likeness)),
            Relation::Again | Relation::Fresh | Relation::Alone => {}
            Relation::Whole => plain = plain.without(&["stream", "stream_options"]),
            Relation::Unset(keys) => plain.body.retain(|key, _| !keys.contains(key)),
            Relation::Chat => plain.path = CHAT_PATH.into(),
            Relation::Single => {
                for key in ["input", "prompt"] {
                    if let Some(last) = self.get(key).as_array().and_then(|all| all.last()) {
                        plain.set(key, last.clone());
                    }
                }
            }
        }
        Some(plain)
    }

    /// A request that is compared exactly always leaves the prompt cache aside.
    pub fn skips_cache(&self) -> bool {
        self.is_uncached || self.relation.as_ref().is_some_and(Relation::is_exact)
    }

    pub fn likeness(&self) -> Option<&Likeness> {
        if let Some(Relation::Logprobs(likeness)) = &self.relation { Some(likeness) } else { None }
    }

    pub fn turn(&self) -> Option<&Turn> {
        if let Some(Script::Turn(turn)) = &self.script { Some(turn) } else { None }
    }

    /// The keys that make it more than a plain request.
    pub fn options(&self) -> impl Iterator<Item = &str> + Clone {
        const BASIC: [&str; 4] = ["messages", "prompt", "max_tokens", "temperature"];
        self.body.keys().map(String::as_str).filter(|key| !BASIC.contains(key))
    }

    /// Whether its seed decides its reply.
    pub fn is_sampled(&self) -> bool {
        self.get("seed").is_u64() && *self.get("temperature") != 0
    }
}

impl Case {
    pub fn of(request: CaseRequest) -> Self {
        Self::in_turn([request])
    }

    pub fn in_turn(requests: impl IntoIterator<Item = CaseRequest>) -> Self {
        Self { steps: requests.into_iter().map(|it| vec![it]).collect(), ..Self::default() }
    }

    /// All of them in flight on one engine. Neighbours move likelihoods, so none is compared exactly.
    pub fn together(cases: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        for (at, step) in cases.into_iter().flat_map(|case| case.steps.into_iter().enumerate()) {
            all.steps.resize(all.steps.len().max(at + 1), Vec::new());
            all.steps[at].extend(step.into_iter().map(|it| CaseRequest {
                relation: it.relation.clone().filter(|relation| !relation.is_exact()),
                ..it
            }));
        }
        all
    }

    pub fn on(self, setups: &[Setup]) -> Self {
        Self { setups: setups.into(), ..self }
    }

    pub fn with_steps(&self, steps: Vec<Vec<CaseRequest>>) -> Self {
        Self { setups: self.setups.clone(), steps, calls: self.calls.clone(), ..*self }
    }

    /// The same engines, started in this way.
    pub fn started_like(&self, like: &Setup) -> Self {
        let setups = self.setups.iter().map(|it| Setup {
            engine: it.engine,
            on_cpu: it.on_cpu,
            ..like.clone()
        });
        self.clone().on(&Vec::from_iter(setups))
    }

    pub fn subject(&self) -> &Setup {
        &self.setups[0]
    }

    /// An index into these names a request of the case.
    pub fn requests(&self) -> impl Iterator<Item = &CaseRequest> + Clone {
        self.steps.iter().flatten()
    }

    /// The same with one request changed, or with None dropped.
    pub fn replacing(&self, index: usize, new: Option<CaseRequest>) -> Self {
        let mut places = 0..;
        let mut keep = |request: &CaseRequest| {
            if places.next() == Some(index) { new.clone() } else { Some(request.clone()) }
        };
        let steps = self.steps.iter().map(|step| step.iter().filter_map(&mut keep).collect());
        self.with_steps(steps.filter(|step: &Vec<_>| !step.is_empty()).collect())
    }

    /// The same traffic, in which only the request at `compared` keeps its relation.
    pub fn comparing_only(&self, compared: Option<usize>) -> Self {
        let (mut steps, mut places) = (Vec::new(), 0..);
        for mut step in self.steps.clone() {
            let mut others = Vec::new();
            for request in step.iter_mut().filter(|_| places.next() != compared) {
                others.extend(request.other().map(|other| vec![other]));
                (request.is_uncached, request.relation) = (request.skips_cache(), None);
            }
            steps.extend([step].into_iter().chain(others));
        }
        self.with_steps(steps)
    }

    /// Its one request, with the model writing something else. None if that can't be asked.
    pub fn resampled(&self, seed: u32) -> Option<Self> {
        let [step] = &self.steps[..] else { return None };
        let [request] = &step[..] else { return None };
        let mut request = request.clone();
        if *request.body.get("temperature")? == 0 {
            request.set("temperature", 1);
        }
        request.set("seed", seed);
        request.can_be_sent().then(|| self.replacing(0, Some(request)))
    }

    /// Like `resampled`, but in a short case of several requests each that has a seed gets this one.
    pub fn reseeded(&self, seed: u32) -> Option<Self> {
        let has_seed = |request: &CaseRequest| request.get("seed").is_u64();
        self.resampled(seed).or_else(|| {
            let mut case = self.clone();
            let seeded = case.steps.iter_mut().flatten().filter(|it| has_seed(it));
            seeded.for_each(|request| request.set("seed", seed));
            (self.is_short() && self.requests().any(has_seed)).then_some(case)
        })
    }

    pub fn is_short(&self) -> bool {
        self.requests().count() <= MOST_SHORT
    }

    /// Whether it costs little to try it many times, and its result may need that.
    pub fn needs_tries(&self) -> bool {
        self.is_timed() && (self.is_short() || self.steps.len() == 1)
    }

    pub fn focus(&self) -> Focus {
        self.setups.first().map_or(Focus::Api, |it| it.focus)
    }

    /// As how many cases it counts. Each request of a burst is one.
    pub fn weight(&self, focus: Focus) -> u64 {
        if focus == Focus::Load { self.requests().count() as u64 } else { 1 }
    }

    pub fn is_concurrent(&self) -> bool {
        self.steps.iter().any(|step| step.len() > 1)
    }

    /// Whether its result may depend on timing.
    pub fn is_timed(&self) -> bool {
        self.is_concurrent() || self.requests().any(|request| request.hang_up_ms.is_some())
    }
}
