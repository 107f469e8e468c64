//! Adds a stack to a failure: its top frames to the evidence, and a crash's to its signature.

use super::{CheckOutcome, Failure, Kind};
use crate::record::Stack;

const SHOWN_FRAMES: usize = 5;
const SHOWN_THREADS: usize = 8;
/// More would tell one bug apart by its callers, which change between releases.
const TELLING_FRAMES: usize = 2;

pub fn of_crash(outcome: CheckOutcome, stack: Option<&Stack>) -> CheckOutcome {
    let Some(stack) = stack else { return outcome };
    outcome.with(|failure| {
        let (top, telling) = (stack.top(SHOWN_FRAMES), stack.top(TELLING_FRAMES));
        let frames = (!top.is_empty()).then(|| format!("in {}", top.join(" ← ")));
        attach(failure, stack, stack.cause.iter().cloned().chain(frames));
        let Some(signature) = &mut failure.signature else { return };
        match &stack.cause {
            // A report's cause is only a kind of fault, and an assertion is a place.
            Some(cause) if stack.report.is_none() => {
                signature.detail += &format!(": {}", Kind::Exit.of_message(cause).detail);
                return;
            }
            Some(cause) => {
                let kind = match cause.split_once(": ") {
                    Some((exception, _)) if !exception.ends_with("Sanitizer") => exception,
                    _ => cause,
                };
                signature.detail += &format!(": {kind}");
            }
            None => {}
        }
        if !telling.is_empty() {
            signature.detail += &format!(" in {}", telling.join(" ← "));
        }
    })
}

pub fn of_hang(outcome: CheckOutcome, stack: Option<&Stack>) -> CheckOutcome {
    let Some(stack) = stack else { return outcome };
    let lines = stack.threads.iter().filter_map(|thread| {
        let names: Vec<&str> = thread.own_functions().take(SHOWN_FRAMES).collect();
        (!names.is_empty()).then(|| format!("{} in {}", thread.title, names.join(" ← ")))
    });
    outcome.with(|failure| attach(failure, stack, lines.take(SHOWN_THREADS)))
}

fn attach(failure: &mut Failure, stack: &Stack, lines: impl Iterator<Item = String>) {
    let added: String = lines.map(|line| format!("\n{line}")).collect();
    failure.evidence += &added;
    failure.frames_length = added.len();
    failure.stack = Some(stack.clone());
}
