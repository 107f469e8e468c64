//! What the judge's outcomes mean for a search: which are faults, and of which request.

use reprolab_core::dialect::{Asked, Choice};
use reprolab_core::judge::oracle::{CheckOutcome, Kind};
use reprolab_core::judge::{Failure, Judged, Status};
use reprolab_core::record::{Exit, Observation, VariantRecord};
use reprolab_core::scenario::Plan;
use reprolab_core::scenario::built_in::*;
use reprolab_core::scenario::device::Pattern;
use reprolab_core::scenario::hunt::Focus;
use serde::{Deserialize, Serialize};

use crate::case::{Case, CaseRequest};
use crate::generated::Likeness;
use crate::lower::{Workload, twin_name};
use crate::signature::Symptom;

/// So many lines after one that a check forbids may still be part of its message.
const MOST_NESTED: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    #[default]
    Fault,
    /// The engine clearly declined a request's content, a flag or a model.
    Refusal,
    /// A server error that the lab lists as a limit.
    Documented,
    /// 401, 403 or 429, which say nothing of the request's content.
    Denial,
    /// It may be the model's doing.
    Remark,
}

/// A check that failed in a case.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct CaseFailure {
    pub check: String,
    pub class: Class,
    pub failure: Failure,
    /// The request that it is about. None for the engine's start and end, and for its log.
    pub request: Option<usize>,
    pub status: Option<u16>,
    /// How a process ended, and whether that was another than the server's first.
    pub end: Option<(Exit, bool)>,
    /// The line of the log that a check forbids, or the message that it announces.
    pub line: Option<String>,
    /// For a server error: such a line that came with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logged: Option<String>,
    /// For a reply that has another request's text: the options of that request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub neighbour_keys: Vec<String>,
}

/// A case, and one failure of its subject.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Failing {
    pub case: Case,
    pub seen: CaseFailure,
}

/// What came of a failing case on another engine.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReplayResult {
    Passes,
    /// The engine refuses its flags, model, route or request.
    CannotBeAsked,
    FailsOtherwise,
    Fails,
}

impl ReplayResult {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fails | Self::FailsOtherwise)
    }
}

/// What one setup did with a case.
#[derive(Default)]
pub struct Assessment {
    pub failures: Vec<CaseFailure>,
    /// Of each check, for each request that it judged.
    pub statuses: Vec<(String, Option<usize>, Status)>,
    /// Those of the checks that are only remarks.
    pub remarks: Vec<String>,
    pub requests: u64,
}

impl CaseFailure {
    pub fn kind(&self) -> Option<Kind> {
        self.failure.signature.as_ref().map(|it| it.kind)
    }

    /// A worse failure hides the lesser ones of the same request from the judge.
    fn gravity(&self) -> u8 {
        match &*self.check {
            STARTS | SURVIVES | WITHIN_MEMORY | RESPONSIVE => 2,
            STATUS_OK | STREAM_INTACT => 1,
            _ => 0,
        }
    }
}

impl Failing {
    pub fn request(&self) -> Option<&CaseRequest> {
        self.case.requests().nth(self.seen.request?)
    }

    /// Whether it is the failure of its request's relation.
    pub fn is_of_relation(&self) -> bool {
        let relation = self.request().and_then(|it| it.relation.as_ref());
        relation.is_some_and(|it| it.check() == self.seen.check)
    }

    /// What its request's logprobs were compared with, if that is what failed.
    pub fn likeness(&self) -> Option<&Likeness> {
        self.request().filter(|_| self.is_of_relation())?.likeness()
    }

    pub fn is_hang(&self) -> bool {
        self.seen.check == RESPONSIVE
    }

    /// Whether each try of it lasts until a limit of time or memory is reached.
    pub fn runs_to_a_limit(&self) -> bool {
        self.is_hang() || self.seen.check == WITHIN_MEMORY
    }

