//! Simpler cases to try in place of one that fails, the boldest first.

use std::ops::Range;
use std::rc::Rc;

use reprolab_core::dialect::translate::{COMPLETIONS_PATH, GENERATING};
use reprolab_core::dialect::{self, CHAT_PATH};
use reprolab_core::scenario::hunt::Focus;
use serde_json::{Value, json};

use super::{Cut, Cuts, architectures, chunks, scripted};
use crate::assess::Failing;
use crate::case::{Body, Case, CaseRequest, Relation, Setup};
use crate::generate::schemas;
use crate::signature::schemas_of;
use crate::surface::Surface;

/// A history is cut in parts no smaller than this share of it.
const FINEST_SHARE: usize = 8;
/// Without these a request would be unbounded, unrepeatable or ill-formed.
const NEEDED: [&str; 10] = [
    "messages", "prompt", "input", "query", "documents", "filename", "max_tokens",
    "max_completion_tokens", "temperature", "seed",
];
/// Each goes with those that mean nothing without it.
const GROUPS: [&[&str]; 3] = [
    &["stream", "stream_options"],
    &["logprobs", "top_logprobs"],
    &["tools", "tool_choice", "parallel_tool_calls"],
];

/// What a case may fall back on. Without a model or an architecture, its setup stays as it is.
#[derive(Clone, Default)]
pub struct Simplest {
    pub routes: Vec<String>,
    pub model: Option<Option<String>>,
    pub architecture: Option<String>,
    pub surface: Rc<Surface>,
    /// The keys that choose an adapter under load, and those that leave it aside.
    pub adapter_keys: [Body; 2],
}

pub fn cuts(failing: &Failing, simplest: Simplest) -> Cuts<'_, Case> {
    let (
        Failing { case, seen },
        Simplest { routes, model: plainest, architecture, surface, adapter_keys },
    ) = (failing, simplest);
    if case.focus() == Focus::Architectures {
        let all = architectures::cuts(failing, architecture.as_deref()).into_iter();
        return Box::new(all.filter(move |simpler| simpler != case).map(Cut::from));
    }
    let (setup, mut setups) = (case.subject(), Vec::new());
    if let Some(model) = plainest {
        setups.extend(
            (setup.is_ordinary() && setup.companions().is_empty())
                .then(|| Setup { model, ..setup.clone() }),
        );
        for gone in chunks(setup.flags.len()) {
            setups.push(Setup { flags: less(&setup.flags, gone), ..setup.clone() });
        }
    }
    let by_keys = (0..setup.flags.len()).filter_map(|at| with_key_for_flag(case, at, &surface));
    let of_setup = setups.iter().map(|setup| case.started_like(setup));
    let of_setup =
        Vec::from_iter(of_setup.chain(by_keys.filter(|_| !setups.is_empty()))).into_iter();
    if !setup.is_ordinary() {
        let mut all = if case.steps.len() > 1 { of_steps(case) } else { Vec::new() };
        if setup.focus == Focus::Load {
            let keys = adapter_keys.iter().flat_map(Body::keys).map(String::as_str);
            let kept = Vec::from_iter(keys.filter(|_| !setup.companions().is_empty()));
            all.extend(scripted::of_burst(failing, &kept));
        } else if let [request] = Vec::from_iter(case.requests())[..] {
            all.extend(
                scripted::of_turn(request).into_iter().map(|it| case.replacing(0, Some(it))),
            );
        }
        // Such a request expects what the model says with its adapter.
        let [chosen, _] = &adapter_keys;
        let chooses = |it: &CaseRequest| chosen.iter().any(|(key, value)| it.get(key) == value);
        let needs_adapter = case.requests().any(chooses);
        let of_setup =
            of_setup.filter(move |it| !needs_adapter || !it.subject().companions().is_empty());
        let all = all.into_iter().chain(of_setup);
        return Box::new(all.filter(move |simpler| simpler != case).map(Cut::from));
    }
    let requests = case.requests().enumerate().filter(|_| case.is_short());
    let of_content = requests.flat_map(move |(index, request)| {
        let simpler = of_request(request, &routes).into_iter().filter(is_well_formed);
        simpler.map(move |simpler| case.replacing(index, Some(simpler)))
    });
    // A plainer engine makes every later try cheaper, unless each of them replays a history.
    let (first, later) = (Some(of_setup.clone()).filter(|_| case.is_short()), of_setup);
    let all = first
        .into_iter()
        .flatten()
        .chain(of_load(case, seen.request))
        .chain(of_content)
        .chain(later);
    Box::new(all.filter(move |simpler| simpler != case).map(Cut::from))
}

