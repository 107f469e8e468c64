//! Dozens of requests in flight on a scripted model, each with a reply that is its own and is known.

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::GENERATING;
use reprolab_core::scenario::hunt::Hunting;
use reprolab_core::scenario::scripting::{Narrow, Say};
use serde_json::{Value, json};

use super::structured::response_format;
use super::{Generator, option_values, plain, schemas};
use crate::case::{Case, CaseRequest, Script};

/// A longer prompt would only cost time.
const MOST_PROMPT_TOKENS: u64 = 280;

/// A request before it has a route.
#[derive(Clone)]
struct Draft {
    body: Value,
    say: String,
    /// Narrow scripts show a neighbour's sampling. The others bear any sampling of their own.
    is_narrow: bool,
    reply: Option<String>,
    hang_up_ms: Option<u64>,
}

type Trait = fn(&mut Generator, &mut Draft) -> Option<()>;

const TRAITS: [Trait; 13] = [
    sampled, sampled, seeded, best_by_sampling, schema, forced_text, biased, masked, stopped,
    several, scored, cut_short, dropped,
];

/// One plain request, which shows whether the model works at all on this route.
pub fn control(route: &str) -> CaseRequest {
    let say = Say::Narrow(Narrow { narrowly: "Control".into() });
    CaseRequest {
        script: Some(Script::Text { say, reply: Some("Control".into()) }),
        ..CaseRequest::new(route, json!({"prompt": "Hi", "max_tokens": 12, "temperature": 0}))
    }
}

/// The same with the engine's adapter.
pub fn adapter_control(lab: &Hunting) -> CaseRequest {
    let mut request = control(CHAT_PATH);
    request.body.extend(lab.load.with_adapter.clone());
    request.set("max_tokens", "Control".len());
    if let Some(Script::Text { reply, .. }) = &mut request.script {
        *reply = reply.as_deref().map(flipped);
    }
    request
}

/// What the model says with its adapter.
fn flipped(text: &str) -> String {
    text.bytes().map(|byte| char::from(byte ^ 1)).collect()
}

/// The adapter turns the end of a script into another token too, so the limit ends the reply.
fn adapted(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    (draft.reply, draft.body["max_tokens"]) = (Some(flipped(&draft.say)), draft.say.len().into());
    draft.body.as_object_mut()?.extend(generator.lab.load.with_adapter.clone());
    Some(())
}

pub fn burst(generator: &mut Generator, count: u64) -> Case {
    // Each burst lacks some traits, so that a fault of one does not hide those of the others.
    let traits = Vec::from_iter(TRAITS.into_iter().filter(|_| generator.chance(0.6)));
    let stems = [(); 2].map(|()| draft(generator, true));
    let mut request = || {
        let has_adapter = generator.capabilities.has_adapter;
        let shares = generator.chance(if has_adapter { 0.4 } else { 0.15 });
        let is_long = generator.chance(0.15);
        let mut draft = if shares { generator.pick(&stems) } else { draft(generator, is_long) };
        if shares {
            let length = generator.pick(&[0, 1, 5]);
            draft.body["prompt"] =
                (draft.body["prompt"].as_str()?.to_owned() + &generator.words(length)).into();
        }
        if has_adapter {
            draft.body.as_object_mut()?.extend(generator.lab.load.without_adapter.clone());
        }
        if has_adapter && generator.chance(0.3) {
            adapted(generator, &mut draft);
        } else if !traits.is_empty() && generator.chance(0.7) {
            generator.pick(&traits)(generator, &mut draft);
        }
        if generator.chance(0.4) {
            draft.body["stream"] = true.into();
        }
        let Draft { body, say, is_narrow, reply, hang_up_ms } = draft;
        let say = if is_narrow { Say::Narrow(Narrow { narrowly: say }) } else { Say::Text(say) };
        Some(CaseRequest {
            script: Some(Script::Text { say, reply }),
            after_ms: generator.pick(&[0, 0, 0, 5, 20, 50]),
            is_uncached: !shares,
            hang_up_ms,
            ..generator.route_among(&[&[CHAT_PATH][..], &GENERATING].concat(), body)?
        })
    };
    Case { steps: vec![(0..count).filter_map(|_| request()).collect()], ..Case::default() }
}

