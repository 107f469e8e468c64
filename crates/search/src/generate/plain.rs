//! Single requests: options at their boundaries, message shapes, stops and embeddings.

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::*;
use reprolab_core::scenario::hunt::Hunting;
use reprolab_core::util::json::map_strings;
use serde_json::{Value, json};

use super::material::{OUTPUTS, PHRASES};
use super::{Generator, features};
use crate::case::{Case, CaseRequest, Relation};

/// It must give the same without the stream.
pub fn streamed(generator: &mut Generator, mut request: CaseRequest) -> CaseRequest {
    request.set("stream", true);
    if [CHAT_PATH, COMPLETIONS_PATH].contains(&&*request.path) && generator.chance(0.4) {
        request.set("stream_options", json!({"include_usage": true}));
    }
    request.with_relation(Relation::Whole)
}

fn add_logprobs(generator: &mut Generator, body: &mut Value) {
    (body["logprobs"], body["top_logprobs"]) =
        (true.into(), generator.pick(&[0, 1, 3, 5, 20]).into());
}

/// The standard options and the lab's own, each with the values to try.
pub fn option_values(lab: &Hunting) -> Value {
    let mut all = json!({
        "temperature": [0.01, 0.7, 1, 2],
        "top_p": [0.01, 0.9, 1],
        "presence_penalty": [-2, 0.5, 2],
        "frequency_penalty": [-2, 0.5, 2],
        "stop": [" ", "e", ["\n"], [" the", "a"], [".", "in", "\n\n", "User:"]],
        "user": ["someone"],
    });
    lab.options.iter().for_each(|(key, values)| all[key] = json!(values));
    all
}

pub fn next_option(generator: &mut Generator) -> Option<(String, Value)> {
    if generator.options.is_empty() {
        let all = option_values(generator.lab);
        for (key, values) in all.as_object()? {
            generator.options.extend(values.as_array()?.iter().map(|it| (key.clone(), it.clone())));
        }
        generator.rng.shuffle(&mut generator.options);
    }
    generator.options.pop()
}

pub fn options(generator: &mut Generator) -> Option<Case> {
    let mut body = generator.chat();
    body["max_tokens"] = generator.pick(&[0, 1, 2, 4, 4, 8, 8, 8]).into();
    body["seed"] = generator.pick(&[0u32, 1, 42, 1 << 31, u32::MAX - 1]).into();
    // One option may hide another, so most requests have few.
    for _ in 0..generator.pick(&[1, 1, 2, 2, 3, 6]) {
        let (key, value) = next_option(generator)?;
        body[key] = value;
    }
    if generator.chance(0.2) {
        add_logprobs(generator, &mut body);
    }
    let mut request = generator.route(body)?;
    if request.path == CHAT_PATH && generator.chance(0.1) {
        let limit = request.body.shift_remove("max_tokens")?;
        request.set("max_completion_tokens", limit);
    }
    Some(Case::of(match generator.rng.u32(0..4) {
        0 => streamed(generator, request),
        1 => {
            request.set("temperature", 1);
            request.with_relation(Relation::Again)
        }
        _ => request,
    }))
}

/// A few of the keys that the engine has named itself.
pub fn learnt_keys(generator: &mut Generator) -> Option<Case> {
    let (mut body, all) = (generator.chat(), &generator.capabilities.surface.keys);
    (body["temperature"], body["seed"]) = (generator.pick(&[0, 1]).into(), 1.into());
    for _ in 0..generator.pick(&[1, 2, 3]) {
        let favoured = all.iter().filter(|it| generator.capabilities.aim.names(&it.name));
        let favoured =
            generator.rng.choice(Vec::from_iter(favoured)).filter(|_| generator.rng.bool());
        let key = favoured.or(generator.rng.choice(all))?;
        body[&key.name] = generator.pick(&key.values);
    }
    if generator.chance(0.2) {
        add_logprobs(generator, &mut body);
    }
    let request = generator.route(body)?;
    Some(Case::of(if generator.chance(0.3) { streamed(generator, request) } else { request }))
}

