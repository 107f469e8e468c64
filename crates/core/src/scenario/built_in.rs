//! The checks and remarks that every variant has.

use self::Effect::{Fails, Remark, Spoils};
use super::Plan;

pub const STARTS: &str = "starts";
pub const SURVIVES: &str = "survives";
pub const WITHIN_MEMORY: &str = "within-memory";
pub const RESPONSIVE: &str = "responsive";
pub const STATUS_OK: &str = "status-ok";
pub const STREAM_INTACT: &str = "stream-intact";
pub const SCHEMA_VALID: &str = "schema-valid";
pub const EXEC_OK: &str = "exec-ok";
pub const STOPS: &str = "stops";
pub const NO_FATAL_LOG: &str = "no-fatal-log";
pub const STREAM_ORDER: &str = "stream-order";
pub const TOKEN_LIMIT: &str = "token-limit";
pub const STOP_STRINGS: &str = "stop-strings";
pub const RESULT_COUNT: &str = "result-count";
pub const FINISH_REASON: &str = "finish-reason";
pub const USAGE_VALID: &str = "usage-valid";
pub const LOGPROBS_VALID: &str = "logprobs-valid";
pub const VECTORS_VALID: &str = "vectors-valid";
pub const UNIQUE_IDS: &str = "unique-ids";
pub const TOOL_CHOICE: &str = "tool-choice";
pub const TOOL_NAMES: &str = "tool-names";
pub const TOOL_ARGUMENTS: &str = "tool-arguments";
pub const RIGHT_REPLY: &str = "right-reply";
pub const OUTPUT_FORMAT: &str = "output-format";

pub const EMPTY_TEXT: &str = "empty-text";
pub const REPEATING_TEXT: &str = "repeating-text";
pub const GARBAGE_TEXT: &str = "garbage-text";
pub const REPLACEMENT_CHARACTER: &str = "replacement-character";
pub const SPECIAL_TOKEN: &str = "special-token";
pub const LOOSE_ARGUMENTS: &str = "loose-arguments";
pub const EARLY_LIMIT: &str = "early-limit";
pub const SAME_VECTORS: &str = "same-vectors";
pub const SLOW_STOP: &str = "slow-stop";

/// What the failure of a built-in check means for a verdict.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// What else was observed can't be trusted, so `expect` must name it.
    Spoils,
    /// It fails a variant that should pass. Beside an expected failure it is only listed, so that
    /// a new check takes no reproduction away.
    Fails,
    /// It may be the model's doing, or a setting's, and changes no verdict unless it is asked to.
    Remark,
}

pub struct BuiltIn {
    pub name: &'static str,
    pub effect: Effect,
    /// False if it hides its consequences from every check, so that without it a crash is clean.
    pub can_be_switched_off: bool,
    /// What it asks for, where its failure doesn't say.
    pub wants: &'static str,
}

const fn always(name: &'static str, effect: Effect, wants: &'static str) -> BuiltIn {
    BuiltIn { name, effect, can_be_switched_off: false, wants }
}

const fn optional(name: &'static str, effect: Effect, wants: &'static str) -> BuiltIn {
    BuiltIn { name, effect, can_be_switched_off: true, wants }
}

/// A new row changes verdicts, so it needs a new `judge::REVISION`.
pub const TABLE: &[BuiltIn] = &[
    always(STARTS, Spoils, "a server that gets ready"),
    always(SURVIVES, Spoils, "a server that goes on running"),
    always(WITHIN_MEMORY, Spoils, "no kill for lack of memory"),
    always(RESPONSIVE, Spoils, "a reply in time"),
    always(STATUS_OK, Spoils, "a whole reply, with a success status and no error"),
    optional(STREAM_INTACT, Spoils, "a well-formed stream, to its end"),
    optional(SCHEMA_VALID, Spoils, "JSON that follows the request's schema"),
    always(EXEC_OK, Spoils, "exit status 0"),
    optional(STOPS, Fails, "a server that ends as the step asks"),
    optional(NO_FATAL_LOG, Fails, "no such line in the log"),
    optional(STREAM_ORDER, Fails, "the events of one reply, in order"),
    optional(TOKEN_LIMIT, Fails, "no more tokens than the request allows"),
    optional(STOP_STRINGS, Fails, "text that ends before the first stop string"),
    optional(RESULT_COUNT, Fails, "as many results as were asked for"),
    optional(FINISH_REASON, Fails, "a finish reason that fits the reply"),
    optional(USAGE_VALID, Fails, "token counts that add up"),
    optional(LOGPROBS_VALID, Fails, "a finite log-probability for each token"),
    optional(VECTORS_VALID, Fails, "finite vectors of one length"),
    optional(UNIQUE_IDS, Fails, "ids that differ"),
    optional(TOOL_CHOICE, Fails, "the tool calls that `tool_choice` demands"),
    optional(TOOL_NAMES, Fails, "calls of the request's own tools"),
    optional(TOOL_ARGUMENTS, Fails, "arguments that follow the tool's schema"),
    optional(OUTPUT_FORMAT, Fails, "text in the format that was asked for"),
    optional(RIGHT_REPLY, Fails, "the request's `reply`"),
    optional(EMPTY_TEXT, Remark, "text that is not blank"),
    optional(REPEATING_TEXT, Remark, "text that does not end in a loop"),
    optional(GARBAGE_TEXT, Remark, "words, and no control characters"),
    optional(REPLACEMENT_CHARACTER, Remark, "text without U+FFFD"),
    optional(SPECIAL_TOKEN, Remark, "text without special tokens"),
    optional(LOOSE_ARGUMENTS, Remark, "arguments that follow the tool's schema"),
    optional(EARLY_LIMIT, Remark, "no limit below the one that was asked for"),
    optional(SAME_VECTORS, Remark, "different vectors for different texts"),
    optional(SLOW_STOP, Remark, "a server that ends soon after SIGTERM"),
];

pub fn all() -> impl Iterator<Item = &'static str> {
    TABLE.iter().map(|check| check.name)
}

pub fn find(name: &str) -> Option<&'static BuiltIn> {
    TABLE.iter().find(|check| check.name == name)
}

pub fn spoils(name: &str) -> bool {
    find(name).is_some_and(|check| check.effect == Spoils)
}

pub fn is_remark(name: &str) -> bool {
    find(name).is_some_and(|check| check.effect == Remark)
}

impl Plan {
    /// Those that are neither switched off nor replaced.
    pub fn built_ins(&self) -> impl Iterator<Item = &'static str> {
        all().filter(|name| {
            self.switched_off.iter().all(|off| off != name)
                && self.all_checks().all(|(written, _)| written != name)
        })
    }

    /// Whether a failure of this check is only listed, beside the failure that is expected. The
    /// scenario's author did not choose the lab's checks, so those count like the built-in ones.
    pub fn only_lists(&self, name: &str) -> bool {
        self.expect.failure().is_some_and(|failure| !failure.has_symptom(name))
            && !self.checks.contains_key(name)
            && !spoils(name)
    }

    /// Whether a built-in is only remarked on, since neither `fail_on` nor `expect` names it.
    pub fn only_remarks_on(&self, name: &str) -> bool {
        is_remark(name)
            && self.fail_on.iter().all(|promoted| promoted != name)
            && self.expect.failure().is_none_or(|failure| !failure.has_symptom(name))
    }
}
