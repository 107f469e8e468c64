//! Crashes and OOM kills, which hide the failures that are only their consequences.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::VariantView;
use super::contracts::Contracts;
use super::oracle::delivery::{self, Delivery};
use super::oracle::process;
use crate::record::{Exec, Exit, Micros, Observation, OomKill, Round};
use crate::scenario::Request;

/// A request that failed longer than this before the engine ended has failed on its own account.
const CONSEQUENCE_WINDOW: Micros = 5_000_000;

pub struct RootCauses<'a> {
    view: VariantView<'a>,
    pub contracts: Rc<Contracts>,
    /// By round: when the engine ended, when another of its processes did, and when a step
    /// signalled it to stop.
    deaths: HashMap<u32, Micros>,
    other_deaths: HashMap<u32, Micros>,
    shutdowns: HashMap<u32, Micros>,
    out_of_memory: HashSet<u32>,
    /// The starts of the engine that ended in a crash.
    crashed_engines: HashSet<u32>,
}

impl<'a> RootCauses<'a> {
    pub fn of(view: &VariantView<'a>) -> Self {
        let record = view.record;
        let engine = |round: u32| view.round(round).and_then(|round| round.engine);
        let deaths: HashMap<_, _> = record.deaths.iter().map(|it| (it.round, it.at)).collect();
        let fatal = record.process_ends.iter().filter(|end| process::other_end(end).is_some());
        let other_deaths: HashMap<_, _> = fatal.map(|end| (end.round, end.at)).collect();
        let mut out_of_memory: HashSet<u32> =
            record.oom_kills.iter().map(|kill| kill.round).collect();
        // A kill that lands as a round ends, or that takes only a worker, shows in the next round.
        let unhealthy = record.unhealthy.iter().map(|it| (&it.round, &it.at));
        for (round, at) in deaths.iter().chain(&other_deaths).chain(unhealthy) {
            let is_cause = |kill: &OomKill| {
                engine(kill.round) == engine(*round) && kill.at.abs_diff(*at) <= CONSEQUENCE_WINDOW
            };
            if record.oom_kills.iter().any(is_cause) {
                out_of_memory.insert(*round);
            }
        }
        let at_stop = record.stops.iter().filter(|stop| process::crash_at_stop(stop).is_some());
        let crashes =
            deaths.keys().chain(other_deaths.keys()).copied().chain(at_stop.map(|it| it.round));
        Self {
            view: *view,
            contracts: Rc::default(),
            crashed_engines: crashes.filter_map(engine).collect(),
            shutdowns: record
                .stops
                .iter()
                .filter(|it| it.is_step)
                .map(|it| (it.round, it.at))
                .collect(),
            deaths,
            other_deaths,
            out_of_memory,
        }
    }

    pub fn ran_out_of_memory(&self, round: u32) -> bool {
        self.out_of_memory.contains(&round)
    }

    /// Whether the engine of this round crashed, then or later. Its last words are that crash's.
    pub fn engine_ended(&self, round: &Round) -> bool {
        round.engine.is_some_and(|engine| self.crashed_engines.contains(&engine))
    }

    /// Whether the engine or a worker ended before `at`, or soon after.
    fn crashed_around(&self, round: u32, at: Micros) -> bool {
        let ends = [&self.deaths, &self.other_deaths].map(|ends| ends.get(&round));
        ends.into_iter().flatten().any(|end| *end <= at + CONSEQUENCE_WINDOW)
    }

    /// Whether a probe's failure is only a consequence. A crash of its own is not.
    pub fn explain(&self, exec: &Exec) -> bool {
        let has_crashed = exec.exit.and_then(Exit::crash_signal).is_some();
        exec.exit != Some(Exit::Code(0))
            && (self.ran_out_of_memory(exec.round)
                || (!has_crashed && self.crashed_around(exec.round, exec.ended)))
    }

    pub fn delivery(&self, round: u32, request: &Request, observation: &Observation) -> Delivery {
        let exchange = &observation.exchange;
        let contract = self.contracts.of(&self.view, exchange);
        let delivery = delivery::judge(&self.view.plan.lab, request, &contract.asked, observation);
        let was_refused = exchange.status.is_some_and(|status| (300..500).contains(&status));
        if was_refused || !matches!(delivery, Delivery::Failed(..)) {
            return delivery;
        }
        let is_explained = self.crashed_around(round, exchange.ended)
            || self.ran_out_of_memory(round)
            || self.shutdowns.get(&round).is_some_and(|at| *at <= exchange.ended);
        if is_explained { Delivery::Exempt } else { delivery }
    }
}
