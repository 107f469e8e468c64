//! The reference for `same_as: solo`: each request is sent alone, and replies that differ are
//! re-scored.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use super::{reference, rescore};
use crate::dialect::scoring;
use crate::engine::{Case, HttpRequest, LiveEngine, Timeouts};
use crate::record::{Ending, Entry, Exchange, Purpose, Secrets, VariantRecord, Writer};
use crate::scenario::{Check, Plan};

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
        let solo_texts = self.send_alone(engine).await?;
        engine.progress.running("re-scoring the replies that differ");
        let mut scored = HashSet::new();
        for (index, exchange) in self.exchanges.iter().enumerate() {
            engine.progress.advanced(index as u64, Some(self.exchanges.len() as u64));
            let observed =
                self.record.observation(exchange).context("can't read the record back")?;
            let [choice] = &observed.reply().choices[..] else { continue };
            let key = scoring::reply_key(&exchange.key, choice);
            let differs =
                solo_texts[&*exchange.key].as_ref().is_some_and(|text| *text != choice.text);
            let can_be_scored =
                !choice.has_extras && !self.plan.schemas.contains_key(&exchange.name);
            if differs && can_be_scored && scored.insert(key.clone()) {
                let request = self.as_sent(exchange, &engine.record.secrets)?;
                let margin =
                    solo_checks(self.plan, &exchange.name).map(Check::margin).fold(0.0, f64::max);
                let scorer = reference::scorer(engine);
                let rescore = rescore::rescore(&scorer, &request, choice, margin, key).await;
                engine.record.write(Entry::Rescore(rescore))?;
            }
        }
        Ok(())
    }

    /// Returns the text of each distinct request's reply, by the request's key.
    async fn send_alone(&self, engine: &LiveEngine) -> Result<IndexMap<&str, Option<String>>> {
        engine.progress.running("sending each request alone");
        let mut distinct = IndexMap::new();
        for exchange in &self.exchanges {
            distinct.entry(&*exchange.key).or_insert(exchange);
        }
        let mut texts = IndexMap::new();
        for (key, exchange) in &distinct {
            engine.progress.advanced(texts.len() as u64, Some(distinct.len() as u64));
            let name = &exchange.name;
            let timeout = self.plan.step_of_request(name).and_then(|step| step.load()?.timeout);
            let case = Case {
                purpose: Purpose::Solo,
                name,
                copy: 0,
                request: &self.as_sent(exchange, &engine.record.secrets)?,
                timeouts: Timeouts::new(self.plan, timeout),
            };
            let solo = engine.send(case, || ()).await?;
            let ending = &solo.exchange.ending;
            ensure!(
                *ending == Ending::Complete,
                "`{name}` failed when it was sent alone: {ending:?}"
            );
            texts.insert(*key, solo.reply().text().map(str::to_owned));
        }
        Ok(texts)
    }

    /// A recorded request, with its secrets put back.
    fn as_sent(&self, exchange: &Exchange, secrets: &Secrets) -> Result<HttpRequest> {
        let body = self.record.bytes(exchange.body).context("can't read the record back")?;
        let body = match String::from_utf8(body) {
            Ok(text) => secrets.restore(&text, true).into_bytes(),
            Err(binary) => binary.into_bytes(),
        };
        let header =
            |(name, value): (&String, &String)| (name.clone(), secrets.restore(value, false));
        Ok(HttpRequest {
            method: exchange.method.clone(),
            path: secrets.restore(&exchange.path, false),
            headers: exchange.headers.iter().map(header).collect(),
            body: body.into(),
        })
    }
}