/// A request to a route that the engine has named itself, or that the lab has a sample for.
pub fn other_route(generator: &mut Generator) -> Option<Case> {
    let mut all = generator.capabilities.surface.requests.clone();
    all.extend(generator.lab.samples.iter().map(|it| features::request_of(generator, it)));
    generator.rng.choice(all).map(Case::of)
}

/// The keys that force this text, if the engine has any.
pub fn force_text(generator: &Generator, body: &mut Value, text: &str) -> Option<()> {
    let mut keys = Value::from(generator.lab.force_text.clone());
    map_strings(&mut keys, &mut |it| {
        it.replace("$JSON", &json!(text).to_string()).replace("$TEXT", text)
    });
    body.as_object_mut()?.extend(keys.as_object().filter(|keys| !keys.is_empty())?.clone());
    Some(())
}

/// The text is known, so stops can be made to hit, to nearly hit, and to split a token.
pub fn scripted(generator: &mut Generator) -> Option<Case> {
    let (text, mut body) = (generator.pick(&OUTPUTS), generator.chat());
    force_text(generator, &mut body, text)?;
    body["max_tokens"] = generator.pick(&[40, 40, 40, 2, 3, 5]).into();
    let letters: Vec<char> = text.chars().collect();
    let stop = |generator: &mut Generator| {
        let start = generator.rng.usize(..letters.len());
        let piece: String = letters[start..].iter().take(generator.rng.usize(1..8)).collect();
        piece + generator.pick(&["", "", "##"])
    };
    match generator.rng.u32(0..6) {
        0 => {}
        1 => body["stop"] = stop(generator).into(),
        2 => body["stop"] = json!([format!("{text}##")]),
        _ => body["stop"] = (0..generator.rng.u32(1..3)).map(|_| stop(generator)).collect(),
    }
    if generator.chance(0.4) {
        add_logprobs(generator, &mut body);
    }
    let request = generator.route(body)?;
    Some(Case::of(streamed(generator, request)))
}

pub fn several(generator: &mut Generator) -> Option<Case> {
    let mut body = generator.chat();
    if generator.chance(0.5) {
        body["n"] = generator.pick(&[2, 2, 3]).into();
        body["stream"] = generator.chance(0.4).into();
        return generator.route_among(&[CHAT_PATH, COMPLETIONS_PATH], body).map(Case::of);
    }
    let prompts: Value = (0..generator.rng.u32(2..5)).map(|_| generator.pick(&PHRASES)).collect();
    let body = json!({"prompt": prompts, "max_tokens": 1, "temperature": 0, "logprobs": true, "top_logprobs": 3});
    Some(Case::of(
        generator.route_among(&[COMPLETIONS_PATH], body)?.with_relation(Relation::Single),
    ))
}

/// SDKs write what is unset as null, or as its default.
pub fn defaults(generator: &mut Generator) -> Option<Case> {
    let neutral = json!({
        "stop": [null, []], "seed": [null], "n": [null, 1], "top_p": [null, 1], "logit_bias": [null, {}],
        "presence_penalty": [null, 0], "frequency_penalty": [null, 0], "stream": [null, false],
        "stream_options": [null], "tools": [null], "tool_choice": [null], "logprobs": [null, false],
        "response_format": [null, {"type": "text"}], "max_completion_tokens": [null],
    });
    let (mut body, count) = (generator.chat(), generator.rng.usize(1..5));
    let chosen = generator.rng.choose_multiple(neutral.as_object()?, count);
    for (key, values) in &chosen {
        body[key] = generator.any((*values).clone());
    }
    let keys = chosen.into_iter().map(|(key, _)| key.clone()).collect();
    Some(Case::of(
        generator
            .route_among(&[CHAT_PATH, COMPLETIONS_PATH], body)?
            .with_relation(Relation::Unset(keys)),
    ))
}

