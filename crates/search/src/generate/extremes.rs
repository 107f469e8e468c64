//! Well-formed requests, in which one number, length or depth is taken to an extreme, or one
//! value is broken or empty.

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::{self, GENERATING};
use reprolab_core::scenario::device::Pattern;
use reprolab_core::scenario::hunt::Feature;
use reprolab_core::scenario::template;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::structured::response_format;
use super::{Generator, features, option_values, plain, schemas};
use crate::case::{Case, CaseRequest};

/// Those that are the likeliest to matter come first, for every place, before any place gets the next.
const NUMBERS: [&str; 12] = [
    "2000000000", "-2", "100000000", "-2147483648", "0", "1e38", "2147483647", "100000",
    "4294967296", "9223372036854775807", "1e-45", "7",
];
const COUNTS: [usize; 3] = [60_000, 3_000, 100];
/// A request stays small, so that no server has an excuse.
const MOST_BYTES: usize = 400_000;
const HOLE: &str = "\u{e000}";

/// JSON text that takes the place of one value of a request. It may be too deep for a parser.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Extreme {
    pub pointer: String,
    /// Each with how often it stands there.
    pub parts: Vec<(usize, String)>,
    /// In a few words, for a title.
    pub what: String,
}

impl Extreme {
    /// The last keys on the way to its place.
    pub fn place(&self) -> String {
        let keys =
            Vec::from_iter(self.pointer.split('/').skip(1).filter(|it| it.parse::<u32>().is_err()));
        match keys[..] {
            [first, .., last] => format!("{first} {last}"),
            _ => keys.concat(),
        }
    }

    /// The body's text as a scenario writes it. None if the body has lost its place.
    pub fn written_in(&self, mut body: Value) -> Option<String> {
        *body.pointer_mut(&self.pointer)? = HOLE.into();
        let part = |(count, text): &(usize, String)| match count {
            1 => template::escape(text),
            // Two braces would end the template.
            _ => {
                format!("{{{{ {count} * '{}' }}}}", text.replace("}}", "} }").replace("}}", "} }"))
            }
        };
        let own = String::from_iter(self.parts.iter().map(part)).replace("{{{", "{ {{");
        Some(template::escape(&body.to_string()).replace(&json!(HOLE).to_string(), &own))
    }
}

/// Of requests to an engine with no flags.
pub fn of_requests(generator: &mut Generator) -> Vec<Case> {
    let bases = bases(generator);
    in_order(generator, bases, true)
}

/// Whether the feature has keys or samples to take to extremes.
pub fn suit(feature: &Feature) -> bool {
    !feature.keys.is_empty() || !feature.samples.iter().all(|all| features::waits(all))
}

pub fn of_feature(generator: &mut Generator, feature: &Feature) -> Vec<Case> {
    let samples = feature.samples.iter().filter(|all| !features::waits(all));
    let samples = samples.filter_map(|all| all.first());
    let mut bases =
        Vec::from_iter(samples.map(|it| (features::request_of(generator, it), String::new())));
    bases.extend(feature.keys.first().map(|keys| chat_with(keys.clone().into_iter().collect())));
    bases.dedup();
    in_order(generator, bases, !features::has_generated_parts(feature))
}

/// A request, with a pointer to the part of it that is to be varied.
type Base = (CaseRequest, String);

/// The first of the keys is to be varied.
fn chat_with(keys: Vec<(String, Value)>) -> Base {
    let chat = json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4});
    let first = keys.first().map_or(String::new(), |it| format!("/{}", it.0));
    let mut request = CaseRequest::new(CHAT_PATH, chat);
    request.body.extend(keys);
    (request, first)
}

