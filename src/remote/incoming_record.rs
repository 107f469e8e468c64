//! A variant's record as it arrives at home, or fails to.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::record::{
    BUILD_LOG_FILE, Entry, JOURNAL_FILE, LOG_FILE, LOST, REFERENCE_LOG_FILE, SEAL_FILE, Seal,
    Secrets, VariantRecord, Writer,
};
use crate::scenario::Plan;
use crate::util::text;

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
    fail(dir, format!("{LOST}{target}: {reason}"), secrets)
}

/// Of what had arrived, the logs and the host are kept. The rounds are not: whatever cut the work
/// short may have struck the engine first.
pub fn fail(dir: &Path, error: String, secrets: &Secrets) -> Result<()> {
    let arrived = VariantRecord::open_unchecked(dir);
    let aside = tempfile::Builder::new().prefix(".lost-").tempdir_in(dir.with_file_name(""))?;
    let mut logs = vec![LOG_FILE, BUILD_LOG_FILE, REFERENCE_LOG_FILE];
    logs.retain(|name| fs::rename(dir.join(name), aside.path().join(name)).is_ok());

    let record = Writer::create(dir, secrets.clone())?;
    logs.iter().try_for_each(|name| fs::rename(aside.path().join(name), dir.join(name)))?;
    if let Some(placement) = arrived.placement {
        record.write(Entry::Placed(Box::new(placement)))?;
    }
    record.write(Entry::Error(error))?;
    record.seal()
}
