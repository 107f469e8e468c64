//! The ways to make a scenario smaller, boldest first.

pub mod edit;

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::dialect::SCHEMA_PLACES;
use reprolab_core::util::text::{clip, plural};
use serde_json::{Value, json};

use self::edit::{child, drop_dangling_refs, is_empty, keys, remove};
use super::{Cut, Cuts, Removed, chunks};

/// A long list is cut in parts no smaller than this share of it.
const FINEST_TEXT_SHARE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Steps, requests and copies.
    Load,
    /// Prompts, messages and schemas.
    Content,
    /// Arguments and environment variables. Each cut needs another engine.
    Engine,
}

/// The smaller documents of one stage. The content of `protected` requests stays as it is.
pub fn cuts<'a>(
    document: &'a Value,
    stage: Stage,
    variant: &str,
    protected: &BTreeSet<String>,
) -> Cuts<'a, Value> {
    let parts = Parts { document };
    let changes = match stage {
        Stage::Load => parts.load(),
        Stage::Content => (parts.requests().into_iter())
            .filter(|(name, _)| !protected.contains(name))
            .flat_map(|(name, place)| parts.content(&name, &place))
            .collect(),
        Stage::Engine => parts.engine(variant),
    };
    Box::new(changes.into_iter().map(|change| apply(change, document)))
}

/// A cut before it is applied, which saves copying the document for cuts that are never tried.
type Change = Cut<Vec<Edit>>;

enum Edit {
    Remove(String),
    Set(String, Value),
}

fn apply(change: Change, original: &Value) -> Cut<Value> {
    let mut document = original.clone();
    // Backwards, so that a removal doesn't move the items that are still to go.
    for edit in change.candidate.into_iter().rev() {
        match edit {
            Edit::Remove(place) => remove(&mut document, &place),
            Edit::Set(place, value) => *document.pointer_mut(&place).expect("it was read") = value,
        }
    }
    drop_dangling_refs(&mut document, original);
    Cut { candidate: document, label: change.label, removes: change.removes }
}

/// One thing that can go: its name, and its places.
type Removable = (String, Vec<String>);

struct Parts<'a> {
    document: &'a Value,
}