/// What a key can do in a flag's place, any client can do to a server that lacks the flag.
fn with_key_for_flag(case: &Case, at: usize, surface: &Surface) -> Option<Case> {
    let (setup, (key, value)) = (case.subject(), surface.key_for(&case.subject().flags[at])?);
    let mut changed =
        case.started_like(&Setup { flags: less(&setup.flags, at..at + 1), ..setup.clone() });
    let asked = changed.steps.iter_mut().flatten().filter(|it| GENERATING.contains(&&*it.path));
    asked.for_each(|request| request.set(&key, value.clone()));
    let fits = changed.requests().all(CaseRequest::can_be_sent);
    fits.then_some(changed)
}

pub(super) fn less<T: Clone>(all: &[T], gone: Range<usize>) -> Vec<T> {
    [&all[..gone.start], &all[gone.end..]].concat()
}

fn of_steps(case: &Case) -> Vec<Case> {
    let count = case.steps.len();
    let is_coarse = |gone: &Range<usize>| (count / FINEST_SHARE..count).contains(&gone.len());
    chunks(count).filter(is_coarse).map(|gone| case.with_steps(less(&case.steps, gone))).collect()
}

/// `failing` is the request that the failure is about, if it is about one.
fn of_load(case: &Case, failing: Option<usize>) -> Vec<Case> {
    let (mut all, count, steps) = (Vec::new(), case.requests().count(), &case.steps);
    let undelayed = |request: &CaseRequest| CaseRequest { after_ms: 0, ..request.clone() };
    all.extend(case.stops.then(|| case.with_steps(Vec::new())));
    if count < 2 {
        return all;
    }
    let alone = case.requests().nth(failing.unwrap_or(count - 1));
    all.extend(alone.map(|request| case.with_steps(vec![vec![undelayed(request)]])));
    all.extend(of_steps(case));
    if case.is_concurrent() {
        all.push(case.with_steps(case.requests().map(|it| vec![undelayed(it)]).collect()));
    }
    let each = |change: &dyn Fn(&CaseRequest) -> CaseRequest| {
        case.with_steps(steps.iter().map(|step| step.iter().map(change).collect()).collect())
    };
    // Requests that met only by the luck of their delays meet every time without them.
    all.push(each(&undelayed));
    all.push(each(&|request| CaseRequest { relation: None, ..request.clone() }));
    all.extend(
        (0..count).filter(|_| steps.len() <= FINEST_SHARE).map(|index| case.replacing(index, None)),
    );
    all.push(each(&|request| CaseRequest {
        relation: None,
        ..without(request, &optional_keys(request))
    }));
    all
}

fn is_well_formed(request: &CaseRequest) -> bool {
    let mut tools = request.get("tools").as_array().into_iter().flatten();
    let named = &request.get("tool_choice")["function"]["name"];
    let relation_holds = match &request.relation {
        Some(Relation::Whole | Relation::Unset(_) | Relation::Single) => {
            request.other().is_some_and(|it| it.body != request.body)
        }
        // A bare prompt gets no chat template, so it is another question.
        Some(Relation::Chat) => ![CHAT_PATH, COMPLETIONS_PATH].contains(&&*request.path),
        _ => true,
    };
    relation_holds
        && request.can_be_sent()
        && (named.is_null() || tools.any(|it| it["function"]["name"] == *named))
}

