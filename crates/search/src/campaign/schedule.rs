//! What each block gets, which its number and the seed alone decide, and which block comes next.

use std::collections::HashMap;
use std::time::Instant;

use fastrand::Rng;
use reprolab_core::scenario::hunt::Focus;

use super::{Campaign, Order};
use crate::case::Setup;
use crate::generate;

/// One block of `api` in so many has the user's own setup, on a server that lives for the whole search.
const LASTING_EVERY: u64 = 4;
/// There are dozens of templates and architectures, so each engine gets no more cases than this.
const MOST_TURNS: u64 = 48;
/// With many templates, each gets fewer, so that a round through all of them stays this short.
const TURNS_OF_A_ROUND: u64 = 400;
const LEAST_TURNS: u64 = 8;
const MOST_WAYS: u64 = 8;
/// Most extremes are refused in a moment, which is far less than a start.
const LEAST_EXTREMES: u64 = 96;
/// A focus that has just yielded gets three times its share. Half of that gain goes in this time.
const HALF_LIFE: f64 = 20.0;
/// With a change to aim at, each focus begins as if it had spent so many seconds. Otherwise the
/// unlikely ones would all have their first block before the likely one has its second.
const HEAD_START: f64 = 20.0;
/// A block that has just begun counts as this many seconds, so that jobs begin with different foci.
const LEAST_BLOCK: f64 = 0.1;
/// After so many blocks in a row with no case, a focus has nothing more to give.
const MOST_IDLE: u32 = 40;

/// The blocks of one focus: those for the lasting server, or the others.
type Lane = (Focus, bool);

/// How far each focus has come.
#[derive(Default)]
pub struct Turns {
    /// The first block that no job has taken.
    next: HashMap<Lane, u64>,
    /// Seconds of jobs, in the blocks that have ended.
    spent: HashMap<Focus, f64>,
    /// By block: its focus, and when a job took it.
    running: HashMap<u64, (Focus, Instant)>,
    /// What it had spent when it last found something.
    last_yield: HashMap<Focus, f64>,
    /// How many of its last blocks had no case to send.
    idle: HashMap<Focus, u32>,
}

impl Turns {
    pub fn end_block(&mut self, block: u64, has_sent: bool) {
        let Some((focus, began)) = self.running.remove(&block) else { return };
        *self.spent.entry(focus).or_default() += began.elapsed().as_secs_f64();
        let idle = self.idle.entry(focus).or_default();
        *idle = if has_sent { 0 } else { *idle + 1 };
    }

    /// A block counts while it runs, or every job would take a focus whose blocks are long.
    fn spent_on(&self, focus: Focus) -> f64 {
        let running = self.running.values().filter(|it| it.0 == focus);
        let running = running.map(|it| it.1.elapsed().as_secs_f64().max(LEAST_BLOCK));
        self.spent.get(&focus).unwrap_or(&0.0) + running.sum::<f64>()
    }

    pub fn note_yield(&mut self, focus: Focus) {
        self.last_yield.insert(focus, self.spent_on(focus));
    }

    /// The focus with the least of this is next.
    fn debt(&self, focus: Focus, share: f64) -> f64 {
        let (spent, then) = (self.spent_on(focus), self.last_yield.get(&focus).unwrap_or(&0.0));
        spent / share / (1.0 + 2.0 * ((then - spent) / HALF_LIFE).exp2())
    }
}

impl Order {
    fn cycle(&self) -> &[Focus] {
        if self.focus.is_empty() { &[Focus::Api] } else { &self.focus }
    }

    pub fn has_focus(&self, focus: Focus) -> bool {
        self.cycle().contains(&focus)
    }

    /// A block's focus, and how many blocks of that focus come before it.
    pub(super) fn place_of(&self, block: u64) -> (Focus, u64) {
        let cycle = self.cycle();
        let at = (block % cycle.len() as u64) as usize;
        let count = |some: &[Focus]| some.iter().filter(|it| **it == cycle[at]).count() as u64;
        (cycle[at], block / cycle.len() as u64 * count(cycle) + count(&cycle[..at]))
    }

    pub(super) fn is_lasting(&self, block: u64) -> bool {
        matches!(self.place_of(block), (Focus::Api, index) if index.is_multiple_of(LASTING_EVERY))
    }
}

