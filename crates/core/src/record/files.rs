//! A small variant's record, held in memory. A search makes thousands, and keeps only a few.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Entry, JOURNAL_FILE, LOG_FILE, REPLIES_FILE, SAMPLES_FILE, Seal, VariantRecord};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct RecordFiles {
    pub journal: String,
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub replies: Vec<u8>,
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub log: Vec<u8>,
    /// Of the build and the models. The judge doesn't need them, so they join the journal on disk.
    pub facts: Vec<Entry>,
}

fn encode<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    STANDARD.encode(bytes).serialize(serializer)
}

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl RecordFiles {
    pub fn read(dir: &Path, facts: Vec<Entry>) -> io::Result<Self> {
        Ok(Self {
            journal: std::fs::read_to_string(dir.join(JOURNAL_FILE))?,
            replies: std::fs::read(dir.join(REPLIES_FILE))?,
            log: std::fs::read(dir.join(LOG_FILE))?,
            facts,
        })
    }

    pub fn open(&self) -> VariantRecord {
        VariantRecord::in_memory(HashMap::from([
            (JOURNAL_FILE, self.journal.clone().into()),
            (REPLIES_FILE, self.replies.clone()),
            (LOG_FILE, self.log.clone()),
        ]))
    }

    /// As a sealed variant of a run.
    pub fn write(&self, dir: &Path) -> io::Result<()> {
        std::fs::create_dir_all(dir)?;
        let mut journal = Vec::new();
        for fact in &self.facts {
            writeln!(journal, "{}", serde_json::to_string(fact)?)?;
        }
        journal.extend(self.journal.bytes());
        let all = [
            (JOURNAL_FILE, &journal),
            (REPLIES_FILE, &self.replies),
            (LOG_FILE, &self.log),
            (SAMPLES_FILE, &Vec::new()),
        ];
        all.iter().try_for_each(|(name, bytes)| std::fs::write(dir.join(name), bytes))?;
        Seal::default().write(dir)
    }
}
