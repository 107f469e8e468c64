//! Seeded generators of engines' flags, and of the cases that real clients send.
//!
//! Every request is well-formed, has a limit on its tokens, and can be said on its route.

mod bursts;
pub mod extremes;
pub mod features;
mod grammars;
mod load;
mod material;
mod mutation;
mod plain;
pub mod schemas;
mod structured;
pub mod tokens;
pub mod turns;

use std::collections::HashMap;
use std::rc::Rc;

use fastrand::Rng;
use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::{EMBEDDINGS_PATH, GENERATING, RERANK_PATH};
use reprolab_core::scenario::Argv;
use reprolab_core::scenario::hunt::{Feature, FlagSet, Focus, Hunting};
use serde_json::{Value, json};

pub use self::bursts::{adapter_control, control as load_control};
use self::material::{PHRASES, WORDS};
pub use self::plain::option_values;
use crate::case::{Case, CaseRequest};
use crate::reach::Aim;
use crate::surface::Surface;

/// Their tokens are looked up, so that a `logit_bias` can favour them.
pub const STEERED: [&str; 9] =
    ["\"", "}", "]", ",", "<|im_end|>", "<tool_call>", "<tool_call>\n{\"name\": \"", " the", "語"];

/// In each run of this many engines, every flag gets its share, so that chance leaves none out.
const BLOCK: u64 = 10;

/// What is known of a running engine.
#[derive(Clone, Default)]
pub struct Capabilities {
    /// Those that it answers.
    pub routes: Vec<String>,
    /// The tokens that one request has room for.
    pub context: Option<u64>,
    /// Of the `STEERED` texts, if the engine can tokenize.
    pub tokens: HashMap<&'static str, Vec<u64>>,
    /// Its weights are random, and its requests cheap.
    pub is_tiny: bool,
    /// Each finding costs much time, so a hunt may not get far.
    pub starts_slowly: bool,
    /// A cached prompt may give another reply than a fresh one.
    pub is_inexact: bool,
    /// Its cases run on a second engine too.
    pub has_reference: bool,
    pub focus: Focus,
    /// Of a request, as its lab lists them.
    pub ignored_keys: Vec<String>,
    /// For `templates`: the ways of asking in which the plainest turns were read back.
    pub modes: Vec<turns::Mode>,
    /// For `architectures`, once the model has answered.
    pub calibration: Option<tokens::Calibration>,
    /// For `load`: the engine has an adapter that a request can choose.
    pub has_adapter: bool,
    /// For `features`: the one that is on.
    pub feature: Option<Feature>,
    /// For `limits`: those of this block.
    pub extremes: Vec<Case>,
    pub surface: Rc<Surface>,
    pub aim: Aim,
}

pub struct Generator<'a> {
    rng: Rng,
    lab: &'a Hunting,
    capabilities: &'a Capabilities,
    /// Drawn without putting back, so that a short hunt has every kind too.
    deck: Vec<usize>,
    /// Likewise, each value of each option.
    options: Vec<(String, Value)>,
}

pub struct Drawn {
    pub kind: &'static str,
    pub case: Case,
}

type Make = fn(&mut Generator) -> Option<Case>;

const MIXED_LOAD: &str = "mixed load";

/// Each kind of case, with its weight.
const KINDS: [(&str, usize, Make); 20] = [
    ("options", 16, plain::options),
    ("scripted text and stops", 4, plain::scripted),
    ("several results", 2, plain::several),
    ("defaults spelt out", 1, plain::defaults),
    ("other APIs", 3, plain::other_api),
    ("message shapes", 2, plain::shapes),
    ("long replies on both builds", 1, plain::long_reply),
    ("forced tokens", 1, plain::forced_token),
    ("schemas", 8, structured::schema),
    ("tools", 3, structured::tools),
    ("batch and context edges", 3, load::edges),
    ("shared prefixes and slots", 3, load::prefixes),
    (MIXED_LOAD, 2, load::mixed),
    ("cases side by side", 1, load::side_by_side),
    ("disconnects", 1, load::disconnect),
    ("embeddings", 8, plain::embeddings),
    ("embeddings on both builds", 2, plain::vectors_on_both),
    ("reranking", 4, plain::rerank),
    ("keys that the engine names", 6, plain::learnt_keys),
    ("other routes", 1, plain::other_route),
];

/// The share of cases that follow one that has reached a changed line.
const AIMED_SHARE: f64 = 0.6;

fn pick<T: Clone>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())].clone()
}

/// The flags of the engine with this number. A set is left out if `own` has one of its flags.
pub fn flags(seed: u64, number: u64, sets: &[FlagSet], own: &Argv) -> Vec<Argv> {
    let is_own = |word: &String| {
        word.starts_with('-') && own.iter().any(|it| it.split('=').next() == Some(word))
    };
    let free = sets.iter().filter(|set| !set.one_of.iter().flatten().any(is_own));
    let mut rng = Rng::with_seed(seed.wrapping_add(number / BLOCK).rotate_left(32) ^ seed).fork();
    let mut drawn = |set: &FlagSet| {
        let mut places = Vec::from_iter(0..BLOCK);
        rng.shuffle(&mut places);
        let place = (places[(number % BLOCK) as usize] as f64 + rng.f64()) / BLOCK as f64;
        set.one_of.get((place / set.share * set.one_of.len() as f64) as usize).cloned()
    };
    free.filter_map(&mut drawn).collect()
}

