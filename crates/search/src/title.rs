//! A finding in plain words: what was asked, and what came.

use std::collections::BTreeSet;

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::EMBEDDINGS_PATH;
use reprolab_core::judge::oracle::{Failure, Kind};
use reprolab_core::scenario::built_in::{EXEC_OK, STARTS, STATUS_OK, SURVIVES};
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::scripting::Call;
use reprolab_core::util::text::{clip, plural};
use serde_json::Value;

use crate::assess::{CaseFailure, Class, Failing};
use crate::case::{CaseRequest, Relation, Turn};
use crate::generate::turns::{A_MARKER, ROOM};
use crate::generated::Way;
use crate::signature::{Symptom, compares_parts, error_class, schemas_of};

/// They only steer the model to where the fault shows.
const UNREMARKABLE: [&str; 12] = [
    "messages", "prompt", "input", "temperature", "seed", "stream", "response_format", "tools",
    "id_slot", "parallel_tool_calls", "grammar", "structured_outputs",
];

/// `model` is given if the plainest one doesn't show it.
pub fn title(failing: &Failing, model: Option<&str>) -> String {
    let (case, setup) = (&failing.case, failing.case.subject());
    let count = case.requests().count();
    let request = failing.request().or(case.requests().last());
    let without_requests = if case.stops { "Stopping the server" } else { "Starting the server" };
    let mut text = match request {
        _ if !case.calls.is_empty() => {
            format!("Calling the library with {}", case.calls.join(", "))
        }
        Some(CaseRequest { path, extreme: Some(extreme), .. }) => {
            let route = if path == CHAT_PATH { "chat" } else { path };
            let is_value = extreme.parts.len() == 1 && extreme.parts[0].1 == extreme.what;
            format!(
                "A {route} request whose {} {} {}",
                extreme.place(),
                if is_value { "is" } else { "has" },
                extreme.what
            )
        }
        Some(request) if setup.focus == Focus::Architectures => of_tokens(failing, request),
        Some(request) => {
            request.turn().map_or_else(|| asked(request, failing), |turn| said(request, turn))
        }
        None => without_requests.into(),
    };
    if count > 1 && setup.focus != Focus::Architectures {
        let is_history = case.steps.len() > 1 && !case.is_short();
        let place = if case.is_concurrent() && !is_history { "beside" } else { "after" };
        let is_repeat = case
            .requests()
            .all(|it| Some(it.get("prompt")) == request.map(|request| request.get("prompt")));
        text += &match count - 1 {
            others if setup.focus == Focus::Load && case.is_short() => {
                let neighbours = case.requests().filter(|it| Some(*it) != request);
                let keys = BTreeSet::from_iter(neighbours.flat_map(CaseRequest::options));
                let keys = Vec::from_iter(keys.into_iter().filter(|it| *it != "stream")).join(", ");
                let with = if keys.is_empty() { "" } else { " with " };
                format!(", {place} {}{with}{keys},", plural(others, "other request"))
            }
            1 if is_repeat
                && case.requests().next().is_some_and(|it| *it.get("max_tokens") == 1) =>
            {
                format!(", {place} a one-token reply to the same prompt,")
            }
            1 if is_repeat => format!(", {place} one with the same prompt,"),
            others => format!(", {place} {},", plural(others, "other request")),
        };
    }
    let flags = flags_of(failing).join(" ");
    let variations = setup.generated.iter().flat_map(|it| &it.variations).map(String::as_str);
    let under: Vec<&str> =
        variations.chain([&*flags]).chain(model).filter(|it| !it.is_empty()).collect();
    let under =
        if under.is_empty() { String::new() } else { format!(" (with {})", under.join(", ")) };
    format!("{text} {}{under}", came(&failing.seen, request))
}

/// Each flag that the failure needs, as a reader would type it.
pub fn flags_of(failing: &Failing) -> Vec<String> {
    let flags = failing.case.subject().flags[failing.needed_flags()..].iter();
    let typed = |flag: String| {
        flag.replace("{{ model }}", "MODEL").replace("{{ state }}", "DIR").replace('$', "")
    };
    flags.map(|it| typed(it.join(" "))).collect()
}

