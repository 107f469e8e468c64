//! Simpler cases for a scripted model. Each keeps its script and its known reply in agreement.

use std::collections::BTreeSet;

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::scenario::scripting::{Message, Narrow, Say};
use serde_json::{Value, json};

use super::case::less;
use super::chunks;
use crate::assess::Failing;
use crate::case::{Case, CaseRequest, Script, Turn};
use crate::generate::turns::{ROOM, with_turn};

/// The fewest requests that must be in flight together, and then the plainest of each. The keys
/// in `kept` decide which reply is right.
pub fn of_burst(Failing { case, seen }: &Failing, kept: &[&str]) -> Vec<Case> {
    let undelayed = |request: &CaseRequest| CaseRequest { after_ms: 0, ..request.clone() };
    let [step] = &case.steps[..] else { return Vec::new() };
    let with = |requests: Vec<CaseRequest>| case.with_steps(vec![requests]);
    let failing = seen.request.and_then(|at| step.get(at));
    let is_suspect =
        |it: &CaseRequest| seen.neighbour_keys.iter().all(|key| it.body.contains_key(key));
    let suspect = step.iter().find(|it| is_suspect(it)).filter(|_| !seen.neighbour_keys.is_empty());
    // Where the server died, any of them may be the cause.
    let alone = step.iter().filter(|it| failing.is_none_or(|failing| failing == *it));
    let mut all = Vec::from_iter(alone.map(|it| with(vec![undelayed(it)])));
    // Most keys play no part, and with these cuts the requests still meet as they did.
    let keys = BTreeSet::from_iter(step.iter().flat_map(CaseRequest::options));
    let keys = keys.into_iter().filter(|it| *it != "stream" && !kept.contains(it));
    let keys = keys.filter(|key| suspect.is_none_or(|it| it.body.contains_key(*key)));
    for spared in [None].into_iter().chain(keys.map(Some)) {
        let plain = |request: &CaseRequest| {
            let is_spared = spared.is_some_and(|key| request.body.contains_key(key));
            let plainest = of_text_request(request).into_iter().next().filter(|_| !is_spared);
            plainest.and_then(|it| keeping(request, it, kept)).unwrap_or(request.clone())
        };
        all.push(with(step.iter().map(plain).collect()));
    }
    // A few requests that pass cost little, and each crash a start. So small groups come first.
    let mut fewer = Vec::new();
    for size in [2, 4, 8, 16].into_iter().filter(|size| *size * 2 <= step.len()) {
        for group in step.chunks(size) {
            let is_in =
                |it: &&CaseRequest| group.contains(it) || [failing, suspect].contains(&Some(it));
            fewer.push(Vec::from_iter(step.iter().filter(is_in).cloned()));
        }
    }
    fewer.extend(chunks(step.len()).map(|gone| less(step, gone)));
    all.extend(fewer.into_iter().filter(|it| it.iter().any(is_suspect)).map(with));
    for (index, request) in step.iter().enumerate().filter(|_| case.is_short()) {
        let simpler = of_text_request(request).into_iter();
        let simpler = simpler.filter_map(|it| keeping(request, it, kept));
        all.extend(simpler.map(|it| case.replacing(index, Some(it))));
    }
    all.push(with(step.iter().map(undelayed).collect()));
    all
}

/// With the request's own values of the keys in `kept`. None if its reply would then be unknown.
fn keeping(request: &CaseRequest, mut simpler: CaseRequest, kept: &[&str]) -> Option<CaseRequest> {
    let own = request.body.iter().filter(|(key, _)| kept.contains(&key.as_str()));
    own.clone().for_each(|(key, value)| simpler.set(key, value.clone()));
    // With an adapter, the script is not what must come, and only the limit ends it.
    let is_plain = matches!(&request.script, Some(Script::Text { say, reply }) if reply.as_ref().is_none_or(|it| *it == say.text()));
    (is_plain || own.count() == 0 || simpler.script == request.script).then_some(simpler)
}

/// The first is the plainest.
fn of_text_request(request: &CaseRequest) -> Vec<CaseRequest> {
    let Some(Script::Text { say, .. }) = &request.script else { return Vec::new() };
    let (text, prompt) = (say.text(), request.get("prompt").as_str().unwrap_or_default());
    let body = json!({"prompt": prompt, "max_tokens": text.len() + 4, "temperature": 0});
    let say_narrowly = Say::Narrow(Narrow { narrowly: text.clone() });
    let mut all = vec![CaseRequest {
        body: CaseRequest::new("", body).body,
        script: Some(Script::Text { say: say_narrowly, reply: Some(text) }),
        hang_up_ms: None,
        ..request.clone()
    }];
    // The reply of a narrow script may depend on any key, and that of the others on none.
    let free = request.options().filter(|key| *key == "stream" || !say.is_narrow());
    all.extend(free.map(|key| request.without(&[key])));
    for shorter in ["Hi", prompt.get(..prompt.len() / 2).unwrap_or(prompt)] {
        let mut simpler = request.clone();
        simpler.set("prompt", shorter);
        all.extend((prompt.len() > 20).then_some(simpler));
    }
    all.push(CaseRequest { path: CHAT_PATH.into(), ..request.clone() });
    all.retain(CaseRequest::can_be_sent);
    all
}

