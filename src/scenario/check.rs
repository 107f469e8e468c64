//! Checks and expectations.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::yaml::by_shape;
use super::{FilePath, Size, Time, is_default};

pub const STARTS: &str = "starts";
pub const SURVIVES: &str = "survives";
pub const WITHIN_MEMORY: &str = "within-memory";
pub const RESPONSIVE: &str = "responsive";
pub const STATUS_OK: &str = "status-ok";
pub const STREAM_INTACT: &str = "stream-intact";
pub const SCHEMA_VALID: &str = "schema-valid";
pub const EXEC_OK: &str = "exec-ok";
pub const BUILT_IN: [&str; 8] =
    [STARTS, SURVIVES, WITHIN_MEMORY, RESPONSIVE, STATUS_OK, STREAM_INTACT, SCHEMA_VALID, EXEC_OK];

/// What a healthy engine does: one subject, and one or more predicates.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    /// The reply's text; a raw request's body.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<String>,
    /// The number of log lines that match this regex.
    #[serde(skip_serializing_if = "is_default")]
    pub log: Option<String>,
    /// The stdout of this step's probe.
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource: Option<Resource>,
    #[serde(skip_serializing_if = "is_default")]
    pub overlap: Option<Overlap>,
    /// Holds if one of these holds.
    #[serde(skip_serializing_if = "is_default")]
    pub any_of: Vec<Check>,

    /// Limits `log` or `resource` to a step.
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub part: Option<Part>,
    /// A JSONPath into the subject.
    #[serde(skip_serializing_if = "is_default")]
    pub json: Option<String>,
    /// A JSONPath into every event of a stream.
    #[serde(skip_serializing_if = "is_default")]
    pub each_event: Option<String>,
    /// Narrows text to this regex's first group.
    #[serde(skip_serializing_if = "is_default")]
    pub capture: Option<String>,
    /// Folds the rounds into one value.
    #[serde(skip_serializing_if = "is_default")]
    pub stat: Option<Stat>,

    #[serde(skip_serializing_if = "is_default")]
    pub exists: Option<bool>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "super::present")]
    pub equals: Option<Value>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "super::present")]
    pub not_equals: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub one_of: Option<Vec<Value>>,
    /// An unanchored regex.
    #[serde(skip_serializing_if = "is_default")]
    pub matches: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub not_matches: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub at_least: Option<Bound>,
    #[serde(skip_serializing_if = "is_default")]
    pub at_most: Option<Bound>,
    #[serde(
        rename = "type",
        skip_serializing_if = "is_default",
        deserialize_with = "super::present"
    )]
    pub json_type: Option<JsonType>,
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Option<Value>,
    /// A file to compare with, after masking times, addresses and ids.
    #[serde(skip_serializing_if = "is_default")]
    pub golden: Option<FilePath>,
    #[serde(skip_serializing_if = "is_default")]
    pub same_as: Option<SameAs>,
    /// The largest difference between numbers that still counts as the same.
    #[serde(skip_serializing_if = "is_default")]
    pub within: Option<f64>,
    /// With `same_as: solo`: any difference fails.
    #[serde(skip_serializing_if = "is_default")]
    pub exact: bool,
    /// With `same_as: solo`: how many nats a token may lie below the best one. Default: 1.
    #[serde(skip_serializing_if = "is_default")]
    pub margin: Option<f64>,

    /// A precondition: it decides which passing rounds count as trials.
    #[serde(skip_serializing_if = "is_default")]
    pub trigger: bool,
    /// Limits the check to these variants.
    #[serde(skip_serializing_if = "is_default")]
    pub variants: Vec<String>,
}

impl Check {
    /// The checks below `any_of`, or this one.
    pub fn leaves(&self) -> Vec<&Check> {
        if self.any_of.is_empty() {
            vec![self]
        } else {
            self.any_of.iter().flat_map(Check::leaves).collect()
        }
    }

    pub fn has_predicate(&self) -> bool {
        self.exists.is_some() || self.needs_value()
    }

