//! Changes to a scenario's document, by JSON pointer.

use std::collections::BTreeSet;

use reprolab_core::scenario::check::EVERY_REQUEST;
use reprolab_core::scenario::template;
use serde_json::{Map, Value};

type Names = BTreeSet<String>;

/// Where a check names a request, and where it names a step.
const REQUEST_PLACES: [&str; 6] = [
    "/request", "/same_as/request", "/at_least/request", "/at_most/request", "/overlap/prefill",
    "/overlap/first_token",
];
const STEP_PLACES: [&str; 5] =
    ["/step", "/exec", "/same_as/exec", "/at_least/exec", "/at_most/exec"];

/// Drops what refers to a part of `original` that `document` no longer has.
pub fn drop_dangling_refs(document: &mut Value, original: &Value) {
    drop_readers_of_lost_values(document, original);
    let mut requests: Names = steps(document).flat_map(|step| keys(&step["send"])).collect();
    if let Some(Value::Array(steps)) = document.get_mut("steps") {
        steps.retain_mut(|step| keep_step(step, &requests));
    }
    if !requests.is_empty() {
        requests.insert(EVERY_REQUEST.into());
    }
    let step_names = steps(document).filter_map(|step| step["name"].as_str()).map(str::to_owned);
    let targets = [
        (&REQUEST_PLACES[..], requests),
        (&STEP_PLACES, step_names.collect()),
        (&["/service"], keys(&document["services"]).collect()),
    ];
    if let Some(Value::Object(checks)) = document.get_mut("checks") {
        checks.retain(|_, check| keep_check(check, &targets));
    }
    let is_dropped = |name: &String| document["checks"].get(name).is_none();
    let dropped: Vec<Value> =
        keys(&original["checks"]).filter(is_dropped).map(Value::from).collect();
    let Some(Value::Object(variants)) = document.get_mut("variants") else { return };
    for variant in variants.values_mut() {
        if let Some(Value::Array(names)) = variant.pointer_mut("/expect/may_fail") {
            names.retain(|name| !dropped.contains(name));
        }
    }
}

fn steps(document: &Value) -> impl Iterator<Item = &Value> {
    document["steps"].as_array().into_iter().flatten()
}

fn saved_names(step: &Value) -> impl Iterator<Item = String> {
    keys(&step["send"]).flat_map(|name| keys(&step["send"][name]["save"]))
}

/// A request or a probe can't run without the saved values that it reads.
fn drop_readers_of_lost_values(document: &mut Value, original: &Value) {
    let mut unsaved: Names = steps(original).flat_map(saved_names).collect();
    let Some(Value::Array(steps)) = document.get_mut("steps") else { return };
    steps.retain_mut(|step| {
        let can_run = |part: &Value| template::names_in(part).is_disjoint(&unsaved);
        if let Some(Value::Object(requests)) = step.get_mut("send") {
            requests.retain(|_, request| can_run(request));
        }
        let stays = can_run(step);
        for name in saved_names(step) {
            unsaved.remove(&name);
        }
        stays
    });
}

/// Returns whether the step still does anything.
fn keep_step(step: &mut Value, requests: &Names) -> bool {
    let own: Names = keys(&step["send"]).collect();
    let senders = own.iter().map(|name| child("/send", name));
    for place in senders.chain(["/stop".to_owned()]) {
        let (after, from) = (format!("{place}/after"), format!("{place}/prompt/from"));
        if is_gone(step, &child(&after, "first_token"), &own) {
            remove(step, &after);
        }
        if is_gone(step, &from, requests) {
            remove(step, &from);
        }
    }
    if !is_empty(&step["send"]) {
        return true;
    }
    remove(step, "/send");
    !step["stop"].is_null()
}

/// Returns whether anything is left of the check.
fn keep_check(check: &mut Value, targets: &[(&[&str], Names)]) -> bool {
    if let Some(Value::Array(options)) = check.get_mut("any_of") {
        options.retain_mut(|option| keep_check(option, targets));
        return !options.is_empty();
    }
    targets.iter().all(|(places, known)| places.iter().all(|place| !is_gone(check, place, known)))
}

/// A name with a template may stand for any target, so it is never known to be gone.
fn is_gone(owner: &Value, place: &str, known: &Names) -> bool {
    let name = owner.pointer(place).and_then(Value::as_str);
    name.is_some_and(|name| !name.contains("{{") && !known.contains(name))
}

pub fn is_empty(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

pub fn keys(value: &Value) -> impl Iterator<Item = String> {
    value.as_object().into_iter().flat_map(Map::keys).cloned()
}

/// The JSON pointer to a key or an index below `parent`.
pub fn child(parent: &str, key: &(impl ToString + ?Sized)) -> String {
    format!("{parent}/{}", key.to_string().replace('~', "~0").replace('/', "~1"))
}

pub fn remove(document: &mut Value, pointer: &str) {
    let Some((parent, key)) = pointer.rsplit_once('/') else { return };
    match (document.pointer_mut(parent), key.parse::<usize>()) {
        (Some(Value::Object(map)), _) => {
            map.shift_remove(&key.replace("~1", "/").replace("~0", "~"));
        }
        (Some(Value::Array(items)), Ok(index)) if index < items.len() => drop(items.remove(index)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reference_lasts_as_long_as_its_target() {
        let original = json!({
            "services": {"proxy": {}},
            "steps": [
                {"name": "probe", "exec": ["true"]},
                {"send": {"a": {"save": {"turn": "$"}}, "b": {"prompt": {"tokens": 9, "from": "a"}}}},
                {"send": {"c": {"prompt": "{{ turn }}", "save": {"next": "$"}}},
                 "stop": {"after": {"first_token": "c"}}},
                {"name": "late", "exec": ["echo", "{{ next }}"]},
            ],
            "checks": {
                "every": {"request": "*"},
                "bound": {"request": "b", "at_most": {"request": "a"}},
                "same": {"request": "b", "same_as": {"request": "c"}},
                "overlap": {"overlap": {"prefill": "a", "first_token": "b"}},
                "slower": {"exec": "probe", "at_least": {"exec": "late"}},
                "quiet": {"service": "proxy"},
            },
        });
        let without = |places: &[&str]| {
            let mut document = original.clone();
            places.iter().for_each(|place| remove(&mut document, place));
            drop_dangling_refs(&mut document, &original);
            document
        };
        assert_eq!(without(&[]), original);
        let expected = json!({
            "services": {"proxy": {}},
            "steps": [
                {"name": "probe", "exec": ["true"]},
                {"send": {"b": {"prompt": {"tokens": 9}}}},
                {"stop": {}},
            ],
            "checks": {"every": {"request": "*"}, "quiet": {"service": "proxy"}},
        });
        assert_eq!(without(&["/steps/1/send/a"]), expected);
        assert_eq!(without(&["/steps/1", "/services"])["checks"], json!({}));
    }
}