impl<'a> Generator<'a> {
    /// `earlier` is how many cases of the search come before its first.
    pub fn new(rng: Rng, lab: &'a Hunting, capabilities: &'a Capabilities, earlier: u64) -> Self {
        // A search begins with one case of each kind, so that a short one leaves none out.
        let mut deck = Vec::from_iter((0..KINDS.len()).skip(earlier as usize).rev());
        // Faults under load are the hardest to find by hand, so one that may not get far begins
        // with them.
        let mixed = KINDS.iter().position(|(name, ..)| *name == MIXED_LOAD);
        deck.extend(
            mixed.filter(|_| capabilities.starts_slowly).map_or(Vec::new(), |it| vec![it; 6]),
        );
        Self { rng, lab, capabilities, deck, options: Vec::new() }
    }

    /// With the name of its kind. None if the engine answers nothing that can be generated.
    pub fn case(&mut self) -> Option<(&'static str, Case)> {
        (0..100).find_map(|_| {
            let aim = &self.capabilities.aim;
            if !aim.cases.is_empty() && self.chance(AIMED_SHARE) {
                let (kind, case) = self.rng.choice(&aim.cases)?;
                let (name, _, make) = KINDS.iter().find(|it| it.0 == *kind)?;
                let varied = if self.chance(0.5) { mutation::mutated(self, case) } else { None };
                return Some((*name, varied.or_else(|| self.of_kind(*make))?));
            }
            if self.deck.is_empty() {
                self.deck.extend((0..KINDS.len()).flat_map(|kind| vec![kind; KINDS[kind].1]));
                self.rng.shuffle(&mut self.deck);
            }
            let (name, _, make) = KINDS[self.deck.pop()?];
            Some((name, self.of_kind(make)?))
        })
    }

    /// The cases of one engine, until they count as `size`. Each request of a burst is a case.
    pub fn block(mut self, size: u64) -> impl Iterator<Item = Drawn> {
        let mut left = size;
        std::iter::from_fn(move || {
            let (kind, case) = match self.capabilities.focus {
                _ if left == 0 => return None,
                Focus::Api => self.case()?,
                Focus::Load => {
                    let count = self.pick(&[16, 24, 32, 48]).min(left);
                    ("requests under load", bursts::burst(&mut self, count))
                }
                Focus::Templates => ("turns of a template", self.of_kind(turns::turn)?),
                Focus::Architectures => tokens::case(&mut self, size - left)?,
                Focus::Features => {
                    let feature = self.capabilities.feature.as_ref()?;
                    features::case(&mut self, feature, size - left)?
                }
                Focus::Limits => {
                    ("extremes", self.capabilities.extremes.get((size - left) as usize)?.clone())
                }
            };
            left -= case.weight(self.capabilities.focus).clamp(1, left);
            Some(Drawn { kind, case })
        })
    }

    /// The kinds that the engine can be given.
    pub fn kinds(mut self) -> Vec<&'static str> {
        KINDS.iter().filter_map(|(name, _, make)| self.of_kind(*make).map(|_| *name)).collect()
    }

    /// A draw may not fit the routes that the engine answers, where the next does.
    fn of_kind(&mut self, make: Make) -> Option<Case> {
        let fits = |case: &Case| case.requests().all(CaseRequest::can_be_sent);
        (0..12).find_map(|_| make(self).filter(fits))
    }

    fn chance(&mut self, share: f64) -> bool {
        self.rng.f64() < share
    }

    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        pick(&mut self.rng, all)
    }

    /// One of the items of a JSON list.
    fn any(&mut self, list: Value) -> Value {
        list.as_array().map_or(Value::Null, |all| self.pick(all))
    }

    fn answers(&self, route: &str) -> bool {
        self.capabilities.routes.iter().any(|it| it == route)
    }

    /// A request to one of these routes that the engine answers, and that can say the body.
    fn route_among(&mut self, routes: &[&str], body: Value) -> Option<CaseRequest> {
        let requests = routes
            .iter()
            .filter(|it| self.answers(it))
            .map(|it| CaseRequest::new(it, body.clone()));
        let requests: Vec<CaseRequest> = requests.filter(CaseRequest::can_be_sent).collect();
        self.rng.choice(requests)
    }

    /// Chat is drawn twice as often as each other route.
    fn route(&mut self, body: Value) -> Option<CaseRequest> {
        self.route_among(&[&[CHAT_PATH][..], &GENERATING].concat(), body)
    }

    fn context(&self) -> u64 {
        self.capabilities.context.unwrap_or(2048)
    }

    fn words(&mut self, count: u64) -> String {
        (0..count).map(|_| format!(" {}", self.pick(&WORDS))).collect()
    }

    fn content(&mut self) -> Value {
        let part = |generator: &mut Self| json!({"type": "text", "text": generator.pick(&PHRASES)});
        match self.rng.u32(0..10) {
            0 => json!([part(self)]),
            1 => json!([part(self), part(self)]),
            _ => self.pick(&PHRASES).into(),
        }
    }

    fn messages(&mut self) -> Value {
        let mut roles = Vec::from_iter(self.chance(0.3).then_some("system"));
        roles.extend(["user", "assistant"].repeat(self.pick(&[0, 0, 0, 1])));
        roles.push("user");
        roles.into_iter().map(|role| json!({"role": role, "content": self.content()})).collect()
    }

    /// A short greedy chat.
    fn chat(&mut self) -> Value {
        json!({"messages": self.messages(), "max_tokens": self.pick(&[1, 2, 3, 5, 8]), "temperature": 0})
    }

    fn token(&self, text: &str) -> Option<u64> {
        match self.capabilities.tokens.get(text)?[..] {
            [only] => Some(only),
            _ => None,
        }
    }
}

impl Capabilities {
    pub fn answers_any(&self) -> bool {
        let usable = || GENERATING.iter().chain(&[EMBEDDINGS_PATH, RERANK_PATH]);
        self.routes.iter().any(|route| usable().any(|it| it == route))
    }
}

#[cfg(test)]
mod tests;