    /// Whether it has a predicate that can't be decided without a value.
    pub fn needs_value(&self) -> bool {
        [&self.equals, &self.not_equals, &self.schema].iter().any(|value| value.is_some())
            || self.matches.is_some()
            || self.not_matches.is_some()
            || self.at_least.is_some()
            || self.at_most.is_some()
            || self.one_of.is_some()
            || self.json_type.is_some()
            || self.golden.is_some()
            || self.same_as.is_some()
    }

    pub fn margin(&self) -> f64 {
        self.margin.unwrap_or(1.0)
    }

    pub fn is_solo(&self) -> bool {
        self.same_as == Some(SameAs::Word(SameAsWord::Solo))
    }

    /// Whether a differing reply is re-scored rather than compared.
    pub fn forgives_drift(&self) -> bool {
        let whole_text = self.part.is_none() && self.json.is_none() && self.each_event.is_none();
        self.is_solo()
            && !self.exact
            && whole_text
            && self.capture.is_none()
            && self.within.is_none()
    }

    pub fn peer(&self) -> Option<&Peer> {
        if let Some(SameAs::Peer(peer)) = &self.same_as { Some(peer) } else { None }
    }

    /// The variants whose records this check reads.
    pub fn other_variants(&self) -> impl Iterator<Item = &str> {
        let bounds = [&self.at_least, &self.at_most].into_iter().filter_map(|bound| match bound {
            Some(Bound::Relative(relative)) => Some(relative.variant.as_str()),
            _ => None,
        });
        bounds.chain(self.peer().and_then(|peer| peer.variant.as_deref()))
    }

    pub fn unit(&self) -> Unit {
        match (self.resource, self.part) {
            (Some(Resource::MemoryPeak | Resource::MemoryGrowth), _) => Unit::Bytes,
            (Some(_), _) | (_, Some(Part::Ttft | Part::Duration)) => Unit::Seconds,
            _ => Unit::Plain,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Plain,
    Bytes,
    Seconds,
}

impl Unit {
    /// Reads `64M` as bytes, or `200ms` as seconds.
    pub fn parse(self, text: &str) -> Result<f64, String> {
        match (text.trim().parse::<f64>(), self) {
            (Ok(number), _) if number.is_finite() => Ok(number),
            (_, Self::Bytes) => text.parse().map(|Size(bytes)| bytes as f64),
            (_, Self::Seconds) => text.parse().map(|Time(time)| time.as_secs_f64()),
            (_, Self::Plain) => Err(format!("`{text}` is not a number; this subject has no unit")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Status,
    Body,
    Ttft,
    Duration,
    TokensPerSecond,
    Stdout,
    Stderr,
    ExitCode,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    MemoryPeak,
    CpuTime,
    StartTime,
    /// Anonymous memory, from the end of the first round to the end of the last.
    MemoryGrowth,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stat {
    Median,
    P95,
    Max,
    Min,
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JsonType {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

/// Holds when `first_token` was sent after `prefill`, and answered at least 10 ms before it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Overlap {
    pub prefill: String,
    pub first_token: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Bound {
    Number(f64),
    /// With a unit, such as `64M` or `200ms`.
    Quantity(String),
    Relative(Relative),
}
by_shape!(Bound, "a number, a quantity like 64M or 200ms, or {variant: V, times: X}",
    number: Bound::Number, text: Bound::Quantity, map: Bound::Relative);

/// A multiple of the same subject in another variant.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Relative {
    pub variant: String,
    /// Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum SameAs {
    Word(SameAsWord),
    Peer(Peer),
}
by_shape!(SameAs, "solo, rounds, {request: X}, {exec: X} or {variant: V}", text: SameAs::Word, map: SameAs::Peer);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SameAsWord {
    /// The same request, sent alone to an engine of its own.
    Solo,
    /// Every round alike.
    Rounds,
}

/// The same subject in another request, probe or variant.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Peer {
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub variant: Option<String>,
}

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
