//! A scenario file's own keys.

use crate::scenario::service::Service;
use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Source;
use crate::scenario::{
    Argv, Check, Env, Expect, FilePath, Lab, Limits, Model, Step, Timeouts, Tools,
};

/// A reprolab scenario: what to build, how to confine it, what to send, and what must hold.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScenarioFile {
    /// Of the scenario language: 1.
    pub version: Option<u32>,
    /// Default: the folder's or the file's name.
    pub name: Option<String>,
    /// One line for reports.
    pub about: Option<String>,
    pub links: Vec<String>,
    pub tags: Vec<String>,
    /// Another scenario file, whose keys this one inherits.
    pub extends: Option<Structural<String>>,
    /// A name in labs/, a path, or a lab written in place.
    pub lab: Option<Structural<Named<Lab>>>,
    /// Default: the lab's.
    pub source: Option<Source>,
    /// Unified diffs or fix folders, in order.
    pub patches: Vec<FilePath>,
    /// A name in labs/models/, a path to a model's YAML file, or a model written in place.
    pub model: Option<Structural<Named<Model>>>,
    /// Drafts, adapters and projectors, each written like `model`, as `{{ models.NAME }}`.
    pub models: Structural<IndexMap<String, Named<Model>>>,
    /// By name: text to write in `{{ state }}` before `setup`, with its templates filled.
    pub files: IndexMap<String, String>,
    /// Programs that run beside the engine.
    pub services: IndexMap<String, Service>,
    /// Appended to the lab's serve command.
    pub args: Argv,
    pub env: Env,
    pub limits: Limits,
    pub timeouts: Timeouts,
    /// Runs each variant this many times, each with new state.
    pub repeat: Option<NonZeroU32>,
    /// The bug shows in about this share of trials.
    pub flaky: Option<f64>,
    /// Programs for probes, installed in `{{ probe_tools }}`.
    pub tools: Option<Structural<Tools>>,
    /// Commands to run before the steps. A failure is an error.
    pub setup: Vec<Argv>,
    /// Values for `{{ name }}`. One that is null must be given with `--set`.
    pub vars: Structural<IndexMap<String, Value>>,
    /// Multiplies every variant over these variables.
    pub matrix: Structural<IndexMap<String, Vec<Value>>>,
    /// Default: one, named `default`, that expects to pass.
    pub variants: Structural<IndexMap<String, Option<VariantFile>>>,
    #[schemars(with = "Vec<super::Step>")]
    pub steps: Vec<Step>,
    #[schemars(with = "IndexMap<String, Option<super::Check>>")]
    pub checks: IndexMap<String, Option<Check>>,
    /// Remarks that count as failed checks, such as `garbage-text`.
    pub fail_on: Vec<String>,
    /// Set it to false to preload nothing, and so get no stacks.
    pub stacks: Option<bool>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VariantFile {
    pub about: Option<String>,
    pub lab: Option<Structural<Named<Lab>>>,
    pub source: Option<Source>,
    pub model: Option<Structural<Named<Model>>>,
    pub models: Structural<IndexMap<String, Named<Model>>>,
    /// Appended to the scenario's.
    pub patches: Vec<FilePath>,
    /// Appended to the scenario's.
    pub args: Argv,
    pub env: Env,
    pub limits: Limits,
    pub vars: Structural<IndexMap<String, Value>>,
    pub matrix: Structural<IndexMap<String, Vec<Value>>>,
    pub expect: Expect,
}

/// A key that is taken off the tree before typing. It stands here for suggestions and the schema.
#[derive(Debug)]
pub struct Structural<T>(std::marker::PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Structural<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        T::schema_name()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        generator.subschema_for::<T>()
    }
}

impl<T> Default for Structural<T> {
    fn default() -> Self {
        Self(std::marker::PhantomData)
    }
}

impl<'de, T> Deserialize<'de> for Structural<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde::de::IgnoredAny::deserialize(deserializer).map(|_| Self::default())
    }
}

/// In the schema: a name, or the thing itself.
#[derive(Debug)]
pub struct Named<T>(std::marker::PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Named<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("Named{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
    }
}
