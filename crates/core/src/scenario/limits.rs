//! How much memory, CPU and time an engine gets.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cpus, Percent, Size, Time, is_default};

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
    /// For a late crash, between the last request and the engine's stop. Default: 600ms.
    #[serde(skip_serializing_if = "is_default")]
    pub settle: Option<Time>,
    /// In place of the defaults of `request` and `stall`, for a model that answers at once.
    #[serde(skip)]
    pub shorter_default: Option<Time>,
}

impl Timeouts {
    pub fn or(self, other: Self) -> Self {
        Self {
            start: self.start.or(other.start),
            request: self.request.or(other.request),
            stall: self.stall.or(other.stall),
            settle: self.settle.or(other.settle),
            shorter_default: None,
        }
    }

    pub fn start(&self) -> Duration {
        self.start.map_or(Duration::from_secs(120), |time| time.0)
    }

    pub fn request(&self) -> Duration {
        self.request.or(self.shorter_default).map_or(Duration::from_secs(120), |time| time.0)
    }

    pub fn settle(&self) -> Duration {
        self.settle.map_or(Duration::from_millis(600), |time| time.0)
    }

    pub fn stall(&self) -> Duration {
        self.stall.or(self.shorter_default).map_or(Duration::from_secs(60), |time| time.0)
    }
}
