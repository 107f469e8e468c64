//! From a case to the plans of an ordinary scenario.

use std::collections::HashMap;
use std::time::Duration;

use indexmap::IndexMap;
use reprolab_core::dialect::translate::{self, EMBEDDINGS_PATH};
use reprolab_core::scenario::check::{Peer, Relative, ReplyPart};
use reprolab_core::scenario::hunt::Hunting;
use reprolab_core::scenario::model::Recipe;
use reprolab_core::scenario::request::Composed;
use reprolab_core::scenario::scripting::{Say, WantedReply};
use reprolab_core::scenario::step::{Load, Probe};
use reprolab_core::scenario::{
    Action, After, Body, Bound, Check, Env, Filter, Model, Plan, Predicate, Reference, Request,
    Step, Subject, Time, template,
};
use reprolab_core::util::json::map_strings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::case::{Case, CaseRequest, Relation, Script, Setup, model_key};
use crate::turns::Written;

/// A tiny model answers in milliseconds, so a hang need not be waited for as long as usual.
const TINY_TIME_LIMIT: Time = Time(Duration::from_secs(30));
/// What a small request may cost on such a model.
const EXTREME_TIME_LIMIT: Time = Time(Duration::from_secs(10));
const LAST_VECTOR: &str = "$.data[-1].embedding";
/// By the place of their setups in a case.
const VARIANTS: [&str; 2] = ["found", "reference"];

/// What a case adds to an engine's plan.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Workload {
    pub steps: Vec<Step>,
    pub checks: IndexMap<String, Check>,
    pub repeat: u32,
    /// Of its setup's model, if that is generated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Recipe>,
    /// By a request's name: the request of the case that it stems from.
    #[serde(skip)]
    pub origins: HashMap<String, usize>,
}

impl Workload {
    /// As the keys of a scenario's file.
    pub fn as_written(&self) -> serde_json::Result<serde_json::Map<String, Value>> {
        let mut all: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(self)?)?;
        all.retain(|key, _| key != "recipe" && (key != "repeat" || self.repeat > 1));
        // Each has the name that its place would give it.
        let steps = all["steps"].as_array_mut().into_iter().flatten();
        steps.filter_map(Value::as_object_mut).for_each(|step| drop(step.shift_remove("name")));
        Ok(all)
    }
}

/// The variant for the setup at `place` in a case. `base` is the plan of that setup's engine.
pub fn plan_for(base: &Plan, setup: &Setup, place: usize, workload: &Workload) -> Plan {
    let mut plan = base.clone();
    (plan.name, plan.variant) = (VARIANTS[place].into(), VARIANTS[place].into());
    plan.args = [setup.args(&base.lab), base.args.clone(), setup.last_args(&base.lab)].concat();
    plan.env.extend(setup.env(&base.lab));
    plan.files.extend(setup.files(&base.lab));
    if plan.is_given_no_model() && !base.is_given_no_model() {
        plan.serve_no_model();
    }
    plan.limits.memory_max =
        plan.limits.memory_max.or(base.lab.hunt.memory_max).or(setup.memory_max);
    plan.lab.checks.retain(|_, check| !(setup.on_cpu && check.trigger));
    if let Some(model) = setup.model_key().and_then(|key| base.models.get(&key)) {
        let is_named = setup.template().is_none() && workload.recipe.is_none();
        plan.model_name = setup.model.clone().filter(|_| is_named);
        plan.model = Some(Model {
            recipe: workload.recipe.clone().or(model.recipe.clone()),
            ..model.clone()
        });
        plan.timeouts.shorter_default = Some(TINY_TIME_LIMIT);
    }
    plan.models.retain(|name, _| !name.starts_with(&model_key("")));
    let installed =
        |(part, name): (_, String)| Some((part, base.models.get(&model_key(&name))?.clone()));
    plan.models.extend(setup.companions().into_iter().filter_map(installed));
    (plan.checks, plan.repeat) = (workload.checks.clone(), workload.repeat);
    plan.set_steps(workload.steps.clone());
    plan
}