    /// Whether the two may be one fault, in whatever cases they came.
    pub fn is_like(&self, other: &Self) -> bool {
        let causes = self.logged_cause().zip(other.logged_cause());
        (Symptom::of(&self.seen) == Symptom::of(&other.seen) && causes.is_none_or(|(a, b)| a == b))
            || (self.breaks_structure() && other.breaks_structure())
    }
}

impl Assessment {
    pub fn new(
        case: &Case,
        (plan, workload): (&Plan, &Workload),
        record: &VariantRecord,
        outcomes: Vec<Judged>,
    ) -> Self {
        let (mut all, mut exchanges) = (Self::default(), Vec::new());
        record.each_exchange(|_, exchange| exchanges.push(exchange.clone()));
        all.requests = exchanges.len() as u64;
        let observed = |name: &str| {
            let own = exchanges.iter().filter(|it| it.name == name);
            Vec::from_iter(own.filter_map(|it| record.observation(it)))
        };
        // The judge says nothing of a relation whose request failed.
        for (title, check) in &workload.checks {
            let index = check.request().and_then(|name| workload.origins.get(name).copied());
            let relation = index.and_then(|index| case.requests().nth(index)?.relation.as_ref());
            if let Some(relation) = relation
                && outcomes.iter().all(|it| it.check != *title)
            {
                all.statuses.push((relation.check().into(), index, Status::Unobserved));
            }
        }
        let is_lenient = is_beyond_contracts(case, plan);
        let is_wanted = |it: &Judged| match case.focus() {
            // These cases are about a model's numbers, and the API's faults are left to others.
            Focus::Architectures => {
                ![USAGE_VALID, FINISH_REASON, RESULT_COUNT].contains(&&*it.check) && !it.is_remark
            }
            // Any answer to an extreme request will do, as long as it comes cheaply.
            Focus::Limits => it.request.is_none() || it.check == RESPONSIVE,
            _ => {
                !is_lenient
                    || it.request.is_none()
                    || [RESPONSIVE, STATUS_OK, STREAM_INTACT].contains(&&*it.check)
            }
        };
        for Judged { mut check, request: name, is_remark, outcome } in
            outcomes.into_iter().filter(is_wanted)
        {
            let index = name.as_ref().and_then(|name| workload.origins.get(name).copied());
            let request = index.and_then(|index| case.requests().nth(index));
            let relation = request.and_then(|it| it.relation.as_ref());
            let relation = relation.filter(|_| workload.checks.contains_key(&check));
            if let Some(relation) = relation {
                check = relation.check().into();
            }
            let is_open = || match name.as_deref().zip(request) {
                Some((name, request)) if relation.is_some_and(|it| it.is_exact()) => {
                    let mut both = observed(name).into_iter().chain(observed(&twin_name(name)));
                    both.any(|it| ends_in_the_middle(request, &it))
                }
                Some((name, _)) if check == TOOL_CHOICE => {
                    observed(name).iter().all(|it| ran_out_before_a_call(record, it))
                }
                _ => false,
            };
            let least_cached =
                relation.and(request).and_then(|it| Some(it.likeness()?.least_cached));
            let has_missed_cache = || {
                let all = name.iter().flat_map(|name| observed(name));
                least_cached > all.map(|it| it.reply().cached_tokens().unwrap_or(0)).min()
            };
            let status = match outcome {
                CheckOutcome::Passed if least_cached.is_some() && has_missed_cache() => {
                    Status::Unobserved
                }
                CheckOutcome::Passed => Status::Passed,
                CheckOutcome::Failed(failure) if !is_open() => {
                    let neighbour =
                        failure.neighbour.as_ref().and_then(|it| workload.origins.get(it));
                    let keys = neighbour.and_then(|at| case.requests().nth(*at)).into_iter();
                    let keys = keys.flat_map(CaseRequest::options).filter(|it| *it != "stream");
                    let neighbour_keys = keys.map(String::from).collect();
                    let seen = describe(plan, record, &check, *failure, is_remark);
                    all.failures.push(CaseFailure { request: index, neighbour_keys, ..seen });
                    Status::Failed
                }
                _ => Status::Unobserved,
            };
            all.remarks.extend(is_remark.then(|| check.clone()));
            all.statuses.push((check, index, status));
        }
        // What an engine did as it went down is no fault of its own.
        let is_end =
            |it: &CaseFailure| [STARTS, SURVIVES, WITHIN_MEMORY, EXEC_OK].contains(&&*it.check);
        if all.failures.iter().any(is_end) {
            all.failures.retain(is_end);
        }
        // A line that the lab forbids tells the cause of a request's error, and is no second fault.
        let is_error = |it: &CaseFailure| it.check == STATUS_OK && it.class == Class::Fault;
        if all.failures.iter().any(is_error) {
            let logged = Vec::from_iter(all.failures.extract_if(.., |it| it.line.is_some()));
            let first = logged.iter().filter_map(|it| line_since_ready(plan, record, it)).min();
            let first = first.or(logged.iter().filter_map(|it| it.failure.log_line).min());
            let first = first.and_then(|number| message_at(record, number));
            all.failures
                .iter_mut()
                .filter(|it| is_error(it))
                .for_each(|it| it.logged = first.clone());
        }
        // A reply that is not the known one may break any other check as well.
        let wrong = all.failures.iter().filter(|it| it.check == RIGHT_REPLY);
        let wrong = Vec::from_iter(wrong.map(|it| it.request));
        all.failures.retain(|it| it.check == RIGHT_REPLY || !wrong.contains(&it.request));
        all
    }

