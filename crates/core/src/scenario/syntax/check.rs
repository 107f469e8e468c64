//! A check as it is written.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::scenario::check::{
    self as typed, Bound, Filter, JsonType, Numerics, Overlap, Peer, Predicate, ProbePart,
    Reference, ReplyPart, Resource, Stat, Subject,
};
use crate::scenario::yaml::by_shape;
use crate::scenario::{FilePath, is_default};

/// What a healthy engine does: one subject, and one or more predicates.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    /// The reply's text; a raw request's body. "*" is every request.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<String>,
    /// The number of log lines that match this regex.
    #[serde(skip_serializing_if = "is_default")]
    pub log: Option<String>,
    /// The stdout of this step's probe.
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<String>,
    /// All that this service wrote.
    #[serde(skip_serializing_if = "is_default")]
    pub service: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource: Option<Resource>,
    #[serde(skip_serializing_if = "is_default")]
    pub overlap: Option<Overlap>,
    #[serde(skip_serializing_if = "is_default")]
    pub numerics: Option<Numerics>,
    /// Holds if one of these holds.
    #[serde(skip_serializing_if = "is_default")]
    pub any_of: Vec<Check>,

    /// Limits `log` or `resource` to a step.
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub part: Option<Part>,
    /// A header of the response.
    #[serde(skip_serializing_if = "is_default")]
    pub header: Option<String>,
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
    /// With `same_as`: the smallest cosine at which vectors still count as the same.
    #[serde(skip_serializing_if = "is_default")]
    pub cosine: Option<f64>,
    /// With `same_as: solo`: any difference fails.
    #[serde(skip_serializing_if = "is_default")]
    pub exact: bool,
    /// How many nats a token may lie below the best one. Default: 1 with `same_as: solo`; with
    /// `same_as: {variant: V}`, any difference fails.
    #[serde(skip_serializing_if = "is_default")]
    pub margin: Option<f64>,

    /// A precondition: it decides which passing rounds count as trials.
    #[serde(skip_serializing_if = "is_default")]
    pub trigger: bool,
    /// Limits the check to these variants.
    #[serde(skip_serializing_if = "is_default")]
    pub variants: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// What was generated, in every choice.
    Text,
    Status,
    Body,
    Ttft,
    Duration,
    TokensPerSecond,
    Stdout,
    Stderr,
    ExitCode,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum SameAs {
    Word(SameAsWord),
    Peer(Peer),
}
by_shape!(SameAs, "solo, rounds, {request: X}, {exec: X} or {variant: V}",
    text: SameAs::Word, map: SameAs::Peer);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SameAsWord {
    /// The same request, sent alone to an engine of its own.
    Solo,
    /// Every round alike.
    Rounds,
}

impl Check {
    /// In the order that they are tried.
    pub fn predicates(&self) -> Vec<Predicate> {
        let reference = self.same_as.as_ref().map(|same_as| match same_as {
            SameAs::Word(SameAsWord::Solo) => {
                Reference::Solo { exact: self.exact, margin: self.margin }
            }
            SameAs::Word(SameAsWord::Rounds) => Reference::Rounds,
            SameAs::Peer(peer) => Reference::Peer { peer: peer.clone(), margin: self.margin },
        });
        let written = [
            self.exists.map(Predicate::Exists),
            self.equals.clone().map(Predicate::Equals),
            self.not_equals.clone().map(Predicate::NotEquals),
            self.one_of.clone().map(Predicate::OneOf),
            self.matches.clone().map(Predicate::Matches),
            self.not_matches.clone().map(Predicate::NotMatches),
            self.at_least.clone().map(Predicate::AtLeast),
            self.at_most.clone().map(Predicate::AtMost),
            self.json_type.map(Predicate::Type),
            self.schema.clone().map(Predicate::Schema),
            self.golden.clone().map(Predicate::Golden),
            reference.map(Predicate::SameAs),
        ];
        written.into_iter().flatten().collect()
    }
}

const REPLY_PARTS: [(Option<Part>, ReplyPart); 7] = [
    (Some(Part::Text), ReplyPart::Text),
    (None, ReplyPart::Default),
    (Some(Part::Status), ReplyPart::Status),
    (Some(Part::Body), ReplyPart::Body),
    (Some(Part::Ttft), ReplyPart::Ttft),
    (Some(Part::Duration), ReplyPart::Duration),
    (Some(Part::TokensPerSecond), ReplyPart::TokensPerSecond),
];
const PROBE_PARTS: [(Option<Part>, ProbePart); 5] = [
    (None, ProbePart::Stdout),
    (Some(Part::Stdout), ProbePart::Stdout),
    (Some(Part::Stderr), ProbePart::Stderr),
    (Some(Part::ExitCode), ProbePart::ExitCode),
    (Some(Part::Duration), ProbePart::Duration),
];

