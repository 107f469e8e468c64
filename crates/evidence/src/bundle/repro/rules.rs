//! The few things that repro.sh may judge. judge.py has one function for each `Rule`.
//!
//! The script knows no API and no schema. It sees exits, statuses, time-outs and log lines. For all
//! else it can only see that a reply is the recorded one, which reprolab has judged already.

use reprolab_core::dialect::VARYING_FIELDS;
use reprolab_core::judge::oracle::Kind;
use reprolab_core::judge::{CheckResult, Verdict, patterns};
use reprolab_core::record::{Exchange, Extent};
use reprolab_core::scenario::built_in::{self, *};
use reprolab_core::scenario::check::EVERY_REQUEST;
use reprolab_core::scenario::check::{ProbePart, ReplyPart};
use reprolab_core::scenario::{Bound, Check, Predicate, Subject};
use serde::Serialize;

use super::python_regex::translate;
use crate::bundle::variant::BundledVariant;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Rule {
    /// The engine or a probe ends so, in this step.
    Ends {
        of: &'static str,
        step: String,
        how: String,
    },
    Hangs {
        request: String,
    },
    Status {
        request: String,
        status: u16,
    },
    /// Some reply to this request is the recorded one. With `is_error`, it is surely gone if
    /// none speaks of an error.
    Reply {
        request: String,
        body: Extent,
        reply: Extent,
        is_error: bool,
    },
    /// All that these requests and probes give is as recorded, here and in the peers.
    Same {
        names: Vec<String>,
    },
    /// A line matches, and matches `also`.
    Line {
        regex: String,
        also: String,
        step: Option<String>,
    },
    /// No line matches.
    NoLine {
        regex: String,
        step: Option<String>,
    },
    Open {
        why: String,
    },
}

/// A check, and the rule that stands for it.
#[derive(Serialize)]
pub struct Ruling {
    check: String,
    evidence: String,
    #[serde(flatten)]
    rule: Rule,
}

#[derive(Default, Serialize)]
pub struct Rules {
    all_of: Vec<Ruling>,
    any_of: Vec<Ruling>,
    /// For a variant in which nothing failed. `Line` and `NoLine` say how a check fails, and
    /// `Same` that it passes.
    checks: Vec<Ruling>,
    triggers: Vec<Ruling>,
}

pub fn of(subject: &BundledVariant) -> Rules {
    let BundledVariant { plan, result, .. } = subject;
    let symptom = |(name, pattern): (&str, Option<&str>)| {
        let failed = result.failed.iter().find(|failed| failed.check == name)?;
        let rule = of_failure(subject, failed, pattern)
            .unwrap_or_else(|| open("this script can't judge such a check"));
        Some(Ruling { check: name.into(), evidence: failed.evidence.clone(), rule })
    };
    let mut rules = Rules::default();
    match plan.expect.failure().filter(|_| result.verdict == Verdict::Reproduced) {
        Some(expected) => {
            rules.all_of.extend(expected.fails.entries().into_iter().filter_map(symptom));
            rules.any_of.extend(expected.fails_any.entries().into_iter().filter_map(symptom));
        }
        // Where the run failed differently than expected, any of its failures is the symptom.
        None => rules
            .any_of
            .extend(result.deciding_failures().filter_map(|it| symptom((&it.check, None)))),
    }
    let ruling = |check: &str, rule| Ruling { check: check.into(), evidence: String::new(), rule };
    let applied =
        plan.all_checks().filter(|(name, _)| result.checks.iter().any(|it| it.check == **name));
    for (name, check) in applied {
        let rule = of_log(subject, check, None).or_else(|| by_sameness(&check.leaves()));
        let list = if check.trigger { &mut rules.triggers } else { &mut rules.checks };
        list.push(ruling(
            name,
            rule.unwrap_or_else(|| open("this script can't judge such a check")),
        ));
    }
    if plan.built_ins().any(|name| name == NO_FATAL_LOG) && !subject.record.is_external() {
        rules
            .checks
            .extend(line(patterns::FATAL_LINES, None, None).map(|it| ruling(NO_FATAL_LOG, it)));
    }
    let names = plan.requests().map(|(name, _)| name.clone()).collect();
    rules.checks.push(ruling("the built-in checks of replies", Rule::Same { names }));
    if !matches!(result.verdict, Verdict::Clean | Verdict::NotReproduced) {
        rules.checks.push(ruling("the run", open(format!("its verdict was {}", result.verdict))));
    }
    rules
}

