//! Labs: how an engine is obtained and started.

use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::device::Pattern;
use super::hunt::{Backend, Hunting};
use super::yaml::by_shape;
use super::{Check, Timeouts, is_default, syntax};
use crate::dialect::{Api, HEALTH_PATH};

pub type Argv = Vec<String>;
pub type Env = IndexMap<String, String>;

/// How to build and start an engine.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lab {
    #[serde(default, skip_serializing_if = "is_default")]
    pub about: Option<String>,
    /// The dialect that the server speaks.
    pub api: Api,
    /// Whose issue template a bundle follows. Default: by `api`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Option<String>,
    /// The command that starts the server.
    pub serve: Argv,
    /// With one of these flags or variables, `serve` is given no model, as a router needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_model_with: Vec<String>,
    /// The path that gives 200 once the server is ready. Default: /health.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ready: Option<String>,
    /// Commands that run once the server answers, and before it counts as ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_start: Vec<Argv>,
    /// By name: what is written in `{{ state }}` before the server starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: IndexMap<String, String>,
    /// Whether the engine is known to end an OpenAI stream without `[DONE]`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omits_done: bool,
    /// Keys of a request that the engine is documented to ignore. No reply is checked against them.
    /// Dots lead to an inner key, and `/PATH KEY` is for one route.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored_keys: Vec<String>,
    /// Values of a JSON Schema's `format` that the engine is documented not to enforce.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored_formats: Vec<String>,
    /// Whether the engine constrains every tool call to its schema, `strict` or not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constrains_tool_calls: bool,
    /// Whether an argument of a tool that may be a string can be any text, whatever its schema says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub frees_string_arguments: bool,
    /// With one of these values among its arguments, the engine gives logits in place of logprobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub logits_with: Vec<String>,
    /// A regex that captures, in a line of the log, one of the arguments of the worker that wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub worker_tag: Option<Pattern>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<syntax::Source>,
    /// The build string for a `conda` source that has none, such as `cpu*`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conda_build: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Option<Tools>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub build: Option<Build>,
    /// The image that Docker builds and runs in. Default: the base image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<Image>,
    /// With an `image` source: a command that prints the folder that patches are laid over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patch_root: Option<Argv>,
    /// The runtimes that this lab works in. Default: both.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtimes: Vec<RuntimeKind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Env,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeouts: Timeouts,
    /// Kinds of device without which the variant is skipped: gaudi, intel-gpu, intel-npu,
    /// nvidia-gpu, amd-gpu, vulkan, or a profile of your own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<String>,
    /// The CPUs that a batch job asks for, where the scenario limits none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wants_cpus: Option<u32>,
    /// A command that prints the engine's build and commit, for issue drafts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub print_version: Option<Argv>,
    /// Files and folders in `{{ state }}` that the record keeps when the engine fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_on_failure: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hunt: Hunting,
    /// A program that starts a search's engines by forking, as `vllm/fork_server.py` does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fork_server: Argv,
    /// A program that completes the recipes of generated models, as `models/tiny/learn.py` does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub learner: Argv,
    #[serde(default, skip_serializing_if = "is_default")]
    pub backend: Backend,
    /// Arguments that change only how the engine rounds. They measure the noise floor of `numerics`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rounding_control: Argv,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compare: Comparing,
    /// The variables of a release build. `compare` sets them when it times a source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release_vars: Env,
    /// Known fatal log lines, and a trigger that proves that the device was used.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    #[schemars(with = "IndexMap<String, Option<syntax::Check>>")]
    pub checks: IndexMap<String, Check>,
}

impl Lab {
    pub fn ready_path(&self) -> &str {
        self.ready.as_deref().unwrap_or(HEALTH_PATH)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RuntimeKind {
    Docker,
    Process,
}

impl fmt::Display for RuntimeKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// Programs and libraries that are installed once, on the host, into the cache.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    /// conda-forge packages; the environment is `{{ tools }}`.
    #[serde(skip_serializing_if = "is_default")]
    pub conda: Vec<String>,
    /// pip packages, installed in `{{ tools }}/pip`.
    #[serde(skip_serializing_if = "is_default")]
    pub pip: Vec<String>,
    /// Files and folders of the patched source that `run` reads.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub run: Vec<Argv>,
}

/// Commands that turn `{{ source }}` into an engine in `{{ prefix }}`, by way of `{{ build }}`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Build {
    /// Folders to put before `PATH`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Env,
    pub run: Vec<Argv>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Image {
    Named(String),
    Derived(DerivedImage),
}
by_shape!(Image, "an image's name, or {from: …, run: […]}",
    text: Image::Named, map: Image::Derived);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DerivedImage {
    /// Default: the base image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<String>,
    /// Shell lines, each a Dockerfile `RUN`.
    #[serde(default)]
    pub run: Vec<String>,
}

/// What `reprolab compare` measures with, when it is given no model.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Comparing {
    /// For speed and memory.
    pub model: Option<String>,
    /// Unquantised weights show far smaller faults.
    pub numerics_model: Option<String>,
    /// They suit those models.
    pub args: Argv,
    /// They make the engine compute on one thread, so that both sides can be timed on one core.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub one_thread: Argv,
    /// The same for the libraries that it uses.
    #[serde(skip_serializing_if = "Env::is_empty")]
    pub one_thread_env: Env,
}
