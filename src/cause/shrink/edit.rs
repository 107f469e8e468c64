//! Changes to a scenario's document, by JSON pointer.

use serde_json::{Map, Value, json};

/// Drops what refers to a request or a step that is gone.
pub fn drop_dangling_refs(document: &mut Value) {
    let (mut steps, mut requests) = (Vec::new(), Vec::new());
    if let Some(Value::Array(all)) = document.get_mut("steps") {
        all.retain(|step| !is_empty(&step["send"]));
        for step in all {
            let own: Vec<String> = keys(&step["send"]).collect();
            for name in &own {
                let request = &mut step["send"][name];
                if is_gone(&request["after"]["first_token"], &own) {
                    remove(request, "/after");
                }
            }
            steps.extend(step["name"].as_str().map(str::to_owned));
            requests.extend(own);
        }
    }
    let mut dropped = Vec::new();
    if let Some(Value::Object(checks)) = document.get_mut("checks") {
        checks.retain(|name, check| {
            let stays = has_subject(check, &steps, &requests);
            dropped.extend((!stays).then(|| json!(name)));
            stays
        });
    }
    let Some(Value::Object(variants)) = document.get_mut("variants") else { return };
    for variant in variants.values_mut() {
        if let Some(Value::Array(names)) = variant.pointer_mut("/expect/may_fail") {
            names.retain(|name| !dropped.contains(name));
        }
    }
}

fn has_subject(check: &mut Value, steps: &[String], requests: &[String]) -> bool {
    if let Some(Value::Array(options)) = check.get_mut("any_of") {
        options.retain_mut(|option| has_subject(option, steps, requests));
        return !options.is_empty();
    }
    let lacks = |places: &[&str], known: &[String]| {
        places.iter().filter_map(|place| check.pointer(place)).any(|name| is_gone(name, known))
    };
    !lacks(&["/request", "/same_as/request", "/overlap/prefill", "/overlap/first_token"], requests)
        && !lacks(&["/exec", "/same_as/exec", "/step"], steps)
}

fn is_gone(name: &Value, known: &[String]) -> bool {
    name.as_str().is_some_and(|name| !name.contains("{{") && known.iter().all(|one| one != name))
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
