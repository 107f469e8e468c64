//! Whether a reply arrived at all: in time, with a status that is wanted, and whole.

use std::sync::LazyLock;

use regex::Regex;

use super::{CheckOutcome, Kind};
use crate::dialect::{Asked, End, Reply};
use crate::record::{Ending, Observation, seconds};
use crate::scenario::built_in::{RESPONSIVE, STATUS_OK, STREAM_INTACT};
use crate::scenario::{Lab, Request};
use crate::util::text::plural;

pub enum Delivery {
    /// Other checks may look at the reply.
    Sound,
    /// A planned disconnect, or the consequence of a crash. No check looks at it.
    Exempt,
    /// It failed this built-in check, and counts for no other.
    Failed(&'static str, CheckOutcome),
}

pub fn judge(lab: &Lab, request: &Request, asked: &Asked, observation: &Observation) -> Delivery {
    let exchange = &observation.exchange;
    let reply = observation.reply();
    let after = || {
        let time = seconds(exchange.ended.saturating_sub(exchange.sent));
        format!("{time:.1}s and {}", plural(reply.bytes.len(), "byte"))
    };
    let error = reply.faults.error.as_ref().filter(|_| exchange.succeeded());
    let (check, signature, evidence) = match (&exchange.ending, exchange.status, error) {
        (Ending::Disconnected, ..) => return Delivery::Exempt,
        (_, Some(status), _) if !request.accepts(status) => {
            let evidence = format!("HTTP {status}: {}", reply.excerpt());
            let outcome = CheckOutcome::failed(
                Kind::HttpStatus.of(status),
                evidence.trim_end_matches([':', ' ']),
            );
            return Delivery::Failed(STATUS_OK, outcome.with(|it| it.status = Some(status)));
        }
        (.., Some(error)) => return Delivery::Failed(STATUS_OK, error_in(reply, &error.excerpt)),
        (Ending::TimedOut, ..) => {
            (RESPONSIVE, Kind::Timeout.of(""), format!("timed out after {}", after()))
        }
        (Ending::Stalled, ..) => {
            (RESPONSIVE, Kind::Stall.of(""), format!("stalled, and was given up after {}", after()))
        }
        (Ending::Overflowed, ..) => {
            let evidence =
                format!("the reply doesn't end: it passed the size limit after {}", after());
            (RESPONSIVE, Kind::EndlessReply.of(""), evidence)
        }
        (Ending::Broken(reason), ..) if exchange.succeeded() && reply.is_stream() => (
            STREAM_INTACT,
            Kind::BrokenConnection.of(""),
            format!("the stream has an early end: {reason}"),
        ),
        (Ending::Broken(reason), ..) => {
            (STATUS_OK, Kind::BrokenConnection.of(""), format!("no whole reply: {reason}"))
        }
        (_, None, _) => (STATUS_OK, Kind::BrokenConnection.of(""), "no reply".into()),
        _ if !exchange.succeeded() || (exchange.method != "POST" && !reply.is_stream()) => {
            return Delivery::Sound;
        }
        _ => return judge_content(lab, asked, reply),
    };
    Delivery::Failed(check, CheckOutcome::failed(signature, evidence.trim_end_matches([':', ' '])))
}

/// What else makes a whole 2xx reply no reply to its request.
fn judge_content(lab: &Lab, asked: &Asked, reply: &Reply) -> Delivery {
    let malformed = |check, kind: &str, evidence: String| {
        Delivery::Failed(check, CheckOutcome::failed(Kind::MalformedReply.of(kind), evidence))
    };
    let aborted = reply.choices.iter().find(|choice| choice.end() == Some(End::Aborted));
    let defect =
        reply.faults.defect.as_ref().filter(|it| !(lab.omits_done && it.is_missing_done()));
    if let Some(reason) = aborted.and_then(|choice| choice.finish.as_ref()) {
        let evidence = format!("the server gave the request up, with the finish reason {reason:?}");
        Delivery::Failed(STATUS_OK, CheckOutcome::failed(Kind::ErrorInReply.of(reason), evidence))
    } else if asked.is_unusual && !(reply.is_stream() && defect.is_some()) {
        Delivery::Sound
    } else if asked.streams && !reply.is_stream() && !reply.choices.is_empty() {
        let evidence = format!("a whole reply came in place of a stream: {}", reply.excerpt());
        malformed(STREAM_INTACT, "no stream", evidence)
    } else if let Some(defect) = defect {
        let is_stream = reply.is_stream() || asked.streams;
        let (check, what) =
            if is_stream { (STREAM_INTACT, "stream") } else { (STATUS_OK, "reply") };
        malformed(check, &defect.kind, format!("the {what} has {defect}"))
    } else if reply.is_stream() && !asked.streams && !asked.is_unread {
        let evidence = format!("a stream came in place of a whole reply: {}", reply.excerpt());
        malformed(STATUS_OK, "a stream", evidence)
    } else {
        Delivery::Sound
    }
}

fn error_in(reply: &Reply, error: &str) -> CheckOutcome {
    let place = if reply.is_stream() { "error frame" } else { "error in a successful reply" };
    static CODE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""code": ?([0-9]{3})\b"#).expect("valid"));
    let status = CODE.captures(error).and_then(|found| found[1].parse().ok());
    CheckOutcome::failed(Kind::ErrorInReply.of_message(error), format!("{place}: {error}"))
        .with(|failure| failure.status = status)
}
