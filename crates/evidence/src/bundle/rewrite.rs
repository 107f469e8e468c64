//! Copies a record without its private text, and with its long logs cut.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::RegexSet;
use reprolab_core::dialect::{Reply, scoring};
use reprolab_core::error::InputError;
use reprolab_core::judge::patterns;
use reprolab_core::record::*;
use reprolab_core::scenario::Check;
use reprolab_core::util::{digest, files};
use serde_json::Value;

use super::manifest::Cut;
use super::redact::Redactor;
use super::trim::{self, Keep};
use super::{LOG_ENDS, RUN_DIR, archive, verify};

#[derive(Default)]
pub struct Copied {
    pub cuts: Vec<Cut>,
    pub warnings: Vec<String>,
}

struct Copier<'a> {
    to: &'a Path,
    redactor: &'a mut Redactor,
    log_ends: u64,
    copied: Copied,
}

pub fn copy(record: &Record, to: &Path, redactor: &mut Redactor, log_ends: u64) -> Result<Copied> {
    let mut copier = Copier { to, redactor, log_ends, copied: Copied::default() };
    let mut info = record.info.clone();
    copier.enter(RUN_FILE);
    info.command = info.command.iter().map(|word| copier.redactor.text(word)).collect();
    info.command.iter_mut().take(1).for_each(|program| *program = "reprolab".into());
    for dirs in &mut info.scenarios {
        for name in dirs.variants.iter_mut().chain([&mut dirs.dir]) {
            *name = copier.redactor.text(name);
        }
    }
    fs::create_dir_all(to)?;
    files::write_json(&to.join(RUN_FILE), &info)?;
    if record.dir.join(BISECT_FILE).is_file() {
        BISECT_FORMAT.read(&record.dir.join(BISECT_FILE))?;
        copier.json(&record.dir.join(BISECT_FILE), BISECT_FILE)?;
    }
    for (recorded, dirs) in record.scenarios.iter().zip(&info.scenarios) {
        copier.scenario(recorded, &dirs.dir, &dirs.variants)?;
    }
    Ok(copier.copied)
}

