//! Whether a reply arrived at all: in time, with a status that is wanted, and whole.

use super::{Finding, Kind};
use crate::record::{Ending, Observation, seconds};
use crate::scenario::Request;
use crate::scenario::check::{RESPONSIVE, STATUS_OK, STREAM_INTACT};
use crate::util::text::plural;

pub enum Delivery {
    /// Other checks may look at the reply.
    Sound,
    /// A planned disconnect, or the consequence of a crash. No check looks at it.
    Exempt,
    /// It failed this built-in check, and counts for no other.
    Failed(&'static str, Finding),
}

pub fn judge(request: &Request, observation: &Observation) -> Delivery {
    let exchange = &observation.exchange;
    let reply = observation.reply();
    let after = || {
        let time = seconds(exchange.ended.saturating_sub(exchange.sent));
        format!("{time:.1}s and {}", plural(reply.bytes.len(), "byte"))
    };
    let error = reply.error.as_ref().filter(|_| exchange.succeeded());
    let (check, signature, evidence) = match (&exchange.ending, exchange.status, error) {
        (Ending::Disconnected, ..) => return Delivery::Exempt,
        (_, Some(status), _) if !request.accepts(status) => {
            (STATUS_OK, Kind::HttpStatus.of(status), format!("HTTP {status}: {}", reply.excerpt()))
        }
        (.., Some(error)) => {
            let place = if reply.is_stream { "error frame" } else { "error in a successful reply" };
            (STATUS_OK, Kind::ErrorInReply.of_message(error), format!("{place}: {error}"))
        }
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
        (Ending::Broken(reason), ..) if exchange.succeeded() && reply.is_stream => (
            STREAM_INTACT,
            Kind::BrokenConnection.of(""),
            format!("the stream has an early end: {reason}"),
        ),
        (Ending::Broken(reason), ..) => {
            (STATUS_OK, Kind::BrokenConnection.of(""), format!("no whole reply: {reason}"))
        }
        (_, None, _) => (STATUS_OK, Kind::BrokenConnection.of(""), "no reply".into()),
        _ if !exchange.succeeded() => return Delivery::Sound,
        _ if request.streams() && !reply.is_stream && !reply.choices.is_empty() => {
            let evidence = format!("a whole reply came in place of a stream: {}", reply.excerpt());
            (STREAM_INTACT, Kind::MalformedReply.of("no stream"), evidence)
        }
        _ => match &reply.defect {
            Some(defect) if reply.is_stream || request.streams() => (
                STREAM_INTACT,
                Kind::MalformedReply.of(&defect.kind),
                format!("the stream has {defect}"),
            ),
            // A raw request's body is whatever the user's checks say it should be.
            Some(defect) if !request.is_raw() => (
                STATUS_OK,
                Kind::MalformedReply.of(&defect.kind),
                format!("the reply has {defect}"),
            ),
            _ => return Delivery::Sound,
        },
    };
    Delivery::Failed(check, Finding::failed(signature, evidence.trim_end_matches([':', ' '])))
}
