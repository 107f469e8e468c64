//! `same_as: solo`.

use super::built_in::follows;
use super::compare::same;
use super::predicates::diff;
use super::subjects::{Found, Selector};
use super::tally::Finding;
use super::{Case, SchemaJudge};
use crate::dialect::{Reply, scoring};
use crate::record::{Ending, Exchange, Rescore};

pub fn judge(
    case: &Case,
    selector: &Selector,
    exchange: &Exchange,
    reply: &Reply,
    found: &Found,
) -> Finding {
    compare(case, selector, exchange, reply, found).unwrap_or_else(Finding::Unobserved)
}

fn compare(
    case: &Case,
    selector: &Selector,
    exchange: &Exchange,
    reply: &Reply,
    found: &Found,
) -> Result<Finding, String> {
    let (plan, record, check) = (case.plan(), case.record(), &selector.check);
    let no_reference = |what: &str| match &record.reference_failure {
        Some(reason) => format!("{what}: {}", reason.lines().next().unwrap_or_default()),
        None => format!("{what} in this record"),
    };
    let twin = record
        .solos
        .get(&exchange.key)
        .ok_or_else(|| no_reference("the request was not sent alone"))?;
    let solo = Reply::parse(
        &twin.path,
        twin.content_type.as_deref(),
        record.bytes(twin.reply).unwrap_or_default(),
    );
    let request = plan.request(&exchange.name).ok_or("the request is not in the plan")?;
    let is_sound = twin.ending == Ending::Complete
        && twin.status.is_some_and(|status| request.accepts(status));
    if !is_sound
        || (twin.succeeded()
            && (solo.error.is_some()
                || (solo.defect.is_some() && (solo.is_stream || !request.is_raw()))))
    {
        return Err(format!("the request failed when it was sent alone: {}", solo.excerpt()));
    }
    let (Some(ours), Some(theirs), true) =
        (reply.choices.first(), solo.choices.first(), check.forgives_drift())
    else {
        return Ok(same(
            found,
            &selector.in_reply(request, twin, &solo)?.values,
            check.within,
            "solo",
        ));
    };
    if reply.essence() == solo.essence() {
        return Ok(Finding::Passed);
    }
    let with_diff = |finding: Finding| {
        finding.with(|failure| {
            failure.detail = Some(diff(&theirs.text, &ours.text, "solo", "under load"))
        })
    };
    if let Some(schema) = plan.schemas.get(&exchange.name) {
        // llama.cpp gives likelihoods from before the grammar's mask, so a forced token looks corrupt.
        return Ok(with_diff(follows(&SchemaJudge::new(schema)?, reply)));
    }
    if reply.choices.len() > 1 || ours.has_extras || theirs.has_extras {
        return Err("the reply differs from solo, and reasoning, tool calls or several choices can't be re-scored".into());
    }
    let key = scoring::reply_key(&exchange.key, ours);
    let rescore = record
        .rescores
        .get(&key)
        .ok_or_else(|| no_reference("the reply differs from solo, and was not re-scored"))?;
    let finding = by_gaps(rescore, check.margin())?.and(|| {
        // Every token may be likely, and some still have been lost from the end.
        let lost_its_end = ours.was_cut_off() && theirs.text.starts_with(&ours.text) && theirs.text[ours.text.len()..].split_whitespace().count() > 2;
        if lost_its_end { Finding::failed("the reply claims to have reached its token limit, and stops short of the solo reply") } else { Finding::Passed }
    });
    Ok(with_diff(finding))
}

fn by_gaps(rescore: &Rescore, margin: f64) -> Result<Finding, String> {
    let Some((index, token)) =
        rescore.tokens.iter().enumerate().find(|(_, token)| token.gap > margin)
    else {
        let obstacle = rescore
            .obstacle
            .as_deref()
            .unwrap_or("it was scored only up to a token within this margin");
        return rescore.complete.then_some(Finding::Passed).ok_or_else(|| {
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
    Ok(Finding::failed(evidence)
        .with(|failure| failure.wanted = Some(format!("every token within {margin} of the best"))))
}
