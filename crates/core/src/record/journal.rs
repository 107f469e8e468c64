//! The entries of a variant's journal. Times are microseconds since the variant began.

use super::trace::Trace;
use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::{Host, Stack};
use crate::dialect::forcing::Distribution;
use crate::scenario::{Argv, Env, RuntimeKind, Values};

pub type Micros = u64;

pub fn seconds(micros: Micros) -> f64 {
    micros as f64 / 1e6
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Placed(Box<Placement>),
    Built(Box<BuiltEngine>),
    Model(ModelFacts),
    /// One of the scenario's `models`.
    OtherModel(String, ModelFacts),
    Scope(Scope),
    Start(Start),
    Death(Death),
    ProcessEnd(ProcessEnd),
    Unhealthy(Unhealthy),
    Hang(Hang),
    Stop(Stop),
    OomKill(OomKill),
    Request(Exchange),
    Exec(Exec),
    LeftOut(LeftOut),
    /// Written when the round ends, after its requests.
    Round(Round),
    Rescore(Rescore),
    Distributions(Distributions),
    Trace(Box<Trace>),
    Timed(Timed),
    /// Why a comparison's timing had to end.
    NotTimed(String),
    /// What the lab's `print_version` printed.
    Version(String),
    Kept(KeptFile),
    /// Why a reference phase gave less than was asked of it.
    ReferenceFailed(String),
    Skipped(String),
    /// The lab failed.
    Error(String),
    /// Another host was to run the variant, and gave no result.
    Lost(String),
}

/// Where the variant ran.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Placement {
    pub host: Host,
    /// None under `--url`.
    pub runtime: Option<RuntimeKind>,
    pub reason: String,
    pub url: Option<String>,
    /// Devices and their drivers' versions.
    pub devices: BTreeMap<String, String>,
    /// The host's load average over the last minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<f64>,
}

/// What one side of a comparison took for one step.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Timed {
    /// Counts the starts of both engines.
    pub pair: usize,
    /// 0 is the baseline.
    pub side: usize,
    pub step: String,
    pub method: TimingMethod,
    pub elapsed: Micros,
    /// The part of that in which it was ready to run, and had no CPU.
    pub waited: Micros,
    pub prompt_tokens: Option<u64>,
    pub generated_tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimingMethod {
    /// Both at once on one core, so that whatever slows one down slows the other as much.
    Duet,
    /// One after the other, without their waits for a CPU.
    Turns,
    /// One after the other, by the clock alone.
    Clock,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct BuiltEngine {
    pub source: String,
    /// A commit, or the SHA-256 of the archive, tree, package or image.
    pub source_digest: String,
    /// For `conda`: every installed package, as `name=version=build`.
    pub packages: Vec<String>,
    pub patches: Vec<NamedDigest>,
    pub toolchain: Option<String>,
    /// The engine's key in the build cache.
    pub key: Option<String>,
    /// Of the files that were built.
    pub digest: Option<String>,
    /// The id of the image that it ran in.
    pub image: Option<String>,
    pub cached: bool,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct NamedDigest {
    pub name: String,
    pub sha256: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ModelFacts {
    pub origin: String,
    pub sha256: String,
    pub bytes: u64,
    /// Of a Hugging Face repository, with the files that were taken from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// As the engine completed it, where the scenario's had no tensors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<crate::scenario::model::Recipe>,
}

/// A request, or else the round's probe, that needs a saved value which never came.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct LeftOut {
    pub round: u32,
    pub request: Option<String>,
    pub needs: String,
}

impl fmt::Display for LeftOut {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let what = self
            .request
            .as_ref()
            .map_or("the probe was not run".into(), |it| format!("`{it}` was not sent"));
        write!(out, "{what}, since no reply gave a value for `{}`", self.needs)
    }
}

/// The confinement of one repeat.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Scope {
    pub repeat: u32,
    /// 1 or 2; none without cgroup access.
    pub cgroup_version: Option<u8>,
    pub cgroup: Option<String>,
    /// Whether an OOM kill would have been seen.
    pub watches_memory: bool,
    /// As read back from the kernel.
    pub limits: BTreeMap<String, String>,
    /// Limits that were asked for and not enforced, each with the reason.
    pub unenforced: BTreeMap<String, String>,
    /// What the templates stood for.
    pub values: Values,
    /// By a check's regex: the secrets that it would match, had they not been scrubbed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hidden_secrets: BTreeMap<String, Vec<String>>,
    /// Whether the signal handler that takes stacks was preloaded.
    #[serde(default)]
    pub takes_stacks: bool,
}

