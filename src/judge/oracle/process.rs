//! How the engine, or a probe, started and ended.

use super::{Finding, Kind};
use crate::record::{Death, Exec, Exit, OomKill, Start, seconds};
use crate::scenario::Size;
use crate::util::text::{clip, plural};

const QUOTED_LINES: usize = 15;

pub fn start(start: &Start) -> Finding {
    match &start.failure {
        None => Finding::Passed,
        Some(failure) => Finding::failed(Kind::FailedStart.of_message(failure), failure),
    }
}

pub fn death(death: &Death) -> Finding {
    Finding::failed(Kind::Exit.of(death.exit), death.exit.to_string())
        .at(death.at)
        .with(|failure| failure.detail = (!death.tail.is_empty()).then(|| death.tail.clone()))
}

pub fn oom_kill(kill: &OomKill, memory_max: Option<Size>) -> Finding {
    let limit =
        memory_max.map_or("no memory_max of its own".into(), |size| format!("memory_max {size}"));
    let evidence =
        format!("the kernel's OOM killer struck {}, with {limit}", plural(kill.count, "time"));
    Finding::failed(Kind::OutOfMemory.of(""), evidence).at(kill.at)
}

pub fn probe(exec: &Exec, stderr: &str) -> Finding {
    let (signature, mut evidence) = match exec.exit {
        Some(Exit::Code(0)) => return Finding::Passed,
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
    Finding::failed(signature, evidence)
}