    pub fn has_passed(&self, check: &str, request: Option<usize>) -> bool {
        let own = self.statuses.iter().filter(|it| it.0 == check && it.1 == request);
        own.map(|it| it.2 == Status::Passed).reduce(|a, b| a && b).unwrap_or(false)
    }

    /// Its failures as those of `case`, whose subject it assessed.
    pub fn failing<'a>(&'a self, case: &'a Case) -> impl Iterator<Item = Failing> + 'a {
        self.failures.iter().map(|seen| Failing { case: case.clone(), seen: seen.clone() })
    }

    /// What it says of a failure that the same case had elsewhere. None if it says nothing.
    pub fn result_for(&self, failing: &Failing) -> Option<ReplayResult> {
        let Failing { case, seen } = failing;
        // In a long history, a fault of wear may strike at any request.
        let is_related = |other: &&CaseFailure| match other.request.zip(seen.request) {
            Some((theirs, ours)) => theirs == ours || !case.is_short(),
            None => true,
        };
        let related = || self.failures.iter().filter(is_related);
        let is_alike =
            |it: &CaseFailure| failing.is_like(&Failing { case: case.clone(), seen: it.clone() });
        let is_declined = |it: &CaseFailure| !matches!(it.class, Class::Fault | Class::Remark);
        let is_own = |it: &&CaseFailure| it.request.is_none() || it.request == seen.request;
        let hides =
            |it: &CaseFailure| it.check == seen.check || it.gravity() >= seen.gravity().max(1);
        let has_started = seen.check == STARTS && self.has_passed(SURVIVES, None);
        Some(if related().any(is_alike) {
            ReplayResult::Fails
        } else if related().filter(is_own).any(is_declined)
            || (case.requests().count() == 1 && related().any(is_declined))
        {
            ReplayResult::CannotBeAsked
        } else if has_started || self.has_passed(&seen.check, seen.request) {
            ReplayResult::Passes
        } else if related().filter(is_own).any(|it| it.class == Class::Fault && hides(it)) {
            ReplayResult::FailsOtherwise
        } else if seen.check == STREAM_INTACT && self.has_passed(STATUS_OK, seen.request) {
            ReplayResult::Passes
        } else {
            return None;
        })
    }
}

/// Whether the case has a flag or a key that changes replies by design.
fn is_beyond_contracts(case: &Case, plan: &Plan) -> bool {
    let flags = case.setups.iter().flat_map(|it| &it.flags).filter_map(|it| it.first());
    let mut names = flags.chain(case.requests().flat_map(|it| it.body.keys()));
    case.focus() == Focus::Api && names.any(|it| Pattern::finds(&plan.lab.hunt.learn.by_design, it))
}

