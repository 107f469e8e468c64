//! What the blocks of `limits` take to extremes: plain requests, a feature's requests, and flags.

use fastrand::Rng;
use reprolab_core::scenario::Size;
use reprolab_core::scenario::hunt::Focus;

use super::Campaign;
use crate::case::{Case, Setup};
use crate::generate::{Capabilities, Generator, extremes};
use crate::runner::{Runner, Session};

const ROOM_FOR_A_REQUEST: u64 = 2 << 30;
/// One that the engine dies of hides the others, so an engine gets only a few.
const FLAGS_AT_ONCE: usize = 3;

#[derive(Clone, Copy)]
enum Target {
    Requests,
    /// By its place among the lab's.
    Feature(usize),
    Flags,
}

impl Campaign<'_> {
    /// The target of the block with this index, and how many blocks of that target come before it.
    fn target_of(&self, index: u64) -> (Target, u64) {
        let features = self.engines.plans[0].lab.hunt.features.values().enumerate();
        let features = features.filter(|it| self.order.has_features && extremes::suit(it.1));
        let features = Vec::from_iter(features.map(|it| Target::Feature(it.0)));
        // Each takes a start, and shows a fault that only the server's owner can cause.
        let has_flags = !self.order.has_fixed_args && !self.engines.start_slowly();
        let kinds = 1 + u64::from(!features.is_empty()) + u64::from(has_flags);
        let (round, count) = (index / kinds, features.len() as u64);
        match index % kinds {
            0 => (Target::Requests, round),
            1 if count > 0 => {
                (features[(round.wrapping_add(self.order.seed) % count) as usize], round / count)
            }
            _ => (Target::Flags, round),
        }
    }

    pub(super) fn limits_setup(&self, index: u64) -> Setup {
        let plain = self.setup_with(self.plainest_model());
        let setup = match self.target_of(index) {
            (Target::Requests, _) => plain,
            (Target::Feature(place), _) => self.with_feature(place, 0),
            (Target::Flags, before) => {
                let plan = &self.engines.plans[0];
                let taken = [&plan.lab.hunt.args[..], &plan.args].concat();
                let all = self.surface().extreme_flags(self.order.seed, &taken);
                let own = all.chunks(FLAGS_AT_ONCE).nth(before as usize);
                Setup { flags: own.unwrap_or_default().into(), ..plain }
            }
        };
        let memory_max = self.measured_cap.get().copied().flatten();
        Setup { focus: Focus::Limits, memory_max, ..setup }
    }

    /// For the block with this index, whose engine can do that.
    pub(super) fn extremes_of(&self, index: u64, capabilities: &Capabilities) -> Vec<Case> {
        let (lab, size) =
            (&self.engines.plans[0].lab.hunt, self.most_cases(Focus::Limits) as usize);
        let generator = &mut Generator::new(Rng::with_seed(self.order.seed), lab, capabilities, 0);
        let part = |all: &[Case], before: u64| all.chunks(size).nth(before as usize).map(Vec::from);
        let own = match self.target_of(index) {
            (Target::Requests, before) => {
                part(self.extremes.get_or_init(|| extremes::of_requests(generator)), before)
            }
            (Target::Feature(place), before) => {
                part(&extremes::of_feature(generator, &lab.features[place]), before)
            }
            // The engine has had the smallest request on each route by now.
            (Target::Flags, _) => None,
        };
        own.unwrap_or_default()
    }

    /// The default cap is most of the host, which several engines must not be driven to at once.
    pub(super) fn fit_cap<R: Runner>(&self, session: &Session<'_, R>, setups: &mut [Setup]) {
        let plan = &self.engines.plans[0];
        if plan.limits.memory_max.or(plan.lab.hunt.memory_max).is_none() && !setups.is_empty() {
            let fitted = |at_rest: u64| Size(((2 * at_rest) >> 30 << 30) + ROOM_FOR_A_REQUEST);
            let cap =
                self.measured_cap.get_or_init(|| session.capped_memory_in_use(setups).map(fitted));
            setups.iter_mut().for_each(|it| it.memory_max = *cap);
        }
    }
}