impl Campaign<'_> {
    /// With a number of cases, that is the lowest block, so that a seed gives the same cases. With a
    /// budget, each focus gets its share of the time, and more while it yields.
    pub(super) fn take_block(&self, may_be_lasting: bool) -> Option<u64> {
        let (order, turns) = (self.order, &mut *self.turns.borrow_mut());
        let is_left = |number: &u64| {
            let done = order.earlier.done.get(number).copied().unwrap_or(0);
            number % order.parts.max(1) == self.part && done < self.size_of(*number)
        };
        let lane_of = |block: u64| (order.place_of(block).0, order.is_lasting(block));
        let first_left = |lane: Lane| {
            // With some numbers of parts, a host has no blocks of some lanes.
            let from = turns.next.get(&lane).copied().unwrap_or(0);
            let last_done = order.earlier.done.keys().next_back().copied().unwrap_or(0);
            let to = from.max(last_done)
                + LASTING_EVERY * order.cycle().len() as u64 * order.parts.max(1);
            (from..=to).filter(|it| lane_of(*it) == lane).find(is_left)
        };
        let lanes = Focus::ALL
            .into_iter()
            .filter(|it| order.has_focus(*it) && turns.idle.get(it) < Some(&MOST_IDLE))
            .map(|it| (it, false));
        let lanes = lanes.chain(may_be_lasting.then_some((Focus::Api, true)));
        let head_start = if self.engines.reach.borrow().has_change() { HEAD_START } else { 0.0 };
        let debt = |block: u64| {
            let focus = lane_of(block).0;
            let share = order.cycle().iter().filter(|it| **it == focus).count() as f64
                * self
                    .engines
                    .reach
                    .borrow()
                    .weight_of(focus, &self.engines.plans[0].lab.hunt.code);
            if order.cases.is_some() { 0.0 } else { turns.debt(focus, share) + head_start / share }
        };
        let next = lanes
            .filter_map(first_left)
            .min_by(|a, b| debt(*a).total_cmp(&debt(*b)).then(a.cmp(b)));
        let number = next.filter(|_| self.goes_on())?;
        turns.next.insert(lane_of(number), number + 1);
        turns.running.insert(number, (lane_of(number).0, Instant::now()));
        Some(number)
    }

    pub(super) fn most_cases(&self, focus: Focus) -> u64 {
        let usual = self.engines.plans[0].lab.hunt.cases_per_engine();
        match focus {
            Focus::Templates => {
                let share = TURNS_OF_A_ROUND / self.order.templates.len().max(1) as u64;
                usual.min(share.clamp(LEAST_TURNS, MOST_TURNS))
            }
            Focus::Features => usual.min(MOST_TURNS),
            Focus::Architectures => MOST_WAYS,
            Focus::Limits => usual.max(LEAST_EXTREMES),
            Focus::Api | Focus::Load => usual,
        }
    }

    /// How many cases a block has.
    pub(super) fn size_of(&self, block: u64) -> u64 {
        let (cycle, most) = (self.order.cycle(), |focus: &Focus| self.most_cases(*focus));
        let (rounds, at) = (block / cycle.len() as u64, block as usize % cycle.len());
        let before = rounds * cycle.iter().map(most).sum::<u64>()
            + cycle[..at].iter().map(most).sum::<u64>();
        self.order
            .cases
            .map_or(u64::MAX, |cases| cases.saturating_sub(before))
            .min(most(&cycle[at]))
    }

    /// For `architectures` this is only the plainest setup, since the engine is asked for the real one.
    pub(super) fn setup_of(&self, block: u64) -> Setup {
        let (order, plan) = (self.order, &self.engines.plans[0]);
        let (lab, (focus, index)) = (&plan.lab.hunt, order.place_of(block));
        let (number, models, sets) = match focus {
            Focus::Architectures => return self.own_setup(),
            // Each feature has a turn, and each way to switch it on, before any has a second.
            Focus::Features => {
                let count = lab.features.len().max(1) as u64;
                let place = index.wrapping_add(order.seed) % count;
                let mut setup = self.with_feature(place as usize, index / count);
                let sets = lab.flags.iter().filter(|it| it.is_usual() || index / count % 2 == 1);
                let taken = [&plan.args[..], &setup.flags.concat()].concat();
                let sets = Vec::from_iter(sets.cloned());
                setup.flags.extend(generate::flags(order.seed, index, &sets, &taken));
                return setup;
            }
            Focus::Limits => return self.limits_setup(index),
            _ if order.is_lasting(block) => return self.own_setup(),
            Focus::Api => (index - index / LASTING_EVERY, &order.models, &lab.flags[..]),
            Focus::Load => (index, &order.scripted_models, &lab.load.flags[..]),
            Focus::Templates if index < order.templates.len() as u64 => {
                (index, &order.templates, &[][..])
            }
            Focus::Templates => (index, &order.templates, &lab.templates.flags[..]),
        };
        // A short hunt gets through only some templates, so each seed begins with another.
        let first = if focus == Focus::Templates { order.seed % 1009 * 17 } else { 0 };
        let model = models.get((first + number) as usize % models.len().max(1)).cloned();
        let (surface, mut rng) = (self.surface(), Rng::with_seed(order.seed ^ block).fork());
        let drawn = generate::flags(order.seed, number, sets, &plan.args);
        let mut flags =
            Vec::from_iter(drawn.iter().filter_map(|it| rng.choice(surface.expand(it))));
        // The lab's own sets are what most deployments have, so every other engine has only those.
        if focus == Focus::Api && number % 2 == 1 && !order.has_fixed_args {
            flags.retain(|_| rng.bool());
            let taken = [&lab.args[..], &plan.args, &flags.concat()].concat();
            flags.extend(surface.flags_for(order.seed, number / 2, &taken));
            let aim = self.engines.reach.borrow().aim(focus);
            let named =
                surface.flags.iter().filter(|it| aim.names(&it.name) && it.is_absent_from(&taken));
            flags.extend(
                rng.choice(Vec::from_iter(named)).and_then(|it| rng.choice(&it.settings).cloned()),
            );
        }
        Setup { focus, flags, ..self.setup_with(model) }
    }

    /// With the lab's feature at `place`, switched on in the way whose turn it is.
    pub(super) fn with_feature(&self, place: usize, turn: u64) -> Setup {
        let (lab, surface) = (&self.engines.plans[0].lab.hunt, self.surface());
        let Some((name, feature)) = lab.features.get_index(place) else {
            return self.own_setup();
        };
        let ways = Vec::from_iter(feature.one_of.iter().flat_map(|it| surface.expand(it)));
        let way = ways.get(turn as usize % ways.len().max(1)).cloned().unwrap_or_default();
        let model = feature.model.clone().filter(|it| self.order.models.contains(it));
        Setup {
            feature: Some(name.clone()),
            flags: vec![way],
            ..self.setup_with(model.or(self.plainest_model()))
        }
    }
}
