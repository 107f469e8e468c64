//! What a lab says about hunting on its engine.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::device::Pattern;
use super::{Argv, Env, Size, Time, is_default};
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
    /// The turn in which a hunt's engines get each kind of case. Other kinds follow, once each.
    /// Default: `api` four times.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub focus: Vec<Focus>,
    /// The names of the models that say what they are told, for `load` and `templates`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scripted_models: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub load: LoadHunting,
    #[serde(skip_serializing_if = "is_default")]
    pub templates: TemplateHunting,
    #[serde(skip_serializing_if = "is_default")]
    pub architectures: ArchitectureHunting,
    /// By name.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub features: IndexMap<String, Feature>,
    /// Well-formed requests to the engine's other routes, for `limits` to take to extremes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
    #[serde(skip_serializing_if = "is_default")]
    pub learn: Learning,
    #[serde(skip_serializing_if = "is_default")]
    pub code: Code,
    /// For an engine with one of the lab's own models. Default: most of the host's memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_max: Option<Size>,
    /// A regex that captures the message in a line of the log that reports an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub error_lines: Option<Pattern>,
    /// By the address of an upstream report: a part of the signature of the bug that it describes.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub reported: IndexMap<String, String>,
    /// Default: 48.
    pub cases_per_engine: Option<NonZeroU32>,
    /// The most engines to run at once, unless `--jobs` says otherwise. No more run than the host
    /// has memory for at `memory_max` each.
    pub jobs: Option<NonZeroU32>,
}

impl Hunting {
    /// Whether an error's text names one of the engine's documented limits.
    pub fn is_documented(&self, error: &str) -> bool {
        self.documented_errors.iter().any(|it| error.contains(it))
    }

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

impl FlagSet {
    /// Whether most engines get one of it.
    pub fn is_usual(&self) -> bool {
        self.share >= 0.7
    }
}

/// What a hunt looks at.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Focus {
    /// What real clients send, on models with random weights.
    #[default]
    Api,
    /// Many requests in flight, each with a known reply.
    Load,
    /// Whether what a chat template writes is read back.
    Templates,
    /// Whether the same tokens get the same logprobs, on a tiny model of each architecture.
    Architectures,
    /// Whether a feature that is on does its work, and breaks nothing else.
    Features,
    /// Whether a small request with an extreme value costs great memory or time.
    Limits,
}

impl Focus {
    pub const ALL: [Self; 6] =
        [Self::Api, Self::Load, Self::Templates, Self::Architectures, Self::Features, Self::Limits];
}

