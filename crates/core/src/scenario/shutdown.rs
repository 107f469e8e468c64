//! `stop`: a signal at a chosen moment, and how the engine must end after it.

use std::str::FromStr;
use std::time::Duration;

use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::yaml::by_shape;
use super::{After, Time, is_default};

/// How long an engine may take to end, unless the step says otherwise.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(5);

/// Signals the engine. The built-in check `stops` judges how it ends.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    /// Default: SIGTERM.
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<String>,
    /// When, from the start of the round. Default: at once.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<After>,
    /// Starts the engine anew, and signals it before it is ready.
    #[serde(skip_serializing_if = "is_default")]
    pub during_start: bool,
    /// The exit statuses, or signals, that it may end with. Default: 0, or that signal.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<ExitStatuses>,
    /// Default: 5s.
    #[serde(skip_serializing_if = "is_default")]
    pub within: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ExitStatuses {
    Code(u8),
    Signal(String),
    Any(Vec<ExitStatuses>),
}
by_shape!(ExitStatuses, "a status, a signal, or a list like [0, SIGTERM]",
    number: ExitStatuses::Code, text: ExitStatuses::Signal, list: ExitStatuses::Any);

/// With or without `SIG`, in any case.
pub fn parse_signal(name: &str) -> Option<Signal> {
    Signal::from_str(&format!("SIG{}", name.to_uppercase().trim_start_matches("SIG"))).ok()
}

impl ExitStatuses {
    /// As a shell gives them. None if a signal is unknown.
    pub fn codes(&self) -> Option<Vec<i32>> {
        match self {
            Self::Code(code) => Some(vec![i32::from(*code)]),
            Self::Signal(name) => Some(vec![128 + parse_signal(name)? as i32]),
            Self::Any(all) => {
                Some(all.iter().map(Self::codes).collect::<Option<Vec<_>>>()?.concat())
            }
        }
    }
}

impl Shutdown {
    pub fn signal(&self) -> Signal {
        self.signal.as_deref().and_then(parse_signal).unwrap_or(Signal::SIGTERM)
    }

    pub fn wanted_codes(&self) -> Vec<i32> {
        let written = self.status.as_ref().and_then(ExitStatuses::codes);
        written.unwrap_or_else(|| vec![0, 128 + self.signal() as i32])
    }

    pub fn grace(&self) -> Duration {
        self.within.map_or(DEFAULT_GRACE, |time| time.0)
    }

    pub fn delay(&self) -> Duration {
        if let Some(After::Delay(time)) = self.after { time.0 } else { Duration::ZERO }
    }
}
