//! `overlap`: proof that one request was answered while another was still in its prefill.

use super::VariantView;
use super::oracle::delivery::Delivery;
use super::oracle::{CheckOutcome, Kind};
use super::tally::Tally;
use crate::record::{Ending, Exchange, Micros, Round};
use crate::scenario::check::Overlap;

/// Less than this could be the order in which two replies of one batch were written.
const LEAD: Micros = 10_000;

pub struct Watch<'a> {
    view: VariantView<'a>,
    pair: &'a Overlap,
    round: Option<u32>,
    /// As (sent, first token), for each copy in the round.
    prefills: Vec<(Micros, Micros)>,
    answers: Vec<(Micros, Micros)>,
    /// A request of the pair failed, so not overlapping is a consequence.
    disturbed: bool,
}

impl<'a> Watch<'a> {
    pub fn new(view: &VariantView<'a>, pair: &'a Overlap) -> Self {
        Self {
            view: *view,
            pair,
            round: None,
            prefills: Vec::new(),
            answers: Vec::new(),
            disturbed: false,
        }
    }

    pub fn take(
        &mut self,
        round: &Round,
        exchange: &Exchange,
        delivery: &Delivery,
        tally: &mut Tally,
    ) {
        let is_prefill = exchange.name == self.pair.prefill;
        if !is_prefill && exchange.name != self.pair.first_token {
            return;
        }
        if self.round != Some(round.id) {
            self.close_round(tally);
            self.round = Some(round.id);
        }
        let gave_up = exchange.ending == Ending::Disconnected;
        self.disturbed |= !matches!(delivery, Delivery::Sound) && !gave_up;
        if is_prefill {
            self.prefills.extend(exchange.first_token.map(|first| (exchange.sent, first)));
        } else {
            self.answers.extend(
                exchange
                    .first_token
                    .or((!gave_up).then_some(exchange.ended))
                    .map(|first| (exchange.sent, first)),
            );
        }
    }

    pub fn close_round(&mut self, tally: &mut Tally) {
        let mut prefills = std::mem::take(&mut self.prefills);
        let answers = std::mem::take(&mut self.answers);
        let disturbed = std::mem::take(&mut self.disturbed);
        let Some(round) = self.round.take().and_then(|id| self.view.round(id)) else {
            return;
        };
        // After this, each entry has the latest first token of all the prefills sent so far.
        prefills.sort_unstable();
        for index in 1..prefills.len() {
            prefills[index].1 = prefills[index].1.max(prefills[index - 1].1);
        }
        let lead = |(sent, first): &(Micros, Micros)| {
            let earlier = prefills
                .partition_point(|(prefill_sent, _)| prefill_sent <= sent)
                .checked_sub(1)?;
            Some(prefills[earlier].1 as i64 - *first as i64)
        };
        let Overlap { prefill, first_token } = self.pair;
        let outcome = match answers.iter().filter_map(lead).max() {
            Some(lead) if lead >= LEAD as i64 => CheckOutcome::Passed,
            _ if disturbed => return,
            _ if prefills.is_empty() || answers.is_empty() => {
                CheckOutcome::Unobserved("a first token was not seen".into())
            }
            Some(lead) => {
                let order = if lead < 0 { "after" } else { "before" };
                CheckOutcome::failed(
                    Kind::NoOverlap.of(""),
                    format!(
                        "`{first_token}` was answered {} ms {order} `{prefill}`, and not during \
                         its prefill",
                        lead.abs() / 1000
                    ),
                )
            }
            None => CheckOutcome::failed(
                Kind::NoOverlap.of(""),
                format!("`{first_token}` was sent before `{prefill}`"),
            ),
        };
        tally.note(round.id as usize, self.view.placed(outcome, &round, None));
    }
}
