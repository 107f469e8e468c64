//! Tallies the checks and remarks that every variant has.

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

use super::VariantView;
use super::contracts::Contracts;
use super::oracle::delivery::Delivery;
use super::oracle::known_reply::{self, KnownReply};
use super::oracle::{CheckOutcome, Kind, process, stack};
use super::root_causes::RootCauses;
use super::scan::fatal_lines;
use super::tally::{Per, Tally};
use crate::dialect::{Asked, Reply};
use crate::record::{Exchange, Hang, Observation, Round};
use crate::scenario::built_in::*;
use crate::scenario::{Request, Step, Values};

pub struct BuiltIns<'a> {
    view: VariantView<'a>,
    pub tallies: Vec<Tally>,
    contracts: Rc<Contracts>,
    ids: RecentIds,
}

impl<'a> BuiltIns<'a> {
    /// Judges the engine and the probes. Requests follow one by one.
    pub fn new(view: &VariantView<'a>, causes: &RootCauses) -> Self {
        let tally = |name| {
            let mut tally = Tally::new(view, name, Per::Round);
            tally.is_built_in = true;
            tally
        };
        let mut checks = Self {
            view: *view,
            tallies: view.plan.built_ins().map(tally).collect(),
            contracts: causes.contracts.clone(),
            ids: RecentIds::default(),
        };
        if !view.record.is_external() {
            checks.judge_rounds(causes);
        }
        checks.judge_ends(causes);
        for exec in view.record.execs.iter() {
            if !causes.explain(&exec) {
                let stderr = view.record.bytes(exec.stderr).unwrap_or_default();
                let outcome = process::probe(&exec, &String::from_utf8_lossy(&stderr));
                checks.note_in(EXEC_OK, exec.round, outcome);
            }
        }
        for left in &view.record.left_out {
            let check = if left.request.is_some() { STATUS_OK } else { EXEC_OK };
            checks.note_in(check, left.round, CheckOutcome::Unobserved(left.to_string()));
        }
        checks
    }

    fn note(
        &mut self,
        check: &str,
        round: &Round,
        exchange: Option<&Exchange>,
        outcome: CheckOutcome,
    ) {
        if let Some(tally) = self.tallies.iter_mut().find(|tally| tally.name == check) {
            tally.note_for(round.id as usize, exchange, self.view.placed(outcome, round, exchange));
        }
    }

    /// Adds the threads of the round's engine, if they were taken.
    fn with_threads(&self, outcome: CheckOutcome, round: &Round) -> CheckOutcome {
        let view = self.view;
        let engine = |hang: &Hang| view.round(hang.round).and_then(|round| round.engine);
        let hang = view.record.hangs.last_where(|hang| engine(hang) <= round.engine);
        let own = hang.filter(|hang| engine(hang) == round.engine);
        stack::of_hang(outcome, own.as_ref().map(|hang| &hang.stack))
    }

    fn note_in(&mut self, check: &str, round: u32, outcome: CheckOutcome) {
        if let Some(round) = self.view.round(round) {
            self.note(check, &round, None, outcome);
        }
    }

    fn judge_rounds(&mut self, causes: &RootCauses) {
        let VariantView { plan, record, .. } = self.view;
        for start in record.starts.iter().filter(|it| it.ready.is_some() || it.failure.is_some()) {
            if let Some(round) = start.round
                && (start.failure.is_none() || !causes.ran_out_of_memory(round))
            {
                self.note_in(STARTS, round, process::start(&start));
            }
        }
        let watches_memory = record.scopes.iter().all(|scope| scope.watches_memory);
        let sees_log = fatal_lines::is_in_record(record);
        // A pause is no trial, though a crash during one counts.
        let has_work = plan.steps.iter().any(Step::is_work);
        for round in record.rounds.iter() {
            let step = round.step.as_ref().and_then(|name| plan.step(name));
            if has_work && !step.is_some_and(Step::is_work) {
                continue;
            }
            if round.engine.is_some() && !causes.ran_out_of_memory(round.id) {
                self.note(SURVIVES, &round, None, CheckOutcome::Passed);
            }
            if round.engine.is_some() && sees_log && !causes.engine_ended(&round) {
                self.note(NO_FATAL_LOG, &round, None, CheckOutcome::Passed);
            }
            if watches_memory {
                self.note(WITHIN_MEMORY, &round, None, CheckOutcome::Passed);
            }
        }
        let view = self.view;
        fatal_lines::scan(&view, |round, outcome| {
            if !causes.engine_ended(round) {
                self.note(NO_FATAL_LOG, round, None, outcome);
            }
        });
    }

    fn judge_ends(&mut self, causes: &RootCauses) {
        let VariantView { plan, record, .. } = self.view;
        let deaths = record.deaths.iter().map(|death| (death.round, process::death(death)));
        let of_others = record
            .process_ends
            .iter()
            .filter_map(|end| Some((end.round, process::other_end(&end)?)));
        let view = self.view;
        let has_no_cause =
            |round| view.round(round).is_some_and(|round| !causes.engine_ended(&round));
        let unhealthy = record
            .unhealthy
            .iter()
            .filter(|it| has_no_cause(it.round))
            .filter_map(|it| {
                Some((it.round, self.with_threads(process::unhealthy(it), &*view.round(it.round)?)))
            })
            .collect::<Vec<_>>();
        for (round, outcome) in deaths.chain(of_others).chain(unhealthy) {
            if !causes.ran_out_of_memory(round) {
                self.note_in(SURVIVES, round, outcome);
            }
        }
        for stop in record.stops.iter().filter(|stop| !causes.ran_out_of_memory(stop.round)) {
            let Some(round) = self.view.round(stop.round) else { continue };
            let step = round.step.as_ref().and_then(|name| plan.step(name));
            if let Some(wanted) = step.and_then(Step::shutdown).filter(|_| stop.is_step) {
                self.note(STOPS, &round, None, process::shutdown(&stop, wanted));
            } else if let Some(crash) = process::crash_at_stop(&stop) {
                self.note(SURVIVES, &round, None, crash);
            } else {
                self.note(SLOW_STOP, &round, None, process::slow_stop(&stop));
            }
        }
        for kill in &record.oom_kills {
            self.note_in(
                WITHIN_MEMORY,
                kill.round,
                process::oom_kill(kill, plan.limits.memory_max),
            );
        }
    }

