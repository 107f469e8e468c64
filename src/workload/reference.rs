//! Reference phases: what the judge needs besides the steps, asked of an engine of its own, so that
//! it neither warms a cache for the steps nor inherits their corruption.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::bench::Bench;
use super::http::{self, Identity, Incoming, Outgoing, Patience};
use super::prompts::Prompts;
use super::server::Server;
use super::{Site, compose, rescore};
use crate::dialect::Reply;
use crate::dialect::scoring::{self, Caller, Scorer};
use crate::record::{Ending, Entry, Exchange, Purpose, VariantRecord};
use crate::scenario::Check;
use crate::util::text::clip;

/// Of each request's prompts, this many are measured.
const MAX_MEASURED: u64 = 2000;
const MAX_MEASURED_TOKENS: u64 = 4_000_000;

struct Reference<'a> {
    bench: &'a Bench<'a>,
    server: Server,
}

impl Reference<'_> {
    async fn send(&self, identity: Identity<'_>, request: &Outgoing) -> Result<Incoming> {
        let (site, client) = (self.bench.site, &self.server.client);
        let step = site
            .plan
            .step_of_request(identity.name)
            .and_then(|index| site.plan.steps[index].timeout);
        let timeouts = site.plan.timeouts;
        let patience = Patience {
            request: step.map_or(timeouts.request(), |time| time.0),
            stall: timeouts.stall(),
            disconnect: None,
        };
        let incoming = client.send(client.prepare(request)?, patience, || ()).await?;
        http::record(site.record, identity, request, &incoming)?;
        Ok(incoming)
    }

    fn scorer(&self) -> Scorer<'_, Self> {
        Scorer {
            api: self.bench.site.plan.lab.api,
            caller: self,
            model: self.server.model.as_deref(),
        }
    }
}

impl Caller for Reference<'_> {
    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        let request = Outgoing {
            method: "POST".into(),
            path: path.into(),
            headers: compose::credentials(self.bench),
            body: body.to_string().into(),
        };
        let incoming = self
            .send(Identity { purpose: Purpose::Reference, name: "", copy: 0, key: None }, &request)
            .await?;
        let status = incoming
            .status
            .ok_or_else(|| anyhow!("{path} gave no reply: {:?}", incoming.ending))?;
        ensure!(
            status == 200,
            "{path} answered {status}: {}",
            clip(&String::from_utf8_lossy(&incoming.bytes), 200)
        );
        serde_json::from_slice(&incoming.bytes).with_context(|| format!("{path} gave no JSON"))
    }
}

/// Runs `work` on an engine of its own. Returns why that engine fell short, if it did.
async fn phase(
    site: &Site<'_>,
    state: &Path,
    work: impl AsyncFnOnce(&Reference) -> Result<()>,
) -> Result<Option<String>> {
    let failure = site
        .on_bench(state, async |bench| {
            let reference = match Server::start(bench, None).await? {
                Ok(server) => Reference { bench, server },
                Err(failure) => return Ok(Some(format!("the reference engine {failure}"))),
            };
            let worked = work(&reference).await;
            reference.server.stop(bench).await?;
            Ok(worked.err().map(|error| format!("{error:#}")))
        })
        .await?;
    failure
        .iter()
        .try_for_each(|reason| site.record.write(Entry::ReferenceFailed(reason.clone())))?;
    Ok(failure)
}

/// Before the steps: measures `{tokens: N}` prompts with the engine's own tokenizer.
pub async fn size_prompts(site: &Site<'_>, state: &Path) -> Result<Prompts> {
    let (plan, mut prompts) = (site.plan, Prompts::new(site.seed));
    if plan.requests().all(|(_, request)| request.prompt_tokens().is_none()) {
        return Ok(prompts);
    }
    // If this engine doesn't start, the steps find that out for themselves, and it is their finding.
    let failure = phase(site, state, async |reference| {
        site.progress.activity("measuring prompts");
        let length = async |text: &str| Ok(reference.scorer().tokenize(text, false).await?.len());
        for (step, (name, request)) in
            plan.steps.iter().flat_map(|step| step.send.iter().map(move |request| (step, request)))
        {
            let Some(tokens) = request.prompt_tokens() else { continue };
            let planned = u64::from(plan.rounds(step))
                .saturating_mul(plan.repeat.into())
                .saturating_mul(request.copies().into());
            let count = if step.duration.is_some() { 200 } else { planned };
            prompts
                .measure(
                    name,
                    tokens,
                    count.min(MAX_MEASURED).min(MAX_MEASURED_TOKENS / u64::from(tokens)),
                    length,
                )
                .await?;
        }
        Ok(())
    })
    .await?;
    prompts.failure = failure;
    Ok(prompts)
}

