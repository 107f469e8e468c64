//! Reference phases: what the judge needs besides the steps. Each has an engine of its own, so that
//! it neither warms a cache for the steps nor inherits their corruption.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use reprolab_core::dialect::scoring::{Caller, Scorer};
use reprolab_core::progress::Progress;
use reprolab_core::record::{Entry, Purpose, Writer};
use reprolab_core::scenario::Plan;
use serde_json::Value;

use super::Prompts;
use crate::engine::{HttpRequest, Installation, LiveEngine, Outgoing, Role, Timeouts};

/// Of each request's prompts, this many are measured.
const MAX_MEASURED: u64 = 2000;
const MAX_COUNTED_IN_CHATS: u64 = 32;
const MAX_MEASURED_TOKENS: u64 = 4_000_000;
/// For a step that sends for a duration, and so has no count.
const MEASURED_FOR_DURATION: u64 = 200;

/// Runs `work` on an engine of its own. Returns why that engine fell short, if it did.
pub async fn phase(
    installation: &Rc<Installation>,
    record: &Rc<Writer>,
    progress: &Progress,
    work: impl AsyncFnOnce(&LiveEngine) -> Result<()>,
) -> Result<Option<String>> {
    let mut engine = LiveEngine::open(installation, Role::Reference, record, progress).await?;
    let attempt = async {
        if let Some(failure) = engine.start(None).await? {
            return Ok(Some(format!("the reference engine {failure}")));
        }
        let worked = work(&engine).await;
        engine.stop().await?;
        Ok(worked.err().map(|error| format!("{error:#}")))
    };
    let result = progress.unless_stopped(attempt).await;
    let failure = engine.close(result).await?;
    if let Some(reason) = &failure {
        record.write(Entry::ReferenceFailed(reason.clone()))?;
    }
    Ok(failure)
}

pub fn scorer(engine: &LiveEngine) -> Scorer<'_, LiveEngine> {
    Scorer { api: engine.plan().lab.api, caller: engine, model: engine.model.as_deref() }
}

/// The engine failed a question of the tool's own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unanswered(String);

impl Caller for LiveEngine {
    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        let sending = Outgoing {
            purpose: Purpose::Reference,
            name: "",
            copy: 0,
            request: &HttpRequest::post(path, self.credentials(), &body),
            key: None,
            timeouts: Timeouts::new(self.plan(), None),
        };
        let observed = self.send(sending, || ()).await?;
        let ending = &observed.exchange.ending;
        let status = observed
            .exchange
            .status
            .ok_or_else(|| Unanswered(format!("{path} gave no reply: {ending:?}")))?;
        let text = String::from_utf8_lossy(&observed.bytes);
        ensure!(
            status == 200,
            Unanswered(format!(
                "{path} answered {status}: {}",
                reprolab_core::util::text::clip(&text, 200)
            ))
        );
        serde_json::from_str(&text).with_context(|| Unanswered(format!("{path} gave no JSON")))
    }
}

/// Fits the plan's `{tokens: N}` prompts to the engine's own tokenizer.
pub async fn measure_prompts(
    engine: &LiveEngine,
    plan: &Plan,
    prompts: &mut Prompts,
) -> Result<()> {
    if plan.requests().all(|(_, request)| request.seeded().is_none()) {
        return Ok(());
    }
    let scorer = scorer(engine);
    let has_tokenizer = scorer.api.takes_tokens() || scorer.tokenize("a", false).await.is_ok();
    // A letter is one token in any vocabulary, so the rest is the chat template's.
    let of_template =
        if has_tokenizer { 0 } else { scorer.count_in_chat("a").await?.saturating_sub(1) };
    let length = async |text: &str| match has_tokenizer {
        true => Ok(scorer.tokenize(text, false).await?.len()),
        false => Ok(scorer.count_in_chat(text).await?.saturating_sub(of_template) as usize),
    };
    let most = if has_tokenizer { MAX_MEASURED } else { MAX_COUNTED_IN_CHATS };
    for step in &plan.steps {
        for (name, request) in step.requests() {
            let Some(seeded) = request.seeded() else { continue };
            engine.progress.running("measuring prompts");
            let factors = [plan.rounds(step), plan.repeat, request.copies()].map(u64::from);
            let planned = match step.duration() {
                Some(_) => MEASURED_FOR_DURATION,
                None => factors.into_iter().fold(1, u64::saturating_mul),
            };
            let count = planned.min(most).min(MAX_MEASURED_TOKENS / u64::from(seeded.tokens.get()));
            prompts.measure(name, seeded, count, length).await?;
        }
    }
    Ok(())
}