    pub fn judge_request(&mut self, round: &Round, observation: &Observation, delivery: Delivery) {
        let exchange = &observation.exchange;
        let outcomes = match delivery {
            Delivery::Exempt => return,
            Delivery::Failed(RESPONSIVE, outcome) => {
                vec![(RESPONSIVE, self.with_threads(outcome, round))]
            }
            Delivery::Failed(check, outcome) => vec![(check, outcome)],
            Delivery::Sound => self.judge_sound_reply(round, exchange, observation.reply()),
        };
        for (check, outcome) in outcomes {
            self.note(check, round, Some(exchange), outcome);
        }
    }

    fn judge_sound_reply(
        &mut self,
        round: &Round,
        exchange: &Exchange,
        reply: &Reply,
    ) -> Vec<(&'static str, CheckOutcome)> {
        let mut outcomes =
            vec![(RESPONSIVE, CheckOutcome::Passed), (STATUS_OK, CheckOutcome::Passed)];
        if reply.is_stream() && reply.shows_its_end {
            outcomes.push((STREAM_INTACT, CheckOutcome::Passed));
        } else if reply.is_stream() {
            let reason = format!(
                "no dialect knows how a stream from {} ends; check its last event yourself, and \
                 set `stream-intact: null`",
                exchange.path
            );
            outcomes.push((STREAM_INTACT, CheckOutcome::Unobserved(reason)));
        }
        if !exchange.succeeded() || exchange.method != "POST" {
            return outcomes;
        }
        let contract = self.contracts.of(&self.view, exchange);
        outcomes.extend(contract.judge_schema(reply).map(|outcome| (SCHEMA_VALID, outcome)));
        if !contract.asked.is_unusual {
            outcomes.extend(contract.judge(reply));
            let known = self.judge_known_reply(exchange, &contract.asked, reply);
            outcomes.extend(known.map(|outcome| (RIGHT_REPLY, outcome)));
            let names_its_id = contract.asked.names_its_id
                || exchange.headers.keys().any(|name| name.eq_ignore_ascii_case("x-request-id"));
            let unique = self.ids.judge(round, reply).filter(|_| !names_its_id);
            outcomes.extend(unique.map(|outcome| (UNIQUE_IDS, outcome)));
        }
        outcomes
    }

    fn judge_known_reply(
        &self,
        exchange: &Exchange,
        asked: &Asked,
        reply: &Reply,
    ) -> Option<CheckOutcome> {
        let VariantView { plan, record, .. } = self.view;
        let request =
            plan.request(&exchange.name).filter(|it| it.say.is_some() || it.reply.is_some())?;
        let values = record.scopes.first().map_or_else(Values::default, |it| it.values.clone());
        let wanted = |request: &Request| values.fill_all(&request.reply.as_ref()?.message()).ok();
        let neighbours = || {
            let others = plan.step_of_request(&exchange.name).into_iter().flat_map(Step::requests);
            let text = |(name, other): (&String, &Request)| {
                let of_schema = || Some(plan.schemas.get(name)?.to_string());
                Some((name.clone(), wanted(other).map(|it| it.content).or_else(of_schema)?))
            };
            others.filter(|(name, _)| **name != exchange.name).filter_map(text).collect()
        };
        let known = KnownReply {
            asked,
            say: values.fill_all(&request.say).ok()?,
            wanted: wanted(request),
            script_tokens: known_reply::script_tokens(&record.bytes(exchange.body)?),
        };
        known.judge(reply, neighbours)
    }
}

/// The ids of one engine's last replies.
#[derive(Default)]
struct RecentIds {
    engine: Option<u32>,
    known: HashSet<String>,
    in_order: VecDeque<String>,
}

impl RecentIds {
    const KEPT: usize = 4096;

    fn judge(&mut self, round: &Round, reply: &Reply) -> Option<CheckOutcome> {
        if self.engine != round.engine {
            *self = Self { engine: round.engine, ..Self::default() };
        }
        let twice = |what: &str, id: &str| {
            Some(CheckOutcome::failed(
                Kind::Contract.of(what),
                format!("two {what} have the id {id:?}"),
            ))
        };
        for choice in &reply.choices {
            let mut seen = HashSet::new();
            if let Some(call) =
                choice.calls.iter().find(|it| !it.id.is_empty() && !seen.insert(&it.id))
            {
                return twice("tool calls", &call.id);
            }
        }
        let id = reply.id.as_ref().filter(|id| !id.is_empty())?;
        if !self.known.insert(id.clone()) {
            return twice("replies", id);
        }
        self.in_order.push_back(id.clone());
        if self.in_order.len() > Self::KEPT {
            self.in_order.pop_front().map(|oldest| self.known.remove(&oldest));
        }
        Some(CheckOutcome::Passed)
    }
}