/// One start of the engine. A start with no round belongs to a reference phase.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Start {
    pub round: Option<u32>,
    pub command: Argv,
    pub env: Env,
    pub at: Micros,
    pub ready: Option<Micros>,
    /// Why it never became ready, with the tail of its log.
    pub failure: Option<String>,
    /// It was still running when it was given up.
    #[serde(default)]
    pub timed_out: bool,
    pub served_model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
}

/// The engine ended by itself, after it was ready.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Death {
    pub round: u32,
    pub at: Micros,
    pub exit: Exit,
    pub tail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
}

/// A process that the engine had started ended, and not with status 0.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ProcessEnd {
    pub round: u32,
    pub at: Micros,
    pub name: String,
    /// None if the kernel didn't say.
    pub exit: Option<Exit>,
    pub was_there_when_ready: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_service: bool,
    /// A request of the same round got a server error, or no whole reply.
    pub has_broken_a_request: bool,
    pub tail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
}

/// Before it was stopped, the server no longer said that it is ready.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Unhealthy {
    pub round: u32,
    pub at: Micros,
    pub answer: String,
}

/// The threads of an engine that had left a request unanswered, just before it was stopped.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Hang {
    /// Its last round.
    pub round: u32,
    pub at: Micros,
    pub stack: Stack,
}

/// The engine was asked to end, after this round or by it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Stop {
    pub round: u32,
    pub signal: i32,
    /// By a step's `stop`, and not because the tool was done with it.
    pub is_step: bool,
    pub was_ready: bool,
    pub at: Micros,
    /// When it ended, or was given up.
    pub ended: Micros,
    /// None if it had to be killed.
    pub exit: Option<Exit>,
    pub tail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct OomKill {
    pub round: u32,
    pub at: Micros,
    pub count: u64,
    /// There was no cgroup, and reprolab killed in the kernel's place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ours: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// The signal, if it is one that a program's own fault raises.
    pub fn crash_signal(self) -> Option<Signal> {
        use Signal::*;
        let faults = [SIGSEGV, SIGABRT, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS];
        faults.into_iter().find(|signal| self.code() == 128 + *signal as i32)
    }

    /// As a shell would give it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Code(status.code().unwrap_or(-1)), Self::Signal)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Code(code) => match self.crash_signal() {
                Some(signal) => {
                    write!(out, "exited with status {code} (128 + {signal})")
                }
                None => write!(out, "exited with status {code}"),
            },
            Self::Signal(number) => match Signal::try_from(number) {
                Ok(signal) => write!(out, "killed by {signal}"),
                Err(_) => write!(out, "killed by signal {number}"),
            },
        }
    }
}

/// One pass of a step. A scenario with no steps has one round, which starts the engine.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Round {
    /// Counts from 0 through the variant.
    pub id: u32,
    pub repeat: u32,
    pub step: Option<String>,
    /// Counts from 0 through the step.
    pub index: u32,
    /// Counts the engine's starts; none if no engine was running.
    pub engine: Option<u32>,
    pub began: Micros,
    pub ended: Micros,
    pub before: Usage,
    pub after: Usage,
    /// The most memory that was sampled during the round.
    pub memory_sampled: Option<u64>,
    /// The same for the devices, if a check asks for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_memory: Option<u64>,
}