impl Copier<'_> {
    fn enter(&mut self, name: &str) {
        self.redactor.enter(&format!("{RUN_DIR}/{name}"));
    }

    fn json(&mut self, from: &Path, name: &str) -> Result<Value> {
        let mut json = serde_json::from_slice(&fs::read(from)?)
            .map_err(|error| InputError::new(format!("{} is damaged: {error}", from.display())))?;
        self.enter(name);
        self.redactor.json(&mut json);
        files::write_json(&self.to.join(name), &json)?;
        Ok(json)
    }

    fn scenario(
        &mut self,
        recorded: &ScenarioRecord,
        dir: &str,
        variant_dirs: &[String],
    ) -> Result<()> {
        if let Some(path) = verify::path_outside(&recorded.scenario) {
            return Err(InputError::new(format!("the record has no copy of {}", path.display()))
                .hint("a run copies files of up to 64 MiB, and folders of up to 16 MiB")
                .into());
        }
        fs::create_dir(self.to.join(dir))?;
        let json =
            self.json(&recorded.dir.join(SCENARIO_FILE), &format!("{dir}/{SCENARIO_FILE}"))?;
        let scenario = migrate::scenario(json, recorded.format).map_err(|error| {
            InputError::new(format!("removing private text would break the scenario: {error}"))
                .hint("if a name or token is also a word that the scenario needs, pass --keep WORD")
        })?;
        self.files(recorded, dir)?;
        let log_checks = patterns::log_checks(&scenario);
        for (variant, name) in recorded.variants().iter().zip(variant_dirs) {
            if variant.dir.is_dir() {
                self.variant(variant, &log_checks, &format!("{dir}/{name}"))
                    .with_context(|| format!("can't copy {}", variant.dir.display()))?;
            }
        }
        Ok(())
    }

    fn files(&mut self, recorded: &ScenarioRecord, dir: &str) -> Result<()> {
        let folder = recorded.dir.join(FILES_DIR);
        fs::create_dir(self.to.join(dir).join(FILES_DIR))?;
        for file in files::list(&folder)? {
            // Spelled as the scenario spells it, so that both change alike.
            let packed = format!("{}/{}", verify::FILES, file.display());
            let name = self.redactor.text(&packed).replacen(
                verify::FILES,
                &format!("{dir}/{FILES_DIR}"),
                1,
            );
            let (from, to) = (folder.join(&file), self.to.join(&name));
            if from.is_symlink() || !archive::is_plain_path(&name) {
                return Err(InputError::new(format!("a bundle can't hold {}", from.display()))
                    .hint(
                        "it must be a plain file, with no backslash or control character in its \
                        name",
                    )
                    .into());
            }
            files::copy(&from, &to)?;
            let bytes = fs::read(&from)?;
            self.enter(&name);
            if bytes.contains(&0) {
                if let Some(text) = self.redactor.one_in(&bytes) {
                    let problem = format!("the binary file {} holds `{text}`", from.display());
                    return Err(InputError::new(problem)
                        .hint("have `setup` make the file, or leave that text in with --keep")
                        .into());
                }
                continue;
            }
            let redacted = self.redactor.bytes(&bytes);
            if *redacted != *bytes {
                fs::write(&to, redacted)?;
                // The YAML is there for people; a replay reads scenario.json.
                if !recorded.scenario.files.iter().any(|yaml| yaml.as_os_str() == packed.as_str()) {
                    self.warn(&name, "had private text, and may not work without it");
                }
            }
        }
        Ok(())
    }

    fn warn(&mut self, name: &str, what: &str) {
        self.copied.warnings.push(format!("{RUN_DIR}/{name} {what}"));
    }

    fn note_cut(&mut self, name: &str, (lines, of): trim::Omitted) {
        if lines > 0 {
            self.copied.cuts.push(Cut { file: format!("{RUN_DIR}/{name}"), lines, of });
        }
    }

    fn variant(&mut self, variant: &VariantRecord, log_checks: &[&Check], dir: &str) -> Result<()> {
        let to = self.to.join(dir);
        fs::create_dir(&to)?;
        if variant.dir.join(JOURNAL_FILE).exists() {
            self.journal(variant, dir)?;
        }
        let patterns = patterns::of_logs(log_checks, &VariantRecord::open_unchecked(&to));
        let (used, none) = (
            RegexSet::new(patterns.iter().map(String::as_str).chain([patterns::FATAL_LINES]))?,
            RegexSet::empty(),
        );
        let deaths: Vec<Micros> = variant.deaths.iter().map(|death| death.at).collect();

        let mut complete_for: Option<BTreeSet<String>> = (variant.seal.log_complete_for.as_ref())
            .map(|patterns| patterns.iter().map(|pattern| self.redactor.text(pattern)).collect());
        for file in [LOG_FILE, BUILD_LOG_FILE, REFERENCE_LOG_FILE, SAMPLES_FILE] {
            let (from, name) = (variant.dir.join(file), format!("{dir}/{file}"));
            let keep = match file {
                LOG_FILE => Keep { ends: self.log_ends, matching: &used, moments: &deaths },
                _ => Keep { ends: self.log_ends / 4, matching: &none, moments: &[] },
            };
            self.enter(&name);
            let omitted = match file {
                _ if !from.exists() => continue,
                SAMPLES_FILE => trim::copy_samples(&from, &to.join(file), 2 * self.log_ends)?,
                _ => trim::copy_log(&from, &to.join(file), &keep, self.redactor)?,
            };
            if file == LOG_FILE && omitted.0 > 0 {
                // Cutting a log again can't make it whole for a pattern that it already lacked.
                complete_for =
                    Some(complete_for.map_or(patterns.clone(), |earlier| &earlier & &patterns));
            }
            self.note_cut(&name, omitted);
        }
        match &variant.integrity {
            Integrity::Sealed => {
                ensure!(
                    Seal::digests(&variant.dir)? == variant.seal.sha256,
                    "it changed while it was being read"
                );
                let keeps_fatal_lines =
                    variant.seal.log_complete_for.is_none() || variant.seal.keeps_fatal_lines;
                Seal {
                    log_complete_for: complete_for.map(Vec::from_iter),
                    keeps_fatal_lines,
                    ..Seal::default()
                }
                .write(&to)?;
            }
            _ => self.warn(dir, "did not finish, and stays without a verdict"),
        }
        Ok(())
    }

    /// Bodies change in length, so the replies file is laid out anew.
    fn journal(&mut self, variant: &VariantRecord, dir: &str) -> Result<()> {
        let name = format!("{dir}/{JOURNAL_FILE}");
        let replies_name = format!("{dir}/{REPLIES_FILE}");
        let create = |name: &str| File::create(self.to.join(name)).map(BufWriter::new);
        let mut journal = create(&name)?;
        let mut replies =
            Replies { variant, file: create(&replies_name)?, length: 0, stored: HashMap::new() };
        let (mut rescore_keys, mut omitted) = (HashMap::new(), (0, 0));
        trim::each_line(&variant.dir.join(JOURNAL_FILE), |line| {
            omitted.1 += 1;
            let Ok(mut entry) = serde_json::from_slice::<Entry>(line) else {
                // The torn end of a run that was killed.
                return journal.write_all(&self.redactor.bytes(line));
            };
            self.enter(&replies_name);
            match &mut entry {
                // Tokenizing and scoring are bulky, and their results have entries of their own.
                Entry::Request(exchange)
                    if exchange.purpose == Purpose::Reference && self.log_ends < LOG_ENDS[0] =>
                {
                    omitted.0 += 1;
                    return Ok(());
                }
                Entry::Request(exchange) => {
                    replies.carry(&mut exchange.body, self.redactor)?;
                    if let Some(both) = replies.carry(&mut exchange.reply, self.redactor)? {
                        let [old, new] = both.map(|bytes| rescore_key(exchange, bytes));
                        rescore_keys.extend(old.zip(new));
                    }
                }
                Entry::Exec(exec) => {
                    replies.carry(&mut exec.stdout, self.redactor)?;
                    replies.carry(&mut exec.stderr, self.redactor)?;
                }
                Entry::Kept(file) => drop(replies.carry(&mut file.content, self.redactor)?),
                Entry::Rescore(rescore) => {
                    rescore_keys
                        .get(&rescore.key)
                        .into_iter()
                        .for_each(|new| rescore.key.clone_from(new));
                }
                _ => {}
            }
            self.enter(&name);
            if let Entry::Placed(placement) = &mut entry {
                self.redactor.host_name(&mut placement.host.name);
            }
            let mut line = serde_json::to_vec(&entry)?;
            if self.redactor.finds_any(&line) {
                let mut json = serde_json::to_value(&entry)?;
                self.redactor.json(&mut json);
                line = serde_json::to_vec(&json)?;
            }
            if matches!(entry, Entry::Rescore(_)) {
                line = self.redactor.body(&line);
            }
            journal.write_all(&line).and_then(|()| journal.write_all(b"\n"))
        })?;
        journal.flush().and(replies.file.flush())?;
        self.note_cut(&name, omitted);
        Ok(())
    }
}

