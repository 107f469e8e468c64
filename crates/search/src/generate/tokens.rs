//! The same tokens, brought into an engine in many ways. Each way must end in the same logprobs.

use reprolab_core::dialect::translate::{self, COMPLETIONS_PATH, EMBEDDINGS_PATH, SLOTS_PATH};
use reprolab_core::scenario::hunt::ArchitectureHunting;
use serde_json::{Value, json};

use super::Generator;
use crate::case::{Case, CaseRequest, Relation};
use crate::generated::{Aspect, Likeness, Way};

/// Every reply is this token over and over, so that a longer prompt can hold the same.
const FORCED: u64 = 300;
/// In the vocabulary of generated models, these are words and their beginnings.
const WORDS: std::ops::Range<u64> = 301..690;
pub const LIBRARY_CALLS: &str = "library calls";

/// What is known of a running engine's model.
#[derive(Clone, Debug, Default)]
pub struct Calibration {
    pub aspect: Aspect,
    /// The most by which logprobs may differ. None if noise would hide a fault.
    pub within: Option<f64>,
    /// A second engine gets the same requests.
    pub is_across: bool,
    pub has_probe: bool,
}

type Make = fn(&mut Generator) -> Option<Case>;

/// The case at this place of a block, with the name of its kind.
pub fn case(generator: &mut Generator, place: u64) -> Option<(&'static str, Case)> {
    let known = generator.capabilities.calibration.clone()?;
    let all: &[Make] = match known.aspect {
        Aspect::Generation => &[
            plain, beside_shorter, in_pieces, rewound, beside_longer, restored, repeated, restarted,
        ],
        Aspect::Shift => &[overflowing, reused, reused, plain],
        Aspect::Embeddings => &[beside_shorter, beside_longer, repeated, plain],
    };
    // It needs no server, so it comes last.
    if known.has_probe && place as usize == all.len() - 1 {
        return Some((LIBRARY_CALLS, calls(generator)));
    }
    let mut case = all.get(place as usize)?(generator).or_else(|| plain(generator))?;
    let compared = case.steps.last_mut()?.last_mut()?;
    let Some(Relation::Logprobs(likeness)) = &mut compared.relation else { return None };
    let kind = if known.aspect == Aspect::Embeddings { "embeddings" } else { likeness.way.name() };
    (likeness.within, likeness.is_across) = (known.within.unwrap_or(0.0), known.is_across);
    compared.relation.take_if(|_| known.within.is_none());
    Some((kind, case))
}

pub fn random(rng: &mut fastrand::Rng, count: usize) -> Vec<u64> {
    (0..count).map(|_| rng.u64(WORDS)).collect()
}

/// Asks for `count` forced tokens, or with no count for a vector.
pub fn ask(lab: &ArchitectureHunting, prompt: Value, count: Option<usize>) -> CaseRequest {
    let Some(count) = count else {
        return CaseRequest::new(EMBEDDINGS_PATH, json!({"input": prompt}));
    };
    let body = json!({
        "prompt": prompt, "max_tokens": count, "temperature": 0,
        "logit_bias": {FORCED.to_string(): 100}, "logprobs": true, "top_logprobs": 5,
    });
    let mut request = CaseRequest { is_uncached: true, ..CaseRequest::new(COMPLETIONS_PATH, body) };
    request.body.extend(lab.body.clone());
    request
}

/// One request that has, all at once, the tokens that this one has before its last logprobs.
pub fn read_afresh(request: &CaseRequest, likeness: &Likeness) -> CaseRequest {
    let key = if request.path == EMBEDDINGS_PATH { "input" } else { "prompt" };
    let given = request.get(key).as_array().cloned().unwrap_or_default();
    let mut all = given.last().and_then(Value::as_array).cloned().unwrap_or(given);
    let mut fresh = CaseRequest { is_uncached: true, relation: None, ..request.clone() };
    if let Some(count) = request.get("max_tokens").as_u64() {
        all.extend((1..count).map(|_| Value::from(FORCED)));
        fresh.set("max_tokens", 1);
    }
    let kept = all.into_iter().enumerate().filter(|(at, _)| !likeness.dropped.contains(at));
    fresh.set(key, Vec::from_iter(kept.map(|it| it.1)));
    fresh
}

impl Generator<'_> {
    /// Longer than a window of the generated models, and than a block of the cache.
    fn prompt(&mut self) -> Vec<u64> {
        // A device has other kernels for large batches.
        let is_across = self.capabilities.calibration.as_ref().is_some_and(|it| it.is_across);
        let count = self.rng.usize(40..if is_across { 140 } else { 72 })
            + self.lab.architectures.cache_block as usize;
        random(&mut self.rng, count)
    }

    fn ask(&mut self, prompt: impl Into<Value>, count: usize) -> CaseRequest {
        let aspect = self.capabilities.calibration.as_ref().map(|it| it.aspect);
        ask(
            &self.lab.architectures,
            prompt.into(),
            Some(count).filter(|_| aspect != Some(Aspect::Embeddings)),
        )
    }

    /// It uses the cache that the request before it has left.
    fn go_on(&mut self, prompt: &[u64], count: usize) -> CaseRequest {
        let mut request = CaseRequest { is_uncached: false, ..self.ask(prompt, count) };
        if self.lab.routes_or_standard().contains(&SLOTS_PATH) && request.path == COMPLETIONS_PATH {
            request.set("id_slot", 0);
        }
        request
    }
}