fn open(why: impl Into<String>) -> Rule {
    Rule::Open { why: why.into() }
}

fn of_failure(
    subject: &BundledVariant,
    failed: &CheckResult,
    pattern: Option<&str>,
) -> Option<Rule> {
    let BundledVariant { plan, record, .. } = subject;
    let failure = failed.examples.first()?;
    let written = plan.all_checks().find(|(name, _)| **name == failed.check).map(|(_, it)| it);
    if let Some(check) = written {
        let is_of_one_reply =
            check.same_as().is_none() && check.stat().is_none() && check.peers().next().is_none();
        let same = by_sameness(&check.leaves());
        return match exchange_of(subject, failed)
            .filter(|_| same.is_some() && is_of_one_reply && check.request().is_some())
        {
            Some(exchange) => Some(reply(exchange, false)),
            None => of_log(subject, check, pattern).or(same),
        };
    }
    let (kind, round) = (failure.signature.as_ref()?.kind, failure.round?);
    let step = record.rounds.get(round as usize)?.step.clone().unwrap_or_default();
    let how = failure.evidence.lines().next()?.to_owned();
    let ends = |of| Some(Rule::Ends { of, step: step.clone(), how: how.clone() });
    // The pattern is about what the program printed, and not about how it ended.
    let needs_output = pattern.and_then(|it| regex::Regex::new(it).ok()).is_some_and(|regex| {
        let own = &failure.evidence[..failure.evidence.len() - failure.frames_length];
        !regex.is_match(&how) && regex.is_match(own)
    });
    let is_in_report = || {
        let report = failure.stack.as_ref().and_then(|stack| stack.report.as_ref());
        let regex = pattern.and_then(|it| regex::Regex::new(it).ok());
        report.zip(regex).is_some_and(|(report, regex)| report.lines().any(|it| regex.is_match(it)))
    };
    match (&*failed.check, kind) {
        (EXEC_OK, _) if needs_output => Some(Rule::Same { names: vec![format!("{step} stderr")] }),
        (STARTS, _) if needs_output => line(pattern?, None, None),
        (STARTS, _) => ends("start"),
        (EXEC_OK, Kind::Exit) => ends("probe"),
        (EXEC_OK, _) => Some(Rule::Hangs { request: format!("{step} stdout") }),
        (SURVIVES, _) if record.deaths.iter().any(|it| Some(it.at) == failure.at) => ends("engine"),
        // The script does not watch the engine's children, but it has what they print.
        (SURVIVES, _) if is_in_report() => line(pattern?, None, None),
        (STOPS, Kind::Exit) => ends("stop"),
        (NO_FATAL_LOG, _) => line(patterns::FATAL_LINES, pattern, None),
        (SURVIVES | STOPS | WITHIN_MEMORY | UNIQUE_IDS | SLOW_STOP, _) => None,
        (RESPONSIVE, _) => Some(Rule::Hangs { request: exchange_of(subject, failed)?.name }),
        (name, _) if built_in::all().any(|it| it == name) => {
            let exchange = exchange_of(subject, failed)?;
            let status = exchange.status.filter(|status| {
                let says_no_more = |it: &str| {
                    regex::Regex::new(it).is_ok_and(|it| it.is_match(&format!("HTTP {status}: ")))
                };
                kind == Kind::HttpStatus && pattern.is_none_or(says_no_more)
            });
            Some(match status {
                Some(status) => Rule::Status { request: exchange.name, status },
                None => reply(exchange, matches!(kind, Kind::HttpStatus | Kind::ErrorInReply)),
            })
        }
        _ => None,
    }
}

