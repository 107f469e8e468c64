//! A resolved scenario as records, bundles and `check --json` hold it.
//!
//! These field names are a released format. A field of `Plan` may be renamed, and one here may not.
//! A new field needs a default. Steps, checks and sources are stored as they are written, in
//! `syntax`.

use super::device::Profile;
use super::service::Service;
use std::collections::BTreeMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Argv, Check, Env, Expect, FilePath, Lab, Limits, Model, Plan, Scenario, Scoring, Setting,
    Source, Step, Timeouts, Tools, is_default,
};

#[derive(Deserialize, Serialize)]
pub struct StoredScenario {
    name: String,
    about: Option<String>,
    links: Vec<String>,
    tags: Vec<String>,
    files: Vec<PathBuf>,
    settings: Vec<Setting>,
    variants: Vec<Plan>,
}

#[derive(Deserialize, Serialize)]
pub struct StoredPlan {
    scenario: String,
    name: String,
    variant: String,
    about: Option<String>,
    cell: IndexMap<String, String>,
    vars: IndexMap<String, Value>,
    unset: Vec<String>,
    lab_name: Option<String>,
    lab: Lab,
    source: Option<Source>,
    patches: Vec<FilePath>,
    model_name: Option<String>,
    model: Option<Model>,
    args: Argv,
    env: Env,
    limits: Limits,
    timeouts: Timeouts,
    repeat: u32,
    flaky: Option<f64>,
    tools: Option<Tools>,
    setup: Vec<Argv>,
    steps: Vec<Step>,
    checks: IndexMap<String, Check>,
    expect: Expect,
    schemas: BTreeMap<String, Value>,
    goldens: BTreeMap<PathBuf, String>,
    folders: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    switched_off: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    fail_on: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stacks: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    scoring: Scoring,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    devices: IndexMap<String, Profile>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    models: IndexMap<String, Model>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    files: IndexMap<String, String>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    services: IndexMap<String, Service>,
}

/// Converts both ways, for as long as the two types have the same fields.
macro_rules! convert {
    ($live:ident, $stored:ident, $($field:ident),*) => {
        impl From<$live> for $stored {
            fn from($live { $($field),* }: $live) -> Self {
                Self { $($field),* }
            }
        }

        impl From<$stored> for $live {
            fn from($stored { $($field),* }: $stored) -> Self {
                Self { $($field),* }
            }
        }
    };
}

convert! { Scenario, StoredScenario, name, about, links, tags, files, settings, variants }
convert! {
    Plan, StoredPlan, scenario, name, variant, about, cell, vars, unset, lab_name, lab, source,
    patches, model_name, model, args, env, limits, timeouts, repeat, flaky, tools, setup, steps,
    checks, expect, schemas, goldens, folders, switched_off, fail_on, stacks,
    scoring, devices, models, files, services
}
