//! What a lab says about hunting on its engine.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Argv, Env};
use crate::dialect::translate;

/// How `reprolab hunt` varies an engine, and what it may ask of it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hunting {
    /// The names of the models to use when none is given. The first is the plainest.
    pub models: Vec<String>,
    /// Given to every engine, before the scenario's own.
    pub args: Argv,
    /// For the engines that only explore. A finding is confirmed, and written, without them.
    pub env: Env,
    pub flags: Vec<FlagSet>,
    /// Each is used if the engine answers it. Default: OpenAI's and Anthropic's.
    pub routes: Vec<String>,
    /// The engine's own keys of a request, each with values to try.
    pub options: IndexMap<String, Vec<Value>>,
    /// Keys that make a request leave the prompt cache aside.
    pub uncached: Map<String, Value>,
    /// A key that does the same when its value is new.
    pub salt: Option<String>,
    /// Keys that force a reply's text. `$TEXT` stands for it, and `$JSON` for it in quotes.
    pub force_text: Map<String, Value>,
    /// Other forms of `response_format` that the engine documents. Each gets a key `schema`.
    pub schema_forms: Vec<Map<String, Value>>,
    /// Of JSON Schema, such as `multipleOf`, or `number.minimum` for one type.
    pub unsupported_keywords: Vec<String>,
    /// A server error that holds one of these texts is a documented limit.
    pub documented_errors: Vec<String>,
    /// Words of flags under which a cache may change replies, or all texts may get one vector.
    pub inexact_flags: Vec<String>,
    /// Default: 48.
    pub cases_per_engine: Option<NonZeroU32>,
    /// The most engines to run at once, unless `--jobs` says otherwise.
    pub jobs: Option<NonZeroU32>,
}

impl Hunting {
    pub fn is_inexact(&self, args: &[String]) -> bool {
        args.iter().any(|word| self.inexact_flags.contains(word))
    }

    pub fn routes_or_standard(&self) -> Vec<&str> {
        let listed = Vec::from_iter(self.routes.iter().map(String::as_str));
        if listed.is_empty() { translate::STANDARD.into() } else { listed }
    }

    pub fn cases_per_engine(&self) -> u64 {
        self.cases_per_engine.map_or(48, |count| count.get().into())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FlagSet {
    /// The share of engines that get one of these.
    pub share: f64,
    pub one_of: Vec<Argv>,
}