fn of_tokens(failing: &Failing, request: &CaseRequest) -> String {
    let what = if request.path == EMBEDDINGS_PATH { "An embedding" } else { "A completion" };
    let shifts = failing
        .case
        .requests()
        .any(|it| it.options().any(|key| key.contains("discard") || key.contains("reuse")));
    let how = match failing.case.requests().find_map(CaseRequest::likeness).map(|it| it.way) {
        Some(Way::Plain) => "",
        Some(Way::InPieces) => " whose prompt came in two pieces",
        Some(Way::Rewound) => " after the cache was rewound",
        Some(Way::Repeated) => " of the same prompt a second time",
        Some(Way::Beside) => " beside another prompt",
        Some(Way::Restored) => " from a slot that was saved and restored",
        Some(Way::Shifted) => " after the cache was shifted",
        Some(Way::Restarted) => " after a restart",
        None if shifts => " that shifts the cache",
        None if failing.case.steps.len() > 1 => " after another",
        None => "",
    };
    format!("{what}{how}")
}

fn said(request: &CaseRequest, turn: &Turn) -> String {
    let (message, mut parts) = (&turn.message, Vec::new());
    let shown = |value: Value| clip(&value.to_string().replace(A_MARKER, "MARKER"), 60);
    for (name, text) in [("reasoning", &message.reasoning), ("text", &message.content)] {
        parts.extend(
            (!text.is_empty()).then(|| format!("the {name} {}", shown(text.clone().into()))),
        );
    }
    let call = |it: &Call| format!("the call {}({})", it.name, shown(it.arguments.clone().into()));
    parts.extend(message.tool_calls.iter().map(call));
    let hows = [
        (request.get("max_tokens").as_u64() < Some(ROOM), "cut off by its limit"),
        (request.body.contains_key("messages"), "begun by the client"),
        (request.body.contains_key("response_format"), "under a schema"),
        (request.body.contains_key("tools") && message.tool_calls.is_empty(), "with tools offered"),
        (turn.is_terse, "to a tool with a terse schema"),
        (turn.split > 0, "in small tokens"),
    ];
    let hows = String::from_iter(hows.iter().filter(|it| it.0).map(|it| format!(", {}", it.1)));
    let streamed = if *request.get("stream") == true { "streamed " } else { "" };
    let route = if request.path == CHAT_PATH { "chat" } else { &request.path };
    let end = if hows.is_empty() { "" } else { "," };
    format!("A {streamed}{route} request whose model writes {}{hows}{end}", parts.join(" and "))
}

/// Whether another key forces a text that begins a stop string, and doesn't finish it.
fn ends_in_start_of_stop(request: &CaseRequest) -> bool {
    let others = Value::from(request.without(&["stop"]).body).to_string();
    let mut stops = request.get("stop").as_array().into_iter().flatten().filter_map(Value::as_str);
    stops.any(|stop| {
        let begun = stop.trim_end_matches(|it: char| !it.is_alphanumeric());
        !begun.is_empty() && others.contains(begun) && !others.contains(stop)
    })
}