fn typed_part<T: Copy>(
    parts: &[(Option<Part>, T)],
    written: Option<Part>,
) -> Result<T, &'static str> {
    let found = parts.iter().find(|(part, _)| *part == written);
    found.map(|(_, typed)| *typed).ok_or("the subject has no such part; leave `part` out")
}

fn written_part<T: PartialEq>(parts: &[(Option<Part>, T)], typed: T) -> Option<Part> {
    parts.iter().find(|(_, part)| *part == typed)?.0
}

impl TryFrom<Check> for typed::Check {
    type Error = &'static str;

    fn try_from(check: Check) -> Result<Self, Self::Error> {
        let predicates = check.predicates();
        let subject = if let Some(request) = check.request {
            Subject::Reply { request, part: typed_part(&REPLY_PARTS, check.part)? }
        } else if let Some(step) = check.exec {
            Subject::Probe { step, part: typed_part(&PROBE_PARTS, check.part)? }
        } else if let Some(pattern) = check.log {
            Subject::Log { pattern, step: check.step }
        } else if let Some(resource) = check.resource {
            Subject::Resource { resource, step: check.step }
        } else if let Some(name) = check.service {
            Subject::Service(name)
        } else if let Some(overlap) = check.overlap {
            Subject::Overlap(overlap)
        } else if let Some(numerics) = check.numerics {
            Subject::Numerics(numerics)
        } else if !check.any_of.is_empty() {
            Subject::AnyOf(check.any_of.into_iter().map(Self::try_from).collect::<Result<_, _>>()?)
        } else {
            return Err("the check has no subject; add one, such as `request` or `log`");
        };
        let filters = [
            check.header.map(Filter::Header),
            check.json.map(Filter::Json),
            check.each_event.map(Filter::EachEvent),
            check.capture.map(Filter::Capture),
            check.stat.map(Filter::Stat),
        ];
        Ok(Self {
            subject,
            filters: filters.into_iter().flatten().collect(),
            predicates,
            within: check.within,
            cosine: check.cosine,
            trigger: check.trigger,
            variants: check.variants,
        })
    }
}

impl From<typed::Check> for Check {
    fn from(typed: typed::Check) -> Self {
        let typed::Check { subject, filters, predicates, within, cosine, trigger, variants } =
            typed;
        let blank = Self { within, cosine, trigger, variants, ..Self::default() };
        let mut check = match subject {
            Subject::Reply { request, part } => {
                Self { request: Some(request), part: written_part(&REPLY_PARTS, part), ..blank }
            }
            Subject::Probe { step, part } => {
                Self { exec: Some(step), part: written_part(&PROBE_PARTS, part), ..blank }
            }
            Subject::Log { pattern, step } => Self { log: Some(pattern), step, ..blank },
            Subject::Resource { resource, step } => {
                Self { resource: Some(resource), step, ..blank }
            }
            Subject::Service(name) => Self { service: Some(name), ..blank },
            Subject::Overlap(overlap) => Self { overlap: Some(overlap), ..blank },
            Subject::Numerics(numerics) => Self { numerics: Some(numerics), ..blank },
            Subject::AnyOf(checks) => {
                Self { any_of: checks.into_iter().map(Self::from).collect(), ..blank }
            }
        };
        for filter in filters {
            match filter {
                Filter::Header(name) => check.header = Some(name),
                Filter::Json(path) => check.json = Some(path),
                Filter::EachEvent(path) => check.each_event = Some(path),
                Filter::Capture(pattern) => check.capture = Some(pattern),
                Filter::Stat(stat) => check.stat = Some(stat),
            }
        }
        for predicate in predicates {
            match predicate {
                Predicate::Exists(exists) => check.exists = Some(exists),
                Predicate::Equals(value) => check.equals = Some(value),
                Predicate::NotEquals(value) => check.not_equals = Some(value),
                Predicate::OneOf(values) => check.one_of = Some(values),
                Predicate::Matches(pattern) => check.matches = Some(pattern),
                Predicate::NotMatches(pattern) => check.not_matches = Some(pattern),
                Predicate::AtLeast(bound) => check.at_least = Some(bound),
                Predicate::AtMost(bound) => check.at_most = Some(bound),
                Predicate::Type(kind) => check.json_type = Some(kind),
                Predicate::Schema(schema) => check.schema = Some(schema),
                Predicate::Golden(file) => check.golden = Some(file),
                Predicate::SameAs(Reference::Solo { exact, margin }) => {
                    check.same_as = Some(SameAs::Word(SameAsWord::Solo));
                    check.exact = exact;
                    check.margin = margin;
                }
                Predicate::SameAs(Reference::Rounds) => {
                    check.same_as = Some(SameAs::Word(SameAsWord::Rounds))
                }
                Predicate::SameAs(Reference::Peer { peer, margin }) => {
                    check.same_as = Some(SameAs::Peer(peer));
                    check.margin = margin;
                }
            }
        }
        check
    }
}
