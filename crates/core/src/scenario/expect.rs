//! What a variant is expected to do: pass, or fail certain checks.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use super::yaml::by_shape;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Expect {
    Pass(Pass),
    Failure(ExpectedFailure),
}
by_shape!(Expect, "`pass`, or {fails: [CHECK]}", text: Expect::Pass, map: Expect::Failure);

impl Default for Expect {
    fn default() -> Self {
        Self::Pass(Pass::Pass)
    }
}

impl Expect {
    pub fn failure(&self) -> Option<&ExpectedFailure> {
        if let Self::Failure(failure) = self { Some(failure) } else { None }
    }
}

impl std::fmt::Display for Expect {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Some(failure) = self.failure() else { return out.write_str("pass") };
        let list = |checks: &Failing, joint| {
            let one = |(name, regex): (&str, Option<&str>)| {
                regex.filter(|r| !r.is_empty()).map_or(name.to_owned(), |r| format!("{name} /{r}/"))
            };
            checks.entries().into_iter().map(one).collect::<Vec<_>>().join(joint)
        };
        let parts = [list(&failure.fails, " and "), list(&failure.fails_any, " or ")];
        write!(
            out,
            "fails {}",
            parts.into_iter().filter(|p| !p.is_empty()).collect::<Vec<_>>().join(", and ")
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    Pass,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExpectedFailure {
    /// All of these must fail in some trial.
    #[serde(skip_serializing_if = "is_default")]
    pub fails: Failing,
    /// One of these must.
    #[serde(skip_serializing_if = "is_default")]
    pub fails_any: Failing,
    #[serde(skip_serializing_if = "is_default")]
    pub may_fail: Vec<String>,
}

impl ExpectedFailure {
    pub fn has_symptom(&self, check: &str) -> bool {
        self.symptoms().iter().any(|(name, _)| *name == check)
    }

    /// The checks of `fails` and `fails_any`, each with the regex for its evidence.
    pub fn symptoms(&self) -> Vec<(&str, Option<&str>)> {
        [self.fails.entries(), self.fails_any.entries()].concat()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Failing {
    Names(Vec<String>),
    /// From a check to a regex that its evidence must match.
    Patterns(IndexMap<String, Option<String>>),
}
by_shape!(Failing, "a list of checks like [survives], or a map like {survives: SIGSEGV}",
    list: Failing::Names, map: Failing::Patterns);

impl Default for Failing {
    fn default() -> Self {
        Self::Names(Vec::new())
    }
}

impl Failing {
    pub fn entries(&self) -> Vec<(&str, Option<&str>)> {
        match self {
            Self::Names(names) => names.iter().map(|name| (name.as_str(), None)).collect(),
            Self::Patterns(map) => {
                map.iter().map(|(name, regex)| (name.as_str(), regex.as_deref())).collect()
            }
        }
    }
}
