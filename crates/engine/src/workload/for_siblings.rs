//! The reference phases that let a check compare one variant with another.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, Result};
use reprolab_core::dialect::scoring;
use reprolab_core::progress::Progress;
use reprolab_core::record::{Distributions, Entry, VariantRecord, Writer};
use reprolab_core::scenario::Scoring;
use reprolab_core::util::digest;

use super::{reference, rescore};
use crate::engine::{HttpRequest, Installation, LiveEngine};

/// Records hold its tokens' digest, so a change to it makes older records unfit to compare with.
const TEXT: &str = include_str!("forced_text.txt");

pub async fn score(
    installation: &Rc<Installation>,
    record: &Rc<Writer>,
    progress: &Progress,
) -> Result<()> {
    let plan = &installation.plan;
    if plan.scoring == Scoring::default() {
        return Ok(());
    }
    let work = async |engine: &LiveEngine| {
        if plan.scoring.distributions {
            force_text(engine, false).await?;
        }
        score_replies(engine).await
    };
    reference::phase(installation, record, progress, work).await?;

    // Overriding the user's own setting would be no small change.
    let control = &plan.lab.rounding_control;
    let is_free = |flag: &String| plan.args.iter().all(|it| it.split('=').next() != Some(flag));
    if plan.scoring.control && control.first().is_some_and(is_free) {
        let mut changed = Installation::clone(installation);
        changed.plan.args.extend(control.clone());
        let work = async |engine: &LiveEngine| force_text(engine, true).await;
        reference::phase(&Rc::new(changed), record, progress, work).await?;
    }
    Ok(())
}

async fn force_text(engine: &LiveEngine, is_control: bool) -> Result<()> {
    engine.progress.running(if is_control {
        "measuring the noise floor"
    } else {
        "forcing tokens"
    });
    let scorer = reference::scorer(engine);
    let (split, places) = scorer.force(TEXT).await?;
    let digest = digest::of_json(&(split, scorer.api));
    engine.record.write(Entry::Distributions(Distributions { is_control, digest, places }))
}

/// A batch and two single tokens, which every build is given alike.
pub async fn send_fixed_text(engine: &LiveEngine) -> Result<()> {
    let scorer = reference::scorer(engine);
    scorer.prefill_and_decode(&scorer.tokenize(TEXT, true).await?).await
}

async fn score_replies(engine: &LiveEngine) -> Result<()> {
    let margins = &engine.plan().scoring.replies;
    engine.record.flush()?;
    let (record, mut exchanges) = (VariantRecord::open_unchecked(&engine.record.dir), Vec::new());
    record.each_exchange(|_, it| {
        exchanges.extend(margins.contains_key(&it.name).then(|| it.clone()))
    });
    let mut scored = HashSet::new();
    for exchange in &exchanges {
        engine.progress.running("scoring the replies");
        let observed = record.observation(exchange).context("can't read the record back")?;
        let [choice] = &observed.reply().choices[..] else { continue };
        let key = scoring::reply_key(&exchange.key, choice);
        if scored.insert(key.clone()) {
            let (request, margin) =
                (HttpRequest::recorded(&record, exchange)?, margins[&exchange.name]);
            let scores = rescore(&reference::scorer(engine), &request, choice, margin, key).await;
            engine.record.write(Entry::Rescore(scores))?;
        }
    }
    Ok(())
}