pub struct Lowering<'a> {
    /// Its one request has the headers that every request gets.
    pub base: &'a Plan,
    /// What the server calls its model, if requests must name it.
    pub served_model: Option<&'a str>,
    /// New for each case on an engine, so that no two share a cache.
    pub salt: &'a str,
    /// A request's turn, if the setup's template writes it.
    pub write: &'a dyn Fn(&CaseRequest) -> Option<Written>,
}

impl Lowering<'_> {
    /// For the setup at `place` in the case.
    pub fn workload(&self, case: &Case, place: usize) -> Workload {
        let (lab, is_single) = (&self.base.lab.hunt, case.requests().count() == 1);
        let (mut sends, mut checks, mut origins) = (Vec::new(), IndexMap::new(), HashMap::new());
        let mut indexes = 0..;
        for step in &case.steps {
            let (mut together, mut after) = (IndexMap::new(), Vec::new());
            for (request, index) in step.iter().zip(&mut indexes) {
                let name = if is_single { "ask".into() } else { format!("ask-{}", index + 1) };
                let mut lower = |name: String, request: &CaseRequest| {
                    origins.insert(name.clone(), index);
                    let request = self.request(&name, request);
                    (name, request)
                };
                together.extend([lower(name.clone(), request)]);
                let has_reference = place == 0 && case.setups.len() > 1;
                let Some(relation) = &request.relation else { continue };
                if let Some(other) = request.other().filter(|_| relation.has_twin()) {
                    // Where the cache can't be left aside, both must meet it in the same state.
                    if lab.salt.is_none() && lab.uncached.is_empty() {
                        sends.push([lower(format!("{name}-warm-up"), &other)].into());
                    }
                    after.push([lower(twin_name(&name), &other)].into());
                } else if (relation.is_across() && !has_reference)
                    || (matches!(relation, Relation::StillWorks(_)) && index == 0)
                {
                    continue;
                }
                let mut title = relation.check().to_owned();
                if checks.contains_key(&title) {
                    title += &format!("-{}", index + 1);
                }
                checks.insert(title, check(lab, &name, request, relation));
            }
            sends.extend([together].into_iter().chain(after));
        }
        let is_tiny = case.setups[place].model.is_some();
        let timeout = (is_tiny && case.requests().any(|it| it.extreme.is_some()))
            .then_some(EXTREME_TIME_LIMIT);
        let send = |requests| Action::Send(Load { requests, timeout, ..Load::default() });
        let mut actions = Vec::from_iter(sends.into_iter().map(send));
        if case.restarts && !actions.is_empty() {
            actions.insert(actions.len() - 1, Action::Restart);
        }
        if !case.calls.is_empty() {
            let argv = [&lab.architectures.probe[..], &case.calls].concat();
            actions.push(Action::Exec(Probe {
                argv,
                env: Env::new(),
                rounds: None,
                timeout: None,
            }));
        }
        let step = |(number, action)| Step {
            name: format!("step-{number}"),
            variants: Vec::new(),
            action,
        };
        let steps = (1..).zip(actions).map(step).collect();
        Workload { steps, checks, repeat: 1, recipe: None, origins }
    }

    fn request(&self, name: &str, request: &CaseRequest) -> Request {
        let lab = &self.base.lab.hunt;
        let mut body = translate::from_chat(&request.path, &request.body).unwrap_or_default();
        if let Some(name) = self.served_model {
            body.entry("model").or_insert(name.into());
        }
        if request.skips_cache() && translate::GENERATING.contains(&&*request.path) {
            body.extend(lab.uncached.clone());
            body.extend(
                lab.salt.clone().map(|key| (key, Value::from(self.salt.to_owned() + name))),
            );
        }
        let extreme = request.extreme.as_ref().and_then(|it| it.written_in(body.clone().into()));
        body.values_mut().for_each(|value| map_strings(value, &mut template::escape));
        let composed = Body::Composed(Composed { fields: Some(body), ..Composed::default() });
        let time = |ms| Time(Duration::from_millis(ms));
        let (say, reply) = self.script(request).unzip();
        Request {
            say: say.and_then(|it| escaped(&it)),
            reply: reply.flatten().and_then(|it| escaped(&it)),
            path: Some(request.path.clone()),
            headers: self.base.requests().flat_map(|(_, it)| it.headers.clone()).collect(),
            body: extreme.map_or(composed, Body::Text),
            after: (request.after_ms > 0).then(|| After::Delay(time(request.after_ms))),
            disconnect: request.hang_up_ms.map(time),
            ..Request::default()
        }
    }

    fn script(&self, request: &CaseRequest) -> Option<(Say, Option<WantedReply>)> {
        if let Script::Text { say, reply } = request.script.as_ref()? {
            return Some((say.clone(), reply.clone().map(WantedReply::Text)));
        }
        let Written { mut pieces, message } = (self.write)(request)?;
        let begun = request.get("messages").as_array().and_then(|all| all.last());
        if let Some(begun) = begun.filter(|it| it["role"] == "assistant") {
            pieces = vec![pieces.concat().strip_prefix(begun["content"].as_str()?)?.into()];
        }
        let say = if pieces.len() == 1 { Say::Text(pieces.remove(0)) } else { Say::Pieces(pieces) };
        Some((say, Some(WantedReply::Message(message))))
    }
}