pub fn of_turn(request: &CaseRequest) -> Vec<CaseRequest> {
    let Some(turn) = request.turn() else { return Vec::new() };
    let mut unlimited = request.clone();
    unlimited.set("max_tokens", ROOM);
    let mut asked =
        vec![unlimited, request.without(&["stream"]), request.without(&["response_format"])];
    asked.push(CaseRequest { path: CHAT_PATH.into(), ..request.clone() });
    asked.extend(turn.message.tool_calls.is_empty().then(|| request.without(&["tools"])));
    let mut unbegun = request.without(&["messages"]);
    unbegun.set("prompt", "Go.");
    asked.extend(request.body.contains_key("messages").then_some(unbegun));

    let mut turns =
        vec![Turn { split: 0, ..turn.clone() }, Turn { is_terse: false, ..turn.clone() }];
    turns.push(Turn { split: turn.split.min(1), ..turn.clone() });
    let is_content_bound =
        ["messages", "response_format"].iter().any(|it| request.body.contains_key(*it));
    let messages = of_message(&turn.message).into_iter();
    let messages = messages.filter(|it| !is_content_bound || it.content == turn.message.content);
    turns.extend(messages.map(|message| Turn { message, ..turn.clone() }));

    let all = asked.iter().map(|it| with_turn(it, turn.clone()));
    all.chain(turns.into_iter().map(|it| with_turn(request, it)))
        .filter(CaseRequest::can_be_sent)
        .collect()
}

fn of_message(message: &Message) -> Vec<Message> {
    let (calls, mut all) = (&message.tool_calls, Vec::new());
    let mut change = |change: &dyn Fn(&mut Message)| {
        let mut changed = message.clone();
        change(&mut changed);
        all.extend(
            (!changed.content.is_empty() || !changed.tool_calls.is_empty()).then_some(changed),
        );
    };
    for gone in chunks(calls.len()) {
        change(&|it| it.tool_calls = less(calls, gone.clone()));
    }
    for text in [String::new()].into_iter().chain(of_text(&message.reasoning)) {
        change(&|it| it.reasoning = text.trim().into());
    }
    for text in [String::new()].into_iter().chain(of_text(&message.content)) {
        change(&|it| it.content = text.trim().into());
    }
    for (at, call) in calls.iter().enumerate() {
        // A call keeps one argument, since a call with none is a special case of its own.
        for name in call.arguments.keys().filter(|_| call.arguments.len() > 1) {
            change(&|it| drop(it.tool_calls[at].arguments.shift_remove(name)));
        }
        if call.arguments.is_empty() {
            change(&|it| drop(it.tool_calls[at].arguments.insert("alpha".into(), PLAIN.into())));
        }
        for (name, value) in &call.arguments {
            for simpler in of_value(value) {
                change(&|it| it.tool_calls[at].arguments[name] = simpler.clone());
            }
        }
    }
    all
}

const PLAIN: &str = "abcd";

fn of_text(text: &str) -> Vec<String> {
    let awkward = text.char_indices().filter(|(_, it)| !it.is_ascii_alphanumeric());
    let without = awkward.map(|(at, it)| [&text[..at], &text[at + it.len_utf8()..]].concat());
    let all = [PLAIN.to_owned()].into_iter().chain(without);
    all.filter(|it| !it.is_empty() && !text.is_empty()).collect()
}

fn of_value(value: &Value) -> Vec<Value> {
    let mut all = vec![PLAIN.into()];
    match value {
        Value::String(text) => all.extend(of_text(text).into_iter().map(Value::from)),
        Value::Array(items) => {
            all.extend(items.iter().flat_map(|it| [it.clone(), json!([it])]));
            all.extend(items.iter().take(1).flat_map(of_value).map(|it| json!([it])));
        }
        Value::Object(fields) => {
            all.extend(fields.values().cloned());
            all.extend(fields.values().flat_map(of_value).map(|it| json!({"inner": it})));
        }
        _ => {}
    }
    all
}