pub fn other_api(generator: &mut Generator) -> Option<Case> {
    let mut body = generator.chat();
    body["stream"] = generator.chance(0.5).into();
    if generator.chance(0.4) {
        body["stop"] = json!(["e", "a", "o"]);
    }
    let request = generator.route_among(&[MESSAGES_PATH, RESPONSES_PATH, OLLAMA_PATH], body)?;
    Some(Case::of(if generator.answers(CHAT_PATH) {
        request.with_relation(Relation::Chat)
    } else {
        request
    }))
}

pub fn shapes(generator: &mut Generator) -> Option<Case> {
    let mut body = generator.chat();
    let messages = body["messages"].as_array_mut()?;
    match generator.rng.u32(0..7) {
        0..3 => {
            let begun = generator.pick(&["Well,", "It is", "{\"n\":"]);
            messages.push(json!({"role": "assistant", "content": begun}));
        }
        3 => messages.push(json!({"role": "user", "content": "Go on.", "name": "guest"})),
        4 => messages.last_mut()?["content"] = "".into(),
        5 => messages.insert(0, json!({"role": "developer", "content": "Be short."})),
        _ => *messages = vec![json!({"role": "system", "content": "Greet."})],
    }
    let request = generator.route_among(&[CHAT_PATH], body)?;
    Some(Case::of(streamed(generator, request)))
}

/// Long enough to tell text from garbage. Whether that is the model's doing, the baseline shows.
pub fn long_reply(generator: &mut Generator) -> Option<Case> {
    let mut body = generator.chat();
    body["max_tokens"] = 16.into();
    generator
        .route_among(&[CHAT_PATH, COMPLETIONS_PATH], body)
        .map(Case::of)
        .filter(|_| generator.capabilities.has_reference)
}

/// A model may say any token, half a character too.
pub fn forced_token(generator: &mut Generator) -> Option<Case> {
    let text = generator.pick(&[" the", "語", "語"]);
    let token = *generator.rng.choice(generator.capabilities.tokens.get(text)?)?;
    let mut body = generator.chat();
    body["logit_bias"] = json!({token.to_string(): generator.pick(&[100, 100, -100])});
    generator.route(body).map(Case::of)
}

fn texts(generator: &mut Generator) -> Value {
    let text = |generator: &mut Generator| match generator.pick(&[0, 0, 1, 7, 15, 16, 17, 31]) {
        0 => generator.pick(&PHRASES).to_owned(),
        count => generator.words(count),
    };
    (0..generator.rng.u32(1..5)).map(|_| text(generator)).collect()
}

pub fn embeddings(generator: &mut Generator) -> Option<Case> {
    let mut body = json!({"input": texts(generator)});
    let is_compared = generator.chance(0.7);
    if !is_compared {
        body["encoding_format"] = generator.pick(&["float", "base64"]).into();
    }
    let request = generator.route_among(&[EMBEDDINGS_PATH], body)?;
    Some(Case::of(if is_compared { request.with_relation(Relation::Single) } else { request }))
}

/// Vectors that are stored somewhere must still fit those of the next build.
pub fn vectors_on_both(generator: &mut Generator) -> Option<Case> {
    let body = json!({"input": generator.words(7)});
    let request = generator.route_among(&[EMBEDDINGS_PATH], body)?;
    generator
        .capabilities
        .has_reference
        .then(|| Case::of(request.with_relation(Relation::Reference)))
}

pub fn rerank(generator: &mut Generator) -> Option<Case> {
    let mut body = json!({"query": generator.pick(&PHRASES), "documents": texts(generator)});
    if generator.chance(0.5) {
        body["top_n"] = generator.pick(&[1, 2, 10]).into();
    }
    generator.route_among(&[RERANK_PATH], body).map(Case::of)
}