fn describe(
    plan: &Plan,
    record: &VariantRecord,
    check: &str,
    failure: Failure,
    is_remark: bool,
) -> CaseFailure {
    let failed_start = record.starts.iter().find(|it| it.failure.is_some());
    let has_crashed = failed_start.is_some_and(|start| {
        !start.timed_out && start.stack.as_ref().is_some_and(|it| it.report.is_none())
    });
    let is_documented = || plan.lab.hunt.is_documented(&failure.evidence);
    let class = match failure.status {
        _ if check == SAME_VECTORS && !plan.lab.hunt.is_inexact(&plan.args) => Class::Fault,
        _ if is_remark => Class::Remark,
        _ if check == STARTS && !has_crashed => Class::Refusal,
        Some(401 | 403 | 429) => Class::Denial,
        Some(300..=499 | 501) => Class::Refusal,
        _ if [STATUS_OK, EXEC_OK, SURVIVES].contains(&check) && is_documented() => {
            Class::Documented
        }
        _ => Class::Fault,
    };
    let of_worker = || record.process_ends.last().and_then(|it| Some((it.exit?, true)));
    let of_stop = || record.stops.last().and_then(|it| Some((it.exit?, false)));
    let end = record.deaths.first().map(|it| (it.exit, false)).or_else(of_worker).or_else(of_stop);
    let line = failure.log_line.and_then(|number| message_at(record, number));
    let (status, end) = (failure.status, end.filter(|_| check == SURVIVES));
    CaseFailure { check: check.into(), class, failure, status, end, line, ..CaseFailure::default() }
}

/// A line that ends in a colon only announces the next, as nested exceptions do.
fn message_at(record: &VariantRecord, first: u64) -> Option<String> {
    let mut line: Option<String> = None;
    record.each_log_line(|it| {
        let is_announced = line.as_ref().is_some_and(|it| it.trim_end().ends_with(':'))
            && it.number <= first + MOST_NESTED;
        if it.number == first || (is_announced && !it.text.trim_ascii().is_empty()) {
            line = Some(String::from_utf8_lossy(it.text).into_owned());
        }
    });
    line
}

/// The first that the failed check forbids. An engine's warm-up may have had an error of its own.
fn line_since_ready(plan: &Plan, record: &VariantRecord, seen: &CaseFailure) -> Option<u64> {
    let pattern =
        regex::bytes::Regex::new(plan.lab.checks.get(&seen.check)?.log_pattern()?).ok()?;
    let (ready, mut first) = (record.starts.iter().find_map(|it| it.ready).unwrap_or(0), None);
    record.each_log_line(|it| {
        first = first.or((it.at >= ready && pattern.is_match(it.text)).then_some(it.number));
    });
    first
}

/// A stream and a whole reply may each show such an end in their own way.
fn ends_in_the_middle(request: &CaseRequest, observation: &Observation) -> bool {
    let is_structured = ["tools", "response_format"].iter().any(|key| !request.get(key).is_null());
    let is_cut = |it: &Choice| it.was_cut_off() && (is_structured || it.text.ends_with('\u{fffd}'));
    observation.reply().choices.iter().any(is_cut)
}

/// Random weights may talk for ever before a call, and that is not the server's doing.
fn ran_out_before_a_call(record: &VariantRecord, observation: &Observation) -> bool {
    let body =
        record.bytes(observation.exchange.body).and_then(|it| serde_json::from_slice(&it).ok());
    let limit = Asked::read(&observation.exchange.path, &body.unwrap_or_default()).max_tokens;
    let reply = observation.reply();
    let is_at_limit = limit.is_some() && reply.tokens() >= limit;
    reply.choices.iter().any(|it| it.calls.is_empty() && (it.was_cut_off() || is_at_limit))
}
