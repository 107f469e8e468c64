//! Crashes and OOM kills, which hide the failures that are only their consequences.

use std::collections::{HashMap, HashSet};

use super::VariantView;
use super::oracle::delivery::{self, Delivery};
use crate::record::{Micros, Observation, OomKill};
use crate::scenario::Request;

/// A request that failed longer than this before the engine ended has failed on its own account.
const CONSEQUENCE_WINDOW: Micros = 5_000_000;

/// Both by round.
pub struct RootCauses {
    deaths: HashMap<u32, Micros>,
    out_of_memory: HashSet<u32>,
}

impl RootCauses {
    pub fn of(view: &VariantView) -> Self {
        let record = view.record;
        let engine = |round: u32| view.round(round).and_then(|round| round.engine);
        let mut out_of_memory: HashSet<u32> =
            record.oom_kills.iter().map(|kill| kill.round).collect();
        // A kill that lands as a round ends, or that takes only a worker, shows in the next round.
        for death in &record.deaths {
            let is_cause = |kill: &OomKill| {
                engine(kill.round) == engine(death.round)
                    && kill.at.abs_diff(death.at) <= CONSEQUENCE_WINDOW
            };
            if record.oom_kills.iter().any(is_cause) {
                out_of_memory.insert(death.round);
            }
        }
        let deaths = record.deaths.iter().map(|death| (death.round, death.at)).collect();
        Self { deaths, out_of_memory }
    }

    pub fn ran_out_of_memory(&self, round: u32) -> bool {
        self.out_of_memory.contains(&round)
    }

    pub fn delivery(&self, round: u32, request: &Request, observation: &Observation) -> Delivery {
        let exchange = &observation.exchange;
        let was_refused = exchange.status.is_some_and(|status| (300..500).contains(&status));
        let died_soon =
            self.deaths.get(&round).is_some_and(|at| *at <= exchange.ended + CONSEQUENCE_WINDOW);
        let is_explained = !was_refused && (died_soon || self.ran_out_of_memory(round));
        match delivery::judge(request, observation) {
            Delivery::Failed(..) if is_explained => Delivery::Exempt,
            delivery => delivery,
        }
    }
}