/// So that no text in it is taken for a template of a scenario's.
fn escaped<T: Serialize + DeserializeOwned>(value: &T) -> Option<T> {
    let mut json = serde_json::to_value(value).ok()?;
    map_strings(&mut json, &mut template::escape);
    serde_json::from_value(json).ok()
}

pub fn twin_name(name: &str) -> String {
    format!("{name}-twin")
}

/// A JSONPath to the numbers that a request's `Likeness` is about.
pub fn compared_numbers(lab: &Hunting, request: &CaseRequest) -> String {
    match request.get("max_tokens").as_u64() {
        Some(_) if request.likeness().is_some_and(|it| it.is_across) => {
            lab.architectures.logprobs.replace("$STEP", "*")
        }
        Some(count) => lab.architectures.logprobs.replace("$STEP", &(count.max(1) - 1).to_string()),
        None => LAST_VECTOR.into(),
    }
}

fn check(lab: &Hunting, name: &str, request: &CaseRequest, relation: &Relation) -> Check {
    let numbers = compared_numbers(lab, request);
    let of_twin = request.likeness().and(request.other()).map(|it| compared_numbers(lab, &it));
    let peer = |peer| Reference::Peer { peer, margin: None };
    let reference = match relation {
        // Batching and caching move likelihoods a little, so such replies are re-scored.
        Relation::Fresh | Relation::Alone => Reference::Solo { exact: false, margin: None },
        _ if relation.is_across() => {
            peer(Peer { variant: Some(VARIANTS[1].into()), ..Peer::default() })
        }
        _ => peer(Peer {
            request: Some(twin_name(name)),
            json: of_twin.filter(|it| *it != numbers),
            ..Peer::default()
        }),
    };
    let (path, within, cosine) = match relation {
        Relation::StillWorks(path) => (Some(&**path), None, None),
        Relation::Logprobs(likeness) => (Some(&*numbers), Some(likeness.within), None),
        Relation::Reference => (Some(LAST_VECTOR), None, Some(0.95)),
        Relation::Single if request.path == EMBEDDINGS_PATH => {
            (Some(LAST_VECTOR), Some(0.02), None)
        }
        // Two tokens may be nearly as likely, so likelihoods are compared and not the text.
        Relation::Single => {
            (Some("$.choices[-1].logprobs..['logprob','token_logprobs']"), Some(0.5), None)
        }
        _ => (None, None, None),
    };
    let predicate = match relation {
        Relation::StillWorks(_) => {
            let first = Relative {
                request: Some("ask-1".into()),
                times: Some(0.5),
                variant: None,
                exec: None,
            };
            Predicate::AtLeast(Bound::Relative(first))
        }
        _ => Predicate::SameAs(reference),
    };
    Check {
        subject: Subject::Reply { request: name.into(), part: ReplyPart::Default },
        filters: path.map(|path| Filter::Json(path.into())).into_iter().collect(),
        predicates: vec![predicate],
        within,
        cosine,
        trigger: false,
        variants: Vec::new(),
    }
}
