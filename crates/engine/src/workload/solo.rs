//! The reference for `same_as: solo`: each request is sent alone, and replies that differ are
//! re-scored.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use reprolab_core::dialect::{Choice, scoring};
use reprolab_core::record::{Ending, Entry, Exchange, Purpose, VariantRecord, Writer};
use reprolab_core::scenario::{Check, Plan};
use serde_json::Map;

use super::{reference, rescore};
use crate::engine::{HttpRequest, LiveEngine, Outgoing, Role, Timeouts};

/// The requests of the steps that a `same_as: solo` looks at.
pub struct Compared<'a> {
    plan: &'a Plan,
    record: VariantRecord,
    exchanges: Vec<Exchange>,
}

fn solo_checks<'a>(plan: &'a Plan, request: &'a str) -> impl Iterator<Item = &'a Check> {
    plan.leaf_checks().filter(move |check| check.is_solo() && check.request() == Some(request))
}

impl<'a> Compared<'a> {
    /// None if there is nothing to compare.
    pub fn read(plan: &'a Plan, writer: &Writer) -> Result<Option<Self>> {
        if !plan.leaf_checks().any(Check::is_solo) {
            return Ok(None);
        }
        writer.flush()?;
        let record = VariantRecord::open_unchecked(&writer.dir);
        let mut exchanges = Vec::new();
        record.each_exchange(|_, exchange| {
            if exchange.ending == Ending::Complete && solo_checks(plan, &exchange.name).count() > 0
            {
                exchanges.push(exchange.clone());
            }
        });
        Ok((!exchanges.is_empty()).then_some(Self { plan, record, exchanges }))
    }

    pub async fn send_alone_and_rescore(&self, engine: &LiveEngine) -> Result<()> {
        let solos = self.send_alone(engine).await?;
        engine.progress.running("re-scoring the replies that differ");
        let mut scored = HashSet::new();
        for (index, exchange) in self.exchanges.iter().enumerate() {
            engine.progress.advanced(index as u64, Some(self.exchanges.len() as u64));
            let observed =
                self.record.observation(exchange).context("can't read the record back")?;
            let [choice] = &observed.reply().choices[..] else { continue };
            let Some(solo) = solos[&*exchange.key].as_ref() else { continue };
            let can_be_scored =
                choice.has_only_text() && !self.plan.schemas.contains_key(&exchange.name);
            if solo.text == choice.text || !can_be_scored {
                continue;
            }
            let margins = || solo_checks(self.plan, &exchange.name).map(Check::margin);
            let margin = margins().fold(0.0, f64::max);
            let strictest = margins().fold(margin, f64::min);
            let (request, scorer) =
                (HttpRequest::recorded(&self.record, exchange)?, reference::scorer(engine));
            // A reply that looks corrupt may only show that the server's sampler has a bias of its
            // own. The solo reply would show that too, so it is then scored as a control.
            for reply in [choice, solo] {
                let key = scoring::reply_key(&exchange.key, reply);
                if !scored.insert(key.clone()) {
                    break;
                }
                let rescore = rescore::rescore(&scorer, &request, reply, margin, key).await;
                let is_doubtful = rescore.tokens.iter().any(|token| token.gap > strictest);
                engine.record.write(Entry::Rescore(rescore))?;
                if !is_doubtful {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns the first choice of each distinct request's reply, by the request's key.
    async fn send_alone(&self, engine: &LiveEngine) -> Result<IndexMap<&str, Option<Choice>>> {
        engine.progress.running("sending each request alone");
        let mut distinct = IndexMap::new();
        for exchange in &self.exchanges {
            distinct.entry(&*exchange.key).or_insert(exchange);
        }
        let chooses_adapters = distinct.values().any(|exchange| {
            let body = self.record.bytes(exchange.body).unwrap_or_default();
            serde_json::from_slice(&body).is_ok_and(|body| scoring::chooses_adapters(&body))
        });
        let mut texts = IndexMap::new();
        for (key, exchange) in &distinct {
            engine.progress.advanced(texts.len() as u64, Some(distinct.len() as u64));
            let name = &exchange.name;
            let timeout = self.plan.step_of_request(name).and_then(|step| step.load()?.timeout);
            let mut request = HttpRequest::recorded(&self.record, exchange)?;
            // The subject has seen it before, and a reference engine may have with another adapter.
            if engine.role != Role::Reference || chooses_adapters {
                let (mut body, lab) =
                    (serde_json::from_slice::<Map<_, _>>(&request.body)?, &self.plan.lab.hunt);
                body.extend(lab.uncached.clone());
                body.extend(
                    lab.salt.clone().map(|key| (key, fastrand::u64(..).to_string().into())),
                );
                request.body = serde_json::to_vec(&body)?.into();
            }
            let sending = Outgoing {
                purpose: Purpose::Solo,
                name,
                copy: 0,
                request: &request,
                key: Some(key),
                timeouts: Timeouts::new(self.plan, timeout),
            };
            let solo = engine.send(sending, || ()).await?;
            let ending = &solo.exchange.ending;
            ensure!(
                *ending == Ending::Complete,
                "`{name}` failed when it was sent alone: {ending:?}"
            );
            texts.insert(*key, solo.reply().choices.first().cloned());
        }
        Ok(texts)
    }
}