fn with(request: &CaseRequest, key: &str, value: impl Into<Value>) -> CaseRequest {
    let mut request = request.clone();
    request.set(key, value);
    request
}

fn of_request(request: &CaseRequest, routes: &[String]) -> Vec<CaseRequest> {
    let mut all = vec![CaseRequest { relation: None, ..request.clone() }];
    // Each try may take as long as the limit, so only the keys beside it are cut.
    if let Some(extreme) = &request.extreme {
        let others = optional_keys(request)
            .into_iter()
            .filter(|it| !extreme.pointer.starts_with(&format!("/{it}")));
        return vec![request.without(&Vec::from_iter(others))];
    }
    all.extend(request.other().map(|other| CaseRequest { after_ms: request.after_ms, ..other }));
    all.push(CaseRequest { hang_up_ms: None, ..request.clone() });
    all.push(CaseRequest { is_uncached: false, ..request.clone() });
    // The most common route that shows it names the finding.
    let rank = GENERATING.iter().position(|path| *path == request.path).unwrap_or(0);
    let commoner =
        GENERATING[..rank].iter().filter(|path| [CHAT_PATH, COMPLETIONS_PATH].contains(path));
    let answered = commoner.filter(|path| routes.iter().any(|it| it == *path));
    all.extend(answered.map(|path| CaseRequest { path: (*path).into(), ..request.clone() }));
    all.extend(of_tools(request));

    let optional = optional_keys(request);
    if optional.len() > 3 {
        all.extend(optional.chunks(optional.len().div_ceil(2)).map(|half| without(request, half)));
    }
    all.extend(optional.iter().map(|key| without(request, &[key])));
    if request.body.contains_key("temperature") {
        all.push(with(&request.without(&["seed"]), "temperature", 0));
    }
    all.extend(of_texts(request));
    all.extend(of_numbers(request));
    for place in schemas_of(request) {
        let body = Value::from(request.body.clone());
        for schema in body.pointer(&place).map(of_schema).unwrap_or_default() {
            let mut body = body.clone();
            body.pointer_mut(&place).into_iter().for_each(|old| *old = schema.clone());
            all.push(CaseRequest { body: CaseRequest::new("", body).body, ..request.clone() });
        }
    }
    all
}

fn optional_keys(request: &CaseRequest) -> Vec<&str> {
    request.body.keys().map(String::as_str).filter(|it| !NEEDED.contains(it)).collect()
}

fn without(request: &CaseRequest, keys: &[&str]) -> CaseRequest {
    let groups = GROUPS.iter().filter(|group| keys.contains(&group[0]));
    request.without(&[keys, &groups.copied().collect::<Vec<_>>().concat()].concat())
}

/// A fault of a schema is one finding, whether a tool or a reply has that schema.
fn of_tools(request: &CaseRequest) -> Vec<CaseRequest> {
    let as_reply = |schema: &Value| {
        with(
            &without(request, &["tools"]),
            "response_format",
            dialect::of_path(CHAT_PATH).schema_field(schema).1,
        )
    };
    let tools = request.get("tools").as_array().into_iter().flatten();
    let schemas = tools.filter_map(|tool| tool["function"].get("parameters"));
    let mut lenient = request.clone();
    let tools = lenient.body.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten();
    for function in tools.filter_map(|tool| tool["function"].as_object_mut()) {
        function.shift_remove("strict");
    }
    let replies = schemas.chain(request.get("response_format").get("schema")).map(as_reply);
    replies.chain(Some(lenient).filter(|it| it != request)).collect()
}

