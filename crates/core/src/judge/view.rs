//! One variant's plan and record, with a way to its siblings.

use std::rc::Rc;

use super::oracle::CheckOutcome;
use super::patterns;
use super::tally::Tally;
use crate::record::{Exchange, Round, VariantRecord};
use crate::scenario::{Check, Plan, Scenario, Siblings};

#[derive(Clone, Copy)]
pub struct VariantView<'a> {
    pub plan: &'a Plan,
    pub record: &'a VariantRecord,
    scenario: &'a Scenario,
    siblings: &'a Siblings,
    records: &'a [VariantRecord],
}

impl<'a> VariantView<'a> {
    pub fn all(
        scenario: &'a Scenario,
        siblings: &'a Siblings,
        records: &'a [VariantRecord],
    ) -> Vec<Self> {
        let view = |(plan, record)| Self { plan, record, scenario, siblings, records };
        scenario.variants.iter().zip(records).map(view).collect()
    }

    pub fn sibling(&self, variant: &str) -> Option<Self> {
        let index = self.siblings.find(&self.plan.cell, variant)?;
        Some(Self { plan: &self.scenario.variants[index], record: &self.records[index], ..*self })
    }

    pub fn round(&self, id: u32) -> Option<Rc<Round>> {
        self.record.rounds.get(id as usize)
    }

    /// The repeats that began.
    pub fn repeats(&self) -> usize {
        let rounds = &self.record.rounds;
        rounds.last().map_or(0, |round| round.repeat as usize + 1).min(rounds.len())
    }

    pub fn as_run(&self, check: &Check) -> Result<Check, String> {
        patterns::as_run(check, self.record)
    }

    /// Whether it is shown, and changes no verdict.
    pub fn is_remark(&self, tally: &Tally) -> bool {
        tally.is_built_in && self.plan.only_remarks_on(&tally.name)
    }

    /// Says where a failure happened.
    pub fn placed(
        &self,
        outcome: CheckOutcome,
        round: &Round,
        exchange: Option<&Exchange>,
    ) -> CheckOutcome {
        outcome.at(exchange.map_or(round.ended, |exchange| exchange.ended)).with(|failure| {
            let repeat = (self.plan.repeat > 1).then(|| format!("repeat {}", round.repeat + 1));
            let step =
                round.step.as_ref().map(|step| format!("step {step}, round {}", round.index + 1));
            let request =
                exchange.map(|Exchange { name, copy, .. }| match self.plan.request(name) {
                    Some(request) if request.copies() > 1 || *copy > 0 => {
                        format!("request {name} (copy {})", copy + 1)
                    }
                    _ => format!("request {name}"),
                });
            failure.place =
                [repeat, step, request].into_iter().flatten().collect::<Vec<_>>().join(", ");
            failure.round = Some(round.id);
        })
    }
}
