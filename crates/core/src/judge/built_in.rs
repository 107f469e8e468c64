//! Tallies the checks and remarks that every variant has.

use std::collections::{HashMap, HashSet, VecDeque};

use super::oracle::contract::Contract;
use super::oracle::delivery::{self, Delivery};
use super::oracle::{CheckOutcome, Kind, process, stack};
use super::root_causes::RootCauses;
use super::scan::fatal_lines;
use super::tally::{Per, Tally};
use super::{Rules, VariantView};
use crate::dialect::Reply;
use crate::record::{Exchange, Exit, Hang, Observation, Round};
use crate::scenario::Step;
use crate::scenario::built_in::*;

pub struct BuiltIns<'a> {
    view: VariantView<'a>,
    pub tallies: Vec<Tally>,
    /// By request: the key of the body that was read last, and what it asks.
    contracts: HashMap<String, (String, Contract)>,
    ids: RecentIds,
}

impl<'a> BuiltIns<'a> {
    /// Judges the engine and the probes. Requests follow one by one.
    pub fn new(view: &VariantView<'a>, causes: &RootCauses) -> Self {
        let is_in_force = |name: &&str| view.rules == Rules::Current || ORIGINAL.contains(name);
        let tally = |name| {
            let mut tally = Tally::new(view, name, Per::Round);
            tally.is_built_in = true;
            tally
        };
        let mut checks = Self {
            view: *view,
            tallies: view.plan.built_ins().filter(is_in_force).map(tally).collect(),
            contracts: HashMap::new(),
            ids: RecentIds::default(),
        };
        if !view.record.is_external() {
            checks.judge_rounds(causes);
        }
        checks.judge_ends(causes);
        for exec in view.record.execs.iter() {
            if exec.exit == Some(Exit::Code(0)) || !causes.ran_out_of_memory(exec.round) {
                let stderr = view.record.bytes(exec.stderr).unwrap_or_default();
                let finding = process::probe(&exec, &String::from_utf8_lossy(&stderr));
                checks.note_in(EXEC_OK, exec.round, finding);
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
        finding: CheckOutcome,
    ) {
        if let Some(tally) = self.tallies.iter_mut().find(|tally| tally.name == check) {
            tally.note(round.id as usize, self.view.placed(finding, round, exchange));
        }
    }

    /// Adds the threads of the round's engine, if they were taken.
    fn with_threads(&self, finding: CheckOutcome, round: &Round) -> CheckOutcome {
        let view = self.view;
        let engine = |hang: &Hang| view.round(hang.round).and_then(|round| round.engine);
        let hang = view.record.hangs.last_where(|hang| engine(hang) <= round.engine);
        let own = hang.filter(|hang| engine(hang) == round.engine);
        stack::of_hang(finding, own.as_ref().map(|hang| &hang.stack))
    }

    fn note_in(&mut self, check: &str, round: u32, finding: CheckOutcome) {
        if let Some(round) = self.view.round(round) {
            self.note(check, &round, None, finding);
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
        fatal_lines::scan(&view, |round, finding| {
            if !causes.engine_ended(round) {
                self.note(NO_FATAL_LOG, round, None, finding.added());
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
        for (round, finding) in deaths.chain(of_others).chain(unhealthy) {
            if !causes.ran_out_of_memory(round) {
                self.note_in(SURVIVES, round, finding);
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
        let findings = match delivery {
            Delivery::Exempt => return,
            Delivery::Failed(RESPONSIVE, finding) => {
                vec![(RESPONSIVE, self.with_threads(finding, round))]
            }
            Delivery::Failed(check, finding) => vec![(check, finding)],
            Delivery::Sound => self.judge_sound_reply(round, exchange, observation.reply()),
        };
        for (check, finding) in findings {
            self.note(check, round, Some(exchange), finding);
        }
    }

    fn judge_sound_reply(
        &mut self,
        round: &Round,
        exchange: &Exchange,
        reply: &Reply,
    ) -> Vec<(&'static str, CheckOutcome)> {
        let mut findings =
            vec![(RESPONSIVE, CheckOutcome::Passed), (STATUS_OK, CheckOutcome::Passed)];
        if reply.is_stream() && (reply.shows_its_end || self.view.rules == Rules::FirstRelease) {
            findings.push((STREAM_INTACT, CheckOutcome::Passed));
        } else if reply.is_stream() {
            let reason = format!(
                "no dialect knows how a stream from {} ends; check its last event yourself, and \
                 set `stream-intact: null`",
                exchange.path
            );
            findings.push((STREAM_INTACT, CheckOutcome::Unobserved(reason)));
        }
        if !exchange.succeeded() || exchange.method != "POST" {
            return findings;
        }
        let contract = contract_of(&mut self.contracts, &self.view, exchange);
        if self.view.rules == Rules::Current || self.view.plan.schemas.contains_key(&exchange.name)
        {
            findings.extend(contract.judge_schema(reply).map(|finding| (SCHEMA_VALID, finding)));
        }
        if let Some(fault) = delivery::judge_content(&self.view.plan.lab, &contract.asked, reply) {
            findings.push(fault);
        } else if !contract.asked.is_unusual {
            findings.extend(contract.judge(reply));
            let names_its_id = contract.asked.names_its_id
                || exchange.headers.keys().any(|name| name.eq_ignore_ascii_case("x-request-id"));
            let unique = self.ids.judge(round, reply).filter(|_| !names_its_id);
            findings.extend(unique.map(|finding| (UNIQUE_IDS, finding.added())));
        }
        findings
    }
}

fn contract_of<'a>(
    known: &'a mut HashMap<String, (String, Contract)>,
    view: &VariantView,
    exchange: &Exchange,
) -> &'a Contract {
    // Generated prompts differ in every copy, and change nothing that is asked.
    let is_seeded =
        || view.plan.request(&exchange.name).is_some_and(|it| it.prompt_tokens().is_some());
    if known.get(&exchange.name).is_none_or(|(key, _)| *key != exchange.key && !is_seeded()) {
        let body = view.record.bytes(exchange.body).unwrap_or_default();
        let contract = Contract::new(&exchange.path, &body, &view.plan.lab);
        known.insert(exchange.name.clone(), (exchange.key.clone(), contract));
    }
    &known[&exchange.name].1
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