fn of_texts(request: &CaseRequest) -> Vec<CaseRequest> {
    let mut all = Vec::new();
    if let Some(messages) = request.get("messages").as_array() {
        let hi = json!({"role": "user", "content": "Hi"});
        all.push(with(request, "messages", json!([hi])));
        // What follows the last user's turn stays: a begun reply, or calls with their results.
        if let Some(last) = messages.iter().rposition(|it| it["role"] == "user") {
            all.push(with(request, "messages", [&[hi], &messages[last + 1..]].concat()));
        }
    }
    if let Some(prompt) = request.get("prompt").as_str() {
        let words: Vec<&str> = prompt.split(' ').skip(1).collect();
        all.push(with(request, "prompt", "Hi"));
        if prompt.starts_with(' ') && words.len() > 4 {
            all.push(with(request, "prompt", format!(" {}", words[..words.len() / 2].join(" "))));
        }
    }
    for key in ["prompt", "input", "documents", "stop", "tools"] {
        let items = request.get(key).as_array().filter(|items| items.len() > 1);
        for (index, items) in
            items.iter().flat_map(|items| (0..items.len()).map(move |at| (at, items)))
        {
            all.push(with(request, key, less(items, index..index + 1)));
        }
    }
    if request.get("stop").is_string() {
        all.push(with(request, "stop", json!([request.get("stop")])));
    }
    all
}

/// An edge value gives way to an ordinary one, so that it stays only if it matters.
fn of_numbers(request: &CaseRequest) -> Vec<CaseRequest> {
    let mut all = Vec::new();
    if let Some(limit) = request.body.get("max_completion_tokens").filter(|it| it.is_u64()) {
        all.push(with(&request.without(&["max_completion_tokens"]), "max_tokens", limit.clone()));
    }
    if request.get("max_tokens").as_u64().is_some_and(|limit| !(2..=8).contains(&limit)) {
        all.push(with(request, "max_tokens", 4));
    }
    if *request.get("logprobs") == true {
        all.push(with(request, "top_logprobs", 2));
    }
    if request.get("n").as_u64() > Some(2) {
        all.push(with(request, "n", 2));
    }
    all
}

fn of_schema(root: &Value) -> Vec<Value> {
    let mut all = vec![json!({"type": "object"})];
    let mut replace = |pointer: &str, new: Value| {
        let mut schema = root.clone();
        schema.pointer_mut(pointer).into_iter().for_each(|old| *old = new.clone());
        all.push(without_unused_definitions(schema));
    };
    schemas::walk(root, "", &mut |pointer, keywords| {
        let node = root.pointer(pointer).unwrap_or_default();
        let named = node["properties"].as_object().into_iter().flatten();
        named.for_each(|(_, value)| {
            let mut one = schemas::with_one("a", value.clone());
            one.as_object_mut().into_iter().for_each(|it| {
                it.extend(node.get("$defs").map(|defs| ("$defs".into(), defs.clone())))
            });
            replace(pointer, one);
        });
        if pointer.is_empty() || *node == json!({"type": "boolean"}) {
            return;
        }
        let referred =
            node["$ref"].as_str().and_then(|it| root.pointer(it.trim_start_matches('#')));
        let inner = [&node["items"], &node["allOf"][0], &node["anyOf"][0], &node["oneOf"][0]];
        let is_flat = |target: &&Value| !target.to_string().contains("$ref");
        for child in referred.filter(is_flat).into_iter().chain(inner).filter(|it| it.is_object()) {
            replace(pointer, child.clone());
        }
        replace(pointer, json!({"type": "boolean"}));
        if *node != json!({"type": "null"}) {
            replace(pointer, json!({"type": "null"}));
        }
        let bounds = keywords.keys().filter(|it| {
            it.starts_with("min") || it.starts_with("max") || it.starts_with("exclusive")
        });
        for keyword in bounds {
            let mut fewer = keywords.clone();
            fewer.shift_remove(keyword);
            replace(pointer, fewer.into());
        }
    });
    all
}

fn without_unused_definitions(mut schema: Value) -> Value {
    let used = schema["properties"].to_string();
    if let Some(Value::Object(definitions)) = schema.get_mut("$defs") {
        definitions.retain(|name, _| used.contains(&format!("#/$defs/{name}\"")));
        if definitions.is_empty() {
            schema.as_object_mut().map(|schema| schema.shift_remove("$defs"));
        }
    }
    schema
}
