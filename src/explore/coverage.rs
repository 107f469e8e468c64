//! What a hunt looked at, so that finding nothing has a meaning.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Messages beyond this many are counted together.
const MAX_MESSAGES: usize = 40;

/// The field names are those of `--json`.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Coverage {
    pub cases: u64,
    /// Of those cases. Confirming and shrinking send more.
    pub requests: u64,
    pub engines: u64,
    pub routes: BTreeSet<String>,
    /// Cases by their kind.
    pub kinds: BTreeMap<String, u64>,
    /// By check.
    pub oracles: BTreeMap<String, Judged>,
    /// Requests that got a clear 4xx, by its message.
    pub refused: BTreeMap<String, u64>,
    /// Server errors that the lab lists as documented limits.
    pub documented: BTreeMap<String, u64>,
    /// Flags that an engine would not start with, each with how often.
    pub refused_flags: BTreeMap<String, u64>,
    /// Failures that did not come again on a new engine, or were not tried there, by symptom.
    pub unconfirmed: BTreeMap<String, u64>,
    /// Of the hunt itself, without fetching and building.
    pub seconds: f64,
    pub own_cpu_seconds: f64,
    /// None without a cgroup.
    pub engine_cpu_seconds: Option<f64>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Judged {
    pub passed: u64,
    pub failed: u64,
    /// It applied, and could not decide.
    pub undecided: u64,
}

impl Coverage {
    /// Adds what one case gave, or another host at the same time.
    pub fn add(&mut self, other: Self) {
        self.cases += other.cases;
        self.requests += other.requests;
        self.engines += other.engines;
        self.routes.extend(other.routes);
        self.seconds = self.seconds.max(other.seconds);
        self.own_cpu_seconds += other.own_cpu_seconds;
        let of_engines = self.engine_cpu_seconds.into_iter().chain(other.engine_cpu_seconds);
        self.engine_cpu_seconds = of_engines.reduce(|a, b| a + b);
        for (check, more) in other.oracles {
            let judged = self.oracles.entry(check).or_default();
            judged.passed += more.passed;
            judged.failed += more.failed;
            judged.undecided += more.undecided;
        }
        for (all, more) in [
            (&mut self.kinds, other.kinds),
            (&mut self.refused, other.refused),
            (&mut self.documented, other.documented),
            (&mut self.refused_flags, other.refused_flags),
            (&mut self.unconfirmed, other.unconfirmed),
        ] {
            more.iter().for_each(|(message, times)| (0..*times).for_each(|_| count(all, message)));
        }
    }
}

pub fn count(counts: &mut BTreeMap<String, u64>, message: &str) {
    let has_room = counts.len() < MAX_MESSAGES || counts.contains_key(message);
    *counts.entry(if has_room { message } else { "others" }.into()).or_default() += 1;
}
