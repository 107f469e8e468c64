//! A variant's record as it arrives at home, or fails to.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use reprolab_core::record::{
    BUILD_LOG_FILE, Entry, JOURNAL_FILE, LOG_FILE, OomKill, REFERENCE_LOG_FILE, Round, SEAL_FILE,
    Scope, Seal, Secrets, Usage, VariantRecord, Writer,
};
use reprolab_core::scenario::{Plan, Size};
use reprolab_core::util::text;
use reprolab_search::store::EVENTS_FILE;

pub fn append(dir: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    ensure!(name == text::slug(name) && name != SEAL_FILE, "`{name}` is no file of a record");
    let file = File::options().create(true).append(true).open(dir.join(name));
    file.and_then(|mut file| file.write_all(bytes))
        .with_context(|| format!("can't write the record in {}", dir.display()))
}

/// Seals the record, if it is what the agent sealed.
pub fn accept(dir: &Path, seal: &str, plan: &Plan, source_digest: Option<&str>) -> Result<()> {
    let seal = Seal::parse(seal.as_bytes()).context("the seal was damaged on its way")?;
    ensure!(seal.sha256 == Seal::digests(dir)?, "the record was damaged on its way");
    if source_digest.is_some()
        || plan.model.iter().chain(plan.models.values()).any(|it| it.path.is_some())
    {
        name_origins(dir, plan, source_digest)?;
    }
    Ok(seal.write(dir)?)
}

/// The agent knew a source or model that was sent only as a folder of its cache.
fn name_origins(dir: &Path, plan: &Plan, source_digest: Option<&str>) -> Result<()> {
    let (journal, new) = (dir.join(JOURNAL_FILE), dir.join(".journal"));
    let mut out = BufWriter::new(File::create(&new)?);
    for line in BufReader::new(File::open(&journal)?).split(b'\n') {
        let mut line = line?;
        if [r#"{"built""#, r#"{"model""#, r#"{"other_model""#]
            .iter()
            .any(|it| line.starts_with(it.as_bytes()))
        {
            let mut entry = serde_json::from_slice(&line)?;
            match (&mut entry, plan.source.as_ref().zip(source_digest), &plan.model) {
                (Entry::Built(engine), Some((source, digest)), _) => {
                    (engine.source, engine.source_digest) = (source.to_string(), digest.into());
                }
                (Entry::Model(facts), _, Some(model)) => facts.origin = model.to_string(),
                (Entry::OtherModel(name, facts), ..) if plan.models.contains_key(name) => {
                    facts.origin = plan.models[&*name].to_string()
                }
                _ => {}
            }
            line = serde_json::to_vec(&entry)?;
        }
        out.write_all(&line)?;
        out.write_all(b"\n")?;
    }
    out.flush()?;
    Ok(fs::rename(new, journal)?)
}

/// Seals an `error` for a variant that `target` gave no result for.
pub fn lose(dir: &Path, target: &str, reason: &str, secrets: &Secrets) -> Result<()> {
    end_with(dir, Entry::Lost(format!("no result from {target}: {reason}")), secrets)
}

pub fn fail(dir: &Path, error: String, secrets: &Secrets) -> Result<()> {
    end_with(dir, Entry::Error(error), secrets)
}

fn end_with(dir: &Path, last: Entry, secrets: &Secrets) -> Result<()> {
    let placement = VariantRecord::open_unchecked(dir).placement;
    let placed = placement.map(|it| Entry::Placed(Box::new(it)));
    replace(dir, placed.into_iter().chain([last]), secrets)
}

/// What has arrived about the host, the engine and the models.
pub fn facts(dir: &Path) -> Vec<Entry> {
    let VariantRecord { placement, engine, model, models, .. } = VariantRecord::open_unchecked(dir);
    let first = [
        placement.map(|it| Entry::Placed(Box::new(it))),
        engine.map(|it| Entry::Built(Box::new(it))),
        model.map(Entry::Model),
    ];
    let others = models.into_iter().map(|(name, facts)| Entry::OtherModel(name, facts));
    first.into_iter().flatten().chain(others).collect()
}

/// Seals an OOM kill that the agent did not live to write down, as the variant's only round.
pub fn run_out_of_memory(
    dir: &Path,
    facts: &[Entry],
    limit: Size,
    secrets: &Secrets,
) -> Result<()> {
    let limits = [("memory_max".to_owned(), limit.to_string())].into();
    let round = Round {
        id: 0,
        repeat: 0,
        step: None,
        index: 0,
        engine: None,
        began: 0,
        ended: 0,
        before: Usage::default(),
        after: Usage::default(),
        memory_sampled: None,
        device_memory: None,
    };
    let entries = [
        Entry::Scope(Scope { watches_memory: true, limits, ..Scope::default() }),
        Entry::OomKill(OomKill { round: 0, at: 0, count: 1, is_ours: false }),
        Entry::Round(round),
    ];
    replace(dir, facts.iter().cloned().chain(entries), secrets)
}

/// Of what had arrived, the logs and a search's events are kept. The rounds are not: whatever cut the work short may
/// have struck the engine first.
fn replace(dir: &Path, mut entries: impl Iterator<Item = Entry>, secrets: &Secrets) -> Result<()> {
    let aside = tempfile::Builder::new().prefix(".lost-").tempdir_in(dir.with_file_name(""))?;
    let mut logs = vec![LOG_FILE, BUILD_LOG_FILE, REFERENCE_LOG_FILE, EVENTS_FILE];
    logs.retain(|name| fs::rename(dir.join(name), aside.path().join(name)).is_ok());

    let record = Writer::create(dir, secrets.clone())?;
    logs.iter().try_for_each(|name| fs::rename(aside.path().join(name), dir.join(name)))?;
    entries.try_for_each(|entry| record.write(entry))?;
    record.seal()
}
