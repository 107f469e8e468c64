//! Checks: a subject gives values, filters narrow them, and predicates must hold for each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::yaml::by_shape;
use super::{FilePath, Size, Time, is_default, syntax};

/// As a check's `request`, it stands for each one.
pub const EVERY_REQUEST: &str = "*";
/// How many nats a token may lie below the best one, unless the check says otherwise.
const DEFAULT_MARGIN: f64 = 1.0;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "syntax::Check", into = "syntax::Check")]
pub struct Check {
    pub subject: Subject,
    pub filters: Vec<Filter>,
    pub predicates: Vec<Predicate>,
    /// The largest difference between numbers that still counts as the same.
    pub within: Option<f64>,
    /// The smallest cosine at which vectors still count as the same.
    pub cosine: Option<f64>,
    /// A trigger never fails. It decides which passing rounds count as trials.
    pub trigger: bool,
    /// The variants that it is limited to. Empty once the plan is narrowed to one variant.
    pub variants: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Reply {
        request: String,
        part: ReplyPart,
    },
    Probe {
        step: String,
        part: ProbePart,
    },
    /// The number of lines that match.
    Log {
        pattern: String,
        step: Option<String>,
    },
    Resource {
        resource: Resource,
        step: Option<String>,
    },
    /// All that a service wrote.
    Service(String),
    Overlap(Overlap),
    /// The likelihoods of forced tokens, against another variant's.
    Numerics(Numerics),
    AnyOf(Vec<Check>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplyPart {
    /// The generated text, or the body of a raw request's reply.
    Default,
    /// The generated text, of a raw request too.
    Text,
    Status,
    Body,
    Ttft,
    Duration,
    TokensPerSecond,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbePart {
    Stdout,
    Stderr,
    ExitCode,
    Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    /// A header of the response, in place of its body.
    Header(String),
    /// A JSONPath into the subject.
    Json(String),
    /// A JSONPath into every event of a stream.
    EachEvent(String),
    /// A regex, whose first group is kept.
    Capture(String),
    /// Folds the values of all rounds into one.
    Stat(Stat),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Predicate {
    Exists(bool),
    Equals(Value),
    NotEquals(Value),
    OneOf(Vec<Value>),
    Matches(String),
    NotMatches(String),
    AtLeast(Bound),
    AtMost(Bound),
    Type(JsonType),
    Schema(Value),
    Golden(FilePath),
    SameAs(Reference),
}

/// What `same_as` compares with.
#[derive(Clone, Debug, PartialEq)]
pub enum Reference {
    /// The same request, sent alone to an engine of its own.
    Solo { exact: bool, margin: Option<f64> },
    /// The first round.
    Rounds,
    /// With a margin, replies may part where either word was about as likely.
    Peer { peer: Peer, margin: Option<f64> },
}

impl Predicate {
    /// The variant whose record it reads, if that is another one.
    pub fn other_variant(&self) -> Option<&str> {
        match self {
            Self::AtLeast(Bound::Relative(relative)) | Self::AtMost(Bound::Relative(relative)) => {
                relative.variant.as_deref()
            }
            Self::SameAs(Reference::Peer { peer, .. }) => peer.variant.as_deref(),
            _ => None,
        }
    }
}

impl Check {
    /// The checks below `any_of`, or this one.
    pub fn leaves(&self) -> Vec<&Check> {
        match &self.subject {
            Subject::AnyOf(checks) => checks.iter().flat_map(Check::leaves).collect(),
            _ => vec![self],
        }
    }

    /// The request whose reply it looks at.
    pub fn request(&self) -> Option<&str> {
        if let Subject::Reply { request, .. } = &self.subject { Some(request) } else { None }
    }

    pub fn looks_at_reply(&self, name: &str) -> bool {
        self.request().is_some_and(|own| own == name || own == EVERY_REQUEST)
    }

    pub fn header(&self) -> Option<&str> {
        self.filters
            .iter()
            .find_map(|it| if let Filter::Header(name) = it { Some(&**name) } else { None })
    }

    /// What its bounds are multiples of.
    pub fn relatives(&self) -> impl Iterator<Item = &Relative> {
        self.predicates.iter().filter_map(|predicate| match predicate {
            Predicate::AtLeast(Bound::Relative(it)) | Predicate::AtMost(Bound::Relative(it)) => {
                Some(it)
            }
            _ => None,
        })
    }

    /// Whatever it is compared with, by `same_as` or by a bound.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.relatives().map(Relative::peer).chain(self.peer().cloned())
    }

    /// The step that it names.
    pub fn step(&self) -> Option<&str> {
        match &self.subject {
            Subject::Probe { step, .. } => Some(step),
            Subject::Log { step, .. } | Subject::Resource { step, .. } => step.as_deref(),
            _ => None,
        }
    }

    pub fn log_pattern(&self) -> Option<&str> {
        if let Subject::Log { pattern, .. } = &self.subject { Some(pattern) } else { None }
    }

    /// The regexes that are searched for in its subject.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        let of_predicates = self.predicates.iter().filter_map(|predicate| match predicate {
            Predicate::Matches(pattern) | Predicate::NotMatches(pattern) => Some(&**pattern),
            _ => None,
        });
        of_predicates.chain(self.log_pattern())
    }