/// In the order in which a search tries them. Only the seed and the engine decide it.
/// Without `has_cheap_items`, no list is made long: each image or sound rightly takes its time.
fn in_order(generator: &mut Generator, bases: Vec<Base>, has_cheap_items: bool) -> Vec<Case> {
    let mut each_place = Vec::new();
    for (request, from) in bases {
        let Some(body) = translate::from_chat(&request.path, &request.body).map(Value::from) else {
            continue;
        };
        let mut places = Vec::new();
        walk(body.pointer(&from).unwrap_or_default(), from, &mut places);
        let asks_for_work = |it: &&String| {
            let key = it.rsplit('/').next().unwrap_or_default();
            key.starts_with("max_") && key.ends_with("tokens")
                || Pattern::finds(&generator.lab.learn.asks_for_work, key)
        };
        for pointer in places.iter().filter(|it| !it.is_empty() && !asks_for_work(it)) {
            let with = |(what, parts)| {
                let extreme = Extreme { pointer: pointer.clone(), parts, what };
                Case::of(CaseRequest { extreme: Some(extreme), ..request.clone() })
            };
            // Each item of a list of prompts is a reply to be written.
            let all = of_place(&body, pointer, has_cheap_items && !pointer.starts_with("/prompt"));
            each_place.push(Vec::from_iter(all.into_iter().map(with)));
        }
    }
    generator.rng.shuffle(&mut each_place);
    let ranks = 0..each_place.iter().map(Vec::len).max().unwrap_or(0);
    ranks.flat_map(|rank| each_place.iter().filter_map(move |it| it.get(rank).cloned())).collect()
}

fn bases(generator: &mut Generator) -> Vec<Base> {
    let mut keys = Vec::from_iter(
        option_values(generator.lab)
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, all)| (name.clone(), all[0].clone())),
    );
    let learnt = generator
        .capabilities
        .surface
        .keys
        .iter()
        .filter(|it| it.is_numeric() || it.values[0].is_array());
    keys.retain(|own| learnt.clone().all(|it| it.name != own.0));
    keys.extend(learnt.map(|it| (it.name.clone(), it.values[0].clone())));
    keys.extend([
        ("n".into(), 1.into()),
        ("seed".into(), 1.into()),
        ("logit_bias".into(), json!({"300": 1})),
    ]);
    let family = |name: &str| name.split(['_', '.']).next().map(str::to_owned);
    let mut all = Vec::new();
    for key in &keys {
        // A key often does nothing until another of its family switches it on.
        let kin = keys
            .iter()
            .filter(|it| it.0 != key.0 && family(&it.0) == family(&key.0) && it.1.is_f64());
        all.push(chat_with([key].into_iter().chain(kin).cloned().collect()));
    }
    all.push(chat_with(vec![("top_logprobs".into(), 1.into()), ("logprobs".into(), true.into())]));
    let bounded = [
        json!({"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 3}),
        json!({"type": "string", "minLength": 1, "maxLength": 3}),
        json!({"type": "integer", "minimum": 1, "maximum": 3}),
        json!({"type": "string", "pattern": "^a$"}),
        json!({"anyOf": [{"enum": ["a"]}]}),
    ];
    for schema in bounded {
        let format = response_format(&schemas::with_one("a", schema));
        let (request, _) = chat_with(vec![("response_format".into(), format)]);
        all.push((request, "/response_format/json_schema/schema/properties".into()));
    }
    let tool = json!({"type": "function", "function": {"name": "f", "parameters": schemas::with_one("a", json!({"type": "string"}))}});
    all.push(chat_with(vec![("tools".into(), json!([tool]))]));
    let function = json!({"name": "f", "arguments": r#"{"a":"b"}"#});
    let call = json!({"id": "abcdefghi", "type": "function", "function": function});
    let history = json!([
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "abcdefghi", "content": "c"},
    ]);
    let (request, _) =
        chat_with(vec![("messages".into(), history), ("tools".into(), json!([tool]))]);
    all.extend(["/messages/1/tool_calls", "/messages/2"].map(|it| (request.clone(), it.into())));
    let mut forced = json!({});
    plain::force_text(generator, &mut forced, "a");
    all.extend(
        forced
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, it)| chat_with(vec![(key.clone(), it.clone())])),
    );
    all.retain(|_| generator.answers(CHAT_PATH));

    let routes = generator.capabilities.routes.iter().map(|it| translate::smallest_request(it));
    let mut whole = Vec::from_iter(routes.map(|(path, body)| CaseRequest::new(&path, body)));
    let tokens = json!({"prompt": [300], "max_tokens": 1});
    whole.extend(
        GENERATING
            .iter()
            .filter(|it| generator.answers(it))
            .map(|it| CaseRequest::new(it, tokens.clone())),
    );
    whole.extend(generator.capabilities.surface.requests.clone());
    whole.extend(generator.lab.samples.iter().map(|it| features::request_of(generator, it)));
    all.into_iter().chain(whole.into_iter().map(|it| (it, String::new()))).collect()
}