fn asked(request: &CaseRequest, failing: &Failing) -> String {
    let (mut parts, is_of_structure) = (Vec::new(), failing.breaks_structure());
    let body = Value::from(request.body.clone());
    let tools = request.get("tools").as_array().map_or(0, Vec::len);
    parts.extend((tools > 0).then(|| plural(tools, "tool")));
    let format = request.get("response_format");
    parts.extend((format["type"] == "json_object").then(|| "JSON mode".into()));
    parts.extend(format.get("schema").map(|_| "`response_format.schema`".into()));
    for schema in schemas_of(request)
        .iter()
        .filter(|_| is_of_structure)
        .filter_map(|place| body.pointer(place))
    {
        let properties = schema["properties"].as_object().filter(|it| it.len() == 1);
        // A list only repeats its item.
        let only = properties.and_then(|it| it.values().next());
        let only = only.map(|it| it.get("items").unwrap_or(it));
        if tools == 0 || only.is_some() {
            parts.push(match only {
                Some(property) => {
                    format!("a property of schema {}", clip(&property.to_string(), 60))
                }
                None => format!("the schema {}", clip(&schema.to_string(), 60)),
            });
        }
    }
    parts.dedup();
    let is_constrained = !is_of_structure && format["type"] == "json_schema";
    parts.extend(is_constrained.then(|| "a schema".into()));
    parts.extend(request.get("tool_choice").is_object().then(|| "a named `tool_choice`".into()));
    let is_seeded =
        request.get("seed").is_u64() && (request.body.len() <= 4 || request.script.is_some());
    parts.extend(is_seeded.then(|| "a seed".into()));
    let has_no_alternatives =
        *request.get("logprobs") == true && request.get("top_logprobs").is_null();
    parts.extend(has_no_alternatives.then(|| "logprobs and no alternatives".into()));
    for key in ["prompt", "input"] {
        match request.get(key) {
            Value::Array(all) => parts.push(plural(all.len(), key)),
            Value::String(text) if text.len() > 200 => parts
                .push(format!("a prompt of {}", plural(text.split_whitespace().count(), "word"))),
            _ => {}
        }
    }
    if let Some(last) = request.get("messages").as_array().and_then(|all| all.last()) {
        parts.extend((last["role"] == "assistant").then(|| "an assistant prefill".into()));
        parts.extend((last["content"] == "").then(|| "an empty message".into()));
    }
    parts.extend(compares_parts(request).then(|| "a message in several parts".into()));
    let is_remarkable = |(key, value): &(&String, &Value)| match key.as_str() {
        "max_tokens" => **value == 0,
        "logprobs" => !has_no_alternatives,
        // It is at odds with a schema, whose text must end.
        "ignore_eos" => is_constrained,
        "tool_choice" => value.is_string(),
        "top_logprobs" => **value == 0,
        "logit_bias" => value.to_string().contains(":100"),
        key => !UNREMARKABLE.contains(&key),
    };
    let said = request.body.iter().filter(is_remarkable);
    parts.extend(said.map(|(key, value)| match &**key {
        "stop" if value.is_string() => "`stop` as a plain string".into(),
        "stop" if ends_in_start_of_stop(request) => {
            "a reply that ends in the start of a stop string".into()
        }
        "stop" => "a stop string".into(),
        "logit_bias" if failing.has_broken_character() => {
            "a reply that has an invalid UTF-8 byte".into()
        }
        "logit_bias" => "a token that `logit_bias` forces".into(),
        _ if *value == true => key.clone(),
        _ => format!("{key} {}", clip(&value.to_string(), 40)),
    }));
    let streamed = if *request.get("stream") == true { "streamed " } else { "" };
    let route = if request.path == CHAT_PATH { "chat" } else { &request.path };
    let with = if parts.is_empty() { "" } else { " with " };
    format!("A {streamed}{route} request{with}{}", parts.join(", "))
}