/// What the scope's cgroup reports.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Usage {
    pub memory: Option<u64>,
    pub anonymous: Option<u64>,
    /// The part of `memory` that is page cache. It is charged to whoever reads a file first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<u64>,
    pub memory_peak: Option<u64>,
    pub cpu: Option<Micros>,
}

impl Usage {
    pub fn without_cache(&self, bytes: Option<u64>) -> Option<u64> {
        Some(bytes?.saturating_sub(self.cache.unwrap_or(0)))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Sample {
    pub at: Micros,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A request of a step, in this round.
    Round(u32),
    /// The same request, alone.
    Solo,
    /// Tokenizing or re-scoring.
    Reference,
}

/// A request and what came of it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Exchange {
    pub purpose: Purpose,
    pub name: String,
    pub copy: u32,
    pub method: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "Env::is_empty")]
    pub headers: Env,
    /// The request's body, in the replies file.
    pub body: Extent,
    /// Alike for requests that are alike, so that a reply finds its solo twin.
    pub key: String,
    pub sent: Micros,
    pub first_token: Option<Micros>,
    pub ended: Micros,
    pub status: Option<u16>,
    pub content_type: Option<String>,
    /// Only those that a check reads, in lower case. None for one that did not come.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reply_headers: BTreeMap<String, Option<String>>,
    pub reply: Extent,
    pub ending: Ending,
}

impl Round {
    /// Without page cache. A record of format 1 has it with.
    pub fn memory_peak(&self) -> Option<u64> {
        let Self { before, after, .. } = self;
        // The kernel's own mark is exact, but belongs to this round only if it rose here.
        let mark = after.memory_peak.filter(|_| after.memory_peak > before.memory_peak);
        after.without_cache(mark.max(after.memory)).max(self.memory_sampled)
    }
}

impl Exchange {
    pub fn round(&self) -> Option<u32> {
        if let Purpose::Round(round) = self.purpose { Some(round) } else { None }
    }

    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| (200..300).contains(&status))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// As the scenario planned.
    Disconnected,
    TimedOut,
    Stalled,
    /// The reply went past the size limit.
    Overflowed,
    /// The connection failed.
    Broken(String),
}

/// Bytes in the replies file.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Exec {
    pub round: u32,
    pub command: Argv,
    pub env: Env,
    pub began: Micros,
    pub ended: Micros,
    /// None if it timed out.
    pub exit: Option<Exit>,
    pub stdout: Extent,
    pub stderr: Extent,
    /// Whether output was dropped at the size limit.
    pub overflowed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
}

/// A service's output or a file that the lab's `keep_on_failure` names, or the end of a long one.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct KeptFile {
    pub repeat: u32,
    /// Below `{{ state }}`.
    pub name: String,
    pub content: Extent,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

/// A reply that differed from its solo twin, scored token by token on an idle engine.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Rescore {
    /// Of the request, the reply's text and its finish reason.
    pub key: String,
    /// The split into tokens whose largest gap is smallest, as far as it was followed.
    pub tokens: Vec<ScoredToken>,
    /// Whether `tokens` account for the whole reply.
    pub complete: bool,
    /// Why they don't.
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ScoredToken {
    pub text: String,
    /// Nats below the token that the idle engine prefers.
    pub gap: f64,
    /// The token is not among the listed alternatives, so the true gap is larger.
    pub at_least: bool,
    pub best: String,
    /// The other tokens within the margin, each with its gap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub near: Vec<(String, f64)>,
}

impl ScoredToken {
    /// The text of an end token.
    pub const END: &str = "(end of reply)";
}

/// What the engine expects next, at each place in a text that is forced through it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Distributions {
    /// From an engine with the lab's `rounding_control`.
    pub is_control: bool,
    /// Of the forced tokens and the way that they were forced.
    pub digest: String,
    pub places: Vec<Distribution>,
}