/// After the steps: sends alone each request that a `same_as: solo` looks at, and re-scores the
/// replies that differ.
pub async fn compare_with_solo(site: &Site<'_>, state: &Path) -> Result<()> {
    let checks: Vec<&Check> = site
        .plan
        .all_checks()
        .flat_map(|(_, check)| check.leaves())
        .filter(|check| check.is_solo())
        .collect();
    if checks.is_empty() {
        return Ok(());
    }
    site.record.flush()?;
    let record = VariantRecord::open_unchecked(&site.record.dir);
    let mut loaded = Vec::new();
    record.each_exchange(|_, exchange| {
        let is_compared = checks.iter().any(|check| check.request.as_ref() == Some(&exchange.name));
        if is_compared && exchange.ending == Ending::Complete {
            loaded.push(exchange.clone());
        }
    });
    if loaded.is_empty() {
        return Ok(());
    }
    phase(site, state, async |reference| {
        site.progress.activity("sending each request alone");
        let (mut solos, distinct) = (
            HashMap::new(),
            loaded.iter().map(|exchange| &exchange.key).collect::<HashSet<_>>().len(),
        );
        for exchange in &loaded {
            if !solos.contains_key(&exchange.key) {
                site.progress.advanced(solos.len() as u64, Some(distinct as u64));
                let identity = Identity {
                    purpose: Purpose::Solo,
                    name: &exchange.name,
                    copy: 0,
                    key: Some(&exchange.key),
                };
                let solo = reference.send(identity, &as_sent(site, &record, exchange)?).await?;
                ensure!(
                    solo.ending == Ending::Complete,
                    "`{}` failed when it was sent alone: {:?}",
                    exchange.name,
                    solo.ending
                );
                let bytes = site.record.secrets.scrub(&solo.bytes).into_owned();
                solos.insert(
                    &exchange.key,
                    Reply::parse(&exchange.path, solo.content_type.as_deref(), bytes).choices,
                );
            }
        }

        site.progress.activity("re-scoring the replies that differ");
        let mut scored = HashSet::new();
        for (index, exchange) in loaded.iter().enumerate() {
            site.progress.advanced(index as u64, Some(loaded.len() as u64));
            let margins = checks
                .iter()
                .filter(|check| check.request.as_ref() == Some(&exchange.name))
                .map(|check| check.margin());
            let reply = Reply::parse(
                &exchange.path,
                exchange.content_type.as_deref(),
                record.bytes(exchange.reply).unwrap_or_default(),
            );
            let [choice] = &reply.choices[..] else { continue };
            let key = scoring::reply_key(&exchange.key, choice);
            let differs = solos[&exchange.key].first().is_some_and(|solo| solo.text != choice.text);
            if differs
                && !choice.has_extras
                && !site.plan.schemas.contains_key(&exchange.name)
                && scored.insert(key.clone())
            {
                let request = as_sent(site, &record, exchange)?;
                let rescore = rescore::rescore(
                    &reference.scorer(),
                    &request,
                    choice,
                    margins.fold(0.0, f64::max),
                    key,
                )
                .await;
                site.record.write(Entry::Rescore(rescore))?;
            }
        }
        Ok(())
    })
    .await
    .map(drop)
}

/// A recorded request, with its secrets put back.
fn as_sent(site: &Site, record: &VariantRecord, exchange: &Exchange) -> Result<Outgoing> {
    let restore = |text: &str, in_json: bool| {
        site.record.secrets.values().iter().fold(text.to_owned(), |text, (name, value)| {
            let quoted = Value::from(value.as_str()).to_string();
            text.replace(
                &format!("{{{{ secret.{name} }}}}"),
                if in_json { &quoted[1..quoted.len() - 1] } else { value },
            )
        })
    };
    let body = record.bytes(exchange.body).context("can't read the record back")?;
    let body = String::from_utf8(body)
        .map_or_else(|error| error.into_bytes(), |text| restore(&text, true).into_bytes());
    Ok(Outgoing {
        method: exchange.method.clone(),
        path: restore(&exchange.path, false),
        headers: exchange
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), restore(value, false)))
            .collect(),
        body: body.into(),
    })
}