fn letters(generator: &mut Generator, count: usize) -> String {
    // With few letters, a drafter that looks for repeats guesses often, and often wrongly.
    let alphabet =
        Vec::from_iter((0..generator.pick(&[3, 40, 40])).map(|_| generator.rng.alphanumeric()));
    (0..count).map(|_| generator.pick(&alphabet)).collect()
}

fn draft(generator: &mut Generator, is_long: bool) -> Draft {
    let length = generator.pick(&[2, 4, 8, 8, 12, 24]);
    let say = letters(generator, length);
    // A word is about four of this model's tokens.
    let most = MOST_PROMPT_TOKENS.min(generator.context() / 2).max(40) / 4;
    let words = generator.rng.u64(if is_long { most / 2..most } else { 1..6 });
    let body =
        json!({"prompt": generator.words(words), "max_tokens": length + 4, "temperature": 0});
    Draft { body, reply: Some(say.clone()), say, is_narrow: true, hang_up_ms: None }
}

fn takes(generator: &Generator, key: &str) -> Option<()> {
    (!generator.capabilities.ignored_keys.iter().any(|it| it == key)).then_some(())
}

fn sampled(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    let (all, skipped) = (option_values(generator.lab), &generator.lab.load.skipped_options);
    let usable =
        all.as_object()?.iter().filter(|(key, _)| *key != "stop" && !skipped.contains(key));
    let usable = Vec::from_iter(usable);
    (draft.is_narrow, draft.body["temperature"]) = (false, 1.into());
    for _ in 0..generator.rng.u32(1..4) {
        let (key, values) = generator.pick(&usable);
        draft.body[key] = generator.any(values.clone());
    }
    Some(())
}

fn seeded(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    (draft.is_narrow, draft.body["temperature"]) = (false, 1.into());
    draft.body["seed"] = generator.rng.u32(1..1000).into();
    Some(())
}

/// Only its own cut of the candidates keeps it to its script.
fn best_by_sampling(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    let has_top_k = generator.lab.options.contains_key("top_k") && generator.chance(0.5);
    let (key, value) = if has_top_k { ("top_k", json!(1)) } else { ("top_p", json!(0.001)) };
    (draft.body["temperature"], draft.body[key]) = (1.5.into(), value);
    Some(())
}

/// The script says something else, so a mask that is lost shows as well as one that strays.
fn schema(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    let schema = schemas::with_one("code", json!({"const": letters(generator, 10)}));
    (draft.body["response_format"], draft.body["max_tokens"]) =
        (response_format(&schema), 32.into());
    draft.reply = None;
    Some(())
}

fn forced_text(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    let text = letters(generator, draft.say.len());
    plain::force_text(generator, &mut draft.body, &text)?;
    draft.reply = Some(text);
    Some(())
}

/// Makes the reply one token over and over, and returns that token. A byte's token is its number.
fn one_token(generator: &mut Generator, draft: &mut Draft) -> u32 {
    let (letter, count) = (generator.rng.alphanumeric(), draft.say.len());
    (draft.reply, draft.body["max_tokens"]) =
        (Some(letter.to_string().repeat(count)), count.into());
    letter.into()
}

fn biased(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    takes(generator, "logit_bias")?;
    draft.body["logit_bias"] = json!({one_token(generator, draft).to_string(): 100});
    Some(())
}

fn masked(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    let key = generator.lab.load.allowed_tokens.as_ref()?;
    draft.body[key] = json!([one_token(generator, draft)]);
    Some(())
}

fn stopped(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    let start = generator.rng.usize(1..draft.say.len());
    draft.body["stop"] = json!([draft.say[start..draft.say.len().min(start + 3)]]);
    Some(())
}

fn several(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    takes(generator, "n")?;
    (draft.is_narrow, draft.body["temperature"], draft.body["n"]) = (false, 1.into(), 2.into());
    Some(())
}

fn scored(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    (draft.body["logprobs"], draft.body["top_logprobs"]) =
        (true.into(), generator.rng.u32(1..4).into());
    Some(())
}

fn cut_short(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    draft.body["max_tokens"] = generator.rng.usize(1..draft.say.len()).into();
    Some(())
}

fn dropped(generator: &mut Generator, draft: &mut Draft) -> Option<()> {
    draft.say = letters(generator, 60);
    (draft.reply, draft.hang_up_ms) = (Some(draft.say.clone()), Some(generator.pick(&[2, 10, 40])));
    (draft.body["max_tokens"], draft.body["stream"]) = (64.into(), true.into());
    Some(())
}