fn compared(mut all: Vec<CaseRequest>, likeness: Likeness) -> Option<Case> {
    all.last_mut()?.relation = Some(Relation::Logprobs(likeness));
    Some(Case::in_turn(all))
}

fn by(way: Way, least_cached: usize) -> Likeness {
    Likeness { way, least_cached: least_cached as u64, ..Likeness::default() }
}

fn plain(generator: &mut Generator) -> Option<Case> {
    let (prompt, count) = (generator.prompt(), generator.rng.usize(3..12));
    compared(vec![generator.ask(prompt, count)], by(Way::Plain, 0))
}

/// One request with two prompts, which so surely share their batches.
fn beside(generator: &mut Generator, other: fn(usize) -> usize) -> Option<Case> {
    let prompt = generator.prompt();
    let other = random(&mut generator.rng, other(prompt.len()));
    compared(vec![generator.ask([other, prompt], 3)], by(Way::Beside, 0))
}

fn beside_shorter(generator: &mut Generator) -> Option<Case> {
    beside(generator, |length| length / 2)
}

fn beside_longer(generator: &mut Generator) -> Option<Case> {
    beside(generator, |length| length + 13)
}

fn in_pieces(generator: &mut Generator) -> Option<Case> {
    let prompt = generator.prompt();
    let first = prompt.len() - generator.rng.usize(1..20);
    let all = vec![generator.go_on(&prompt[..first], 1), generator.go_on(&prompt, 1)];
    compared(all, by(Way::InPieces, 1))
}

fn rewound(generator: &mut Generator) -> Option<Case> {
    let (prompt, back) = (generator.prompt(), generator.pick(&[2, 3, 14, 30]));
    let other = [&prompt[..prompt.len() - back], &random(&mut generator.rng, back)].concat();
    compared(vec![generator.go_on(&other, 2), generator.go_on(&prompt, 2)], by(Way::Rewound, 1))
}

fn repeated(generator: &mut Generator) -> Option<Case> {
    let prompt = generator.prompt();
    compared(vec![generator.go_on(&prompt, 1); 2], by(Way::Repeated, 0))
}

fn restored(generator: &mut Generator) -> Option<Case> {
    generator.lab.routes_or_standard().contains(&SLOTS_PATH).then_some(())?;
    let (prompt, other) = (generator.prompt(), random(&mut generator.rng, 9));
    let action = |name| CaseRequest::new(&translate::slot_action(name), json!({"filename": "a"}));
    let mut all = vec![generator.go_on(&prompt[..prompt.len() - 6], 1), action("save")];
    all.extend([action("erase"), generator.go_on(&other, 1), action("restore")]);
    all.push(generator.go_on(&prompt, 2));
    compared(all, by(Way::Restored, 1))
}

/// A device may keep what it has compiled, for other shapes than it then meets.
fn restarted(generator: &mut Generator) -> Option<Case> {
    generator.capabilities.calibration.as_ref().filter(|it| it.is_across)?;
    let (first, second) = (generator.prompt(), generator.prompt());
    let all = vec![generator.ask(first, 2), generator.ask(second, 2)];
    Some(Case { restarts: true, ..compared(all, by(Way::Restarted, 0))? })
}

fn overflowing(generator: &mut Generator) -> Option<Case> {
    let (context, keys) =
        (generator.capabilities.context? as usize, &generator.lab.architectures.overflow);
    // The tokens that move are near the end, where every window has them.
    let dropped = generator.rng.usize(8..14);
    let kept = context.checked_sub(dropped + generator.rng.usize(8..14))?;
    let prompt = random(&mut generator.rng, context - 4);
    let mut request = generator.go_on(&prompt, 8);
    for (key, value) in Some(keys).filter(|it| !it.is_empty())? {
        let known = [("$KEEP", kept), ("$DROP", dropped)].into_iter().find(|it| value == it.0);
        request.set(key, known.map_or(value.clone(), |it| it.1.into()));
    }
    compared(vec![request], Likeness { dropped: kept..kept + dropped, ..by(Way::Shifted, 0) })
}

fn reused(generator: &mut Generator) -> Option<Case> {
    let (prompt, keys) = (generator.prompt(), &generator.lab.architectures.reuse);
    let (same, end) = (prompt.len() - 24, prompt.len() - 4);
    let count = generator.rng.usize(3..20);
    let longer = [&prompt[..same], &random(&mut generator.rng, count), &prompt[same..end]].concat();
    let mut all = vec![generator.go_on(&longer, 1), generator.go_on(&prompt, 1)];
    all[1].body.extend(Some(keys).filter(|it| !it.is_empty())?.clone());
    compared(all, by(Way::Shifted, same + 2))
}

/// labs/llama-cpp/probe.py says what each means.
fn calls(generator: &mut Generator) -> Case {
    let mut all = Vec::from(["clear", "copy", "save"].map(String::from));
    all.extend(["remove", "shift"].map(|name| format!("{name}:{}", generator.rng.u32(1..4))));
    for input in ["tokens", "embeddings"] {
        for own in ["", "+positions", "+positions+sequences+outputs"] {
            all.push(format!("{input}:{}{own}", generator.pick(&[1, 2, 5, 9, 33])));
        }
    }
    generator.rng.shuffle(&mut all);
    Case { calls: all, ..Case::default() }
}
