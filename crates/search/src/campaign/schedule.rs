//! What each block gets. Its number and the seed alone decide that.

use reprolab_core::scenario::hunt::Focus;

use super::{Campaign, Order};
use crate::case::Setup;
use crate::generate;

/// One block of `api` in so many has the user's own setup, on a server that lives for the whole search.
const LASTING_EVERY: u64 = 4;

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

    /// So many blocks in a row have every sort.
    pub(super) fn period(&self) -> u64 {
        LASTING_EVERY * self.cycle().len() as u64
    }
}

impl Campaign<'_> {
    pub(super) fn setup_of(&self, block: u64) -> Setup {
        let (order, plan) = (self.order, &self.engines.plans[0]);
        let (lab, (focus, index)) = (&plan.lab.hunt, order.place_of(block));
        let (number, models, sets) = match focus {
            _ if order.is_lasting(block) => return self.own_setup(),
            Focus::Api => (index - index / LASTING_EVERY, &order.models, &lab.flags[..]),
            Focus::Load => (index, &order.scripted_models, &lab.load.flags[..]),
            Focus::Templates if index < order.templates.len() as u64 => {
                (index, &order.templates, &[][..])
            }
            Focus::Templates => (index, &order.templates, &lab.templates.flags[..]),
        };
        let model = models.get(number as usize % models.len().max(1)).cloned();
        Setup {
            engine: 0,
            focus,
            model,
            flags: generate::flags(order.seed, number, sets, &plan.args),
        }
    }
}
