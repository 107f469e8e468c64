//! The built-in checks, and which root cause hides what.

use std::collections::{HashMap, HashSet};

use super::tally::{Finding, Per, Tally};
use super::{Case, SchemaJudge};
use crate::dialect::Reply;
use crate::record::{Ending, Exchange, Exit, Micros, Round, seconds};
use crate::scenario::Request;
use crate::scenario::check::{
    BUILT_IN, EXEC_OK, RESPONSIVE, SCHEMA_VALID, STARTS, STATUS_OK, STREAM_INTACT, SURVIVES,
    WITHIN_MEMORY,
};
use crate::util::text::{clip, plural};

/// A request that failed longer than this before the engine ended has failed on its own account.
const CONSEQUENCE_WINDOW: Micros = 5_000_000;

/// How a request stands after the built-in checks.
pub enum Standing {
    /// Other checks may look at it.
    Sound,
    /// A planned disconnect, or the consequence of a crash.
    Exempt,
    /// It failed this check, and counts for no other.
    Failed(&'static str, String),
}

pub struct Causes {
    deaths: HashMap<u32, Micros>,
    out_of_memory: HashSet<u32>,
}

impl Causes {
    pub fn of(case: &Case) -> Self {
        let record = case.record();
        let mut out_of_memory: HashSet<u32> =
            record.oom_kills.iter().map(|kill| kill.round).collect();
        // A kill that lands as a round ends, or that takes only a worker, shows in the next round.
        for death in &record.deaths {
            let engine =
                |round: u32| record.rounds.get(round as usize).and_then(|round| round.engine);
            let is_cause = |kill: &crate::record::OomKill| {
                engine(kill.round) == engine(death.round)
                    && kill.at.abs_diff(death.at) <= CONSEQUENCE_WINDOW
            };
            if record.oom_kills.iter().any(is_cause) {
                out_of_memory.insert(death.round);
            }
        }
        Self {
            deaths: record.deaths.iter().map(|death| (death.round, death.at)).collect(),
            out_of_memory,
        }
    }

    pub fn ran_out_of_memory(&self, round: u32) -> bool {
        self.out_of_memory.contains(&round)
    }

    pub fn standing(
        &self,
        round: &Round,
        request: &Request,
        exchange: &Exchange,
        reply: &Reply,
    ) -> Standing {
        let standing = own_standing(request, exchange, reply);
        let was_refused = exchange.status.is_some_and(|status| (300..500).contains(&status));
        let died_soon =
            self.deaths.get(&round.id).is_some_and(|at| *at <= exchange.ended + CONSEQUENCE_WINDOW);
        match standing {
            Standing::Failed(..)
                if !was_refused && (died_soon || self.ran_out_of_memory(round.id)) =>
            {
                Standing::Exempt
            }
            standing => standing,
        }
    }
}

fn own_standing(request: &Request, exchange: &Exchange, reply: &Reply) -> Standing {
    let after = || {
        format!(
            "{:.1}s and {}",
            seconds(exchange.ended.saturating_sub(exchange.sent)),
            plural(reply.bytes.len(), "byte")
        )
    };
    let (check, evidence) = match (&exchange.ending, exchange.status) {
        (Ending::Disconnected, _) => return Standing::Exempt,
        (_, Some(status)) if !request.accepts(status) => {
            (STATUS_OK, format!("HTTP {status}: {}", reply.excerpt()))
        }
        _ if exchange.succeeded() && reply.error.is_some() => {
            let kind = if reply.is_stream { "error frame" } else { "error in a successful reply" };
            (STATUS_OK, format!("{kind}: {}", reply.error.as_deref().unwrap_or_default()))
        }
        (Ending::TimedOut, _) => (RESPONSIVE, format!("timed out after {}", after())),
        (Ending::Stalled, _) => {
            (RESPONSIVE, format!("stalled, and was given up after {}", after()))
        }
        (Ending::Overflowed, _) => (
            RESPONSIVE,
            format!("the reply doesn't end: it passed the size limit after {}", after()),
        ),
        (Ending::Broken(reason), _) if exchange.succeeded() && reply.is_stream => {
            (STREAM_INTACT, format!("the stream has an early end: {reason}"))
        }
        (Ending::Broken(reason), _) => (STATUS_OK, format!("no whole reply: {reason}")),
        (_, None) => (STATUS_OK, "no reply".into()),
        _ if !exchange.succeeded() => return Standing::Sound,
        _ if request.streams() && !reply.is_stream && !reply.choices.is_empty() => {
            (STREAM_INTACT, format!("a whole reply came in place of a stream: {}", reply.excerpt()))
        }
        _ => match &reply.defect {
            Some(defect) if reply.is_stream || request.streams() => {
                (STREAM_INTACT, format!("the stream has {defect}"))
            }
            // A raw request's body is whatever the user's checks say it should be.
            Some(defect) if !request.is_raw() => (STATUS_OK, format!("the reply has {defect}")),
            _ => return Standing::Sound,
        },
    };
    Standing::Failed(check, evidence.trim_end_matches([':', ' ']).to_owned())
}

pub struct BuiltIns<'a> {
    case: Case<'a>,
    tallies: Vec<Tally>,
    schemas: HashMap<&'a str, Result<SchemaJudge, String>>,
}

impl<'a> BuiltIns<'a> {
    pub fn new(case: &Case<'a>, causes: &Causes) -> Self {
        let schemas = case
            .plan()
            .schemas
            .iter()
            .map(|(name, schema)| (name.as_str(), SchemaJudge::new(schema)))
            .collect();
        let mut checks = Self {
            case: *case,
            tallies: BUILT_IN.iter().map(|name| Tally::new(case, name, Per::Round)).collect(),
            schemas,
        };
        checks.judge_engine(causes);
        checks.judge_probes(causes);
        checks
    }

