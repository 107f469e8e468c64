//! Cases that load the scheduler and the cache: edges, shared prefixes, overlap and disconnects.

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::{COMPLETIONS_PATH, NATIVE_PATH, SLOTS_PATH, slot_action};
use serde_json::{Value, json};

use super::structured::response_format;
use super::{Generator, Make, plain, schemas, structured};
use crate::case::{Case, CaseRequest, Relation};

/// These take a prompt as it is, so its length is known.
const BARE_ROUTES: [&str; 2] = [COMPLETIONS_PATH, NATIVE_PATH];
/// No prompt is longer, whatever the context.
const MAX_TOKENS: u64 = 2048;

/// A greedy completion that runs to its limit, where the engine can be told so.
fn completion(
    generator: &mut Generator,
    prompt: impl Into<Value>,
    limit: u64,
) -> Option<CaseRequest> {
    let mut body = json!({"prompt": prompt.into(), "max_tokens": limit, "temperature": 0});
    if generator.lab.options.contains_key("ignore_eos") {
        body["ignore_eos"] = true.into();
    }
    generator
        .route_among(&BARE_ROUTES, body.clone())
        .or_else(|| generator.route_among(&[CHAT_PATH], body))
}

pub fn edges(generator: &mut Generator) -> Option<Case> {
    let context = generator.context();
    // Attention costs the square of the length, so the longest are rare.
    let is_long = generator.capabilities.is_tiny && generator.chance(0.05);
    let most = if is_long { MAX_TOKENS } else { MAX_TOKENS / 4 };
    let edges = [16, 32, 64, 128, 512, context / 2, context, context, context, context];
    let edge = generator
        .rng
        .choice(Vec::from_iter(edges.into_iter().filter(|it| *it <= most.min(context))))?;
    let length = edge.saturating_add_signed(generator.pick(&[-6, -3, -2, -2, -1, 0, 1]));
    // Prompts that each fit must fit together too.
    let mut request = if generator.chance(0.2) && context <= 2 * most.min(MAX_TOKENS / 4) {
        let prompts: Value = (0..3).map(|_| generator.words(context * 2 / 5)).collect();
        completion(generator, prompts, 8)?
    } else {
        let (prompt, limit) = (generator.words(length), generator.pick(&[1, 8, 8, 12]));
        completion(generator, prompt, limit)?
    };
    request.set("stream", generator.chance(0.3));
    Some(Case::of(request))
}

/// A conversation that repeats, grows, is cut short or is edited.
pub fn prefixes(generator: &mut Generator) -> Option<Case> {
    let part = |generator: &mut Generator| {
        let length = generator.pick(&[3, 7, 15, 17]);
        generator.words(length)
    };
    let mut parts = vec![part(generator), part(generator)];
    let mut requests = Vec::new();
    for _ in 0..generator.rng.u32(2..4) {
        let limit = generator.pick(&[1, 4, 6]);
        requests.push(completion(generator, parts.concat(), limit)?);
        let at = generator.rng.usize(..parts.len());
        match generator.rng.u32(0..5) {
            0 => {}
            1 => parts.truncate(at + 1),
            2 => parts[at] = part(generator),
            _ => parts.push(part(generator)),
        }
    }
    if generator.answers(SLOTS_PATH) && generator.chance(0.5) {
        let other = part(generator);
        requests.insert(1, completion(generator, other, 1)?);
        requests.iter_mut().for_each(|request| request.set("id_slot", 0));
        let slot = |action| CaseRequest::new(&slot_action(action), json!({"filename": "slot.bin"}));
        requests.insert(1, slot("save"));
        requests.insert(3, slot("restore"));
    }
    if !generator.capabilities.is_inexact {
        requests.last_mut()?.relation = Some(Relation::Fresh);
    }
    Some(Case::in_turn(requests))
}

/// Long prompts that are prefilled in chunks while constrained and plain replies are generated.
pub fn mixed(generator: &mut Generator) -> Option<Case> {
    // All of them must fit in a context that the slots share.
    let room = generator.context().min(generator.pick(&[640, 640, 640, 1600]));
    let pace = if generator.capabilities.is_tiny { 1 } else { 40 };
    let mut requests = Vec::new();
    if room >= 512 {
        // No model writes this by itself, so the grammar matters up to the last token.
        let code = format!("kq-{}-zx-{}", generator.rng.u32(..), generator.rng.u32(..));
        let schema = schemas::with_one("code", json!({"const": code}));
        let body = json!({
            "prompt": "Answer in JSON.", "max_tokens": 80, "temperature": 0,
            "response_format": response_format(&schema), "stream": generator.chance(0.5),
        });
        requests.extend(generator.route_among(&[CHAT_PATH], body));
    }
    for _ in 0..generator.rng.u32(1..3) {
        let (length, limit) = (generator.rng.u64(2..8), generator.pick(&[8, 24, 32]).min(room / 8));
        let prompt = generator.words(length);
        requests.push(completion(generator, prompt, limit)?);
    }
    let first_long = requests.len();
    for _ in 0..generator.rng.u32(1..3) {
        let length = room / generator.pick(&[4, 5, 8]);
        let prompt = generator.words(length);
        requests.push(completion(generator, prompt, 4)?);
    }
    for request in &mut requests {
        request.after_ms = pace * generator.pick(&[0, 0, 2, 5, 10]);
        if request.get("response_format").is_null() && !generator.capabilities.is_inexact {
            request.relation = Some(Relation::Alone);
        }
    }
    // Engines order a batch by arrival, so a half-read prompt must sometimes stand first in it.
    if generator.chance(0.5) {
        requests[..first_long].iter_mut().for_each(|request| request.after_ms += 2 * pace);
        requests[first_long..].iter_mut().for_each(|request| request.after_ms = 0);
    }
    Some(Case::together(requests.into_iter().map(Case::of)))
}

/// Cases that have nothing to do with each other, in flight on one engine.
pub fn side_by_side(generator: &mut Generator) -> Option<Case> {
    let kinds: [Make; 4] = [plain::options, plain::scripted, plain::shapes, structured::schema];
    // All of them must fit in a context that the slots share.
    let count = generator.rng.u64(2..5).min(generator.context() / 256);
    let cases = Vec::from_iter((0..count).filter_map(|_| generator.pick(&kinds)(generator)));
    (cases.len() > 1).then(|| Case::together(cases))
}

pub fn disconnect(generator: &mut Generator) -> Option<Case> {
    let prompt = generator.words(12);
    let mut dropped = completion(generator, &*prompt, generator.context().min(400) / 2)?;
    dropped.set("stream", true);
    dropped.hang_up_ms =
        Some(generator.pick(&[1, 5, 20]) * if generator.capabilities.is_tiny { 1 } else { 20 });
    Some(Case::in_turn([dropped, completion(generator, prompt + " the", 4)?]))
}