impl Parts<'_> {
    fn at(&self, place: &str) -> &Value {
        self.document.pointer(place).unwrap_or_default()
    }

    fn items(&self, place: &str) -> Vec<(String, &Value)> {
        let items = self.at(place).as_array().into_iter().flatten().enumerate();
        items.map(|(index, item)| (child(place, &index), item)).collect()
    }

    fn requests(&self) -> Vec<(String, String)> {
        let of_step = |(place, step): (String, &Value)| {
            let named = |name: String| (name.clone(), child(&child(&place, "send"), &name));
            keys(&step["send"]).map(named).collect::<Vec<_>>()
        };
        self.items("/steps").into_iter().flat_map(of_step).collect()
    }

    fn load(&self) -> Vec<Change> {
        let mut parts = Vec::new();
        for (place, step) in self.items("/steps") {
            let send = child(&place, "send");
            parts.extend(keys(&step["send"]).map(|name| (name.clone(), vec![child(&send, &name)])));
            if step["send"].is_null() {
                let name = step["name"].as_str().map_or_else(|| step.to_string(), str::to_owned);
                parts.push((format!("step {name}"), vec![place]));
            }
        }
        // A first guess: what no check looks at is padding.
        let checks = self.document["checks"].to_string();
        let is_padding = |(name, _): &&Removable| {
            !checks.contains(&json!(name.trim_start_matches("step ")).to_string())
        };
        let padding: Vec<Removable> = parts.iter().filter(is_padding).cloned().collect();
        let mut cuts = Vec::new();
        if (1..parts.len()).contains(&padding.len()) {
            cuts.push(removal("", &padding));
        }
        cuts.extend(removals("", &parts));
        for (name, place) in self.requests() {
            for key in ["count", "concurrency"] {
                let place = child(&place, key);
                let count = self.at(&place).as_u64().unwrap_or(0);
                let fewer = [1, count / 2, count - count / 4, count.saturating_sub(1).min(7)];
                cuts.extend(lower(&format!("the {key} of {name}"), &place, count, &fewer));
            }
        }
        cuts
    }

    fn content(&self, name: &str, request: &str) -> Vec<Change> {
        let mut cuts = Vec::new();
        let place = format!("{request}/prompt/tokens");
        let tokens = self.at(&place).as_u64().unwrap_or(0);
        // No finer: a prompt at the very edge of a race would make the failure flaky.
        let fewer = [1, tokens / 4, tokens / 2, tokens - tokens / 4];
        cuts.extend(lower(&format!("the prompt tokens of {name}"), &place, tokens, &fewer));
        for owner in [request.to_owned(), child(request, "body")] {
            cuts.extend(self.words(&format!("the prompt of {name}"), &child(&owner, "prompt")));
            let messages = self.items(&child(&owner, "messages"));
            let part =
                |(place, message): &(String, &Value)| (message.to_string(), vec![place.clone()]);
            let parts: Vec<Removable> = messages.iter().map(part).collect();
            let fewer = removals(&format!("the messages of {name}"), &parts);
            cuts.extend(fewer.into_iter().filter(|cut| cut.candidate.len() < parts.len()));
            for (index, (place, _)) in messages.iter().enumerate() {
                let what = format!("message {} of {name}", index + 1);
                cuts.extend(self.words(&what, &child(place, "content")));
            }
        }
        self.schema(name, "", &child(request, "schema"), &mut cuts);
        for place in SCHEMA_PLACES {
            self.schema(name, "", &format!("{request}/body{place}"), &mut cuts);
        }
        cuts
    }

    fn words(&self, what: &str, place: &str) -> Vec<Change> {
        // A template is one word, and so is each piece of a run without spaces.
        static WORD: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?s)\s*(?:\{\{.*?\}\}|[^\s{]{1,20}|\{)").expect("valid"));
        let text = self.at(place).as_str().unwrap_or_default();
        let words: Vec<&str> = WORD.find_iter(text).map(|word| word.as_str()).collect();
        let is_coarse = |chunk: &std::ops::Range<usize>| {
            chunk.len() < words.len() && chunk.len() >= words.len() / FINEST_TEXT_SHARE
        };
        let cut = |chunk: std::ops::Range<usize>| {
            let left = [&words[..chunk.start], &words[chunk.end..]].concat().concat();
            let gone = words[chunk].concat();
            Change {
                label: format!("drop {:?} from {what}", clip(gone.trim(), 30)),
                removes: Removed {
                    parts: BTreeSet::from([format!("{what}: {}", gone.trim())]),
                    leaves: 0,
                },
                candidate: vec![Edit::Set(place.into(), left.trim_start().into())],
            }
        };
        chunks(words.len()).filter(is_coarse).map(cut).collect()
    }

    /// `inner` is the path from the request's whole schema to the one at `place`.
    fn schema(&self, name: &str, inner: &str, place: &str, cuts: &mut Vec<Change>) {
        let schema = self.at(place);
        let what =
            format!("the schema of {name}{}{inner}", if inner.is_empty() { "" } else { " at " });
        let property = |key: String| {
            let required = self.items(&child(place, "required"));
            let mentions = required.into_iter().filter(|(_, item)| **item == key).map(|(at, _)| at);
            (key.clone(), mentions.chain([child(&child(place, "properties"), &key)]).collect())
        };
        let properties: Vec<Removable> = keys(&schema["properties"]).map(property).collect();
        let keywords: Vec<Removable> =
            keys(schema).map(|key| (format!("`{key}`"), vec![child(place, &key)])).collect();
        cuts.extend(removals(&what, &keywords));
        cuts.extend(removals(&what, &properties));
        for list in ["enum", "anyOf", "oneOf", "allOf", "prefixItems"] {
            let items = self.items(&child(place, list));
            let parts: Vec<Removable> =
                items.iter().map(|(at, item)| (item.to_string(), vec![at.clone()])).collect();
            cuts.extend(
                removals(&what, &parts).into_iter().filter(|cut| cut.candidate.len() < parts.len()),
            );
            for (index, (at, _)) in items.iter().enumerate().filter(|_| list != "enum") {
                self.schema(name, &format!("{inner}/{list}/{index}"), at, cuts);
            }
        }
        for map in ["properties", "$defs", "definitions"] {
            for key in keys(&schema[map]) {
                self.schema(
                    name,
                    &format!("{inner}/{key}"),
                    &child(&child(place, map), &key),
                    cuts,
                );
            }
        }
        for key in ["items", "additionalProperties"] {
            if schema[key].is_object() && !is_empty(&schema[key]) {
                self.schema(name, &format!("{inner}/{key}"), &child(place, key), cuts);
            }
        }
    }

    fn engine(&self, variant: &str) -> Vec<Change> {
        let mut parts: Vec<Removable> = Vec::new();
        let owners = [String::new(), child("/variants", variant)];
        for owner in &owners {
            // A flag goes with its values.
            for (index, (place, arg)) in self.items(&child(owner, "args")).into_iter().enumerate() {
                let word = arg.as_str().map_or_else(|| arg.to_string(), str::to_owned);
                let is_flag = word.starts_with('-') && word.parse::<f64>().is_err();
                match parts.last_mut().filter(|_| index > 0 && !is_flag) {
                    Some((name, places)) => {
                        *name = format!("{name} {word}");
                        places.push(place);
                    }
                    None => parts.push((word, vec![place])),
                }
            }
        }
        for owner in owners.into_iter().chain(self.items("/steps").into_iter().map(|(at, _)| at)) {
            let env = child(&owner, "env");
            parts.extend(
                keys(self.at(&env)).map(|name| (format!("${name}"), vec![child(&env, &name)])),
            );
        }
        removals("", &parts)
    }
}

