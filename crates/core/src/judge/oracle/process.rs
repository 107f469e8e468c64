//! How the engine, or a probe, started and ended.

use nix::sys::signal::Signal;

use super::{CheckOutcome, Kind, stack};
use crate::record::{
    Death, Exec, Exit, Micros, OomKill, ProcessEnd, Stack, Start, Stop, Unhealthy, seconds,
};
use crate::scenario::{Shutdown, Size};
use crate::util::text::{clip, plural};

const QUOTED_LINES: usize = 15;

pub fn start(start: &Start) -> CheckOutcome {
    match &start.failure {
        None => CheckOutcome::Passed,
        Some(failure) => {
            let outcome = CheckOutcome::failed(Kind::FailedStart.of_message(failure), failure);
            let has_ended = !start.timed_out;
            with_stack(outcome, has_ended, start.stack.as_ref())
        }
    }
}

pub fn death(death: &Death) -> CheckOutcome {
    let outcome = CheckOutcome::failed(Kind::Exit.of(death.exit), death.exit.to_string());
    with_tail(stack::of_crash(outcome, death.stack.as_ref()), death.at, &death.tail)
}

fn with_stack(outcome: CheckOutcome, has_ended: bool, taken: Option<&Stack>) -> CheckOutcome {
    if has_ended { stack::of_crash(outcome, taken) } else { stack::of_hang(outcome, taken) }
}

fn with_tail(outcome: CheckOutcome, at: Micros, tail: &str) -> CheckOutcome {
    outcome.at(at).with(|failure| failure.detail = (!tail.is_empty()).then(|| tail.to_owned()))
}

/// None for an end that may be in order: helpers come and go, and a parent may kill its own.
pub fn other_end(end: &ProcessEnd) -> Option<CheckOutcome> {
    let polite = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGPIPE];
    let is_fatal = match end.exit {
        _ if end.is_service => true,
        Some(exit) if exit.crash_signal().is_some() => true,
        Some(exit) if polite.iter().any(|it| exit.code() == 128 + *it as i32) => false,
        Some(_) => end.was_there_when_ready || end.has_broken_a_request,
        None => end.was_there_when_ready && end.has_broken_a_request,
    };
    let how = end.exit.map_or("ended".into(), |exit| exit.to_string());
    let outcome = CheckOutcome::failed(
        Kind::Exit.of(&how),
        format!(
            "its {} `{}` {}",
            if end.is_service { "service" } else { "process" },
            end.name,
            how.replace("killed", "was killed")
        ),
    );
    is_fatal.then(|| with_tail(stack::of_crash(outcome, end.stack.as_ref()), end.at, &end.tail))
}

pub fn unhealthy(unhealthy: &Unhealthy) -> CheckOutcome {
    let evidence = format!("it was no longer ready after its last request: {}", unhealthy.answer);
    CheckOutcome::failed(Kind::Unhealthy.of(""), evidence).at(unhealthy.at)
}

/// For a stop that no step judges.
pub fn crash_at_stop(stop: &Stop) -> Option<CheckOutcome> {
    let exit = stop.exit.filter(|exit| exit.crash_signal().is_some())?;
    let how = format!("{exit} while it was being stopped");
    let outcome =
        stack::of_crash(CheckOutcome::failed(Kind::Exit.of(&how), how), stop.stack.as_ref());
    Some(with_tail(outcome, stop.ended, &stop.tail))
}

pub fn slow_stop(stop: &Stop) -> CheckOutcome {
    if stop.exit.is_some() {
        return CheckOutcome::Passed;
    }
    let time = seconds(stop.ended.saturating_sub(stop.at));
    let evidence = format!("still running {time:.1}s after {}, and was killed", signal_name(stop));
    let outcome = CheckOutcome::failed(Kind::Timeout.of("stop"), evidence).at(stop.ended);
    stack::of_hang(outcome, stop.stack.as_ref())
}

fn signal_name(stop: &Stop) -> &'static str {
    Signal::try_from(stop.signal).map_or("the signal", Signal::as_str)
}

/// For a step's `stop`.
pub fn shutdown(stop: &Stop, wanted: &Shutdown) -> CheckOutcome {
    let codes = wanted.wanted_codes();
    let outcome = match stop.exit {
        None => slow_stop(stop),
        Some(exit) if !codes.contains(&exit.code()) => {
            let evidence = format!("{exit} after {}", signal_name(stop));
            stack::of_crash(
                CheckOutcome::failed(Kind::Exit.of(exit), evidence),
                stop.stack.as_ref(),
            )
        }
        Some(_) if wanted.during_start && stop.was_ready => {
            CheckOutcome::Unobserved("the engine was ready before the signal; lower `after`".into())
        }
        Some(_) => CheckOutcome::Passed,
    };
    let codes: Vec<String> = codes.iter().map(i32::to_string).collect();
    let time = humantime::format_duration(wanted.grace());
    with_tail(outcome, stop.ended, &stop.tail)
        .wanted(format!("status {} within {time}", codes.join(" or ")))
}

pub fn oom_kill(kill: &OomKill, memory_max: Option<Size>) -> CheckOutcome {
    let limit =
        memory_max.map_or("no memory_max of its own".into(), |size| format!("memory_max {size}"));
    let who =
        if kill.is_ours { "reprolab killed for memory" } else { "the kernel's OOM killer struck" };
    let evidence = format!("{who} {}, with {limit}", plural(kill.count, "time"));
    CheckOutcome::failed(Kind::OutOfMemory.of(""), evidence).at(kill.at)
}

pub fn probe(exec: &Exec, stderr: &str) -> CheckOutcome {
    let (signature, mut evidence) = match exec.exit {
        Some(Exit::Code(0)) => return CheckOutcome::Passed,
        Some(exit) => (Kind::Exit.of(exit), exit.to_string()),
        None => {
            let time = seconds(exec.ended.saturating_sub(exec.began));
            (Kind::Timeout.of(""), format!("timed out after {time:.1}s"))
        }
    };
    let skipped = stderr.lines().count().saturating_sub(QUOTED_LINES);
    for line in stderr.lines().skip(skipped) {
        evidence += &format!("\n{}", clip(line, 400));
    }
    with_stack(CheckOutcome::failed(signature, evidence), exec.exit.is_some(), exec.stack.as_ref())
}