impl std::fmt::Display for Focus {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoadHunting {
    /// In place of the hunt's own.
    pub flags: Vec<FlagSet>,
    /// The key of a request that lists the only tokens that may come.
    pub allowed_tokens: Option<String>,
    /// Of the hunt's `options`, those that change a reply by design.
    pub skipped_options: Vec<String>,
    /// The keys with which a request uses the adapter of an engine whose flags name `$ADAPTER`.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub with_adapter: Map<String, Value>,
    /// The keys that the other requests to that engine have.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub without_adapter: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TemplateHunting {
    /// A glob of the templates in the engine's source.
    pub files: Option<String>,
    /// For a prebuilt engine: by version, a source of that age. The nearest is used.
    pub sources: IndexMap<String, String>,
    /// The folder of those sources that holds the engine.
    pub subdir: Option<String>,
    /// Given to every engine, after the hunt's own.
    pub args: Argv,
    /// In place of the hunt's own, once each template has had an engine with none.
    pub flags: Vec<FlagSet>,
    /// By a part of a template's name: the arguments that choose its parsers. The first that fits is used.
    pub parsers: IndexMap<String, Argv>,
}

impl TemplateHunting {
    pub fn args_for(&self, template: &str) -> Argv {
        let fits = |(part, _): &(&String, _)| template.to_lowercase().contains(&**part);
        let parsers = self.parsers.iter().find(fits).into_iter().flat_map(|(_, args)| args);
        self.args.iter().chain(parsers).cloned().collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ArchitectureHunting {
    /// The name of the model that takes a recipe.
    pub model: Option<String>,
    /// A fault that this architecture has too is taken for one of them all.
    pub plainest: String,
    /// Given to every engine, after the hunt's own.
    pub args: Argv,
    /// They make the engine round as little as it can.
    pub exact: Argv,
    /// Sets that change no result.
    pub flags: Vec<FlagSet>,
    /// Sets that change how the engine rounds. They take the place of `exact`.
    pub rounding: Vec<FlagSet>,
    /// In place of `flags`, for an engine that gives embeddings.
    pub embeddings: Vec<FlagSet>,
    /// With these the engine shifts its cache.
    pub shift: Argv,
    /// The keys that make a full context keep its first `$KEEP` tokens and drop the next `$DROP`.
    pub overflow: Map<String, Value>,
    /// The keys that make it move cached tokens to where a new prompt has them.
    pub reuse: Map<String, Value>,
    /// Keys that every request for logprobs has.
    pub body: Map<String, Value>,
    /// A JSONPath to the logprobs of the token number `$STEP` in a completion's last choice.
    pub logprobs: String,
    /// The cache is used only in whole blocks of so many tokens.
    pub cache_block: u64,
    /// A program that makes the calls that follow it into the engine's library.
    pub probe: Argv,
}

/// What a hunt needs to compare a device with the CPU.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backend {
    /// With these the same build computes on the CPU.
    pub on_cpu: Argv,
    /// Sets for the device alone, such as those that split its graph. A word `NAME=value` is a variable.
    pub flags: Vec<FlagSet>,
    /// A regex for the line of the log that says that a part of the graph was left to the CPU.
    #[schemars(with = "Option<String>")]
    pub falls_back: Option<Pattern>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Feature {
    /// The ways to switch it on. `$ANY` stands for each value that the flag before it takes.
    pub one_of: Vec<Argv>,
    /// One of the hunt's `models`. Default: the plainest.
    pub model: Option<String>,
    pub files: IndexMap<String, String>,
    pub env: Env,
    /// Each request to such an engine gets one of these.
    pub keys: Vec<Map<String, Value>>,
    /// Requests that use it, each list in turn.
    pub samples: Vec<Vec<Sample>>,
    /// A JSONPath to a count of its work in a sample's reply, which must not dwindle.
    pub work: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sample {
    /// Default: the chat route.
    pub path: Option<String>,
    /// `$TEXT`, `$GRAMMAR`, `$IMAGE` and `$AUDIO` stand for generated ones: GBNF, and the last two in base64.
    pub body: Map<String, Value>,
    pub after: Option<Time>,
    pub disconnect: Option<Time>,
    /// It is sent together with the one before it.
    pub is_beside: bool,
}

/// Where a hunt learns an engine's flags and keys, and what it can't learn of them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Learning {
    /// With these arguments after it, the lab's `serve` prints its flags.
    pub help: Argv,
    /// A route whose reply has each key with its default, and after a space a JSON pointer to those.
    pub defaults: Option<String>,
    /// The route of an OpenAPI document.
    pub openapi: Option<String>,
    /// A regex. A flag, key or route whose name or help matches it is never tried.
    #[schemars(with = "Option<String>")]
    pub never: Option<Pattern>,
    /// A regex. Outside a container, a flag is tried only if its name or help matches it.
    #[schemars(with = "Option<String>")]
    pub harmless: Option<Pattern>,
    /// A regex for the flags and keys that change replies by design. With one, no reply is judged.
    #[schemars(with = "Option<String>")]
    pub by_design: Option<Pattern>,
    /// A regex for the keys whose large values rightly take long.
    #[schemars(with = "Option<String>")]
    pub asks_for_work: Option<Pattern>,
}

/// The engine's source, for the lines that a hunt reaches.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Code {
    /// A regex for the paths of the files that count.
    #[schemars(with = "Option<String>")]
    pub files: Option<Pattern>,
    /// For each focus: a regex for the paths of the files that it is the likeliest to reach.
    #[schemars(with = "IndexMap<Focus, String>")]
    pub reached_by: IndexMap<Focus, Pattern>,
}