fn reply(exchange: Exchange, is_error: bool) -> Rule {
    Rule::Reply { request: exchange.name, body: exchange.body, reply: exchange.reply, is_error }
}

fn exchange_of(subject: &BundledVariant, failed: &CheckResult) -> Option<Exchange> {
    let (failure, mut found) = (failed.examples.first()?, None);
    subject.record.each_exchange(|round, exchange| {
        let is_named = failure.place.contains(&format!("request {}", exchange.name));
        if Some(round.id) == failure.round && Some(exchange.ended) == failure.at && is_named {
            found = Some(exchange.clone());
        }
    });
    found
}

fn line(regex: &str, also: Option<&str>, step: Option<&str>) -> Option<Rule> {
    let also = translate(also.unwrap_or_default())?;
    Some(Rule::Line { regex: translate(regex)?, also, step: step.map(str::to_owned) })
}

/// For a check that forbids a line, or demands one.
fn of_log(subject: &BundledVariant, check: &Check, also: Option<&str>) -> Option<Rule> {
    let is_fixed = !check.log_pattern()?.contains("{{") && check.filters.is_empty();
    let as_run = patterns::as_run(check, &subject.record).ok().filter(|_| is_fixed)?;
    let regex = as_run.log_pattern()?;
    match &check.predicates[..] {
        [Predicate::Exists(false) | Predicate::AtMost(Bound::Number(0.0))] => {
            line(regex, also, check.step())
        }
        [Predicate::Equals(count)] if count == 0 => line(regex, also, check.step()),
        [Predicate::Exists(true) | Predicate::AtLeast(Bound::Number(1.0))] => {
            Some(Rule::NoLine { regex: translate(regex)?, step: check.step().map(str::to_owned) })
        }
        _ => None,
    }
}

/// For checks whose result follows from what replies and probes hold, whatever their timing.
fn by_sameness(leaves: &[&Check]) -> Option<Rule> {
    let mut names = Vec::new();
    for check in leaves {
        let spelt = format!("{:?} {:?}", check.filters, check.predicates);
        let mut words = spelt.split(|c: char| !c.is_alphanumeric() && c != '_');
        let reads_varying =
            check.request().is_some() && words.any(|word| VARYING_FIELDS.contains(&word));
        let peer = check.peer().and_then(|peer| peer.request.as_ref().or(peer.exec.as_ref()));
        let is_of_other_kind = check.peer().is_some_and(|it| {
            if check.request().is_some() { it.exec.is_some() } else { it.request.is_some() }
        });
        let (name, suffix) = match &check.subject {
            _ if check.is_solo() || reads_varying || spelt.contains("{{") => return None,
            // The script keeps no headers, and knows each reply by one name.
            _ if check.header().is_some() || check.request() == Some(EVERY_REQUEST) => return None,
            _ if check.relatives().any(|it| it.variant.is_none()) || is_of_other_kind => {
                return None;
            }
            Subject::Reply {
                part: ReplyPart::Ttft | ReplyPart::Duration | ReplyPart::TokensPerSecond,
                ..
            } => return None,
            // A whole body has its id and its time.
            Subject::Reply { part: ReplyPart::Body, .. } if check.same_as().is_some() => {
                return None;
            }
            Subject::Reply { request, .. } => (request, ""),
            Subject::Probe { step, part: ProbePart::Stdout | ProbePart::ExitCode } => {
                (step, " stdout")
            }
            Subject::Probe { step, part: ProbePart::Stderr } => (step, " stderr"),
            _ => return None,
        };
        names.extend([name].into_iter().chain(peer).map(|name| format!("{name}{suffix}")));
    }
    Some(Rule::Same { names })
}