    fn note(&mut self, check: &str, round: u32, request: Option<&Exchange>, finding: Finding) {
        let (Some(round), Some(tally)) = (
            self.case.record().rounds.get(round as usize),
            self.tallies.iter_mut().find(|tally| tally.name == check),
        ) else {
            return;
        };
        let finding = finding
            .with(|failure| failure.at = failure.at.or(request.map(|exchange| exchange.ended)));
        tally.note(
            round.id as usize,
            finding.in_round(
                &self.case,
                round,
                request.map(|exchange| (&*exchange.name, exchange.copy)),
            ),
        );
    }

    fn judge_engine(&mut self, causes: &Causes) {
        let (plan, record) = (self.case.plan(), self.case.record());
        if record.is_external() {
            return;
        }
        for (start, round) in record.starts.iter().filter_map(|start| Some((start, start.round?))) {
            match &start.failure {
                None => self.note(STARTS, round, None, Finding::Passed),
                Some(_) if causes.ran_out_of_memory(round) => {}
                Some(failure) => self.note(STARTS, round, None, Finding::failed(failure)),
            }
        }
        let watches_memory = record.scopes.iter().all(|scope| scope.watches_memory);
        // A pause is no trial, though a crash during one counts.
        let has_work = plan.steps.iter().any(|step| step.is_work());
        for round in &record.rounds {
            let step = round.step.as_ref().and_then(|name| plan.step_index(name));
            if !has_work || step.is_some_and(|step| plan.steps[step].is_work()) {
                if round.engine.is_some() && !causes.ran_out_of_memory(round.id) {
                    self.note(SURVIVES, round.id, None, Finding::Passed);
                }
                if watches_memory {
                    self.note(WITHIN_MEMORY, round.id, None, Finding::Passed);
                }
            }
        }
        for death in record.deaths.iter().filter(|death| !causes.ran_out_of_memory(death.round)) {
            let finding = Finding::failed(death.exit.to_string()).with(|failure| {
                (failure.detail, failure.at) =
                    (Some(death.tail.clone()).filter(|tail| !tail.is_empty()), Some(death.at));
            });
            self.note(SURVIVES, death.round, None, finding);
        }
        for kill in &record.oom_kills {
            let limit = plan
                .limits
                .memory_max
                .map_or("no memory_max of its own".into(), |limit| format!("memory_max {limit}"));
            let finding = Finding::failed(format!(
                "the kernel's OOM killer struck {}, with {limit}",
                plural(kill.count, "time")
            ));
            self.note(
                WITHIN_MEMORY,
                kill.round,
                None,
                finding.with(|failure| failure.at = Some(kill.at)),
            );
        }
    }

    fn judge_probes(&mut self, causes: &Causes) {
        let record = self.case.record();
        for exec in &record.execs {
            let finding = match exec.exit {
                Some(Exit::Code(0)) => Finding::Passed,
                _ if causes.ran_out_of_memory(exec.round) => continue,
                exit => {
                    let stderr = record.bytes(exec.stderr).unwrap_or_default();
                    let stderr = String::from_utf8_lossy(&stderr);
                    let mut tail: Vec<String> =
                        stderr.lines().rev().take(15).map(|line| clip(line, 400)).collect();
                    tail.reverse();
                    let end = exit.map_or_else(
                        || {
                            format!(
                                "timed out after {:.1}s",
                                seconds(exec.ended.saturating_sub(exec.began))
                            )
                        },
                        |exit| exit.to_string(),
                    );
                    Finding::failed([end].into_iter().chain(tail).collect::<Vec<_>>().join("\n"))
                }
            };
            self.note(EXEC_OK, exec.round, None, finding);
        }
    }

    pub fn judge_request(
        &mut self,
        round: &Round,
        exchange: &Exchange,
        reply: &Reply,
        standing: &Standing,
    ) {
        match standing {
            Standing::Exempt => {}
            Standing::Failed(check, evidence) => {
                self.note(check, round.id, Some(exchange), Finding::failed(evidence))
            }
            Standing::Sound => {
                self.note(RESPONSIVE, round.id, None, Finding::Passed);
                self.note(STATUS_OK, round.id, None, Finding::Passed);
                if reply.is_stream {
                    self.note(STREAM_INTACT, round.id, None, Finding::Passed);
                }
                if let Some(schema) =
                    self.schemas.get(exchange.name.as_str()).filter(|_| exchange.succeeded())
                {
                    let finding = schema.as_ref().map_or_else(
                        |reason| Finding::Unobserved(reason.clone()),
                        |schema| follows(schema, reply),
                    );
                    self.note(SCHEMA_VALID, round.id, Some(exchange), finding);
                }
            }
        }
    }

    pub fn into_tallies(self) -> Vec<Tally> {
        self.tallies
    }
}

pub fn follows(schema: &SchemaJudge, reply: &Reply) -> Finding {
    if reply.choices.is_empty() {
        return Finding::Unobserved("the reply has no generated text".into());
    }
    reply.choices.iter().fold(Finding::Passed, |finding, choice| {
        finding.and(|| match schema.complaint_about_text(&choice.text, choice.was_cut_off()) {
            _ if choice.text.is_empty() && choice.has_extras && (choice.was_cut_off() || choice.finish.as_deref() == Some("tool_calls")) => {
                Finding::Unobserved("the reply has only reasoning or tool calls, and no text to hold against the schema".into())
            }
            Some(complaint) => Finding::failed(format!("{}: {:?}", clip(&complaint, 300), clip(&choice.text, 300))),
            None => Finding::Passed,
        })
    })
}
