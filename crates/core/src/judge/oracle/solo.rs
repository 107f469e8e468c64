//! `same_as: solo`: a reply under load against the reply to the same request alone.

use super::compare::{same, same_ends};
use super::delivery::{self, Delivery};
use super::schema::SchemaJudge;
use super::select::{Selection, Selector};
use super::show::diff;
use super::{CheckOutcome, Kind};
use crate::dialect::{Asked, Choice};
use crate::record::{Observation, Rescore};
use crate::scenario::Lab;
use crate::scenario::Request;

pub struct Twins<'a> {
    pub lab: &'a Lab,
    pub request: &'a Request,
    pub asked: &'a Asked,
    pub schema: Option<&'a serde_json::Value>,
    pub loaded: &'a Observation,
    pub solo: &'a Observation,
}

/// `selection` is from the loaded reply. `rescore` gives its scores, or why there are none.
/// The error says why the two can't be compared.
pub fn judge<'a>(
    twins: &Twins,
    selector: &Selector,
    selection: &Selection,
    rescore: impl Fn(&Choice) -> Result<&'a Rescore, String>,
) -> Result<CheckOutcome, String> {
    let check = &selector.check;
    let (reply, solo) = (twins.loaded.reply(), twins.solo.reply());
    if !matches!(
        delivery::judge(twins.lab, twins.request, twins.asked, twins.solo),
        Delivery::Sound
    ) {
        return Err(format!("the request failed when it was sent alone: {}", solo.excerpt()));
    }
    let texts = reply.choices.first().zip(solo.choices.first());
    let Some((ours, theirs)) = texts.filter(|_| check.forgives_drift()) else {
        let alone = selector.in_reply(twins.request, twins.solo)?;
        return Ok(same(selection, &alone, check, "solo"));
    };
    if reply.generated() == solo.generated() {
        return Ok(same_ends(&[ours.end()], &[theirs.end()], "solo"));
    }
    let outcome = if let Some(schema) = twins.schema {
        // llama.cpp gives likelihoods from before the grammar's mask, so a forced token looks
        // corrupt.
        SchemaJudge::new(schema)?
            .judge(reply, |choice| twins.asked.may_be_unfinished(reply, choice))
    } else if reply.choices.len() > 1 || !ours.has_only_text() || !theirs.has_only_text() {
        let what = "reasoning, tool calls or several choices";
        return Err(format!("the reply differs from solo, and {what} can't be re-scored"));
    } else {
        let outcome = by_gaps(rescore(ours)?, check.margin())?;
        let control = rescore(theirs).and_then(|scores| by_gaps(scores, check.margin()));
        if let (CheckOutcome::Failed(_), Ok(CheckOutcome::Failed(alone))) = (&outcome, control) {
            return Err(format!(
                "the reply differs from solo, and likelihoods can't judge it, since the server's sampler has a bias of its own: even alone, {}",
                alone.evidence
            ));
        }
        outcome.and(|| kept_its_end(ours, theirs))
    };
    Ok(outcome.with(|failure| {
        failure.detail = Some(diff(&theirs.text, &ours.text, "solo", "under load"))
    }))
}

/// Every token may be likely, and some still have been lost from the end.
fn kept_its_end(ours: &Choice, solo: &Choice) -> CheckOutcome {
    let lost = solo.text.strip_prefix(&ours.text).unwrap_or_default();
    if !ours.was_cut_off() || lost.split_whitespace().count() <= 2 {
        return CheckOutcome::Passed;
    }
    let evidence =
        "the reply claims to have reached its token limit, and stops short of the solo reply";
    CheckOutcome::failed(Kind::Differs.of("lost end"), evidence)
}

pub fn by_gaps(rescore: &Rescore, margin: f64) -> Result<CheckOutcome, String> {
    let Some((index, token)) =
        rescore.tokens.iter().enumerate().find(|(_, token)| token.gap > margin)
    else {
        let obstacle = rescore
            .obstacle
            .as_deref()
            .unwrap_or("it was scored only up to a token within this margin");
        return rescore.complete.then_some(CheckOutcome::Passed).ok_or_else(|| {
            format!("the reply differs from solo, and can't be scored: {obstacle}")
        });
    };
    let evidence = format!(
        "token {} {:?} lies {}{:.2} nats below the best one, {:?}",
        index + 1,
        token.text,
        if token.at_least { "more than " } else { "" },
        token.gap,
        token.best
    );
    Ok(CheckOutcome::failed(Kind::Differs.of("unlikely token"), evidence)
        .wanted(format!("every token within {margin} of the best")))
}
