//! A scenario file's own keys.

use std::num::NonZeroU32;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Argv, Check, Cpus, Env, Expect, FilePath, Lab, Model, Percent, Size, Source, Step, Time, Tools,
    is_default,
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
    pub steps: Vec<Step>,
    pub checks: IndexMap<String, Option<Check>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VariantFile {
    pub about: Option<String>,
    pub lab: Option<Structural<Named<Lab>>>,
    pub source: Option<Source>,
    pub model: Option<Structural<Named<Model>>>,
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Above this the engine is throttled. Needs cgroup v2.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_high: Option<Size>,
    /// Above this the engine is killed.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_max: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    pub swap_max: Option<Size>,
    /// 100% is one core.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_quota: Option<Percent>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Option<Cpus>,
    #[serde(skip_serializing_if = "is_default")]
    pub pids: Option<NonZeroU32>,
}

impl Limits {
    pub fn or(self, other: Self) -> Self {
        Self {
            memory_high: self.memory_high.or(other.memory_high),
            memory_max: self.memory_max.or(other.memory_max),
            swap_max: self.swap_max.or(other.swap_max),
            cpu_quota: self.cpu_quota.or(other.cpu_quota),
            cpus: self.cpus.or(other.cpus),
            pids: self.pids.or(other.pids),
        }
    }

    /// The limits that are set, by name, as they would be written.
    pub fn entries(&self) -> Vec<(String, String)> {
        let Ok(Value::Object(set)) = serde_json::to_value(self) else { return Vec::new() };
        set.into_iter()
            .map(|(name, value)| {
                (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            })
            .collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// Until the engine is ready. Default: 120s.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Option<Time>,
    /// For a whole request or probe. Default: 120s.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<Time>,
    /// For silence in a stream that has begun. Default: 60s.
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<Time>,
}

impl Timeouts {
    pub fn or(self, other: Self) -> Self {
        Self {
            start: self.start.or(other.start),
            request: self.request.or(other.request),
            stall: self.stall.or(other.stall),
        }
    }

    pub fn start(&self) -> Duration {
        self.start.map_or(Duration::from_secs(120), |time| time.0)
    }

    pub fn request(&self) -> Duration {
        self.request.map_or(Duration::from_secs(120), |time| time.0)
    }

    pub fn stall(&self) -> Duration {
        self.stall.map_or(Duration::from_secs(60), |time| time.0)
    }
}
