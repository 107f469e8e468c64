//! Steps: what a scenario does to the engine, in order.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::yaml::by_shape;
use super::{Argv, Env, Request, Shutdown, Time, syntax, template};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "syntax::Step", into = "syntax::Step")]
pub struct Step {
    pub name: String,
    /// The variants that it is limited to. Empty once the plan is narrowed to one variant.
    pub variants: Vec<String>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Send(Load),
    Exec(Probe),
    /// Stops and starts the engine, keeping `{{ state }}`.
    Restart,
    Wait(Time),
    Signal(Signal),
}

/// Requests that are sent concurrently. With `stop` there may be none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub requests: IndexMap<String, Request>,
    pub rounds: Option<Rounds>,
    /// Sends for this long, in place of `rounds`.
    pub duration: Option<Time>,
    /// Restarts the engine for each round.
    pub fresh: bool,
    pub timeout: Option<Time>,
    pub stop: Option<Shutdown>,
}

/// A program that runs in the engine's sandbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub argv: Argv,
    pub env: Env,
    pub rounds: Option<Rounds>,
    pub timeout: Option<Time>,
}

impl Step {
    /// What a scenario with no steps does: it starts the engine, and nothing more.
    pub fn just_start() -> Self {
        Self {
            name: String::new(),
            variants: Vec::new(),
            action: Action::Wait(Time(Default::default())),
        }
    }

    pub fn load(&self) -> Option<&Load> {
        if let Action::Send(load) = &self.action { Some(load) } else { None }
    }

    pub fn shutdown(&self) -> Option<&Shutdown> {
        self.load()?.stop.as_ref()
    }

    pub fn probe(&self) -> Option<&Probe> {
        if let Action::Exec(probe) = &self.action { Some(probe) } else { None }
    }

    pub fn requests(&self) -> impl Iterator<Item = (&String, &Request)> {
        self.load().into_iter().flat_map(|load| &load.requests)
    }

    pub fn request(&self, name: &str) -> Option<&Request> {
        self.load()?.requests.get(name)
    }

    pub fn rounds(&self) -> Option<Rounds> {
        self.load().and_then(|load| load.rounds).or(self.probe().and_then(|probe| probe.rounds))
    }

    pub fn duration(&self) -> Option<Time> {
        self.load()?.duration
    }

    /// Whether its rounds are trials.
    pub fn is_work(&self) -> bool {
        matches!(self.action, Action::Send(_) | Action::Exec(_))
    }

    /// Whether each of its rounds begins with a new engine.
    pub fn restarts(&self) -> bool {
        matches!(self.action, Action::Restart | Action::Send(Load { fresh: true, .. }))
            || self.shutdown().is_some_and(|shutdown| shutdown.during_start)
    }

    /// Whether it talks to the server, or acts on it.
    pub fn uses_engine(&self) -> bool {
        match &self.action {
            Action::Send(_) | Action::Restart | Action::Signal(_) => true,
            Action::Exec(probe) => template::names_in(&(&probe.argv, &probe.env)).contains("port"),
            Action::Wait(_) => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Rounds {
    Count(NonZeroU32),
    /// As many as `flaky` calls for.
    Auto(Auto),
}
by_shape!(Rounds, "a number of rounds, or `auto`", number: Rounds::Count, text: Rounds::Auto);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Auto {
    Auto,
}