fn walk(value: &Value, pointer: String, places: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().take(1).for_each(|it| walk(it, format!("{pointer}/0"), places))
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| walk(it, format!("{pointer}/{key}"), places))
        }
        _ => {}
    }
    places.push(pointer);
}

type Written = (String, Vec<(usize, String)>);

fn of_place(body: &Value, pointer: &str, has_cheap_items: bool) -> Vec<Written> {
    let (value, mut all) = (body.pointer(pointer).unwrap_or_default(), Vec::new());
    let once = |text: &str| (1, text.to_owned());
    if value.is_number() {
        return NUMBERS.map(|it| (it.to_owned(), vec![once(it)])).into();
    }
    let text = value.to_string();
    for count in COUNTS {
        let mut repeat = |what: &str, parts: [&str; 5]| {
            let count = count.min(MOST_BYTES / (parts[1].len() + parts[3].len()).max(1));
            let parts = parts.iter().enumerate().filter(|it| !it.1.is_empty());
            let parts = parts.map(|(at, it)| (if at % 2 == 1 { count } else { 1 }, it.to_string()));
            all.push((what.replace('N', &count.to_string()), parts.collect()));
        };
        match value {
            // In a grammar or a pattern, its last word is what brackets and counts apply to.
            Value::String(_) => {
                let inner = &text[..text.len() - 1];
                let start = inner.rfind([' ', '^']).unwrap_or(0) + 1;
                let end = inner.trim_end_matches('$').len().max(start);
                let (before, word, after) = (&text[..start], &text[start..end], &text[end..]);
                repeat("N nested groups", [before, "(", word, ")", after]);
                repeat("N nested counts", [before, "(", word, "){9}", after]);
                repeat("N alternatives", [before, &format!("{word}|"), word, "", after]);
                repeat("N times its length", [before, word, "", "", after]);
            }
            Value::Array(items) if !items.is_empty() => {
                let first = items[0].to_string();
                repeat("N nested lists", ["", "[", &first, "]", ""]);
                if count <= COUNTS[1] && has_cheap_items {
                    repeat("N items", ["[", &format!("{first},"), &first, "", "]"]);
                }
            }
            Value::Object(fields) => {
                for (key, child) in
                    fields.iter().filter(|it| it.1.is_object() || it.1[0].is_object())
                {
                    let (mut around, inside) = (value.clone(), child.get(0).unwrap_or(child));
                    around[key] = if child.is_array() { json!([HOLE]) } else { HOLE.into() };
                    let around = around.to_string();
                    let Some((open, close)) = around.split_once(&json!(HOLE).to_string()) else {
                        continue;
                    };
                    repeat("N levels", ["", open, &inside.to_string(), close, ""]);
                }
            }
            _ => {}
        }
    }
    if let Some(inner) = value.as_str() {
        let (body, end) = inner.strip_suffix('$').map_or((inner, ""), |it| (it, "$"));
        let (before, word) = inner.split_at(inner.rfind([' ', '^']).map_or(0, |at| at + 1));
        let early_count = format!("{before}*{word}");
        let counted =
            ["{2000000000}", "{5,2}", "{0,100000000}", "**"].map(|it| format!("{body}{it}{end}"));
        let half = String::from_iter(inner.chars().take(inner.chars().count() / 2));
        let texts = counted.into_iter().chain([early_count, half, String::new()]);
        let texts = texts.map(|it| json!(it).to_string());
        all.splice(1..1, texts.map(|it| (it.clone(), vec![once(&it)])));
    }
    let empty: &[&str] = match value {
        Value::Array(_) => &["[]", "[[]]", "[null]", "[{}]", "null"],
        Value::Object(_) => &["{}", "null"],
        Value::String(_) => &["null"],
        _ => &[],
    };
    let empty = empty.iter().map(|it| ((*it).to_owned(), vec![once(it)]));
    // These cost next to nothing, so they don't wait for the long ones.
    let at = all.len().min(2);
    all.splice(at..at, empty);
    all
}