    pub fn stat(&self) -> Option<Stat> {
        self.filters
            .iter()
            .find_map(|filter| if let Filter::Stat(stat) = filter { Some(*stat) } else { None })
    }

    pub fn golden(&self) -> Option<&FilePath> {
        self.predicates
            .iter()
            .find_map(|it| if let Predicate::Golden(file) = it { Some(file) } else { None })
    }

    pub fn same_as(&self) -> Option<&Reference> {
        self.predicates
            .iter()
            .find_map(|it| if let Predicate::SameAs(other) = it { Some(other) } else { None })
    }

    pub fn peer(&self) -> Option<&Peer> {
        if let Some(Reference::Peer { peer, .. }) = self.same_as() { Some(peer) } else { None }
    }

    pub fn is_solo(&self) -> bool {
        matches!(self.same_as(), Some(Reference::Solo { .. }))
    }

    pub fn margin(&self) -> f64 {
        match self.same_as() {
            Some(Reference::Solo { margin: Some(margin), .. }) => *margin,
            _ => DEFAULT_MARGIN,
        }
    }

    /// Whether a reply that differs from its solo twin is re-scored, and not failed outright.
    pub fn forgives_drift(&self) -> bool {
        matches!(self.same_as(), Some(Reference::Solo { exact: false, .. }))
            && matches!(
                self.subject,
                Subject::Reply { part: ReplyPart::Default | ReplyPart::Text, .. }
            )
            && self.filters.is_empty()
            && self.within.is_none()
    }

    /// How far a reply may drift from another variant's.
    pub fn peer_margin(&self) -> Option<f64> {
        if let Some(Reference::Peer { margin, .. }) = self.same_as() { *margin } else { None }
    }

    pub fn numerics(&self) -> Option<&Numerics> {
        if let Subject::Numerics(numerics) = &self.subject { Some(numerics) } else { None }
    }

    /// The variants whose records this check reads.
    pub fn other_variants(&self) -> impl Iterator<Item = &str> {
        let of_subject = self.numerics().map(|numerics| &*numerics.variant);
        self.predicates.iter().filter_map(Predicate::other_variant).chain(of_subject)
    }

    pub fn unit(&self) -> Unit {
        match self.subject {
            Subject::Resource {
                resource: Resource::MemoryPeak | Resource::MemoryGrowth | Resource::DeviceMemory,
                ..
            } => Unit::Bytes,
            Subject::Resource { .. }
            | Subject::Reply { part: ReplyPart::Ttft | ReplyPart::Duration, .. }
            | Subject::Probe { part: ProbePart::Duration, .. } => Unit::Seconds,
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
pub enum Resource {
    MemoryPeak,
    CpuTime,
    StartTime,
    /// Anonymous memory, from the end of the first round to the end of the last.
    MemoryGrowth,
    /// The most that was in use on the devices that the run holds.
    DeviceMemory,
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

impl Stat {
    /// `p95` is the nearest rank, so it is always a value that was measured.
    pub fn fold(self, values: &mut [f64]) -> Option<f64> {
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(match self {
            Self::Min => values[0],
            Self::Max => values[last],
            Self::Median => values[last / 2].midpoint(values[last.div_ceil(2)]),
            Self::P95 => values[(values.len() * 95).div_ceil(100) - 1],
            Self::Mean => values.iter().sum::<f64>() / values.len() as f64,
        })
    }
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

/// Holds when the same tokens are as likely here as in another variant, but for rounding.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Numerics {
    pub variant: String,
    /// How many times the noise floor they may differ by. Default: 3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Bound {
    Number(f64),
    /// With a unit, such as `64M` or `200ms`.
    Quantity(String),
    Relative(Relative),
}
by_shape!(Bound, "a number, a quantity like 64M or 200ms, {variant: V, times: X} or {request: R, times: X}",
    number: Bound::Number, text: Bound::Quantity, map: Bound::Relative);

/// A multiple of the same subject in another variant, request or probe.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Relative {
    #[serde(default, skip_serializing_if = "is_default")]
    pub variant: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: Option<String>,
    /// Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Option<f64>,
}

impl Relative {
    pub fn peer(&self) -> Peer {
        let Self { variant, request, exec, .. } = self.clone();
        Peer { request, exec, variant, json: None }
    }
}

impl std::fmt::Display for Peer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let names = [&self.request, &self.exec, &self.variant].into_iter().flatten();
        out.write_str(&names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" in "))
    }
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
    /// Where the value lies there, if not at the check's own `json`.
    #[serde(skip_serializing_if = "is_default")]
    pub json: Option<String>,
}
