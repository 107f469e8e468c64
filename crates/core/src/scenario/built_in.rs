//! The names of the checks and remarks that every variant has.

use super::Plan;

pub const STARTS: &str = "starts";
pub const SURVIVES: &str = "survives";
pub const WITHIN_MEMORY: &str = "within-memory";
pub const RESPONSIVE: &str = "responsive";
pub const STATUS_OK: &str = "status-ok";
pub const STREAM_INTACT: &str = "stream-intact";
pub const SCHEMA_VALID: &str = "schema-valid";
pub const EXEC_OK: &str = "exec-ok";
/// Those that the first release had. No written check may take one of these names.
pub const ORIGINAL: [&str; 8] =
    [STARTS, SURVIVES, WITHIN_MEMORY, RESPONSIVE, STATUS_OK, STREAM_INTACT, SCHEMA_VALID, EXEC_OK];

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
pub const OUTPUT_FORMAT: &str = "output-format";
/// A written check of the same name replaces one of these.
pub const ADDED: [&str; 15] = [
    STOPS, NO_FATAL_LOG, STREAM_ORDER, TOKEN_LIMIT, STOP_STRINGS, RESULT_COUNT, FINISH_REASON,
    USAGE_VALID, LOGPROBS_VALID, VECTORS_VALID, UNIQUE_IDS, TOOL_CHOICE, TOOL_NAMES,
    TOOL_ARGUMENTS, OUTPUT_FORMAT,
];

pub const EMPTY_TEXT: &str = "empty-text";
pub const REPEATING_TEXT: &str = "repeating-text";
pub const GARBAGE_TEXT: &str = "garbage-text";
pub const REPLACEMENT_CHARACTER: &str = "replacement-character";
pub const SPECIAL_TOKEN: &str = "special-token";
pub const LOOSE_ARGUMENTS: &str = "loose-arguments";
pub const EARLY_LIMIT: &str = "early-limit";
pub const SLOW_STOP: &str = "slow-stop";
/// These may be the model's doing, or a setting's. They change no verdict unless they are asked to.
pub const REMARKS: [&str; 8] = [
    EMPTY_TEXT, REPEATING_TEXT, GARBAGE_TEXT, REPLACEMENT_CHARACTER, SPECIAL_TOKEN,
    LOOSE_ARGUMENTS, EARLY_LIMIT, SLOW_STOP,
];

pub fn all() -> impl Iterator<Item = &'static str> {
    ORIGINAL.into_iter().chain(ADDED).chain(REMARKS)
}

/// The others hide their consequences from every check, so without them a crash would be clean.
pub fn can_be_switched_off(name: &str) -> bool {
    [STREAM_INTACT, SCHEMA_VALID].iter().chain(&ADDED).chain(&REMARKS).any(|it| *it == name)
}

/// What a check asks for, where its failure doesn't say.
pub fn wanted_by(name: &str) -> &'static str {
    match name {
        STARTS => "a server that gets ready",
        SURVIVES => "a server that goes on running",
        WITHIN_MEMORY => "no kill for lack of memory",
        RESPONSIVE => "a reply in time",
        STATUS_OK => "a whole reply, with a success status and no error",
        STREAM_INTACT | STREAM_ORDER => "a well-formed stream, in order and to its end",
        SCHEMA_VALID => "JSON that follows the request's schema",
        EXEC_OK => "exit status 0",
        NO_FATAL_LOG => "no such line in the log",
        TOKEN_LIMIT => "no more tokens than the request allows",
        STOP_STRINGS => "text that ends before the first stop string",
        RESULT_COUNT => "as many results as were asked for",
        FINISH_REASON => "a finish reason that fits the reply",
        USAGE_VALID => "token counts that add up",
        LOGPROBS_VALID => "a finite log-probability for each token",
        VECTORS_VALID => "finite vectors of one length",
        UNIQUE_IDS => "ids that differ",
        TOOL_CHOICE => "the tool calls that `tool_choice` demands",
        TOOL_NAMES => "calls of the request's own tools",
        TOOL_ARGUMENTS => "arguments that follow the tool's schema",
        OUTPUT_FORMAT => "text in the format that was asked for",
        _ => "that the check holds",
    }
}

impl Plan {
    /// Those that are neither switched off nor replaced.
    pub fn built_ins(&self) -> impl Iterator<Item = &'static str> {
        all().filter(|name| {
            self.switched_off.iter().all(|off| off != name)
                && self.all_checks().all(|(written, _)| written != name)
        })
    }

    /// Whether a built-in is only remarked on, since neither `fail_on` nor `expect` names it.
    pub fn only_remarks_on(&self, name: &str) -> bool {
        REMARKS.contains(&name)
            && self.fail_on.iter().all(|promoted| promoted != name)
            && self.expect.failure().is_none_or(|failure| !failure.has_symptom(name))
    }
}