fn came(seen: &CaseFailure, request: Option<&CaseRequest>) -> String {
    let evidence = seen.failure.evidence.lines().next().unwrap_or_default();
    if let Some(line) = &seen.line {
        return format!("makes the server log: {}", clip(line, 100));
    }
    let Some(signature) = &seen.failure.signature else { return format!("fails: {evidence}") };
    let relation = request
        .and_then(|request| request.relation.as_ref())
        .filter(|relation| relation.check() == seen.check);
    match (relation, signature.kind) {
        _ if seen.check == STARTS && seen.class == Class::Refusal => {
            format!("fails: it {evidence}")
        }
        _ if seen.check == STATUS_OK && seen.class != Class::Fault => {
            format!(
                "is refused with {}: \"{}\"",
                seen.status.unwrap_or_default(),
                error_class(evidence)
            )
        }
        _ if [SURVIVES, STARTS].contains(&&*seen.check) => {
            let stack = seen.failure.stack.as_ref();
            let top = stack.and_then(|it| Some(format!(" in {}", it.top(1).first()?)));
            let top =
                top.or(stack.and_then(|it| Some(format!(", {}", clip(it.cause.as_ref()?, 80)))));
            if let Symptom::Crash(how) = Symptom::of(seen)
                && how.starts_with("stack overflow")
            {
                return format!("kills the server: {how}");
            }
            let what = match request {
                None => "crashes it",
                Some(_) if seen.end.is_some_and(|(_, is_worker)| is_worker) => {
                    "kills a process of the server"
                }
                Some(_) => "kills the server",
            };
            format!(
                "{what}: {}{}",
                exception(&seen.failure).unwrap_or(evidence.trim_start_matches("killed by ")),
                top.unwrap_or_default()
            )
        }
        (Some(Relation::StillWorks(path)), _) => format!(
            "has less than half of the first one's {}",
            path.rsplit('.').next().unwrap_or(path)
        ),
        (None, Kind::OutOfMemory) => "makes the server run out of memory".into(),
        (None, Kind::Exit) if seen.check == EXEC_OK => {
            let top = seen
                .failure
                .stack
                .as_ref()
                .and_then(|it| Some(format!(" in {}", it.top(1).first()?)));
            let said = seen
                .failure
                .evidence
                .lines()
                .nth(1)
                .filter(|_| top.is_none())
                .map(|it| format!(": {it}"));
            format!(
                "ends with {}{}",
                evidence.trim_start_matches("killed by "),
                top.or(said).unwrap_or_default()
            )
        }
        (Some(Relation::Logprobs(likeness)), _) => {
            let other =
                if likeness.is_across { "on the reference" } else { "the same tokens read afresh" };
            let gap = evidence
                .split_once(" by up to ")
                .and_then(|it| it.1.split(':').next()?.parse::<f64>().ok());
            let gap = gap.map(|it| format!(", by {it:.3}")).unwrap_or_default();
            format!("gets other numbers than {other}{gap}")
        }
        (Some(relation), _) => {
            let other = match relation {
                Relation::Whole => "without the stream",
                Relation::Again => "when it is sent again with its seed",
                Relation::Unset(_) => "with those defaults left out",
                Relation::Chat => "on the chat route",
                Relation::Single => "for its last input alone",
                Relation::Fresh => "with no cache",
                Relation::Alone => "on an idle server",
                _ => "on the baseline",
            };
            let what = if signature.detail == "finish reason" { "finish reason" } else { "reply" };
            format!("gets another {what} than {other}")
        }
        (None, Kind::HttpStatus | Kind::ErrorInReply) => {
            let message =
                seen.logged.as_deref().map(|it| it.split_once(" E ").map_or(it, |it| it.1));
            let logged = message.map(|it| format!(", after \"{}\"", clip(it.trim(), 70)));
            format!(
                "gets the server error \"{}\"{}",
                error_class(evidence),
                logged.unwrap_or_default()
            )
        }
        (None, Kind::Schema) if signature.detail == "json" => "gets text that is not JSON".into(),
        (None, Kind::Schema) if signature.detail == "beginning" => {
            "gets JSON that breaks it".into()
        }
        (None, Kind::Schema) => format!("gets JSON that breaks `{}`", signature.detail),
        (None, Kind::Timeout | Kind::Stall) => "gets no reply in time".into(),
        (None, _) => format!("gets a wrong reply: {}", clip(evidence, 100)),
    }
}

/// The kind of exception or sanitizer report that ended an engine. Its exit status then says little.
pub fn exception(failure: &Failure) -> Option<&str> {
    let stack = failure.stack.as_ref().filter(|stack| stack.report.is_some())?;
    stack.cause.as_ref()?.split(": ").next()
}