fn removals(from: &str, parts: &[Removable]) -> Vec<Change> {
    // Parts that are written alike still need names of their own.
    let mut seen = HashMap::new();
    let mut distinct = |(name, places): &Removable| {
        let count = seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        (if *count == 1 { name.clone() } else { format!("{name} ({count})") }, places.clone())
    };
    let parts: Vec<Removable> = parts.iter().map(&mut distinct).collect();
    chunks(parts.len()).map(|chunk| removal(from, &parts[chunk])).collect()
}

fn removal(from: &str, parts: &[Removable]) -> Change {
    let names: Vec<_> = parts.iter().take(3).map(|(name, _)| clip(name, 30)).collect();
    let mut label = format!("drop {}", names.join(", "));
    if parts.len() > names.len() {
        label += &format!(" and {}", plural(parts.len() - names.len(), "other"));
    }
    if !from.is_empty() {
        label += &format!(" from {from}");
    }
    let mut places: Vec<&String> = parts.iter().flat_map(|(_, places)| places).collect();
    places.sort_by_key(|place| {
        place.split('/').map(|key| (key.len(), key.to_owned())).collect::<Vec<_>>()
    });
    Change {
        label,
        removes: Removed {
            parts: parts.iter().map(|(name, _)| format!("{from}: {name}")).collect(),
            leaves: 0,
        },
        candidate: places.into_iter().cloned().map(Edit::Remove).collect(),
    }
}

fn lower(what: &str, place: &str, now: u64, targets: &[u64]) -> Vec<Change> {
    let targets: BTreeSet<u64> =
        targets.iter().copied().filter(|to| (1..now).contains(to)).collect();
    let cut = |target: u64| Change {
        label: format!("lower {what} to {target}"),
        removes: Removed { parts: BTreeSet::from([what.to_owned()]), leaves: target },
        candidate: vec![Edit::Set(place.into(), target.into())],
    };
    targets.into_iter().map(cut).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cuts for as long as `fails` holds.
    fn smallest(mut document: Value, stage: Stage, fails: impl Fn(&Value) -> bool) -> Value {
        loop {
            let smaller =
                cuts(&document, stage, "v", &BTreeSet::new()).find(|cut| fails(&cut.candidate));
            match smaller {
                Some(cut) => document = cut.candidate,
                None => return document,
            }
        }
    }

    fn sending(request: Value) -> Value {
        json!({"steps": [{"send": {"a": request}}]})
    }

    #[test]
    fn what_refers_to_a_dropped_request_goes_with_it() {
        let document = json!({
            "variants": {"v": {"expect": {"may_fail": ["of-a", "survives"]}}},
            "steps": [
                {"wait": "1s"},
                {"send": {"a": {}, "b": {"after": {"first_token": "a"}, "count": 40}}},
                {"send": {"c": {}}},
            ],
            "checks": {"of-a": {"request": "a"}, "any": {"any_of": [{"request": "c"}, {"request": "b"}]}},
        });
        let needs_five_copies = |document: &Value| {
            let steps = document["steps"].as_array().unwrap();
            steps.iter().any(|step| step["send"]["b"]["count"].as_u64() >= Some(5))
        };
        let expected = json!({
            "variants": {"v": {"expect": {"may_fail": ["survives"]}}},
            "steps": [{"send": {"b": {"count": 5}}}],
            "checks": {"any": {"any_of": [{"request": "b"}]}},
        });
        assert_eq!(smallest(document, Stage::Load, needs_five_copies), expected);
    }

    #[test]
    fn a_schema_loses_all_but_the_part_that_matters() {
        let mut properties = json!({"id": {"type": "string", "pattern": "^x$"}});
        (0..12).for_each(|index| properties[format!("p{index}")] = json!({"enum": [1, 2]}));
        let required: Vec<_> = keys(&properties).collect();
        let schema = json!({"type": "object", "properties": properties, "required": required});
        let fails = |document: &Value| {
            let schema = &document["steps"][0]["send"]["a"]["schema"];
            schema["required"][0] == "id" && schema["properties"]["id"]["pattern"].is_string()
        };
        let expected = json!({"properties": {"id": {"pattern": "^x$"}}, "required": ["id"]});
        assert_eq!(
            smallest(sending(json!({"schema": schema})), Stage::Content, fails),
            sending(json!({"schema": expected}))
        );
    }

    #[test]
    fn a_prompt_is_cut_between_words_and_templates() {
        let long = format!("{} at {{{{ port }}}} {}", "很".repeat(300), "word ".repeat(300));
        let fails = |document: &Value| document.to_string().contains("port");
        assert_eq!(
            smallest(sending(json!({"prompt": long})), Stage::Content, fails),
            sending(json!({"prompt": "{{ port }}"}))
        );
    }

    #[test]
    fn a_flag_goes_with_its_values() {
        let document = json!({"args": ["-t", 1, "--seed", -1, "-fa"], "env": {"A": 1, "B": 2}});
        let fails = |document: &Value| {
            document["args"].to_string().contains("--seed") && document["env"]["B"] == 2
        };
        let expected = json!({"args": ["--seed", -1], "env": {"B": 2}});
        assert_eq!(smallest(document, Stage::Engine, fails), expected);
    }
}
