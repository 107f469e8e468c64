//! Tallies the checks that every variant has.

use std::collections::HashMap;

use super::VariantView;
use super::oracle::delivery::Delivery;
use super::oracle::schema::SchemaJudge;
use super::oracle::{Finding, process};
use super::root_causes::RootCauses;
use super::tally::{Per, Tally};
use crate::record::{Exchange, Exit, Observation};
use crate::scenario::Step;
use crate::scenario::check::{
    BUILT_IN, EXEC_OK, RESPONSIVE, SCHEMA_VALID, STARTS, STATUS_OK, STREAM_INTACT, SURVIVES,
    WITHIN_MEMORY,
};

pub struct BuiltIns<'a> {
    view: VariantView<'a>,
    pub tallies: Vec<Tally>,
    /// By request.
    schemas: HashMap<&'a str, Result<SchemaJudge, String>>,
}

impl<'a> BuiltIns<'a> {
    /// Judges the engine and the probes. Requests follow one by one.
    pub fn new(view: &VariantView<'a>, causes: &RootCauses) -> Self {
        let schemas = view.plan.schemas.iter();
        let mut checks = Self {
            view: *view,
            tallies: BUILT_IN.iter().map(|name| Tally::new(view, name, Per::Round)).collect(),
            schemas: schemas.map(|(name, schema)| (&**name, SchemaJudge::new(schema))).collect(),
        };
        if !view.record.is_external() {
            checks.judge_engine(causes);
        }
        for exec in &view.record.execs {
            if exec.exit == Some(Exit::Code(0)) || !causes.ran_out_of_memory(exec.round) {
                let stderr = view.record.bytes(exec.stderr).unwrap_or_default();
                checks.note(
                    EXEC_OK,
                    exec.round,
                    None,
                    process::probe(exec, &String::from_utf8_lossy(&stderr)),
                );
            }
        }
        checks
    }

    fn note(&mut self, check: &str, round: u32, exchange: Option<&Exchange>, finding: Finding) {
        if let Some(round) = self.view.round(round)
            && let Some(tally) = self.tallies.iter_mut().find(|tally| tally.name == check)
        {
            tally.note(round.id as usize, self.view.placed(finding, round, exchange));
        }
    }

    fn judge_engine(&mut self, causes: &RootCauses) {
        let VariantView { plan, record, .. } = self.view;
        for start in &record.starts {
            if let Some(round) = start.round
                && (start.failure.is_none() || !causes.ran_out_of_memory(round))
            {
                self.note(STARTS, round, None, process::start(start));
            }
        }
        let watches_memory = record.scopes.iter().all(|scope| scope.watches_memory);
        // A pause is no trial, though a crash during one counts.
        let has_work = plan.steps.iter().any(Step::is_work);
        for round in &record.rounds {
            let step = round.step.as_ref().and_then(|name| plan.step(name));
            if has_work && !step.is_some_and(Step::is_work) {
                continue;
            }
            if round.engine.is_some() && !causes.ran_out_of_memory(round.id) {
                self.note(SURVIVES, round.id, None, Finding::Passed);
            }
            if watches_memory {
                self.note(WITHIN_MEMORY, round.id, None, Finding::Passed);
            }
        }
        for death in record.deaths.iter().filter(|death| !causes.ran_out_of_memory(death.round)) {
            self.note(SURVIVES, death.round, None, process::death(death));
        }
        for kill in &record.oom_kills {
            self.note(
                WITHIN_MEMORY,
                kill.round,
                None,
                process::oom_kill(kill, plan.limits.memory_max),
            );
        }
    }

    pub fn judge_request(&mut self, round: u32, observation: &Observation, delivery: Delivery) {
        let exchange = &observation.exchange;
        match delivery {
            Delivery::Exempt => return,
            Delivery::Failed(check, finding) => {
                return self.note(check, round, Some(exchange), finding);
            }
            Delivery::Sound => {}
        }
        self.note(RESPONSIVE, round, None, Finding::Passed);
        self.note(STATUS_OK, round, None, Finding::Passed);
        if observation.reply().is_stream {
            self.note(STREAM_INTACT, round, None, Finding::Passed);
        }
        let finding = match self.schemas.get(&*exchange.name).filter(|_| exchange.succeeded()) {
            Some(Ok(schema)) => schema.judge(observation.reply()),
            Some(Err(reason)) => Finding::Unobserved(reason.clone()),
            None => return,
        };
        self.note(SCHEMA_VALID, round, Some(exchange), finding);
    }
}