fn rescore_key(exchange: &Exchange, bytes: Vec<u8>) -> Option<String> {
    let reply = Reply::parse(&exchange.path, exchange.content_type.as_deref(), bytes);
    Some(scoring::reply_key(&exchange.key, reply.choices.first()?))
}

struct Replies<'a> {
    variant: &'a VariantRecord,
    file: BufWriter<File>,
    length: u64,
    /// By digest: a body that is sent in every round is stored once.
    stored: HashMap<String, Extent>,
}

impl Replies<'_> {
    /// Moves `extent` to the new file. Returns the old bytes and the new, if they differ.
    fn carry(
        &mut self,
        extent: &mut Extent,
        redactor: &mut Redactor,
    ) -> io::Result<Option<[Vec<u8>; 2]>> {
        let Some(old) = self.variant.bytes(*extent) else {
            // What could not be read before must not become readable.
            *extent = Extent { offset: 0, length: u64::MAX };
            return Ok(None);
        };
        let new = redactor.body(&old);
        let next = Extent { offset: self.length, length: new.len() as u64 };
        *extent = *self.stored.entry(digest::of_bytes(&new)).or_insert(next);
        if extent.offset == next.offset {
            self.file.write_all(&new)?;
            self.length += next.length;
        }
        Ok((old != new).then_some([old, new]))
    }
}
